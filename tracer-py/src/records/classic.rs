//! A sample in the shapes that handler-style scripts take. `perf._handlers` does the calling.

use ptrace_live::internal::model::itrace::Synthesized;
use ptrace_live::internal::model::record::attr::{self, kind, read, software};
use ptrace_live::internal::model::record::{Attr, Registers, UNKNOWN, misc};
use ptrace_live::internal::model::tracepoint::{Field, Role};
use ptrace_live::internal::resolve::SampleView;
use ptrace_live::internal::resolve::symbols::Frame;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyList, PyString, PyTuple};

use super::attributes::field;
use super::held::{Held, signed};
use super::sample::SampleEvent;
use crate::convert::{hex, text};
use crate::deltas::Delta;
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
struct OwnedFrame {
    ip: u64,
    /// Its name, then start, end, offset and binding.
    symbol: Option<(Py<PyString>, [u64; 4])>,
    dso: Option<Py<PyString>>,
    map: Option<(u64, u64)>,
}

impl OwnedFrame {
    fn of(py: Python<'_>, frame: &Frame<'_>) -> Self {
        // As in perf, a symbol of a program's binary is bounded by offsets in that file.
        let is_file = |path: &[u8]| frame.mode == misc::USER && frame.dso == Some(path);
        let file = frame.map.filter(|map| is_file(&map.path));
        let base = file.map_or(0, |map| match &*map.path {
            b"[vdso]" => map.start,
            _ => map.start.wrapping_sub(map.pgoff),
        });
        let symbol = frame.symbol.map(|symbol| {
            let [start, end] = [symbol.start, symbol.end].map(|bound| bound.wrapping_sub(base));
            (text(py, symbol.name.as_bytes()), [start, end, symbol.offset, symbol.binding.into()])
        });
        let map = frame.map.map(|map| (map.start, map.end));
        Self { ip: frame.ip, symbol, dso: frame.dso.map(|dso| text(py, dso)), map }
    }
}

type FrameAndBuildId = (OwnedFrame, String);

fn with_build_id(py: Python<'_>, frame: &Frame<'_>) -> FrameAndBuildId {
    (OwnedFrame::of(py, frame), frame.build_id.map(hex).unwrap_or_default())
}

/// Adds `dso`, `symbol` and the keys that go with them, each with `prefix`.
fn add_names(
    dict: &Bound<'_, PyDict>,
    prefix: &str,
    found: Option<FrameAndBuildId>,
) -> PyResult<()> {
    let Some((OwnedFrame { symbol, dso: Some(dso), map, .. }, build_id)) = found else {
        return Ok(());
    };
    let (key, (start, end)) = (|name| [prefix, name].concat(), map.unzip());
    dict.set_item(key("dso"), dso)?;
    dict.set_item(key("dso_bid"), build_id)?;
    dict.set_item(key("dso_map_start"), start)?;
    dict.set_item(key("dso_map_end"), end)?;
    if let Some((name, [_, _, offset, _])) = symbol {
        dict.set_item(key("symbol"), name)?;
        dict.set_item(key("symoff"), offset)?;
    }
    Ok(())
}

/// Whether perf names the `addr` of such samples: it does for page faults and single branches.
fn names_its_addr(attr: &Attr) -> bool {
    const BRANCHES: u64 = 4;
    attr.samples(attr::sample::ADDR)
        && match attr.kind {
            kind::SOFTWARE => software::PAGE_FAULTS.contains(&attr.config),
            kind::HARDWARE => attr.config == BRANCHES && attr.sample_period == 1,
            _ => false,
        }
}

/// Adds what was read with the sample. As in perf, the keys follow `read_format` even if nothing was.
fn add_counts(numbers: &Bound<'_, PyDict>, held: &Held, format: u64) -> PyResult<()> {
    let (py, counts) = (numbers.py(), held.sample().rest().read);
    let times = counts.as_ref().map_or((None, None), |counts| (counts.enabled, counts.running));
    for (bit, key, time) in [
        (read::TIME_ENABLED, "time_enabled", times.0),
        (read::TIME_RUNNING, "time_running", times.1),
    ] {
        if format & bit != 0 {
            numbers.set_item(key, time.unwrap_or(0))?;
        }
    }
    let length = if format & read::LOST == 0 { 2 } else { 3 };
    let tuple = |words: [u64; 3]| PyTuple::new(py, &words[..length]);
    let values: PyResult<Vec<_>> = match counts {
        Some(counts) => (counts.iter())
            .map(|one| tuple([one.id.unwrap_or(0), one.value, one.lost.unwrap_or(0)]))
            .collect(),
        None => (format & read::GROUP == 0).then(|| tuple([0; 3])).into_iter().collect(),
    };
    numbers.set_item(pyo3::intern!(py, "values"), values?)
}

