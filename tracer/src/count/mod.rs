//! Counting, beside the stream.

pub mod counters;
pub mod metrics;
