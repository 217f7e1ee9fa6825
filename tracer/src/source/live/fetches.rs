//! Gives each event the fields that `--fetch` and `--args` ask of it.

use anyhow::{Result, anyhow};
use rustc_hash::FxHashMap;

use crate::error::usage;
use crate::event::fetch::{self, Item, Scopes, Subject};
use crate::event::{Catalog, EventSpec};
use crate::model::access::{Fetched, FetchedKind};
use crate::model::span::{DURATION, Names, Side};
use crate::query::{Fetches, Selection};

/// The most fetched fields of one event, and the most strings among them.
const MAX_FIELDS: usize = 32;
const MAX_TEXTS: usize = 8;
/// How many things that are left out a note names.
const NOTED: usize = 4;

struct Binder<'a> {
    catalog: &'a Catalog,
    specs: &'a mut [EventSpec],
    places: FxHashMap<String, usize>,
    left_out: Vec<String>,
}

/// Less what marks it as a part of a pair.
fn own_name(name: &str) -> &str {
    name.rsplit_once('@').filter(|_| Side::of(name).is_some()).map_or(name, |(own, _)| own)
}

impl Binder<'_> {
    /// The places of an event, or of the enter and the exit of the span that it is or that it becomes.
    fn halves(&self, name: &str, selection: &Selection) -> Vec<usize> {
        let own = self.places.get(name);
        let names = if own.is_some() {
            Names::of_half(name).filter(|it| selection.joins(it))
        } else {
            Names::of_span(name)
        };
        let both = names
            .and_then(|it| Some(vec![*self.places.get(&it.enter)?, *self.places.get(&it.exit)?]));
        both.unwrap_or_else(|| Vec::from_iter(own.copied()))
    }

    fn with_scopes<T>(&self, at: usize, take: impl FnOnce(&Scopes<'_>) -> Result<T>) -> Result<T> {
        let spec = &self.specs[at];
        let call = spec
            .format
            .as_ref()
            .filter(|it| it.is_syscall())
            .and_then(|it| it.name.strip_prefix("sys_exit_"));
        let enter = call
            .map(|call| self.catalog.tracefs()?.format("syscalls", &format!("sys_enter_{call}")))
            .transpose()?;
        let subject = match (&spec.probe, &spec.format) {
            (Some(probe), _) => Subject::Probe(probe),
            (_, Some(format)) => Subject::Tracepoint(format, enter.as_ref()),
            _ => return Err(anyhow!("it is neither a probe nor a tracepoint")),
        };
        self.catalog.probes().with_scopes(subject, take)?
    }

    /// Whether an event or its span has a field of this name that cannot be replaced.
    fn is_taken(&self, halves: &[usize], name: &str) -> bool {
        let has = |spec: &EventSpec| match &spec.format {
            Some(format) => format.field(name).is_some(),
            None => ["sp", "goroutine", "stack_depth"].contains(&name),
        };
        name.starts_with("common_")
            || name == DURATION && halves.len() > 1
            || halves.iter().any(|&at| has(&self.specs[at]))
    }

    fn fetch(&mut self, halves: &[usize], item: &Item) -> Result<()> {
        let (first, last) = (halves[0], halves[halves.len() - 1]);
        let is_output = self.specs[first]
            .format
            .as_ref()
            .is_some_and(|it| fetch::is_output(it, item.expression.root()));
        let knows = |at| self.with_scopes(at, |it| Ok(it.knows(item)));
        let at = if is_output || !knows(first)? && knows(last)? { last } else { first };
        let fetched = self.with_scopes(at, |it| it.fetch(item))?;
        let is_other = |it: &Fetched| it.name == fetched.name && it.is_asked && *it != fetched;
        let is_register = at != first
            && fetched.name.strip_prefix("arg").is_some_and(|it| it.parse::<u8>().is_ok());
        if self.is_taken(halves, &fetched.name)
            || is_register
            || halves.iter().any(|&at| self.specs[at].fetched.iter().any(is_other))
        {
            return Err(anyhow!(
                "there is a field {} already; give another name, as in NAME={}",
                fetched.name,
                item.text
            ));
        }
        let all = &mut self.specs[at].fetched;
        match all.iter_mut().find(|it| it.name == fetched.name) {
            Some(replaced) => *replaced = fetched,
            None => all.push(fetched),
        }
        Ok(())
    }

    /// A tracepoint and a static probe have their arguments anyway.
    fn arguments(&mut self, halves: &[usize]) -> Result<()> {
        for &at in halves {
            if self.specs[at].probe.as_ref().is_none_or(|it| it.is_static) {
                continue;
            }
            for (name, fetched) in self.with_scopes(at, |it| it.arguments())? {
                let own = &self.specs[at].fetched;
                let texts = own.iter().filter(|it| it.kind == FetchedKind::Text).count();
                let why = match fetched {
                    Ok(it)
                        if halves.iter().any(|&at| {
                            self.specs[at].fetched.iter().any(|own| own.name == it.name)
                        }) =>
                    {
                        continue;
                    }
                    Ok(it)
                        if own.len() >= MAX_FIELDS
                            || it.kind == FetchedKind::Text && texts >= MAX_TEXTS =>
                    {
                        "there is no more room".into()
                    }
                    Ok(mut it) => {
                        it.name.extend(self.is_taken(halves, &it.name).then_some('_'));
                        it.name = it.name.replacen(
                            "common_",
                            "_common_",
                            usize::from(it.name.starts_with("common_")),
                        );
                        self.specs[at].fetched.push(it);
                        continue;
                    }
                    Err(why) => format!("{why:#}"),
                };
                self.left_out.push(format!(
                    "{} of {}: {why}",
                    name.escape_debug(),
                    own_name(&self.specs[at].name).escape_debug()
                ));
            }
        }
        Ok(())
    }

    /// What fits none of the events is an error.
    fn for_each(
        &mut self,
        events: &[Vec<usize>],
        flag: &str,
        bind: impl Fn(&mut Self, &[usize]) -> Result<()>,
    ) -> Result<()> {
        let mut unfit = Vec::new();
        for halves in events {
            let name = own_name(&self.specs[halves[0]].name).escape_debug().to_string();
            unfit.extend(bind(self, halves).err().map(|why| format!("{flag} for {name}: {why:#}")));
        }
        if unfit.len() == events.len() {
            return Err(usage(unfit.into_iter().next().unwrap_or_else(|| {
                format!("{flag} is for probes and tracepoints, and follows their -e")
            })));
        }
        self.left_out.append(&mut unfit);
        Ok(())
    }
}

