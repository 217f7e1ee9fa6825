//! The lines of `stat`. `docs/counters.md` specifies them.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::Serialize;
use serde_json::Number;

use super::Interval;
use crate::count::metrics::{Formula, Input, Metric};
use crate::event::EventSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[default]
    Ok,
    /// This machine cannot count the event, or one that the metric needs.
    Unsupported,
    /// The event, or one that the metric needs, got no time on its PMU.
    NotCounted,
    /// The metric divides by zero.
    Undefined,
}

/// A count or a metric. What is not known is left out.
#[derive(Debug, Default, Serialize)]
pub struct Line<'a> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pmu: Option<&'a str>,
    time: u64,
    duration: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<u32>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    over_threshold: Option<bool>,
}

/// Puts commas between the thousands of a number's whole part.
fn with_commas(number: &Number) -> String {
    let text = match number.as_f64().filter(|_| number.is_f64()) {
        Some(value) => format!("{value:.3}"),
        None => number.to_string(),
    };
    let (sign, whole) = (usize::from(text.starts_with('-')), text.find('.').unwrap_or(text.len()));
    let mut text = text;
    (sign + 1..whole).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    text
}

impl Line<'_> {
    /// A row of the table, without its time.
    pub fn to_text(&self) -> String {
        let value = match (&self.value, self.status) {
            (Some(value), _) => with_commas(value),
            (None, Status::Unsupported) => "<unsupported>".into(),
            (None, Status::Undefined) => "<undefined>".into(),
            (None, _) => "<not counted>".into(),
        };
        let mut text = self.cpu.map(|cpu| format!("CPU{cpu:<4} ")).unwrap_or_default();
        let unit = self.unit.filter(|_| self.value.is_some()).unwrap_or_default();
        let _ = write!(text, "{value:>20} {unit:<14} {}", self.title());
        text.extend(self.pmu.map(|pmu| format!(" [{pmu}]")));
        if let (Some(enabled), Some(running @ 1..)) = (self.enabled, self.running)
            && running < enabled
        {
            let share = 100.0 * running as f64 / enabled as f64;
            let _ = write!(text, "  (estimated from {share:.1}% of the time)");
        }
        text.extend(self.over_threshold.filter(|&over| over).map(|_| "  (over its threshold)"));
        text
    }

    pub fn title(&self) -> &str {
        self.event.or(self.name).unwrap_or_default()
    }
}

