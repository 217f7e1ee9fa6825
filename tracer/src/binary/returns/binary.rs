//! What an ELF file says of its functions: where each ends, and where it has a stack frame.

use std::fs::File;
use std::ops::Range;

use anyhow::{Context, Result, bail};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::read::elf::Rela as _;
use object::{Endianness, ReadCache, ReadRef, elf, pod};

use super::instruction::Decode;
use super::{arm64, x86};
use crate::binary::elf::{Elf, Section};
use crate::binary::functions::Function;

type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

pub struct ProbedBinary<'a> {
    file: &'a Elf,
    cache: &'a ReadCache<File>,
    functions: &'a [Function],
    pub decode: Decode,
    /// The rule for the frame's address while the stack is as it was at a function's entry.
    no_frame: CfaRule<usize>,
    eh_frame: EhFrame<Reader<'a>>,
    bases: BaseAddresses,
    /// In the order of the file.
    fdes: Vec<Fde<'a>>,
}

pub fn is_go(file: &Elf) -> bool {
    [".go.buildinfo", ".gopclntab"].iter().any(|name| file.section(name.as_bytes()).is_some())
}

fn data<'a>(cache: &'a ReadCache<File>, section: &Section) -> Option<&'a [u8]> {
    cache.read_bytes_at(section.offset, section.size).ok()
}

fn range(fde: &Fde<'_>) -> Range<u64> {
    fde.initial_address()..fde.end_address()
}

