//! `perf.evlist`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ptrace_live::internal::count::metrics::Formula;
use ptrace_live::internal::event::EventSpec;
use ptrace_live::internal::model::record::attr::read;
use ptrace_live::internal::session::evlist::{self, SharedEvsel};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use crate::convert::{failed, raise};
use crate::evsel::Evsel;
use crate::records::{self, AttributeTable, Held};
use crate::script;
use crate::sequence::{ANY, CpuMap, ThreadMap, ids, place};

/// evlist(cpus, threads) is a sequence of events that are opened, mapped and read together.
///
/// The usual order is config(), open(), mmap(), enable(), then poll() and read_on_cpu().
#[pyclass(name = "evlist", module = "perf", sequence, subclass)]
#[derive(Default)]
pub struct Evlist {
    list: evlist::Evlist,
    /// The metrics, by name. They refer to the events by their places.
    pub formulas: Vec<(String, Formula)>,
    /// One for each event that is mapped.
    tables: Vec<Arc<AttributeTable>>,
}

impl Evlist {
    /// By default, it is for every thread on the online CPUs.
    pub fn from_specs(
        specs: Vec<EventSpec>,
        cpus: Option<Vec<i32>>,
        threads: Option<Vec<i32>>,
    ) -> PyResult<Self> {
        script::note_source();
        let cpus = cpus.map_or_else(CpuMap::online, Ok)?;
        let mut list = evlist::Evlist::new(cpus, threads.unwrap_or(vec![ANY]));
        for mut spec in specs {
            spec.attr.read_format |= read::TIME_ENABLED | read::TIME_RUNNING;
            list.add(SharedEvsel::new(evlist::Evsel::new(spec))).map_err(raise)?;
        }
        Ok(Self { list, ..Self::default() })
    }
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
        self.list.events.len()
    }

    fn __getitem__(&self, index: isize) -> PyResult<Evsel> {
        Ok(Evsel::of(self.list.events[place(index, self.list.events.len())?].clone()))
    }

    fn __iter__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyIterator>> {
        PyTuple::new(py, self.list.events.iter().cloned().map(Evsel::of))?.try_iter()
    }

    fn __repr__(&self) -> String {
        let names: Vec<_> =
            self.list.events.iter().map(|event| event.lock().spec.name.clone()).collect();
        format!("evlist([{}])", names.join(","))
    }

    /// Appends an event, which may be open already, and returns the new length.
    fn add(&mut self, evsel: PyRef<'_, Evsel>) -> PyResult<usize> {
        let event = evsel.state()?;
        if self.list.threads.is_empty() {
            return Err(PyValueError::new_err("evlist not initialized"));
        }
        self.list.add(event.clone()).map_err(raise)?;
        Ok(self.list.events.len())
    }

    /// The CPUs of all its events together.
    fn all_cpus(&self, py: Python<'_>) -> PyResult<Py<CpuMap>> {
        Py::new(py, CpuMap::of(py, self.list.union(|evsel| &evsel.cpus))?)
    }

    /// The names of the metrics that parse_metrics made it for.
    fn metrics(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let names = self.formulas.iter().map(|(name, _)| name.as_str());
        names.filter(|name| seen.insert(*name)).collect()
    }

    /// A metric's value on one CPU and thread, from what was counted since each event's last read().
    ///
    /// The metric's ScaleUnit is not applied. It is 0.0 if it cannot be computed.
    fn compute_metric(&self, metric: &str, cpu: i32, thread: i32) -> PyResult<f64> {
        // Each kind of core may have its own metric of that name.
        for (_, formula) in self.formulas.iter().filter(|it| it.0.eq_ignore_ascii_case(metric)) {
            if let Some(value) = self.list.evaluate(formula, cpu, thread).map_err(raise)? {
                return Ok(value);
            }
        }
        let message = format!("Unknown metric '{metric}' for CPU '{cpu}' and thread '{thread}'");
        Err(PyTypeError::new_err(message))
    }

    /// Sets the events up for sampling, disabled: with times, at 4000 Hz (a tracepoint: every
    /// event), with a wake-up for each sample, and without inheritance.
    fn config(&self) {
        self.list.configure();
    }

    /// Opens the events that are not open yet. If one fails, none is opened.
    fn open(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.list.open(&script::restriction()?)).map_err(raise)
    }

    /// Unmaps the rings and closes the events. Records that were read stay valid.
    fn close(slf: &Bound<'_, Self>) -> PyResult<()> {
        let closing = slf.try_borrow_mut()?.list.close();
        slf.py().detach(|| drop(closing));
        Ok(())
    }

    /// Starts the events.
    fn enable(&self) -> PyResult<()> {
        self.list.set_enabled(true).map_err(failed("cannot enable the events"))
    }

    /// Stops the events. What is in the rings can still be read.
    fn disable(&self) -> PyResult<()> {
        self.list.set_enabled(false).map_err(failed("cannot disable the events"))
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
        let mapped = script::restriction().and_then(|only| self.list.map(pages, &only));
        let events = mapped.map_err(raise)?.into_iter().zip(self.list.events.iter().cloned());
        let tables = events.map(|(event, evsel)| AttributeTable::new(py, event, evsel));
        self.tables = tables.collect::<PyResult<_>>()?;
        Ok(())
    }

    /// Waits for records for up to `timeout` milliseconds, or without end if that is negative, and
    /// returns how many rings are ready. A ring stays ready until it has been emptied.
    #[pyo3(signature = (timeout=-1), text_signature = "($self, timeout=-1)")]
    fn poll(slf: &Bound<'_, Self>, timeout: i32) -> PyResult<usize> {
        let end = u64::try_from(timeout).ok().map(|ms| Instant::now() + Duration::from_millis(ms));
        loop {
            let left = match slf.try_borrow_mut()?.list.ready() {
                0 => end.map(|end| end.saturating_duration_since(Instant::now())),
                _ => Some(Duration::ZERO),
            };
            let wait = slf.try_borrow()?.list.rings.wait(left);
            let found = slf.py().detach(wait);
            slf.py().check_signals()?;
            let found = found.map_err(failed("cannot poll"))?;
            let list = &mut slf.try_borrow_mut()?.list;
            list.rings.note(&found);
            let ready = list.ready();
            if ready > 0 || found.is_empty() || left == Some(Duration::ZERO) {
                return Ok(ready);
            }
        }
    }

    /// File objects to wait on with `select` or the like. They do not own their descriptors.
    fn get_pollfd<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let file = py.import("io")?.getattr("FileIO")?;
        self.list.rings.descriptors().map(|fd| file.call1((fd, "r", false))).collect()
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
        if !self.list.rings.has_cpu(cpu) {
            return Err(PyTypeError::new_err(format!("Unknown CPU '{cpu}'")));
        }
        let Some((event, bytes)) = self.list.read(cpu) else { return Ok(None) };
        let plan = Arc::clone(&self.tables[event]);
        let held = Held { bytes, plan, context: None };
        let kind = held.record().kind();
        let unexpected = || PyTypeError::new_err(format!("Unexpected header type {kind}"));
        records::wrap(py, held)?.ok_or_else(unexpected).map(Some)
    }
}
