//! `perf.metrics`, `perf.parse_metrics` and `evlist.compute_metric`.

use ptrace_live::internal::count::counters::{Count, Reading};
use ptrace_live::internal::count::metrics::{Definition, Formula, Input, Metrics, Setting, plan};
use ptrace_live::internal::event::{Catalog, Tool};
use pyo3::exceptions::{PyOSError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxHashMap;

use super::dict_of;
use super::values::{peek, place_of};
use crate::convert::raise;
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
    let invalid = |message: String| PyOSError::new_err((libc::EINVAL, message));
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

/// `None` if the formula needs an event that is not on this CPU and thread.
fn evaluate(list: &Evlist, formula: &Formula, cpu: i32, tid: i32) -> PyResult<Option<f64>> {
    let (mut counts, mut wall_time) = (FxHashMap::default(), None);
    for event in formula.events() {
        let state = list.events[event].lock();
        if counts.contains_key(&event)
            || !state.cpus.contains(&cpu)
            || !state.threads.contains(&tid)
        {
            continue;
        }
        let open = &state.descriptors[place_of(&state, cpu, tid)?];
        let (_, added) = peek(&state, open)?;
        // Such a counter is also "enabled" while its thread runs elsewhere, so it cannot be scaled.
        let enabled = if cpu != ANY && tid != ANY { added.running } else { added.enabled };
        counts.insert(event, Count::from(Some(Reading { enabled, ..added })));
        wall_time.get_or_insert(open.baseline.wall_time());
    }
    let mut is_here = true;
    let value = formula.evaluate(|input| match input {
        Input::Time(Tool::Duration) => Some(wall_time?.as_secs_f64()),
        Input::Time(Tool::User | Tool::System) => None,
        Input::Events(events) => {
            let here = events.iter().filter_map(|event| counts.get(event).copied());
            let sum = here.reduce(|sum, count| sum + count);
            is_here &= sum.is_some();
            Some(sum?.value()? as f64)
        }
    });
    Ok(is_here.then_some(value.unwrap_or(0.0)))
}

pub fn compute(list: &Evlist, metric: &str, cpu: i32, tid: i32) -> PyResult<f64> {
    // Each kind of core may have its own metric of that name.
    for (_, formula) in list.formulas.iter().filter(|(name, _)| name.eq_ignore_ascii_case(metric)) {
        if let Some(value) = evaluate(list, formula, cpu, tid)? {
            return Ok(value);
        }
    }
    let message = format!("Unknown metric '{metric}' for CPU '{cpu}' and thread '{tid}'");
    Err(PyTypeError::new_err(message))
}
