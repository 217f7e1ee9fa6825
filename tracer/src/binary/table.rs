//! Symbols by address.

use std::cell::{Cell, OnceCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;

use object::elf::{STB_GLOBAL, STB_LOCAL, STB_WEAK};
use rustc_hash::FxHashMap;

use super::demangle::demangle;
use crate::model::wire::until_nul;

/// How many symbols that end early may lie between an address and the start of the one it is in.
const NESTING: usize = 4;
const MAX_RECENT: usize = 4096;

/// A function or a variable, at the addresses that it had in the traced task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Demangled. It is the traced program's text: escape it.
    pub name: &'a str,
    pub start: u64,
    pub end: u64,
    /// How far into it the address lies.
    pub offset: u64,
    /// 0 for local, 1 for global, 2 for weak.
    pub binding: u8,
}

impl Symbol<'_> {
    #[inline]
    pub(crate) fn moved(self, by: u64) -> Self {
        Self { start: self.start.wrapping_add(by), end: self.end.wrapping_add(by), ..self }
    }
}

pub(crate) struct Entry {
    pub start: u64,
    pub end: u64,
    /// Where its NUL-terminated name starts.
    pub name: u32,
    pub binding: u8,
    /// A symbol with no size of its own. It ends at the next one, and at `end` at the latest.
    pub open: bool,
}

/// Symbols that do not change. A name is demangled when it is first found.
#[derive(Default)]
pub(crate) struct Table {
    entries: Vec<(Entry, OnceCell<Box<str>>)>,
    /// For the addresses that have several names, the one that people know, by that address.
    usual: FxHashMap<u64, (u32, OnceCell<Box<str>>)>,
    names: Vec<u8>,
    /// Earlier searches, by a hash of their address: it, and how many entries start at or before it.
    recent: Box<[Cell<(u64, usize)>]>,
}

impl Table {
    /// Among symbols at one address it keeps the one that perf shows.
    pub fn new(mut entries: Vec<Entry>, names: Vec<u8>) -> Self {
        let rank = |entry: &Entry| {
            let name = name_at(&names, entry.name);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let binding = (entry.binding == STB_WEAK, entry.binding != STB_GLOBAL);
            (entry.open, binding, underscores, Reverse(name.len()))
        };
        entries.retain(|entry| entry.start > 0 && entry.start < entry.end);
        entries.sort_by(|a, b| a.start.cmp(&b.start).then_with(|| rank(a).cmp(&rank(b))));
        let plainness = |entry: &&Entry| {
            let name = name_at(&names, entry.name);
            let mut parts = name.split(|&byte| byte == b'@');
            let (bare, is_old) =
                (parts.next().unwrap_or(name), parts.next().is_some_and(|it| !it.is_empty()));
            let underscores = bare.iter().take_while(|&&byte| byte == b'_').count();
            (entry.open, underscores, is_old, entry.binding == STB_LOCAL, bare.len())
        };
        let aliases = entries.chunk_by(|a, b| a.start == b.start).filter(|all| all.len() > 1);
        let usual = aliases.filter_map(|all| all.iter().min_by_key(plainness));
        let usual = usual.map(|it| (it.start, (it.name, OnceCell::new()))).collect();
        entries.dedup_by_key(|entry| entry.start);
        // A label inside a function does not name what follows it.
        let mut covered = 0;
        entries.retain(|entry| {
            covered = covered.max(if entry.open { 0 } else { entry.end });
            !entry.open || entry.start >= covered
        });
        for next in 1..entries.len() {
            if entries[next - 1].open {
                entries[next - 1].end = entries[next - 1].end.min(entries[next].start);
            }
        }
        let recent = vec![Cell::new((0, 0)); entries.len().next_power_of_two().min(MAX_RECENT)];
        let entries = entries.into_iter().map(|entry| (entry, OnceCell::new())).collect();
        Self { entries, usual, names, recent: recent.into() }
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let hash = (address ^ address >> 12) as usize;
        let slot = self.recent.get(hash & self.recent.len().wrapping_sub(1))?;
        if slot.get().0 != address {
            slot.set((address, self.entries.partition_point(|(entry, _)| entry.start <= address)));
        }
        let mut before = self.entries[..slot.get().1].iter().rev().take(NESTING);
        let (entry, shown) = before.find(|(entry, _)| address < entry.end)?;
        let name = shown.get_or_init(|| demangle(name_at(&self.names, entry.name)));
        let Entry { start, end, binding, .. } = *entry;
        Some(Symbol { name, start, end, offset: address - start, binding })
    }

