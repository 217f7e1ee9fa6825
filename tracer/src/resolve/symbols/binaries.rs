//! Which [`Binary`] each map is of. Descriptors are limited, and what no map needs is dropped.

use std::path::Path;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use rustix::process::{Resource, getrlimit};

use super::binary::Binary;
use super::locate::{Locator, Wanted};
use crate::model::record::{FileId, Mapping};

/// The most files that are kept open, if that is under an eighth of the descriptor limit.
const MAX_OPEN: u64 = 256;
/// How many maps are added between two searches for those that are gone, at the least.
const PRUNE_INTERVAL: usize = 4096;

/// Each map record has its own allocation of the path, which its copies share. So the path's
/// address names the map for as long as a weak reference holds that address.
struct Link {
    path: Weak<[u8]>,
    binary: usize,
}

pub(super) struct Binaries {
    pub locator: Locator,
    list: Vec<Binary>,
    links: FxHashMap<usize, Link>,
    by_file: FxHashMap<(Arc<[u8]>, FileId, bool), usize>,
    /// The binaries that may have their file open.
    open: Vec<usize>,
    max_open: usize,
    prune_at: usize,
    clock: u64,
    swept: u64,
}

impl Binaries {
    pub fn new(locator: Locator) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_open = (limit / 8).clamp(2, MAX_OPEN) as usize;
        let (list, links, by_file, open, clock, swept) = Default::default();
        Self {
            locator,
            list,
            links,
            by_file,
            open,
            max_open,
            prune_at: PRUNE_INTERVAL,
            clock,
            swept,
        }
    }

    /// How many may be pinned at once.
    pub fn max_pinned(&self) -> usize {
        self.max_open / 2
    }

    pub fn iter(&self) -> impl Iterator<Item = &Binary> {
        self.list.iter()
    }

    /// Takes note of a new map. Live, its file is opened now, as it may soon be out of reach.
    pub fn mapped(&mut self, map: &Mapping, pid: u32, time: Option<i64>) {
        let index = self.link(map, Some(pid), time);
        if self.locator.header.live {
            self.prepare(index, |binary, locator| _ = binary.open(locator));
        }
    }

    /// The binary of a map, after `read` has been called on it if it is not `ready`.
    #[inline]
    pub fn get(
        &mut self,
        map: &Mapping,
        pid: Option<u32>,
        ready: impl FnOnce(&Binary) -> bool,
        read: impl FnOnce(&mut Binary, &Locator),
    ) -> (&mut Binary, &Locator) {
        let index = match self.links.get(&map.path.as_ptr().addr()) {
            Some(link) => link.binary,
            None => self.link(map, pid, None),
        };
        if !ready(&self.list[index]) {
            // The process that mapped it last may be gone, while this one has just run.
            let wanted = &mut self.list[index].wanted;
            (wanted.pid, wanted.map.start, wanted.map.end) = (pid, map.start, map.end);
            wanted.map.pgoff = map.pgoff;
            self.prepare(index, read);
        }
        (&mut self.list[index], &self.locator)
    }

    #[cold]
    fn prepare(&mut self, index: usize, read: impl FnOnce(&mut Binary, &Locator)) {
        self.clock += 1;
        let binary = &mut self.list[index];
        binary.used = self.clock;
        read(binary, &self.locator);
        if binary.file.is_some() && !self.open.contains(&index) {
            self.open.push(index);
        }
        if self.open.len() > self.max_open {
            // Files whose symbols have been read are the least likely to be needed again.
            let need = |at: &usize| {
                let binary = &self.list[self.open[*at]];
                (
                    self.open[*at] == index,
                    binary.pinned.is_some(),
                    binary.table.is_none(),
                    binary.used,
                )
            };
            if let Some(at) = (0..self.open.len()).min_by_key(need) {
                self.list[self.open.swap_remove(at)].file = None;
            }
        }
    }

    #[cold]
    fn link(&mut self, map: &Mapping, pid: Option<u32>, time: Option<i64>) -> usize {
        if self.links.len() >= self.prune_at {
            self.prune();
        }
        let path: Arc<[u8]> = Arc::from(&*map.path);
        let wanted = Wanted { map: Mapping { path: Arc::clone(&path), ..*map }, pid, time };
        let key = (path, map.file, *map.path == *b"[vdso]" && map.start > u64::from(u32::MAX));
        let known = self.by_file.get(&key).copied().filter(|&index| self.holds(index, &wanted));
        let index = known.unwrap_or_else(|| {
            self.clock += 1;
            self.list.push(Binary::new(wanted, self.clock));
            self.by_file.insert(key, self.list.len() - 1);
            self.list.len() - 1
        });
        let link = Link { path: Arc::downgrade(&map.path), binary: index };
        self.links.insert(map.path.as_ptr().addr(), link);
        index
    }

    /// Whether what is known of a binary is also true for a later map of the same path and inode.
    fn holds(&mut self, index: usize, later: &Wanted) -> bool {
        let binary = &mut self.list[index];
        if !self.locator.header.live || *later.map.path == *b"[vdso]" {
            return true;
        }
        if later.map.file.build_id().is_some() && binary.layout().is_some() {
            return true;
        }
        // The inode may have been rewritten between the two maps, or be within reach only now.
        match &binary.file {
            Some(file) => !file.image.changed(),
            None if binary.layout().is_some() => {
                binary.wanted.time.is_some() && {
                    let (map, pid, time) = (later.map.clone(), later.pid, binary.wanted.time);
                    self.locator.binary(&Wanted { map, pid, time }).is_ok()
                }
            }
            None => self.locator.binary(later).is_err(),
        }
    }

    fn prune(&mut self) {
        self.links.retain(|_, link| link.path.strong_count() > 0);
        self.prune_at = 2 * self.links.len() + PRUNE_INTERVAL;
        let mut moved = vec![None; self.list.len()];
        let mut old: Vec<_> = std::mem::take(&mut self.list).into_iter().map(Some).collect();
        for link in self.links.values_mut() {
            link.binary = *moved[link.binary].get_or_insert_with(|| {
                self.list.extend(old[link.binary].take());
                self.list.len() - 1
            });
        }
        let follow = |index: &mut usize| moved[*index].map(|new| *index = new).is_some();
        self.by_file.retain(|_, index| follow(index));
        self.open.retain_mut(follow);
    }

    pub fn close_files(&mut self) {
        self.open.drain(..).for_each(|index| self.list[index].file = None);
    }

    /// Closes files that were idle since the last call and whose process is gone, so that they keep
    /// no file system busy and no deleted file on disk.
    pub fn sweep(&mut self) {
        let since = std::mem::replace(&mut self.swept, self.clock);
        self.open.retain(|&index| {
            let binary = &mut self.list[index];
            let runs = |pid| Path::new(&format!("/proc/{pid}")).exists();
            if binary.used <= since
                && binary.pinned.is_none()
                && !binary.wanted.pid.is_some_and(runs)
            {
                binary.file = None;
            }
            binary.file.is_some()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Header;
    use crate::resolve::symbols::SymbolOptions;

    #[test]
    fn descriptors_and_binaries_stay_bounded_under_churn() {
        let header = Arc::new(Header { live: true, ..Header::default() });
        let options = SymbolOptions { symfs: Some("/".into()), ..SymbolOptions::default() };
        let mut binaries = Binaries::new(Locator::new(&options, &header));
        let map = |inode| {
            let file = FileId::Inode { major: 0, minor: 0, inode, generation: 0 };
            let path = Arc::from(&b"/bin/sh"[..]);
            Mapping { start: 0x1000, end: 0x2000, pgoff: 0, file, prot: 5, flags: 0, path }
        };
        let kept = map(1);
        binaries.mapped(&kept, 1, None);
        let serial = binaries.list[0].serial;
        for inode in 2..PRUNE_INTERVAL as u64 + 400 {
            binaries.mapped(&map(inode), u32::MAX, None);
        }
        let open =
            |binaries: &Binaries| binaries.iter().filter(|binary| binary.file.is_some()).count();
        assert_eq!(open(&binaries), binaries.max_open);
        assert!(binaries.list.len() < 500 && binaries.by_file.len() < 500);
        assert_eq!(binaries.get(&kept, None, |_| true, |_, _| {}).0.serial, serial);
        binaries.sweep();
        binaries.sweep();
        assert_eq!(open(&binaries), 0);
    }
}
