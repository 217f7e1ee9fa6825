//! A binary's DWARF, with the files that it refers to: that of `dwz`, and those of split units.

mod entry;
mod go_abi;
mod location;
mod section;
mod types;
mod variables;

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result};
use entry::Index;
use gimli::{DwarfPackage, Reader as _, SectionId};
pub use location::Moment;
use rustc_hash::FxHashMap;
use section::Reader;

use super::debug_file::{self, Rooted};
use super::demangle::demangle;
use super::elf::Elf;
use super::source::{MAX_INLINED, SourceFrame};
use crate::model::wire::until_nul;

type Sections = gimli::Dwarf<Reader>;

pub struct Dwarf {
    sections: Arc<Sections>,
    context: Context<Reader>,
    binary: Rooted,
    package: Option<DwarfPackage<Reader>>,
    /// The split units that have been opened.
    split: RefCell<Vec<Arc<Sections>>>,
    /// Those of functions, by their mangled ones.
    names: RefCell<FxHashMap<Box<[u8]>, Arc<str>>>,
    index: Index,
}

/// A reader of each section of a file, under its usual name or that for split units.
fn sections_of(file: &Elf, is_split: bool) -> Result<impl Fn(SectionId) -> gimli::Result<Reader>> {
    let image = Arc::new(file.image.try_clone().context("too many files are open")?);
    Ok(move |id: SectionId| {
        Reader::new(file, &image, if is_split { id.dwo_name() } else { Some(id.name()) })
    })
}

/// The file into which `dwz` has moved what several binaries share.
fn shared_file(file: &Elf, binary: &Rooted) -> Option<Elf> {
    let link = file.data(file.section(b".gnu_debugaltlink")?)?;
    let name = until_nul(&link);
    let id = link.get(name.len() + 1..)?;
    let paths = [Some(binary.path.with_file_name(OsStr::from_bytes(name))), debug_file::by_id(id)];
    let places = paths.into_iter().flatten().flat_map(|path| binary.places(&path));
    places.filter_map(|path| Elf::open(&path)).find(|shared| debug_file::has_id(shared, id))
}

impl Dwarf {
    /// `file` is the binary or its debug file. `None` if that has no DWARF.
    pub fn open(file: &Elf, binary: &Rooted) -> Result<Option<Self>> {
        if file.debug_section(".debug_info").is_none() {
            return Ok(None);
        }
        let mut sections = Sections::load(sections_of(file, false)?)?;
        if let Some(shared) = shared_file(file, binary) {
            sections.load_sup(sections_of(&shared, false)?)?;
        }
        sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let package =
            binary.places(&binary.path.with_added_extension("dwp")).iter().find_map(|path| {
                let file = Elf::open(path)?;
                let section = sections_of(&file, true).ok()?;
                DwarfPackage::load(&section, section(SectionId::EhFrame).ok()?).ok()
            });
        let (sections, binary) = (Arc::new(sections), binary.clone());
        let context = Context::from_arc_dwarf(Arc::clone(&sections))?;
        let (split, names, index) = Default::default();
        Ok(Some(Self { sections, context, binary, package, split, names, index }))
    }

    /// From the package, from where it was compiled, or from beside the binary.
    fn open_split(&self, load: &SplitDwarfLoad<Reader>) -> Option<Arc<Sections>> {
        let path = |text: &Option<Reader>| {
            Some(PathBuf::from(OsStr::from_bytes(&text.as_ref()?.to_slice().ok()?)))
        };
        let open = |path: PathBuf| {
            let mut own = Sections::load(sections_of(&Elf::open(&path)?, true).ok()?).ok()?;
            own.make_dwo(&load.parent);
            let mut units = own.units();
            let mut ids =
                std::iter::from_fn(|| own.unit(units.next().ok()??).ok()).map(|it| it.dwo_id);
            ids.any(|id| id == Some(load.dwo_id)).then_some(own)
        };
        let packed =
            self.package.as_ref().and_then(|it| it.find_cu(load.dwo_id, &load.parent).ok()?);
        let found = packed.or_else(|| {
            let (name, folder) =
                (path(&load.path)?, self.binary.path.parent().unwrap_or(Path::new("/")));
            let compiled = folder.join(path(&load.comp_dir).unwrap_or_default()).join(&name);
            let paths = [compiled, folder.join(name.file_name()?)];
            paths.iter().flat_map(|path| self.binary.places(path)).find_map(open)
        });
        found.map(Arc::new).inspect(|found| self.split.borrow_mut().push(Arc::clone(found)))
    }

    fn name(&self, mangled: &[u8]) -> Arc<str> {
        let mut names = self.names.borrow_mut();
        let known = names.get(mangled).cloned();
        known.unwrap_or_else(|| {
            Arc::clone(names.entry(mangled.into()).or_insert(demangle(mangled).into()))
        })
    }

    pub fn frames(&self, address: u64) -> Vec<SourceFrame> {
        let Ok(mut frames) = self.complete(self.context.find_frames(address)) else {
            return Vec::new();
        };
        let frame = |it: addr2line::Frame<'_, Reader>| SourceFrame {
            function: it.function.and_then(|it| Some(self.name(&it.name.to_slice().ok()?))),
            file: it.location.as_ref().and_then(|it| it.file).map(Into::into),
            line: it.location.and_then(|it| it.line).unwrap_or(0),
        };
        std::iter::from_fn(|| frames.next().ok()?).take(MAX_INLINED).map(frame).collect()
    }

    fn complete<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.open_split(&load))
                }
            };
        }
    }
}
