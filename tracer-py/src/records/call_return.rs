//! `perf.call_return`.

use ptrace_live::internal::model::itrace;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::event::AnyEvent;
use super::held::Held;
use super::stacks::{Callchain, Node};

/// A call in an instruction trace, once it has ended.
#[pyclass(name = "call_return", module = "perf", frozen, get_all, extends = AnyEvent)]
pub struct CallReturn {
    /// Its number, from 1, in the order of the calls.
    db_id: u64,
    /// The `db_id` of its caller; 0 for the outermost call that is known.
    parent_id: u64,
    /// The instructions that ran during it.
    insn_count: u64,
    /// Always 0: cycles are not decoded.
    cyc_count: u64,
    /// The branches that were taken during it.
    branch_count: u64,
    /// In nanoseconds; 0 in a trace without timestamps.
    call_time: u64,
    return_time: u64,
    /// The number of the branch that made the call, from 1; 0 if there was none.
    call_ref: u64,
    /// The number of the branch that ended it, from 1; 0 if there was none.
    return_ref: u64,
    /// Bits of CALL_RETURN_*.
    flags: u32,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<Py<PyString>>,
}

impl CallReturn {
    pub fn of(py: Python<'_>, held: &Held) -> Option<Self> {
        let (call, id) = (itrace::CallReturn::of(&held.record())?, held.id());
        Some(Self {
            db_id: call.id,
            parent_id: call.parent_id,
            insn_count: call.insn_count,
            cyc_count: 0,
            branch_count: call.branch_count,
            call_time: call.call_time,
            return_time: call.return_time,
            call_ref: call.call_ref,
            return_ref: call.return_ref,
            flags: call.flags,
            pid: id.pid,
            tid: id.tid,
            comm: held.comm(py),
        })
    }
}

#[pymethods]
impl CallReturn {
    /// Where each function on the stack was entered, outermost first and this one last.
    #[getter]
    fn call_path(slf: &Bound<'_, Self>) -> PyResult<Option<Py<Callchain>>> {
        let py = slf.py();
        let held = slf.as_super().get().held(py)?;
        let nodes = held.resolve(py, |mut task| {
            let path = itrace::CallReturn::of(&held.record())?.path;
            path.iter().map(|ip| Some(Node::of(py, &task.frame_at(ip)?))).collect::<Option<_>>()
        })?;
        nodes.map(|nodes| Callchain::of(py, nodes)).transpose()
    }

    fn __repr__(&self) -> String {
        let Self { db_id, parent_id, call_time, return_time, .. } = self;
        format!(
            "{{ type: call_return, db_id: {db_id}, parent_id: {parent_id}, call_time: {call_time}, \
             return_time: {return_time} }}"
        )
    }
}
