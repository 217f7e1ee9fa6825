//! `--where`: ftrace's filter syntax, compiled for one event.
//!
//! The text is parsed once, and then bound to each event's fields. An event may not fit a filter,
//! which is an error only if no event does.

mod bind;
mod condition;
mod mistake;
mod parse;
mod program;

use anyhow::Result;
pub(super) use condition::Condition;
use mistake::Mistake;
use parse::Expression;
pub use program::{Comparison, Next, Number, Program, Step, Test, Text};

use crate::record::Event;
use crate::tracepoint::Arch;

/// A filter whose syntax is sound.
pub(super) struct Filter {
    text: String,
    expression: Expression,
}

impl Filter {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let expression = parse::parse(text).map_err(|mistake| mistake.report(text, &[]))?;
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
            let mistakes = bound.iter().zip(events);
            let mistakes =
                mistakes.filter_map(|(bound, event)| Some((bound.as_ref().err()?, event)));
            // The event that came closest to fitting is likely the one that was meant.
            if let Some((mistake, event)) = mistakes.rev().max_by_key(|(mistake, _)| mistake.at) {
                let has_it = |other: &&Event| {
                    let both = other.format.as_ref().zip(mistake.lacks.as_ref());
                    both.is_some_and(|(format, name)| format.field(name).is_some())
                };
                let mut concerned = vec![*event];
                concerned.extend(events.iter().copied().filter(has_it));
                if concerned.len() == 1 && mistake.lacks.is_some() {
                    concerned = events.into();
                }
                return Err(mistake.report(&self.text, &concerned));
            }
        }
        Ok(bound.into_iter().map(|bound| bound.map_err(|mistake| mistake.message)).collect())
    }
}

#[cfg(test)]
mod tests;
