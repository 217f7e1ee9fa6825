//! What a script can ask of a stream besides its records: a thread, and the totals.

use std::collections::BTreeMap;

use ptrace_live::internal::model::record::LossReason;
use ptrace_live::internal::stream::{self, Stream};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::convert::text;
use crate::records::signed;
use crate::sequence::ANY;

/// A thread, as it was when it was looked up.
#[pyclass(name = "thread", module = "perf", frozen)]
pub struct Thread {
    #[pyo3(get)]
    pid: i32,
    #[pyo3(get)]
    tid: i32,
    /// The thread that started it, or -1.
    #[pyo3(get)]
    ppid: i32,
    /// Always -1: as in perf, a thread is not tied to a CPU.
    #[pyo3(get)]
    cpu: i32,
    comm: Option<Py<PyString>>,
}

impl Thread {
    pub fn find(py: Python<'_>, stream: &Stream, pid: i32, tid: i32) -> Option<Self> {
        let (pid, tid) = if tid == ANY { (ANY, pid) } else { (pid, tid) };
        let thread = stream.machine().tasks.thread(tid.try_into().ok()?)?;
        (pid == ANY || pid == thread.pid.cast_signed()).then(|| Self {
            pid: thread.pid.cast_signed(),
            tid,
            ppid: signed(thread.parent.map(|(_, tid)| tid)),
            cpu: ANY,
            comm: thread.comm.as_ref().map(|comm| text(py, comm.bytes())),
        })
    }
}

#[pymethods]
impl Thread {
    /// Its name, or None.
    fn comm(&self, py: Python<'_>) -> Option<Py<PyString>> {
        self.comm.as_ref().map(|comm| comm.clone_ref(py))
    }

    fn __repr__(&self) -> String {
        format!("thread(pid={}, tid={})", self.pid, self.tid)
    }
}

/// What a stream has delivered, and what it has lost.
#[pyclass(name = "totals", module = "perf", frozen)]
pub struct Totals(pub stream::Totals);

#[pymethods]
impl Totals {
    /// Samples that were selected.
    #[getter]
    fn samples(&self) -> u64 {
        self.0.samples()
    }

    /// Samples that were lost. Lost task and map records are not among them.
    #[getter]
    fn lost(&self) -> u64 {
        self.0.lost()
    }

    /// Lost records by reason: "ring_full", "cpu_offline", "recursion" (an upper bound), "dropped",
    /// and "side_band" for task and map records. "throttled" and "detached" are uncounted gaps.
    #[getter]
    fn lost_by_reason(&self) -> BTreeMap<&'static str, u64> {
        LossReason::all().map(|reason| (reason.name(), self.0.lost_to(reason))).collect()
    }

    /// Gaps for which the kernel gave no count.
    #[getter]
    fn uncounted_gaps(&self) -> u64 {
        self.0.uncounted_gaps
    }

    /// Samples that came out of time order.
    #[getter]
    fn late(&self) -> u64 {
        self.0.late
    }

    fn __repr__(&self) -> String {
        format!("totals(samples={}, lost={}, late={})", self.samples(), self.lost(), self.late())
    }
}
