//! Threads and their names.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::model::record::{CommChange, TaskChange};

/// How many exited threads are remembered. A thread still has samples after its exit record.
const REMEMBERED_EXITS: usize = 4096;

/// A task's name, which need not be UTF-8. The kernel's have at most 15 bytes; some profilers
/// record longer ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Comm(std::sync::Arc<[u8]>);

impl Comm {
    pub fn new(name: &[u8]) -> Self {
        Self(name.into())
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    /// The pid and tid of the task that started it.
    pub parent: Option<(u32, u32)>,
    pub comm: Option<Comm>,
    pub exited: bool,
}

#[derive(Clone)]
pub struct Tasks {
    threads: FxHashMap<u32, Thread>,
    /// How many of `threads` each process has.
    sizes: FxHashMap<u32, u32>,
    exits: VecDeque<u32>,
}

impl Default for Tasks {
    fn default() -> Self {
        let (threads, sizes, exits) = Default::default();
        let mut tasks = Self { threads, sizes, exits };
        tasks.rename(&CommChange { pid: 0, tid: 0, name: b"swapper", exec: false });
        tasks
    }
}

impl Tasks {
    #[inline]
    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.get(&tid)
    }

    #[inline]
    pub fn comm(&self, tid: u32) -> Option<&Comm> {
        self.thread(tid)?.comm.as_ref()
    }

    /// The same, as text, for a thread that may not be known.
    #[inline]
    pub fn name(&self, tid: Option<u32>) -> Option<&[u8]> {
        self.comm(tid?).map(Comm::bytes)
    }

    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        self.threads.values()
    }

    /// Whether any thread of the process is still remembered.
    pub fn knows_process(&self, pid: u32) -> bool {
        self.sizes.contains_key(&pid)
    }

    pub(super) fn rename(&mut self, change: &CommChange<'_>) {
        let known = self.thread(change.tid).filter(|thread| thread.pid == change.pid);
        let parent = known.and_then(|thread| thread.parent);
        let comm = Some(Comm::new(change.name));
        self.insert(Thread { pid: change.pid, tid: change.tid, parent, comm, exited: false });
    }

    pub(super) fn fork(&mut self, task: &TaskChange) {
        let comm = self.comm(task.ptid).filter(|_| task.ptid != 0).cloned();
        let parent = Some((task.ppid, task.ptid));
        self.insert(Thread { pid: task.pid, tid: task.tid, parent, comm, exited: false });
    }

    /// A process's threads that have not exited, but for one.
    pub(super) fn others_alive(&self, pid: u32, tid: u32) -> Vec<u32> {
        if self.sizes.get(&pid).is_none_or(|&size| size == 1) {
            return Vec::new();
        }
        let others = self.threads().filter(|it| it.pid == pid && it.tid != tid && !it.exited);
        others.map(|thread| thread.tid).collect()
    }

    pub(super) fn revive(&mut self, tid: u32) {
        self.threads.entry(tid).and_modify(|thread| thread.exited = false);
    }

    /// Returns a process that is now forgotten altogether, if there is one.
    pub(super) fn exit(&mut self, tid: u32) -> Option<u32> {
        self.threads.get_mut(&tid).filter(|_| tid != 0)?.exited = true;
        self.exits.push_back(tid);
        if self.exits.len() <= REMEMBERED_EXITS {
            return None;
        }
        match self.threads.entry(self.exits.pop_front()?) {
            Entry::Occupied(oldest) if oldest.get().exited => {
                let pid = oldest.remove().pid;
                self.leave(pid).then_some(pid)
            }
            _ => None,
        }
    }

    fn insert(&mut self, thread: Thread) {
        *self.sizes.entry(thread.pid).or_default() += 1;
        if let Some(old) = self.threads.insert(thread.tid, thread) {
            self.leave(old.pid);
        }
    }

    /// Takes one thread off a process's count. Returns true if that was its last.
    fn leave(&mut self, pid: u32) -> bool {
        let Entry::Occupied(mut size) = self.sizes.entry(pid) else { return false };
        *size.get_mut() -= 1;
        *size.get() == 0 && size.remove() == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fork(pid: u32, parent: u32) -> TaskChange {
        TaskChange { pid, tid: pid, ppid: parent, ptid: parent, time: 0 }
    }

    #[test]
    fn a_child_has_its_parents_name_until_it_changes_it() {
        let mut tasks = Tasks::default();
        tasks.rename(&CommChange { pid: 1, tid: 1, name: b"sh", exec: true });
        tasks.fork(&fork(2, 1));
        assert_eq!(tasks.comm(2).unwrap().bytes(), b"sh");
        tasks.rename(&CommChange { pid: 2, tid: 2, name: b"ls", exec: true });
        tasks.exit(2);
        assert_eq!(tasks.comm(2).unwrap().bytes(), b"ls");
        tasks.fork(&fork(2, 77));
        assert_eq!(tasks.comm(2), None);
    }

    #[test]
    fn memory_is_flat_under_churn() {
        let mut tasks = Tasks::default();
        for pid in 10..20_000 {
            tasks.fork(&fork(pid, 1));
            tasks.exit(pid);
        }
        assert_eq!(tasks.threads().count(), REMEMBERED_EXITS + 1);
        assert!(!tasks.knows_process(10) && tasks.knows_process(19_999));
    }
}
