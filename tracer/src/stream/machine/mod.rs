//! The traced machine as of a point in the stream: its tasks and their maps.

mod maps;
mod tasks;

pub use maps::{Maps, Replaced, Space};
pub use tasks::{Comm, Tasks, Thread};

use crate::model::record::{Body, Loss, LossReason, Record, misc};

#[derive(Clone, Default)]
pub struct Machine {
    pub tasks: Tasks,
    pub maps: Maps,
}

impl Machine {
    /// Takes note of a record that is not a sample.
    pub fn apply(&mut self, record: &Record<'_>) {
        match record.body() {
            Body::Comm(comm) => {
                if comm.exec {
                    self.maps.exec(comm.pid, record.time());
                    // The thread that made the exec has left its own id, with no record of that.
                    for tid in self.tasks.others_alive(comm.pid, comm.tid) {
                        self.exit(tid);
                    }
                }
                self.tasks.rename(&comm);
            }
            Body::Fork(task) => {
                // perf describes tasks that it found with forks too; these inherit no maps.
                let found = record.is_snapshot() || record.misc() & misc::FORK_EXEC != 0;
                if task.pid != task.ppid && !found {
                    self.maps.inherit(task.pid, task.ppid);
                }
                self.tasks.fork(&task);
            }
            Body::Exit(task) => self.exit(task.tid),
            Body::Mmap(map) => {
                // A set-uid exec has an exit record too, which its maps then follow.
                self.tasks.revive(map.tid);
                self.maps.insert(&map, record.misc() & misc::MODE_MASK);
            }
            // Any task may have changed its name or its program unseen.
            Body::Lost(Loss { reason: LossReason::SideBand, .. }) => {
                self.tasks = Tasks::default();
                self.maps.forget_processes();
            }
            _ => {}
        }
    }

    fn exit(&mut self, tid: u32) {
        if let Some(pid) = self.tasks.exit(tid) {
            self.maps.forget(pid);
        }
    }
}
