//! Joins a source to a query.

pub mod evlist;
mod file;

pub use file::{FileOptions, open};
