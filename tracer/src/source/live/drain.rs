//! Reads the rings into one time-ordered stream, with every loss in its place.

mod detach;
mod execs;
mod family;
mod intervals;
mod tasks;

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use family::Family;
use intervals::Intervals;
use tasks::TaskWatch;

use super::bpf::{Hangs, Programs, Relay, RelayedRecord, Wakeup};
use super::copy::{self, Copier};
use super::losses::Losses;
use super::rings::{CpuRing, RingKind};
use super::setup::Setup;
use super::{blocked, snapshot};
use crate::model::record::{Event, LossReason, attr, kind};
use crate::model::wire::Cursor;
use crate::stream::{Batch, Key, Order, Totals, checked};
use crate::sys::{kernel, procs};

const MILLISECOND: u64 = 1_000_000;
/// How long a record may take from its time stamp to its ring. A busy trace allows for more, as a
/// virtual CPU can be paused in between, and a quiet one would rather be prompt.
const QUIET_SLACK: u64 = 4 * MILLISECOND;
const BUSY_SLACK: u64 = 40 * MILLISECOND;
/// The records between two checks that make a trace busy.
const BUSY_RECORDS: usize = 50;
/// How far a ring's records can be out of order, when one interrupts the writing of another.
const NESTING: u64 = MILLISECOND;
/// With more than this waiting to be ordered, only the rings that hold the stream back are read.
const MAX_WAITING: usize = 8 << 20;
/// While task records keep getting lost, /proc is read for at most one part in this of the time.
const RESCAN_SHARE: u64 = 20;

pub struct Drain {
    setup: Setup,
    copier: Copier,
    relay: Relay,
    wakeup: Option<Wakeup>,
    intervals: Option<Intervals>,
    hangs: Option<Hangs>,
    losses: Losses,
    tasks: TaskWatch,
    side_band: Arc<Event>,
    order: Order,
    /// Everything up to this time is in `order`, or has left it.
    watermark: u64,
    /// Records are left in a ring.
    backlog: bool,
    /// Records read since the last check, and before it.
    recent: [usize; 2],
    next_scan: u64,
    /// When the events were disabled.
    stopped: Option<u64>,
}

fn is_full(run: &Batch) -> bool {
    run.size() >= Batch::TARGET_SIZE
}

fn counts_lost(event: &Event) -> bool {
    event.attr.read_format & attr::read::LOST != 0
}

impl Drain {
    /// Enables the events.
    pub fn start(mut setup: Setup) -> Result<Self> {
        setup.natives.start(RingKind::SideBand)?;
        setup.grow_trees()?;
        let programs =
            setup.programs.as_mut().filter(|_| Wakeup::suits(&setup.request, &setup.plan));
        let wakeup = programs.map(Programs::take_wakeup).transpose()?;
        wakeup.iter().try_for_each(|wakeup| setup.rings.watch(wakeup))?;
        let mut drain = Self {
            wakeup,
            intervals: None,
            hangs: None,
            copier: Copier::new(&setup.request, &setup.plan, setup.targets.nested),
            relay: Relay::new(&setup.request, &setup.plan),
            losses: Losses::new(&setup.plan),
            tasks: TaskWatch::new(&setup),
            side_band: Arc::clone(setup.plan.side_band()),
            setup,
            order: Order::default(),
            watermark: 0,
            backlog: false,
            recent: [0; 2],
            next_scan: 0,
            stopped: None,
        };
        if !drain.setup.request.traces_command() || drain.setup.request.selection.involving {
            drain.scan(false);
        }
        let mut run = Batch::default();
        drain.intervals = Intervals::start(&mut drain.setup, &mut run)?;
        drain.order.add(run);
        drain.setup.natives.start(RingKind::Native)?;
        drain.setup.programs.iter_mut().for_each(|programs| programs.start());
        let (mut run, began) = (Batch::default(), kernel::now());
        blocked::start_spans(&drain.setup, began, &mut run);
        drain.hangs = Hangs::new(&drain.setup.request.selection, began);
        drain.find_hangs(&mut run);
        drain.order.add(run);
        Ok(drain)
    }

