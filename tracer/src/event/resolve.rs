//! Finds the events that the items of a list name.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::pmu::{Pmu, Term, number};
use super::probe::Probe;
use super::syntax::{self, ListItem, Parts, with_modifiers};
use super::{Catalog, EventSpec, Tool, breakpoint, generic, modifiers, terms};
use crate::error::Usage;
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind, software};
use crate::model::tracepoint::signature::call_name;
use crate::text::nearest::did_you_mean;

pub fn list(catalog: &Catalog, list: &str) -> Result<Vec<EventSpec>> {
    let mut specs = Vec::new();
    for item in syntax::items(list)? {
        match item {
            ListItem::Event(text) => specs.extend(event(catalog, text)?),
            ListItem::Group { members, modifiers } => {
                specs.extend(group(catalog, &members, modifiers)?)
            }
        }
    }
    Ok(specs)
}

/// The kernel groups events of one hardware PMU only. So members that stand for several PMUs make
/// one group for each. The other members make one more, as they count on every CPU.
fn group(catalog: &Catalog, members: &[&str], letters: &str) -> Result<Vec<EventSpec>> {
    let members = members.iter().map(|member| event(catalog, &with_modifiers(member, letters)));
    let members = members.collect::<Result<Vec<_>>>()?;
    let mut pmus: Vec<String> = Vec::new();
    let spread = members.iter().filter(|specs| specs.len() > 1).flatten();
    for pmu in spread.filter_map(|spec| spec.pmu.as_ref()) {
        if !pmus.contains(pmu) {
            pmus.push(pmu.clone());
        }
    }
    let mut groups = vec![Vec::new(); pmus.len() + 1];
    for mut spec in members.into_iter().flatten() {
        let own = pmus.iter().position(|pmu| spec.pmu.as_ref() == Some(pmu));
        let group = &mut groups[own.unwrap_or(pmus.len())];
        spec.group_position = Some(group.len());
        if !group.is_empty() {
            // The kernel takes these from the leader alone.
            spec.attr.set(flag::PINNED | flag::EXCLUSIVE, false);
        }
        group.push(spec);
    }
    Ok(groups.concat())
}

pub fn event(catalog: &Catalog, text: &str) -> Result<Vec<EventSpec>> {
    let specs = || {
        if syntax::is_probe(text) {
            return probe_events(catalog, text);
        }
        let (breakpoint, parts) = match text.strip_prefix("mem").filter(|it| it.starts_with(':')) {
            Some(rest) => breakpoint::parse(rest).map(|(attr, parts)| (Some(attr), parts))?,
            None => (None, Parts::of(text)),
        };
        let terms = Term::list(parts.terms.unwrap_or_default())?;
        let lookup = Lookup { catalog, text, parts, terms };
        let mut specs = match breakpoint {
            Some(attr) => vec![lookup.plain(attr)?],
            None => lookup.find()?,
        };
        for spec in &mut specs {
            modifiers::apply(lookup.parts.modifiers, spec)?;
            if spec.attr.is_software(software::CPU_CLOCK)
                || spec.attr.is_software(software::TASK_CLOCK)
            {
                spec.measure.unit = Some("ns".into());
            }
        }
        anyhow::Ok(specs)
    };
    specs().with_context(|| format!("event '{text}'"))
}

