//! The symbols of an ELF file, with names for its PLT stubs.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};
use object::elf;
use object::read::elf::Rela as _;
use rustc_hash::FxHashMap;

use super::debug_file;
use super::elf::{Elf, RawSymbol, Section};
use super::go::GoTable;
use super::table::{Entry, Table, name_at, push_name};
use crate::model::wire::Cursor;

const MAX_NAME: usize = 4096;

/// Symbols on their way into a [`Table`].
#[derive(Default)]
pub(crate) struct Symbols {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

impl Symbols {
    /// The symbols of `binary`, or of its separate debug file.
    pub fn of(binary: &Elf, debug: Option<&Elf>) -> Self {
        let mut symbols = (debug.and_then(|debug| Self::read(debug, elf::SHT_SYMTAB)))
            .or_else(|| Self::read(binary, elf::SHT_SYMTAB))
            .unwrap_or_else(|| Self::of_stripped(binary));
        symbols.add_stubs(binary);
        symbols
    }

    fn of_stripped(binary: &Elf) -> Self {
        let mut symbols = Self::read(binary, elf::SHT_DYNSYM).unwrap_or_default();
        if let Some(more) =
            debug_file::embedded(binary).and_then(|it| Self::read(&it, elf::SHT_SYMTAB))
        {
            let first = symbols.names.len() as u32;
            symbols.entries.extend(
                more.entries
                    .into_iter()
                    .map(|it| Entry { name: first.wrapping_add(it.name), ..it }),
            );
            symbols.names.extend(more.names);
        }
        for (extent, name) in GoTable::of(binary).iter().flat_map(GoTable::functions) {
            let name = push_name(&mut symbols.names, &[&name[..name.len().min(MAX_NAME)]]);
            symbols.entries.push(Entry {
                start: extent.start,
                end: extent.end,
                name,
                binding: elf::STB_GLOBAL,
                open: false,
            });
        }
        symbols
    }

    /// The functions of a kernel module whose code is loaded at `base`.
    pub fn of_module(file: &Elf, base: u64) -> Option<Self> {
        let text = file.sections.iter().position(|section| section.name == b".text")?;
        let (symbols, mut names) = file.symbols(elf::SHT_SYMTAB)?;
        names.push(0);
        let entry = |it: &RawSymbol| {
            let start = base
                .checked_add(it.address)
                .filter(|_| it.kind == elf::STT_FUNC && usize::from(it.section) == text)?;
            Some(Entry {
                start,
                end: start.checked_add(it.size)?,
                name: it.name,
                binding: it.binding,
                open: false,
            })
        };
        Some(Self { entries: symbols.iter().filter_map(entry).collect(), names })
    }

    pub fn address_of(&self, name: &[u8]) -> Option<u64> {
        let found = self.entries.iter().find(|entry| name_at(&self.names, entry.name) == name);
        found.map(|entry| entry.start)
    }

    pub fn into_table(self) -> Table {
        Table::new(self.entries, self.names)
    }

    fn read(file: &Elf, table: u32) -> Option<Self> {
        let (symbols, mut names) = file.symbols(table)?;
        names.push(0);
        let entry = |symbol: &RawSymbol| {
            let RawSymbol { name, kind, binding, section: index, address: mut start, size } =
                *symbol;
            let section = file
                .sections
                .get(usize::from(index))
                .filter(|section| index < elf::SHN_LORESERVE && section.has(elf::SHF_ALLOC))?;
            match kind {
                // The low bit of a function's address stands for Thumb code.
                elf::STT_FUNC if file.layout.machine == elf::EM_ARM => start &= !1,
                elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT => {}
                elf::STT_NOTYPE if section.has(elf::SHF_EXECINSTR) => {}
                _ => return None,
            }
            if let [0 | b'$', ..] | [b'.', b'L', ..] = names.get(name as usize..)? {
                return None;
            }
            // Unless the table lists every function, the next symbol may lie beyond several.
            let open = size == 0 && table == elf::SHT_SYMTAB && section.has(elf::SHF_EXECINSTR);
            let end = if open { section.addresses().end } else { start.checked_add(size)? };
            Some(Entry { start, end, name, binding, open })
        };
        let entries = symbols.iter().filter_map(entry).collect();
        Some(Self { entries, names })
    }

