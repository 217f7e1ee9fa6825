//! Tells a task's death from its detachment.
//!
//! When an exec detaches a task's perf events, the kernel writes the same `EXIT` record as when it
//! dies. But it does so between naming the task and mapping its program, when no task can exit.

use rustc_hash::FxHashMap;

use crate::model::record::{Body, Loss, LossReason, Record};

/// The threads that have been named by an exec and have mapped nothing yet, and since when.
#[derive(Default)]
pub struct Execs(FxHashMap<u32, u64>);

impl Execs {
    /// Takes the records of an event that has maps, in order. For the `EXIT` of a task that lives
    /// on, gives the time of its exec.
    pub fn observe(&mut self, record: &Record<'_>) -> Option<u64> {
        match record.body() {
            _ if record.is_snapshot() => {}
            Body::Comm(comm) if comm.exec => drop(self.0.insert(comm.tid, record.time())),
            Body::Mmap(map) => drop(self.0.remove(&map.tid)),
            Body::Exit(task) => return self.0.remove(&task.tid),
            Body::Lost(Loss { reason: LossReason::SideBand, .. }) => self.0.clear(),
            _ => {}
        }
        None
    }
}
