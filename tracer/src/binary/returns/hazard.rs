//! What could meet the return address that the kernel's return probe puts on the stack.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, bail};
use object::read::elf::Dyn;
use object::{Endianness, elf, pod};
use procfs::process::{MMPermissions, MMapPath, Process};

use crate::binary::elf::Elf;
use crate::binary::functions::locate;
use crate::binary::go::is_go;
use crate::binary::image::Image;
use crate::binary::table::name_at;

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
            let libraries = libraries(file).with_context(|| format!("{name} is damaged"))?;
            match libraries.into_iter().find(|library| !is_known(library)) {
                Some(library) => bail!("{name} loads {library}, which may unwind the stack"),
                None => Ok(()),
            }
        })?;
    }
    Ok(())
}

/// Whether the probed file is the process's own program, and can end one thread by itself.
pub fn may_end_first_thread(pid: u32, probed: &Path) -> bool {
    let [own, probed] = [Path::new(&format!("/proc/{pid}/exe")), probed].map(Elf::open);
    let Some((own, _)) = own.zip(probed).filter(|(own, probed)| own.layout == probed.layout) else {
        return false;
    };
    [elf::SHT_DYNSYM, elf::SHT_SYMTAB].into_iter().filter_map(|kind| own.symbols(kind)).any(
        |(symbols, names)| {
            symbols
                .iter()
                .any(|it| matches!(name_at(&names, it.name), b"pthread_exit" | b"thrd_exit"))
        },
    )
}

fn libraries(file: &Elf) -> Option<Vec<String>> {
    if file.section_of_kind(elf::SHT_DYNAMIC).is_none() {
        return Some(Vec::new());
    }
    let (bytes, names) = file.with_names(elf::SHT_DYNAMIC)?;
    let entries: &[elf::Dyn64<Endianness>] = pod::slice_from_all_bytes(&bytes).ok()?;
    let needed = entries.iter().filter(|entry| entry.tag(file.endian) == elf::DT_NEEDED);
    needed
        .map(|it| Some(String::from_utf8_lossy(name_at(&names, it.val32(file.endian)?)).into()))
        .collect()
}

/// `more` is given the file and the names that it imports.
fn check_file(
    path: &Path,
    name: &Path,
    more: impl FnOnce(&Elf, &BTreeSet<&[u8]>) -> Result<()>,
) -> Result<()> {
    let name = name.display();
    let image = Image::open_named(path).with_context(|| format!("{name} cannot be read"))?;
    let Some(file) = Elf::new(image).filter(|it| it.layout.is_64 && !it.sections.is_empty()) else {
        bail!(
            "{name} is not a 64-bit ELF file with sections, so what it does with the stack is unknown"
        )
    };
    if is_go(&file) {
        bail!("{name} is written in Go, which moves its stacks");
    }
    let table = |kind| match file.section_of_kind(kind) {
        Some(_) => file.symbols(kind).with_context(|| format!("{name} is damaged")),
        None => Ok(Default::default()),
    };
    let (dynamic, all) = (table(elf::SHT_DYNSYM)?, table(elf::SHT_SYMTAB)?);
    // Nothing names the unwinder of a stripped static program.
    let mut unwinds =
        dynamic.0.len() <= 1 && all.0.is_empty() && file.section(b".gcc_except_table").is_some();
    let mut imports = BTreeSet::new();
    for ((symbols, names), dynamic_signs) in [(&dynamic, &UNWINDS[..]), (&all, &[])] {
        for symbol in symbols {
            let symbol_name = name_at(names, symbol.name);
            unwinds |= THROWS.iter().chain(dynamic_signs).any(|it| it.as_bytes() == symbol_name);
            imports.extend((symbol.section == elf::SHN_UNDEF).then_some(symbol_name));
        }
    }
    if unwinds || imports.contains(&b"backtrace"[..]) {
        bail!("{name} unwinds the stack, for exceptions, panics or backtraces");
    }
    more(&file, &imports)
}
