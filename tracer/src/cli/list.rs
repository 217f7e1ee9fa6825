//! `ptrace-live list`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::count::metrics::{self, Definition, Metrics, Setting};
use crate::event::listing::{self, Pattern, known};
use crate::event::pmu::Sources;
use crate::event::{Catalog, is_probe};
use crate::note;
use crate::query::pair::Preset;
use crate::sink::print::Style;

#[derive(clap::Args)]
pub struct VendorArgs {
    /// A folder of vendors' events and metrics in perf's pmu-events format [env: PTRACE_LIVE_PMU_EVENTS]
    #[arg(long, value_name = "FOLDER")]
    pmu_events: Option<PathBuf>,
}

impl VendorArgs {
    pub fn catalog(&self) -> Catalog {
        let mut sources = Sources::from_environment();
        sources.vendor_folder = self.pmu_events.clone().or(sources.vendor_folder);
        Catalog::with_sources(sources)
    }
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// A part of a name, a glob, or one of: software, hardware, cache, tool, span, pmu, metric, tracepoint;
    /// or probes, as in 'uprobe:PATH:*', 'usdt:PATH:*' or 'kprobe:vfs_*'
    #[arg(conflicts_with_all = ["event", "metrics"])]
    pattern: Option<String>,
    /// Instead, show what these events ask of the kernel
    #[arg(short, long)]
    event: Vec<String>,
    /// Instead, show the events that `stat` opens for these metrics
    #[arg(short = 'M', long, value_name = "METRIC,...")]
    metrics: Vec<String>,
    /// JSON lines, or text
    #[arg(long, value_enum, default_value_t)]
    format: Style,
    #[command(flatten)]
    vendor: VendorArgs,
}

fn metric_line(metric: &Definition, problem: Option<String>) -> Value {
    let (scale, unit) = metric.scale_and_unit();
    known(json!({
        "type": "metric", "name": metric.name, "groups": metric.groups, "pmu": metric.pmu,
        "expression": metric.expression, "threshold": metric.threshold, "scale": scale, "unit": unit,
        "description": metric.description, "long_description": metric.long_description,
        "problem": problem,
    }))
}

fn metric_lines(catalog: &Catalog, pattern: &Pattern) -> Result<Vec<Value>> {
    let metrics = Metrics::of(catalog)?;
    let wanted = metrics.iter().filter(|metric| pattern.matches("metric", metric.names()));
    let problem = |metric: &Definition| metric.check_syntax().err().map(|it| format!("{it:#}"));
    Ok(wanted.map(|metric| metric_line(metric, problem(metric))).collect())
}

fn encodings(args: &ListArgs, catalog: &Catalog) -> Result<Vec<Value>> {
    let lists = args.event.iter().map(|list| catalog.parse_counters(list));
    let mut specs = lists.collect::<Result<Vec<_>>>()?.concat();
    let setting = Setting { whole_cpus: true, thresholds: true, ..Setting::default() };
    let planned = metrics::plan(catalog, &args.metrics, &setting, &mut specs)?;
    let planned = planned.into_iter().map(|it| metric_line(&it.definition, it.formula.err()));
    Ok(specs.iter().map(listing::encoding).chain(planned).collect())
}

fn matching(text: &str, catalog: &Catalog) -> Result<Vec<Value>> {
    if is_probe(text) {
        return listing::probes(catalog, text);
    }
    let pattern = Pattern::new(text);
    let mut lines = listing::generic_events(catalog, &pattern)?;
    let spans = Preset::ALL.into_iter().filter(|it| pattern.matches("span", [it.name()]));
    lines.extend(spans.map(|it| json!({"type": "event", "name": it.name(), "kind": "span", "description": it.description()})));
    lines.extend(listing::pmus(catalog, &pattern)?);
    lines.extend(metric_lines(catalog, &pattern)?);
    if let Some(note) = &catalog.pmus()?.vendor.note {
        note!("ptrace-live: {note}");
    }
    if pattern.may_match("tracepoint") {
        match listing::tracepoints(catalog, &pattern) {
            Ok(tracepoints) => lines.extend(tracepoints),
            Err(error) if lines.is_empty() => return Err(error),
            Err(error) => note!("ptrace-live: tracepoints are left out: {error:#}"),
        }
    }
    ensure!(!lines.is_empty(), "no event, PMU or metric matches '{text}'");
    Ok(lines)
}

/// A value on one line, with nothing in it that steers a terminal.
fn plain(value: &Value) -> String {
    let join = |parts: Vec<String>| parts.join(", ");
    match value {
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Array(items) => join(items.iter().map(plain).collect()),
        Value::Object(keys) => {
            join(keys.iter().map(|(key, value)| format!("{key}={}", plain(value))).collect())
        }
        other => other.to_string(),
    }
}

fn write_text(line: &Value, out: &mut impl Write) -> io::Result<()> {
    let kind = plain(line.get("kind").unwrap_or(&line["type"]));
    let is_event = if line["type"] == "event" && kind != "tracepoint" && line["sites"].is_null() {
        " event"
    } else {
        ""
    };
    let lacking = if line["supported"] == false { ", not supported here" } else { "" };
    writeln!(out, "{:<50} [{kind}{is_event}{lacking}]", plain(&line["name"]))?;
    for field in ["fields", "arguments"].iter().filter_map(|&key| line[key].as_array()).flatten() {
        let lacking = if field["readable"] == false { " (cannot be read)" } else { "" };
        writeln!(out, "    {} {}{lacking}", plain(&field["type"]), plain(&field["name"]))?;
    }
    let details = "description aliases decoded encoding terms attr cpus group_position path offset \
                   expression threshold groups unit problem";
    for key in details.split(' ') {
        if let Some(value) = line.get(key).map(plain).filter(|value| !value.is_empty()) {
            writeln!(out, "    {key}: {value}")?;
        }
    }
    Ok(())
}

pub fn run(args: ListArgs) -> Result<u8> {
    let catalog = args.vendor.catalog();
    let lines = if args.event.is_empty() && args.metrics.is_empty() {
        matching(args.pattern.as_deref().unwrap_or_default(), &catalog)?
    } else {
        encodings(&args, &catalog)?
    };
    catalog.probes().notes.iter().for_each(|note| note!("ptrace-live: {note}"));
    let mut out = BufWriter::new(io::stdout().lock());
    let write = |line: &Value| match args.format {
        Style::Json => writeln!(out, "{line}"),
        Style::Text => write_text(line, &mut out),
    };
    lines
        .iter()
        .try_for_each(write)
        .and_then(|()| out.flush())
        .context("cannot write the output")?;
    Ok(0)
}
