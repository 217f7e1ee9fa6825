//! The records that are not samples: tasks, maps, switches and loss.

use super::{Record, Sample, kind, misc};
use crate::model::wire::{Cursor, until_nul};

/// A record, by what it says.
#[derive(Clone, Copy)]
pub enum Body<'a> {
    Sample(Sample<'a>),
    Mmap(Mmap<'a>),
    Comm(CommChange<'a>),
    Fork(TaskChange),
    Exit(TaskChange),
    Switch(Switch),
    Lost(Loss),
    /// Any other kind, or a record that is too short for its own.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mmap<'a> {
    /// [`UNKNOWN`](super::UNKNOWN) for the kernel and its modules.
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub len: u64,
    pub pgoff: u64,
    pub file: FileId,
    pub prot: u32,
    pub flags: u32,
    pub path: &'a [u8],
}

/// Which file a map was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileId {
    /// `MMAP` records do not say.
    Unknown,
    Inode {
        major: u32,
        minor: u32,
        inode: u64,
        generation: u64,
    },
    BuildId {
        len: u8,
        bytes: [u8; 20],
    },
}

impl FileId {
    pub fn build_id(&self) -> Option<&[u8]> {
        match self {
            Self::BuildId { len, bytes } => bytes.get(..usize::from(*len)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommChange<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a [u8],
    pub exec: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskChange {
    pub pid: u32,
    pub ppid: u32,
    pub tid: u32,
    pub ptid: u32,
    pub time: u64,
}

/// A context switch of the task in the record's [`SampleId`](super::SampleId).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub out: bool,
    pub preempted: bool,
    /// The pid and tid of the task on the other side, in CPU-wide records.
    pub other: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    /// `None` where the kernel gave no count.
    pub count: Option<u64>,
    pub reason: LossReason,
}

/// Why records are missing. The numbers are stored in files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LossReason {
    /// The reader was too slow.
    RingFull = 0,
    /// They came from a CPU that had just come online.
    CpuOffline = 1,
    /// An upper bound: events that the kernel dropped because a program or a probe was busy.
    Recursion = 2,
    /// Task, map or switch records; never samples.
    SideBand = 3,
    /// The PMU or a filter dropped them before they reached a ring.
    Dropped = 4,
    /// The kernel paused an event that sampled too fast.
    Throttled = 5,
    /// The kernel took a task's own events from it, as it does at a set-uid or set-gid exec.
    Detached = 6,
}

impl LossReason {
    pub(crate) const ALL: [Self; 7] = [
        Self::RingFull,
        Self::CpuOffline,
        Self::Recursion,
        Self::SideBand,
        Self::Dropped,
        Self::Throttled,
        Self::Detached,
    ];

    /// Every reason that this release knows.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::ALL.into_iter()
    }

    /// As JSON has it.
    pub fn name(self) -> &'static str {
        match self {
            Self::RingFull => "ring_full",
            Self::CpuOffline => "cpu_offline",
            Self::Recursion => "recursion",
            Self::SideBand => "side_band",
            Self::Dropped => "dropped",
            Self::Throttled => "throttled",
            Self::Detached => "detached",
        }
    }
}

impl<'a> Record<'a> {
    #[inline]
    pub fn body(&self) -> Body<'a> {
        match self.sample() {
            Some(sample) => Body::Sample(sample),
            None => self.side_band().unwrap_or(Body::Other),
        }
    }

    fn side_band(&self) -> Option<Body<'a>> {
        let mut cursor = Cursor::new(self.payload());
        let has = |bit| self.misc() & bit != 0;
        Some(match self.kind() {
            kind::MMAP | kind::MMAP2 => Body::Mmap(self.mmap(cursor)?),
            kind::COMM => Body::Comm(CommChange {
                pid: cursor.u32()?,
                tid: cursor.u32()?,
                name: until_nul(cursor.rest()),
                exec: has(misc::COMM_EXEC),
            }),
            kind::FORK => Body::Fork(task_change(cursor)?),
            kind::EXIT => Body::Exit(task_change(cursor)?),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => Body::Switch(Switch {
                out: has(misc::SWITCH_OUT),
                preempted: has(misc::SWITCH_OUT_PREEMPT),
                other: cursor.u32().zip(cursor.u32()).filter(|_| self.kind() != kind::SWITCH),
            }),
            kind::LOST => {
                let count = cursor.words(2)?.get(1).filter(|_| !has(misc::LOSS_UNCOUNTED));
                let reason = (self.misc() & misc::LOSS_REASON_MASK) >> misc::LOSS_REASON_SHIFT;
                let reason = LossReason::ALL.get(usize::from(reason)).copied();
                Body::Lost(Loss { count, reason: reason.unwrap_or(LossReason::Dropped) })
            }
            kind::LOST_SAMPLES => {
                Body::Lost(Loss { count: Some(cursor.u64()?), reason: LossReason::Dropped })
            }
            kind::THROTTLE => Body::Lost(Loss { count: None, reason: LossReason::Throttled }),
            _ => return None,
        })
    }

    fn mmap(&self, mut cursor: Cursor<'a>) -> Option<Mmap<'a>> {
        const PROT_READ: u32 = 1;
        const PROT_EXEC: u32 = 4;
        let (pid, tid) = (cursor.u32()?, cursor.u32()?);
        let (start, len, pgoff) = (cursor.u64()?, cursor.u64()?, cursor.u64()?);
        let (file, prot, flags) = if self.kind() == kind::MMAP {
            let exec = if self.misc() & misc::MMAP_DATA == 0 { PROT_EXEC } else { 0 };
            (FileId::Unknown, PROT_READ | exec, 0)
        } else if self.misc() & misc::MMAP_BUILD_ID != 0 {
            let [len, ..] = cursor.array::<4>()?;
            let file = FileId::BuildId { len: len.min(20), bytes: cursor.array()? };
            (file, cursor.u32()?, cursor.u32()?)
        } else {
            let (major, minor) = (cursor.u32()?, cursor.u32()?);
            let (inode, generation) = (cursor.u64()?, cursor.u64()?);
            (FileId::Inode { major, minor, inode, generation }, cursor.u32()?, cursor.u32()?)
        };
        let path = until_nul(cursor.rest());
        Some(Mmap { pid, tid, start, len, pgoff, file, prot, flags, path })
    }

    /// The pid and tid of the task that the record is about.
    pub fn task(&self) -> (Option<u32>, Option<u32>) {
        match self.body() {
            Body::Mmap(Mmap { pid: super::UNKNOWN, .. }) => (None, None),
            Body::Mmap(Mmap { pid, tid, .. })
            | Body::Comm(CommChange { pid, tid, .. })
            | Body::Fork(TaskChange { pid, tid, .. })
            | Body::Exit(TaskChange { pid, tid, .. }) => (Some(pid), Some(tid)),
            _ => {
                let id = self.sample_id();
                (id.pid, id.tid)
            }
        }
    }
}

fn task_change(mut cursor: Cursor<'_>) -> Option<TaskChange> {
    let (pid, ppid, tid, ptid) = (cursor.u32()?, cursor.u32()?, cursor.u32()?, cursor.u32()?);
    Some(TaskChange { pid, ppid, tid, ptid, time: cursor.u64()? })
}
