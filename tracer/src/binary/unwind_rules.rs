//! A binary's DWARF rules for getting from a frame to its caller, in the binary's own addresses.

use std::ops::Range;

use framehop::aarch64::UnwinderAarch64;
use framehop::x86_64::UnwinderX86_64;
use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};
use object::elf::{EM_AARCH64, EM_X86_64};

use super::elf::Elf;
use super::go::GoTable;
use super::signing;
use crate::model::wire::Cursor;

pub(crate) enum RuleSet {
    X86(UnwinderX86_64<Vec<u8>>),
    Arm(UnwinderAarch64<Vec<u8>>),
}

impl RuleSet {
    /// With no rules, framehop follows frame pointers.
    pub fn frame_pointers(x86: bool) -> Self {
        if x86 { Self::X86(UnwinderX86_64::new()) } else { Self::Arm(UnwinderAarch64::new()) }
    }

    fn new(x86: bool, sections: ExplicitModuleSectionInfo<Vec<u8>>) -> Self {
        let base = sections.base_svma;
        let module = Module::new(String::new(), base..u64::MAX, base, sections);
        let mut set = Self::frame_pointers(x86);
        match &mut set {
            Self::X86(unwinder) => unwinder.add_module(module),
            Self::Arm(unwinder) => unwinder.add_module(module),
        }
        set
    }
}

/// A binary may have some functions in `.eh_frame` and others in `.debug_frame`.
#[derive(Default)]
pub(crate) struct Rules {
    pub go: Option<GoTable>,
    usual: Option<RuleSet>,
    debug: Option<(RuleSet, Vec<Range<u64>>)>,
}

impl Rules {
    pub fn of(file: &Elf, debug_file: impl FnOnce() -> Option<Elf>) -> Self {
        let x86 = match file.layout.machine {
            EM_X86_64 => true,
            EM_AARCH64 => false,
            _ => return Self::default(),
        };
        let range = |name: &[u8]| file.section(name).map(|section| section.addresses());
        let data = |file: &Elf, name: &str| {
            let mut data = file.data(file.debug_section(name)?)?;
            if !x86 && name.ends_with("_frame") {
                signing::remove_marks(&mut data, name == ".eh_frame");
            }
            Some(data)
        };
        let base_svma = file.layout.lowest_address();
        let usual = ExplicitModuleSectionInfo {
            base_svma,
            text_svma: range(b".text"),
            got_svma: range(b".got"),
            eh_frame_svma: range(b".eh_frame"),
            eh_frame_hdr_svma: range(b".eh_frame_hdr"),
            eh_frame_hdr: data(file, ".eh_frame_hdr"),
            eh_frame: data(file, ".eh_frame"),
            ..Default::default()
        };
        let debug = data(file, ".debug_frame").or_else(|| data(&debug_file()?, ".debug_frame"));
        let debug = debug.map(|rules| {
            let covered = functions(&rules);
            // Functions that the linker dropped are left at address 0, below any other base.
            let sections =
                ExplicitModuleSectionInfo { debug_frame: Some(rules), ..Default::default() };
            (RuleSet::new(x86, sections), covered)
        });
        Self { go: GoTable::of(file), usual: Some(RuleSet::new(x86, usual)), debug }
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<&RuleSet> {
        let debug = self.debug.as_ref().filter(|(_, covered)| {
            let before = covered.partition_point(|function| function.start <= address);
            covered[..before].last().is_some_and(|function| function.contains(&address))
        });
        debug.map(|(set, _)| set).or(self.usual.as_ref())
    }
}

/// The functions that a `.debug_frame` section describes, by address.
fn functions(section: &[u8]) -> Vec<Range<u64>> {
    const COMMON_ENTRY: u32 = u32::MAX;
    let mut cursor = Cursor::new(section);
    let entries = std::iter::from_fn(|| cursor.u32().and_then(|len| cursor.take(len as usize)));
    let function = |mut entry: Cursor<'_>| {
        let (kind, start, size) = (entry.u32()?, entry.u64()?, entry.u64()?);
        (kind != COMMON_ENTRY && start != 0).then_some(start..start.checked_add(size)?)
    };
    let mut functions: Vec<_> = entries.map(Cursor::new).filter_map(function).collect();
    functions.sort_by_key(|function| function.start);
    functions
}
