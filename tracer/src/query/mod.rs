//! The one selection. The stream evaluates it in user space, and the live source hands the same
//! value to eBPF.

pub mod capture;
mod events;
pub mod filter;
pub mod involving;
pub mod parse;
pub mod summary;
pub mod time;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

pub use events::EventRule;

use crate::model::record::Header;

/// Different fields must all match, and the values of one are alternatives. An empty one matches
/// everything. `pids` and `tids` count as one field.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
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
    /// A `--where` for all events.
    pub filter: Option<String>,
    /// Join each enter with its exit, and select among the spans.
    pub spans: bool,
    pub min_duration: Option<Duration>,
    pub times: Vec<RangeInclusive<u64>>,
}

/// One `-e`, with the `--where` that follows it.
#[derive(Clone, Debug, Default)]
pub struct EventChoice {
    /// Event names or globs. The live source puts the exact names of what it opened here.
    pub patterns: Vec<String>,
    pub filter: Option<String>,
}

impl EventChoice {
    pub fn of(pattern: &str) -> Self {
        Self { patterns: vec![pattern.into()], ..Self::default() }
    }
}

impl Selection {
    /// The longest name that the kernel keeps for a task.
    pub const MAX_COMM: usize = 15;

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
        events::dropped_by_filters(self, header).into_iter().chain(spaced).collect()
    }

    /// Whether any task is left out.
    pub fn has_tasks(&self) -> bool {
        self.has_ids() || self.has_owner() || !self.comms.is_empty()
    }
}

/// Asks the live machine whether a thread has the selected cgroup and user; `None` if it is gone.
pub type OwnerProbe = Box<dyn Fn(u32) -> Option<bool> + Send + Sync>;
