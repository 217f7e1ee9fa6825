//! Whether a summary makes sense for the selected events.

use anyhow::Result;

use super::bind::{self, Unfit};
use super::{BUILT_IN, Grouping};
use crate::error::usage;
use crate::model::record::Event;
use crate::model::record::attr::sample;
use crate::model::span;
use crate::text::nearest::did_you_mean;

/// How many events have their fields listed, and how many a note names.
const LISTED_EVENTS: usize = 6;

impl Grouping {
    /// Fails if none of the events has a key or the value. Else it gives what to tell the user.
    pub fn check(&self, events: &[&Event]) -> Result<Vec<String>> {
        let events: Vec<&Event> = events.iter().copied().filter(|it| self.takes(it)).collect();
        for name in &self.keys {
            if let Some(why) = fits_none(&events, |event| bind::key(name, event)) {
                return Err(usage(refuse_key(name, why, &events)));
            }
        }
        let value = |event: &Event| bind::value(self.value.as_deref(), event);
        if let Some((name, why)) = self.value.as_ref().zip(fits_none(&events, value)) {
            return Err(usage(refuse_value(name, why, &events)));
        }
        let mut notes = Vec::new();
        if fits_none(&events, value).is_none() {
            let name = self.value.as_deref().unwrap_or(span::DURATION);
            let lacking = names(&events, |event| value(event).is_err());
            notes.extend(
                lacking.map(|it| format!("samples of {it} have no {name}, and are only counted")),
            );
        }
        if self.has_key(&super::STACKS) {
            let has_chain = sample::CALLCHAIN | sample::STACK_USER;
            let lacking =
                names(&events, |it| it.attr.samples(sample::IP) && !it.attr.samples(has_chain));
            notes.extend(lacking.map(|it| {
                format!("{it} was recorded without -g, so each stack has only its leaf")
            }));
        }
        Ok(notes)
    }
}

/// The most telling reason, if there are events and none is fit.
fn fits_none<T>(events: &[&Event], bind: impl Fn(&Event) -> Result<T, Unfit>) -> Option<Unfit> {
    let reasons: Option<Vec<Unfit>> = events.iter().map(|event| bind(event).err()).collect();
    reasons?.into_iter().max_by_key(|&why| why != Unfit::Absent)
}

fn names(events: &[&Event], is_named: impl Fn(&Event) -> bool) -> Option<String> {
    let named = events.iter().filter(|event| is_named(event));
    let mut names: Vec<String> = named.map(|it| it.name.escape_debug().to_string()).collect();
    if names.len() > LISTED_EVENTS {
        let more = format!("{} more", names.len() - LISTED_EVENTS);
        names.splice(LISTED_EVENTS.., [more]);
    }
    (!names.is_empty()).then(|| names.join(", "))
}

fn refuse_key(name: &str, why: Unfit, events: &[&Event]) -> String {
    let fields = |event: &Event| choices(event, |name| bind::key(name, event).is_ok());
    let has_it = |name: &&str| events.iter().any(|event| bind::key(name, event).is_ok());
    let built_in: Vec<&str> = BUILT_IN.into_iter().filter(has_it).collect();
    let shown = name.escape_debug();
    let problem = match (name, why) {
        (_, Unfit::TooLarge) => format!(
            "{shown} is too large for a key, which is a number, a string or a fixed array of at most \
             256 bytes"
        ),
        ("cgroup", _) => {
            "the samples have no cgroup; record with `perf record --all-cgroups`".into()
        }
        ("cpu", _) => "the samples have no CPU; record with `perf record --sample-cpu`".into(),
        ("path", _) => "path is for system calls that take a file name, or with -y under the bpf engine a descriptor".into(),
        ("errno", _) => {
            "errno is for the spans and exits of system calls, as in -e syscalls:openat".into()
        }
        _ => {
            let all = events.iter().flat_map(|event| fields(event));
            let near = did_you_mean(name, all.chain(built_in.iter().map(|&it| it.into())));
            format!("no selected event has {shown}{near}")
        }
    };
    format!(
        "--by: {problem}{}\nother keys: {}",
        listing("fields", events, fields),
        built_in.join(", ")
    )
}

fn refuse_value(name: &str, why: Unfit, events: &[&Event]) -> String {
    let numbers = |event: &Event| choices(event, |name| bind::value(Some(name), event).is_ok());
    let shown = name.escape_debug();
    let problem = match why {
        Unfit::NoNumber => format!("{shown} is not a number"),
        _ if name == span::DURATION => {
            "only spans have a duration; name one, as in -e syscalls:read, or give --spans".into()
        }
        _ => {
            let near = did_you_mean(name, events.iter().flat_map(|event| numbers(event)));
            format!("no selected event has {shown}{near}")
        }
    };
    format!("--value: {problem}{}", listing("numbers", events, numbers))
}

/// The fields that are fit, each as it is to be typed.
fn choices(event: &Event, is_fit: impl Fn(&str) -> bool) -> Vec<String> {
    let fields = event.format.iter().flat_map(|format| format.visible_fields());
    let typed = fields.filter(|field| !field.common).filter_map(|field| {
        let own = &field.name;
        let plain = if BUILT_IN.contains(&&**own) { format!("fields.{own}") } else { own.clone() };
        [plain, format!("{own}[0]")].into_iter().find(|name| is_fit(name))
    });
    typed.collect()
}

fn listing(noun: &str, events: &[&Event], choices: impl Fn(&Event) -> Vec<String>) -> String {
    let line = |event: &&Event| {
        let choices = Some(choices(event).join(", ")).filter(|text| !text.is_empty());
        let choices = choices.as_deref().unwrap_or("none").escape_debug();
        format!("\n{noun} of {}: {choices}", event.name.escape_debug())
    };
    let mut lines: String = events.iter().take(LISTED_EVENTS).map(line).collect();
    if let Some(more @ 1..) = events.len().checked_sub(LISTED_EVENTS) {
        lines += &format!("\n(and {more} more events; `ptrace-live list EVENT` has their fields)");
    }
    lines
}
