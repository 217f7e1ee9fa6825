//! Execs that take a task's own perf events from it, and giving it new ones.
//!
//! The kernel detaches them when an exec makes a process undumpable: one that is set-uid or set-gid,
//! gains capabilities, or cannot be read. Children that it has from then on inherit none.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::family::Family;
use crate::model::record::{Engine, TaskChange};
use crate::source::live::rings::RingKind;
use crate::source::live::setup::Setup;
use crate::sys::kernel;
use crate::sys::procs::Target;

pub struct Detachments {
    /// The trace has events that can be detached.
    applies: bool,
    /// New events may be opened, and CPU-wide task records show the forks that come before that.
    reattaches: bool,
    /// For each process that lost its events, when it was being given new ones.
    reattached: FxHashMap<u32, Range<u64>>,
    /// Selected first threads that have exited. Another thread's exec takes over their id.
    exited: FxHashSet<u32>,
}

impl Detachments {
    pub fn new(setup: &Setup) -> Self {
        let Setup { request, groups, .. } = setup;
        let sees_all = groups
            .iter()
            .any(|group| group.ring == RingKind::SideBand && !group.reach.is_per_task());
        // `stat` runs a trace without events, to learn when its counters are detached.
        let only_watches =
            setup.plan.events.is_empty() && !request.task_events && !request.switch_events;
        Self {
            applies: only_watches || groups.iter().any(|group| group.reach.is_per_task()),
            reattaches: sees_all && request.engine != Some(Engine::Perf),
            reattached: FxHashMap::default(),
            exited: FxHashSet::default(),
        }
    }

    pub fn exit(&mut self, task: &TaskChange, family: &Family) {
        if task.pid == task.tid && family.tids.contains(&task.tid) {
            self.exited.insert(task.tid);
        }
    }

    /// Whether this exec gives a selected id to a thread that has no events.
    pub fn takes_over(&mut self, tid: u32) -> bool {
        self.exited.remove(&tid)
    }

    /// Whether this fork's parent had no events to pass on.
    pub fn inherits_none(&mut self, task: &TaskChange) -> bool {
        self.exited.remove(&task.tid);
        self.reattached.get(&task.ppid).is_some_and(|attach| task.time < attach.end)
    }

    /// A selected task was without events from `time`. True if that lost anything.
    pub fn cut_off(&mut self, pid: u32, time: u64, family: &Family, setup: &mut Setup) -> bool {
        if !(self.applies && self.reattaches) {
            return self.applies;
        }
        self.reattached.retain(|_, attach| attach.end > time);
        let start = kernel::now();
        match self.reattached.get(&pid) {
            // The stream is behind, and the task already has events that are newer than this.
            Some(attach) if time < attach.start => return true,
            Some(_) => setup.natives.may_repeat = true,
            None => {}
        }
        // By now the id may be another task's.
        let is_same = |process: &Target| process.age() >= start.saturating_sub(time);
        if let Some(mut task) = Target::find(pid, None).filter(is_same) {
            task.tid = Some(pid).filter(|pid| !family.pids.contains(pid));
            // If this fails, the gap that is reported lasts until the task ends.
            setup.natives.close_ended(time);
            let _ = setup.add_tasks(&[task]).and_then(|()| setup.start_natives());
        }
        self.reattached.insert(pid, start..kernel::now());
        true
    }
}
