//! Whether any selected process or thread is left.

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::drain::Drain;
use crate::sys::kernel;
use crate::sys::procs::Target;
use crate::sys::readiness::Readiness;

/// How many followed processes there may be, besides the living, before the dead are dropped.
const STALE_CHILDREN: usize = 1024;

pub struct Lifetime {
    /// The tasks that are not yet known to be gone. Only the last is watched.
    living: Vec<Target>,
    /// The pidfd of that last one, if it is a process.
    watched: Option<Readiness>,
    follows: bool,
    /// Those that were found to have ended had done so by this time.
    ended_by: u64,
    prune_at: usize,
}

impl Lifetime {
    /// Must be called inside a tokio runtime.
    pub fn new(living: Vec<Target>, follows: bool) -> Self {
        let mut lifetime =
            Self { living, watched: None, follows, ended_by: 0, prune_at: STALE_CHILDREN };
        lifetime.watch();
        lifetime
    }

    /// Readable when [`is_over`](Self::is_over) should be asked at once.
    pub fn watched(&self) -> Option<&Readiness> {
        self.watched.as_ref()
    }

    /// Whether [`is_over`](Self::is_over) should also be asked now and then.
    pub fn needs_polling(&self) -> bool {
        self.watched.is_none() || self.follows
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

    pub fn is_over(&mut self, drain: &mut Drain) -> bool {
        let before = self.living.len();
        while self.living.pop_if(|task| !task.is_alive()).is_some() {}
        if self.living.len() != before {
            self.watch();
            self.ended_by = kernel::now();
        }
        if !self.follows {
            return self.living.is_empty();
        }
        if drain.streamed() < self.ended_by {
            return false;
        }
        let family = drain.family();
        for pid in family.ended.drain() {
            family.pids.remove(&pid);
        }
        if self.living.is_empty() && family.pids.is_empty() {
            return !drain.may_miss_children();
        }
        if self.living.is_empty() || family.pids.len() > self.prune_at {
            self.living.retain(|task| task.tid.is_some());
            for &pid in &family.pids {
                match Target::find(pid, None) {
                    Some(process) => self.living.push(process),
                    None => drop(family.ended.insert(pid)),
                }
            }
            (self.ended_by, self.prune_at) =
                (kernel::now(), 2 * self.living.len() + STALE_CHILDREN);
            self.watch();
        }
        false
    }
}
