//! `perf.evlist`.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ptrace_live::internal::count::metrics::Formula;
use ptrace_live::internal::event::EventSpec;
use ptrace_live::internal::model::record::attr::{flag, read, sample};
use pyo3::exceptions::{PyOSError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use crate::convert::{failed, raise};
use crate::counting;
use crate::evsel::Evsel;
use crate::opened::{EventState, Shared};
use crate::records::{self, AttributeTable, Held};
use crate::rings::{self, Rings};
use crate::sequence::{ANY, CpuMap, ThreadMap, ids, place};

/// evlist(cpus, threads) is a sequence of events that are opened, mapped and read together.
///
/// The usual order is config(), open(), mmap(), enable(), then poll() and read_on_cpu().
#[pyclass(name = "evlist", module = "perf", sequence, subclass)]
#[derive(Default)]
pub struct Evlist {
    pub events: Vec<Shared>,
    /// The metrics, by name. They refer to `events` by their places.
    pub formulas: Vec<(String, Formula)>,
    cpus: Vec<i32>,
    threads: Vec<i32>,
    rings: Rings,
    /// One for each event that is mapped.
    plans: Vec<Arc<AttributeTable>>,
}

impl Evlist {
    /// By default, it is for every thread on the online CPUs.
    pub fn from_specs(
        specs: Vec<EventSpec>,
        cpus: Option<Vec<i32>>,
        threads: Option<Vec<i32>>,
    ) -> PyResult<Self> {
        crate::session::note_source();
        let mut list = Self {
            cpus: cpus.map_or_else(CpuMap::online, Ok)?,
            threads: threads.unwrap_or(vec![ANY]),
            ..Self::default()
        };
        for mut spec in specs {
            spec.attr.read_format |= read::TIME_ENABLED | read::TIME_RUNNING;
            list.push(Shared::new(EventState::new(spec)));
        }
        Ok(list)
    }

    fn push(&mut self, event: Shared) {
        let mut state = event.lock();
        if !state.is_open() {
            state.place(&self.cpus, &self.threads);
            state.tracking |= self.events.is_empty();
        }
        drop(state);
        self.events.push(event);
    }

    fn switch(&self, on: bool) -> io::Result<()> {
        for event in &self.events {
            for open in &mut event.lock().descriptors {
                if on { open.event.enable() } else { open.event.disable() }?;
                open.baseline.set_enabled(on);
                open.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.set_running(on));
            }
        }
        Ok(())
    }
}

/// Opens those that are closed: all of them, or none.
fn open_all(events: &[Shared]) -> anyhow::Result<()> {
    let (mut leader, mut opened) = (None::<&Shared>, Vec::new());
    let outcome = events.iter().try_for_each(|event| {
        let mut state = event.lock();
        let member = state.is_member();
        if !state.is_open() {
            if events.len() > 1 {
                state.spec.attr.sample_type |= sample::IDENTIFIER;
                state.spec.attr.set(flag::SAMPLE_ID_ALL, true);
            }
            state.open(leader.filter(|_| member).map(Shared::lock).as_deref())?;
            opened.push(event);
        }
        if !member {
            leader = Some(event);
        }
        Ok(())
    });
    outcome.inspect_err(|_| opened.iter().for_each(|event| drop(event.lock().close())))
}