/// The selection has the exact names of its events. Gives a note on what is left out.
pub fn bind(
    catalog: &Catalog,
    selection: &Selection,
    specs: &mut [EventSpec],
) -> Result<Option<String>> {
    let chosen = selection.events.iter().map(|choice| (&choice.fetches, choice.patterns.clone()));
    let sides = selection
        .pairs
        .iter()
        .flat_map(|pair| pair.fetches.iter().zip([pair.starts.clone(), vec![pair.end.clone()]]));
    let mut wishes: Vec<(&Fetches, Vec<String>)> = chosen.chain(sides).collect();
    wishes.push((&selection.fetches, wishes.iter().flat_map(|it| it.1.clone()).collect()));
    let places = specs.iter().map(|spec| spec.name.clone()).zip(0..).collect();
    let mut binder = Binder { catalog, specs, places, left_out: Vec::new() };
    for (fetches, names) in wishes.into_iter().filter(|it| *it.0 != Fetches::default()) {
        let events: Vec<_> = names
            .iter()
            .map(|name| binder.halves(name, selection))
            .filter(|it| !it.is_empty())
            .collect();
        for list in &fetches.lists {
            for item in fetch::items(list)? {
                binder.for_each(
                    &events,
                    &format!("--fetch {}", item.text.escape_debug()),
                    |it, halves| it.fetch(halves, &item),
                )?;
            }
        }
        if fetches.arguments {
            binder.for_each(&events, "--args", Binder::arguments)?;
        }
    }
    for EventSpec { name, fetched, .. } in &*binder.specs {
        if fetched.len() > MAX_FIELDS
            || fetched.iter().filter(|it| it.kind == FetchedKind::Text).count() > MAX_TEXTS
        {
            let name = own_name(name).escape_debug();
            return Err(usage(format!(
                "{name} can fetch at most {MAX_FIELDS} fields, of which {MAX_TEXTS} are strings"
            )));
        }
    }
    let (named, more) = binder.left_out.split_at(binder.left_out.len().min(NOTED));
    let more = if more.is_empty() { String::new() } else { format!("\n  and {} more", more.len()) };
    Ok((!named.is_empty()).then(|| format!("these are left out:\n  {}{more}", named.join("\n  "))))
}
