//! What to trace.

use std::ffi::OsString;
use std::time::Duration;

use crate::model::record::{CallGraph, Engine};
use crate::query::summary::SummaryQuery;
use crate::query::{EventChoice, Selection};
use crate::warning::Warnings;

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// Its event patterns are lists in perf's syntax.
    pub selection: Selection,
    /// Events to add to the selection, unless it has them.
    pub more_events: Vec<EventChoice>,
    /// What is made of the samples, if only their sums are wanted.
    pub summary: Option<SummaryQuery>,
    /// The stream ends after a number of samples, so it must see each one.
    pub counts_samples: bool,
    /// `None` chooses for each event.
    pub engine: Option<Engine>,
    pub sampling: Option<Sampling>,
    /// For sampling events if that is `None`, instead of perf's.
    pub usual_frequency: Option<u64>,
    /// Bytes for each CPU's ring of samples.
    pub ring_size: Option<u64>,
    pub call_graph: Option<CallGraph>,
    /// With DWARF, also the walk along frame pointers, for what lies beyond the copy of the stack.
    pub keeps_frame_pointers: bool,
    /// Also the maps of processes, for symbols.
    pub maps: bool,
    /// Forks, exits and renames are shown, and so should be as prompt as samples.
    pub task_events: bool,
    pub switch_events: bool,
    /// Keep the data that `write` and the like point to.
    pub buffers: bool,
    /// Use the kernel's return probe even where it could do harm.
    pub force_uretprobe: bool,
    pub duration: Option<Duration>,
    pub command: Option<Command>,
    /// The stream goes to our stdout. Its readers are then left out of a whole-machine trace, and
    /// a command's stdout goes to stderr.
    pub to_stdout: bool,
    /// Take over SIGINT, SIGTERM and SIGHUP, and stop on them.
    pub signals: bool,
    /// Show what the eBPF programs log.
    pub verbose: bool,
    pub warnings: Warnings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Debug)]
pub struct Command {
    pub words: Vec<OsString>,
    /// If not, it only says how long the trace lasts.
    pub is_target: bool,
}

impl Command {
    /// It is the target, with its children, unless `selection` names others.
    pub fn beside(
        selection: &mut Selection,
        words: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Self {
        let is_target = !selection.has_ids() && selection.cgroups.is_empty();
        selection.follow |= is_target;
        Self { words: words.into_iter().map(Into::into).collect(), is_target }
    }
}

impl Request {
    /// Whether it is for a summary with this key.
    pub(super) fn has_key(&self, name: &str) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.has_key(&[name]))
    }

    /// Whether the only task to trace is a command, with its children.
    pub(super) fn traces_command(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.is_target)
    }
}
