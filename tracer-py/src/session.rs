//! `perf.session`.

use std::cell::Cell;
use std::ffi::OsString;
use std::path::PathBuf;

use ptrace_live::internal::model::itrace::{CallReturn, TraceError};
use ptrace_live::internal::model::record::{Record, kind};
use ptrace_live::internal::model::tracepoint::Arch;
use ptrace_live::internal::model::wire::Cursor;
use ptrace_live::internal::python;
use ptrace_live::internal::session::keywords::{Argument, Wanted};
use ptrace_live::internal::stream::{self, Stream};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::convert::raise;
use crate::data::Data;
use crate::deltas::{Delta, Deltas};
use crate::feed::{self, Feed};
use crate::interpreter::{self, GilCell};
use crate::keywords;
use crate::records::AnyEvent;
use crate::state::{Thread, Totals};

struct Reading {
    stream: Stream,
    feed: Feed,
    deltas: Deltas,
    /// The end has been reached, and what is missing has been said.
    done: bool,
}

thread_local! {
    static ACTIVE: Cell<bool> = const { Cell::new(false) };
}

/// Reads a recording in time order, and calls back for its records.
///
/// `sample(sample_event)`, `context_switch(switch_event)`, `throttle(throttle_event)` and
/// `stat(event, name)` are called for those records. `itrace` says which samples to make of an Intel
/// PT trace, as `--itrace` does, and `call_return(call_return)` is called for each call in it.
/// `auxtrace_error(auxtrace_error_event)` gets the errors that `e` asks for, and makes "ce" the default.
///
/// `vmlinux`, `kallsyms` and `symfs` say where symbols are, and default to PERF_SYMBOL_VMLINUX and so on.
///
/// Further keywords select, as the flags of `ptrace-live script` do:
/// events, pid, tid, tree, follow, involving, cpu, comms, cgroup, uid, where, time, spans, until, on,
/// unfinished, max_open_spans, min_duration, dlfilter and dlarg. Under that command, its flags apply as well.
#[pyclass(name = "session", module = "perf", frozen, subclass)]
pub struct Session {
    /// `None` once it is closed.
    reading: GilCell<Option<Reading>>,
    last_totals: GilCell<stream::Totals>,
    arch: Option<Arch>,
    sample: Option<Py<PyAny>>,
    stat: Option<Py<PyAny>>,
    context_switch: Option<Py<PyAny>>,
    call_return: Option<Py<PyAny>>,
    throttle: Option<Py<PyAny>>,
    auxtrace_error: Option<Py<PyAny>>,
}

fn closed() -> PyErr {
    PyValueError::new_err("the session is closed")
}

impl Session {
    fn with<T>(&self, py: Python<'_>, look: impl FnOnce(&mut Reading) -> T) -> PyResult<T> {
        self.reading.wait(py)?.as_mut().map(look).ok_or_else(closed)
    }

    #[inline]
    fn callback(&self, record: &Record<'_>) -> Option<&Py<PyAny>> {
        match record.kind() {
            kind::SAMPLE => self.sample.as_ref(),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => self.context_switch.as_ref(),
            kind::STAT | kind::STAT_ROUND => self.stat.as_ref(),
            kind::THROTTLE | kind::UNTHROTTLE => self.throttle.as_ref(),
            _ if TraceError::of(record).is_some_and(|error| error.asked_for) => {
                self.auxtrace_error.as_ref()
            }
            _ => self.call_return.as_ref().filter(|_| CallReturn::of(record).is_some()),
        }
    }

    fn process(&self, py: Python<'_>) -> PyResult<()> {
        let wants = |record: &Record<'_>| Some((record.kind(), self.callback(record)?.bind(py)));
        loop {
            let next = match &mut *self.reading.wait(py)? {
                Some(reading) => reading.feed.next(py, &mut reading.stream, wants)?,
                None => return Ok(()),
            };
            match next {
                Some(((kind::STAT | kind::STAT_ROUND, callback), record)) => {
                    callback.call1((&record, counter_name(&record)?))?;
                }
                Some(((_, callback), record)) => interpreter::call(callback, &record)?,
                None => {
                    match feed::refill(py, &self.reading, |open| Some(&mut open.as_mut()?.stream))?
                    {
                        Ok(true) => {}
                        outcome => {
                            self.finish(py)?;
                            return outcome
                                .map(drop)
                                .map_err(|error| raise(error.context("Process events failed")));
                        }
                    }
                }
            }
        }
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        if let Some(reading) = self.reading.wait(py)?.as_mut().filter(|reading| !reading.done) {
            reading.done = true;
            python::warn(&reading.stream.totals());
            reading.feed.warn(py)?;
        }
        Ok(())
    }
}

/// The second argument of the `stat` callback.
fn counter_name<'py>(record: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyString>>> {
    let held = record.cast::<AnyEvent>()?.get().0.read(record.py())?;
    let (event, view) = (&held.plan.event, held.record());
    let known = Cursor::new(view.payload()).u64().is_some_and(|id| event.ids.contains(&id));
    let name = if known { &event.name } else { "unknown" };
    Ok((view.kind() == kind::STAT).then(|| PyString::new(record.py(), name)))
}

