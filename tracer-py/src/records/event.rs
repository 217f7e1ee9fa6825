//! `perf.event`, the base of the record classes.

use std::cell::Ref;

use ptrace_live::internal::model::record::UNKNOWN;
use pyo3::prelude::*;

use super::held::{Held, signed};
use crate::evsel::Evsel;
use crate::interpreter::GilCell;

/// What every record has. A number that the event does not sample has all its bits set, as in perf.
#[pyclass(name = "event", module = "perf", frozen, subclass)]
pub struct AnyEvent(pub GilCell<Held>);

impl AnyEvent {
    pub fn of(held: Held) -> PyClassInitializer<Self> {
        Self(GilCell::new(held)).into()
    }

    #[inline]
    pub fn held<'a>(&'a self, py: Python<'a>) -> PyResult<Ref<'a, Held>> {
        self.0.read(py)
    }
}

#[pymethods]
impl AnyEvent {
    /// One of RECORD_*.
    #[getter(r#type)]
    fn kind(&self, py: Python<'_>) -> PyResult<u32> {
        Ok(self.held(py)?.kind())
    }

    /// The `misc` bits of its header.
    #[getter]
    fn misc(&self, py: Python<'_>) -> PyResult<u16> {
        Ok(self.held(py)?.record().misc())
    }

    /// The event that wrote it.
    #[getter]
    fn evsel(&self, py: Python<'_>) -> PyResult<Py<Evsel>> {
        Ok(self.held(py)?.plan.evsel.clone_ref(py))
    }

    /// The process, or -1.
    #[getter]
    fn sample_pid(&self, py: Python<'_>) -> PyResult<i32> {
        Ok(signed(self.held(py)?.id().pid))
    }

    /// The thread, or -1.
    #[getter]
    fn sample_tid(&self, py: Python<'_>) -> PyResult<i32> {
        Ok(signed(self.held(py)?.id().tid))
    }

    /// In nanoseconds.
    #[getter]
    fn sample_time(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.held(py)?.id().time.unwrap_or(u64::MAX))
    }

    /// One of its event's `ids`.
    #[getter]
    fn sample_id(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.held(py)?.id().id.unwrap_or(u64::MAX))
    }

    /// The id of the inherited event that wrote it.
    #[getter]
    fn sample_stream_id(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.held(py)?.id().stream_id.unwrap_or(u64::MAX))
    }

    /// How many events it stands for.
    #[getter]
    fn sample_period(&self, py: Python<'_>) -> PyResult<u64> {
        let held = self.held(py)?;
        let own = held.record().sample().and_then(|sample| sample.period());
        Ok(own.unwrap_or(held.plan.event.attr.sample_period))
    }

    /// The CPU, or 4294967295.
    #[getter]
    fn sample_cpu(&self, py: Python<'_>) -> PyResult<u32> {
        Ok(self.held(py)?.id().cpu.unwrap_or(UNKNOWN))
    }

    /// For a record from a virtual machine, the host's process that runs it; otherwise 0.
    #[getter]
    fn machine_pid(&self, py: Python<'_>) -> PyResult<u32> {
        Ok(self.held(py)?.guest().map_or(0, |(pid, _)| pid))
    }

    /// For a record from a virtual machine, its virtual CPU; otherwise -1.
    #[getter]
    fn vcpu(&self, py: Python<'_>) -> PyResult<i32> {
        Ok(signed(self.held(py)?.guest().and_then(|(_, vcpu)| vcpu)))
    }
}
