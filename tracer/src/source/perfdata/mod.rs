//! Reads perf.data.
//!
//! Reading goes from an [`Input`] to a [`Recording`], whose `head` says where the records are.
//! `scan` cuts them into runs in file order, `merge` puts those in time order, and the [`Reader`]
//! delivers them.

mod auxtrace;
mod catalog;
mod damage;
mod decode;
pub mod deferred;
mod endian;
mod features;
mod frame;
mod head;
mod inflate;
mod input;
mod merge;
mod off_cpu;
mod progress;
mod read_ahead;
mod reader;
mod scan;
mod spill;
mod swap;
mod tracing;

pub use auxtrace::{AuxChunk, AuxTrace};
pub use damage::{Damage, Fault};
pub use input::{Input, Recording};
pub(crate) use read_ahead::ReadAhead;
pub use reader::Reader;
pub(crate) use scan::time_range;

#[cfg(test)]
mod tests;
