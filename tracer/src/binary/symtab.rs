//! The symbols of an ELF file, with names for its PLT stubs.

use object::read::elf::Rela as _;
use object::{Endianness, elf, pod};
use rustc_hash::FxHashMap;

use super::elf::{Elf, RawSymbol, Section};
use super::table::{Entry, Table, name_at, push_name};
use crate::model::wire::Cursor;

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
            .or_else(|| Self::read(binary, elf::SHT_DYNSYM))
            .unwrap_or_default();
        symbols.add_stubs(binary);
        symbols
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
        for name in [&b".plt"[..], b".plt.sec", b".plt.got"] {
            if let Some(section) = file.section(name) {
                find_stubs(section, &file.data(section)?, &mut by_slot);
            }
        }
        let (symbols, names) = file.symbols(elf::SHT_DYNSYM)?;
        for name in [b".rela.plt", b".rela.dyn"] {
            let Some(bytes) = file.section(name).and_then(|section| file.data(section)) else {
                continue;
            };
            for relocation in pod::slice_from_all_bytes::<elf::Rela64<Endianness>>(&bytes).ok()? {
                let stub = by_slot.remove(&relocation.r_offset(file.endian));
                let symbol = symbols.get(relocation.r_sym(file.endian, false) as usize);
                let Some(((start, size), symbol)) = stub.zip(symbol) else { continue };
                let target = name_at(&names, symbol.name);
                if (1..4096).contains(&target.len()) {
                    let name = push_name(&mut self.names, &[target, b"@plt"]);
                    let (end, binding) = (start.saturating_add(size), elf::STB_GLOBAL);
                    self.entries.push(Entry { start, end, name, binding, open: false });
                }
            }
        }
        Some(())
    }
}

/// The address and size of stubs, by the address of the slot that each jumps through.
type Stubs = FxHashMap<u64, (u64, u64)>;

/// A stub is `jmp *slot(%rip)`, after an optional `endbr64` and `bnd` prefix.
fn x86_stubs(section: &Section, code: &[u8], stubs: &mut Stubs) {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    let size = if section.name == b".plt.got" && !code.starts_with(ENDBR64) { 8 } else { 16 };
    for (index, stub) in code.chunks_exact(size).enumerate() {
        let rest = stub.strip_prefix(ENDBR64).unwrap_or(stub);
        let rest = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
        if let [0xff, 0x25, a, b, c, d, ref after @ ..] = *rest {
            let start = section.address.wrapping_add((index * size) as u64);
            let next = start.wrapping_add((size - after.len()) as u64);
            let slot = next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
            stubs.insert(slot, (start, size as u64));
        }
    }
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
