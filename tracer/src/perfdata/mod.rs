//! perf.data, read and written.

pub mod layout;
pub mod write;
