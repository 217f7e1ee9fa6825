//! Address spaces. They are shared and copied on write, so whoever keeps a sample can keep the
//! space that it was taken in. A copy shares all that it has not changed, so a child costs only
//! what it maps itself.

use std::cmp::Ordering;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;
use rustc_hash::FxHashMap;

use crate::model::record::{Mapping, Mmap, misc};

/// The addresses from `first` to `last`. Two that overlap are equal, so among those that do not, a
/// look-up finds one that it touches.
#[derive(Clone, Copy, Debug)]
struct Extent {
    first: u64,
    last: u64,
}

impl Extent {
    /// The map is not empty.
    fn of(map: &Mapping) -> Self {
        Self { first: map.start, last: map.end - 1 }
    }
}

impl Ord for Extent {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.first > other.last).cmp(&(self.last < other.first))
    }
}

impl PartialOrd for Extent {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Extent {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Extent {}

/// Maps that do not overlap.
#[derive(Clone, Debug, Default)]
pub struct Space {
    maps: RedBlackTreeMapSync<Extent, Mapping>,
}

impl Space {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.maps.get(&Extent { first: address, last: address })
    }

    /// From the lowest address up.
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.maps.values()
    }

    /// Adds a map in place of whatever it covers.
    fn insert(&mut self, new: Mapping) {
        while let Some(old) = self.maps.get(&Extent::of(&new)).cloned() {
            self.maps.remove_mut(&Extent::of(&old));
            if old.end > new.end {
                let pgoff = old.pgoff.wrapping_add(new.end - old.start);
                self.add(Mapping { start: new.end, pgoff, ..old.clone() });
            }
            if old.start < new.start {
                self.add(Mapping { end: new.start, ..old });
            }
        }
        self.add(new);
    }

    fn add(&mut self, map: Mapping) {
        self.maps.insert_mut(Extent::of(&map), map);
    }
}

/// What a process's last exec did away with.
#[derive(Clone)]
pub struct Replaced {
    pub time: u64,
    pub space: Arc<Space>,
}

#[derive(Clone, Default)]
pub struct Maps {
    kernel: Arc<Space>,
    processes: FxHashMap<u32, Arc<Space>>,
    replaced: FxHashMap<u32, Replaced>,
}

impl Maps {
    /// The kernel and its modules.
    pub fn kernel(&self) -> &Arc<Space> {
        &self.kernel
    }

    pub fn process(&self, pid: u32) -> Option<&Arc<Space>> {
        self.processes.get(&pid)
    }

    pub fn replaced(&self, pid: u32) -> Option<&Replaced> {
        self.replaced.get(&pid)
    }

    pub(super) fn exec(&mut self, pid: u32, time: u64) {
        let space = self.processes.remove(&pid).unwrap_or_default();
        self.replaced.insert(pid, Replaced { time, space });
    }

    pub(super) fn insert(&mut self, map: &Mmap<'_>, mode: u16) {
        let new = Mapping::of(map);
        let space = match mode {
            _ if new.start == new.end => return,
            misc::GUEST_KERNEL | misc::GUEST_USER => return,
            misc::KERNEL => &mut self.kernel,
            _ => self.processes.entry(map.pid).or_default(),
        };
        Arc::make_mut(space).insert(new);
    }

    pub(super) fn inherit(&mut self, child: u32, parent: u32) {
        self.replaced.remove(&child);
        match self.processes.get(&parent).cloned() {
            Some(space) => self.processes.insert(child, space),
            None => self.processes.remove(&child),
        };
    }

    pub(super) fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.replaced.remove(&pid);
    }

    pub(super) fn forget_processes(&mut self) {
        self.processes.clear();
        self.replaced.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::FileId;

    #[test]
    fn a_map_splits_the_one_under_it_and_spares_the_parent() {
        let map = |pid, start, len, path| {
            let file = FileId::Unknown;
            Mmap { pid, tid: pid, start, len, pgoff: 0, file, prot: 5, flags: 0, path }
        };
        let mut maps = Maps::default();
        maps.insert(&map(1, 100, 100, b"a"), misc::USER);
        maps.inherit(2, 1);
        maps.insert(&map(2, 120, 10, b"b"), misc::USER);
        let spans = |pid| -> Vec<_> {
            maps.process(pid).unwrap().iter().map(|m| (m.start, m.end, m.pgoff)).collect()
        };
        assert_eq!(spans(1), [(100, 200, 0)]);
        assert_eq!(spans(2), [(100, 120, 0), (120, 130, 0), (130, 200, 30)]);
        assert!(maps.process(2).unwrap().find(200).is_none());

        maps.insert(&map(2, 110, 30, b"c"), misc::USER);
        let found = |at| maps.process(2).unwrap().find(at).map(|m| (m.start, m.end, m.pgoff));
        let expected = [None, Some((100, 110, 0)), Some((110, 140, 0)), Some((140, 200, 40))];
        assert_eq!([99, 109, 125, 140].map(found), expected);
    }
}
