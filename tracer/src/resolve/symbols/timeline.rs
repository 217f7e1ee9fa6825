//! Names of generated code that each hold from a time on.

use std::collections::BTreeMap;

use crate::binary::Symbol;
use crate::binary::table::Generated;

/// A start, an end and a name.
type Named = (u64, u64, Box<[u8]>);

/// It is asked in the order of time.
#[derive(Default)]
pub(super) struct Timeline {
    /// The file that the names are from.
    pub source: Vec<u8>,
    /// By time, and then by turn.
    waiting: BTreeMap<(u64, usize), Named>,
    count: usize,
    pub symbols: Generated,
}

impl Timeline {
    pub fn add(&mut self, time: u64, start: u64, size: u64, name: &[u8]) {
        self.count += 1;
        self.waiting.insert((time, self.count), (start, start.saturating_add(size), name.into()));
    }

    pub fn advance(&mut self, time: u64) {
        while let Some(first) = self.waiting.first_entry().filter(|first| first.key().0 <= time) {
            let (start, end, name) = first.remove();
            self.symbols.insert(start, end, &name);
        }
    }

    pub fn find(&self, ip: u64) -> Option<(Symbol<'_>, &[u8])> {
        Some((self.symbols.find(ip)?, &self.source))
    }
}
