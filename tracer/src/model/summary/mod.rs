//! What summaries are made of: the distribution of a group's values, and the records in which the
//! kernel's sums join a stream.

pub mod bucket;
mod distribution;
mod records;

pub use distribution::{Bucket, Distribution};
pub use records::{GroupSum, SummaryRecord};
