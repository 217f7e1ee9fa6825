//! The spans that a selection asks of a recording, found among its events.

use anyhow::Result;

use super::Selection;
use super::calls::Offer;
use super::events::matcher;
use super::pair::{WAKEUP, WAKEUP_NEW, WAKING};
use crate::error::usage;
use crate::event::split_list;
use crate::model::record::Header;
use crate::model::span::{self, Names, Side};
use crate::model::tracepoint::Arch;

/// The events that a pattern names; or if there is none, the spans that could be made, and `true`.
fn find(pattern: &str, header: &Header) -> (Vec<String>, bool) {
    let events =
        header.events.iter().filter(|it| !span::is_unfinished(it) && Side::of(&it.name).is_none());
    let (names, fits) = (events.map(|event| event.name.as_str()), matcher(pattern));
    let own: Vec<String> = match names.clone().any(|name| name == pattern) {
        true => vec![pattern.into()],
        false => names.clone().filter(|name| fits(name)).map(Into::into).collect(),
    };
    let of_enter = |name| Names::of_half(name).filter(|it| it.enter == name).map(|it| it.span);
    match own.is_empty() {
        true => (
            names.filter_map(of_enter).filter(|span| span == pattern || fits(span)).collect(),
            true,
        ),
        false => (own, false),
    }
}

impl Selection {
    /// Parts its lists, and fills in its pairs and the spans that it names.
    pub fn find_spans(&mut self, header: &Header) -> Result<()> {
        if self.has_fetches() {
            return Err(usage(
                "--fetch and --args read a running program; a recording has the fields that `record` was told to fetch",
            ));
        }
        let has = |name: &str| header.events.iter().any(|event| event.name == name);
        if self.calls.is_some() {
            let numbered = header.arch().into_iter().flat_map(Arch::syscalls).map(|(call, _)| call);
            self.take_calls(Offer::of_recording(header), &Vec::from_iter(numbered))?;
        }
        self.take_pairs(has)?;
        for choice in &mut self.events {
            for item in std::mem::take(&mut choice.patterns) {
                let is_pair = has(&item) || self.pairs.iter().any(|pair| pair.name == item);
                choice.patterns.extend(if is_pair { vec![item] } else { split_list(&item)? });
            }
            let found = choice.patterns.iter().map(|pattern| find(pattern, header));
            self.named_spans.extend(found.filter(|it| it.1).flat_map(|it| it.0));
        }
        for pair in &mut self.pairs {
            if pair.starts.len() > 1 {
                let lacks = |name: &str| find(name, header).0.is_empty();
                pair.starts.retain(|start| start != WAKEUP_NEW || !lacks(start));
                pair.starts[0] =
                    if lacks(WAKEUP) && !lacks(WAKING) { WAKING } else { WAKEUP }.into();
            }
            for side in pair.starts.iter_mut().chain([&mut pair.end]) {
                let (mut names, is_span) = find(side, header);
                let (Some(name), []) = (names.pop(), &names[..]) else {
                    let problem = if names.is_empty() { "none" } else { "several" };
                    let (pair, side) = (pair.name.escape_debug(), side.escape_debug());
                    return Err(usage(format!(
                        "{pair} needs one event {side}, and the recording has {problem}"
                    )));
                };
                self.named_spans.extend(is_span.then(|| name.clone()));
                *side = name;
            }
        }
        Ok(())
    }
}
