//! Spans between any two events: `--until`, and the presets that are named `span:…`.

use anyhow::Result;

pub use super::pairing::{BoundPair, MatchKey};
use super::{EventChoice, Fetches, Selection};
use crate::error::usage;
use crate::event::{is_probe, split_items};
use crate::text::list;

/// How many spans of a pair can be open at once: one for each thread or request, or else by `--on`.
pub const OPEN_BY_THREAD: u32 = 1 << 15;
const OPEN_BY_KEY: u32 = 1 << 17;
pub const MAX_OPEN: u32 = 1 << 24;
/// The most memory for those of one pair, unless their number is given.
pub const OPEN_BYTES: usize = 256 << 20;

pub const SWITCH: &str = "sched:sched_switch";
pub const WAKEUP: &str = "sched:sched_wakeup";
pub const WAKEUP_NEW: &str = "sched:sched_wakeup_new";
/// `perf sched record` has this in place of [`WAKEUP`].
pub const WAKING: &str = "sched:sched_waking";

/// `--until`, with the `--where` and the `--on` that follow it.
#[derive(Clone, Debug, Default)]
pub struct Until {
    /// Empty if only `--on` was given.
    pub event: String,
    pub filter: Option<String>,
    pub fetches: Fetches,
    pub on: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preset {
    OffCpu,
    RunQueue,
    BlockIo,
}

#[derive(Clone, Debug)]
pub struct Pair {
    pub name: String,
    pub preset: Option<Preset>,
    /// Events as they were typed, until the source puts their exact names here. Only a thread's wait
    /// for a CPU has several starts.
    pub starts: Vec<String>,
    pub end: String,
    /// Each is about its event if it fits that, and else about the span.
    pub(super) filters: [Option<String>; 2],
    pub fetches: [Fetches; 2],
    /// The start's and the end's name of what must be equal. Without any, that is the thread.
    pub(super) on: Vec<[String; 2]>,
}

impl Preset {
    pub const ALL: [Self; 3] = [Self::OffCpu, Self::RunQueue, Self::BlockIo];

    pub fn name(self) -> &'static str {
        ["span:off-cpu", "span:run-queue", "span:block-io"][self as usize]
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::OffCpu => {
                "From a thread's leaving a CPU until it runs again; has state and duration"
            }
            Self::RunQueue => {
                "From a thread's becoming runnable until it runs; has preempted and duration"
            }
            Self::BlockIo => {
                "From a request's issue until it completes; has dev, sector, bytes, rwbs, error and duration"
            }
        }
    }

    fn named(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(&text.replace('_', "-")))
    }

    fn pair(self) -> Pair {
        let (starts, end, filter, on): (&[&str], _, _, &[[&str; 2]]) = match self {
            // Not the idle task, and not one that leaves for good.
            Self::OffCpu => (
                &[SWITCH],
                SWITCH,
                Some("prev_pid != 0 && !(prev_state & 48)"),
                &[["prev_pid", "next_pid"]],
            ),
            Self::RunQueue => (&[WAKEUP, WAKEUP_NEW, SWITCH], SWITCH, None, &[]),
            Self::BlockIo => (
                &["block:block_rq_issue"],
                "block:block_rq_complete",
                None,
                &[["dev"; 2], ["sector"; 2]],
            ),
        };
        Pair {
            name: self.name().into(),
            preset: Some(self),
            starts: starts.iter().map(|&start| start.into()).collect(),
            end: end.into(),
            filters: [filter.map(Into::into), None],
            fetches: Default::default(),
            on: on.iter().map(|names| names.map(Into::into)).collect(),
        }
    }
}

impl Pair {
    fn between(start: EventChoice, until: Until) -> Result<Self> {
        let EventChoice { patterns: starts, filter, fetches, .. } = start;
        if until.event.is_empty() || starts.is_empty() {
            return Err(usage("a pair is given as -e START --until END, with --on after those"));
        }
        let one = |flag: &str, list: &str| match split_items(list)?[..] {
            [event]
                if (is_probe(event) || !event.contains('{')) && Preset::named(event).is_none() =>
            {
                Ok(event.to_owned())
            }
            _ => Err(usage(format!("{flag} takes one event for a pair, and not {list:?}"))),
        };
        let (start, end) = (one("-e", &starts.join(","))?, one("--until", &until.event)?);
        let mut on = Vec::new();
        for text in &until.on {
            for key in list::ranges(text, &['=']).map_err(|why| usage(format!("--on: {why}")))? {
                let (first, last) = key.split_once('=').unwrap_or((key, key));
                on.push([first, last.trim_start_matches('=')].map(|name| name.trim().into()));
            }
        }
        let name = format!("span:{start}..{end}");
        Ok(Self {
            name,
            preset: None,
            starts: vec![start],
            end,
            filters: [filter, until.filter],
            fetches: [fetches, until.fetches],
            on,
        })
    }

    pub fn sides(&self) -> impl Iterator<Item = &String> {
        self.starts.iter().chain([&self.end])
    }

    pub fn max_open(&self, selection: &Selection) -> u32 {
        let by_key = self.preset.is_none() && !self.on.is_empty();
        selection.max_open_spans.unwrap_or(if by_key { OPEN_BY_KEY } else { OPEN_BY_THREAD })
    }
}

impl Selection {
    pub fn preset(&self, preset: Preset) -> Option<&Pair> {
        self.pairs.iter().find(|pair| pair.preset == Some(preset))
    }

    /// Fills in [`pairs`](Self::pairs), and leaves their names among the events. One that the source
    /// `has` as an event needs no joining.
    pub fn take_pairs(&mut self, has: impl Fn(&str) -> bool) -> Result<()> {
        for choice in &mut self.events {
            if let Some(until) = choice.until.take() {
                let mut pair = Pair::between(std::mem::take(choice), until)?;
                let is_like = |other: &&Pair| other.name.split('#').next() == Some(&pair.name);
                if let earlier @ 1.. = self.pairs.iter().filter(is_like).count() {
                    pair.name += &format!("#{}", earlier + 1);
                }
                choice.patterns = vec![pair.name.clone()];
                self.pairs.extend((!has(&pair.name)).then_some(pair));
                continue;
            }
            for list in std::mem::take(&mut choice.patterns) {
                for item in split_items(&list)? {
                    let preset = Preset::named(item);
                    choice.patterns.push(preset.map_or(item, |it| it.name()).into());
                    let is_new = |it: &Preset| {
                        !has(it.name()) && self.pairs.iter().all(|pair| pair.preset != preset)
                    };
                    self.pairs.extend(preset.filter(is_new).map(Preset::pair));
                }
            }
        }
        match self.max_open_spans {
            None | Some(1..=MAX_OPEN) => Ok(()),
            _ => Err(usage(format!("--max-open-spans takes a number from 1 to {MAX_OPEN}"))),
        }
    }
}
