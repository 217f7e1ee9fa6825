//! What every layer shares: records, formats, and their layouts. It does no I/O.

pub mod access;
pub mod itrace;
pub mod perfdata;
pub mod record;
pub mod span;
pub mod summary;
pub mod tracepoint;
pub mod wire;
