//! An event as the user named it, before it is opened.

use std::path::PathBuf;
use std::sync::Arc;

use crate::record::Attr;
use crate::tracepoint::Format;

#[derive(Clone, Debug, Default)]
pub struct EventSpec {
    /// As output shows it: one match of a glob, with any modifiers.
    pub name: String,
    /// What the name, terms and modifiers say. `sample_period` is 0 unless a term sets it.
    pub attr: Attr,
    /// For a tracepoint.
    pub format: Option<Arc<Format>>,
    pub probe: Option<Probe>,
    /// The only CPUs on which its PMU can be opened.
    pub cpus: Option<Vec<u32>>,
    /// Its place in a group: 0 for the leader, whose members follow it directly.
    pub group_position: Option<usize>,
}

/// `uprobe:`, `uretprobe:`, `kprobe:` or `kretprobe:`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub function: String,
    pub site: ProbeSite,
    pub on_return: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeSite {
    Kernel,
    /// A binary, and the function's offset in that file.
    User {
        path: PathBuf,
        offset: u64,
    },
}
