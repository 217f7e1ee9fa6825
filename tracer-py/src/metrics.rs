//! `perf.metrics` and `perf.parse_metrics`.

use ptrace_live::internal::count::metrics::{Definition, Metrics, Setting, plan};
use ptrace_live::internal::event::Catalog;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::convert::{dict_of, invalid, raise};
use crate::evlist::Evlist;
use crate::sequence::{ANY, CpuMap, ThreadMap, ids};

/// Every metric, as a dict with the keys of perf's pmu-events files.
///
/// A vendor's come from the folder that the variable PTRACE_LIVE_PMU_EVENTS names.
#[pyfunction]
pub fn metrics(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyDict>>> {
    let all = py.detach(|| Metrics::of(&Catalog::new())).map_err(raise)?;
    let describe = |metric: Definition| {
        let texts = [
            ("MetricName", Some(metric.name)),
            ("PMU", metric.pmu),
            ("MetricExpr", Some(metric.expression)),
            ("MetricThreshold", metric.threshold),
            ("ScaleUnit", metric.scale_unit),
            ("Compat", metric.compat),
            ("BriefDescription", metric.description),
            ("PublicDescription", metric.long_description),
        ];
        let dict = dict_of(py, texts)?;
        dict.set_item("MetricGroup", metric.groups)?;
        Ok(dict)
    };
    all.iter().cloned().map(describe).collect()
}

/// An evlist of the events that a list of metrics and metric groups needs.
///
/// `pmu` chooses one kind of core. A metric that needs an event that this machine lacks is left
/// out of evlist.metrics(). Raises OSError if a name is not known, or if no metric is left.
#[pyfunction]
#[pyo3(signature = (s, pmu=None, cpus=None, threads=None))]
pub fn parse_metrics(
    py: Python<'_>,
    s: String,
    pmu: Option<String>,
    cpus: Option<&Bound<'_, CpuMap>>,
    threads: Option<&Bound<'_, ThreadMap>>,
) -> PyResult<Evlist> {
    let (cpus, threads) = (ids(cpus)?, ids(threads)?);
    let setting = Setting {
        whole_cpus: threads.as_ref().is_none_or(|threads| threads.contains(&ANY)),
        cpus: cpus.iter().flatten().filter_map(|&it| it.try_into().ok()).collect(),
        pmu: pmu.filter(|pmu| pmu != "all"),
        thresholds: false,
    };
    let mut specs = Vec::new();
    let planned = py.detach(|| plan(&Catalog::new(), &[s], &setting, &mut specs));
    let mut list = Evlist::from_specs(specs, cpus, threads)?;
    let mut reasons = Vec::new();
    for metric in planned.map_err(|error| invalid(format!("{error:#}")))? {
        match metric.formula {
            Ok(formula) => list.formulas.push((metric.definition.name, formula)),
            Err(reason) => reasons.push(format!("metric {}: {reason}", metric.definition.name)),
        }
    }
    if list.formulas.is_empty() { Err(invalid(reasons.join("\n"))) } else { Ok(list) }
}
