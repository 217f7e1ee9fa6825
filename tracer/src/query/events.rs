//! What `-e`, `--where` and `--min-duration` make of each event.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::filter::{Comparison, Condition, Filter, Number, Program, Test};
use super::{EventChoice, Selection, Unfinished};
use crate::error::usage;
use crate::event::split_list;
use crate::model::record::{Event, Header};
use crate::model::span::{self, Names, Side};
use crate::model::tracepoint::{Arch, Target};
use crate::text::glob::Glob;

/// How many events a message lists.
const LISTED_EVENTS: usize = 40;
/// How many events a note names, and how many such notes there are.
const NOTED_EVENTS: usize = 4;
/// The letters that perf appends to an event's name.
const MODIFIERS: &str = "ukhpPGHSDIWebRX";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRule {
    Drop,
    Keep,
    Filter(Program),
}

impl EventRule {
    /// One rule for each event. Fails if a pattern matches no event, or a filter fits none.
    ///
    /// A span goes by the names of its halves too. With `--spans`, halves that are among the events
    /// are kept whole or not at all, as a filter can only be decided once they are joined.
    pub fn for_each(selection: &Selection, header: &Header) -> Result<Vec<Self>> {
        rules(selection, &header.events, header.arch(), &mut BindErrors::new())
    }

    /// The same for what comes out of a stream. Finished spans may be watched for and not be wanted.
    pub fn for_output(selection: &Selection, header: &Header) -> Result<Vec<Self>> {
        let mut rules = Self::for_each(selection, header)?;
        if selection.unfinished == Some(Unfinished::Only) {
            let finished =
                header.events.iter().filter(|it| span::is_span(it) && !span::is_unfinished(it));
            finished.for_each(|event| rules[event.index] = Self::Drop);
        }
        Ok(rules)
    }

    pub fn test(&self) -> Option<Program> {
        if let Self::Filter(program) = self { Some(program.clone()) } else { None }
    }

    /// The events whose samples can come out of a stream that has these rules.
    pub fn selected<'a>(
        rules: &[Self],
        selection: &Selection,
        header: &'a Header,
    ) -> Vec<&'a Event> {
        let candidates = candidates(&header.events, selection).0.into_iter();
        candidates.filter(|it| rules[it.place] != Self::Drop).map(|it| it.event).collect()
    }

    pub(super) fn new(condition: &Condition, event: &Event) -> Result<Self> {
        let target = event.format.as_ref().map_or(Target::HOST, |format| format.target);
        Ok(match (condition, condition.tests()) {
            (Condition::Always(true), _) => Self::Keep,
            (Condition::Always(false), _) => Self::Drop,
            (_, ..=Program::MAX_STEPS) => Self::Filter(condition.program(target)),
            (_, tests) => {
                return Err(usage(format!(
                    "the filters for {} come to {tests} comparisons, and the limit is {}",
                    event.name.escape_debug(),
                    Program::MAX_STEPS
                )));
            }
        })
    }
}

/// Why a filter does not fit an event, by the event's place.
type BindErrors = BTreeMap<usize, String>;

/// A note for each reason why events that `-e` names are dropped whole by a filter.
pub(super) fn dropped_by_filters(selection: &Selection, header: &Header) -> Vec<String> {
    let has_filter = |it: &EventChoice| it.filter.is_some() || selection.filter.is_some();
    if !selection.events.iter().any(has_filter) {
        return Vec::new();
    }
    let mut bind_errors = BindErrors::new();
    let rules =
        rules(selection, &header.events, header.arch(), &mut bind_errors).unwrap_or_default();
    let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for (&place, why) in &bind_errors {
        if rules.get(place) == Some(&EventRule::Drop) && !span::is_unfinished(&header.events[place])
        {
            let name = header.events[place].name.escape_debug().to_string();
            by_reason.entry(why).or_default().push(name);
        }
    }
    let note = |(why, mut names): (&str, Vec<String>)| {
        let more = names.len().saturating_sub(NOTED_EVENTS);
        names.truncate(NOTED_EVENTS);
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        let why = why.replace(char::is_control, " ");
        format!("--where drops every sample of {}{more} ({why})", names.join(", "))
    };
    let mut notes: Vec<String> = by_reason.into_iter().map(note).collect();
    if notes.len() > NOTED_EVENTS {
        notes.truncate(NOTED_EVENTS);
        notes.push("--where drops further events that it does not fit".into());
    }
    notes
}

/// An event that can be selected, with every name that it goes by.
struct Candidate<'a> {
    place: usize,
    event: &'a Event,
    names: Vec<String>,
}

