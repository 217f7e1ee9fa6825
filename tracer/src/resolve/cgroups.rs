//! The paths of cgroups, by their ids.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::model::record::Record;
use crate::model::wire::{Cursor, until_nul};
use crate::tracee::cgroup_mount;

/// With more paths than this, a live trace starts anew from those that are still there.
const MAX_LIVE: usize = 1 << 17;
/// The hierarchy is searched for at most one part in this of the time.
const SEARCH_SHARE: u32 = 20;

#[derive(Default)]
pub(super) struct Cgroups {
    paths: FxHashMap<u64, Vec<u8>>,
    /// For a live trace, when the hierarchy may next be searched.
    next_search: Option<Instant>,
}

impl Cgroups {
    pub fn new(is_live: bool) -> Self {
        Self { paths: FxHashMap::default(), next_search: is_live.then(Instant::now) }
    }

    /// Takes note of a `CGROUP` record.
    pub fn observe(&mut self, record: &Record<'_>) {
        if self.next_search.is_some() && self.paths.len() > MAX_LIVE {
            self.paths.clear();
        }
        let mut cursor = Cursor::new(record.payload());
        self.paths.extend(cursor.u64().map(|id| (id, until_nul(cursor.rest()).into())));
    }

    pub fn path(&mut self, id: u64) -> Option<&[u8]> {
        if !self.paths.contains_key(&id) && self.next_search.is_some_and(|it| it <= Instant::now())
        {
            let start = Instant::now();
            self.search();
            self.next_search = Some(start + start.elapsed() * SEARCH_SHARE);
        }
        self.paths.get(&id).map(Vec::as_slice)
    }

    /// A cgroup's id is the inode of its directory.
    fn search(&mut self) -> Option<()> {
        let mount = cgroup_mount().ok()?;
        let mut folders = vec![(rustix::fs::stat(&mount).ok()?.st_ino, mount.clone())];
        while let Some((id, folder)) = folders.pop() {
            let path = Path::new("/").join(folder.strip_prefix(&mount).ok()?);
            self.paths.entry(id).or_insert_with(|| path.as_os_str().as_bytes().into());
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(below.map(|entry| (entry.ino(), entry.path())));
        }
        Some(())
    }
}
