//! Opening an event in one place, for samples and for counts alike.

use std::io;

use super::EventSpec;
use crate::model::record::Attr;
use crate::model::record::attr::flag;
use crate::sys::perf_event::{PerfEvent, Scope};

/// As in perf: how often an event that is not a tracepoint is sampled, in hertz.
pub const DEFAULT_FREQUENCY: u64 = 4000;

impl EventSpec {
    /// Opens it with `attr`. With a leader, it starts and stops when that does.
    pub fn open(
        &self,
        attr: &Attr,
        scope: Scope<'_>,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let mut attr = attr.clone();
        if leader.is_some() {
            attr.set(flag::DISABLED | flag::ENABLE_ON_EXEC, false);
        }
        let _site = self.probe.as_ref().map(|probe| probe.aim(&mut attr)).transpose()?;
        PerfEvent::open(&attr, scope, cpu, leader)
    }

    /// Likewise, but by itself if its group is weak and has no room. Also says whether it leads.
    pub fn open_weakly(
        &self,
        attr: &Attr,
        scope: Scope<'_>,
        cpu: Option<u32>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<(PerfEvent, bool)> {
        match self.open(attr, scope, cpu, leader) {
            Err(_) if self.weak_group => Ok((self.open(attr, scope, cpu, None)?, true)),
            opened => Ok((opened?, leader.is_none())),
        }
    }
}
