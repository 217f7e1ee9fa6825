//! What is wrong with a filter, shown under its text.

use std::fmt::Write;

use anyhow::Error;

use crate::error::usage;
use crate::model::record::Event;
use crate::text::nearest::did_you_mean;

/// How many characters of the text are shown on each side of an error.
const CONTEXT: usize = 70;
/// How many events have their fields listed.
const LISTED_EVENTS: usize = 6;

#[derive(Debug)]
pub(super) struct FilterError {
    /// A byte offset in the text.
    pub at: usize,
    pub message: String,
    /// The field that the event does not have, if that is the error.
    pub lacks: Option<String>,
}

impl FilterError {
    pub(super) fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), lacks: None }
    }

    pub(super) fn report(&self, text: &str, events: &[&Event]) -> Error {
        let (before, after) = text.split_at(self.at);
        let skipped = before.chars().count().saturating_sub(CONTEXT);
        let excerpt = before.chars().skip(skipped).chain(after.chars().take(CONTEXT));
        let excerpt: String = excerpt.map(|c| if c.is_control() { ' ' } else { c }).collect();
        let indent = " ".repeat(before.chars().count() - skipped);
        let mut report = format!("bad filter: {}", self.message);
        if let Some(field) = &self.lacks {
            let names = || events.iter().flat_map(|event| field_names(event));
            if names().any(|name| name == field) {
                report = "bad filter: no one event has all of these fields; give each -e a \
                          --where of its own, or join an enter with its exit by --spans"
                    .into();
            } else {
                report += &did_you_mean(field, names());
            }
        }
        let _ = write!(report, "\n  {excerpt}\n  {indent}^");
        for event in events.iter().take(LISTED_EVENTS) {
            let names: Vec<_> = field_names(event).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            let _ = write!(
                report,
                "\nfields of {}: {}",
                event.name.escape_debug(),
                names.escape_debug()
            );
        }
        if let Some(more @ 1..) = events.len().checked_sub(LISTED_EVENTS) {
            let _ = write!(
                report,
                "\n(and {more} more events; `ptrace-live list EVENT` has their fields)"
            );
        }
        usage(report)
    }
}

fn field_names(event: &Event) -> impl Iterator<Item = &str> {
    let fields = event.format.iter().flat_map(|format| format.visible_fields());
    fields.filter(|field| !field.common).map(|field| field.name.as_str())
}
