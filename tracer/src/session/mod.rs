//! Joins a source to a query.

mod file;

pub use file::{FileOptions, open};
