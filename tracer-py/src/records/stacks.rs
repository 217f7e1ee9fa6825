//! Call chains and branch stacks.

use ptrace_live::internal::resolve::symbols::Frame;
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::held::Held;
use crate::convert::text;
use crate::sequence::Sequence;

/// A sequence of callchain_node.
#[pyclass(name = "callchain", module = "perf", frozen, extends = Sequence)]
pub struct Callchain;

/// One frame of a call chain.
#[pyclass(name = "callchain_node", module = "perf", frozen, get_all)]
pub struct Node {
    ip: u64,
    /// The function, or "[unknown]".
    symbol: Py<PyString>,
    /// The binary's path, or "[unknown]".
    dso: Py<PyString>,
    /// How far into the function `ip` lies, or None.
    sym_offset: Option<u64>,
}

impl Node {
    pub fn of(py: Python<'_>, frame: &Frame<'_>) -> Self {
        let name = |name: Option<&[u8]>| text(py, name.unwrap_or(b"[unknown]"));
        Self {
            ip: frame.ip,
            symbol: name(frame.name()),
            dso: name(frame.dso),
            sym_offset: frame.offset(),
        }
    }
}

#[pymethods]
impl Node {
    fn __repr__(&self) -> String {
        format!("{{ ip: {:#x}, symbol: {}, dso: {} }}", self.ip, self.symbol, self.dso)
    }
}

impl Callchain {
    pub fn of(py: Python<'_>, nodes: Vec<Node>) -> PyResult<Py<Self>> {
        Py::new(py, Sequence::of(py, nodes)?.add_subclass(Self))
    }
}

/// A sequence of branch_entry, newest first.
#[pyclass(name = "branch_stack", module = "perf", frozen, extends = Sequence)]
pub struct BranchStack;

/// One branch that was taken.
#[pyclass(name = "branch_entry", module = "perf", frozen, get_all)]
pub struct Branch {
    pub from_ip: u64,
    pub to_ip: u64,
    pub mispred: bool,
    pub predicted: bool,
    pub in_tx: bool,
    pub abort: bool,
    /// Since the branch before it; 0 if the CPU does not say.
    pub cycles: u16,
    /// One of the kernel's PERF_BR_* values.
    r#type: u8,
}

#[pymethods]
impl Branch {
    fn __repr__(&self) -> String {
        format!("{{ from_ip: {:#x}, to_ip: {:#x} }}", self.from_ip, self.to_ip)
    }
}

impl BranchStack {
    pub fn of(py: Python<'_>, branches: Vec<Branch>) -> PyResult<Py<Self>> {
        Py::new(py, Sequence::of(py, branches)?.add_subclass(Self))
    }
}

impl Held {
    /// What `take` makes of each frame, leaf first.
    pub fn frames<T>(
        &self,
        py: Python<'_>,
        take: impl Fn(&Frame<'_>) -> T,
    ) -> PyResult<Option<Vec<T>>> {
        let mut frames = Vec::new();
        let has_chain =
            self.resolve(py, |mut it| it.callchain(|frame| frames.push(take(frame))))?;
        Ok(has_chain.then_some(frames))
    }

    pub fn branches(&self) -> Option<Vec<Branch>> {
        let branch = |[from_ip, to_ip, flags]: [u64; 3]| {
            let [mispred, predicted, in_tx, abort] = [0, 1, 2, 3].map(|bit| flags >> bit & 1 == 1);
            let (cycles, r#type) = ((flags >> 4) as u16, (flags >> 20) as u8 & 0xf);
            Branch { from_ip, to_ip, mispred, predicted, in_tx, abort, cycles, r#type }
        };
        Some(self.sample().rest().branches?.iter().map(branch).collect())
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Callchain>()?;
    module.add_class::<Node>()?;
    module.add_class::<BranchStack>()?;
    module.add_class::<Branch>()
}