/// The attr has the probe PMU's type and its return bit. Whoever opens it adds the site.
fn probe_events(catalog: &Catalog, text: &str) -> Result<Vec<EventSpec>> {
    let (name, option) = match text.starts_with('k') {
        true => ("kprobe", "CONFIG_KPROBE_EVENTS"),
        false => ("uprobe", "CONFIG_UPROBE_EVENTS"),
    };
    let mut like = EventSpec { pmu: Some(name.into()), ..EventSpec::default() };
    match catalog.pmus()?.get(name) {
        Some(pmu) => {
            like.attr.kind = pmu.kind;
            if text[1..].starts_with("retprobe") {
                pmu.encode(&Term { name: "retprobe", value: None }, &mut like.attr)?;
            }
        }
        None => like.unavailable = Some(format!("this kernel has no {name}s; they need {option}")),
    }
    let mut finder = catalog.probes();
    if name == "kprobe" && text.contains(['*', '?', '[']) {
        let list = catalog.tracefs().ok().and_then(|it| it.read("available_filter_functions").ok());
        finder.kernel.traceable = list.and_then(|list| String::from_utf8(list).ok());
    }
    let spec = |(name, probe): (String, Probe)| EventSpec {
        name,
        fetched: probe.fields(),
        probe: Some(probe),
        ..like.clone()
    };
    match finder.find(text) {
        // Kernels differ in their functions, so `stat` goes on without one that is missing.
        Err(why) if (like.unavailable.is_some() || name == "kprobe") && !why.is::<Usage>() => {
            let unavailable = like.unavailable.clone().or_else(|| Some(why.to_string()));
            Ok(vec![EventSpec { name: text.into(), unavailable, ..like }])
        }
        found => Ok(found?.into_iter().map(spec).collect()),
    }
}

/// One event's text, taken apart.
struct Lookup<'a> {
    catalog: &'a Catalog,
    text: &'a str,
    parts: Parts<'a>,
    terms: Vec<Term<'a>>,
}

