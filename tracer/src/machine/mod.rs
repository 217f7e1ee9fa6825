//! The traced machine as of a point in the stream: its tasks and their maps.

mod maps;
mod tasks;

pub use maps::{Mapping, Maps, Space};
pub use tasks::{Comm, Tasks, Thread};

use crate::record::{Body, Loss, LossReason, Record, misc};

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
                    self.maps.forget(comm.pid);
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
            Body::Exit(task) => {
                if let Some(pid) = self.tasks.exit(task.tid) {
                    self.maps.forget(pid);
                }
            }
            Body::Mmap(map) => self.maps.insert(&map, record.misc() & misc::MODE_MASK),
            // Any task may have changed its name or its program unseen.
            Body::Lost(Loss { reason: LossReason::SideBand, .. }) => {
                self.tasks = Tasks::default();
                self.maps.forget_processes();
            }
            _ => {}
        }
    }
}
