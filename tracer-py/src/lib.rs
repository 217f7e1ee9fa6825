//! The native part of the `perf` Python module: bindings to the library, and little else.

mod convert;
mod counts;
mod data;
mod deltas;
mod evlist;
mod evsel;
mod feed;
mod functions;
mod interpreter;
mod keywords;
mod live;
mod metrics;
mod pmus;
mod profile;
mod records;
mod script;
mod sequence;
mod session;
mod state;
mod summarize;

// `interpreter::GilCell` relies on the interpreter's lock.
#[pyo3::pymodule(gil_used = true)]
mod _perf {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::functions::{arch_strerrno, parse_events, syscall_id, syscall_name, tracepoint};
    #[pymodule_export]
    use crate::metrics::{metrics, parse_metrics};
    #[pymodule_export]
    use crate::pmus::{Pmu, pmus};
    #[pymodule_export]
    use crate::script::_has_own_source;
    #[pymodule_export]
    use crate::sequence::{CpuMap, Sequence, ThreadMap};
    #[pymodule_export]
    use crate::state::{Thread, Totals};
    #[pymodule_export]
    use crate::{
        counts::CountsValues, data::Data, evlist::Evlist, evsel::Evsel, live::Live,
        profile::profile, session::Session, summarize::Summarize,
    };

    /// Runs the `ptrace-live` command with these arguments, and returns its exit status.
    #[pyfunction]
    fn _run(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| ptrace_live::run(arguments))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::records::register(module)
    }
}