#[pymethods]
impl Evlist {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs), text_signature = "(*args, **kwargs)")]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (cpus, threads, /))]
    fn __init__(
        &mut self,
        cpus: &Bound<'_, CpuMap>,
        threads: &Bound<'_, ThreadMap>,
    ) -> PyResult<()> {
        *self = Self::from_specs(Vec::new(), ids(Some(cpus))?, ids(Some(threads))?)?;
        Ok(())
    }

    fn __len__(&self) -> usize {
        self.events.len()
    }

    fn __getitem__(&self, index: isize) -> PyResult<Evsel> {
        Ok(Evsel::of(self.events[place(index, self.events.len())?].clone()))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyTuple::new(py, self.events.iter().cloned().map(Evsel::of))?.try_iter()
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> =
            self.events.iter().map(|event| event.lock().spec.name.clone()).collect();
        format!("evlist([{}])", names.join(","))
    }

    /// Appends an event, which may be open already, and returns the new length.
    fn add(&mut self, evsel: PyRef<'_, Evsel>) -> PyResult<usize> {
        let event = evsel.state()?;
        if self.threads.is_empty() {
            return Err(PyValueError::new_err("evlist not initialized"));
        }
        if self.events.iter().any(|known| known.is(event)) {
            return Err(PyValueError::new_err("the evsel is in the evlist already"));
        }
        self.push(event.clone());
        Ok(self.events.len())
    }

    /// The CPUs of all its events together.
    fn all_cpus(&self, py: Python<'_>) -> PyResult<Py<CpuMap>> {
        let cpus: BTreeSet<i32> =
            self.events.iter().flat_map(|event| event.lock().cpus.clone()).collect();
        Py::new(py, CpuMap::of(py, cpus.into_iter().collect())?)
    }

    /// The names of the metrics that parse_metrics made it for.
    fn metrics(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        self.formulas
            .iter()
            .map(|(name, _)| name.as_str())
            .filter(|name| seen.insert(*name))
            .collect()
    }

    /// A metric's value on one CPU and thread, from what was counted since each event's last read().
    ///
    /// The metric's ScaleUnit is not applied. It is 0.0 if it cannot be computed.
    fn compute_metric(&self, metric: &str, cpu: i32, thread: i32) -> PyResult<f64> {
        counting::compute(self, metric, cpu, thread)
    }

    /// Sets the events up for sampling, disabled: with times, at 4000 Hz (a tracepoint: every
    /// event), with a wake-up for each sample, and without inheritance.
    fn config(&self) {
        for event in &self.events {
            let mut state = event.lock();
            if !state.is_open() {
                state.configure();
            }
        }
    }

    /// Opens the events that are not open yet. If one fails, none is opened.
    fn open(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| open_all(&self.events)).map_err(raise)
    }

    /// Unmaps the rings and closes the events. Records that were read stay valid.
    fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
        let mut list = slf.try_borrow_mut()?;
        list.plans.clear();
        let rings = std::mem::take(&mut list.rings);
        let descriptors: Vec<_> = list.events.iter().map(|event| event.lock().close()).collect();
        drop(list);
        slf.py().detach(|| drop((rings, descriptors)));
        Ok(())
    }

    /// Starts the events.
    fn enable(&self) -> PyResult<()> {
        self.switch(true).map_err(failed("cannot enable the events"))
    }

    /// Stops the events. What is in the rings can still be read.
    fn disable(&self) -> PyResult<()> {
        self.switch(false).map_err(failed("cannot disable the events"))
    }

    /// Maps a ring of `pages` pages, a power of two, for each CPU. `overwrite` is not used.
    #[pyo3(signature = (pages=128, overwrite=None), text_signature = "($self, pages=128, overwrite=False)")]
    fn mmap(
        &mut self,
        py: Python<'_>,
        pages: usize,
        overwrite: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<()> {
        let _ = overwrite;
        if !self.plans.is_empty() {
            return Err(PyOSError::new_err((libc::EBUSY, "the evlist is mapped already")));
        }
        let (mut rings, mut plans) = (Rings::default(), Vec::new());
        for (index, shared) in self.events.iter().enumerate() {
            let state = shared.lock();
            if !state.is_open() && !state.cpus.is_empty() {
                let message = format!("{} is not open: call open() first", state.spec.name);
                return Err(PyOSError::new_err((libc::EBADF, message)));
            }
            let what = format!("cannot map a ring of {pages} pages for {}", state.spec.name);
            rings.add(index, &state, pages).map_err(failed(&what))?;
            let event = Arc::new(state.event(index));
            drop(state);
            plans.push(AttributeTable::new(py, event, shared.clone())?);
        }
        (self.rings, self.plans) = (rings, plans);
        Ok(())
    }

    /// Waits for records for up to `timeout` milliseconds, or without end if that is negative, and
    /// returns how many rings are ready. A ring stays ready until it has been emptied.
    #[pyo3(signature = (timeout=-1), text_signature = "($self, timeout=-1)")]
    fn poll(slf: &Bound<'_, Self>, timeout: i32) -> PyResult<usize> {
        let end = u64::try_from(timeout).ok().map(|ms| Instant::now() + Duration::from_millis(ms));
        loop {
            let mut list = slf.try_borrow_mut()?;
            let left = match list.rings.ready() {
                0 => end.map(|end| end.saturating_duration_since(Instant::now())),
                _ => Some(Duration::ZERO),
            };
            let watches = list.rings.watches();
            drop(list);
            let found = slf.py().detach(|| rings::wait(watches, left));
            slf.py().check_signals()?;
            let found = found.map_err(failed("cannot poll"))?;
            let mut list = slf.try_borrow_mut()?;
            list.rings.note(&found);
            let ready = list.rings.ready();
            if ready > 0 || found.is_empty() {
                return Ok(ready);
            }
        }
    }

    /// File objects to wait on with `select` or the like. They do not own their descriptors.
    fn get_pollfd<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let file = py.import("io")?.getattr("FileIO")?;
        self.rings.descriptors().map(|fd| file.call1((fd, "r", false))).collect()
    }

    /// The next record of a CPU, or None if it has none.
    ///
    /// Raises TypeError for a CPU that has no ring, and for a record that has no class, which is
    /// then gone. `sample_id_all` is not used.
    #[pyo3(signature = (cpu, sample_id_all=None), text_signature = "($self, cpu, sample_id_all=True)")]
    fn read_on_cpu(
        &mut self,
        py: Python<'_>,
        cpu: i32,
        sample_id_all: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Option<Py<PyAny>>> {
        let _ = sample_id_all;
        if !self.rings.has_cpu(cpu) {
            return Err(PyTypeError::new_err(format!("Unknown CPU '{cpu}'")));
        }
        let Some((event, bytes)) = self.rings.read(cpu) else { return Ok(None) };
        let plan = Arc::clone(&self.plans[event]);
        let held = Held { bytes, plan, context: None };
        let kind = held.record().kind();
        let unexpected = || PyTypeError::new_err(format!("Unexpected header type {kind}"));
        records::wrap(py, held)?.ok_or_else(unexpected).map(Some)
    }
}
