//! Symbols from `.ko` files, for the modules that the running kernel's list does not have.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::locate::{Locator, Origin};
use crate::binary::debug_file::has_id;
use crate::binary::elf::Elf;
use crate::binary::image::{Image, MAX_READ};
use crate::binary::symtab::Symbols;
use crate::binary::table::Table;
use crate::model::record::Mapping;

/// Distributions compress them, which the ending of the name says.
fn open(path: &Path) -> Option<Elf> {
    use std::io::Read;
    let image = Image::open(path)?;
    let mut bytes = Vec::new();
    match path.extension().and_then(OsStr::to_str) {
        Some("xz") => {
            lzma_rs::xz_decompress(&mut &image.read(0, image.len())?[..], &mut bytes).ok()?
        }
        Some("zst") => drop(
            zstd::Decoder::new(&image.read(0, image.len())?[..])
                .ok()?
                .take(MAX_READ)
                .read_to_end(&mut bytes)
                .ok()?,
        ),
        Some("gz") => drop(
            flate2::read::GzDecoder::new(&image.read(0, image.len())?[..])
                .take(MAX_READ)
                .read_to_end(&mut bytes)
                .ok()?,
        ),
        _ => return Elf::new(image),
    }
    Elf::new(Image::Memory(bytes.into()))
}

/// The file of a module whose map is called `[name]`, by the list that depmod keeps.
fn listed(name: &[u8], locator: &Locator) -> Option<PathBuf> {
    let folder = Path::new("/lib/modules").join(locator.header.host.kernel.as_ref()?);
    let list = Image::open(&locator.rooted(&folder.join("modules.dep")))?;
    let list = String::from_utf8(list.read(0, list.len())?).ok()?;
    let is_it = |path: &&str| {
        path.rsplit('/')
            .next()
            .and_then(|it| it.split('.').next())
            .is_some_and(|it| it.replace('-', "_").as_bytes() == name)
    };
    list.lines().filter_map(|line| line.split(':').next()).find(is_it).map(|path| folder.join(path))
}

pub(super) fn symbols(map: &Mapping, locator: &Locator) -> Option<Table> {
    let name = map.path.strip_prefix(b"[").and_then(|it| it.strip_suffix(b"]"));
    let path = name
        .map_or_else(|| Some(OsStr::from_bytes(&map.path).into()), |name| listed(name, locator));
    let id = locator.recorded_id(map);
    let cached = id.map(|id| locator.by_id(id, &["elf"])).unwrap_or_default();
    let is_trusted =
        locator.symfs.is_some() || locator.origin == Origin::ThisHost && locator.same_release();
    let mut files =
        path.iter().map(|path| locator.rooted(path)).chain(cached).filter_map(|path| open(&path));
    let file = files.find(|file| id.map_or(is_trusted, |id| has_id(file, id)))?;
    Some(Symbols::of_module(&file, map.start & !0xfff)?.into_table())
}
