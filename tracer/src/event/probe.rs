//! `uprobe:PATH:FUNCTION`, `kprobe:FUNCTION` and their return probes.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, FileKind, ReadCache, elf};

use super::returns::{self, Analysis};
use super::{Probe, ProbeSite, did_you_mean};
use crate::error::usage;
use crate::pmu::number;

/// A function in a symbol table.
pub(super) struct Function {
    /// With `@VERSION` if that is not the default version.
    pub name: String,
    /// With `@VERSION` if it has any.
    versioned: String,
    pub address: u64,
    pub size: u64,
    is_indirect: bool,
}

pub(super) type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

fn functions(file: &Elf<'_>) -> Result<Vec<Function>> {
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

fn address_of(wanted: &str, functions: &[Function]) -> Result<u64> {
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
pub(super) fn offset_of(file: &Elf<'_>, address: u64) -> Result<u64> {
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

/// The function is given by name, or by the address that `nm` shows.
fn user_probe(path: &Path, function: &str, on_return: bool) -> Result<Probe> {
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    let data = ReadCache::new(File::open(path)?);
    let file = match FileKind::parse(&data) {
        Ok(FileKind::Elf64) => Elf::parse(&data)?,
        Ok(FileKind::Elf32) => bail!("it is a 32-bit program, whose arguments cannot be read"),
        _ => bail!("it is not an ELF program or library"),
    };
    let functions = functions(&file)?;
    let address = number(function).map_or_else(|| address_of(function, &functions), Ok)?;
    let Analysis { entry, is_go, returns } =
        returns::analyse(&file, &functions, address, on_return)?;
    let site = ProbeSite::User { path: path.into(), offset: offset_of(&file, entry)? };
    Ok(Probe { function: function.into(), site, on_return, returns, is_go })
}

/// A bare name is looked up in `PATH`. Links stay unresolved, as `/proc/PID/root` is one.
pub(super) fn locate(binary: &OsStr) -> Result<PathBuf> {
    let is_bare = !binary.as_encoded_bytes().contains(&b'/');
    let search = std::env::var_os("PATH").filter(|_| is_bare).unwrap_or_default();
    let found = std::env::split_paths(&search).map(|it| it.join(binary)).find(|it| it.is_file());
    Ok(std::path::absolute(found.unwrap_or_else(|| binary.into()))?)
}

/// Reads an event for which [`is_probe`](super::syntax::is_probe) holds.
pub fn parse(event: &str) -> Result<Probe> {
    let (prefix, target) = event.split_once(':').unwrap_or((event, ""));
    let on_return = prefix.ends_with("retprobe");
    if prefix.starts_with('k') {
        let in_name = |letter: char| letter.is_ascii_alphanumeric() || "_.:".contains(letter);
        if target.is_empty() || !target.chars().all(in_name) {
            return Err(usage(format!("expected one function's name, as in {prefix}:vfs_read")));
        }
        let (function, site) = (target.into(), ProbeSite::Kernel);
        return Ok(Probe { function, site, on_return, returns: None, is_go: false });
    }
    let (binary, function) = target
        .rsplit_once(':')
        .filter(|(binary, function)| !binary.is_empty() && !function.is_empty())
        .ok_or_else(|| usage(format!("expected {prefix}:/path/to/binary:function")))?;
    let path = locate(binary.as_ref())?;
    user_probe(&path, function, on_return)
        .with_context(|| format!("cannot probe {}", path.display()))
}
