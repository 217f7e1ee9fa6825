//! Counting: PMUs, the values of counters, and metrics.

mod metrics;
mod pmus;
mod stopwatch;
mod values;

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

pub use metrics::compute;
pub use stopwatch::Stopwatch;
pub use values::{Baseline, CountsValues, read};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CountsValues>()?;
    module.add_class::<pmus::Pmu>()?;
    module.add_function(wrap_pyfunction!(pmus::pmus, module)?)?;
    module.add_function(wrap_pyfunction!(metrics::metrics, module)?)?;
    module.add_function(wrap_pyfunction!(metrics::parse_metrics, module)?)
}

/// A dict of the texts that are there.
fn dict_of<'py>(
    py: Python<'py>,
    items: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> PyResult<Bound<'py, PyDict>> {
    let present = items.into_iter().filter_map(|(key, text)| Some((key, text?)));
    present.into_py_dict(py)
}
