//! The one selection. The stream evaluates it in user space, and the live source hands the same
//! value to eBPF.

pub mod calls;
pub mod capture;
mod events;
pub mod filter;
pub mod involving;
pub mod pair;
mod pairing;
pub mod parse;
mod recorded;
pub mod summary;
pub mod time;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use calls::Calls;
pub use events::EventRule;
use pair::{Pair, Until};

use crate::model::record::Header;
use crate::model::span::{Names, Side};

/// Different fields must all match, and the values of one are alternatives. An empty one matches
/// everything. `pids` and `tids` count as one field.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    /// Those of `pids` whose present descendants are selected too.
    pub trees: Vec<u32>,
    /// Also the processes that selected tasks start.
    pub follow: bool,
    /// Also what other tasks cause to the selected ones.
    pub involving: bool,
    pub cpus: Vec<u32>,
    pub comms: Vec<Vec<u8>>,
    /// Directories of cgroup v2, or paths from its root.
    pub cgroups: Vec<PathBuf>,
    pub uids: Vec<u32>,
    pub events: Vec<EventChoice>,
    /// If so, those are names of system calls, and all of them if there is none.
    pub calls: Option<Calls>,
    /// Say what each descriptor of a system call is.
    pub paths: bool,
    /// A `--where` for all events.
    pub filter: Option<String>,
    /// Those that come before every event, and so are for all.
    pub fetches: Fetches,
    /// Join each enter with its exit, and select among the spans.
    pub spans: bool,
    /// The spans that `events` name, which are joined anyway. The source fills this in.
    pub named_spans: Vec<String>,
    /// Likewise, the spans between any two events.
    pub pairs: Vec<Pair>,
    /// How many spans of each pair can be open at once.
    pub max_open_spans: Option<u32>,
    pub unfinished: Option<Unfinished>,
    pub min_duration: Option<Duration>,
    pub times: Vec<RangeInclusive<u64>>,
}

/// Whether the spans that are still open at the end come with the others, or alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Unfinished {
    Also,
    Only,
}

/// One `-e`, with the `--where` and the `--until` that follow it.
#[derive(Clone, Debug, Default)]
pub struct EventChoice {
    /// Event names or globs. The live source puts the exact names of what it opened here.
    pub patterns: Vec<String>,
    pub filter: Option<String>,
    pub fetches: Fetches,
    pub until: Option<Until>,
}

/// The `--fetch` and the `--args` that follow an `-e` or an `--until`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fetches {
    pub lists: Vec<String>,
    pub arguments: bool,
}

impl EventChoice {
    pub fn of(pattern: &str) -> Self {
        Self { patterns: vec![pattern.into()], ..Self::default() }
    }
}

impl Selection {
    /// The longest name that the kernel keeps for a task.
    pub const MAX_COMM: usize = 15;

    /// Narrows the last event or `--until`, or all events if there is none yet.
    pub fn add_filter(&mut self, expression: &str) {
        let filter = match self.events.last_mut() {
            Some(EventChoice { until: Some(until), .. }) => &mut until.filter,
            Some(last) => &mut last.filter,
            None => &mut self.filter,
        };
        let both = filter.take().map(|first| format!("({first}) && ({expression})"));
        *filter = both.or_else(|| Some(expression.into()));
    }

    /// Likewise.
    pub fn last_fetches(&mut self) -> &mut Fetches {
        match self.events.last_mut() {
            Some(EventChoice { until: Some(until), .. }) => &mut until.fetches,
            Some(last) => &mut last.fetches,
            None => &mut self.fetches,
        }
    }

    pub fn has_fetches(&self) -> bool {
        let untils = self.events.iter().filter_map(|it| Some(&it.until.as_ref()?.fetches));
        let mut all = self.events.iter().map(|it| &it.fetches).chain(untils).chain([&self.fetches]);
        all.any(|it| *it != Fetches::default())
    }

    pub fn has_spans(&self) -> bool {
        self.spans || !self.named_spans.is_empty() || !self.pairs.is_empty()
    }

    /// Whether an enter and its exit come out as this span. Those that a pair uses stay apart.
    pub fn joins(&self, names: &Names) -> bool {
        let is_used =
            |half: &String| self.pairs.iter().any(|pair| pair.sides().any(|it| it == half));
        self.named_spans.contains(&names.span)
            || self.spans
                && Side::of(&names.span).is_none()
                && !is_used(&names.enter)
                && !is_used(&names.exit)
    }

    /// Whether a filter has this name in it.
    pub fn filters_by(&self, name: &str) -> bool {
        let texts =
            self.events.iter().filter_map(|choice| choice.filter.as_ref()).chain(&self.filter);
        texts
            .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .any(|word| word == name)
    }

    /// Whether it wants to know what the threads are in that are already blocked.
    pub fn needs_blocked_threads(&self) -> bool {
        self.shows_hangs() || self.preset(pair::Preset::OffCpu).is_some()
    }

    pub fn has_ids(&self) -> bool {
        !self.pids.is_empty() || !self.tids.is_empty()
    }

    pub fn has_owner(&self) -> bool {
        !self.cgroups.is_empty() || !self.uids.is_empty()
    }

    /// What it leaves out of a stream with this header, where its author may have meant otherwise.
    pub fn notes(&self, header: &Header) -> Vec<String> {
        let spaced = self.comms.iter().find(|name| name.trim_ascii().contains(&b' '));
        let spaced = spaced.map(|name| {
            let name = String::from_utf8_lossy(name);
            format!("--comms takes {name:?} as one name, as only commas and newlines part names")
        });
        // Among all calls, a filter is meant for those that it fits.
        let dropped = self.calls.is_none().then(|| events::dropped_by_filters(self, header));
        dropped.into_iter().flatten().chain(spaced).collect()
    }

    /// Whether any task is left out.
    pub fn has_tasks(&self) -> bool {
        self.has_ids() || self.has_owner() || !self.comms.is_empty()
    }
}

/// Asks the live machine whether a thread has the selected cgroup and user; `None` if it is gone.
pub type OwnerProbe = Box<dyn Fn(u32) -> Option<bool> + Send + Sync>;
