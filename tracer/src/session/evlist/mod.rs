//! Events that their user opens, maps and reads step by step, as in perf's own `evlist`: with no
//! eBPF, and with no time order across CPUs.

mod evsel;
mod restriction;
mod rings;
mod stopwatch;

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use evsel::{Evsel, SharedEvsel};
use restriction::Filter;
pub use restriction::Restriction;
use rings::Rings;
use rustc_hash::FxHashMap;

use crate::count::counters::{Count, Reading};
use crate::count::metrics::{Formula, Input};
use crate::error::usage;
use crate::event::Tool;
use crate::model::record::Event;
use crate::model::record::attr::{flag, sample};

/// In a list of CPUs or threads: whichever.
pub const ANY: i32 = -1;

/// A failure of our own that has an errno, as it does in perf.
fn refusal(errno: i32, message: String) -> anyhow::Error {
    anyhow::Error::new(io::Error::from_raw_os_error(errno)).context(message)
}

#[derive(Default)]
pub struct Evlist {
    pub events: Vec<SharedEvsel>,
    /// Where the events that are added closed will be opened.
    pub cpus: Vec<i32>,
    pub threads: Vec<i32>,
    pub rings: Rings,
    filter: Option<Filter>,
}

impl Evlist {
    pub fn new(cpus: Vec<i32>, threads: Vec<i32>) -> Self {
        Self { cpus, threads, ..Self::default() }
    }

    /// Appends an event, which may be open already.
    pub fn add(&mut self, event: SharedEvsel) -> Result<()> {
        if self.events.iter().any(|known| Arc::ptr_eq(&known.0, &event.0)) {
            return Err(usage("the evsel is in the evlist already"));
        }
        if let Some(mut evsel) = Some(event.lock()).filter(|evsel| !evsel.is_open()) {
            evsel.place(&self.cpus, &self.threads);
            evsel.tracking |= self.events.is_empty();
        }
        self.events.push(event);
        Ok(())
    }

    /// The CPUs or the threads of all its events together.
    pub fn union(&self, of: impl Fn(&Evsel) -> &[i32]) -> Vec<i32> {
        let all = self.events.iter().flat_map(|event| of(&event.lock()).to_vec());
        BTreeSet::from_iter(all).into_iter().collect()
    }

    /// Sets the events that are closed up for sampling.
    pub fn configure(&self) {
        let events = self.events.iter().map(SharedEvsel::lock);
        events.filter(|evsel| !evsel.is_open()).for_each(|mut evsel| evsel.configure());
    }

    /// Opens the events that are closed: all of them, or none.
    pub fn open(&self, only: &Restriction) -> Result<()> {
        let (mut leader, mut opened) = (None::<&SharedEvsel>, Vec::new());
        let outcome = self.events.iter().try_for_each(|event| {
            let mut evsel = event.lock();
            let member = evsel.spec.is_member();
            if !evsel.is_open() {
                if self.events.len() > 1 {
                    evsel.spec.attr.sample_type |= sample::IDENTIFIER;
                    evsel.spec.attr.set(flag::SAMPLE_ID_ALL, true);
                }
                evsel.open(leader.filter(|_| member).map(SharedEvsel::lock).as_deref(), only)?;
                opened.push(event);
            }
            if !member {
                leader = Some(event);
            }
            Ok(())
        });
        outcome.inspect_err(|_| opened.iter().for_each(|event| drop(event.lock().close())))
    }

    /// Gives up the rings and the descriptors, which are slow to drop.
    pub fn close(&mut self) -> impl Send + use<> {
        self.filter = None;
        let descriptors: Vec<_> = self.events.iter().map(|event| event.lock().close()).collect();
        (std::mem::take(&mut self.rings), descriptors)
    }

    pub fn set_enabled(&self, on: bool) -> io::Result<()> {
        self.events.iter().try_for_each(|event| event.lock().set_enabled(on))
    }

    /// Maps the rings, and returns what each event's records are read by.
    pub fn map(&mut self, pages: usize, only: &Restriction) -> Result<Vec<Arc<Event>>> {
        if self.rings.descriptors().next().is_some() {
            return Err(refusal(libc::EBUSY, "the evlist is mapped already".into()));
        }
        let mut rings = Rings::default();
        let events = self.events.iter().enumerate().map(|(index, it)| it.lock().event(index));
        let events: Vec<_> = events.collect();
        // First, so that no record is of a task that it does not know.
        let filter = Filter::new(only, events.clone(), self.union(|it| &it.threads), &mut rings)?;
        for (index, evsel) in self.events.iter().map(SharedEvsel::lock).enumerate() {
            if !evsel.is_open() && !evsel.cpus.is_empty() {
                return Err(evsel.not_open());
            }
            let failed = || format!("cannot map a ring of {pages} pages for {}", evsel.spec.name);
            rings.add(index, &evsel, pages).with_context(failed)?;
        }
        (self.rings, self.filter) = (rings, filter);
        Ok(events)
    }

    /// How many rings are ready to be read.
    pub fn ready(&mut self) -> usize {
        self.filter.iter_mut().for_each(|filter| filter.fill(&mut self.rings));
        match &self.filter {
            Some(filter) if !self.rings.have_hung_up() => filter.ready(),
            _ => self.rings.ready(),
        }
    }

    /// Takes a CPU's next record that is selected, with the index of its event.
    pub fn read(&mut self, cpu: i32) -> Option<(usize, Vec<u8>)> {
        let Some(filter) = &mut self.filter else { return self.rings.read(cpu) };
        filter.fill(&mut self.rings);
        filter.take(cpu)
    }

    /// A metric from what was counted since each event's last read, or 0 if it has no value.
    /// `None` if it needs an event that is not on this CPU and thread.
    pub fn evaluate(&self, formula: &Formula, cpu: i32, tid: i32) -> Result<Option<f64>> {
        let (mut counts, mut wall_time) = (FxHashMap::default(), None);
        for event in formula.events() {
            let it = self.events[event].lock();
            if counts.contains_key(&event) || !it.cpus.contains(&cpu) || !it.threads.contains(&tid)
            {
                continue;
            }
            let (open, _, added) = it.peek(cpu, tid)?;
            // Such a counter is also "enabled" while its thread runs elsewhere, so it cannot be scaled.
            let enabled = if cpu != ANY && tid != ANY { added.running } else { added.enabled };
            counts.insert(event, Count::from(Some(Reading { enabled, ..added })));
            wall_time.get_or_insert(open.wall.nanoseconds()?);
        }
        let mut is_here = true;
        let value = formula.evaluate(|input| match input {
            Input::Time(Tool::Duration) => Some(wall_time? as f64 / 1e9),
            Input::Time(Tool::User | Tool::System) => None,
            Input::Events(events) => {
                let here = events.iter().filter_map(|event| counts.get(event).copied());
                let sum = here.reduce(|sum, count| sum + count);
                is_here &= sum.is_some();
                Some(sum?.value()? as f64)
            }
        });
        Ok(is_here.then_some(value.unwrap_or(0.0)))
    }
}
