//! perf.data, read and written.
//!
//! Reading goes from an [`Input`] to a [`Recording`], whose `head` says where the records are.
//! `scan` cuts them into runs in file order, `merge` puts those in time order, and the [`Reader`]
//! delivers them. [`open`] adds the selection.

mod ahead;
mod auxtrace;
mod catalog;
mod damage;
mod decode;
mod endian;
mod features;
mod frame;
mod head;
mod inflate;
mod input;
pub mod layout;
mod merge;
mod off_cpu;
mod open;
mod progress;
mod reader;
mod scan;
mod spill;
mod swap;
mod tracing;
pub mod write;

pub use auxtrace::{AuxChunk, AuxTrace};
pub use damage::{Damage, Fault};
pub use input::{Input, Recording};
pub use open::{Options, open};
pub use reader::Reader;

#[cfg(test)]
mod tests;
