//! Writes a `LOST` record for each gap, once.

use std::sync::Arc;

use super::bpf::{Programs, Skipped};
use super::native::Group;
use super::plan::{Planned, TracePlan};
use super::rings::RingKind;
use super::route::Route;
use crate::event::ProbeSite;
use crate::model::record::{Event, Loss, LossReason, Origin, RecordWriter, UNKNOWN};
use crate::stream::{Batch, Key};
use crate::sys::kernel;

pub struct Losses {
    /// A ring's loss cannot be told apart by event, so it is written as that of its first.
    native: Arc<Event>,
    relayed: Arc<Event>,
    side_band: Arc<Event>,
    /// For each CPU, what was reported of each of [`UNSENT`].
    unsent: Vec<[u64; 2]>,
    /// For each of [`Skipped::ALL`], an event of that kind, and what was reported. The event tells
    /// a reader whether halves of its spans can be missing.
    misses: [(Arc<Event>, u64); Skipped::ALL.len()],
    /// The tasks should be read from /proc again.
    pub stale_tasks: bool,
    tasks_whole_since: u64,
}

/// Why a program may find no ring to write to, or nothing to write.
const UNSENT: [LossReason; 2] = [LossReason::CpuOffline, LossReason::Dropped];

fn write(
    event: &Event,
    cpu: u32,
    time: u64,
    count: Option<u64>,
    reason: LossReason,
    out: &mut Batch,
) {
    if count != Some(0) {
        let origin = Origin { cpu, ..Origin::at(time) };
        out.push_with(Key::new(time, event.index), |bytes| {
            RecordWriter::new(bytes, event, origin).lost(Loss { count, reason })
        });
    }
}

fn skipped_as(planned: &Planned) -> Option<Skipped> {
    match (planned.route, &planned.spec.probe) {
        (Route::Syscall(_), _) => Some(Skipped::Syscall),
        (Route::Tracepoint | Route::Scheduler, _) => Some(Skipped::Tracepoint),
        (_, Some(probe)) if probe.site == ProbeSite::Kernel => {
            Some(if probe.on_return { Skipped::Kretprobe } else { Skipped::Kprobe })
        }
        _ => None,
    }
}

impl Losses {
    pub fn new(plan: &TracePlan) -> Self {
        let first = |relayed| {
            let planned = plan.wanted().find(|planned| planned.route.is_relayed() == relayed);
            Arc::clone(planned.map_or(plan.side_band(), |planned| &planned.event))
        };
        let misses = Skipped::ALL.map(|kind| {
            let planned = plan.wanted().find(|planned| skipped_as(planned) == Some(kind));
            (planned.map_or_else(|| first(true), |planned| Arc::clone(&planned.event)), 0)
        });
        let side_band = Arc::clone(plan.side_band());
        Self {
            native: first(false),
            relayed: first(true),
            side_band,
            unsent: Vec::new(),
            misses,
            stale_tasks: false,
            tasks_whole_since: 0,
        }
    }

    pub fn ring_full(&mut self, ring: RingKind, cpu: u32, count: u64, time: u64, out: &mut Batch) {
        let (event, reason) = match ring {
            RingKind::Native => (&self.native, LossReason::RingFull),
            RingKind::Relay => (&self.relayed, LossReason::RingFull),
            RingKind::SideBand => (&self.side_band, LossReason::SideBand),
        };
        write(event, cpu, time, Some(count), reason, out);
        if ring == RingKind::SideBand && count > 0 {
            self.miss_tasks();
        }
    }

    /// The samples that the programs counted and had no ring for.
    pub fn count_unsent(&mut self, programs: &Programs, watermark: u64, out: &mut Batch) {
        self.unsent.resize(programs.counters.cpus() as usize, [0; 2]);
        for (cpu, reported) in (0..).zip(&mut self.unsent) {
            for (reason, reported) in UNSENT.into_iter().zip(reported) {
                let total = programs.counters.lost(cpu, reason);
                if total > *reported {
                    let count = Some(total - std::mem::replace(reported, total));
                    write(&self.relayed, cpu, watermark.min(kernel::now()), count, reason, out);
                }
            }
        }
    }

    pub fn count_misses(&mut self, programs: &mut Programs, time: u64, out: &mut Batch) {
        for (kind, (event, reported)) in Skipped::ALL.into_iter().zip(&mut self.misses) {
            let count =
                programs.links.misses.samples(kind, &programs.counters).saturating_sub(*reported);
            *reported += count;
            write(event, UNKNOWN, time, Some(count), LossReason::Recursion, out);
        }
        if programs.links.misses.take_tasks() {
            write(&self.relayed, UNKNOWN, time, None, LossReason::Recursion, out);
        }
    }

    /// A CPU ran for a moment without its per-CPU events, and the kernel did not count for them.
    pub fn cpu_returned(&mut self, groups: &[Group], cpu: u32, time: u64, out: &mut Batch) {
        let had_gap = |ring| {
            groups
                .iter()
                .any(|group| group.ring == ring && !group.reach.is_per_task() && group.runs_on(cpu))
        };
        if had_gap(RingKind::Native) {
            write(&self.native, cpu, time, None, LossReason::CpuOffline, out);
        }
        if had_gap(RingKind::SideBand) {
            write(&self.side_band, cpu, time, None, LossReason::SideBand, out);
            self.miss_tasks();
        }
    }

    /// The kernel took a process's events from it.
    pub fn detached(&self, pid: u32, time: u64, out: &mut Batch) {
        Self::write_detached(&self.native, pid, time, out);
    }

    pub fn probes_detached(&self, pid: u32, time: u64, out: &mut Batch) {
        Self::write_detached(&self.relayed, pid, time, out);
    }

    fn write_detached(event: &Event, pid: u32, time: u64, out: &mut Batch) {
        let origin = Origin { pid, tid: pid, ..Origin::at(time) };
        out.push_with(Key::new(time, event.index), |bytes| {
            RecordWriter::new(bytes, event, origin)
                .lost(Loss { count: None, reason: LossReason::Detached })
        });
    }

    fn miss_tasks(&mut self) {
        (self.stale_tasks, self.tasks_whole_since) = (true, kernel::now());
    }

    /// No task record is known to have been lost after this time.
    pub fn tasks_whole_since(&self) -> u64 {
        self.tasks_whole_since
    }
}
