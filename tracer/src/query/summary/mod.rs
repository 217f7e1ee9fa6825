//! What a summary groups by and adds up. Bound to an event, it is what both eBPF and the sink follow.

mod bind;
mod check;
mod unit;

use std::time::Duration;

use anyhow::Result;
pub use bind::{Bound, KeySource};
pub use unit::Unit;

use crate::error::usage;
use crate::model::record::Event;
use crate::text::list;

pub const DEFAULT_MAX_GROUPS: usize = 10_000;
const MOST_GROUPS: usize = 1_000_000;
const MAX_KEYS: usize = 16;
/// A shorter interval would be over before the last one was read.
const LEAST_INTERVAL: Duration = Duration::from_millis(10);

/// The keys that are no field. They win over a field of the same name, which is then `fields.NAME`.
const BUILT_IN: [&str; 15] = [
    "event", "syscall", "errno", "path", "comm", "pid", "tid", "cpu", "cgroup", "host", "symbol",
    "dso", "stack", "ustack", "kstack",
];

#[derive(Clone, Debug)]
pub struct SummaryQuery {
    /// Each makes a table.
    pub groupings: Vec<Grouping>,
    pub interval: Option<Duration>,
    /// For each table and interval.
    pub max_groups: usize,
    /// How many rows are shown, besides `other`.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Grouping {
    /// What `top` calls the table.
    pub title: &'static str,
    pub keys: Vec<String>,
    /// Spans have their duration if this is `None`.
    pub value: Option<String>,
    pub events: Events,
    /// Its last key is `errno`, which is not shown: it only tells how many of a row are errors.
    pub counts_errors: bool,
}

/// Which of the selected events a table has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Events {
    #[default]
    All,
    /// Those that have no fields, such as `cpu-clock`.
    Sampling,
    Syscalls,
}

impl Default for SummaryQuery {
    fn default() -> Self {
        let groupings = vec![Grouping::default()];
        Self { groupings, interval: None, max_groups: DEFAULT_MAX_GROUPS, limit: None }
    }
}

impl SummaryQuery {
    /// Takes the keys as users type them, and checks all that needs no event. With `has_chains`, a
    /// table that has no stack among its keys gets one.
    pub fn settle(&mut self, has_chains: bool) -> Result<()> {
        if !(1..=MOST_GROUPS).contains(&self.max_groups) {
            return Err(usage(format!("--max-groups takes a number from 1 to {MOST_GROUPS}")));
        }
        if self.interval.is_some_and(|interval| interval < LEAST_INTERVAL) {
            return Err(usage(format!("the shortest interval is {LEAST_INTERVAL:?}")));
        }
        self.groupings.iter_mut().try_for_each(|grouping| grouping.settle(has_chains))
    }

    pub fn has_key(&self, names: &[&str]) -> bool {
        self.groupings.iter().any(|grouping| grouping.has_key(names))
    }

    pub fn has_stacks(&self) -> bool {
        self.has_key(&STACKS)
    }

    pub fn has_symbols(&self) -> bool {
        self.has_stacks() || self.has_key(&["symbol", "dso"])
    }
}

const STACKS: [&str; 3] = ["stack", "ustack", "kstack"];

impl Grouping {
    pub fn new(title: &'static str, keys: &str, events: Events) -> Self {
        Self { title, keys: vec![keys.into()], value: None, events, counts_errors: false }
    }

    /// The table of `trace -s`.
    pub fn of_calls() -> Self {
        Self { counts_errors: true, ..Self::new("system calls", "syscall,errno", Events::Syscalls) }
    }

    fn has_key(&self, names: &[&str]) -> bool {
        self.keys.iter().any(|key| names.contains(&key.as_str()))
    }

    fn settle(&mut self, has_chains: bool) -> Result<()> {
        for text in std::mem::take(&mut self.keys) {
            for word in list::words(&text).map_err(|why| usage(format!("--by: {why}")))? {
                let built_in = BUILT_IN.into_iter().find(|name| name.eq_ignore_ascii_case(word));
                let key = built_in.unwrap_or(word);
                self.keys.extend((!self.has_key(&[key])).then(|| key.into()));
            }
        }
        if has_chains && !self.has_key(&STACKS) {
            self.keys.insert(self.keys.len() - usize::from(self.counts_errors), "stack".into());
        }
        if self.keys.is_empty() {
            self.keys.push("event".into());
        }
        self.value = self.value.as_deref().map(|value| value.trim().into());
        match self.keys.len() {
            ..=MAX_KEYS => Ok(()),
            keys => Err(usage(format!("--by has {keys} keys, and the limit is {MAX_KEYS}"))),
        }
    }

    fn takes(&self, event: &Event) -> bool {
        match self.events {
            Events::All => true,
            Events::Sampling => event.format.is_none(),
            Events::Syscalls => {
                event.format.as_ref().is_some_and(|it| it.system.ends_with("syscalls"))
            }
        }
    }
}
