//! A selection that is put on a list's events from outside. It can only narrow what they see.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::ANY;
use super::evsel::Evsel;
use super::rings::Rings;
use crate::error::usage;
use crate::event::EventSpec;
use crate::model::record::attr::{flag, kind, sample};
use crate::model::record::{Body, Event, Header, Record};
use crate::query::Selection;
use crate::source::live::snapshot;
use crate::stream::machine::Machine;
use crate::stream::{Batch, Key, Selector};
use crate::sys::perf_event::Scope;
use crate::sys::{cpus, kernel, procs};
use crate::tracee::Targets;
use crate::warning::Warnings;

const SIDE_BAND_PAGES: usize = 64;

/// The kernel applies the cgroups and, where it can, the CPUs. A `Filter` applies the rest.
#[derive(Default)]
pub struct Restriction {
    /// Without the cgroups.
    selection: Selection,
    /// `None` if everything is selected.
    targets: Option<Targets>,
    warnings: Warnings,
}

impl Restriction {
    pub fn new(mut selection: Selection, warnings: Warnings) -> Result<Self> {
        let has_pair = selection.events.iter().any(|choice| choice.until.is_some());
        let refused = [
            (selection.spans, "--spans"),
            (has_pair, "--until"),
            (!selection.uids.is_empty(), "--uid"),
        ];
        if let Some((_, flag)) = refused.into_iter().find(|(is_given, _)| *is_given) {
            return Err(usage(format!("{flag} cannot apply to an evlist; trace with perf.live")));
        }
        let narrows =
            selection.has_tasks() || tests_events(&selection) || !selection.cpus.is_empty();
        let targets = narrows.then(|| Targets::find(&selection, false)).transpose()?;
        selection.pids.extend(targets.iter().flat_map(|targets| &targets.descendants));
        Ok(Self { selection: Selection { cgroups: Vec::new(), ..selection }, targets, warnings })
    }

    fn cgroups(&self) -> &[std::fs::File] {
        self.targets.as_ref().map_or(&[], |targets| &targets.cgroups)
    }

    /// Has an event's records hold what they are selected and ordered by.
    pub(super) fn prepare(&self, spec: &mut EventSpec, threads: &[i32]) -> Result<()> {
        if !self.cgroups().is_empty() && threads != [ANY] {
            return Err(usage("--cgroup cannot apply to events that are opened for given threads"));
        }
        if self.targets.is_some() {
            let attr = &mut spec.attr;
            let raw = if attr.kind == kind::TRACEPOINT { sample::RAW } else { 0 };
            attr.sample_type |= sample::TID | sample::TIME | sample::CPU | raw;
            attr.set(flag::SAMPLE_ID_ALL | flag::USE_CLOCKID, true);
            attr.clockid = libc::CLOCK_MONOTONIC;
        }
        Ok(())
    }

    pub(super) fn has_cpu(&self, cpu: i32) -> bool {
        let cpus = &self.selection.cpus;
        cpu == ANY || cpus.is_empty() || cpus.contains(&cpu.cast_unsigned())
    }

    pub(super) fn scopes(&self, tid: i32) -> Vec<Scope<'_>> {
        match self.cgroups() {
            [] if tid == ANY => vec![Scope::All],
            [] => vec![Scope::Thread(tid.cast_unsigned())],
            cgroups => cgroups.iter().map(|cgroup| Scope::Cgroup(cgroup.as_fd())).collect(),
        }
    }

    /// Whether one descriptor for this CPU and thread would count other than what is selected.
    pub(super) fn narrows(&self, cpu: i32, tid: i32, inherits: bool) -> bool {
        let (it, tid) = (&self.selection, tid.cast_unsigned());
        let in_process = || procs::process_of(tid).is_some_and(|pid| it.pids.contains(&pid));
        it.has_ids() && (inherits && !it.follow || !it.tids.contains(&tid) && !in_process())
            || !it.comms.is_empty()
            || tests_events(it)
            || cpu == ANY && !it.cpus.is_empty()
            || self.cgroups().len() > 1
    }
}

fn tests_events(selection: &Selection) -> bool {
    selection.filter.is_some() || !selection.events.is_empty()
}

/// A CPU's selected records, each with its event's index, and their size in bytes.
type Queue = (VecDeque<(usize, Vec<u8>)>, usize);

