//! An event as the user named it, before it is opened.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::pmu::Measure;
use crate::binary::returns::Returns;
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

/// `uprobe:`, `uretprobe:`, `kprobe:` or `kretprobe:`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    pub function: String,
    pub site: ProbeSite,
    pub on_return: bool,
    /// For a `uretprobe:`.
    pub returns: Option<Returns>,
    /// Its calls belong to goroutines, which change threads and whose stacks move.
    pub is_go: bool,
    /// Its function has no frame there, so that frame pointers lead past its caller.
    pub hides_caller: bool,
}

impl Probe {
    /// Its file and the reason, if it needs the kernel's return probe for user space.
    pub fn hidden_returns(&self) -> Option<(&Path, &str)> {
        match (&self.site, &self.returns) {
            (ProbeSite::User { path, .. }, Some(Returns::Hidden(why))) => Some((path, why)),
            _ => None,
        }
    }

    /// The offsets of its return instructions, if each hit of one is a return of its function.
    pub fn plain_returns(&self) -> Option<Vec<u64>> {
        let Some(Returns::At(sites)) = &self.returns else { return None };
        sites.iter().map(|(offset, site)| site.returns.then_some(*offset)).collect()
    }

    /// Whether both are uprobes of one instruction, by whatever paths.
    pub fn is_at_same_place(&self, other: &Self) -> bool {
        let place = |probe: &Self| match &probe.site {
            ProbeSite::User { path, offset } => {
                path.metadata().ok().map(|file| (file.dev(), file.ino(), *offset))
            }
            ProbeSite::Kernel => None,
        };
        place(self).is_some_and(|own| place(other) == Some(own))
    }

    /// An ordinary probe at another offset of its file, with the attr that opens that.
    pub fn at(&self, offset: u64, attr: &Attr) -> (Self, Attr) {
        let mut probe = Self { on_return: false, returns: None, ..self.clone() };
        if let ProbeSite::User { offset: own, .. } = &mut probe.site {
            *own = offset;
        }
        // The return bit is all that a probe has in `config`.
        (probe, Attr { config: 0, ..attr.clone() })
    }

    /// Puts the site into the attr, which then points to the result: keep that until it is opened.
    pub fn aim(&self, attr: &mut Attr) -> io::Result<CString> {
        let (name, offset) = match &self.site {
            ProbeSite::Kernel => (self.function.as_bytes(), 0),
            ProbeSite::User { path, offset } => (path.as_os_str().as_bytes(), *offset),
        };
        let name = CString::new(name)?;
        (attr.config1, attr.config2) = (name.as_ptr() as u64, offset);
        Ok(name)
    }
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
