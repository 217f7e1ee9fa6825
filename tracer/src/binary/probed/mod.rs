//! A binary that is to be probed: its functions, where each ends, and where it has a stack frame.

mod indirect;
mod names;

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use gimli::{BaseAddresses, CfaRule, CieOrFde, EhFrame, LittleEndian, UnwindSection};
pub use indirect::Implementations;
use names::Names;
use object::read::elf::Rela as _;
use object::{ReadCache, ReadRef, elf};
use rustc_hash::FxHashMap;

use super::debug_file::Rooted;
use super::dwarf::{Dwarf, Moment};
use super::elf::{Elf, Section};
use super::flow::{Decode, arm64, x86};
use super::functions::{Function, functions};
use super::go::is_go;
use super::image::Image;
use super::prologue::{self, Convention, Prologue};

/// Some code, and the register and offset that give its frame's address.
type FrameRule = (Range<u64>, Option<(u16, i64)>);

type Frames<'a> = EhFrame<gimli::EndianSlice<'a, LittleEndian>>;

/// An entry of `.eh_frame`.
struct Fde {
    range: Range<u64>,
    offset: usize,
    has_landing_pads: bool,
}

/// Those in the order of the file, and their places by address.
#[derive(Default)]
struct Fdes {
    all: Vec<Fde>,
    sorted: Vec<usize>,
}

pub struct ProbedBinary {
    pub path: PathBuf,
    pub file: Elf,
    pub debug: Option<Elf>,
    cache: ReadCache<File>,
    /// By address.
    functions: Vec<Function>,
    /// For each of those, the last address that it or one before it reaches.
    reaches: Vec<u64>,
    names: Names,
    pub decode: Decode,
    pub convention: &'static Convention,
    fdes: OnceCell<Fdes>,
    /// The type and the addend of each slot's relocation.
    relocations: OnceCell<FxHashMap<u64, (u32, u64)>>,
    dwarf: OnceCell<Result<Option<Dwarf>>>,
}

impl ProbedBinary {
    pub fn open(path: &Path) -> Result<Self> {
        let file =
            Elf::new(Image::open_named(path)?).context("it is not an ELF program or library")?;
        ensure!(file.layout.is_64, "it is a 32-bit program, whose arguments cannot be read");
        let (decode, convention): (Decode, _) = match file.layout.machine {
            elf::EM_X86_64 => (x86::decode, &prologue::X86_64),
            elf::EM_AARCH64 => (arm64::decode, &prologue::ARM64),
            _ => bail!("its code is neither x86-64 nor arm64"),
        };
        let Image::File(opened, _) = &file.image else { bail!("it is not a file") };
        let (cache, debug) =
            (ReadCache::new(opened.try_clone()?), Rooted::new(path).debug_file(&file));
        let mut functions: Vec<Function> =
            [&file].into_iter().chain(&debug).flat_map(functions).collect();
        functions.sort_by_key(|function| function.address);
        let reach = |last: &mut u64, it: &Function| {
            *last = it.address.saturating_add(it.size).max(*last);
            Some(*last)
        };
        let reaches = functions.iter().scan(0, reach).collect();
        let (path, (names, fdes, relocations, dwarf)) = (path.into(), Default::default());
        Ok(Self {
            path,
            file,
            debug,
            cache,
            functions,
            reaches,
            names,
            decode,
            convention,
            fdes,
            relocations,
            dwarf,
        })
    }

    pub fn dwarf(&self) -> Result<Option<&Dwarf>> {
        let rooted = Rooted::new(&self.path);
        let open = |file| Dwarf::open(file, &rooted).transpose();
        let read = self
            .dwarf
            .get_or_init(|| [&self.file].into_iter().chain(&self.debug).find_map(open).transpose());
        read.as_ref()
            .map(Option::as_ref)
            .map_err(|error| anyhow!("its DWARF is damaged: {error:#}"))
    }

    /// For a probe at `probed` that is meant for `address`.
    pub fn moment(&self, address: u64, probed: u64, is_entry: bool) -> Moment {
        let (convention, is_go) = (self.convention, self.is_go(address));
        let rules = self.frame_rules(address);
        let prologue = is_entry.then(|| {
            let end = self
                .extent(address)
                .map_or(address, |it| it.end.min(address.saturating_add(Prologue::MAX_LEN)));
            let code = self.bytes(&(address..end)).filter(|_| !is_go).unwrap_or_default();
            let depths =
                rules.iter().filter_map(|it| it.1).filter(|it| it.0 == convention.stack_pointer);
            Prologue::new(convention, code, depths.map(|it| it.1).max().unwrap_or(0))
        });
        let frame = rules.iter().find(|it| it.0.contains(&address)).and_then(|it| it.1);
        Moment { convention, address, probed, frame, prologue, is_go }
    }

