//! `perf.counts_values`.

use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

/// What a counter has added: its value, and the nanoseconds that it was enabled and running.
#[pyclass(name = "counts_values", module = "perf", get_all, set_all)]
#[derive(Default)]
pub struct CountsValues {
    pub val: u64,
    pub ena: u64,
    pub run: u64,
    pub id: u64,
    pub lost: u64,
}

#[pymethods]
impl CountsValues {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// [val, ena, run, id, lost]. A shorter list sets the first ones and clears the rest.
    #[getter]
    fn values(&self) -> [u64; 5] {
        [self.val, self.ena, self.run, self.id, self.lost]
    }

    #[setter]
    fn set_values(&mut self, values: Vec<u64>) -> PyResult<()> {
        let mut all = [0; 5];
        let given = all.get_mut(..values.len());
        given.ok_or_else(|| PyIndexError::new_err("there are 5 values"))?.copy_from_slice(&values);
        [self.val, self.ena, self.run, self.id, self.lost] = all;
        Ok(())
    }

    fn __repr__(&self) -> String {
        let Self { val, ena, run, id, lost } = self;
        format!("counts_values(val={val}, ena={ena}, run={run}, id={id}, lost={lost})")
    }
}
