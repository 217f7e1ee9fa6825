//! Tracepoint formats: the layout of a record's fields, and what they mean.

mod format;

pub use format::{Field, Format, Shape, Target};