fn rules(
    selection: &Selection,
    events: &[Arc<Event>],
    arch: Option<Arch>,
    bind_errors: &mut BindErrors,
) -> Result<Vec<EventRule>> {
    let (candidates, halves) = candidates(events, selection);
    let everything = [EventChoice::of("*")];
    let is_narrowed = !selection.events.is_empty();
    // What each `-e` that names an event asks of it.
    let mut alternatives = vec![Vec::new(); events.len()];
    for choice in if is_narrowed { &selection.events[..] } else { &everything } {
        let named = if is_narrowed {
            named(&choice.patterns, &candidates)?
        } else {
            candidates.iter().collect()
        };
        let mut filters = Vec::from_iter(choice.filter.as_deref());
        for pair in selection.pairs.iter().filter(|pair| choice.patterns.contains(&pair.name)) {
            filters.extend(pair.conditions(events, arch)?.1);
        }
        let filter = filters.into_iter().map(String::from).reduce(|a, b| format!("({a}) && ({b})"));
        for (candidate, condition) in fitting(filter.as_deref(), named, arch, bind_errors)? {
            alternatives[candidate.place].push(condition);
        }
    }
    let chosen = candidates.iter().filter(|candidate| !alternatives[candidate.place].is_empty());
    let chosen = fitting(selection.filter.as_deref(), chosen.collect(), arch, bind_errors)?;
    let for_spans = selection.min_duration.map(|_| "--min-duration");
    if let Some(flag) = for_spans.or(selection.unfinished.map(|_| "--unfinished"))
        && !chosen.iter().any(|(it, _)| span::is_span(it.event))
    {
        return Err(usage(format!("{flag} is for spans, and none of the selected events is one")));
    }
    let is_open = !is_narrowed && selection.filter.is_none();
    let mut rules = vec![if is_open { EventRule::Keep } else { EventRule::Drop }; events.len()];
    for (Candidate { place, event, .. }, common) in chosen {
        let own = Condition::any(std::mem::take(&mut alternatives[*place]));
        let condition = Condition::all([long_enough(selection, event), common, own]);
        rules[*place] = EventRule::new(&condition, event)?;
    }
    for pair in &selection.pairs {
        let [start, end] = pair.conditions(events, arch)?.0;
        for (place, event) in events.iter().enumerate() {
            rules[place] =
                match Side::of(&event.name).filter(|_| pair.sides().any(|it| *it == event.name)) {
                    Some(Side::Start) => EventRule::new(&start, event)?,
                    Some(Side::End) => EventRule::new(&end, event)?,
                    Some(Side::Both) => {
                        EventRule::new(&Condition::any([start.clone(), end.clone()]), event)?
                    }
                    None => continue,
                };
        }
    }
    for (half, span) in halves {
        rules[half] =
            if rules[span] == EventRule::Drop { EventRule::Drop } else { EventRule::Keep };
    }
    Ok(rules)
}

/// The events that can have samples, and the places of each half and of its span.
fn candidates<'a>(
    events: &'a [Arc<Event>],
    selection: &Selection,
) -> (Vec<Candidate<'a>>, Vec<(usize, usize)>) {
    let is_joined = |event: &Event| {
        span::is_span(event)
            && !span::is_unfinished(event)
            && Names::of_span(&event.name).is_some_and(|names| selection.joins(&names))
    };
    let spans = events.iter().enumerate().filter(|(_, event)| is_joined(event));
    let spans: FxHashMap<&str, usize> =
        spans.map(|(place, event)| (bare(&event.name), place)).collect();
    let (mut candidates, mut halves) = (Vec::new(), Vec::new());
    for (place, event) in events.iter().enumerate().filter(|(_, event)| !event.is_side_band()) {
        let mut names = vec![event.name.clone()];
        if span::is_span(event) {
            names
                .extend(Names::of_span(&event.name).into_iter().flat_map(|it| [it.enter, it.exit]));
        } else if let Some(&span) =
            Names::of_half(&event.name).and_then(|it| spans.get(bare(&it.span)))
        {
            halves.push((place, span));
            continue;
        }
        candidates.extend(Side::of(&event.name).is_none().then_some(Candidate {
            place,
            event,
            names,
        }));
    }
    (candidates, halves)
}

/// `cycles` for `cycles:ppp`, and `cpu/event=1/` for `cpu/event=1/u`.
fn without_modifiers(name: &str) -> &str {
    match name.rfind([':', '/']) {
        Some(at) if !is_probe(name) && name[at + 1..].chars().all(|c| MODIFIERS.contains(c)) => {
            name[..=at].trim_end_matches(':')
        }
        _ => name,
    }
}

