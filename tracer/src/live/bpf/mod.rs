//! The bpf engine: its programs, the tables that steer them, and the records that they relay.

pub mod abi;
mod attach;
mod bell;
mod counters;
mod features;
mod misses;
mod offsets;
mod parcel;
mod probes;
mod programs;
mod relay;
mod stages;
mod structs;
mod tables;

pub use bell::Bell;
pub use misses::Skipped;
pub use parcel::Parcel;
pub use probes::probe_links;
pub use programs::Programs;
pub use relay::Relay;
