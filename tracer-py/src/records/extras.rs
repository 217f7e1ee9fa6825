//! A sample's `extras`.

use std::collections::BTreeMap;

use ptrace_live::internal::model::record::Registers;
use ptrace_live::internal::resolve::extras::{self, Scalar, Visitor};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::held::Held;

pub fn of<'py>(py: Python<'py>, held: &Held) -> PyResult<Bound<'py, PyDict>> {
    let events = held.context.as_ref().map_or(&[][..], |context| &context.header.events);
    let mut dict = Dict(Ok(PyDict::new(py)), py);
    extras::visit(&held.sample(), events, &mut dict);
    dict.0
}

/// A dictionary of the values that are known, or the first error in making it.
struct Dict<'py>(PyResult<Bound<'py, PyDict>>, Python<'py>);

impl<'py> Dict<'py> {
    fn set(&mut self, name: &str, value: PyResult<Option<impl IntoPyObject<'py>>>) {
        let Ok(dict) = &self.0 else { return };
        if let Err(error) = value.and_then(|it| it.map_or(Ok(()), |it| dict.set_item(name, it))) {
            self.0 = Err(error);
        }
    }
}

impl Visitor for Dict<'_> {
    fn scalar(&mut self, name: &'static str, value: Scalar<'_>) {
        match value {
            Scalar::Number(number) | Scalar::Address(number) => self.set(name, Ok(number)),
            Scalar::Flag(flag) => self.set(name, Ok(flag)),
            Scalar::Text(text) => self.set(name, Ok(text.map(String::from_utf8_lossy))),
        }
    }

    fn list<'a, T, const N: usize>(
        &mut self,
        name: &'static str,
        items: Option<impl Iterator<Item = T>>,
        members: impl Fn(T) -> [(&'static str, Scalar<'a>); N],
    ) {
        let object = |item| {
            let mut dict = Dict(Ok(PyDict::new(self.1)), self.1);
            members(item).into_iter().for_each(|(name, value)| dict.scalar(name, value));
            dict.0
        };
        let list = items.map(|items| items.map(object).collect::<PyResult<Vec<_>>>());
        self.set(name, list.transpose());
    }

    fn registers(&mut self, name: &'static str, _: u64, registers: Option<Registers<'_>>) {
        self.set(name, Ok(registers.map(|all| all.iter().collect::<BTreeMap<_, _>>())));
    }
}
