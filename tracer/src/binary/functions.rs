//! The functions of an ELF file, by name, and where in the file each is.

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, elf};

use crate::text::nearest::did_you_mean;

/// A function in a symbol table.
pub(crate) struct Function {
    /// With `@VERSION` if that is not the default version.
    pub name: String,
    /// With `@VERSION` if it has any.
    versioned: String,
    pub address: u64,
    pub size: u64,
    is_indirect: bool,
}

pub(crate) type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

pub(crate) fn functions(file: &Elf<'_>) -> Result<Vec<Function>> {
    let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
    let dynamic = (file.elf_dynamic_symbol_table(), sections.versions(endian, data)?);
    let mut functions = Vec::new();
    for (table, versions) in [dynamic, (file.elf_symbol_table(), None)] {
        if table.is_empty() {
            continue;
        }
        // One read for all names: through the cache, each would be a read of its own.
        let names = sections.section(table.string_section())?.data(endian, data)?;
        let names = object::StringTable::new(names, 0, names.len() as u64);
        for (index, symbol) in table.enumerate() {
            let is_indirect = symbol.st_type() == elf::STT_GNU_IFUNC;
            if symbol.is_undefined(endian) || !(symbol.st_type() == elf::STT_FUNC || is_indirect) {
                continue;
            }
            let mut name = String::from_utf8_lossy(symbol.name(endian, names)?).into_owned();
            if let Some(versions) = &versions {
                let index = versions.version_index(endian, index);
                if let Some(version) = versions.version(index)? {
                    name += if index.is_hidden() { "@" } else { "@@" };
                    name += &String::from_utf8_lossy(version.name());
                }
            }
            let versioned = name.replace("@@", "@");
            name.truncate(name.find("@@").unwrap_or(name.len()));
            let (address, size) = (symbol.st_value(endian), symbol.st_size(endian));
            functions.push(Function { name, versioned, address, size, is_indirect });
        }
    }
    Ok(functions)
}

pub(crate) fn address_of(wanted: &str, functions: &[Function]) -> Result<u64> {
    let versioned = wanted.replace("@@", "@");
    let mut found: Vec<_> =
        functions.iter().filter(|it| it.name == wanted || it.versioned == versioned).collect();
    if found.is_empty() {
        // A function that is kept only for old programs has no default version.
        found.extend(functions.iter().filter(|it| it.name.split('@').next() == Some(wanted)));
    }
    found.sort_by_key(|function| function.address);
    found.dedup_by_key(|function| function.address);
    match found.as_slice() {
        [] if functions.is_empty() => {
            bail!("it is stripped of its symbols; give the function's address, as in 0x1234")
        }
        [] => {
            let near = did_you_mean(wanted, functions.iter().map(|function| &function.name));
            bail!("it defines no function '{wanted}'{near}")
        }
        [only] if only.is_indirect => bail!(
            "'{wanted}' is an indirect function (IFUNC), whose symbol only chooses an \
             implementation as a program starts; probe that implementation by name or address"
        ),
        [only] => Ok(only.address),
        several => {
            let addresses: Vec<_> = several.iter().map(|it| format!("{:#x}", it.address)).collect();
            bail!("several functions are named '{wanted}'; give one of {}", addresses.join(", "))
        }
    }
}

/// Where in the file the code at an address is.
pub(crate) fn offset_of(file: &Elf<'_>, address: u64) -> Result<u64> {
    let endian = file.endian();
    let code = file.elf_program_headers().iter().filter(|segment| {
        segment.p_type(endian) == elf::PT_LOAD && segment.p_flags(endian) & elf::PF_X != 0
    });
    let mut offsets = code.filter_map(|segment| {
        let within = address.checked_sub(segment.p_vaddr(endian))?;
        let (start, size) = segment.file_range(endian);
        start.checked_add(within).filter(|_| within < size)
    });
    offsets.next().with_context(|| format!("it has no code at the address {address:#x}"))
}

/// A bare name is looked up in `PATH`. Links stay unresolved, as `/proc/PID/root` is one.
pub(crate) fn locate(binary: &OsStr) -> Result<PathBuf> {
    let is_bare = !binary.as_encoded_bytes().contains(&b'/');
    let search = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let found = std::env::split_paths(&search).map(|it| it.join(binary)).find(|it| it.is_file());
    Ok(std::path::absolute(found.unwrap_or_else(|| binary.into()))?)
}
