//! `--where`: ftrace's filter syntax, compiled for one event.
//!
//! The text is parsed once, and then bound to each event's fields. An event may not fit a filter,
//! which is an error only if no event does.

mod bind;
mod condition;
mod error;
mod parse;
mod program;

use anyhow::Result;
pub(super) use condition::Condition;
use error::FilterError;
use parse::Expression;
pub use program::{Comparison, FilterStep, Next, Number, Program, Test, Text};

use crate::model::record::Event;
use crate::model::tracepoint::Arch;

/// A filter whose syntax is sound.
pub(super) struct Filter {
    text: String,
    expression: Expression,
}

impl Filter {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let expression = parse::parse(text).map_err(|error| error.report(text, &[]))?;
        Ok(Self { text: text.into(), expression })
    }

    /// What it asks of each event, or why it does not fit that one. Fails if it fits
    /// none. `arch` numbers the syscalls and errors that it names.
    pub(super) fn bind(
        &self,
        events: &[&Event],
        arch: Option<Arch>,
    ) -> Result<Vec<Result<Condition, String>>> {
        let bind = |event: &&Event| bind::bind(&self.expression, event.format.as_deref(), arch);
        let bound: Vec<_> = events.iter().map(bind).collect();
        if bound.iter().all(Result::is_err) {
            let errors = bound.iter().zip(events);
            let errors = errors.filter_map(|(bound, event)| Some((bound.as_ref().err()?, event)));
            // The event that came closest to fitting is likely the one that was meant.
            if let Some((error, event)) = errors.rev().max_by_key(|(error, _)| error.at) {
                let has_it = |other: &&Event| {
                    let both = other.format.as_ref().zip(error.lacks.as_ref());
                    both.is_some_and(|(format, name)| format.field(name).is_some())
                };
                let mut concerned = vec![*event];
                concerned.extend(events.iter().copied().filter(has_it));
                if concerned.len() == 1 && error.lacks.is_some() {
                    concerned = events.into();
                }
                return Err(error.report(&self.text, &concerned));
            }
        }
        Ok(bound.into_iter().map(|bound| bound.map_err(|error| error.message)).collect())
    }
}

#[cfg(test)]
mod tests;
