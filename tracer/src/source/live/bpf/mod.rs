//! The bpf engine: its programs, the tables that steer them, and the records that they relay.

pub mod abi;
mod attach;
mod counters;
mod features;
mod misses;
mod offsets;
mod probes;
mod programs;
mod record;
mod relay;
mod stages;
mod structs;
mod tables;
mod wakeup;

pub use misses::Skipped;
pub use probes::probe_links;
pub use programs::Programs;
pub use record::RelayedRecord;
pub use relay::Relay;
pub use wakeup::Wakeup;
