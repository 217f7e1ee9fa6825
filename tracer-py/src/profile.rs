//! `perf.profile`.

use ptrace_live::internal::{python, to_stderr};
use ptrace_live::{Output, Session};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList};

use crate::convert::raise;
use crate::{feed, keywords};

/// Does what `ptrace-live profile` does, and returns when its command or its duration has ended.
///
/// Without `output`, it gives each stack as the dict that `--format json` has. It takes off_cpu, input,
/// output and format, and the keywords of `live`, or with input those of `session`.
#[pyfunction]
#[pyo3(signature = (**options))]
pub fn profile<'py>(
    py: Python<'py>,
    options: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyList>> {
    let keywords = keywords::parse(options)?;
    crate::script::note_source();
    let open = || keywords.profile(python::live_selection, python::recording, to_stderr());
    let (mut session, path, format): (Session, _, _) =
        feed::interruptible(py, open)?.map_err(raise)?;
    let stopper = session.stopper();
    let write = move || {
        let mut lines = Vec::new();
        session.write(path.map_or_else(
            || Output::writer(format, &mut lines),
            |path| Output::file(format, path),
        ))?;
        anyhow::Ok(lines)
    };
    let lines = feed::interruptible(py, write)
        .inspect_err(|_| stopper.iter().for_each(|it| it.stop()))?
        .map_err(raise)?;
    let loads = py.import("json")?.getattr("loads")?;
    let each = lines
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| loads.call1((PyBytes::new(py, line),)));
    PyList::new(py, each.collect::<PyResult<Vec<_>>>()?)
}
