//! Whether any selected process or thread is left.

use rustc_hash::FxHashSet;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::record::TaskChange;
use crate::sys::procs::Target;
use crate::sys::readiness::Readiness;

/// How many followed processes there may be, besides the living, before the dead are dropped.
const STALE_CHILDREN: usize = 1024;

pub struct Lifetime {
    /// The tasks that are not yet known to be gone. Only the last is watched.
    living: Vec<Target>,
    /// The pidfd of that last one, if it is a process.
    watched: Option<Readiness>,
    family: Option<Family>,
}

/// With `--follow`: the processes whose children are selected too. One that has ended stays in it
/// until the stream has passed its end, as its forks may be yet to come.
struct Family {
    pids: FxHashSet<u32>,
    tids: FxHashSet<u32>,
    ended: FxHashSet<u32>,
    ended_by: u64,
    prune_at: usize,
}

impl Lifetime {
    /// Must be called inside a tokio runtime.
    pub fn new(tasks: Vec<Target>, follow: bool) -> Self {
        let family = follow.then(|| Family {
            pids: tasks.iter().filter(|task| task.tid.is_none()).map(|task| task.pid).collect(),
            tids: tasks.iter().filter_map(|task| task.tid).collect(),
            ended: FxHashSet::default(),
            ended_by: 0,
            prune_at: STALE_CHILDREN,
        });
        let mut lifetime = Self { living: tasks, watched: None, family };
        lifetime.watch();
        lifetime
    }

    /// Readable when [`is_over`](Self::is_over) should be asked at once.
    pub fn watched(&self) -> Option<&Readiness> {
        self.watched.as_ref()
    }

    /// Whether [`is_over`](Self::is_over) should also be asked now and then.
    pub fn needs_polling(&self) -> bool {
        self.watched.is_none() || self.follows()
    }

    pub fn follows(&self) -> bool {
        self.family.is_some()
    }

    /// No task is known to live, and the answer depends only on the stream catching up.
    pub fn is_ending(&self) -> bool {
        self.living.is_empty()
    }

    fn watch(&mut self) {
        let process = self.living.last().filter(|task| task.tid.is_none());
        let pidfd = process
            .and_then(|task| pidfd_open(Pid::from_raw(task.pid as i32)?, PidfdFlags::empty()).ok());
        self.watched = pidfd.and_then(|pidfd| Readiness::new(pidfd).ok());
    }

    /// Takes note of a fork, in stream order.
    pub fn fork(&mut self, task: &TaskChange) {
        let Some(family) = &mut self.family else { return };
        let follows = family.pids.contains(&task.ppid) || family.tids.contains(&task.ptid);
        family.tids.remove(&task.tid);
        family.ended.remove(&task.tid);
        if follows && task.pid != task.ppid {
            family.pids.insert(task.pid);
        } else {
            family.pids.remove(&task.tid);
        }
    }

    /// `streamed` is the time up to which forks have been noted.
    pub fn is_over(&mut self, now: impl Fn() -> u64, streamed: u64) -> bool {
        let before = self.living.len();
        while self.living.pop_if(|task| !task.is_alive()).is_some() {}
        let just_ended = self.living.len() != before;
        if just_ended {
            self.watch();
        }
        let Some(family) = &mut self.family else { return self.living.is_empty() };
        if just_ended {
            family.ended_by = now();
        }
        if streamed < family.ended_by {
            return false;
        }
        for pid in family.ended.drain() {
            family.pids.remove(&pid);
        }
        if self.living.is_empty() && family.pids.is_empty() {
            return true;
        }
        if self.living.is_empty() || family.pids.len() > family.prune_at {
            self.living.retain(|task| task.tid.is_some());
            for &pid in &family.pids {
                match Target::find(pid, None) {
                    Some(process) => self.living.push(process),
                    None => drop(family.ended.insert(pid)),
                }
            }
            (family.ended_by, family.prune_at) = (now(), 2 * self.living.len() + STALE_CHILDREN);
            self.watch();
        }
        false
    }
}
