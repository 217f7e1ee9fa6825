//! A record that is kept, with what it needs of its stream in order to be resolved long after.

use std::sync::Arc;

use ptrace_live::internal::model::itrace::Synthesized;
use ptrace_live::internal::model::record::{Header, Record, Sample, SampleId, UNKNOWN, kind, misc};
use ptrace_live::internal::resolve::{Resolver, SampleView, TaskSnapshot};
use ptrace_live::internal::stream::Item;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::attributes::{AttributeSlot, AttributeTable, field};
use crate::convert::text;
use crate::interpreter::GilCell;

/// A thread, between one change of the machine and the next.
pub struct ThreadContext {
    resolver: Arc<GilCell<Resolver>>,
    pub header: Arc<Header>,
    task: TaskSnapshot,
    comm: Option<Py<PyString>>,
}

impl ThreadContext {
    /// For the task of `item`.
    pub fn new(py: Python<'_>, resolver: &Arc<GilCell<Resolver>>, item: &Item<'_>) -> Self {
        let task = TaskSnapshot::new(item.machine, item.record.task());
        let comm = task.comm.as_ref().map(|comm| text(py, comm.bytes()));
        Self { resolver: Arc::clone(resolver), header: Arc::clone(item.header), task, comm }
    }
}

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
    pub fn kind(&self) -> u32 {
        let record = self.record();
        match record.kind() {
            kind::THROTTLE if record.event().engine.is_some() => kind::LOST,
            other => other,
        }
    }

    pub fn id(&self) -> SampleId {
        self.record().sample_id()
    }

    /// The process that runs the virtual machine, and the virtual CPU if that is known.
    pub fn guest(&self) -> Option<(u32, Option<u32>)> {
        let id = self.id();
        let listed = || self.context.as_ref()?.header.guests.get(&id.id?);
        let mode = self.record().misc() & misc::MODE_MASK;
        let in_guest = matches!(mode, misc::GUEST_KERNEL | misc::GUEST_USER);
        listed()
            .map(|&(pid, vcpu)| (pid, Some(vcpu)))
            .or_else(|| Some((id.pid.filter(|_| in_guest)?, None)))
    }

    pub fn comm(&self, py: Python<'_>) -> Option<Py<PyString>> {
        Some(self.context.as_ref()?.comm.as_ref()?.clone_ref(py))
    }

    /// Asks the resolver about a sample. `ask` must not run Python code.
    pub fn resolve<T>(&self, py: Python<'_>, ask: impl FnOnce(SampleView<'_>) -> T) -> PyResult<T> {
        Ok(match self.context.as_deref() {
            Some(ThreadContext { resolver, task, .. }) => {
                ask(resolver.write(py)?.view_kept(self.sample(), Some(task)))
            }
            None => ask(Resolver::new(Default::default()).view_kept(self.sample(), None)),
        })
    }

    /// What the decoder of instruction traces keeps there is its own affair.
    pub fn raw(&self) -> &[u8] {
        self.sample().raw().filter(|_| !Synthesized::is_event(&self.plan.event)).unwrap_or_default()
    }

    /// `None` for a field that is not within the record.
    #[inline]
    pub fn attribute<'py>(
        &self,
        py: Python<'py>,
        slot: AttributeSlot,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let sample = self.sample();
        match slot {
            AttributeSlot::SamplePid => signed(sample.pid()).into_bound_py_any(py),
            AttributeSlot::SampleTid => signed(sample.tid()).into_bound_py_any(py),
            AttributeSlot::SampleTime => sample.time().unwrap_or(u64::MAX).into_bound_py_any(py),
            AttributeSlot::SampleCpu => sample.cpu().unwrap_or(UNKNOWN).into_bound_py_any(py),
            AttributeSlot::SampleIp => sample.ip().unwrap_or(0).into_bound_py_any(py),
            AttributeSlot::Evsel => Ok(self.plan.evsel.bind(py).clone().into_any()),
            AttributeSlot::Pid => sample.pid().into_bound_py_any(py),
            AttributeSlot::Tid => sample.tid().into_bound_py_any(py),
            AttributeSlot::Time => sample.time().into_bound_py_any(py),
            AttributeSlot::Cpu => sample.cpu().into_bound_py_any(py),
            AttributeSlot::Event => self.plan.name.bind(py).into_bound_py_any(py),
            AttributeSlot::Field(place) => {
                let Some((format, raw)) = sample.tracepoint() else { return Ok(None) };
                return field(py, format, &format.fields[place], raw);
            }
        }
        .map(Some)
    }
}

/// An id as Python has it: -1 if it is not known.
#[inline]
pub fn signed(id: Option<u32>) -> i32 {
    id.unwrap_or(UNKNOWN).cast_signed()
}
