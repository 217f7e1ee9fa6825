//! How a sample's attributes are found: a table for each event, made once.

use std::sync::Arc;

use ptrace_live::internal::model::record::Event;
use ptrace_live::internal::model::tracepoint::{Field, Format, Role, Value};
use ptrace_live::internal::session::evlist::SharedEvsel;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict, PyList, PyString};
use rustc_hash::FxHashMap;

use crate::convert::text;
use crate::evsel::Evsel;

/// An attribute that is read without a descriptor: a tracepoint's field, or one that most scripts
/// want for every sample.
#[derive(Clone, Copy)]
pub enum AttributeSlot {
    Field(usize),
    SamplePid,
    SampleTid,
    SampleTime,
    SampleCpu,
    SampleIp,
    Evsel,
    Pid,
    Tid,
    Time,
    Cpu,
    Event,
}

const BUILT_IN: [(&str, AttributeSlot); 11] = [
    ("sample_pid", AttributeSlot::SamplePid),
    ("sample_tid", AttributeSlot::SampleTid),
    ("sample_time", AttributeSlot::SampleTime),
    ("sample_cpu", AttributeSlot::SampleCpu),
    ("sample_ip", AttributeSlot::SampleIp),
    ("evsel", AttributeSlot::Evsel),
    ("pid", AttributeSlot::Pid),
    ("tid", AttributeSlot::Tid),
    ("time", AttributeSlot::Time),
    ("cpu", AttributeSlot::Cpu),
    ("event", AttributeSlot::Event),
];

pub struct AttributeTable {
    pub event: Arc<Event>,
    pub evsel: Py<Evsel>,
    pub name: Py<PyString>,
    /// The names of the fields that users see.
    pub visible: Vec<Py<PyString>>,
    /// By the address of an interned name, which is what a script's `sample.name` passes.
    slots: FxHashMap<usize, AttributeSlot>,
    /// Keeps those addresses in use. The fields' names come first, in the format's order.
    names: Vec<Py<PyString>>,
    /// The place of each field, for a name that was made at run time.
    places: Py<PyDict>,
}

impl AttributeTable {
    pub fn new(py: Python<'_>, event: Arc<Event>, state: SharedEvsel) -> PyResult<Arc<Self>> {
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
        let name = PyString::new(py, &event.name).unbind();
        let visible = event.format.iter().flat_map(|format| format.visible_fields());
        let visible = visible.map(|field| PyString::intern(py, &field.name).unbind()).collect();
        Ok(Arc::new(Self { event, evsel, name, visible, slots, names, places: places.unbind() }))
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

/// A field as an attribute, or `None` if it is not within the record. Printable text that ends in a
/// NUL is a str, and any other array a bytearray.
#[inline]
pub fn field<'py>(
    py: Python<'py>,
    format: &Format,
    field: &Field,
    raw: &[u8],
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(value) = field.value(raw, format.target) else { return Ok(None) };
    if matches!(value, Value::Text(_) | Value::List(_)) {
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

/// Text is always a str, and numbers are a list.
#[inline]
pub fn convert<'py>(py: Python<'py>, value: Value<'_>) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Signed(number) => number.into_bound_py_any(py),
        Value::Unsigned(number) | Value::Pointer(number) => number.into_bound_py_any(py),
        Value::Text(bytes) => text(py, bytes).into_bound_py_any(py),
        Value::List(items) => {
            let items: Vec<_> = items.map(|item| convert(py, item)).collect::<PyResult<_>>()?;
            PyList::new(py, items).map(Bound::into_any)
        }
        other => unreachable!("{other:?} has no form in Python"),
    }
}
