//! The native part of the `perf` Python module: bindings to the library, and little else.

mod convert;
mod counting;
mod data;
mod evlist;
mod evsel;
mod feed;
mod functions;
mod keywords;
mod live;
mod opened;
mod raw;
mod records;
mod rings;
mod sequence;
mod session;
mod shares;
mod state;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `ptrace-live` command with these arguments, and returns its exit status.
#[pyfunction]
fn _run(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| ptrace_live::run(arguments))
}

// `raw::GilCell` relies on the interpreter's lock.
#[pymodule(gil_used = true)]
fn _perf(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_run, module)?)?;
    module.add_class::<sequence::Sequence>()?;
    module.add_class::<sequence::CpuMap>()?;
    module.add_class::<sequence::ThreadMap>()?;
    module.add_class::<evsel::Evsel>()?;
    module.add_class::<evlist::Evlist>()?;
    counting::register(module)?;
    module.add_class::<live::Live>()?;
    records::register(module)?;
    session::register(module)?;
    functions::register(module)
}