    /// Names each stub for the symbol whose slot it jumps through.
    fn add_stubs(&mut self, file: &Elf) -> Option<()> {
        let find_stubs = match file.layout.machine {
            elf::EM_X86_64 if file.layout.is_64 => x86_stubs,
            elf::EM_AARCH64 if file.layout.is_64 => arm_stubs,
            _ => return None,
        };
        let mut by_slot = FxHashMap::default();
        for name in [&b".plt"[..], b".plt.sec", b".plt.got", b".iplt"] {
            if let Some(section) = file.section(name) {
                find_stubs(section, &file.data(section)?, &mut by_slot);
            }
        }
        let (symbols, names) = file.symbols(elf::SHT_DYNSYM).unwrap_or_default();
        let mut by_address = None;
        for relocation in file.dynamic_relocations() {
            let Some((start, size)) = by_slot.remove(&relocation.r_offset(file.endian)) else {
                continue;
            };
            let target = match relocation.r_sym(file.endian, false) {
                // The slot of an IFUNC has the address of its resolver instead.
                0 => {
                    let resolvers = by_address.get_or_insert_with(|| {
                        FxHashMap::from_iter(self.entries.iter().map(|it| (it.start, it.name)))
                    });
                    resolvers
                        .get(&(relocation.r_addend(file.endian) as u64))
                        .map(|&it| name_at(&self.names, it))
                }
                index => symbols.get(index as usize).map(|it| name_at(&names, it.name)),
            };
            if let Some(target) =
                target.filter(|it| (1..MAX_NAME).contains(&it.len())).map(<[u8]>::to_vec)
            {
                let name = push_name(&mut self.names, &[&target, b"@plt"]);
                let (end, binding) = (start.saturating_add(size), elf::STB_GLOBAL);
                self.entries.push(Entry { start, end, name, binding, open: false });
            }
        }
        Some(())
    }
}

/// The address and size of stubs, by the address of the slot that each jumps through.
type Stubs = FxHashMap<u64, (u64, u64)>;

/// A stub jumps through its slot, or loads it for a retpoline. What comes before differs by linker.
fn x86_stubs(section: &Section, code: &[u8], stubs: &mut Stubs) {
    let decoder = Decoder::with_ip(64, code, section.address, DecoderOptions::NONE).into_iter();
    let uses = decoder.filter(|it| {
        it.is_ip_rel_memory_operand() && matches!(it.mnemonic(), Mnemonic::Jmp | Mnemonic::Mov)
    });
    let uses: Vec<_> = uses
        .map(|it| (it.ip().wrapping_sub(section.address), it.memory_displacement64()))
        .collect();
    let is_short =
        code.len() % 16 == 8 || uses.windows(2).any(|two| two[0].0 / 16 == two[1].0 / 16);
    let size = if is_short { 8 } else { 16 };
    stubs.extend(
        uses.into_iter()
            .map(|(at, slot)| (slot, (section.address.wrapping_add(at / size * size), size))),
    );
}

/// A stub starts with `adrp x16, page; ldr x17, [x16, offset]`.
fn arm_stubs(section: &Section, code: &[u8], stubs: &mut Stubs) {
    for at in (0..code.len()).step_by(4) {
        let mut cursor = Cursor::at(code, at);
        let Some((adrp, load)) = cursor.u32().zip(cursor.u32()) else { return };
        if adrp & 0x9f00_001f == 0x9000_0010 && load & 0xffc0_03ff == 0xf940_0211 {
            let pages = (adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3;
            let pages = i64::from((pages << 11) as i32 >> 11);
            let start = section.address.wrapping_add(at as u64);
            let page = (start & !0xfff).wrapping_add_signed(pages << 12);
            stubs.insert(page.wrapping_add(u64::from(load >> 10 & 0xfff) * 8), (start, 16));
        }
    }
}