impl<'a> ProbedBinary<'a> {
    pub fn new(
        file: &'a Elf,
        cache: &'a ReadCache<File>,
        functions: &'a [Function],
    ) -> Result<Self> {
        let (decode, register, offset): (Decode, _, _) = match file.layout.machine {
            elf::EM_X86_64 => (x86::decode, gimli::X86_64::RSP, 8),
            elf::EM_AARCH64 => (arm64::decode, gimli::AArch64::SP, 0),
            _ => bail!("its code is neither x86-64 nor arm64"),
        };
        let section = file.section(b".eh_frame");
        let bases = BaseAddresses::default().set_eh_frame(section.map_or(0, |it| it.address));
        let rules = section.map_or(Some(&[][..]), |section| data(cache, section));
        let mut eh_frame = EhFrame::new(rules.context("its .eh_frame is damaged")?, LittleEndian);
        if file.layout.machine == elf::EM_AARCH64 {
            eh_frame.set_vendor(gimli::Vendor::AArch64);
        }
        let (mut entries, mut fdes) = (eh_frame.entries(&bases), Vec::new());
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry {
                fdes.extend(partial.parse(EhFrame::cie_from_offset));
            }
        }
        let no_frame = CfaRule::RegisterAndOffset { register, offset };
        Ok(Self { file, cache, functions, decode, no_frame, eh_frame, bases, fdes })
    }

    pub fn bytes(&self, range: &Range<u64>) -> Option<&'a [u8]> {
        let size = range.end.checked_sub(range.start)?;
        let (offset, left) = self.file.layout.offset(range.start, false)?;
        self.cache.read_bytes_at(offset, Some(size).filter(|&size| size <= left)?).ok()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(&(address..address.checked_add(8)?))?.first_chunk()?))
    }

    fn symbol(&self, address: u64) -> Option<&Function> {
        let holds = |it: &&Function| address.checked_sub(it.address).is_some_and(|at| at < it.size);
        self.functions.iter().filter(holds).max_by_key(|it| it.address)
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        self.symbol(address).map(|symbol| symbol.name.as_str())
    }

    pub fn has_symbol_at(&self, address: u64) -> bool {
        self.functions.iter().any(|function| function.address == address)
    }

    fn fde(&self, address: u64) -> Option<&Fde<'a>> {
        self.fdes.iter().find(|fde| fde.contains(address))
    }

    /// The function that holds an address, or the part of it that does.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbol(address).map(|it| it.address..it.address.saturating_add(it.size));
        symbol.or_else(|| self.fde(address).map(range)).or_else(|| self.go_extent(address))
    }

    /// From the table that even a stripped Go program has, in its form since Go 1.18.
    fn go_extent(&self, address: u64) -> Option<Range<u64>> {
        let table = data(self.cache, self.file.section(b".gopclntab")?)?;
        let header = |index: usize| Some(u64::from_le_bytes(*table.as_chunks().0.get(index)?));
        if !matches!(header(0)? as u32, 0xffff_fff0 | 0xffff_fff1) {
            return None;
        }
        let (count, text) = (header(1)? as usize, header(3).filter(|&text| text != 0)?);
        // Each row starts with a function's offset. One more offset ends the last function.
        let words = table.get(header(8)? as usize..)?.as_chunks().0.iter().step_by(2);
        let starts = words.map(|word| text.wrapping_add(u32::from_le_bytes(*word).into()));
        let extents = starts.clone().zip(starts.skip(1)).take(count);
        extents.map(|(start, end)| start..end).find(|extent| extent.contains(&address))
    }

    /// Whether Go's compiler made this code. Its linker writes no `.eh_frame`, so C code in the
    /// same file differs by having one; and assembly need not keep the goroutine in its register.
    pub fn is_go(&self, address: u64) -> bool {
        is_go(self.file)
            && self.fde(address).is_none()
            && !self.name(address).is_some_and(|name| name.ends_with(".abi0"))
    }

    /// Whether the stack is known to be deeper here than at the function's entry.
    pub fn has_frame(&self, address: u64) -> bool {
        let mut context = gimli::UnwindContext::new();
        self.fde(address).is_some_and(|fde| {
            fde.unwind_info_for_address(&self.eh_frame, &self.bases, &mut context, address)
                .is_ok_and(|row| *row.cfa() != self.no_frame)
        })
    }

    pub fn has_landing_pads(&self, address: u64) -> bool {
        self.fde(address).is_some_and(|fde| fde.lsda().is_some())
    }

    pub fn is_cold(&self, address: u64) -> bool {
        self.name(address).is_some_and(|name| name.split('.').skip(1).any(|part| part == "cold"))
    }

    /// The rarely run part of a function, whose entry in `.eh_frame` follows the function's own.
    pub fn cold_part(&self, address: u64) -> Option<Range<u64>> {
        let next = self.fdes.iter().skip_while(|fde| !fde.contains(address)).nth(1).map(range)?;
        let is_unnamed_part = self.name(next.start).is_none() && self.has_frame(next.start);
        (self.is_cold(next.start) || is_unnamed_part && !self.is_plt(next.start)).then_some(next)
    }

    fn section_name(&self, address: u64) -> Option<&[u8]> {
        let holds = |it: &&Section| it.address != 0 && it.addresses().contains(&address);
        Some(&self.file.sections.iter().find(holds)?.name)
    }

    pub fn is_plt(&self, address: u64) -> bool {
        self.section_name(address).is_some_and(|name| name.starts_with(b".plt") || name == b".iplt")
    }

    /// What a slot of the global offset table holds, if the loader has no choice in that.
    pub fn fixed_slot(&self, slot: u64) -> Option<u64> {
        self.section_name(slot).filter(|name| *name == b".got")?;
        let Elf { sections, endian, .. } = self.file;
        for table in sections
            .iter()
            .filter(|it| it.kind == elf::SHT_RELA && it.has(elf::SHF_ALLOC) && it.size > 0)
        {
            let all: &[elf::Rela64<Endianness>] =
                pod::slice_from_all_bytes(data(self.cache, table)?).ok()?;
            if let Some(it) = all.iter().find(|it| it.r_offset(*endian) == slot) {
                let is_fixed = it.r_type(*endian, false) == elf::R_X86_64_RELATIVE;
                return is_fixed.then(|| it.r_addend(*endian) as u64);
            }
        }
        self.word(slot)
    }
}
