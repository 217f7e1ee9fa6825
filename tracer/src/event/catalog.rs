//! What this machine has to offer, read when it is first needed.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use anyhow::{Result, anyhow, bail};

use super::pmu::{Pmus, Sources};
use super::probe::ProbeFinder;
use super::{EventSpec, Tracefs, attr_name, resolve};
use crate::error::usage;
use crate::model::record::Attr;
use crate::model::record::attr::kind;

/// The events of a machine. Making one reads nothing.
pub struct Catalog {
    probes: Mutex<ProbeFinder>,
    sources: Sources,
    tracefs: OnceLock<Result<Tracefs>>,
    pmus: OnceLock<Result<Pmus>>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self::with_sources(Sources::from_environment())
    }
}

fn cached<T>(cell: &OnceLock<Result<T>>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    cell.get_or_init(load).as_ref().map_err(|error| anyhow!("{error:#}"))
}

impl Catalog {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn with_sources(sources: Sources) -> Self {
        Self { probes: Mutex::default(), sources, tracefs: OnceLock::new(), pmus: OnceLock::new() }
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    pub fn probes(&self) -> MutexGuard<'_, ProbeFinder> {
        self.probes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tracefs(&self) -> Result<&Tracefs> {
        cached(&self.tracefs, Tracefs::open)
    }

    pub fn pmus(&self) -> Result<&Pmus> {
        cached(&self.pmus, || Pmus::read(&self.sources))
    }

    /// The events of an `-e` list, in its order. A glob gives each match, and an event that several
    /// PMUs have gives one for each.
    pub fn parse(&self, list: &str) -> Result<Vec<EventSpec>> {
        Self::sampled(self.parse_counters(list)?)
    }

    /// The same for one event or glob, whatever letters a probe's name has.
    pub fn parse_one(&self, event: &str) -> Result<Vec<EventSpec>> {
        Self::sampled(resolve::event(self, event)?)
    }

    fn sampled(specs: Vec<EventSpec>) -> Result<Vec<EventSpec>> {
        for EventSpec { name, tool, unavailable, .. } in &specs {
            if tool.is_some() {
                return Err(usage(format!("{name} has no samples; only `stat` can count it")));
            }
            if let Some(reason) = unavailable {
                bail!("event '{name}': {reason}");
            }
        }
        Ok(specs)
    }

    /// As [`parse`](Self::parse), but also gives the times that no PMU counts, and marks the events
    /// of a missing PMU instead of failing.
    pub fn parse_counters(&self, list: &str) -> Result<Vec<EventSpec>> {
        resolve::list(self, list)
    }

    /// The event for an attr that was built by hand. A tracepoint gets its name and format.
    pub fn describe(&self, attr: Attr) -> EventSpec {
        let find = || self.tracefs().ok()?.format_by_id(attr.config);
        let format = (attr.kind == kind::TRACEPOINT).then(find).flatten().map(Arc::new);
        let name = match &format {
            Some(format) => format!("{}:{}", format.system, format.name),
            None => attr_name(&attr),
        };
        EventSpec { name, attr, format, ..EventSpec::default() }
    }
}
