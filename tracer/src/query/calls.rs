//! The events of `trace`: system calls by their names and classes, with signals and exits.

use anyhow::Result;

use super::{EventChoice, Selection, Unfinished};
use crate::error::usage;
use crate::model::record::Header;
use crate::model::span::{self, Names};
use crate::model::tracepoint::signature::{self, CLASSES};
use crate::text::glob::Glob;
use crate::text::list;
use crate::text::nearest::did_you_mean;

pub const SIGNAL: &str = "signal:signal_deliver";
pub const EXIT: &str = "sched:sched_process_exit";
/// For the calls that have no event of their own.
pub const OTHERS: &str = "raw_syscalls:syscall";
/// A call that has taken this long is shown as unfinished, and again when it ends.
const HANG_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Calls {
    /// With signals, exits and the calls that hang.
    Listed,
    /// Only those that end.
    Summed,
}

/// What a source has.
#[derive(Default)]
pub struct Offer {
    /// Each call's name and its event, and whether that is a span.
    pub calls: Vec<(String, String, bool)>,
    /// Those of [`SIGNAL`], [`EXIT`] and [`OTHERS`].
    pub others: Vec<&'static str>,
}

impl Offer {
    pub fn of_recording(header: &Header) -> Self {
        let has = |name: &str| header.events.iter().any(|event| event.name == name);
        let mut offer = Self::default();
        for event in header.events.iter().filter(|event| !span::is_unfinished(event)) {
            let (Some(format), halves) = (&event.format, Names::of_half(&event.name)) else {
                continue;
            };
            let (name, is_span) = match halves {
                _ if span::is_span(event) => (event.name.clone(), true),
                Some(names) if names.enter == event.name && !has(&names.span) => {
                    let is_span =
                        has(&names.exit) && format.syscall().is_none_or(signature::returns);
                    (if is_span { names.span } else { names.enter }, is_span)
                }
                _ => continue,
            };
            match format.syscall().map(signature::call_name) {
                Some(call) if offer.calls.iter().all(|it| it.1 != name) => {
                    offer.calls.push((call.into(), name, is_span))
                }
                None if name == OTHERS => offer.others.push(OTHERS),
                _ => {}
            }
        }
        offer.others.retain(|_| offer.calls.is_empty());
        offer.others.extend([SIGNAL, EXIT].into_iter().filter(|name| has(name)));
        offer
    }

    /// The calls among `known` that a list names, and the events that it names as such.
    fn choose<'a>(list: &'a str, known: &[&str]) -> Result<(Vec<bool>, Vec<&'a str>)> {
        let list = list.trim().strip_prefix("trace=").unwrap_or(list);
        let words = list::words(list).map_err(|why| usage(format!("-e: {why}")))?;
        let (events, words): (Vec<&str>, Vec<&str>) =
            words.into_iter().partition(|word| word.contains(':'));
        // As in strace, a list that starts with `!` is of the calls to leave out.
        let is_inverted = words.first().is_some_and(|word| word.starts_with('!'));
        let mut chosen = vec![is_inverted; known.len()];
        for word in words {
            let name = word.trim_start_matches('!').to_lowercase();
            let class = name.trim_start_matches('%').replace("network", "net");
            let is_class = CLASSES.contains(&&*class)
                && (name.starts_with('%') || !signature::is_known(&name));
            let glob = Glob::new(if name == "all" {
                b"*"
            } else {
                signature::call_name(&name).as_bytes()
            });
            let fits = |call: &&str| {
                if is_class {
                    signature::is_in_class(call, &class)
                } else {
                    glob.matches(call.as_bytes())
                }
            };
            if !(is_class || name == "all" || known.iter().any(fits) || signature::is_known(&name))
            {
                let classes = CLASSES.map(|class| format!("%{class}"));
                let hint = did_you_mean(
                    &name,
                    known.iter().copied().chain(classes.iter().map(String::as_str)),
                );
                return Err(usage(format!(
                    "-e: there is no system call {name:?}{hint}\nthe classes are {}",
                    classes.join(", ")
                )));
            }
            let is_kept = !is_inverted && !word.starts_with('!');
            chosen
                .iter_mut()
                .zip(known)
                .filter(|(_, call)| fits(call))
                .for_each(|(it, _)| *it = is_kept);
        }
        Ok((chosen, events))
    }
}

