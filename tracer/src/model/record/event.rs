//! One event of a stream: what all its records have in common.

use std::sync::Arc;

use super::Attr;
use super::attr::software;
use super::sample::Layout;
use crate::model::tracepoint::Format;

/// Who chose the samples of a live event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// eBPF programs, on every CPU.
    Bpf,
    /// The kernel's own events for a task, a cgroup or a CPU.
    Perf,
}

impl Engine {
    /// As `--engine` takes it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bpf => "bpf",
            Self::Perf => "perf",
        }
    }
}

/// How call chains are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallGraph {
    /// By frame pointers.
    Fp,
    /// By unwinding a copy of the stack.
    Dwarf {
        /// How many bytes of the user stack each sample holds: a multiple of 8.
        stack: u32,
    },
}

#[derive(Clone, Debug)]
pub struct Event {
    /// Its place in [`Header::events`](super::Header::events).
    pub index: usize,
    pub name: String,
    /// `sample_type` must not change after [`Event::new`].
    pub attr: Attr,
    /// The ids by which its records name it.
    pub ids: Vec<u64>,
    /// The layout of its raw data.
    pub format: Option<Arc<Format>>,
    /// Known for live events only.
    pub engine: Option<Engine>,
    /// The index of its group's leader, which may be its own.
    pub leader: Option<usize>,
    pub(super) layout: Layout,
}

impl Event {
    pub fn new(index: usize, name: String, attr: Attr) -> Self {
        let layout = Layout::of(&attr);
        Self {
            index,
            name,
            attr,
            ids: Vec::new(),
            format: None,
            engine: None,
            leader: None,
            layout,
        }
    }

    /// True for an event that has no samples and only carries task and map records.
    pub fn is_side_band(&self) -> bool {
        self.attr.is_software(software::DUMMY)
    }
}
