//! `perf.sample_event`.

use std::cell::Ref;

use ptrace_live::internal::model::itrace::Synthesized;
use ptrace_live::internal::model::span;
use ptrace_live::internal::resolve::symbols::Frame;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString};

use super::attributes::convert;
use super::event::AnyEvent;
use super::extras;
use super::held::{Held, signed};
use super::stacks::{BranchStack, Callchain, Node};
use crate::convert::{hex, text};
use crate::interpreter;

type This<'a, 'py> = &'a Bound<'py, SampleEvent>;
type Source = (Option<String>, u32, Option<String>);
type Text = PyResult<Option<Py<PyString>>>;

/// One sample. Its attributes are decoded when they are asked for, and it stays valid if it is kept.
///
/// A tracepoint's fields are attributes too, and hide built-in ones of the same name: printable
/// text is a str, and any other array a bytearray. What cannot be resolved is None, as are all
/// names in a sample that comes from an evlist.
#[pyclass(name = "sample_event", module = "perf", frozen, extends = AnyEvent)]
pub struct SampleEvent;

impl SampleEvent {
    pub fn of(py: Python<'_>, held: Held) -> PyResult<Py<Self>> {
        Py::new(py, AnyEvent::of(held).add_subclass(Self))
    }

    #[inline]
    pub fn held<'a>(slf: &'a Bound<'_, Self>) -> PyResult<Ref<'a, Held>> {
        slf.as_super().get().held(slf.py())
    }

    fn at_ip<T>(slf: This, take: impl FnOnce(Frame<'_>) -> Option<T>) -> PyResult<Option<T>> {
        Self::held(slf)?.resolve(slf.py(), |mut sample| take(sample.frame()?))
    }

    fn synthesized<T: Default>(slf: This, take: impl FnOnce(Synthesized<'_>) -> T) -> PyResult<T> {
        Ok(Synthesized::of(&Self::held(slf)?.sample()).map(take).unwrap_or_default())
    }

    fn at_addr<T>(slf: This, take: impl FnOnce(Frame<'_>) -> Option<T>) -> PyResult<Option<T>> {
        Self::held(slf)?.resolve(slf.py(), |mut sample| {
            take(sample.frame_at(sample.addr().filter(|&address| address != 0)?)?)
        })
    }
}

#[pymethods]
impl SampleEvent {
    #[inline]
    fn __getattribute__<'py>(
        slf: &Bound<'py, Self>,
        name: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let held = Self::held(slf)?;
        let Some(slot) = held.plan.slot(name)? else {
            return interpreter::plain_attribute(slf, name);
        };
        held.attribute(slf.py(), slot)?
            .ok_or_else(|| PyAttributeError::new_err(name.clone().unbind()))
    }

    /// Says what pyo3 would leave as a bare name.
    fn __getattr__(slf: &Bound<'_, Self>, name: &Bound<'_, PyAny>) -> PyResult<()> {
        let event = &Self::held(slf)?.plan.event;
        Err(PyAttributeError::new_err(format!(
            "this sample of {} has no attribute '{name}'",
            event.name
        )))
    }

    fn __dir__<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyList>> {
        let names = slf.get_type().dir()?;
        for (name, _) in Self::held(slf)?.plan.fields() {
            if !names.contains(name)? {
                names.append(name)?;
            }
        }
        Ok(names)
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let held = Self::held(slf)?;
        let (name, sample) = (&held.plan.event.name, held.sample());
        let (pid, tid) = (signed(sample.pid()), signed(sample.tid()));
        Ok(format!("{{ type: sample, event: {name}, pid: {pid}, tid: {tid} }}"))
    }

    /// The process.
    #[getter]
    fn pid(slf: This) -> PyResult<Option<u32>> {
        Ok(Self::held(slf)?.sample().pid())
    }

    /// The thread.
    #[getter]
    fn tid(slf: This) -> PyResult<Option<u32>> {
        Ok(Self::held(slf)?.sample().tid())
    }

    /// In nanoseconds; for a span, its end.
    #[getter]
    fn time(slf: This) -> PyResult<Option<u64>> {
        Ok(Self::held(slf)?.sample().time())
    }

    /// The CPU.
    #[getter]
    fn cpu(slf: This) -> PyResult<Option<u32>> {
        Ok(Self::held(slf)?.sample().cpu())
    }

    /// When a span began; None for any other sample.
    #[getter]
    fn start(slf: This) -> PyResult<Option<u64>> {
        Ok(Self::held(slf)?.sample().span().and_then(|(start, _)| start))
    }

    /// Whether it is a span that was still open at the end.
    #[getter]
    fn unfinished(slf: This) -> PyResult<bool> {
        Ok(span::is_unfinished(Self::held(slf)?.sample().event()))
    }

    /// The name of its event.
    #[getter]
    fn event(slf: This) -> PyResult<Py<PyString>> {
        Ok(Self::held(slf)?.plan.name.clone_ref(slf.py()))
    }

    /// What few events have, such as `weight2`: as in the JSON output, but with addresses as numbers.
    #[getter]
    fn extras<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        extras::of(slf.py(), &*Self::held(slf)?)
    }

    /// The sampled instruction's address.
    #[getter]
    fn sample_ip(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().ip().unwrap_or(0))
    }

