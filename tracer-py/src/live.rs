//! `perf.live`.

use ptrace_live::internal::model::record::{Record, kind};
use ptrace_live::internal::source::live::{self, Stopper};
use ptrace_live::internal::{note, python, stream, to_stderr};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::convert::raise;
use crate::feed::{self, Feed};
use crate::interpreter::GilCell;
use crate::keywords;
use crate::state::{Thread, Totals};

#[allow(clippy::large_enum_variant, reason = "a trace has one")]
enum State {
    Open(Box<(live::Session, Feed)>),
    /// With the command's exit status.
    Closed(stream::Totals, Option<u8>),
}

/// Traces the running machine: an iterator of sample_event in time order, and a context manager.
///
/// Every event is live when this returns. `events` is in the syntax of `-e`, and the keywords are
/// the flags of `ptrace-live`: pid, tid, tree, follow, involving, cpu, comms, cgroup, uid, where,
/// fetch, args, spans, until, until_fetch, on, unfinished, max_open_spans, min_duration, engine, duration, max_events,
/// mmap_pages, freq, count, call_graph, buffers, paths and calls.
/// `command` is a program with its arguments, to start and trace.
/// `task_events`, `switch_events` and `lost_events` put those records among the samples.
///
/// It ends after `duration` or `max_events`, when the selected tasks are gone, and after stop().
#[pyclass(name = "live", module = "perf", frozen)]
pub struct Live {
    state: GilCell<State>,
    stopper: GilCell<Option<Stopper>>,
    /// What is traced and by which engine: the line that the command starts with.
    #[pyo3(get)]
    banner: String,
    task_events: bool,
    switch_events: bool,
    lost_events: bool,
}

impl Live {
    #[inline]
    fn wants(&self, record: &Record<'_>) -> bool {
        match record.kind() {
            kind::SAMPLE => true,
            kind::FORK | kind::EXIT | kind::COMM => self.task_events && !record.is_snapshot(),
            kind::SWITCH | kind::SWITCH_CPU_WIDE => self.switch_events,
            kind::LOST | kind::LOST_SAMPLES | kind::THROTTLE => self.lost_events,
            _ => false,
        }
    }
}

impl State {
    fn stream(&mut self) -> Option<&mut stream::Stream> {
        match self {
            Self::Open(open) => Some(&mut open.0.stream),
            Self::Closed(..) => None,
        }
    }

    fn totals(&self) -> stream::Totals {
        match self {
            Self::Open(open) => open.0.stream.totals(),
            Self::Closed(totals, _) => totals.clone(),
        }
    }
}

#[pymethods]
impl Live {
    #[new]
    #[pyo3(signature = (events=None, *, lost_events=false, **options))]
    fn new<'py>(
        py: Python<'py>,
        events: Option<Bound<'py, PyAny>>,
        lost_events: bool,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let given = options.map_or_else(|| Ok(PyDict::new(py)), PyDictMethods::copy)?;
        given.set_item("events", events)?;
        let keywords = keywords::parse(Some(&given))?;
        crate::script::note_source();
        let (session, options) =
            py.detach(|| keywords.trace(python::live_selection()?, to_stderr())).map_err(raise)?;
        let feed = Feed::new(&session.stream, &options).map_err(raise)?;
        Ok(Self {
            stopper: GilCell::new(Some(session.stopper())),
            banner: session.banner.clone(),
            state: GilCell::new(State::Open(Box::new((session, feed)))),
            task_events: options.task_events,
            switch_events: options.switch_events,
            lost_events,
        })
    }

    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        loop {
            if let State::Open(open) = &mut *self.state.wait(py)? {
                let (session, feed) = &mut **open;
                if let Some(((), record)) =
                    feed.next(py, &mut session.stream, |record| self.wants(record).then_some(()))?
                {
                    return Ok(Some(record));
                }
            }
            let more = feed::refill(py, &self.state, State::stream)?;
            if !matches!(more, Ok(true)) {
                self.close(py)?;
                return more.map(|_| None).map_err(raise);
            }
        }
    }

    /// A thread as it is at this point of the trace, or None. A lone argument is a tid.
    #[pyo3(signature = (pid, tid=-1, /), text_signature = "($self, pid, tid=-1, /)")]
    fn find_thread(&self, py: Python<'_>, pid: i32, tid: i32) -> PyResult<Option<Thread>> {
        let mut state = self.state.wait(py)?;
        let stream = state.stream().ok_or_else(|| PyValueError::new_err("the trace has ended"))?;
        Ok(Thread::find(py, stream, pid, tid))
    }

    /// What has been delivered and what was lost, up to the last sample that was taken.
    #[getter]
    fn totals(&self, py: Python<'_>) -> PyResult<Totals> {
        Ok(Totals(self.state.wait(py)?.totals()))
    }

    /// That of the command as a shell gives it, or None while it runs.
    #[getter]
    fn exit_status(&self, py: Python<'_>) -> PyResult<Option<u8>> {
        Ok(match &mut *self.state.wait(py)? {
            State::Open(open) => open.0.command_status(),
            State::Closed(_, status) => *status,
        })
    }

    /// Stops tracing, from any thread. The iteration goes on to the last sample that was taken.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.stopper.write(py)?.take().inspect(|stopper| stopper.stop());
        Ok(())
    }

    /// Stops tracing, ends the command and frees everything at once. Samples and `totals` stay valid.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.stop(py)?;
        let mut state = self.state.wait(py)?;
        let status = match &mut *state {
            State::Open(open) => {
                let session = &mut open.0;
                py.detach(|| session.end_command())
            }
            State::Closed(_, status) => *status,
        };
        let closed = State::Closed(state.totals(), status);
        let old = std::mem::replace(&mut *state, closed);
        drop(state);
        if let State::Open(open) = old {
            let (session, feed) = *open;
            let lost = session.stream.totals();
            if let Some(losses) = lost.losses_in_words().filter(|_| !self.lost_events) {
                note!("ptrace-live: perf.live lost records ({losses}); see its `totals`");
            }
            py.detach(|| drop(session));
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
}
