//! The functions of an ELF file, by name, and where in the file each is.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use object::{Endian, Endianness, elf, pod};
use rustc_hash::FxHashMap;

use super::debug_file;
use super::elf::Elf;
use super::go::GoTable;
use super::table::name_at;

/// A function in a symbol table.
pub(crate) struct Function {
    /// With `@VERSION` if that is not the default version.
    pub name: String,
    /// With `@VERSION` if it has any.
    pub versioned: String,
    pub address: u64,
    pub size: u64,
    /// An IFUNC: its code only chooses an implementation.
    pub is_indirect: bool,
}

pub(crate) fn functions(file: &Elf) -> Vec<Function> {
    let mut functions = Vec::new();
    for (table, mut versions) in [(elf::SHT_DYNSYM, versions(file)), (elf::SHT_SYMTAB, None)] {
        let (symbols, names) = file.symbols(table).unwrap_or_default();
        for (index, symbol) in symbols.iter().enumerate() {
            let is_indirect = symbol.kind == elf::STT_GNU_IFUNC;
            if symbol.section == elf::SHN_UNDEF || !(symbol.kind == elf::STT_FUNC || is_indirect) {
                continue;
            }
            let mut name = String::from_utf8_lossy(name_at(&names, symbol.name)).into_owned();
            name.extend(versions.as_mut().and_then(|versions| versions.get_mut(index)?.take()));
            let versioned = name.replace("@@", "@");
            name.truncate(name.find("@@").unwrap_or(name.len()));
            let (address, size) = (symbol.address, symbol.size);
            functions.push(Function { name, versioned, address, size, is_indirect });
        }
    }
    let embedded = debug_file::embedded(file).filter(|it| it.section(b".gnu_debugdata").is_none());
    functions.extend(embedded.iter().flat_map(self::functions));
    if file.section(b".symtab").is_none()
        && let Some(table) = GoTable::of(file)
    {
        functions.extend(table.functions().map(|(extent, name)| {
            let name = String::from_utf8_lossy(name).into_owned();
            let (address, size) = (extent.start, extent.end - extent.start);
            Function { versioned: name.clone(), name, address, size, is_indirect: false }
        }));
    }
    functions
}

/// For each dynamic symbol whose version the file defines, `@VERSION`, or `@@VERSION` for a default.
fn versions(file: &Elf) -> Option<Vec<Option<String>>> {
    let ((bytes, names), endian) = (file.with_names(elf::SHT_GNU_VERDEF)?, file.endian);
    let (mut rest, mut defined) = (&bytes[..], FxHashMap::default());
    loop {
        let (version, _) = pod::from_bytes::<elf::Verdef<Endianness>>(rest).ok()?;
        let first = rest.get(version.vd_aux.get(endian) as usize..)?;
        let (first, _) = pod::from_bytes::<elf::Verdaux<Endianness>>(first).ok()?;
        defined.insert(version.vd_ndx.get(endian), name_at(&names, first.vda_name.get(endian)));
        let next @ 1.. = version.vd_next.get(endian) else { break };
        rest = rest.get(next as usize..)?;
    }
    // That one is the name of the file itself.
    defined.remove(&elf::VER_NDX_GLOBAL);
    let suffix = |index: u16| {
        let at = if index & elf::VERSYM_HIDDEN == 0 { "@@" } else { "@" };
        Some(format!("{at}{}", defined.get(&(index & elf::VERSYM_VERSION))?.escape_ascii()))
    };
    let indices = file.data(file.section_of_kind(elf::SHT_GNU_VERSYM)?)?;
    Some(indices.as_chunks().0.iter().map(|&index| suffix(endian.read_u16(index))).collect())
}

/// Where in the file the code at an address is.
pub(crate) fn offset_of(file: &Elf, address: u64) -> Result<u64> {
    let found = file.layout.offset(address, true);
    Ok(found.with_context(|| format!("it has no code at the address {address:#x}"))?.0)
}

/// A bare name is looked up in `PATH`. Links stay unresolved, as `/proc/PID/root` is one.
pub(crate) fn locate(binary: &OsStr) -> Result<PathBuf> {
    let is_bare = !binary.as_encoded_bytes().contains(&b'/');
    let search = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let found = std::env::split_paths(&search).map(|it| it.join(binary)).find(|it| it.is_file());
    Ok(std::path::absolute(found.unwrap_or_else(|| binary.into()))?)
}
