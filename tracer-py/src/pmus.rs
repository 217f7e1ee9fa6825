//! `perf.pmus` and `perf.pmu`.

use std::sync::Arc;

use ptrace_live::internal::event::pmu::{self, Alias};
use ptrace_live::internal::event::{Catalog, generic};
use ptrace_live::internal::model::record::attr::kind;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyIterator, PyTuple};

use crate::convert::{dict_of, raise};

type Description = Vec<(&'static str, Option<String>)>;

/// An iterator over the PMUs of this machine.
#[pyfunction]
pub fn pmus(py: Python<'_>) -> PyResult<Bound<'_, PyIterator>> {
    let catalog = Arc::new(Catalog::new());
    let all: Vec<_> = py.detach(|| catalog.pmus()).map_err(raise)?.iter().collect();
    let wrap = |pmu: &&pmu::Pmu| Pmu { name: pmu.name.clone(), catalog: catalog.clone() };
    PyTuple::new(py, all.iter().map(wrap))?.try_iter()
}

/// A source of events.
#[pyclass(name = "pmu", module = "perf", frozen)]
pub struct Pmu {
    name: String,
    catalog: Arc<Catalog>,
}

fn encoded(pmu: &str, terms: &str, kind: &str) -> [(&'static str, Option<String>); 3] {
    [
        ("encoding_desc", Some(format!("{pmu}/{terms}/"))),
        ("str", Some(terms.into())),
        ("event_type_desc", Some(kind.into())),
    ]
}

fn describe(pmu: &pmu::Pmu, alias: &Alias) -> Description {
    let (bare, full) = (alias.name.clone(), format!("{}/{}/", pmu.name, alias.name));
    let (name, other) = match alias.description {
        Some(_) => (bare, None),
        None if pmu.is_core => (bare, Some(full)),
        None => (full, None),
    };
    let (scale, unit) = (alias.measure.scale, alias.measure.unit.as_deref());
    let scale_unit = (scale.is_some() || unit.is_some())
        .then(|| format!("{}{}", scale.unwrap_or(1.0), unit.unwrap_or_default()));
    let own = [
        ("name", Some(name)),
        ("alias", other),
        ("scale_unit", scale_unit),
        ("desc", alias.description.clone()),
        ("long_desc", alias.long_description.clone()),
        ("topic", alias.topic.clone()),
        ("deprecated", alias.deprecated.then(|| "deprecated".into())),
    ];
    [&own[..], &encoded(&pmu.name, &alias.terms, "Kernel PMU event")].concat()
}

impl Pmu {
    fn descriptions(&self) -> anyhow::Result<Vec<Description>> {
        let Some(pmu) = self.catalog.pmus()?.get(&self.name) else { return Ok(Vec::new()) };
        let tracepoint = |(system, name)| {
            let kind = Some("Tracepoint event".into());
            vec![("name", Some(format!("{system}:{name}"))), ("event_type_desc", kind)]
        };
        let software = |event: generic::Generic| {
            let alias = event.other_names.first().map(|&name| name.into());
            let terms = format!("config={:#x}", event.attr.config);
            let names = [("name", Some(event.name)), ("alias", alias)];
            [&names[..], &encoded(&pmu.name, &terms, "Software event")].concat()
        };
        Ok(match pmu.kind {
            // Whoever may not read tracefs can open no tracepoint either.
            kind::TRACEPOINT => {
                let all = self.catalog.tracefs().and_then(|tracefs| tracefs.matching("*", "*"));
                all.unwrap_or_default().into_iter().map(tracepoint).collect()
            }
            kind::SOFTWARE => generic::all()
                .into_iter()
                .filter(|it| it.attr.kind == pmu.kind)
                .map(software)
                .collect(),
            _ => pmu.aliases().iter().map(|alias| describe(pmu, alias)).collect(),
        })
    }
}

#[pymethods]
impl Pmu {
    /// Its name in sysfs, which is also its str.
    fn name(&self) -> &str {
        &self.name
    }

    /// Its events, each as a dict of str. parse_events takes the `name` of each.
    fn events<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let descriptions = py.detach(|| self.descriptions()).map_err(raise)?;
        descriptions.into_iter().map(|description| dict_of(py, description)).collect()
    }

    fn __str__(&self) -> &str {
        &self.name
    }

    fn __repr__(&self) -> String {
        format!("pmu({})", self.name)
    }
}
