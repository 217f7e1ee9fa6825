//! The lines of `list`. `docs/events.md` specifies them.

use anyhow::Result;
use serde_json::{Value, json};

use super::fetch::{Declared, Subject};
use super::pmu::{Alias, Pmu};
use super::{Catalog, EventSpec, Tool, generic, is_unsupported};
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind};
use crate::model::tracepoint::{Field, Format, Shape};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::text::glob::Glob;

/// The words that choose a whole kind, each with that kind.
const KINDS: [(&str, &str); 11] = [
    ("software", "software"),
    ("sw", "software"),
    ("hardware", "hardware"),
    ("hw", "hardware"),
    ("cache", "cache"),
    ("tool", "tool"),
    ("span", "span"),
    ("tracepoint", "tracepoint"),
    ("pmu", "pmu"),
    ("metric", "metric"),
    ("metrics", "metric"),
];

const FLAGS: [(&str, u64); 9] = [
    ("freq", flag::FREQ),
    ("pinned", flag::PINNED),
    ("exclusive", flag::EXCLUSIVE),
    ("exclude_user", flag::EXCLUDE_USER),
    ("exclude_kernel", flag::EXCLUDE_KERNEL),
    ("exclude_hv", flag::EXCLUDE_HV),
    ("exclude_idle", flag::EXCLUDE_IDLE),
    ("exclude_host", flag::EXCLUDE_HOST),
    ("exclude_guest", flag::EXCLUDE_GUEST),
];

/// What to list.
pub enum Pattern {
    Kind(&'static str),
    /// In lower case.
    Name(Glob),
}

impl Pattern {
    /// A kind, a glob, or a part of a name.
    pub fn new(text: &str) -> Self {
        let text = text.to_lowercase();
        match KINDS.iter().find(|(word, _)| *word == text) {
            Some((_, kind)) => Self::Kind(kind),
            None if text.contains(['*', '?', '[']) => Self::Name(Glob::new(text.as_bytes())),
            None => Self::Name(Glob::new(format!("*{text}*").as_bytes())),
        }
    }

    pub fn may_match(&self, kind: &str) -> bool {
        !matches!(self, Self::Kind(wanted) if *wanted != kind)
    }

    pub fn matches(&self, kind: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        match self {
            Self::Kind(wanted) => *wanted == kind,
            Self::Name(glob) => {
                names.into_iter().any(|name| glob.matches(name.as_ref().to_lowercase().as_bytes()))
            }
        }
    }
}

/// Leaves out the keys that have no value.
pub fn known(mut line: Value) -> Value {
    if let Value::Object(keys) = &mut line {
        keys.retain(|_, value| !value.is_null());
    }
    line
}

/// `None` if we may not even try.
fn is_supported(spec: &EventSpec) -> Option<bool> {
    let flags = spec.attr.flags | flag::DISABLED | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    match PerfEvent::open(&Attr { flags, ..spec.attr.clone() }, Scope::Thread(0), None, None) {
        Ok(_) => Some(true),
        Err(error) => is_unsupported(&error).then_some(false),
    }
}

/// What `perf record` samples unless it is told: cycles, or without a PMU the clock.
pub fn usual_event() -> &'static str {
    let cycles = Catalog::new().parse("cycles").unwrap_or_default();
    if cycles.iter().any(|spec| is_supported(spec) == Some(true)) {
        "cycles:P"
    } else {
        "cpu-clock"
    }
}

pub fn generic_events(catalog: &Catalog, pattern: &Pattern) -> Result<Vec<Value>> {
    let mut lines = Vec::new();
    for event in generic::all() {
        let kind = match event.attr.kind {
            kind::SOFTWARE => "software",
            kind::HARDWARE => "hardware",
            _ => "cache",
        };
        if pattern.matches(kind, [event.name.as_str()].iter().chain(event.other_names)) {
            let supported = catalog.parse(&event.name)?.iter().map(is_supported).max().flatten();
            let aliases = Some(event.other_names).filter(|names| !names.is_empty());
            lines.push(known(json!({
                "type": "event", "name": event.name, "kind": kind, "aliases": aliases,
                "supported": supported,
            })));
        }
    }
    let tools = Tool::ALL.iter().filter(|(name, _)| pattern.matches("tool", [name]));
    lines.extend(tools.map(|(name, _)| json!({"type": "event", "name": name, "kind": "tool"})));
    Ok(lines)
}

fn pmu_event(pmu: &str, alias: &Alias) -> Value {
    known(json!({
        "type": "event", "name": format!("{pmu}/{}/", alias.name), "kind": "pmu", "pmu": pmu,
        "encoding": alias.terms, "scale": alias.measure.scale, "unit": alias.measure.unit,
        "topic": alias.topic, "description": alias.description,
        "long_description": alias.long_description, "deprecated": alias.deprecated.then_some(true),
    }))
}

