//! `--cgroup` and `--uid`, which records do not usually state.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rustc_hash::{FxHashMap, FxHashSet};

use super::machine::Machine;
use crate::model::record::attr::sample;
use crate::model::record::{Body, Header, Record, Sample, kind};
use crate::model::wire::{Cursor, until_nul};
use crate::query::{OwnerProbe, Selection};

/// How many more verdicts than tasks are kept before those of forgotten tasks are dropped.
const STALE_VERDICTS: usize = 8192;

pub(super) struct Owners {
    cgroups: Vec<PathBuf>,
    /// The ids of the selected cgroups, from a file's `CGROUP` records.
    cgroup_ids: FxHashSet<u64>,
    probe: Option<OwnerProbe>,
    /// The last verdict on each thread, for when it is gone.
    verdicts: FxHashMap<u32, bool>,
    prune_at: usize,
}

impl Owners {
    pub(super) fn new(
        selection: &Selection,
        header: &Header,
        probe: Option<OwnerProbe>,
    ) -> Result<Self> {
        let mut sampled = header.events.iter().filter(|event| !event.is_side_band());
        if probe.is_none() && !selection.uids.is_empty() {
            bail!("a recording does not hold the users of its tasks; give --uid when recording");
        }
        if probe.is_none() && !sampled.all(|event| event.attr.samples(sample::CGROUP)) {
            bail!(
                "this recording does not hold the cgroups of its samples; give --cgroup when \
                 recording, or record with `perf record --all-cgroups`"
            );
        }
        let from_root = |path: &PathBuf| {
            let mounts = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"];
            Path::new("/")
                .join(mounts.iter().find_map(|mount| path.strip_prefix(mount).ok()).unwrap_or(path))
        };
        let cgroups = selection.cgroups.iter().map(from_root).collect();
        let (cgroup_ids, verdicts) = Default::default();
        Ok(Self { cgroups, cgroup_ids, probe, verdicts, prune_at: STALE_VERDICTS })
    }

    pub(super) fn sample(&mut self, sample: &Sample<'_>) -> bool {
        if let Some(tid) = sample.tid().filter(|_| self.probe.is_some()) {
            // The kernel has judged all live samples, but those about another task than it ran.
            return self.verdicts.get(&tid).copied().unwrap_or_else(|| self.thread(tid));
        }
        let owned = sample.rest().cgroup.is_some_and(|id| self.cgroup_ids.contains(&id));
        self.verdicts.extend(sample.tid().map(|tid| (tid, owned)));
        owned
    }

    pub(super) fn observe(&mut self, record: &Record<'_>, machine: &Machine) {
        let mut cursor = Cursor::new(record.payload());
        if let Body::Fork(task) = record.body() {
            let inherited = self.thread(task.ptid);
            self.verdicts.insert(task.tid, inherited);
        } else if let (kind::CGROUP, Some(id)) = (record.kind(), cursor.u64()) {
            let path = Path::new(OsStr::from_bytes(until_nul(cursor.rest())));
            if self.cgroups.iter().any(|root| path.starts_with(root)) {
                self.cgroup_ids.insert(id);
            }
        }
        if self.verdicts.len() > self.prune_at {
            self.verdicts.retain(|&tid, _| machine.tasks.thread(tid).is_some());
            self.prune_at = self.verdicts.len() + STALE_VERDICTS;
        }
    }

    pub(super) fn thread(&mut self, tid: u32) -> bool {
        if let Some(owned) = self.probe.as_ref().and_then(|probe| probe(tid)) {
            self.verdicts.insert(tid, owned);
        }
        self.verdicts.get(&tid) == Some(&true)
    }
}