    /// The address of the data, or the target of the branch.
    #[getter]
    fn sample_addr(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().addr().unwrap_or(0))
    }

    /// The data's physical address.
    #[getter]
    fn sample_phys_addr(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().rest().phys_addr.unwrap_or(0))
    }

    /// What the event cost, usually in cycles.
    #[getter]
    fn sample_weight(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().rest().weight.unwrap_or(0))
    }

    /// The kernel's perf_mem_data_src.
    #[getter]
    fn sample_data_src(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().rest().data_src.unwrap_or(0))
    }

    /// Why a hardware transaction ended: the kernel's PERF_TXN_* bits.
    #[getter]
    fn transaction(slf: This) -> PyResult<u64> {
        Ok(Self::held(slf)?.sample().rest().transaction.unwrap_or(0))
    }

    /// For a sample from an instruction trace, perf's PERF_IP_FLAG_* bits; otherwise 0.
    #[getter]
    fn flags(slf: This) -> PyResult<u32> {
        Self::synthesized(slf, |branch| branch.flags)
    }

    /// The bits of `flags` that say what kind of branch it is.
    #[getter]
    fn branch_type(slf: This) -> PyResult<u32> {
        Self::synthesized(slf, |branch| branch.branch_type())
    }

    /// 1 within a hardware transaction, otherwise 0.
    #[getter]
    fn in_tx(slf: This) -> PyResult<u8> {
        Self::synthesized(slf, |branch| branch.in_tx().into())
    }

    /// In an instruction trace, the instructions since the last sample; otherwise 0.
    #[getter]
    fn sample_insn_count(slf: This) -> PyResult<u64> {
        Self::synthesized(slf, |branch| branch.insn_count)
    }

    /// Always 0: cycles are not decoded.
    #[getter]
    fn sample_cyc_count(&self) -> u64 {
        0
    }

    /// The event's raw data; empty if it has none.
    #[getter]
    fn raw_buf<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(slf.py(), Self::held(slf)?.raw()))
    }

    /// The thread's name at that time.
    #[getter]
    fn comm(slf: This) -> Text {
        Ok(Self::held(slf)?.comm(slf.py()))
    }

    /// The tracepoint's fields as the JSON output has them, but with pointers as numbers.
    #[getter]
    fn fields<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let (held, fields) = (Self::held(slf)?, PyDict::new(slf.py()));
        for (name, (_, value)) in held.plan.visible.iter().zip(held.sample().fields()) {
            if let Some(value) = value {
                fields.set_item(name, convert(slf.py(), value)?)?;
            }
        }
        Ok(fields)
    }

    /// What the fields mean, as in the JSON output: names of flags, syscalls, errors and the like.
    #[getter]
    fn decoded<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyDict>> {
        let (py, held) = (slf.py(), Self::held(slf)?);
        let strings = PyDict::new(py);
        for decoded in held.plan.event.format.iter().flat_map(|format| format.decoded()) {
            if let Some(value) = held.resolve(py, |mut it| Some(text(py, it.decode(decoded)?)))? {
                strings.set_item(&decoded.name, value)?;
            }
        }
        Ok(strings)
    }

    /// The path of the binary that holds `sample_ip`.
    #[getter]
    fn dso(slf: This) -> Text {
        Self::at_ip(slf, |frame| Some(text(slf.py(), frame.dso?)))
    }

    /// The same as `dso`.
    #[getter]
    fn dso_long_name(slf: This) -> Text {
        Self::dso(slf)
    }

    /// That binary's build id, in hexadecimal.
    #[getter]
    fn dso_bid(slf: This) -> PyResult<Option<String>> {
        Self::at_ip(slf, |frame| frame.build_id.map(hex))
    }

    /// Where the map that holds `sample_ip` starts.
    #[getter]
    fn map_start(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| Some(frame.map?.start))
    }

    /// Where that map ends.
    #[getter]
    fn map_end(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| Some(frame.map?.end))
    }

    /// That map's offset in its file.
    #[getter]
    fn map_pgoff(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| Some(frame.map?.pgoff))
    }

    /// The function that holds `sample_ip`, demangled.
    #[getter]
    fn symbol(slf: This) -> Text {
        Self::at_ip(slf, |frame| Some(text(slf.py(), frame.name()?)))
    }

    /// Where that function starts, in the task's address space.
    #[getter]
    fn sym_start(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| Some(frame.symbol?.start))
    }

    /// Where that function ends, in the task's address space.
    #[getter]
    fn sym_end(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| Some(frame.symbol?.end))
    }

    /// How far into that function `sample_ip` lies.
    #[getter]
    fn sym_offset(slf: This) -> PyResult<Option<u64>> {
        Self::at_ip(slf, |frame| frame.offset())
    }

    /// The path of the binary that holds `sample_addr`.
    #[getter]
    fn addr_dso(slf: This) -> Text {
        Self::at_addr(slf, |frame| Some(text(slf.py(), frame.dso?)))
    }

    /// The function or variable that holds `sample_addr`.
    #[getter]
    fn addr_symbol(slf: This) -> Text {
        Self::at_addr(slf, |frame| Some(text(slf.py(), frame.name()?)))
    }

    /// How far into that `sample_addr` lies.
    #[getter]
    fn addr_sym_offset(slf: This) -> PyResult<Option<u64>> {
        Self::at_addr(slf, |frame| frame.offset())
    }

    /// The call chain, leaf first.
    #[getter]
    fn callchain(slf: This) -> PyResult<Option<Py<Callchain>>> {
        let py = slf.py();
        let nodes = Self::held(slf)?.frames(py, |frame| Node::of(py, frame))?;
        nodes.map(|nodes| Callchain::of(py, nodes)).transpose()
    }

    /// Whether the call chain lacks its root.
    #[getter]
    fn callchain_cut(slf: This) -> PyResult<bool> {
        Self::held(slf)?.resolve(slf.py(), |mut it| it.is_chain_cut())
    }

    /// The last branches that were taken, newest first.
    #[getter]
    fn brstack(slf: This) -> PyResult<Option<Py<BranchStack>>> {
        let branches = Self::held(slf)?.branches();
        branches.map(|branches| BranchStack::of(slf.py(), branches)).transpose()
    }

    /// The bytes of the sampled instruction, or None.
    fn insn<'py>(slf: &Bound<'py, Self>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let held = Self::held(slf)?;
        let sample = held.sample();
        if let Some(decoded) = Synthesized::of(&sample).filter(|decoded| !decoded.insn.is_empty()) {
            return Ok(Some(PyBytes::new(slf.py(), decoded.insn)));
        }
        let bytes = held.resolve(slf.py(), |mut view| {
            let (symbols, scope) = view.symbolizer()?;
            symbols.instruction(scope, sample.mode(), sample.ip()?)
        })?;
        Ok(bytes.map(|bytes| PyBytes::new(slf.py(), &bytes)))
    }

    /// The (file, line, text) of an address, by default `sample_ip`.
    ///
    /// It is (None, 0, None) if the binary has no line data, and None if there is no binary.
    #[pyo3(signature = (addr=None, /))]
    fn srccode(slf: This, addr: Option<u64>) -> PyResult<Option<Source>> {
        let held = Self::held(slf)?;
        let sample = held.sample();
        held.resolve(slf.py(), |mut view| {
            let (symbols, scope) = view.symbolizer()?;
            let (mode, address) =
                addr.map(|addr| (0, addr)).or_else(|| Some((sample.mode(), sample.ip()?)))?;
            symbols.resolve(scope, mode, address).dso?;
            Some(symbols.source_line(scope, mode, address).map_or((None, 0, None), |source| {
                (Some(source.file.to_string_lossy().into()), source.line, source.text())
            }))
        })
    }
}
