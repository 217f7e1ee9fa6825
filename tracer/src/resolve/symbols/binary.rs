//! One mapped file, and what has been read from it so far.

use rustc_hash::FxHashMap;

use super::locate::{Locator, Problem, Wanted};
use crate::binary::elf::{Elf, Layout};
use crate::binary::symtab::Symbols;
use crate::binary::table::Table;
use crate::binary::unwind_rules::Rules;

pub(super) struct Binary {
    /// The latest map of it.
    pub wanted: Wanted,
    /// `None` until it has been looked for.
    pub found: Option<Result<Layout, Problem>>,
    /// It may be closed at any time, and is then found again.
    pub file: Option<Elf>,
    /// If so, it stays open, and this is its debug file.
    pub pinned: Option<Option<Elf>>,
    pub table: Option<Table>,
    pub rules: Option<Rules>,
    /// Whether the code at a return address ends a signal handler.
    pub trampolines: FxHashMap<u64, bool>,
    /// How many addresses in it had no name.
    pub unnamed: u64,
    /// When it was last needed, on the clock of [`Binaries`](super::binaries::Binaries).
    pub used: u64,
    /// No other binary has had this number.
    pub serial: u64,
}

impl Binary {
    pub fn new(wanted: Wanted, serial: u64) -> Self {
        let (found, file, pinned, table, rules, trampolines) = Default::default();
        Self { wanted, found, file, pinned, table, rules, trampolines, unnamed: 0, used: 0, serial }
    }

    #[inline]
    pub fn layout(&self) -> Option<&Layout> {
        self.found.as_ref()?.as_ref().ok()
    }

    /// Opens the file, unless it is known not to be there. It is as it was when it was first found.
    pub fn open(&mut self, locator: &Locator) -> Option<&Elf> {
        self.file.take_if(|file| file.image.changed());
        if self.file.is_none() && !matches!(self.found, Some(Err(_))) {
            let file = locator.binary(&self.wanted);
            let layout = file.as_ref().map(|file| file.layout.clone()).map_err(|&problem| problem);
            if *self.found.get_or_insert_with(|| layout.clone()) == layout {
                self.file = file.ok();
            } else if self.table.is_none() {
                self.found = Some(Err(layout.err().unwrap_or(Problem::Replaced)));
            }
        }
        self.file.as_ref()
    }

    /// Keeps what a later look-up needs, which may be out of reach by then.
    pub fn pin(&mut self, locator: &Locator) {
        self.open(locator);
        self.pinned =
            Some(self.file.as_ref().and_then(|file| locator.debug_file(&self.wanted, file)));
    }

    /// Of a file that is open. It may be downloaded.
    pub fn debug_file(&self, locator: &Locator) -> Option<Elf> {
        let (file, kept) = (self.file.as_ref()?, self.pinned.as_ref().and_then(Option::as_ref));
        let found = kept
            .and_then(|it| Elf::new(it.image.try_clone()?))
            .or_else(|| locator.debug_file(&self.wanted, file));
        found.or_else(|| locator.debuginfod.find(file.layout.build_id.as_deref()?, "debuginfo"))
    }

    pub fn read_symbols(&mut self, locator: &Locator) {
        self.open(locator);
        let symbols = self.file.as_ref().map(|file| {
            let stripped = file.section(b".symtab").is_none();
            let debug = stripped.then(|| self.debug_file(locator)).flatten();
            Symbols::of(file, debug.as_ref())
        });
        self.table = Some(symbols.map(Symbols::into_table).unwrap_or_default());
    }

    /// Notes whether the code at `address` is `trampoline`.
    pub fn read_trampoline(&mut self, address: u64, trampoline: &[u8], locator: &Locator) -> bool {
        let mut code = [0; 16];
        self.open(locator).and_then(|file| file.code(address, &mut code));
        *self.trampolines.entry(address).or_insert(code.starts_with(trampoline))
    }

    pub fn read_rules(&mut self, locator: &Locator) {
        self.open(locator);
        let rules = self.file.as_ref().filter(|file| !file.layout.debug_only);
        let rules = rules.map(|file| Rules::of(file, || locator.debug_file(&self.wanted, file)));
        self.rules = Some(rules.unwrap_or_default());
    }
}