/// For below a table: each reason why something is unsupported, after the names that it is for.
pub fn reasons(lines: &[Line<'_>]) -> Vec<String> {
    let mut names: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (reason, line) in lines.iter().filter_map(|line| Some((line.reason?, line))) {
        names.entry(reason).or_default().push(line.title());
    }
    names.into_iter().map(|(reason, names)| format!("{}: {reason}", names.join(", "))).collect()
}

/// The events whose sum is one line.
struct Row {
    name: String,
    events: Vec<usize>,
}

/// Makes the lines for a list of events and the metrics that were planned on it.
pub struct Report {
    pub specs: Vec<EventSpec>,
    rows: Vec<Row>,
    metrics: Vec<Metric>,
}

impl Report {
    /// The first `asked` events are the user's. The others are there for the metrics, and get one
    /// line however many groups hold them. With `merge`, the instances of a PMU are added up.
    pub fn new(specs: Vec<EventSpec>, asked: usize, metrics: Vec<Metric>, merge: bool) -> Self {
        let mut rows: Vec<Row> = Vec::new();
        for (at, spec) in specs.iter().enumerate() {
            if at >= asked && specs[..at].iter().any(|earlier| earlier.counts_as(spec)) {
                continue;
            }
            let family = spec.family.as_ref().filter(|_| merge);
            let has_room = |row: &&mut Row| {
                Some(&row.name) == family && row.events.iter().all(|&it| specs[it].pmu != spec.pmu)
            };
            match rows.iter_mut().find(has_room) {
                Some(row) => row.events.push(at),
                None => {
                    rows.push(Row { name: family.unwrap_or(&spec.name).clone(), events: vec![at] })
                }
            }
        }
        Self { specs, rows, metrics }
    }

    /// The counts, then the metrics. What is unsupported has one line, not one for each CPU.
    pub fn lines<'a>(&'a self, interval: &'a Interval, time: u64, per_cpu: bool) -> Vec<Line<'a>> {
        let cpus =
            if per_cpu { interval.cpus().into_iter().map(Some).collect() } else { Vec::new() };
        let base =
            || Line { time, duration: interval.duration.as_nanos() as u64, ..Line::default() };
        let refusal = |event: usize| interval.events[event].as_ref().err().map(String::as_str);
        let mut lines = Vec::new();
        let mut add = |head: &dyn Fn() -> Line<'a>,
                       reason: Option<&'a str>,
                       fill: &dyn Fn(Line<'a>) -> Option<Line<'a>>| {
            if reason.is_some() {
                return lines.push(Line { status: Status::Unsupported, reason, ..head() });
            }
            let before = lines.len();
            lines.extend(cpus.iter().filter_map(|&cpu| fill(Line { cpu, ..head() })));
            if lines.len() == before {
                lines.push(fill(head()).unwrap_or(Line { status: Status::NotCounted, ..head() }));
            }
        };
        for row in &self.rows {
            let head = || Line { r#type: "count", event: Some(&row.name), ..base() };
            let reason = row.events.iter().find_map(|&event| refusal(event));
            add(&head, reason, &|line| self.count(row, interval, line));
        }
        for metric in &self.metrics {
            let (name, pmu) = (&metric.definition.name, metric.definition.pmu.as_deref());
            let head = || Line { r#type: "metric", name: Some(name), pmu, ..base() };
            let reason = match &metric.formula {
                Ok(formula) => formula.events().find_map(refusal),
                Err(reason) => Some(reason.as_str()),
            };
            add(&head, reason, &|line| evaluate(metric, interval, line));
        }
        lines
    }

    /// `None` if the row has nothing on the line's CPU.
    fn count<'a>(&'a self, row: &Row, interval: &Interval, line: Line<'a>) -> Option<Line<'a>> {
        let spec = &self.specs[row.events[0]];
        let line = Line { unit: spec.measure.unit.as_deref(), ..line };
        if let Some(tool) = spec.tool {
            let time = interval.time(tool, None).filter(|_| line.cpu.is_none())?.as_nanos() as u64;
            let wall = Some(line.duration);
            return Some(Line { value: Some(time.into()), enabled: wall, running: wall, ..line });
        }
        let count = interval.sum(&row.events, line.cpu)?;
        let line = Line { enabled: Some(count.enabled), running: Some(count.running), ..line };
        let Some(value) = count.value() else {
            return Some(Line { status: Status::NotCounted, ..line });
        };
        let scale = spec.measure.scale.filter(|&scale| scale != 1.0);
        Some(Line {
            value: scale.map_or(Some(value.into()), |scale| Number::from_f64(value as f64 * scale)),
            raw: (scale.is_some() || count.is_estimate()).then_some(count.raw),
            ..line
        })
    }
}

/// `None` if one of its events is not open on the line's CPU.
fn evaluate<'a>(metric: &'a Metric, interval: &Interval, line: Line<'a>) -> Option<Line<'a>> {
    let compute = |formula: &Formula| {
        let (mut absent, mut uncounted) = (false, false);
        let value = formula.evaluate(|input| {
            let value = match input {
                Input::Time(tool) => {
                    interval.time(*tool, line.cpu).map(|it| Some(it.as_secs_f64()))
                }
                Input::Events(events) => {
                    interval.sum(events, line.cpu).map(|count| count.value().map(|it| it as f64))
                }
            };
            (absent, uncounted) = (absent || value.is_none(), uncounted || value == Some(None));
            value.flatten()
        });
        (!absent).then_some((value, uncounted))
    };
    let (scale, unit) = metric.definition.scale_and_unit();
    let (value, uncounted) = compute(metric.formula.as_ref().ok()?)?;
    let Some(value) = value.and_then(|value| Number::from_f64(value * scale)) else {
        return Some(Line {
            status: if uncounted { Status::NotCounted } else { Status::Undefined },
            ..line
        });
    };
    let over = metric.threshold.as_ref().and_then(|threshold| compute(threshold)?.0);
    let over_threshold = over.map(|over| over != 0.0);
    Some(Line { value: Some(value), unit: Some(unit), over_threshold, ..line })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::count::counters::Reading;

    #[test]
    fn thousands() {
        assert_eq!(with_commas(&1_234_567.into()), "1,234,567");
        assert_eq!(with_commas(&999.into()), "999");
        assert_eq!(with_commas(&Number::from_f64(-123_456.5).unwrap()), "-123,456.500");
    }

    #[test]
    fn a_multiplexed_count_says_what_was_really_counted() {
        let spec = |name: &str| EventSpec { name: name.into(), ..EventSpec::default() };
        let report = Report::new(vec![spec("some"), spec("never")], 2, Vec::new(), true);
        let ran = |value, running| {
            let reading = Reading { value, enabled: 1000, running, ..Reading::default() };
            Ok(vec![(None, Some(reading).into())])
        };
        let events = vec![ran(30, 250), ran(0, 0)];
        let interval = Interval {
            duration: Duration::from_nanos(9),
            events,
            cpu_times: None,
            gaps: Vec::new(),
        };
        let lines = report.lines(&interval, 5, false);
        let expected = json!([
            {"type": "count", "event": "some", "time": 5, "duration": 9, "status": "ok",
             "value": 120, "raw": 30, "enabled": 1000, "running": 250},
            {"type": "count", "event": "never", "time": 5, "duration": 9, "status": "not_counted",
             "enabled": 1000, "running": 0},
        ]);
        assert_eq!(json!(lines), expected);
        assert!(lines[0].to_text().ends_with("some  (estimated from 25.0% of the time)"));
    }
}
