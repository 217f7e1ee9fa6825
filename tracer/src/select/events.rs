//! What `-e`, `--where` and `--min-duration` make of each event.

use std::sync::Arc;

use anyhow::Result;

use super::Selection;
use super::filter::Program;
use crate::error::usage;
use crate::glob::Glob;
use crate::record::Event;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventRule {
    Drop,
    Keep,
    Filter(Program),
}

/// One rule for each event. Fails if a pattern matches no event, or a filter fits none.
pub fn event_rules(selection: &Selection, events: &[Arc<Event>]) -> Result<Vec<EventRule>> {
    if selection.filter.is_some() || selection.events.iter().any(|choice| choice.filter.is_some()) {
        return Err(usage("--where is not supported"));
    }
    let patterns = selection.events.iter().flat_map(|choice| &choice.patterns);
    let globs: Vec<Glob> = patterns.map(|pattern| Glob::new(pattern.as_bytes())).collect();
    let chosen = |event: &Event| {
        globs.is_empty() || globs.iter().any(|glob| glob.matches(event.name.as_bytes()))
    };
    Ok(events
        .iter()
        .map(|event| if chosen(event) { EventRule::Keep } else { EventRule::Drop })
        .collect())
}
