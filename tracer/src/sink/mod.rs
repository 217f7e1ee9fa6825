//! Where records go.

pub mod export;
pub mod perfdata;
pub mod print;
pub mod profile;
pub mod summary;
