//! One event, on each of its CPUs and threads.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use super::restriction::Restriction;
use super::stopwatch::Stopwatch;
use super::{ANY, refusal};
use crate::count::counters::Reading;
use crate::error::usage;
use crate::event::{DEFAULT_FREQUENCY, EventSpec, open_error};
use crate::model::record::Event;
use crate::model::record::attr::{flag, kind, read, sample, software};
use crate::sys::limits::reserve_descriptors;
use crate::sys::perf_event::PerfEvent;

/// An event that a list and its user both hold. None of the user's code may run while it is locked.
#[derive(Clone)]
pub struct SharedEvsel(pub(super) Arc<Mutex<Evsel>>);

impl SharedEvsel {
    pub fn new(evsel: Evsel) -> Self {
        Self(Arc::new(Mutex::new(evsel)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Evsel> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Descriptor {
    pub cpu: i32,
    pub tid: i32,
    pub event: Arc<PerfEvent>,
    /// As it was opened; the attr may change afterwards.
    read_format: u64,
    /// Its CPU is selected. If not, it is never enabled.
    is_selected: bool,
    /// It also counts what is not selected.
    counts_more: bool,
    last: Reading,
    /// The wall time for which it has been enabled since `last`.
    pub wall: Stopwatch,
    /// For `duration_time` and its like, whose `event` is a dummy.
    tool: Option<Stopwatch>,
}

#[derive(Default)]
pub struct Evsel {
    pub spec: EventSpec,
    pub cpus: Vec<i32>,
    pub threads: Vec<i32>,
    /// Whether `configure` has it carry the task and map records.
    pub tracking: bool,
    /// It is cycles only because nothing else was asked for.
    pub defaulted: bool,
    pub ids: Vec<u64>,
    /// Empty while it is closed. Dropping them can take the kernel a tenth of a second.
    pub(super) descriptors: Vec<Descriptor>,
}

impl Evsel {
    pub fn new(mut spec: EventSpec) -> Self {
        if spec.tool.is_some() {
            (spec.attr.kind, spec.attr.config) = (kind::SOFTWARE, software::DUMMY);
            spec.attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
        }
        Self { spec, ..Self::default() }
    }

    /// The event of a stream, to be looked at.
    pub fn describing(event: &Event) -> Self {
        let (name, attr, format) = (event.name.clone(), event.attr.clone(), event.format.clone());
        let spec = EventSpec { name, attr, format, ..EventSpec::default() };
        Self { ids: event.ids.clone(), tracking: event.attr.has(flag::COMM), ..Self::new(spec) }
    }

    /// What its records are read by.
    pub(super) fn event(&self, index: usize) -> Arc<Event> {
        let mut event = Event::new(index, self.spec.name.clone(), self.spec.attr.clone());
        event.format = self.spec.format.clone();
        Arc::new(event)
    }

    /// Sets where it will be opened: on those of `cpus` that its PMU allows.
    pub fn place(&mut self, cpus: &[i32], threads: &[i32]) {
        let allowed = |&cpu: &i32| cpu == ANY || self.spec.runs_on(cpu.cast_unsigned());
        self.cpus = cpus.iter().copied().filter(allowed).collect();
        self.threads = threads.into();
    }

    pub(super) fn is_open(&self) -> bool {
        !self.descriptors.is_empty()
    }

    pub(super) fn not_open(&self) -> anyhow::Error {
        refusal(libc::EBADF, format!("{} is not open: call open() first", self.spec.name))
    }

    /// Applies the defaults of `perf record`, but with a wake-up for each sample.
    pub(super) fn configure(&mut self) {
        let member = self.spec.is_member();
        let attr = &mut self.spec.attr;
        attr.sample_type |= sample::IP | sample::TID | sample::TIME | sample::CPU | sample::PERIOD;
        attr.read_format |= read::ID;
        if attr.kind == kind::TRACEPOINT {
            attr.sample_type |= sample::RAW;
        }
        if attr.sample_period == 0 {
            let each = matches!(attr.kind, kind::TRACEPOINT | kind::BREAKPOINT);
            attr.sample_period = if each { 1 } else { DEFAULT_FREQUENCY };
            attr.set(flag::FREQ, !each);
        }
        attr.wakeup = 1;
        attr.set(flag::WATERMARK | flag::INHERIT, false);
        attr.set(flag::SAMPLE_ID_ALL, true);
        attr.set(flag::DISABLED, !member);
        if self.tracking {
            attr.set(flag::MMAP | flag::MMAP2 | flag::COMM | flag::COMM_EXEC | flag::TASK, true);
        }
    }

    /// Opens it anew, everywhere or nowhere.
    pub fn open(&mut self, leader: Option<&Self>, only: &Restriction) -> Result<()> {
        self.close();
        if self.spec.probe.is_some() {
            bail!("{} is a probe: trace it with perf.live", self.spec.name);
        }
        only.prepare(&mut self.spec, &self.threads)?;
        let mut opened = self.open_everywhere(leader, only);
        if opened.as_ref().is_err_and(|error| self.remedy(error)) {
            opened = self.open_everywhere(leader, only);
        }
        let descriptors = opened.map_err(|error| open_error(&self.spec, error))?;
        self.ids = descriptors.iter().map(|open| open.event.id()).collect::<io::Result<_>>()?;
        self.descriptors = descriptors;
        Ok(())
    }

    fn open_everywhere(
        &self,
        leader: Option<&Self>,
        only: &Restriction,
    ) -> io::Result<Vec<Descriptor>> {
        let (spec, mut descriptors) = (&self.spec, Vec::new());
        let first_cpu = self.cpus.iter().copied().find(|&cpu| only.has_cpu(cpu));
        let with_threads = |&cpu| self.threads.iter().map(move |&tid| (cpu, tid));
        for (cpu, tid) in self.cpus.iter().flat_map(with_threads) {
            let (is_selected, mut attr) = (only.has_cpu(cpu), spec.attr.clone());
            if !is_selected {
                attr.set(flag::DISABLED, true);
                attr.set(flag::ENABLE_ON_EXEC, false);
            }
            let enabled = !attr.has(flag::DISABLED);
            let is_first = (Some(cpu) == first_cpu, tid == self.threads[0]);
            let mut leaders = leader.into_iter().flat_map(|leader| leader.at(cpu, tid));
            for scope in only.scopes(tid) {
                let leader = leaders.next().map(|leader| &*leader.event);
                let (event, _) = spec.open_weakly(&attr, scope, cpu.try_into().ok(), leader)?;
                descriptors.push(Descriptor {
                    cpu,
                    tid,
                    event: Arc::new(event),
                    read_format: attr.read_format,
                    is_selected,
                    counts_more: only.narrows(cpu, tid, attr.has(flag::INHERIT)),
                    last: Reading::default(),
                    wall: Stopwatch::wall(enabled),
                    tool: spec.tool.map(|tool| Stopwatch::of(tool, (cpu, tid), is_first, enabled)),
                });
            }
        }
        Ok(descriptors)
    }

    /// Does what `perf record` does about an error, and says whether to try again.
    fn remedy(&mut self, error: &io::Error) -> bool {
        let attr = &mut self.spec.attr;
        let cycles = (attr.kind, attr.config) == (kind::HARDWARE, 0);
        match error.raw_os_error() {
            Some(libc::EMFILE) => {
                reserve_descriptors((self.cpus.len() * self.threads.len()) as u64).is_ok()
            }
            Some(libc::ENOENT | libc::ENXIO | libc::ENODEV | libc::EOPNOTSUPP)
                if cycles && (self.defaulted || attr.sample_period != 0) =>
            {
                (attr.kind, attr.config) = (kind::SOFTWARE, software::CPU_CLOCK);
                self.spec.name = "cpu-clock".into();
                true
            }
            _ => false,
        }
    }

    pub(super) fn close(&mut self) -> Vec<Descriptor> {
        self.ids.clear();
        std::mem::take(&mut self.descriptors)
    }

    pub(super) fn set_enabled(&mut self, on: bool) -> io::Result<()> {
        for open in self.descriptors.iter_mut().filter(|open| open.is_selected) {
            if on { open.event.enable() } else { open.event.disable() }?;
            open.tool.iter_mut().chain([&mut open.wall]).for_each(|it| it.set_running(on));
        }
        Ok(())
    }

    /// There is one for each selected cgroup, or else one.
    fn at(&self, cpu: i32, tid: i32) -> impl Iterator<Item = &Descriptor> {
        self.descriptors.iter().filter(move |open| (open.cpu, open.tid) == (cpu, tid))
    }

    /// The descriptor for a CPU and a thread, its reading now, and what that adds to the last.
    pub(super) fn peek(&self, cpu: i32, tid: i32) -> Result<(&Descriptor, Reading, Reading)> {
        let (name, open) = (&self.spec.name, self.at(cpu, tid).next());
        let open = open.ok_or_else(|| self.not_open())?;
        if open.counts_more {
            return Err(usage(format!(
                "the selection cannot apply to this count of {name}; use `ptrace-live stat`, or \
                 open the event for just the selected threads and CPUs"
            )));
        }
        let failed = || format!("cannot read {name}");
        let now = Reading::of(&open.event, open.read_format).with_context(failed)?;
        let mut now = now.ok_or_else(|| refusal(libc::EIO, format!("{name} has lost its PMU")))?;
        if let Some(tool) = &open.tool {
            let enabled = open.last.enabled + open.wall.nanoseconds()?;
            let value = tool.nanoseconds().with_context(failed)?;
            now = Reading { value, enabled, running: enabled, ..now };
        }
        Ok((open, now, now.since(open.last, self.spec.measure.snapshot)))
    }

    /// What it has counted on a CPU for a thread since the last read of that pair.
    pub fn read(&mut self, cpu: i32, tid: i32) -> Result<Reading> {
        let (_, now, added) = self.peek(cpu, tid)?;
        for open in self.descriptors.iter_mut().filter(|open| (open.cpu, open.tid) == (cpu, tid)) {
            open.last = now;
            open.wall.reset();
        }
        Ok(added)
    }
}
