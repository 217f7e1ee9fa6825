//! Records in bulk: their bytes in one buffer, and a small entry for each.

use std::ops::Range;

use crate::model::record::{Header, Record};

/// What a source has already established about a sample, so that the selection need not.
pub mod checked {
    /// The kernel kept it by `--pid`, `--tid`, `--follow` and `--involving`.
    pub const IDS: u8 = 1;
    /// By `--comms`.
    pub const NAME: u8 = 2;
    /// By `--cgroup` and `--uid`.
    pub const OWNER: u8 = 4;
    /// By `--where`.
    pub const FIELDS: u8 = 8;
    pub const TASK: u8 = IDS | NAME | OWNER;
}

/// What orders and identifies a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub time: u64,
    /// An index into [`Header::events`].
    pub event: u16,
    /// Bits of [`checked`].
    pub checked: u8,
}

impl Key {
    #[inline]
    pub fn new(time: u64, event: usize) -> Self {
        debug_assert!(event < Batch::MAX_EVENTS);
        Self { time, event: event as u16, checked: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub key: Key,
    pub start: u32,
    pub end: u32,
}

/// A list of records of under 4 GB. Clearing it keeps its memory.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) entries: Vec<Entry>,
}

impl Batch {
    /// The most events that a stream can have.
    pub const MAX_EVENTS: usize = 1 << 16;
    /// A good size for a batch, in bytes: it stays in a core's cache.
    pub const TARGET_SIZE: usize = 128 << 10;

    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes that its records take.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.entries.clear();
    }

    #[inline]
    pub fn push(&mut self, key: Key, record: &[u8]) {
        self.push_with(key, |bytes| bytes.extend_from_slice(record));
    }

    /// Adds the one record that `write` appends to the buffer.
    #[inline]
    pub fn push_with(&mut self, key: Key, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len() as u32;
        write(&mut self.bytes);
        self.entries.push(Entry { key, start, end: self.bytes.len() as u32 });
    }

    /// Adds some records of `from`, in one copy. They must lie there in their order, with no gaps.
    pub(super) fn extend(&mut self, from: &Self, records: Range<usize>) {
        let entries = &from.entries[records];
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else { return };
        let shift = (self.bytes.len() as u32).wrapping_sub(first.start);
        self.bytes.extend_from_slice(&from.bytes[first.start as usize..last.end as usize]);
        self.entries.extend(entries.iter().map(|&Entry { key, start, end }| Entry {
            key,
            start: start.wrapping_add(shift),
            end: end.wrapping_add(shift),
        }));
    }

    #[inline]
    pub fn get(&self, index: usize) -> (Key, &[u8]) {
        let entry = &self.entries[index];
        (entry.key, &self.bytes[entry.start as usize..entry.end as usize])
    }

    #[inline]
    pub fn record<'a>(&'a self, index: usize, header: &'a Header) -> Record<'a> {
        let (key, bytes) = self.get(index);
        Record::new(bytes, &header.events[usize::from(key.event)], key.time)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &[u8])> {
        (0..self.len()).map(|index| self.get(index))
    }
}
