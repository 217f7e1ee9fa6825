//! What is known about a stream besides its records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use super::Event;
use crate::model::tracepoint::Arch;

#[derive(Clone, Debug, Default)]
pub struct Header {
    /// Never empty in a stream that has records.
    pub events: Vec<Arc<Event>>,
    pub host: Host,
    pub clock: Option<Clock>,
    pub build_ids: Vec<BuildIdEntry>,
    /// The times of the first and the last sample.
    pub time_range: Option<(u64, u64)>,
    /// When its file was last written.
    pub written: Option<SystemTime>,
    /// For the ids of events that ran in a guest: the pid of its machine, and its virtual CPU.
    pub guests: BTreeMap<u64, (u32, u32)>,
    /// True if the records describe this machine, now.
    pub live: bool,
    /// perf.data feature sections that the fields above do not cover, little-endian, by number.
    pub other_features: BTreeMap<u32, Bytes>,
}

impl Header {
    /// The architecture of the traced kernel.
    pub fn arch(&self) -> Option<Arch> {
        match &self.host.arch {
            Some(machine) => Arch::named(machine),
            None => Arch::host().filter(|_| self.live),
        }
    }
}

/// The machine that was traced.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: Option<String>,
    /// As `uname -r` prints it.
    pub kernel: Option<String>,
    /// As `uname -m` prints it.
    pub arch: Option<String>,
    pub cpus_online: Option<u32>,
    pub cpus_possible: Option<u32>,
    pub cpu_model: Option<String>,
    pub memory_kb: Option<u64>,
    pub command_line: Vec<String>,
}

/// One moment, on the stream's clock and on the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    /// A `CLOCK_*` number.
    pub id: u32,
    pub stream_ns: u64,
    pub wall_ns: u64,
}

impl Clock {
    /// What to add to a record's time to get nanoseconds since 1970.
    pub fn wall_offset(&self) -> i64 {
        self.wall_ns.wrapping_sub(self.stream_ns) as i64
    }
}

/// The build id that a binary had when it was traced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildIdEntry {
    /// A path, or a name such as `[kernel.kallsyms]` or `[vdso]`.
    pub path: Vec<u8>,
    pub id: Vec<u8>,
    /// One of the modes of [`misc`](super::misc).
    pub mode: u16,
}
