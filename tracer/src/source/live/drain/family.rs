//! The tasks that are selected by id, as of a point in the stream.

use rustc_hash::FxHashSet;

use crate::model::record::TaskChange;
use crate::sys::procs::{self, Target};

/// A process that has ended stays in it until the stream has passed its end, as its forks may be
/// yet to come.
pub struct Family {
    pub pids: FxHashSet<u32>,
    pub tids: FxHashSet<u32>,
    /// Those of `pids` that were found to have ended.
    pub ended: FxHashSet<u32>,
    /// The children of its members join it.
    pub follows: bool,
    /// Forks were lost, so it may have members that it does not know.
    pub lost_forks: bool,
    named: Vec<Target>,
    /// The children that were there before the trace, which are not followed.
    preexisting: Vec<Target>,
}

impl Family {
    pub fn new(tasks: &[Target], follow: bool) -> Self {
        let follows = follow && !tasks.is_empty();
        let children =
            tasks.iter().filter(|_| follows).flat_map(|task| procs::children(task.pid, task.tid));
        Self {
            pids: tasks.iter().filter(|task| task.tid.is_none()).map(|task| task.pid).collect(),
            tids: tasks.iter().filter_map(|task| task.tid).collect(),
            ended: FxHashSet::default(),
            follows,
            lost_forks: false,
            named: tasks.to_vec(),
            preexisting: children.filter_map(|pid| Target::find(pid, None)).collect(),
        }
    }

    pub fn holds(&self, pid: u32, tid: u32) -> bool {
        self.pids.contains(&pid) || self.tids.contains(&tid)
    }

    /// Takes note of a fork, in stream order. True if it adds a process.
    pub fn fork(&mut self, task: &TaskChange) -> bool {
        let joins = self.follows && task.pid != task.ppid && self.holds(task.ppid, task.ptid);
        self.tids.remove(&task.tid);
        self.ended.remove(&task.tid);
        if joins {
            self.pids.insert(task.pid);
        } else {
            self.pids.remove(&task.tid);
        }
        joins
    }

    /// Takes in a process that the kernel holds to be selected. True if its fork was lost.
    pub fn adopt(&mut self, pid: u32) -> bool {
        !self.named.iter().any(|task| task.pid == pid) && self.pids.insert(pid)
    }

    /// Finds the members whose forks were lost. `marked` is every process that eBPF has followed,
    /// if it runs. Without it /proc is asked, which does not know whose child an orphan was.
    pub fn recover(&mut self, marked: Option<Vec<u32>>) {
        if !self.follows {
            return;
        }
        self.lost_forks = marked.is_none();
        if let Some(marked) = marked {
            return self.pids.extend(marked);
        }
        let threads = self.named.iter().filter(|task| task.tid.is_some() && task.is_alive());
        let mut parents: Vec<_> = threads.map(|task| (task.pid, task.tid)).collect();
        parents.extend(self.pids.difference(&self.ended).map(|&pid| (pid, None)));
        while let Some((pid, tid)) = parents.pop() {
            for child in procs::children(pid, tid) {
                let is_old = self.preexisting.iter().any(|old| old.pid == child && old.is_alive());
                if !is_old && self.adopt(child) {
                    parents.push((child, None));
                }
            }
        }
    }
}
