//! `perf.summarize`.

use std::collections::VecDeque;

use ptrace_live::internal::session::Progress;
use ptrace_live::internal::sink::print::summary::json_lines;
use ptrace_live::internal::sink::summary::Report;
use ptrace_live::internal::{note, python, stream, to_stderr};
use ptrace_live::{Groups, Stopper};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::convert::raise;
use crate::interpreter::GilCell;
use crate::state::Totals;
use crate::{feed, keywords};

#[allow(clippy::large_enum_variant, reason = "a trace has one")]
enum State {
    Open(Box<Groups>),
    /// With the command's exit status.
    Closed(stream::Totals, Option<u8>),
}

/// Groups events and adds them up: an iterator of rows, and a context manager.
///
/// Each row is a dict, as a `group` line of `ptrace-live summarize --format json` is. `by`, `value`,
/// `interval`, `limit` and `max_groups` are that command's flags. With `input`, a path or several, it
/// reads recordings and takes the keywords of `session`. Else it traces, takes those of `live`, and
/// every event is live when this returns.
///
/// Rows come at the end of each interval, and at the end: after `duration`, when the selected tasks
/// are gone, or after stop().
#[pyclass(name = "summarize", module = "perf", frozen)]
pub struct Summarize {
    state: GilCell<State>,
    stopper: GilCell<Option<Stopper>>,
    /// Rows that have not been taken yet, as JSON.
    rows: GilCell<VecDeque<Vec<u8>>>,
    /// What is traced and by which engine; None for recordings.
    #[pyo3(get)]
    banner: Option<String>,
}

impl State {
    fn totals(&self) -> stream::Totals {
        match self {
            Self::Open(groups) => groups.totals(),
            Self::Closed(totals, _) => totals.clone(),
        }
    }
}

#[pymethods]
impl Summarize {
    #[new]
    #[pyo3(signature = (events=None, **options))]
    fn new<'py>(
        py: Python<'py>,
        events: Option<Bound<'py, PyAny>>,
        options: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let given = options.map_or_else(|| Ok(PyDict::new(py)), PyDictMethods::copy)?;
        given.set_item("events", events)?;
        let keywords = keywords::parse(Some(&given))?;
        crate::script::note_source();
        let open = || keywords.summarize(python::live_selection, python::recording, to_stderr());
        // Opening a named pipe may block for ever.
        let groups =
            if given.contains("input")? { feed::interruptible(py, open)? } else { py.detach(open) };
        let groups = groups.map_err(raise)?;
        Ok(Self {
            stopper: GilCell::new(groups.stopper()),
            banner: groups.banner().map(Into::into),
            rows: GilCell::new(VecDeque::new()),
            state: GilCell::new(State::Open(Box::new(groups))),
        })
    }

    fn __iter__(slf: Py<Self>) -> Py<Self> {
        slf
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        loop {
            let row = self.rows.write(py)?.pop_front();
            if let Some(row) = row {
                return py
                    .import("json")?
                    .call_method1("loads", (PyBytes::new(py, &row),))
                    .map(Some);
            }
            let progress = match &mut *self.state.wait(py)? {
                State::Open(groups) => py.detach(|| groups.advance()),
                State::Closed(..) => return Ok(None),
            };
            match progress {
                Ok(Progress::Report(report)) => {
                    let lines = json_lines(&Report { losses: Default::default(), ..report });
                    self.rows
                        .write(py)?
                        .extend(lines.split_inclusive(|&byte| byte == b'\n').map(Into::into));
                }
                Ok(Progress::Pause) => {
                    self.state.give_way(py);
                    py.check_signals()?;
                }
                end => return self.close(py).and(end.map(|_| None).map_err(raise)),
            }
        }
    }

    /// What has been added up and what was lost, up to the last row that was taken.
    #[getter]
    fn totals(&self, py: Python<'_>) -> PyResult<Totals> {
        Ok(Totals(self.state.wait(py)?.totals()))
    }

    /// That of the command as a shell gives it, or None while it runs.
    #[getter]
    fn exit_status(&self, py: Python<'_>) -> PyResult<Option<u8>> {
        Ok(match &mut *self.state.wait(py)? {
            State::Open(groups) => groups.exit_status(),
            State::Closed(_, status) => *status,
        })
    }

    /// Stops tracing, from any thread. The iteration goes on to the last row.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        self.stopper.write(py)?.take().inspect(|stopper| stopper.stop());
        Ok(())
    }

    /// Stops tracing, ends the command and frees everything at once. `totals` stays valid.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.stop(py)?;
        let mut state = self.state.wait(py)?;
        let State::Open(groups) = &mut *state else { return Ok(()) };
        let (status, totals) = (py.detach(|| groups.end_command()), groups.totals());
        if let Some(losses) = totals.losses_in_words() {
            note!("ptrace-live: perf.summarize lost records ({losses}); see its `totals`");
        }
        let old = std::mem::replace(&mut *state, State::Closed(totals, status));
        drop(state);
        py.detach(|| drop(old));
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
