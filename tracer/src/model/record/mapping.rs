//! A map that outlives its record.

use std::sync::Arc;

use super::{FileId, Mmap};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub pgoff: u64,
    pub file: FileId,
    pub prot: u32,
    pub flags: u32,
    pub path: Arc<[u8]>,
}

impl Mapping {
    pub fn of(map: &Mmap<'_>) -> Self {
        let Mmap { start, pgoff, file, prot, flags, .. } = *map;
        let (end, path) = (start.saturating_add(map.len), map.path.into());
        Self { start, end, pgoff, file, prot, flags, path }
    }

    #[inline]
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    #[inline]
    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }

    /// The record that would make this map in a task.
    pub fn as_mmap(&self, pid: u32, tid: u32) -> Mmap<'_> {
        let Self { start, end, pgoff, file, prot, flags, .. } = *self;
        Mmap { pid, tid, start, len: end - start, pgoff, file, prot, flags, path: &self.path }
    }
}
