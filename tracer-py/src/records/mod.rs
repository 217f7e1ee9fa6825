//! The record classes. Each object owns its record's bytes, so a script may keep it.

mod attributes;
mod call_return;
mod classic;
mod context;
mod sample;
mod side_band;
mod stacks;

use std::cell::Ref;
use std::sync::Arc;

pub use attributes::AttributeTable;
pub use context::{Resolver, ThreadContext};
use ptrace_live::model::record::{Record, Sample, SampleId, UNKNOWN, kind, misc};
use pyo3::prelude::*;
pub use sample::SampleEvent;

use crate::evsel::Evsel;
use crate::raw::GilCell;

/// A record, and all that is needed to decode it later.
pub struct Held {
    pub bytes: Vec<u8>,
    pub plan: Arc<AttributeTable>,
    /// Its task as it was then. Records of an `evlist` have none.
    pub context: Option<Arc<ThreadContext>>,
}

impl Held {
    #[inline]
    pub fn record(&self) -> Record<'_> {
        Record::new(&self.bytes, &self.plan.event, 0)
    }

    /// For a record that is a sample.
    #[inline]
    pub fn sample(&self) -> Sample<'_> {
        Sample::new(&self.bytes, &self.plan.event)
    }

    /// Live, throttling is one of the lost events.
    fn kind(&self) -> u32 {
        let record = self.record();
        match record.kind() {
            kind::THROTTLE if record.event().engine.is_some() => kind::LOST,
            other => other,
        }
    }

    fn id(&self) -> SampleId {
        self.record().sample_id()
    }

    /// The process that runs the virtual machine, and the virtual CPU if that is known.
    fn guest(&self) -> Option<(u32, Option<u32>)> {
        let id = self.id();
        let listed = || self.context.as_ref()?.resolver.header.guests.get(&id.id?);
        let mode = self.record().misc() & misc::MODE_MASK;
        let in_guest = matches!(mode, misc::GUEST_KERNEL | misc::GUEST_USER);
        listed()
            .map(|&(pid, vcpu)| (pid, Some(vcpu)))
            .or_else(|| Some((id.pid.filter(|_| in_guest)?, None)))
    }
}

/// An id as Python has it: -1 if it is not known.
#[inline]
pub fn signed(id: Option<u32>) -> i32 {
    id.unwrap_or(UNKNOWN).cast_signed()
}

/// What every record has. A number that the event does not sample has all its bits set, as in perf.
#[pyclass(name = "event", module = "perf", frozen, subclass)]
pub struct AnyEvent(pub GilCell<Held>);

impl AnyEvent {
    fn of(held: Held) -> PyClassInitializer<Self> {
        Self(GilCell::new(held)).into()
    }

    #[inline]
    fn held<'a>(&'a self, py: Python<'a>) -> PyResult<Ref<'a, Held>> {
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

/// A record as an object of its class. `None` if it has none, or is too short for it.
pub fn wrap(py: Python<'_>, held: Held) -> PyResult<Option<Py<PyAny>>> {
    if held.record().kind() == kind::SAMPLE {
        Ok(Some(SampleEvent::of(py, held)?.into_any()))
    } else {
        side_band::wrap(py, held)
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<AnyEvent>()?;
    module.add_class::<SampleEvent>()?;
    module.add_class::<call_return::CallReturn>()?;
    classic::register(module)?;
    stacks::register(module)?;
    side_band::register(module)
}
