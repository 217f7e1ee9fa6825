//! The bpf engine: the programs that it generates, their maps, and the records that they relay.

#[allow(dead_code, reason = "some of it is for the library")]
pub mod abi;
mod abilities;
mod asm;
mod attach;
mod config;
mod counters;
mod features;
mod generate;
mod link;
mod loader;
mod misses;
mod offsets;
mod probe_links;
mod probes;
mod programs;
mod record;
mod relay;
mod stages;
mod structs;
mod sums;
mod threads;
mod unfinished;
mod untyped;
mod wakeup;

pub use abilities::abilities;
pub use features::has_uprobe_multi;
pub use misses::Skipped;
pub use probes::probe_links;
pub use programs::Programs;
pub use record::RelayedRecord;
pub use relay::Relay;
pub use sums::Sums;
pub use threads::ThreadState;
pub use unfinished::Hangs;
pub use wakeup::Wakeup;