/// Without its terms too: `cycles` for `cycles/period=9/u`.
fn bare(name: &str) -> &str {
    let name = without_modifiers(name);
    name.split_once('/').filter(|_| !is_probe(name)).map_or(name, |(head, _)| head)
}

/// A probe's name ends in a function's, however that is spelled.
fn is_probe(name: &str) -> bool {
    name.split_once(':').is_some_and(|(kind, _)| {
        kind == "usdt" || kind.ends_with("probe") || kind.ends_with("span")
    })
}

/// Tells whether a name fits a glob, with or without its modifiers and terms.
pub(super) fn matcher(pattern: &str) -> impl Fn(&str) -> bool + use<> {
    let glob = Glob::new(pattern.as_bytes());
    move |name| {
        [name, without_modifiers(name), bare(name)].iter().any(|it| glob.matches(it.as_bytes()))
    }
}

/// The candidates that any of the patterns names. Each pattern may be a list or a group.
fn named<'a, 'b>(
    patterns: &[String],
    candidates: &'a [Candidate<'b>],
) -> Result<Vec<&'a Candidate<'b>>> {
    let mut is_named = vec![false; candidates.len()];
    let mut exact: FxHashMap<&str, Vec<usize>> = FxHashMap::default();
    for (at, candidate) in candidates.iter().enumerate() {
        candidate.names.iter().for_each(|name| exact.entry(name).or_default().push(at));
    }
    let mut mark = |places: &[usize]| places.iter().map(|&at| is_named[at] = true).count() > 0;
    let exactly = |name: &str| exact.get(name).map_or(&[][..], Vec::as_slice);
    // A name that is given exactly stands for that event alone, whatever characters it has.
    for list in patterns {
        if mark(exactly(list)) {
            continue;
        }
        for pattern in split_list(list).unwrap_or_else(|_| vec![list.clone()]) {
            let fits = matcher(&pattern);
            let fitting =
                (0..candidates.len()).filter(|&at| candidates[at].names.iter().any(|it| fits(it)));
            if !mark(exactly(&pattern)) && !mark(&Vec::from_iter(fitting)) {
                return Err(usage(unknown_event(&pattern, candidates)));
            }
        }
    }
    Ok(candidates.iter().zip(is_named).filter_map(|(it, named)| named.then_some(it)).collect())
}

fn unknown_event(pattern: &str, candidates: &[Candidate<'_>]) -> String {
    let mut names: Vec<&str> = candidates.iter().map(|it| it.event.name.as_str()).collect();
    if names.len() > LISTED_EVENTS {
        names.sort_by_cached_key(|name| strsim::osa_distance(name, pattern));
    }
    let more = names.len().saturating_sub(LISTED_EVENTS);
    names.truncate(LISTED_EVENTS);
    let lines: String = names.iter().map(|name| format!("\n  {}", name.escape_debug())).collect();
    let more = if more > 0 { format!("\n  and {more} more") } else { String::new() };
    format!("-e {pattern:?} matches none of the recording's events, which are:{lines}{more}")
}

/// The candidates that a filter fits, each with what the filter asks of it.
fn fitting<'a, 'b>(
    filter: Option<&str>,
    candidates: Vec<&'a Candidate<'b>>,
    arch: Option<Arch>,
    bind_errors: &mut BindErrors,
) -> Result<Vec<(&'a Candidate<'b>, Condition)>> {
    let events: Vec<&Event> = candidates.iter().map(|candidate| candidate.event).collect();
    let conditions = match filter {
        Some(text) => Filter::parse(text)?.bind(&events, arch)?,
        None => vec![Ok(Condition::Always(true)); events.len()],
    };
    let mut fitting = Vec::new();
    for (candidate, condition) in candidates.into_iter().zip(conditions) {
        match condition {
            Ok(condition) => fitting.push((candidate, condition)),
            Err(why) => drop(bind_errors.insert(candidate.place, why)),
        }
    }
    Ok(fitting)
}

/// `--min-duration`, which asks nothing of an event that is no span.
fn long_enough(selection: &Selection, event: &Event) -> Condition {
    let field = event.format.as_deref().and_then(span::duration_field);
    let Some((least, field)) = selection.min_duration.zip(field) else {
        return Condition::Always(true);
    };
    let subject = Number::Field { offset: field.offset as u16, size: 8, signed: false };
    let value = least.as_nanos().try_into().unwrap_or(u64::MAX);
    Condition::Test(Test::Number { subject, comparison: Comparison::Less, value }).negated()
}