impl Selection {
    pub fn shows_hangs(&self) -> bool {
        self.calls == Some(Calls::Listed) && self.unfinished.is_some()
    }

    /// How long a call must have taken to be shown as a hang, and whether one that was already blocked
    /// is shown at once.
    pub fn hang_ns(&self) -> Option<(u64, bool)> {
        let least = self.min_duration.map_or(0, |it| it.as_nanos() as u64);
        self.shows_hangs().then_some((HANG_NS.max(least), least == 0))
    }

    /// Puts events in place of the names of calls. `numbered` has the calls that [`OTHERS`] can tell.
    pub fn take_calls(&mut self, mut offer: Offer, numbered: &[&str]) -> Result<()> {
        let Some(calls) = self.calls else { return Ok(()) };
        offer.calls.retain(|(_, _, is_span)| *is_span || calls == Calls::Listed);
        let (has_others, is_all) = (offer.others.contains(&OTHERS), self.events.is_empty());
        let is_raw = offer.calls.is_empty() && has_others;
        let known =
            if is_raw { numbered.to_vec() } else { offer.calls.iter().map(|it| &*it.0).collect() };
        self.events.extend(is_all.then(|| EventChoice::of("all")));
        let (common, mut has_span) = (self.filter.take(), false);
        let both = |first: Option<String>, second: Option<String>| {
            first.into_iter().chain(second).reduce(|a, b| format!("({a}) && ({b})"))
        };
        for choice in self.events.iter_mut() {
            choice.filter = both(common.clone(), choice.filter.take());
            if choice.until.is_some() {
                continue;
            }
            let list = choice.patterns.join(",");
            let (chosen, events) = Offer::choose(&list, &known)?;
            let named = offer.calls.iter().zip(&chosen).filter(|(_, is_chosen)| **is_chosen);
            has_span |= named.clone().any(|(call, _)| call.2);
            choice.patterns =
                named.map(|(call, _)| &*call.1).chain(events).map(Into::into).collect();
            if has_others && is_all || is_raw && chosen.contains(&true) {
                choice.patterns.push(OTHERS.into());
                choice.filter =
                    both(choice.filter.take(), (!is_all).then(|| by_name(&known, &chosen)));
                has_span = true;
            }
            if choice.patterns.is_empty() {
                let list = if is_all { "system calls".into() } else { format!("{list:?}") };
                return Err(usage(format!(
                    "there are no events of {list} here; a recording needs -e 'syscalls:*'"
                )));
            }
        }
        if calls == Calls::Listed {
            self.unfinished = self.unfinished.or(has_span.then_some(Unfinished::Also));
            for event in offer.others.into_iter().filter(|&event| event != OTHERS) {
                // The kernel ends each thread of a dying process with a SIGKILL, whatever the cause.
                let filter = (event == SIGNAL).then(|| "sig != 9".into());
                self.events.push(EventChoice { filter, ..EventChoice::of(event) });
            }
        }
        Ok(())
    }
}

/// A filter for `raw_syscalls`, from the shorter of the two lists.
fn by_name(known: &[&str], chosen: &[bool]) -> String {
    let is_most = 2 * chosen.iter().filter(|it| **it).count() > chosen.len();
    let listed = known.iter().zip(chosen).filter(|(_, is_chosen)| **is_chosen != is_most);
    let tests: Vec<String> =
        listed.map(|(call, _)| format!("syscall == {call}")).chain(["id == -2".into()]).collect();
    format!("{}({})", if is_most { "!" } else { "" }, tests.join(" || "))
}
