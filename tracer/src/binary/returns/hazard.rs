//! What could meet the return address that the kernel's return probe puts on the stack.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail};
use object::read::elf::{Dyn, Sym};
use object::{Object, ReadCache, elf};
use procfs::process::{MMPermissions, MMapPath, Process};

use super::binary::is_go;
use crate::binary::functions::{Elf, locate};

/// Code that defines or uses one of these throws exceptions or panics.
const THROWS: [&str; 3] = ["__cxa_throw", "__gxx_personality_v0", "rust_eh_personality"];
/// A static C library holds these whether it uses them or not, so only dynamic symbols tell.
const UNWINDS: [&str; 3] = ["_Unwind_RaiseException", "_Unwind_Resume", "_Unwind_Backtrace"];
/// A program that imports one of these can come to run any code.
const LOADS: [&str; 9] =
    ["dlopen", "execl", "execle", "execlp", "execv", "execve", "execvp", "execvpe", "fexecve"];
/// The C library's files, which unwind no stack unless they are asked to.
const C_LIBRARY: [&str; 7] =
    ["libc.", "libm.", "libdl.", "librt.", "libpthread.", "ld-linux", "ld-musl"];

/// Fails if the probed file, or anything that the process has mapped, reads return addresses.
pub fn check_process(pid: u32, probed: &Path) -> Result<()> {
    check_file(probed, probed, |_, _| Ok(()))?;
    let maps = Process::new(pid as i32).and_then(|process| process.maps());
    let mut seen = BTreeSet::new();
    for map in maps.with_context(|| format!("the maps of process {pid} cannot be read"))? {
        if let MMapPath::Path(name) = &map.pathname
            && map.perms.contains(MMPermissions::EXECUTE)
            && seen.insert((map.dev, map.inode))
        {
            let (start, end) = map.address;
            let path = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
            check_file(Path::new(&path), name, |_, _| Ok(()))?;
        }
    }
    Ok(())
}

/// The same for a command that has not started, all of whose code must be known beforehand.
pub fn check_command(command: &OsStr, probed: &Path) -> Result<()> {
    let own_name = probed.file_name().unwrap_or_default().to_string_lossy();
    let is_known = |name: &str| name == own_name || C_LIBRARY.iter().any(|it| name.starts_with(it));
    for path in [probed, &locate(command)?] {
        check_file(path, path, |file, imports| {
            let name = path.display();
            if let Some(import) = LOADS.iter().find(|import| imports.contains(import.as_bytes())) {
                bail!("{name} uses {import}, and so may run code that unwinds the stack");
            }
            match libraries(file)?.into_iter().find(|library| !is_known(library)) {
                Some(library) => bail!("{name} loads {library}, which may unwind the stack"),
                None => Ok(()),
            }
        })?;
    }
    Ok(())
}

fn libraries(file: &Elf<'_>) -> Result<Vec<String>> {
    let (endian, data, sections) = (file.endian(), file.data(), file.elf_section_table());
    let Some((entries, link)) = sections.dynamic(endian, data)? else { return Ok(Vec::new()) };
    let strings = sections.strings(endian, data, link)?;
    let needed = entries.iter().filter(|entry| entry.tag(endian) == elf::DT_NEEDED);
    needed.map(|it| Ok(String::from_utf8_lossy(it.string(endian, strings)?).into())).collect()
}

/// `more` is given the file and the names that it imports.
fn check_file(
    path: &Path,
    name: &Path,
    more: impl FnOnce(&Elf<'_>, &BTreeSet<&[u8]>) -> Result<()>,
) -> Result<()> {
    let name = name.display();
    let data = ReadCache::new(File::open(path).with_context(|| format!("{name} cannot be read"))?);
    let Ok(file) = Elf::parse(&data) else {
        bail!("{name} is not a 64-bit ELF file, so what it does with the stack is unknown")
    };
    if is_go(&file) {
        bail!("{name} is written in Go, which moves its stacks");
    }
    let (dynamic, all) = (file.elf_dynamic_symbol_table(), file.elf_symbol_table());
    // Nothing names the unwinder of a stripped static program.
    let mut unwinds =
        dynamic.len() <= 1 && all.is_empty() && file.section_by_name(".gcc_except_table").is_some();
    let mut imports = BTreeSet::new();
    for (table, dynamic_signs) in [(dynamic, &UNWINDS[..]), (all, &[])] {
        for symbol in table.iter() {
            let symbol_name = symbol.name(file.endian(), table.strings())?;
            unwinds |= THROWS.iter().chain(dynamic_signs).any(|it| it.as_bytes() == symbol_name);
            imports.extend(symbol.is_undefined(file.endian()).then_some(symbol_name));
        }
    }
    if unwinds || imports.contains(&b"backtrace"[..]) {
        bail!("{name} unwinds the stack, for exceptions, panics or backtraces");
    }
    more(&file, &imports)
}