    pub fn bytes(&self, range: &Range<u64>) -> Option<&[u8]> {
        let size = range.end.checked_sub(range.start)?;
        let (offset, left) = self.file.layout.offset(range.start, false)?;
        self.cache.read_bytes_at(offset, Some(size).filter(|&size| size <= left)?).ok()
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes(&(address..address.checked_add(8)?))?.first_chunk()?))
    }

    fn symbol(&self, address: u64) -> Option<&Function> {
        let before = self.functions.partition_point(|it| it.address <= address);
        let near = (0..before).rev().take_while(|&at| self.reaches[at] > address);
        near.map(|at| &self.functions[at]).find(|it| address - it.address < it.size)
    }

    /// Those that start at an address.
    pub fn symbols_at(&self, address: u64) -> &[Function] {
        let rest = &self.functions[self.functions.partition_point(|it| it.address < address)..];
        &rest[..rest.partition_point(|it| it.address == address)]
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        self.symbol(address).map(|symbol| symbol.name.as_str())
    }

    fn frames(&self) -> Option<(Frames<'_>, BaseAddresses)> {
        let section = self.file.section(b".eh_frame")?;
        let bytes = self.cache.read_bytes_at(section.offset, section.size).ok()?;
        let mut frames = EhFrame::new(bytes, LittleEndian);
        if self.file.layout.machine == elf::EM_AARCH64 {
            frames.set_vendor(gimli::Vendor::AArch64);
        }
        Some((frames, BaseAddresses::default().set_eh_frame(section.address)))
    }

    fn fdes(&self) -> &Fdes {
        self.fdes.get_or_init(|| {
            let Some((frames, bases)) = self.frames() else { return Fdes::default() };
            let (mut entries, mut all) = (frames.entries(&bases), Vec::new());
            while let Ok(Some(entry)) = entries.next() {
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(it) = partial.parse(EhFrame::cie_from_offset)
                {
                    let range = it.initial_address()..it.end_address();
                    all.push(Fde {
                        range,
                        offset: it.offset(),
                        has_landing_pads: it.lsda().is_some(),
                    });
                }
            }
            let mut sorted = Vec::from_iter(0..all.len());
            sorted.sort_by_key(|&at| (all[at].range.start, all[at].range.end));
            Fdes { all, sorted }
        })
    }

    /// The entry that holds an address, and those after it in the file.
    fn fdes_from(&self, address: u64) -> Option<&[Fde]> {
        let Fdes { all, sorted } = self.fdes();
        let at = *sorted[..sorted.partition_point(|&at| all[at].range.start <= address)].last()?;
        all[at].range.contains(&address).then(|| &all[at..])
    }

    fn fde(&self, address: u64) -> Option<&Fde> {
        self.fdes_from(address)?.first()
    }

    /// For each part of the function at an address, the register and offset that give its frame's address.
    fn frame_rules(&self, address: u64) -> Vec<FrameRule> {
        let read = || {
            let ((frames, bases), mut context) = (self.frames()?, gimli::UnwindContext::new());
            let fde = frames
                .fde_from_offset(&bases, self.fde(address)?.offset.into(), EhFrame::cie_from_offset)
                .ok()?;
            let mut rows = fde.rows(&frames, &bases, &mut context).ok()?;
            Some(Vec::from_iter(std::iter::from_fn(|| {
                let row = rows.next_row().ok()??;
                let rule = match *row.cfa() {
                    CfaRule::RegisterAndOffset { register, offset } => Some((register.0, offset)),
                    CfaRule::Expression(_) => None,
                };
                Some((row.start_address()..row.end_address(), rule))
            })))
        };
        read().unwrap_or_default()
    }

    /// The function that holds an address, or the part of it that does.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbol(address).map(|it| it.address..it.address.saturating_add(it.size));
        symbol.or_else(|| self.fde(address).map(|it| it.range.clone()))
    }

    /// Whether Go's compiler made this code. Its linker writes no `.eh_frame`, so C code in the
    /// same file differs by having one; and assembly need not keep the goroutine in its register.
    pub fn is_go(&self, address: u64) -> bool {
        is_go(&self.file)
            && self.fde(address).is_none()
            && !self.name(address).is_some_and(|name| name.ends_with(".abi0"))
    }

    /// Whether the stack is known to be deeper here than at the function's entry.
    pub fn has_frame(&self, address: u64) -> bool {
        let at_entry = Some((self.convention.stack_pointer, self.convention.pushed));
        self.frame_rules(address)
            .iter()
            .any(|(range, rule)| range.contains(&address) && *rule != at_entry)
    }

    pub fn has_landing_pads(&self, address: u64) -> bool {
        self.fde(address).is_some_and(|fde| fde.has_landing_pads)
    }

    pub fn is_cold(&self, address: u64) -> bool {
        self.name(address).is_some_and(|name| name.split('.').skip(1).any(|part| part == "cold"))
    }

    /// The rarely run part of a function, whose entry in `.eh_frame` follows the function's own.
    pub fn cold_part(&self, address: u64) -> Option<Range<u64>> {
        let next = self.fdes_from(address)?.get(1)?.range.clone();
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
        match self.relocations().get(&slot) {
            Some(&(kind, addend)) => (kind == elf::R_X86_64_RELATIVE).then_some(addend),
            None => self.word(slot),
        }
    }

    fn relocations(&self) -> &FxHashMap<u64, (u32, u64)> {
        self.relocations.get_or_init(|| {
            let (all, endian) = (self.file.dynamic_relocations().into_iter(), self.file.endian);
            all.map(|it| {
                (it.r_offset(endian), (it.r_type(endian, false), it.r_addend(endian) as u64))
            })
            .collect()
        })
    }
}
