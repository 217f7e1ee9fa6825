//! One event that a script opens itself, on each of its CPUs and threads.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail};
use ptrace_live::internal::event::{EventSpec, explain_open_error};
use ptrace_live::internal::model::record::Event;
use ptrace_live::internal::model::record::attr::{flag, kind, read, sample, software};
use ptrace_live::internal::sys::limits::reserve_descriptors;
use ptrace_live::internal::sys::perf_event::{PerfEvent, Scope};

use crate::counting::{Baseline, Stopwatch};
use crate::sequence::ANY;

/// How often `evlist.config` samples an event that is not a tracepoint, in hertz.
const DEFAULT_FREQUENCY: u64 = 4000;

/// What every `evsel` object of one event sees. No Python code may run while it is locked.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<EventState>>);

impl Shared {
    pub fn new(state: EventState) -> Self {
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn lock(&self) -> MutexGuard<'_, EventState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

pub struct Descriptor {
    pub cpu: i32,
    pub tid: i32,
    pub event: Arc<PerfEvent>,
    /// As it was opened; a script may change the attr afterwards.
    pub read_format: u64,
    pub baseline: Baseline,
    /// For `duration_time` and its like, whose `event` is a dummy.
    pub stopwatch: Option<Stopwatch>,
}

#[derive(Default)]
pub struct EventState {
    pub spec: EventSpec,
    pub cpus: Vec<i32>,
    pub threads: Vec<i32>,
    /// Whether `configure` has it carry the task and map records.
    pub tracking: bool,
    /// It is cycles only because nothing else was asked for.
    pub defaulted: bool,
    /// Empty while it is closed.
    pub descriptors: Vec<Descriptor>,
    pub ids: Vec<u64>,
}

impl EventState {
    pub fn new(mut spec: EventSpec) -> Self {
        if spec.tool.is_some() {
            (spec.attr.kind, spec.attr.config) = (kind::SOFTWARE, software::DUMMY);
            spec.attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
        }
        Self { spec, ..Self::default() }
    }

    /// The event of a recording or of `perf.live`, to be looked at.
    pub fn describing(event: &Event) -> Self {
        let (name, attr, format) = (event.name.clone(), event.attr.clone(), event.format.clone());
        let spec = EventSpec { name, attr, format, ..EventSpec::default() };
        Self { ids: event.ids.clone(), tracking: event.attr.has(flag::COMM), ..Self::new(spec) }
    }

    /// What its records are read by.
    pub fn event(&self, index: usize) -> Event {
        let mut event = Event::new(index, self.spec.name.clone(), self.spec.attr.clone());
        event.format = self.spec.format.clone();
        event
    }

    /// Sets where it will be opened: on those of `cpus` that its PMU allows.
    pub fn place(&mut self, cpus: &[i32], threads: &[i32]) {
        let allowed = |cpu: &i32| match (&self.spec.cpus, u32::try_from(*cpu)) {
            (Some(only), Ok(cpu)) => only.contains(&cpu),
            _ => true,
        };
        self.cpus = cpus.iter().copied().filter(allowed).collect();
        self.threads = threads.into();
    }

    pub fn is_open(&self) -> bool {
        !self.descriptors.is_empty()
    }

    pub fn is_member(&self) -> bool {
        self.spec.group_position.is_some_and(|position| position > 0)
    }

    pub fn descriptor(&self, cpu: i32, tid: i32) -> Option<&PerfEvent> {
        let found = self.descriptors.iter().find(|open| (open.cpu, open.tid) == (cpu, tid));
        found.map(|open| &*open.event)
    }

    /// Applies the defaults of `perf record`, but with a wake-up for each sample.
    pub fn configure(&mut self) {
        let member = self.is_member();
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

    /// Opens it everywhere or nowhere.
    pub fn open(&mut self, leader: Option<&Self>) -> Result<()> {
        if self.spec.probe.is_some() {
            bail!("{} is a probe: trace it with perf.live", self.spec.name);
        }
        let mut opened = self.open_everywhere(leader);
        if opened.as_ref().is_err_and(|error| self.remedy(error)) {
            opened = self.open_everywhere(leader);
        }
        if opened.is_err() && leader.is_some() && self.spec.weak_group {
            opened = self.open_everywhere(None);
        }
        let descriptors = opened.map_err(|error| {
            let explanation = explain_open_error(&self.spec, &error);
            anyhow::Error::new(error).context(explanation)
        })?;
        self.ids = descriptors.iter().map(|open| open.event.id()).collect::<io::Result<_>>()?;
        self.descriptors = descriptors;
        Ok(())
    }

    fn open_everywhere(&self, leader: Option<&Self>) -> io::Result<Vec<Descriptor>> {
        let open = |cpu: i32, tid: i32| {
            let scope = if tid == ANY { Scope::All } else { Scope::Thread(tid.cast_unsigned()) };
            let leader = leader.and_then(|leader| leader.descriptor(cpu, tid));
            let event = PerfEvent::open(&self.spec.attr, scope, cpu.try_into().ok(), leader)?;
            let (read_format, enabled) =
                (self.spec.attr.read_format, !self.spec.attr.has(flag::DISABLED));
            let is_first = (cpu == self.cpus[0], tid == self.threads[0]);
            let stopwatch =
                self.spec.tool.map(|tool| Stopwatch::new(tool, (cpu, tid), is_first, enabled));
            let (event, baseline) = (Arc::new(event), Baseline::new(enabled));
            Ok(Descriptor { cpu, tid, event, read_format, baseline, stopwatch })
        };
        self.cpus
            .iter()
            .flat_map(|&cpu| self.threads.iter().map(move |&tid| open(cpu, tid)))
            .collect()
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

    /// Gives up its descriptors. Dropping them can take the kernel a tenth of a second.
    pub fn close(&mut self) -> Vec<Descriptor> {
        self.ids.clear();
        std::mem::take(&mut self.descriptors)
    }
}
