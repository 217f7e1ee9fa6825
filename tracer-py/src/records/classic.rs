//! A sample in the shapes that handler-style scripts take. `perf._handlers` does the calling.

use ptrace_live::record::{Registers, UNKNOWN};
use ptrace_live::symbols::Frame;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use super::attributes::{Style, field};
use super::{Held, SampleEvent, signed};
use crate::convert::{hex, text};
use crate::evsel::Evsel;

const NANOSECONDS: u64 = 1_000_000_000;

macro_rules! dict {
    ($py:expr, $($key:literal: $value:expr),* $(,)?) => {{
        let dict = PyDict::new($py);
        $(dict.set_item(pyo3::intern!($py, $key), $value)?;)*
        dict
    }};
}

/// A frame that no longer borrows the symbolizer, which must be free when containers are made.
struct Place {
    ip: u64,
    /// Its name, then start, end, offset and binding.
    symbol: Option<(Py<PyString>, [u64; 4])>,
    dso: Option<Py<PyString>>,
}

impl Place {
    fn of(py: Python<'_>, frame: &Frame<'_>) -> Self {
        let symbol = frame.symbol.map(|symbol| {
            let numbers = [symbol.start, symbol.end, symbol.offset, symbol.binding.into()];
            (text(py, symbol.name.as_bytes()), numbers)
        });
        Self { ip: frame.ip, symbol, dso: frame.dso.map(|dso| text(py, dso)) }
    }
}

fn callchain<'py>(py: Python<'py>, held: &Held) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    for place in held.frames(py, |frame| Place::of(py, frame))?.into_iter().flatten() {
        let item = dict!(py, "ip": place.ip);
        if let Some((name, [start, end, offset, binding])) = place.symbol {
            let symbol = dict!(py, "start": start, "end": end, "binding": binding, "name": name);
            item.update(dict!(py, "sym": symbol, "sym_off": offset).as_mapping())?;
        }
        if let Some(dso) = place.dso {
            item.set_item(pyo3::intern!(py, "dso"), dso)?;
        }
        list.append(item)?;
    }
    Ok(list)
}

/// As perf does, it names a thread whose name is not known by its id.
fn comm(py: Python<'_>, held: &Held) -> Py<PyString> {
    let unnamed = || PyString::new(py, &format!(":{}", signed(held.sample().tid()))).unbind();
    held.comm(py).unwrap_or_else(unnamed)
}

/// (cpu, seconds, nanoseconds, pid, comm, callchain), then each of the tracepoint's own fields.
#[pyfunction]
fn _handler_arguments<'py>(sample: &Bound<'py, SampleEvent>) -> PyResult<Bound<'py, PyTuple>> {
    let (py, held) = (sample.py(), SampleEvent::held(sample)?);
    let (sample, tracepoint) = (held.sample(), held.tracepoint());
    let kernels_pid =
        tracepoint.and_then(|(format, raw)| format.field("common_pid")?.number(raw, format.target));
    let time = sample.time().unwrap_or(0);
    let mut arguments = Vec::with_capacity(24);
    arguments.extend([
        signed(sample.cpu()).into_bound_py_any(py)?,
        (time / NANOSECONDS).into_bound_py_any(py)?,
        (time % NANOSECONDS).into_bound_py_any(py)?,
        kernels_pid.map_or(signed(sample.tid()), |pid| pid as i32).into_bound_py_any(py)?,
        comm(py, &held).into_bound_py_any(py)?,
        callchain(py, &held)?.into_any(),
    ]);
    for (_, one) in held.plan.fields().filter(|(_, one)| !one.common) {
        let value = tracepoint.map(|(format, raw)| field(py, format, one, raw, Style::Handler));
        arguments.push(value.transpose()?.flatten().into_bound_py_any(py)?);
    }
    PyTuple::new(py, arguments)
}