    /// One of its symbols, under the name that people know: `free` for `cfree@GLIBC_2.2.5`.
    pub fn plain<'a>(&'a self, symbol: Symbol<'a>) -> Symbol<'a> {
        let usual = self.usual.get(&symbol.start);
        let name = usual.map_or(symbol.name, |(name, shown)| {
            shown.get_or_init(|| demangle(name_at(&self.names, *name)))
        });
        let is_version = |rest: &str| rest != "plt" && !rest.contains(['/', ')', ']']);
        Symbol {
            name: name.split_once('@').filter(|it| is_version(it.1)).map_or(name, |it| it.0),
            ..symbol
        }
    }

    /// The label at which a symbol ends, if that is itself a label and so runs on into it.
    #[cold]
    pub fn run_into(&self, symbol: &Symbol<'_>) -> Option<Symbol<'_>> {
        let at = self.entries.binary_search_by_key(&symbol.start, |(entry, _)| entry.start).ok()?;
        let labels = self.entries.get(at..at + 2)?.iter().all(|(entry, _)| entry.open);
        self.find(symbol.end).filter(|_| labels)
    }
}

pub(crate) fn name_at(names: &[u8], offset: u32) -> &[u8] {
    until_nul(names.get(offset as usize..).unwrap_or_default())
}

/// Appends a name made of `parts`, and returns where it starts.
pub(crate) fn push_name(names: &mut Vec<u8>, parts: &[&[u8]]) -> u32 {
    let start = names.len() as u32;
    parts.iter().for_each(|part| names.extend_from_slice(part));
    names.push(0);
    start
}

/// Symbols of code that is made and thrown away at run time.
#[derive(Default)]
pub(crate) struct Generated {
    by_start: BTreeMap<u64, (u64, Box<str>)>,
}

impl Generated {
    /// Further symbols are left out.
    const MAX_SYMBOLS: usize = 4 << 20;

    /// Adds a symbol in place of all that it overlaps.
    pub fn insert(&mut self, start: u64, end: u64, name: &[u8]) {
        self.remove(start, end);
        if start < end && self.by_start.len() < Self::MAX_SYMBOLS {
            self.by_start.insert(start, (end, demangle(name)));
        }
    }

    pub fn remove(&mut self, start: u64, end: u64) {
        while let Some((&old, &(old_end, _))) = self.by_start.range(..end).next_back()
            && start < old_end.min(end)
        {
            self.by_start.remove(&old);
        }
    }

    pub fn find(&self, address: u64) -> Option<Symbol<'_>> {
        let (&start, &(end, ref name)) = self.by_start.range(..=address).next_back()?;
        let offset = address - start;
        (address < end).then_some(Symbol { name, start, end, offset, binding: STB_GLOBAL })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(symbols: &[(&str, u64, u64, u8, bool)]) -> Table {
        let mut names = Vec::new();
        let entries = symbols.iter().map(|&(name, start, end, binding, open)| Entry {
            start,
            end,
            name: push_name(&mut names, &[name.as_bytes()]),
            binding,
            open,
        });
        Table::new(entries.collect(), names)
    }

    #[test]
    fn gaps_have_no_name_and_labels_end_at_the_next_symbol() {
        let table = table(&[
            ("outer", 10, 30, 1, false),
            ("label", 12, 100, 0, true),
            ("inner", 14, 16, 0, false),
            ("start", 40, 100, 1, true),
            ("last", 50, 60, 1, false),
        ]);
        let names = [0, 9, 13, 15, 16, 30, 49, 59, 60, 13].map(|at| table.find(at).map(|s| s.name));
        let expected = ["", "", "outer", "inner", "outer", "", "start", "last", "", "outer"];
        assert_eq!(names.map(Option::unwrap_or_default), expected);
        assert_eq!(table.run_into(&table.find(49).unwrap()), None);
        assert_eq!(Table::default().find(1), None);
    }

    #[test]
    fn the_public_name_wins_among_aliases() {
        let table = table(&[
            ("__GI_write", 1, 9, 0, false),
            ("weak", 1, 9, 2, false),
            ("__write", 1, 9, 1, false),
            ("write", 1, 9, 1, false),
        ]);
        assert_eq!(table.find(4).unwrap().name, "write");
    }

    #[test]
    fn generated_code_replaces_all_that_it_overlaps() {
        let mut code = Generated::default();
        code.insert(10, 20, b"a");
        code.insert(20, 30, b"b");
        code.insert(30, 40, b"c");
        code.insert(15, 21, b"d");
        code.insert(35, 35, b"empty");
        let names = [10, 15, 25, 36].map(|at| code.find(at).map(|symbol| symbol.name));
        assert_eq!(names, [None, Some("d"), None, Some("c")]);
    }
}