#[pymethods]
impl Session {
    #[new]
    #[pyo3(signature = (
        data, sample=None, stat=None, context_switch=None, call_return=None, itrace=None,
        vmlinux=None, kallsyms=None, symfs=None, *, throttle=None, auxtrace_error=None,
        **selection
    ))]
    #[allow(clippy::too_many_arguments)]
    fn new<'py>(
        data: &Bound<'py, Data>,
        sample: Option<Bound<'py, PyAny>>,
        stat: Option<Bound<'py, PyAny>>,
        context_switch: Option<Bound<'py, PyAny>>,
        call_return: Option<Bound<'py, PyAny>>,
        itrace: Option<OsString>,
        vmlinux: Option<PathBuf>,
        kallsyms: Option<PathBuf>,
        symfs: Option<PathBuf>,
        throttle: Option<Bound<'py, PyAny>>,
        auxtrace_error: Option<Bound<'py, PyAny>>,
        selection: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let py = data.py();
        let callable = |name: &str, given: Option<Bound<'py, PyAny>>| match given {
            Some(given) if !given.is_callable() => {
                Err(PyTypeError::new_err(format!("{name} must be callable")))
            }
            given => Ok(given.map(Bound::unbind)),
        };
        let (sample, stat) = (callable("sample", sample)?, callable("stat", stat)?);
        let context_switch = callable("context_switch", context_switch)?;
        let call_return = callable("call_return", call_return)?;
        let throttle = callable("throttle", throttle)?;
        let auxtrace_error = callable("auxtrace_error", auxtrace_error)?;

        let mut keywords = keywords::parse(selection)?;
        let paths = [("vmlinux", vmlinux), ("kallsyms", kallsyms), ("symfs", symfs)];
        let settings = paths
            .map(|(name, path)| (name, path.map(OsString::from).filter(|path| !path.is_empty())));
        keywords.0.extend(
            settings
                .into_iter()
                .chain([("itrace", itrace)])
                .filter_map(|(name, value)| Some((name.into(), Argument::Words(vec![value?])))),
        );
        let input = data.try_borrow()?.input()?;
        crate::script::note_source();
        let wanted = Wanted { calls: call_return.is_some(), errors: auxtrace_error.is_some() };
        let opened =
            feed::interruptible(py, move || keywords.read(input, python::recording()?, wanted))?;
        let reading = opened.and_then(|(mut stream, options)| {
            let deltas = Deltas::follow(&mut stream);
            Ok(Reading { feed: Feed::new(&stream, &options)?, stream, deltas, done: false })
        });
        let reading = reading.map_err(|error| raise(error.context("failed to create session")))?;
        let arch = reading.stream.header().arch();
        Ok(Self {
            reading: GilCell::new(Some(reading)),
            last_totals: GilCell::new(stream::Totals::default()),
            arch,
            sample,
            stat,
            context_switch,
            call_return,
            throttle,
            auxtrace_error,
        })
    }

    /// Reads to the end of the recording. An exception from a callback stops it, and another call
    /// goes on from there. Damage to the file is an OSError, after all the records before it.
    fn process_events(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |_| ())?;
        if ACTIVE.replace(true) {
            return Err(PyRuntimeError::new_err("Another perf.session is currently active"));
        }
        let outcome = self.process(py);
        ACTIVE.set(false);
        outcome
    }

    /// A thread as it is at this point of the recording, or None. A lone argument is a tid.
    #[pyo3(signature = (pid, tid=-1, /), text_signature = "($self, pid, tid=-1, /)")]
    fn find_thread(&self, py: Python<'_>, pid: i32, tid: i32) -> PyResult<Option<Thread>> {
        self.with(py, |reading| Thread::find(py, &reading.stream, pid, tid))
    }

    /// The ids of the threads that the `thread` of a stat_event counts among.
    fn _counted_threads(&self, py: Python<'_>) -> PyResult<Vec<i32>> {
        self.with(py, |reading| reading.feed.counted_threads.clone())
    }

    /// For each counter that the current sample has read: its event's index, and what it has added.
    fn _deltas(&self, py: Python<'_>) -> PyResult<Option<Vec<Delta>>> {
        self.with(py, |reading| reading.deltas.latest())
    }

    /// The recorded machine's EM_* number; 0 if it is not known.
    #[getter]
    fn e_machine(&self) -> u16 {
        self.arch.map_or(0, Arch::elf_machine)
    }

    /// Whether the recorded machine is a 64-bit one.
    #[getter]
    fn is_64_bit(&self) -> bool {
        self.arch.is_none_or(Arch::is_64_bit)
    }

    /// What has been read and what was lost, so far.
    #[getter]
    fn totals(&self, py: Python<'_>) -> PyResult<Totals> {
        Ok(Totals(match &*self.reading.wait(py)? {
            Some(reading) => reading.stream.totals(),
            None => self.last_totals.read(py)?.clone(),
        }))
    }

    /// Closes the recording. In a callback, this ends process_events(). Samples and `totals` stay
    /// valid.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let reading = self.reading.wait(py)?.take();
        if let Some(Reading { stream, feed, .. }) = reading {
            *self.last_totals.write(py)? = stream.totals();
            py.detach(|| drop(stream));
            feed.close(py)?;
        }
        Ok(())
    }

    fn __enter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let callbacks = [
            &self.sample,
            &self.stat,
            &self.context_switch,
            &self.call_return,
            &self.throttle,
            &self.auxtrace_error,
        ];
        callbacks.into_iter().try_for_each(|callback| visit.call(callback))
    }
}
