//! How a sample's attributes are found: a plan for each event, made once.

use std::sync::Arc;

use ptrace_live::model::record::{Event, UNKNOWN};
use ptrace_live::model::tracepoint::{Field, Format, Role, Value};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PyString};
use rustc_hash::FxHashMap;

use super::{Held, signed};
use crate::convert::text;
use crate::evsel::Evsel;
use crate::opened::Shared;

/// An attribute that is read without a descriptor: a tracepoint's field, or one that most scripts
/// want for every sample.
#[derive(Clone, Copy)]
pub enum AttributeSlot {
    Field(usize),
    Pid,
    Tid,
    Time,
    Cpu,
    Ip,
    Evsel,
}

const BUILT_IN: [(&str, AttributeSlot); 6] = [
    ("sample_pid", AttributeSlot::Pid),
    ("sample_tid", AttributeSlot::Tid),
    ("sample_time", AttributeSlot::Time),
    ("sample_cpu", AttributeSlot::Cpu),
    ("sample_ip", AttributeSlot::Ip),
    ("evsel", AttributeSlot::Evsel),
];

pub struct AttributeTable {
    pub event: Arc<Event>,
    pub evsel: Py<Evsel>,
    /// By the address of an interned name, which is what a script's `sample.name` passes.
    slots: FxHashMap<usize, AttributeSlot>,
    /// Keeps those addresses in use. The fields' names come first, in the format's order.
    names: Vec<Py<PyString>>,
    /// The place of each field, for a name that was made at run time.
    places: Py<PyDict>,
}

impl AttributeTable {
    pub fn new(py: Python<'_>, event: Arc<Event>, state: Shared) -> PyResult<Arc<Self>> {
        let fields = event.format.iter().flat_map(|format| &format.fields).enumerate();
        let fields =
            fields.map(|(place, field)| (field.name.as_str(), AttributeSlot::Field(place)));
        let (mut slots, mut names, places) = (FxHashMap::default(), Vec::new(), PyDict::new(py));
        for (name, slot) in fields.chain(BUILT_IN) {
            let name = PyString::intern(py, name);
            if let AttributeSlot::Field(place) = *slots.entry(name.as_ptr().addr()).or_insert(slot)
            {
                places.set_item(&name, place)?;
            }
            names.push(name.unbind());
        }
        let evsel = Py::new(py, Evsel::of(state))?;
        Ok(Arc::new(Self { event, evsel, slots, names, places: places.unbind() }))
    }

    #[inline]
    pub fn slot(&self, name: &Bound<'_, PyAny>) -> PyResult<Option<AttributeSlot>> {
        if let Some(slot) = self.slots.get(&name.as_ptr().addr()) {
            return Ok(Some(*slot));
        }
        let place = self.places.bind(name.py()).get_item(name)?;
        place.map(|place| place.extract().map(AttributeSlot::Field)).transpose()
    }

    /// Each field, with its name.
    pub fn fields(&self) -> impl Iterator<Item = (&Py<PyString>, &Field)> {
        self.names.iter().zip(self.event.format.iter().flat_map(|format| &format.fields))
    }
}

impl Held {
    /// `None` for a field that is not within the record.
    #[inline]
    pub fn attribute<'py>(
        &self,
        py: Python<'py>,
        slot: AttributeSlot,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let sample = self.sample();
        match slot {
            AttributeSlot::Pid => signed(sample.pid()).into_bound_py_any(py),
            AttributeSlot::Tid => signed(sample.tid()).into_bound_py_any(py),
            AttributeSlot::Time => sample.time().unwrap_or(u64::MAX).into_bound_py_any(py),
            AttributeSlot::Cpu => sample.cpu().unwrap_or(UNKNOWN).into_bound_py_any(py),
            AttributeSlot::Ip => sample.ip().unwrap_or(0).into_bound_py_any(py),
            AttributeSlot::Evsel => Ok(self.plan.evsel.bind(py).clone().into_any()),
            AttributeSlot::Field(place) => {
                let Some((format, raw)) = self.tracepoint() else { return Ok(None) };
                return field(py, format, &format.fields[place], raw, Style::Attribute);
            }
        }
        .map(Some)
    }

    /// The sample's raw data, with its layout.
    #[inline]
    pub fn tracepoint(&self) -> Option<(&Format, &[u8])> {
        self.plan.event.format.as_deref().zip(self.sample().raw())
    }
}

/// What arrays become.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Printable text that ends in a NUL is a str, and all else a bytearray.
    Attribute,
    /// Text is always a str, and numbers are a list.
    Json,
}

/// A field's value, or `None` if it is not within the record.
#[inline]
pub fn field<'py>(
    py: Python<'py>,
    format: &Format,
    field: &Field,
    raw: &[u8],
    style: Style,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(value) = field.value(raw, format.target) else { return Ok(None) };
    if style == Style::Attribute && matches!(value, Value::Text(_) | Value::List(_)) {
        let Some(bytes) = field.bytes(raw, format.target) else { return Ok(None) };
        let is_ended = match field.role {
            Role::Buffer => bytes.ends_with(&[0]),
            _ => bytes.is_empty() || bytes.contains(&0),
        };
        if !matches!(value, Value::Text(text) if is_ended && is_printable(text)) {
            return Ok(Some(PyByteArray::new(py, bytes).into_any()));
        }
    }
    convert(py, value).map(Some)
}

fn is_printable(bytes: &[u8]) -> bool {
    str::from_utf8(bytes)
        .is_ok_and(|text| text.chars().all(|c| !c.is_control() || c.is_whitespace()))
}

#[inline]
fn convert<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Signed(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) | Value::Pointer(number) => number.into_bound_py_any(py),
        Value::Text(bytes) => text(py, bytes).into_bound_py_any(py),
        Value::List(items) => {
            let items: Vec<_> = items.map(|item| convert(py, item)).collect::<PyResult<_>>()?;
            PyList::new(py, items).map(Bound::into_any)
        }
    }
}