/// Each PMU, and the events of each. Those of an uncore PMU's instances are given once.
pub fn pmus(catalog: &Catalog, pattern: &Pattern) -> Result<Vec<Value>> {
    let all: Vec<&Pmu> = catalog.pmus()?.iter().collect();
    let mut lines = Vec::new();
    for family in all.chunk_by(|one, next| !one.is_core && one.family() == next.family()) {
        for pmu in family.iter().filter(|pmu| pattern.matches("pmu", [&pmu.name])) {
            let terms = pmu.formats().iter().map(|(name, it)| (name.clone(), it.as_str().into()));
            lines.push(known(json!({
                "type": "pmu", "name": pmu.name, "number": pmu.kind, "core": pmu.is_core,
                "cpus": pmu.cpus, "terms": Value::Object(terms.collect()),
            })));
        }
        let mut events = std::collections::BTreeMap::new();
        let name = if family.len() > 1 { family[0].family() } else { &family[0].name };
        for alias in family.iter().flat_map(|pmu| pmu.aliases()) {
            if pattern.matches("pmu", [&format!("{name}/{}/", alias.name), &alias.name]) {
                events.entry(&alias.name).or_insert_with(|| pmu_event(name, alias));
            }
        }
        lines.extend(events.into_values());
    }
    Ok(lines)
}

fn tracepoint(format: &Format) -> Value {
    let field = |field: &Field| {
        let brackets = if field.shape == Shape::Scalar { "" } else { "[]" };
        let size = Some(field.size).filter(|_| !matches!(field.shape, Shape::Dynamic { .. }));
        known(
            json!({"name": field.name, "type": format!("{}{brackets}", field.c_type), "size": size}),
        )
    };
    known(json!({
        "type": "event", "name": format!("{}:{}", format.system, format.name), "kind": "tracepoint",
        "id": format.id,
        "fields": format.visible_fields().map(field).collect::<Vec<_>>(),
        "decoded": format.decoded().iter().map(|decoded| &decoded.name).collect::<Vec<_>>(),
        "print_format": format.print_problem().is_none(), "print_problem": format.print_problem(),
    }))
}

pub fn tracepoints(catalog: &Catalog, pattern: &Pattern) -> Result<Vec<Value>> {
    let tracefs = catalog.tracefs()?;
    let all = tracefs.matching("*", "*")?.into_iter();
    all.filter(|(system, name)| pattern.matches("tracepoint", [&format!("{system}:{name}"), name]))
        .map(|(system, name)| Ok(tracepoint(&tracefs.format(&system, &name)?)))
        .collect()
}

/// The probes that a name or a glob stands for. Functions of one name that differ get a line each.
pub fn probes(catalog: &Catalog, text: &str) -> Result<Vec<Value>> {
    let mut lines = Vec::new();
    for spec in catalog.parse_one(text)? {
        let Some(probe) = &spec.probe else { continue };
        let argument = |it: Declared| {
            known(
                json!({"name": it.name, "type": it.type_name, "readable": (!it.is_readable).then_some(false)}),
            )
        };
        let mut signatures: Vec<Option<Vec<Value>>> = match probe.is_static {
            true => vec![Some(
                spec.fetched
                    .iter()
                    .map(|it| json!({"name": it.name, "type": it.kind.c_type()}))
                    .collect(),
            )],
            false => {
                let all =
                    catalog.probes().with_scopes(Subject::Probe(probe), |it| it.signatures())?;
                all.into_iter().map(|it| Some(it.into_iter().map(argument).collect())).collect()
            }
        };
        signatures.dedup();
        signatures.extend(signatures.is_empty().then_some(None));
        lines.extend(signatures.into_iter().map(|arguments| {
            known(json!({
                "type": "event", "name": spec.name, "kind": text.split(':').next(), "arguments": arguments,
                "sites": probe.points.len(),
                "semaphore": probe.is_static.then(|| probe.points.iter().any(|it| it.semaphore != 0)),
            }))
        }));
    }
    Ok(lines)
}

/// What an event asks of the kernel, under the names of `perf_event_attr`.
fn attr_keys(attr: &Attr) -> Value {
    let mut keys = json!({"type": attr.kind, "config": format!("{:#x}", attr.config)});
    let words = [attr.config1, attr.config2, attr.config3, attr.config4];
    for (word, number) in words.into_iter().zip(1..).filter(|(word, _)| *word != 0) {
        keys[format!("config{number}")] = format!("{word:#x}").into();
    }
    let numbers = [
        ("sample_period", attr.sample_period),
        ("bp_type", attr.bp_type.into()),
        ("precise_ip", (attr.flags & flag::PRECISE_IP_MASK) >> flag::PRECISE_IP_SHIFT),
    ];
    let flags = FLAGS.map(|(name, bit)| (name, attr.has(bit).into()));
    for (name, value) in numbers.into_iter().chain(flags).filter(|(_, value)| *value != 0) {
        keys[name] = value.into();
    }
    keys
}

pub fn encoding(spec: &EventSpec) -> Value {
    let probe = spec.probe.as_ref().filter(|probe| probe.path().is_some());
    let path = probe.and_then(|probe| Some(probe.path()?.to_string_lossy()));
    let offsets = probe.map(|probe| Vec::from_iter(probe.points.iter().map(|point| point.offset)));
    known(json!({
        "type": "encoding", "name": spec.name, "pmu": spec.pmu,
        "attr": spec.is_counter().then(|| attr_keys(&spec.attr)),
        "cpus": spec.cpus, "group_position": spec.group_position,
        "weak_group": spec.weak_group.then_some(true),
        "scale": spec.measure.scale, "unit": spec.measure.unit,
        "path": path, "offset": offsets.as_ref().and_then(|all| all.first()),
        "offsets": offsets.as_ref().filter(|all| all.len() > 1), "problem": spec.unavailable,
    }))
}
