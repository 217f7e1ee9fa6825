//! Writes records in the kernel's layout, for the ones that a tracer has to make up.

use super::attr::{flag, sample};
use super::{CommChange, Event, FileId, Loss, Mmap, TaskChange, UNKNOWN, kind, misc};

/// Who, when and where. Ids and the CPU may be [`UNKNOWN`].
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    pub cpu: u32,
    /// Bits for the header's `misc`, besides those that the record's kind implies.
    pub misc: u16,
}

impl Origin {
    /// No task and no CPU.
    pub fn at(time: u64) -> Self {
        Self { pid: UNKNOWN, tid: UNKNOWN, time, cpu: UNKNOWN, misc: 0 }
    }
}

/// A sample's fields. Those that the event does not sample are not written.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleParts<'a> {
    pub ip: u64,
    pub addr: u64,
    pub period: u64,
    /// The call chain's words, without their count.
    pub callchain: &'a [u8],
    pub raw: &'a [u8],
    /// Everything that follows the raw data, already in the kernel's layout.
    pub rest: &'a [u8],
}

/// Appends records of one event to a buffer. The event must not sample `READ`.
///
/// The caller keeps each record under 64 kB, the most that its header can state.
pub struct RecordWriter<'a> {
    out: &'a mut Vec<u8>,
    event: &'a Event,
    origin: Origin,
    start: usize,
}

impl<'a> RecordWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, event: &'a Event, origin: Origin) -> Self {
        Self { start: out.len(), out, event, origin }
    }

    #[inline]
    pub fn sample(mut self, parts: &SampleParts<'_>) {
        let (id, origin) = (self.id(), self.origin);
        self.begin(kind::SAMPLE, 0);
        self.sampled([
            (sample::IDENTIFIER, id),
            (sample::IP, parts.ip),
            (sample::TID, pair(origin.pid, origin.tid)),
            (sample::TIME, origin.time),
            (sample::ADDR, parts.addr),
            (sample::ID, id),
            (sample::STREAM_ID, id),
            (sample::CPU, origin.cpu.into()),
            (sample::PERIOD, parts.period),
        ]);
        if self.event.attr.samples(sample::CALLCHAIN) {
            self.word(parts.callchain.len() as u64 / 8);
            self.out.extend_from_slice(parts.callchain);
        }
        if self.event.attr.samples(sample::RAW) {
            let padded = (parts.raw.len() + 4).next_multiple_of(8) - 4;
            self.out.extend_from_slice(&(padded as u32).to_le_bytes());
            self.out.extend_from_slice(parts.raw);
            self.pad();
        }
        if !parts.rest.is_empty() {
            self.out.extend_from_slice(parts.rest);
        }
        self.set_size();
    }

    pub fn comm(mut self, comm: &CommChange<'_>) {
        self.begin(kind::COMM, if comm.exec { misc::COMM_EXEC } else { 0 });
        self.word(pair(comm.pid, comm.tid));
        self.text(comm.name);
        self.finish();
    }

    /// `kind` is [`kind::FORK`] or [`kind::EXIT`].
    pub fn task(mut self, kind: u32, task: &TaskChange) {
        self.begin(kind, 0);
        self.word(pair(task.pid, task.ppid));
        self.word(pair(task.tid, task.ptid));
        self.word(task.time);
        self.finish();
    }

    /// An `MMAP2` record, or an `MMAP` one if the file is [`FileId::Unknown`].
    pub fn mmap(mut self, map: &Mmap<'_>) {
        match map.file {
            FileId::Unknown => self.begin(kind::MMAP, 0),
            FileId::Inode { .. } => self.begin(kind::MMAP2, 0),
            FileId::BuildId { .. } => self.begin(kind::MMAP2, misc::MMAP_BUILD_ID),
        }
        for word in [pair(map.pid, map.tid), map.start, map.len, map.pgoff] {
            self.word(word);
        }
        match map.file {
            FileId::Unknown => {}
            FileId::Inode { major, minor, inode, generation } => {
                for word in [pair(major, minor), inode, generation, pair(map.prot, map.flags)] {
                    self.word(word);
                }
            }
            FileId::BuildId { len, bytes } => {
                self.out.extend_from_slice(&[len, 0, 0, 0]);
                self.out.extend_from_slice(&bytes);
                self.word(pair(map.prot, map.flags));
            }
        }
        self.text(map.path);
        self.finish();
    }

    pub fn lost(mut self, loss: Loss) {
        let uncounted = if loss.count.is_none() { misc::LOSS_UNCOUNTED } else { 0 };
        self.begin(kind::LOST, (loss.reason as u16) << misc::LOSS_REASON_SHIFT | uncounted);
        self.word(self.id());
        self.word(loss.count.unwrap_or(0));
        self.finish();
    }

    /// A record of any other kernel kind.
    pub fn other(mut self, kind: u32, payload: &[u8]) {
        self.begin(kind, 0);
        self.out.extend_from_slice(payload);
        self.pad();
        self.finish();
    }

    #[inline]
    fn id(&self) -> u64 {
        self.event.ids.first().copied().unwrap_or(0)
    }

    #[inline]
    fn begin(&mut self, kind: u32, misc: u16) {
        self.word(pair(kind, (misc | self.origin.misc).into()));
    }

    #[inline]
    fn word(&mut self, word: u64) {
        self.out.extend_from_slice(&word.to_le_bytes());
    }

    #[inline]
    fn sampled<const N: usize>(&mut self, words: [(u64, u64); N]) {
        for (bit, word) in words {
            if self.event.attr.samples(bit) {
                self.word(word);
            }
        }
    }

    fn text(&mut self, text: &[u8]) {
        self.out.extend_from_slice(text);
        self.out.push(0);
        self.pad();
    }

    #[inline]
    fn pad(&mut self) {
        let end = self.start + (self.out.len() - self.start).next_multiple_of(8);
        self.word(0);
        self.out.truncate(end);
    }

    fn finish(mut self) {
        if self.event.attr.has(flag::SAMPLE_ID_ALL) {
            let (id, origin) = (self.id(), self.origin);
            self.sampled([
                (sample::TID, pair(origin.pid, origin.tid)),
                (sample::TIME, origin.time),
                (sample::ID, id),
                (sample::STREAM_ID, id),
                (sample::CPU, origin.cpu.into()),
                (sample::IDENTIFIER, id),
            ]);
        }
        self.set_size();
    }

    #[inline]
    fn set_size(self) {
        let size = self.out.len() - self.start;
        debug_assert!(size <= usize::from(u16::MAX));
        self.out[self.start + 6..self.start + 8].copy_from_slice(&(size as u16).to_le_bytes());
    }
}

#[inline]
fn pair(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}