/// Selects among the records of all rings in time order, whichever CPU is read first: a task may
/// get its name on one CPU and be sampled on another. It has an event of its own for task records.
pub(super) struct Filter {
    selector: Selector,
    machine: Machine,
    /// The list's events, and then the side band's.
    header: Header,
    threads: Vec<i32>,
    /// Records that are newer than the last look at the rings, each with its time and its CPU.
    pending: Vec<(Key, i32, Vec<u8>)>,
    queues: FxHashMap<i32, Queue>,
    warnings: Warnings,
}

impl Filter {
    /// `None` if everything is selected. `threads` are those that the events are open for.
    pub fn new(
        only: &Restriction,
        mut events: Vec<Arc<Event>>,
        threads: Vec<i32>,
        rings: &mut Rings,
    ) -> Result<Option<Self>> {
        if only.targets.is_none() {
            return Ok(None);
        }
        let mut attr = kernel::dummy_event();
        attr.set(flag::DISABLED, false);
        attr.set(flag::INHERIT, events.iter().any(|event| event.attr.has(flag::INHERIT)));
        attr.set(flag::TASK | flag::COMM | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID, true);
        (attr.sample_type, attr.clockid) = (sample::TID | sample::TIME, libc::CLOCK_MONOTONIC);
        let mut side_band =
            Evsel::new(EventSpec { name: "dummy".into(), attr, ..Default::default() });
        side_band
            .place(&Vec::from_iter(cpus::online()?.into_iter().map(u32::cast_signed)), &threads);
        side_band.open(None, &Restriction::default())?;
        rings.add(events.len(), &side_band, SIDE_BAND_PAGES)?;
        events.push(side_band.event(events.len()));
        let header = Header { events, live: true, ..Header::default() };
        let mut filter = Self {
            selector: Selector::new(&only.selection, &header)?,
            machine: Machine::default(),
            warnings: only.warnings.clone(),
            header,
            threads,
            pending: Vec::new(),
            queues: FxHashMap::default(),
        };
        only.selection.notes(&filter.header).iter().for_each(|note| only.warnings.warn(note));
        filter.find_tasks();
        Ok(Some(filter))
    }

    fn find_tasks(&mut self) {
        let process = |&tid: &i32| procs::process_of(tid.cast_unsigned());
        let mut pids = Vec::from_iter(self.threads.iter().filter_map(process));
        pids.dedup();
        let pids = if self.threads.contains(&ANY) { procs::all() } else { pids };
        let (last, mut found) = (self.header.events.len() - 1, Batch::default());
        snapshot::take(&pids, &self.header.events[last], Key::new(0, last), &mut found);
        (0..found.len()).for_each(|at| self.machine.apply(&found.record(at, &self.header)));
    }

    /// Moves what is selected from the rings to the queues. A CPU that is not read fills its queue
    /// and then its ring, where the kernel counts the loss.
    pub fn fill(&mut self, rings: &mut Rings) {
        let (now, own) = (kernel::now(), self.header.events.len() - 1);
        let has_room = |cpu, event, size| {
            event == Some(own) || self.queues.get(&cpu).is_none_or(|queue| queue.1 < size)
        };
        rings.drain(has_room, |cpu, event, bytes| {
            let time = Record::new(bytes, &self.header.events[event], 0).sample_id().time;
            self.pending.push((Key::new(time.unwrap_or(0), event), cpu, bytes.to_vec()));
        });
        self.pending.sort_by_key(|(key, ..)| key.time);
        let newer = self.pending.split_off(self.pending.partition_point(|it| it.0.time <= now));
        for (key, cpu, bytes) in std::mem::replace(&mut self.pending, newer) {
            let event = usize::from(key.event);
            let record = Record::new(&bytes, &self.header.events[event], key.time);
            let is_selected = match record.body() {
                Body::Sample(sample) => self.selector.sample(&sample, key, &self.machine),
                Body::Lost(_) if event == own => {
                    let lost = "task records were lost, so the selection may miss or mistake tasks";
                    self.warnings.warn(format!("{lost}; read the evlist more often"));
                    self.find_tasks();
                    continue;
                }
                _ => {
                    self.machine.apply(&record);
                    self.selector.side_band(&record, key, &self.machine)
                }
            };
            if is_selected && event != own {
                let (records, size) = self.queues.entry(cpu).or_default();
                *size += bytes.len();
                records.push_back((event, bytes));
            }
        }
    }

    pub fn take(&mut self, cpu: i32) -> Option<(usize, Vec<u8>)> {
        let (records, size) = self.queues.get_mut(&cpu)?;
        records.pop_front().inspect(|(_, bytes)| *size -= bytes.len())
    }

    /// How many CPUs have records.
    pub fn ready(&self) -> usize {
        self.queues.values().filter(|(records, _)| !records.is_empty()).count()
    }
}
