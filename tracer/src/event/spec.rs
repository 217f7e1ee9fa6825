//! An event as the user named it, before it is opened.

use std::sync::Arc;

use super::pmu::Measure;
use super::probe::Probe;
use crate::model::access::Fetched;
use crate::model::record::Attr;
use crate::model::tracepoint::Format;

#[derive(Clone, Debug, Default)]
pub struct EventSpec {
    /// As output shows it: one match of a glob, with any modifiers.
    pub name: String,
    /// What the name, terms and modifiers say. `sample_period` is 0 unless a term sets it.
    pub attr: Attr,
    /// For a tracepoint.
    pub format: Option<Arc<Format>>,
    pub probe: Option<Probe>,
    /// The arguments of a static probe, and what `--fetch` and `--args` add.
    pub fetched: Vec<Fetched>,
    /// The only CPUs on which its PMU can be opened.
    pub cpus: Option<Vec<u32>>,
    /// Its place in a group: 0 for the leader, whose members follow it directly.
    pub group_position: Option<usize>,
    /// `:W`: if its group cannot be opened, the members are opened one by one.
    pub weak_group: bool,
    /// The name of its PMU in sysfs, where `attr.kind` is not one of the fixed ones or the machine
    /// has several kinds of core.
    pub pmu: Option<String>,
    /// The name that it shares with its like on the other instances of an uncore PMU.
    pub family: Option<String>,
    /// What one count is worth.
    pub measure: Measure,
    /// Set only by [`Catalog::parse_counters`](super::Catalog::parse_counters).
    pub tool: Option<Tool>,
    /// Why this machine has no such event. Set only by
    /// [`Catalog::parse_counters`](super::Catalog::parse_counters).
    pub unavailable: Option<String>,
}

impl EventSpec {
    /// Cuts a list into its groups. An event that is in none is a group by itself.
    pub fn groups(specs: &[Self]) -> impl Iterator<Item = &[Self]> {
        specs.chunk_by(|_, next| next.is_member())
    }

    /// Whether it is in a group that another event leads.
    pub fn is_member(&self) -> bool {
        self.group_position.is_some_and(|position| position > 0)
    }

    pub fn runs_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|only| only.contains(&cpu))
    }

    /// Whether it is something that the kernel can be asked to open.
    pub fn is_counter(&self) -> bool {
        self.tool.is_none() && self.unavailable.is_none()
    }

    /// Whether both count the same thing, under whatever names.
    pub fn counts_as(&self, other: &Self) -> bool {
        self.is_counter()
            && other.is_counter()
            && (&self.attr, &self.cpus, &self.probe) == (&other.attr, &other.cpus, &other.probe)
    }
}

/// A time in nanoseconds that is named like an event, but that no PMU counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Duration,
    User,
    System,
}

impl Tool {
    pub const ALL: [(&str, Self); 3] = [
        ("duration_time", Self::Duration),
        ("user_time", Self::User),
        ("system_time", Self::System),
    ];
}