/// The dictionary of `process_event`, less its strings of registers and of the data source, and
/// with `registers`: (abi, mask, values) or None, at the interrupt and in user space.
#[pyfunction]
fn _handler_dictionary<'py>(sample: &Bound<'py, SampleEvent>) -> PyResult<Bound<'py, PyDict>> {
    let (py, held) = (sample.py(), SampleEvent::held(sample)?);
    let (event, sample) = (&held.plan.event, held.sample());
    let rest = sample.rest();
    let values = rest.read.iter().flat_map(|values| values.iter());
    let values = values.map(|one| {
        PyTuple::new(
            py,
            [one.id.unwrap_or(0), one.value].into_iter().chain(one.lost).collect::<Vec<_>>(),
        )
    });
    let values: Vec<_> = values.collect::<PyResult<_>>()?;
    let numbers = dict!(py,
        "pid": signed(sample.pid()),
        "tid": signed(sample.tid()),
        "cpu": sample.cpu().unwrap_or(UNKNOWN),
        "ip": sample.ip().unwrap_or(0),
        "time": sample.time().unwrap_or(u64::MAX),
        "period": sample.period().unwrap_or(event.attr.sample_period),
        "phys_addr": rest.phys_addr.unwrap_or(0),
        "addr": sample.addr().unwrap_or(0),
        "values": values,
        "weight": held.weight(),
        "transaction": rest.transaction.unwrap_or(0),
        "datasrc": rest.data_src,
        "cpumode": sample.mode(),
    );
    let registers = |registers: Option<Registers<'_>>| {
        registers.map(|all| (all.abi, all.mask, all.values.iter().collect::<Vec<_>>()))
    };
    let (brstack, brstacksym) = branches(py, &held)?;
    let size = event.attr.smallest_size().max(ATTR_SIZE);
    let all = dict!(py,
        "ev_name": &event.name,
        "attr": PyBytes::new(py, &event.attr.to_bytes(size)[..size]),
        "sample": numbers,
        "raw_buf": PyBytes::new(py, held.raw()),
        "comm": comm(py, &held),
        "callchain": callchain(py, &held)?,
        "brstack": brstack,
        "brstacksym": brstacksym,
        "registers": (registers(rest.intr_regs), registers(rest.user_regs)),
    );
    let found = held.at_ip(py, |frame| {
        let map = frame.map.map(|map| (map.start, map.end));
        Some((Place::of(py, &frame), map, frame.build_id.map(hex)))
    })?;
    if let Some((Place { symbol, dso: Some(dso), .. }, map, build_id)) = found {
        let (start, end) = map.unzip();
        let build_id = build_id.unwrap_or_default();
        all.update(
            dict!(py, "dso": dso, "dso_bid": build_id, "dso_map_start": start, "dso_map_end": end)
                .as_mapping(),
        )?;
        if let Some((name, [_, _, offset, _])) = symbol {
            all.update(dict!(py, "symbol": name, "symoff": offset).as_mapping())?;
        }
    }
    Ok(all)
}

/// The size of the attr that scripts have come to expect; a newer one starts with the same bytes.
const ATTR_SIZE: usize = 128;

type Dicts<'py> = Vec<Bound<'py, PyDict>>;

fn branches<'py>(py: Python<'py>, held: &Held) -> PyResult<(Dicts<'py>, Dicts<'py>)> {
    let names = |address| -> PyResult<[String; 2]> {
        let found = held.at(py, Some(address), |frame| {
            let symbol = frame.symbol.map(|symbol| format!("{}+{:#x}", symbol.name, symbol.offset));
            Some([symbol, frame.dso.map(|dso| String::from_utf8_lossy(dso).into())])
        })?;
        Ok(found.unwrap_or_default().map(|name| name.unwrap_or_else(|| "[unknown]".into())))
    };
    let letter = |set, letter| if set { letter } else { "-" };
    let (mut numbers, mut symbols) = (Vec::new(), Vec::new());
    for branch in held.branches().into_iter().flatten() {
        let ([from, from_dso], [to, to_dso]) = (names(branch.from_ip)?, names(branch.to_ip)?);
        numbers.push(dict!(py,
            "from": branch.from_ip,
            "to": branch.to_ip,
            "mispred": branch.mispred,
            "predicted": branch.predicted,
            "in_tx": branch.in_tx,
            "abort": branch.abort,
            "cycles": branch.cycles,
            "from_dsoname": from_dso,
            "to_dsoname": to_dso,
        ));
        symbols.push(dict!(py,
            "from": from,
            "to": to,
            "pred": if branch.mispred { "M" } else { letter(branch.predicted, "P") },
            "in_tx": letter(branch.in_tx, "X"),
            "abort": letter(branch.abort, "A"),
        ));
    }
    Ok((numbers, symbols))
}

/// A field, the delimiter if its names are flags, and the names.
type Table = (String, Option<String>, Vec<(u64, String)>);
type Layout = (String, String, Vec<String>, Vec<Table>);

/// A tracepoint's system, name, own fields and tables of names; None for any other event.
#[pyfunction]
fn _handler_format(evsel: &Evsel) -> PyResult<Option<Layout>> {
    let format = evsel.state()?.lock().spec.format.clone();
    Ok(format.map(|format| {
        let own = format.fields.iter().filter(|one| !one.common).map(|one| one.name.clone());
        let tables = format.tables().into_iter().map(|one| (one.field, one.delimiter, one.entries));
        (format.system.clone(), format.name.clone(), own.collect(), tables.collect())
    }))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_handler_arguments, module)?)?;
    module.add_function(wrap_pyfunction!(_handler_dictionary, module)?)?;
    module.add_function(wrap_pyfunction!(_handler_format, module)?)
}