    fn find_hangs(&mut self, out: &mut Batch) {
        if let (Some(hangs), Some(programs)) = (&mut self.hangs, &self.setup.programs) {
            hangs.scan(programs, &self.setup.plan, &self.relay, out);
        }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    pub fn family(&mut self) -> &mut Family {
        &mut self.tasks.family
    }

    /// Whether a followed process may live whose fork was lost.
    pub fn may_miss_children(&self) -> bool {
        self.losses.stale_tasks || self.tasks.family.lost_forks && self.setup.natives.has_tasks()
    }

    /// Reads from /proc the tasks that samples may name; `again`, after task records were lost.
    fn scan(&mut self, again: bool) {
        let Setup { request, targets, programs, .. } = &self.setup;
        let (selection, family) = (&request.selection, &mut self.tasks.family);
        let time = kernel::now();
        let key = Key::new(time, self.side_band.index);
        let named = targets.processes();
        // The stream's selection lacks the last ones that were found.
        let in_tree =
            if selection.trees.is_empty() || !selection.tids.is_empty() { 0 } else { checked::IDS };
        let mut run = Batch::default();
        if !again {
            let described = if selection.has_ids() { named.clone() } else { procs::all() };
            snapshot::take_parents(&described, &self.side_band, key, &mut run);
        }
        snapshot::take(&named, &self.side_band, Key { checked: in_tree, ..key }, &mut run);
        if again && family.follows {
            family.recover(programs.as_ref().and_then(Programs::followed));
        }
        if !selection.has_ids() || selection.involving || again && selection.follow {
            let others = procs::all().into_iter().filter(|pid| !named.contains(pid));
            let (followed, others): (Vec<u32>, Vec<u32>) =
                others.partition(|pid| family.pids.contains(pid));
            snapshot::take(
                &followed,
                &self.side_band,
                Key { checked: checked::IDS, ..key },
                &mut run,
            );
            snapshot::take(&others, &self.side_band, key, &mut run);
        }
        self.order.add(run);
        self.next_scan = time + RESCAN_SHARE * (kernel::now() - time);
    }

    /// The time up to which every record has been given out.
    pub fn streamed(&self) -> u64 {
        self.order
            .oldest()
            .map_or(self.watermark, |oldest| self.watermark.min(oldest.saturating_sub(1)))
    }

    /// Records are waiting for the watermark.
    pub fn holds_records(&self) -> bool {
        self.order.oldest().is_some()
    }

    /// Whether the next sample will wake us. `now` is from before the last [`fill`](Self::fill).
    pub fn has_wakeup(&mut self, now: u64) -> bool {
        let (Some(wakeup), Some(programs)) = (&mut self.wakeup, &self.setup.programs) else {
            return false;
        };
        let relays = self.setup.rings.all.iter().filter(|ring| ring.kind == RingKind::Relay);
        wakeup.is_reliable(programs, relays.map(|ring| ring.last_time).max().unwrap_or(0), now)
    }

    /// When a summary's interval ends, at which time [`add_up`](Self::add_up) is wanted.
    pub fn interval_end(&self) -> Option<u64> {
        self.intervals.as_ref().map(Intervals::end)
    }

    /// Does for a summary what is due. It comes before each [`fill`](Self::fill) until the stop.
    pub fn add_up(&mut self) -> Result<()> {
        // Those that wait must leave first, or there would be no bound on them.
        let Some(intervals) = self
            .intervals
            .as_mut()
            .filter(|it| self.order.size() <= MAX_WAITING || it.is_of_rings())
        else {
            return Ok(());
        };
        let mut run = Batch::default();
        let outcome = intervals.advance(&self.relay, self.watermark + 1, &mut run);
        self.order.add(run);
        outcome
    }

    /// Puts the next records in `out`. Returns true if more are ready at once.
    pub fn fill(&mut self, out: &mut Batch) -> bool {
        let mut more = true;
        if self.order.release(self.watermark, out) {
            self.read_rings();
            more = !self.order.release(self.watermark, out) || self.backlog;
        }
        self.tasks.revise(out, &mut self.setup, &mut self.losses);
        more
    }

    fn read_rings(&mut self) {
        let slack = if self.recent.iter().any(|&count| count > BUSY_RECORDS) {
            BUSY_SLACK
        } else {
            QUIET_SLACK
        };
        let caught_up =
            if self.stopped.is_some() { u64::MAX } else { kernel::now().saturating_sub(slack) };
        let horizons = |setup: &Setup| {
            setup.rings.all.iter().map(|ring| ring.horizon).min().unwrap_or(caught_up)
        };
        let laggard = horizons(&self.setup);
        self.backlog = false;
        for index in 0..self.setup.rings.all.len() {
            if self.order.size() > MAX_WAITING && self.setup.rings.all[index].horizon > laggard {
                self.backlog = true;
            } else {
                let is_behind = match self.setup.rings.all[index].kind {
                    RingKind::Relay => self.read_relayed(index),
                    RingKind::Native | RingKind::SideBand => self.read_native(index),
                };
                let ring = &mut self.setup.rings.all[index];
                let reached =
                    if is_behind { ring.last_time.saturating_sub(NESTING) } else { u64::MAX };
                ring.horizon = ring.horizon.max(reached.min(caught_up));
                self.backlog |= is_behind;
            }
        }
        let mut run = Batch::default();
        if let Some(programs) = &mut self.setup.programs {
            self.losses.count_unsent(programs, self.watermark, &mut run);
            // Halves wait only a moment to be joined, and the last spans are judged after the stop.
            if self.setup.plan.has_halves() || self.stopped.is_some() {
                self.losses.count_misses(programs, kernel::now(), &mut run);
            }
        }
        let is_crowded = self.order.size() > MAX_WAITING;
        let settled = self.relay.settle(horizons(&self.setup), is_crowded, &mut run);
        self.watermark = self.watermark.max(settled);
        self.order.add(run);
    }

    /// Reads at most one batch of what the programs wrote. True if there is more.
    fn read_relayed(&mut self, index: usize) -> bool {
        let Setup { rings, programs: Some(programs), .. } = &mut self.setup else { return false };
        let CpuRing { cpu, buffer, last_time, lost_reported, .. } = &mut rings.all[index];
        let (cpu, carrier) = (*cpu, self.relay.carrier());
        // A gap is known from the next sample, which may never come.
        let counted = programs.counters.lost(cpu, LossReason::RingFull);
        let gap_end = programs.counters.time_of_last_loss(cpu);
        let mut report = |total: u64, time: u64, run: &mut Batch| {
            if total > *lost_reported {
                let count = total - std::mem::replace(lost_reported, total);
                self.losses.ring_full(RingKind::Relay, cpu, count, time, run);
            }
        };
        let mut take = |record: RelayedRecord<'_>, run: &mut Batch| {
            if record.is_sample() {
                report(record.head.lost, record.head.time, run);
                *last_time = record.head.time;
            }
            self.relay.take(&record, cpu, &mut programs.links.misses, run);
        };

        let mut run = self.order.new_run();
        buffer.read(|bytes| {
            if let Some(record) = RelayedRecord::in_record(bytes, &carrier) {
                programs.stages.unpack(cpu, record, |record| take(record, &mut run));
            }
            if is_full(&run) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let is_behind =
            is_full(&run) || !programs.stages.peek(cpu, |record| take(record, &mut run));
        if !is_behind {
            report(counted, gap_end.max(*last_time), &mut run);
        }
        self.recent[0] += run.len();
        self.order.add(run);
        is_behind
    }

    /// Reads at most one batch of the kernel's own records. True if there is more, or may be a gap.
    fn read_native(&mut self, index: usize) -> bool {
        let Setup { rings, natives, request, .. } = &mut self.setup;
        let ring = &mut rings.all[index];
        let (kind, cpu, start) = (ring.kind, ring.cpu, ring.buffer.tail());
        // A loss of samples stands at the end of its gap. One of task records stands at the start,
        // as from there on no task's name can be trusted.
        let gap_start = ring.last_time.max(self.order.newest_released());
        let mut report = |total: u64, start: u64, end: u64, run: &mut Batch| {
            let count = total.saturating_sub(ring.lost_reported);
            ring.lost_reported += count;
            self.losses.ring_full(
                kind,
                cpu,
                count,
                if kind == RingKind::SideBand { start } else { end },
                run,
            );
        };

        if ring.buffer.head() == start {
            // The kernel reports a loss only with the next record, which may never come.
            if ring.overflow_at.take().is_some() {
                if std::mem::take(&mut ring.was_crowded) && !counts_lost(&self.side_band) {
                    let warn = |error: &_| {
                        request.warnings.warn(format!(
                            "CPU {cpu} may have lost records that are not counted, as Linux before 6.0 \
                             tells of those only to a thread on that CPU: {error}"
                        ));
                    };
                    return ring.provoke_record().inspect_err(warn).is_ok();
                }
                let counted = natives.losses(kind, cpu).map(|(_, lost)| lost).sum();
                let mut run = Batch::default();
                report(counted, gap_start, kernel::now(), &mut run);
                self.order.add(run);
            }
            return false;
        }

        let mut run = self.order.new_run();
        let mut has_gap = false;
        ring.buffer.read(|bytes| {
            if Cursor::new(bytes).u32() == Some(kind::LOST) {
                ring.lost_in_records += Cursor::at(bytes, 16).u64().unwrap_or(0);
                has_gap = true;
                return ControlFlow::Continue(());
            }
            let time = copy::time(bytes);
            if std::mem::take(&mut has_gap) {
                let total =
                    ring.lost_in_records.saturating_sub(natives.lost_by_duplicates(kind, cpu));
                report(total, gap_start.max(ring.last_time), time, &mut run);
            }
            ring.last_time = time;
            self.copier.copy(bytes, cpu, natives, &mut run);
            if is_full(&run) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });

        let head = ring.buffer.head();
        ring.overflow_at = ring.overflow_at.filter(|&at| at >= ring.buffer.tail());
        let is_crowded = head - start > ring.buffer.size() as u64 / 2;
        ring.was_crowded |= is_crowded;
        if is_crowded || self.stopped.is_some() {
            ring.overflow_at = Some(head);
        }
        // Until its loss is counted, the stream must not pass the place of a gap.
        let is_behind = is_full(&run) || ring.overflow_at.is_some();
        self.recent[0] += run.len();
        self.order.add(run);
        is_behind
    }

    /// What is done ten or twenty times a second.
    pub fn check(&mut self, now: u64) {
        self.recent = [0, self.recent[0]];
        let mut run = Batch::default();
        for cpu in self.setup.hotplug.arrivals(now) {
            match self.setup.add_cpu(cpu) {
                Ok(()) => {
                    self.losses.cpu_returned(&self.setup.groups, cpu, kernel::now(), &mut run)
                }
                Err(_) => self.setup.hotplug.retry(cpu),
            }
        }
        if let Some(programs) = &mut self.setup.programs {
            self.losses.count_misses(programs, now, &mut run);
            programs.flush_log();
        }
        // Those that wait must leave first, or there would be no bound on them.
        if self.order.size() <= MAX_WAITING {
            self.find_hangs(&mut run);
        }
        self.order.add(run);
        if now >= self.next_scan && std::mem::take(&mut self.losses.stale_tasks) {
            self.scan(true);
        }
    }

    /// Disables the events. [`fill`](Self::fill) then gives all that is left.
    pub fn stop(&mut self) -> Result<()> {
        self.setup.programs.iter().for_each(|programs| programs.stop());
        self.setup.natives.stop();
        let time = *self.stopped.insert(kernel::now());
        self.setup.programs.iter_mut().for_each(Programs::flush_log);
        self.setup.rings.all.iter_mut().for_each(|ring| ring.overflow_at = Some(u64::MAX));
        let mut run = Batch::default();
        let earliest = self.watermark.saturating_add(1);
        let summed =
            self.intervals.take().map_or(Ok(()), |it| it.finish(&self.relay, earliest, &mut run));
        self.order.add(run);
        let Setup { plan, programs, .. } = &self.setup;
        let give = |run| self.order.add(run);
        summed.and(
            programs
                .as_ref()
                .map_or(Ok(()), |it| it.read_unfinished(plan, &self.relay, time, give)),
        )
    }

    pub fn late(&self) -> u64 {
        self.order.late()
    }

    /// The loss of each event, from the kernel's own counts.
    pub fn report(&self, totals: &mut Totals) {
        let Setup { plan, rings, natives, programs, .. } = &self.setup;
        let relayed =
            |event| programs.as_ref().map_or(0, |programs| programs.counters.lost_of_event(event));
        let mut lost: Vec<u64> = (0..plan.header.events.len()).map(relayed).collect();
        let mut is_known = true;
        for ring in
            rings.all.iter().filter(|ring| ring.kind == RingKind::Native && ring.lost_reported > 0)
        {
            is_known = counts_lost(&self.side_band);
            natives.losses(ring.kind, ring.cpu).for_each(|(event, count)| lost[event] += count);
        }
        (totals.lost_by_event, totals.ended) = (is_known.then_some(lost), self.stopped);
        totals.late = self.late();
        totals.unpaired = programs.as_ref().map_or(0, |programs| programs.counters.unpaired());
    }
}
