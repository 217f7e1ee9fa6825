//! What the tracer itself must learn from task records, before the stream has them.

use std::sync::Arc;

use super::detach::Detachments;
use super::execs::Execs;
use super::family::Family;
use crate::model::record::{Body, Record};
use crate::source::live::losses::Losses;
use crate::source::live::setup::Setup;
use crate::stream::{Batch, checked};

pub struct TaskWatch {
    pub family: Family,
    execs: Execs,
    detachments: Detachments,
    spare: Batch,
}

impl TaskWatch {
    pub fn new(setup: &Setup) -> Self {
        Self {
            family: Family::new(&setup.targets.tasks, setup.request.selection.follow),
            execs: Execs::default(),
            detachments: Detachments::new(setup),
            spare: Batch::default(),
        }
    }

    /// Reads the next records of the stream. It takes out the exits of tasks that live on, and maps
    /// that nobody asked for, and adds a loss where a task's events were detached.
    pub fn revise(&mut self, batch: &mut Batch, setup: &mut Setup, losses: &mut Losses) {
        if self.family.lost_forks && !setup.request.selection.involving {
            self.adopt_children(batch, setup, losses);
        }
        let side_band = Arc::clone(setup.plan.side_band());
        if !batch.iter().any(|(key, _)| usize::from(key.event) == side_band.index) {
            return;
        }
        let mut out = std::mem::take(&mut self.spare);
        out.clear();
        for (key, bytes) in batch.iter() {
            if usize::from(key.event) != side_band.index {
                out.push(key, bytes);
                continue;
            }
            let record = Record::new(bytes, &side_band, key.time);
            let (keeps, cut_off) = self.observe(&record, setup, losses);
            if keeps {
                out.push(key, bytes);
            }
            let links = setup.programs.as_mut().map(|programs| &mut programs.links);
            if let Some(pid) = links.and_then(|links| links.outlive_first_thread(&record)) {
                losses.probes_detached(pid, key.time, &mut out);
            }
            if let Some(pid) = cut_off
                && self.detachments.cut_off(pid, key.time, &self.family, setup)
            {
                losses.detached(pid, key.time, &mut out);
            }
        }
        self.spare = std::mem::replace(batch, out);
    }

    /// Whether the record stays, and the selected process that it shows to have no events.
    fn observe(
        &mut self,
        record: &Record<'_>,
        setup: &Setup,
        losses: &Losses,
    ) -> (bool, Option<u32>) {
        // Its maps may be among what another CPU's ring lost.
        let lives =
            self.execs.observe(record).is_some_and(|exec| exec > losses.tasks_whole_since());
        let Self { family, detachments, .. } = self;
        match record.body() {
            Body::Exit(task) if lives => {
                (false, family.holds(task.pid, task.tid).then_some(task.pid))
            }
            Body::Exit(task) => {
                detachments.exit(&task, family);
                (true, None)
            }
            Body::Comm(comm) if comm.exec => {
                (true, detachments.takes_over(comm.tid).then_some(comm.pid))
            }
            Body::Fork(task) if !record.is_snapshot() => {
                let (joins, is_bare) = (family.fork(&task), detachments.inherits_none(&task));
                (true, (joins && is_bare).then_some(task.pid))
            }
            Body::Mmap(_) => (setup.request.maps, None),
            _ => (true, None),
        }
    }

    /// A sample that the kernel selected shows whose child its task was.
    fn adopt_children(&mut self, batch: &Batch, setup: &Setup, losses: &mut Losses) {
        for index in (0..batch.len()).filter(|&at| batch.get(at).0.checked & checked::IDS != 0) {
            let pid = batch.record(index, &setup.plan.header).sample().and_then(|it| it.pid());
            if pid.is_some_and(|pid| self.family.adopt(pid)) {
                losses.stale_tasks = true;
            }
        }
    }
}
