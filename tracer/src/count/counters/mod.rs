//! Counting events, without samples.

mod count;
mod gaps;
mod open;
pub mod report;
mod subject;
mod times;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

pub use count::Count;
pub use gaps::Gap;
use gaps::GapWatch;
use open::{OpenCounters, Opener};
pub use subject::Subject;
use times::CpuTimes;

use crate::event::{EventSpec, Tool};
use crate::model::record::attr::read;
use crate::sys::perf_event::PerfEvent;
pub use crate::sys::perf_event::Reading;

const READ_FORMAT: u64 = read::TIME_ENABLED | read::TIME_RUNNING;

/// How often to start over because the target started threads while its counters were opened.
const MAX_ATTACHES: usize = 4;

/// An event's count on each CPU where it is open, or why it cannot be counted. The CPU is `None`
/// for a counter that follows its thread.
type EventCounts = Result<Vec<(Option<u32>, Count)>, String>;

/// What was counted between two reads.
pub struct Interval {
    duration: Duration,
    events: Vec<EventCounts>,
    cpu_times: Option<CpuTimes>,
    /// Those that were found since the last read.
    pub gaps: Vec<Gap>,
}

impl Interval {
    /// The sum of some events on one CPU, or on all. `None` if none of them is open there.
    fn sum(&self, events: &[usize], cpu: Option<u32>) -> Option<Count> {
        let counts = events.iter().flat_map(|&event| self.events[event].iter().flatten());
        let counts = counts.filter(|(on, _)| cpu.is_none() || *on == cpu);
        counts.map(|(_, count)| *count).reduce(|sum, count| sum + count)
    }

    /// Only the wall time is known for a single CPU.
    fn time(&self, tool: Tool, cpu: Option<u32>) -> Option<Duration> {
        let times = self.cpu_times.filter(|_| cpu.is_none());
        match tool {
            Tool::Duration => Some(self.duration),
            Tool::User => Some(times?.user),
            Tool::System => Some(times?.system),
        }
    }

    fn cpus(&self) -> BTreeSet<u32> {
        self.events.iter().flatten().flatten().filter_map(|(cpu, _)| *cpu).collect()
    }
}

/// A list of events that is open for one subject.
pub struct Counters {
    pub subject: Subject,
    opened: OpenCounters,
    watch: Option<GapWatch>,
    last_read: Instant,
    stopped: Option<Instant>,
    cpu_times: Option<CpuTimes>,
    /// Whether the target kept starting threads during the attach, so that some may be missed.
    pub may_miss_threads: bool,
    /// Where the counts may not be what was asked for, and why.
    pub notes: Vec<String>,
}

impl Counters {
    /// Opens the events, stopped. One that this machine cannot count is left out, with the reason.
    pub fn open(specs: &[EventSpec], subject: Subject) -> Result<Self> {
        let mut notes = subject.vet(specs)?;
        // First, so that no exec comes between the two.
        let watch = subject.by_ids().map(GapWatch::start).transpose().unwrap_or_else(|error| {
            notes.push(format!("a set-uid or set-gid exec would go unseen, as {error:#}"));
            None
        });
        let mut attempts = 0;
        let (opened, may_miss_threads) = loop {
            let threads = subject.threads();
            let opened = Opener::new(specs, &subject, &threads)?.open()?;
            // There is no telling whether a new thread came before or after its parent's counters.
            let grew = !subject.threads().is_subset(&threads);
            attempts += 1;
            if !grew || attempts == MAX_ATTACHES {
                break (opened, grew);
            }
        };
        let last_read = Instant::now();
        Ok(Self {
            subject,
            opened,
            watch,
            last_read,
            stopped: None,
            cpu_times: None,
            may_miss_threads,
            notes,
        })
    }

    /// How many of the events are open.
    pub fn open_events(&self) -> usize {
        self.opened.events.iter().flatten().filter(|counters| !counters.is_empty()).count()
    }

    /// Starts counting. A command's counters start by themselves, at its exec.
    pub fn start(&mut self) -> Result<()> {
        self.cpu_times = CpuTimes::of(&self.subject);
        if self.subject.command.is_none() {
            self.opened
                .leaders()
                .try_for_each(PerfEvent::enable)
                .context("cannot start counting")?;
        }
        self.last_read = Instant::now();
        Ok(())
    }

    pub fn stop(&mut self) -> Result<()> {
        self.stopped = Some(Instant::now());
        let mut leaders = self.opened.leaders().rev();
        leaders.try_for_each(PerfEvent::disable).context("cannot stop counting")?;
        self.watch.iter_mut().try_for_each(GapWatch::stop)
    }

    /// What was counted since the start or the last read.
    pub fn read(&mut self) -> Result<Interval> {
        let now = self.stopped.unwrap_or_else(Instant::now);
        let duration = now - std::mem::replace(&mut self.last_read, now);
        let events = self.read_events().context("cannot read a counter")?;
        let earlier = std::mem::replace(&mut self.cpu_times, CpuTimes::of(&self.subject));
        let cpu_times = self.cpu_times.zip(earlier).and_then(|(now, then)| now.since(then));
        let gaps = self.watch.iter().flat_map(|watch| watch.gaps.try_iter()).collect();
        Ok(Interval { duration, events, cpu_times, gaps })
    }

    fn read_events(&mut self) -> io::Result<Vec<EventCounts>> {
        // First, so that a counter that was never off its PMU has run for at least as long.
        let dummies = self.opened.dummies.iter().map(|it| Reading::of(it, READ_FORMAT));
        let dummies: Vec<_> = dummies.collect::<io::Result<_>>()?;
        let events = self.opened.events.iter_mut().map(|counters| match counters {
            Ok(counters) => {
                let read = |counter: &mut open::Counter| Ok((counter.cpu, counter.read(&dummies)?));
                counters.iter_mut().map(read).collect::<io::Result<_>>().map(Ok)
            }
            Err(reason) => Ok(Err(reason.clone())),
        });
        events.collect()
    }
}