impl Lookup<'_> {
    fn find(&self) -> Result<Vec<EventSpec>> {
        let head = self.parts.head;
        if let Some((system, name)) = head.split_once(':') {
            return self.with_colon(system, name);
        }
        if let Some(&(_, tool)) = Tool::ALL.iter().find(|(name, _)| *name == head) {
            let mut spec = EventSpec { tool: Some(tool), ..self.plain(Attr::default())? };
            spec.measure.unit = Some("ns".into());
            return Ok(vec![spec]);
        }
        let generic = generic::find(head);
        if let Some(attr) = generic.clone().filter(|attr| attr.kind == kind::SOFTWARE) {
            return Ok(vec![self.plain(attr)?]);
        }
        let pmus = self.catalog.pmus()?;
        let with_head = [&[Term { name: head, value: None }], &self.terms[..]].concat();
        if let Some(attr) = generic {
            if !pmus.is_hybrid() {
                return Ok(vec![self.plain(attr)?]);
            }
            let cores: Vec<_> = pmus.iter().filter(|pmu| pmu.is_core).collect();
            return self.on_pmus(&cores, &with_head);
        }
        let named: Vec<_> = pmus.iter().filter(|pmu| pmu.answers_to(head)).collect();
        if self.parts.terms.is_some() && !named.is_empty() {
            return self.on_pmus(&named, &self.terms);
        }
        let owners: Vec<_> = pmus.iter().filter(|pmu| pmu.alias(head).is_some()).collect();
        if !owners.is_empty() {
            return self.on_pmus(&owners, &with_head);
        }
        self.missing()
    }

    /// A tracepoint, or `TYPE:CONFIG` in numbers.
    fn with_colon(&self, system: &str, name: &str) -> Result<Vec<EventSpec>> {
        if let (Ok(kind), Some(config)) = (system.parse(), number(name)) {
            return Ok(vec![self.plain(Attr { kind, config, ..Attr::default() })?]);
        }
        if generic::find(system).is_some_and(|attr| attr.kind != kind::RAW) {
            modifiers::apply(name, &mut EventSpec::default())?;
        }
        let tracefs = self.catalog.tracefs()?;
        let found = tracefs.matching(system, name)?;
        if found.is_empty() {
            bail!("no tracepoint matches{}", self.hint());
        }
        let spec = |(system, name): &(String, String)| {
            let format = tracefs.format(system, name)?;
            let mut spec = EventSpec {
                name: with_modifiers(&format!("{system}:{name}"), self.parts.modifiers),
                attr: Attr { kind: kind::TRACEPOINT, config: format.id, ..Attr::default() },
                format: Some(Arc::new(format)),
                ..EventSpec::default()
            };
            terms::apply(&self.terms, &mut spec)?;
            Ok(spec)
        };
        found.iter().map(spec).collect()
    }

    fn plain(&self, attr: Attr) -> Result<EventSpec> {
        let mut spec = EventSpec { name: self.text.into(), attr, ..EventSpec::default() };
        terms::apply(&self.terms, &mut spec)?;
        Ok(spec)
    }

    /// The event on each PMU that takes these terms. Of several, each is named with its PMU.
    fn on_pmus(&self, pmus: &[&Pmu], terms: &[Term<'_>]) -> Result<Vec<EventSpec>> {
        let hybrid = self.catalog.pmus()?.is_hybrid();
        let spelled = terms.iter().map(Term::to_string).collect::<Vec<_>>().join(",");
        let (mut specs, mut refusal) = (Vec::new(), None);
        for pmu in pmus {
            let name = match pmus {
                [_] => self.text.into(),
                _ => format!("{}/{spelled}/{}", pmu.name, self.parts.modifiers),
            };
            let family = (pmus.len() > 1 && !pmu.is_core).then(|| self.text.into());
            let mut spec = EventSpec { name, family, ..EventSpec::default() };
            match terms::apply_on_pmu(terms, pmu, hybrid, &mut spec) {
                Ok(()) => specs.push(spec),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        refusal.filter(|_| specs.is_empty()).map_or(Ok(specs), Err)
    }

    /// Tells a name that is wrong from one that another machine would have.
    fn missing(&self) -> Result<Vec<EventSpec>> {
        let (head, pmus) = (self.parts.head, self.catalog.pmus()?);
        let reason =
            if pmus.vendor.absent_events.iter().any(|it| it.name.eq_ignore_ascii_case(head)) {
                "this machine does not show the PMU that counts it".into()
            } else if self.parts.terms.is_some() {
                let names = generic::all().into_iter().map(|event| event.name);
                let near = did_you_mean(head, names.chain(pmus.iter().map(|pmu| pmu.name.clone())));
                ensure!(near.is_empty(), "there is no event or PMU '{head}'{near}");
                format!("this machine has no PMU '{head}'; `ptrace-live list pmu` shows its PMUs")
            } else {
                let note = pmus.vendor.note.as_ref().map(|note| format!(" ({note})"));
                bail!("there is no such event{}{}", note.unwrap_or_default(), self.hint());
            };
        Ok(vec![EventSpec { name: self.text.into(), unavailable: Some(reason), ..<_>::default() }])
    }

    fn hint(&self) -> String {
        let mut names: Vec<String> = Tool::ALL.map(|(name, _)| name.into()).into();
        names.extend(generic::all().into_iter().map(|event| event.name));
        for pmu in self.catalog.pmus().iter().flat_map(|pmus| pmus.iter()) {
            names.extend(pmu.aliases().iter().map(|alias| format!("{}/{}/", pmu.name, alias.name)));
        }
        let tracepoints = self.catalog.tracefs().and_then(|tracefs| tracefs.matching("*", "*"));
        let tracepoints = tracepoints.unwrap_or_default();
        let head = self.parts.head;
        let near = match head.strip_suffix(":*").unwrap_or(head) {
            system if head.ends_with(":*") || tracepoints.iter().any(|it| it.0 == system) => {
                let systems = tracepoints.iter().map(|(system, _)| system);
                let near = systems.filter(|it| !did_you_mean(system, [it]).is_empty());
                did_you_mean(&format!("{system}:*"), near.map(|system| format!("{system}:*")))
            }
            _ if head.starts_with("syscalls:") && !head.contains(":sys_") => {
                let calls = tracepoints.iter().filter(|(system, _)| system == "syscalls");
                let calls = calls.filter_map(|(_, name)| name.strip_prefix("sys_enter_"));
                let mut traced = calls.clone();
                match traced.find(|call| call_name(call) == &head["syscalls:".len()..]) {
                    Some(call) => format!("; did you mean syscalls:{call}?"),
                    None => did_you_mean(head, calls.map(|call| format!("syscalls:{call}"))),
                }
            }
            _ => {
                names.extend(tracepoints.iter().map(|(system, name)| format!("{system}:{name}")));
                did_you_mean(head, names)
            }
        };
        if near.is_empty() { "; `ptrace-live list` shows the events".into() } else { near }
    }
}