fn callchain<'py>(py: Python<'py>, held: &Held) -> PyResult<Bound<'py, PyList>> {
    let list = PyList::empty(py);
    for frame in held.frames(py, |frame| OwnedFrame::of(py, frame))?.into_iter().flatten() {
        let item = dict!(py, "ip": frame.ip);
        if let Some((name, [start, end, offset, binding])) = frame.symbol {
            let symbol = dict!(py, "start": start, "end": end, "binding": binding, "name": name);
            item.update(dict!(py, "sym": symbol, "sym_off": offset).as_mapping())?;
        }
        if let Some(dso) = frame.dso {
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
    let (sample, tracepoint) = (held.sample(), held.sample().tracepoint());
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
    for (_, one) in held.plan.fields().filter(|(_, one)| is_argument(one)) {
        let value = tracepoint.map(|(format, raw)| field(py, format, one, raw));
        arguments.push(value.transpose()?.flatten().into_bound_py_any(py)?);
    }
    PyTuple::new(py, arguments)
}

/// The dictionary of `process_event`, less its strings of registers, flags and the data source, and
/// with `registers`: (mask, values) or None, at the interrupt and in user space.
///
/// With `delta`, it is that of a counter which the sample has read.
#[pyfunction]
#[pyo3(signature = (sample, delta=None))]
fn _handler_dictionary<'py>(
    sample: &Bound<'py, SampleEvent>,
    delta: Option<Delta>,
) -> PyResult<Bound<'py, PyDict>> {
    let (py, held) = (sample.py(), SampleEvent::held(sample)?);
    let header = held.context.as_ref().map(|context| &context.header);
    let counter = delta.and_then(|(index, _)| header?.events.get(index));
    let (event, sample) = (counter.unwrap_or(&held.plan.event), held.sample());
    let rest = sample.rest();
    let decoded = Synthesized::of(&sample);
    let attr = match header.filter(|_| decoded.is_some()) {
        Some(header) => Synthesized::perfs_attr(&sample, header),
        None => event.attr.clone(),
    };
    let numbers = dict!(py,
        "pid": signed(sample.pid()),
        "tid": signed(sample.tid()),
        "cpu": sample.cpu().unwrap_or(UNKNOWN),
        "ip": sample.ip().unwrap_or(0),
        "time": sample.time().unwrap_or(u64::MAX),
        "period": delta.map(|(_, added)| added).or(sample.period()).unwrap_or(event.attr.sample_period),
        "phys_addr": rest.phys_addr.unwrap_or(0),
        "addr": sample.addr().unwrap_or(0),
        "weight": rest.weight.unwrap_or(0),
        "transaction": rest.transaction.unwrap_or(0),
        "datasrc": rest.data_src.or(decoded.map(|_| 0)),
        "cpumode": sample.mode(),
    );
    add_counts(&numbers, &held, attr.read_format)?;
    if let Some((pid, vcpu)) = held.guest() {
        numbers.update(dict!(py, "machine_pid": pid, "vcpu": signed(vcpu)).as_mapping())?;
    }
    if names_its_addr(&attr) {
        numbers.set_item(pyo3::intern!(py, "addr_correlates_sym"), true)?;
        let frame = |mut it: SampleView<'_>| Some(with_build_id(py, &it.frame_at(sample.addr()?)?));
        add_names(&numbers, "addr_", held.resolve(py, frame)?)?;
    }
    if let Some(decoded) = decoded.filter(|decoded| decoded.flags != 0) {
        numbers.set_item(pyo3::intern!(py, "flags"), decoded.flags)?;
    }
    let registers = |registers: Option<Registers<'_>>| {
        registers.map(|all| (all.mask, all.values.iter().collect::<Vec<_>>()))
    };
    let (brstack, brstacksym) = branches(py, &held)?;
    let size = attr.smallest_size().max(ATTR_SIZE);
    let all = dict!(py,
        "ev_name": &event.name,
        "attr": PyBytes::new(py, &attr.to_bytes(size)[..size]),
        "sample": numbers,
        "raw_buf": PyBytes::new(py, held.raw()),
        "comm": comm(py, &held),
        "callchain": callchain(py, &held)?,
        "brstack": brstack,
        "brstacksym": brstacksym,
        "registers": (registers(rest.intr_regs), registers(rest.user_regs)),
    );
    add_names(&all, "", held.resolve(py, |mut it| Some(with_build_id(py, &it.frame()?)))?)?;
    Ok(all)
}

/// The size of the attr that scripts have come to expect; a newer one starts with the same bytes.
const ATTR_SIZE: usize = 128;

type Dicts<'py> = Vec<Bound<'py, PyDict>>;

fn branches<'py>(py: Python<'py>, held: &Held) -> PyResult<(Dicts<'py>, Dicts<'py>)> {
    let names = |address| -> PyResult<[String; 2]> {
        let found = held.resolve(py, |mut sample| {
            let frame = sample.frame_at(address)?;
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
/// Handlers have fixed parameters, so what only we record of a system call is not among them.
fn is_argument(field: &Field) -> bool {
    !field.common && !matches!(field.role, Role::Struct | Role::Descriptor | Role::Presence)
}

type Table = (String, Option<String>, Vec<(u64, String)>);
type Layout = (String, String, Vec<String>, Vec<Table>);

/// A tracepoint's system, name, own fields and tables of names; None for any other event.
#[pyfunction]
fn _handler_format(evsel: &Evsel) -> PyResult<Option<Layout>> {
    let format = evsel.state()?.lock().spec.format.clone();
    Ok(format.map(|format| {
        let own = format.fields.iter().filter(|one| is_argument(one)).map(|one| one.name.clone());
        let tables = format.tables().into_iter().map(|one| (one.field, one.delimiter, one.entries));
        (format.system.clone(), format.name.clone(), own.collect(), tables.collect())
    }))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(_handler_arguments, module)?)?;
    module.add_function(wrap_pyfunction!(_handler_dictionary, module)?)?;
    module.add_function(wrap_pyfunction!(_handler_format, module)?)
}
