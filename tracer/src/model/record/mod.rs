//! The one sample model: views of perf's own record layout, decoded on demand.
//!
//! Every source yields these records and every sink takes them. They are always little-endian; a
//! source swaps what it reads. Only a tracepoint's raw data keeps the byte order of its format.

pub mod attr;
mod build;
mod event;
mod header;
mod mapping;
mod sample;
mod side_band;

use std::sync::Arc;

use crate::model::wire::Cursor;
pub use attr::Attr;
pub use build::{Origin, RecordWriter, SampleParts};
pub use event::{CallGraph, Engine, Event};
pub use header::{BuildIdEntry, Clock, Header, Host};
pub use mapping::Mapping;
pub use sample::{BranchStack, ReadValue, ReadValues, Registers, Sample, SampleRest, context};
pub use side_band::{Body, CommChange, FileId, Loss, LossReason, Mmap, Switch, TaskChange};

/// Values of a record header's `type`. From 64 up they are the perf tool's, not the kernel's.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const THROTTLE: u32 = 5;
    pub const UNTHROTTLE: u32 = 6;
    pub const FORK: u32 = 7;
    pub const READ: u32 = 8;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const AUX: u32 = 11;
    pub const ITRACE_START: u32 = 12;
    pub const LOST_SAMPLES: u32 = 13;
    pub const SWITCH: u32 = 14;
    pub const SWITCH_CPU_WIDE: u32 = 15;
    pub const NAMESPACES: u32 = 16;
    pub const KSYMBOL: u32 = 17;
    pub const CGROUP: u32 = 19;
    pub const CALLCHAIN_DEFERRED: u32 = 22;
    pub const FIRST_TOOL_KIND: u32 = 64;
    pub const STAT: u32 = 76;
    pub const STAT_ROUND: u32 = 77;
}

/// Bits of a record header's `misc`. Bits 4 to 8 are ours: the kernel and perf leave them alone.
pub mod misc {
    pub const MODE_MASK: u16 = 7;
    pub const KERNEL: u16 = 1;
    pub const USER: u16 = 2;
    pub const GUEST_KERNEL: u16 = 4;
    pub const GUEST_USER: u16 = 5;
    /// On `LOST`: a [`LossReason`](crate::LossReason).
    pub const LOSS_REASON_SHIFT: u16 = 4;
    pub const LOSS_REASON_MASK: u16 = 7 << LOSS_REASON_SHIFT;
    /// On `LOST`: the kernel gave no count.
    pub const LOSS_UNCOUNTED: u16 = 1 << 7;
    /// On task and map records: this describes what was already so, not something that happened.
    pub const SNAPSHOT: u16 = 1 << 8;
    pub const MMAP_DATA: u16 = 1 << 13;
    pub const COMM_EXEC: u16 = 1 << 13;
    pub const FORK_EXEC: u16 = 1 << 13;
    pub const SWITCH_OUT: u16 = 1 << 13;
    pub const SWITCH_OUT_PREEMPT: u16 = 1 << 14;
    pub const MMAP_BUILD_ID: u16 = 1 << 14;
}

/// The size of `perf_event_header`.
pub const HEADER_SIZE: usize = 8;

/// What the kernel writes for an id or CPU that it does not know.
pub const UNKNOWN: u32 = u32::MAX;

/// One record, with the event that wrote it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    bytes: &'a [u8],
    event: &'a Arc<Event>,
    time: u64,
}

/// Who, when and where: a sample's own fields, or the `sample_id_all` trailer of another record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleId {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub time: Option<u64>,
    pub id: Option<u64>,
    pub stream_id: Option<u64>,
    pub cpu: Option<u32>,
}

impl<'a> Record<'a> {
    /// Views `bytes`, header included. A record that is too short reads as having no fields.
    #[inline]
    pub fn new(bytes: &'a [u8], event: &'a Arc<Event>, time: u64) -> Self {
        Self { bytes, event, time }
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn event(&self) -> &'a Arc<Event> {
        self.event
    }

    /// The time by which the stream ordered it; 0 if it has none.
    #[inline]
    pub fn time(&self) -> u64 {
        self.time
    }

    #[inline]
    pub fn kind(&self) -> u32 {
        Cursor::new(self.bytes).u32().unwrap_or(0)
    }

    #[inline]
    pub fn misc(&self) -> u16 {
        Cursor::at(self.bytes, 4).u16().unwrap_or(0)
    }

    #[inline]
    pub fn sample(&self) -> Option<Sample<'a>> {
        (self.kind() == kind::SAMPLE).then(|| Sample::new(self.bytes, self.event))
    }

    /// True for a task or map record that a tracer made up to describe what it found at its start.
    pub fn is_snapshot(&self) -> bool {
        self.misc() & misc::SNAPSHOT != 0 || self.sample_id().time == Some(0)
    }

    /// The bytes between the header and the trailer.
    pub fn payload(&self) -> &'a [u8] {
        let end = self.bytes.len().saturating_sub(self.trailer_size());
        self.bytes.get(HEADER_SIZE..end).unwrap_or_default()
    }

    fn trailer_size(&self) -> usize {
        match self.kind() {
            kind::SAMPLE | kind::FIRST_TOOL_KIND.. => 0,
            _ => self.event.attr.trailer_size(),
        }
    }

    pub fn sample_id(&self) -> SampleId {
        if let Some(sample) = self.sample() {
            return sample.sample_id();
        }
        let size = self.trailer_size();
        if size == 0 || self.bytes.len() < HEADER_SIZE + size {
            return SampleId::default();
        }
        let mut cursor = Cursor::at(self.bytes, self.bytes.len() - size);
        let mut word = |bit| self.event.attr.samples(bit).then(|| cursor.u64()).flatten();
        let known = |value: u32| (value != UNKNOWN).then_some(value);
        let task = word(attr::sample::TID);
        let time = word(attr::sample::TIME);
        let id = word(attr::sample::ID);
        let stream_id = word(attr::sample::STREAM_ID);
        let cpu = word(attr::sample::CPU);
        SampleId {
            pid: task.and_then(|task| known(task as u32)),
            tid: task.and_then(|task| known((task >> 32) as u32)),
            time,
            id: word(attr::sample::IDENTIFIER).or(id),
            stream_id,
            cpu: cpu.and_then(|cpu| known(cpu as u32)),
        }
    }
}

#[cfg(test)]
mod tests;
