//! The kernel and the processes that are running on this machine.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use rustix::time::{ClockId, clock_gettime};

use super::locate::Wanted;
use crate::binary::elf::Elf;
use crate::binary::image::Image;
use crate::model::record::{BuildIdEntry, FileId, Mapping, Mmap, misc};
use crate::model::wire::Cursor;

/// The kernel or one module, as perf describes it in a recording.
pub struct KernelMap {
    /// For an `MMAP` record in kernel mode.
    pub map: Mapping,
    pub build_id: Option<BuildIdEntry>,
}

/// The kernel, then its modules. Empty if their addresses are hidden from this user.
pub fn kernel_maps() -> Vec<KernelMap> {
    let describe = |start, end, pgoff, path: String, name: &str, id: Option<Vec<u8>>| {
        let path = path.as_bytes().into();
        KernelMap {
            map: Mapping { start, end, pgoff, file: FileId::Unknown, prot: 5, flags: 0, path },
            build_id: id.map(|id| BuildIdEntry { path: name.into(), id, mode: misc::KERNEL }),
        }
    };
    let Some((anchor, start)) = kernel_start() else { return Vec::new() };
    let modules = modules();
    let next = modules.iter().map(|module| module.start).filter(|&module| module > start).min();
    let end = kernel_code_size().and_then(|size| start.checked_add(size)).or(next);
    let name = "[kernel.kallsyms]";
    let path = format!("{name}{anchor}");
    let kernel = describe(start, end.unwrap_or(u64::MAX), start, path, name, kernel_build_id());
    let modules = modules.into_iter().map(|Module { name, start, end }| {
        let path = format!("[{name}]");
        describe(start, end, 0, path.clone(), &path, module_build_id(path.as_bytes()))
    });
    std::iter::once(kernel).chain(modules).collect()
}

/// The symbol that opens the kernel's code. kallsyms is sorted, so little of it is read.
pub(super) fn kernel_start() -> Option<(&'static str, u64)> {
    let mut found = None;
    let lines = BufReader::new(File::open("/proc/kallsyms").ok()?).lines().map_while(Result::ok);
    for line in lines {
        let address = u64::from_str_radix(line.split(' ').next()?, 16).ok()?;
        if line.ends_with(" _text") {
            found = Some(("_text", address));
            break;
        } else if line.ends_with(" _stext") {
            found = Some(("_stext", address));
        } else if found.is_some_and(|(_, start)| address > start || start == 0) {
            break;
        }
    }
    found.filter(|&(_, start)| start != 0)
}

fn kernel_code_size() -> Option<u64> {
    let ranges = fs::read_to_string("/proc/iomem").ok()?;
    let range = ranges.lines().find_map(|line| line.trim().strip_suffix(" : Kernel code"))?;
    let (first, last) = range.split_once('-')?;
    let size = hex(last)?.checked_sub(hex(first)?)?;
    (size > 0).then_some(size + 1)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// The hexadecimal number that a line starts with, and the rest of the line.
pub(super) fn hex_word(line: &[u8]) -> Option<(u64, &[u8])> {
    let line = line.trim_ascii_start();
    let (word, rest) = line.split_at(line.iter().position(u8::is_ascii_whitespace)?);
    Some((hex(str::from_utf8(word).ok()?)?, rest))
}

#[derive(PartialEq, Eq)]
pub(super) struct Module {
    pub name: String,
    pub start: u64,
    pub end: u64,
}

/// The loaded modules, by address.
pub(super) fn modules() -> Vec<Module> {
    parse_modules(&fs::read_to_string("/proc/modules").unwrap_or_default())
}

fn parse_modules(text: &str) -> Vec<Module> {
    let parse = |line: &str| {
        let mut words = line.split(' ');
        let (name, size) = (words.next()?.to_owned(), words.next()?.parse().ok()?);
        let start = hex(words.nth(3)?).filter(|&start| start != 0)?;
        Some(Module { name, start, end: start.checked_add(size)? })
    };
    let mut modules: Vec<Module> = text.lines().filter_map(parse).collect();
    modules.sort_by_key(|module| module.start);
    // The size includes the module's data, which newer kernels place elsewhere.
    for next in 1..modules.len() {
        modules[next - 1].end = modules[next - 1].end.min(modules[next].start);
    }
    modules
}

pub(super) fn kernel_build_id() -> Option<Vec<u8>> {
    build_id_in_notes(&fs::read("/sys/kernel/notes").ok()?)
}

/// `name` is in brackets.
pub(super) fn module_build_id(name: &[u8]) -> Option<Vec<u8>> {
    let name = str::from_utf8(name).ok()?.trim_matches(['[', ']']);
    build_id_in_notes(&fs::read(format!("/sys/module/{name}/notes/.note.gnu.build-id")).ok()?)
}

fn build_id_in_notes(notes: &[u8]) -> Option<Vec<u8>> {
    let mut cursor = Cursor::new(notes);
    loop {
        let (name_len, len, kind) = (cursor.u32()? as usize, cursor.u32()? as usize, cursor.u32()?);
        let name = cursor.take(name_len.next_multiple_of(4))?;
        if name == b"GNU\0" && kind == object::elf::NT_GNU_BUILD_ID {
            return cursor.take(len).map(<[u8]>::to_vec);
        }
        cursor.take(len.next_multiple_of(4))?;
    }
}

/// The build id of the very file that a live process mapped, or of its vdso.
pub fn build_id(map: &Mmap<'_>) -> Option<Vec<u8>> {
    if let Some(id) = map.file.build_id() {
        return Some(id.to_vec());
    }
    if map.path == b"[vdso]" {
        // A 32-bit process has a vdso of another kind than ours.
        let image = vdso().filter(|_| map.start > u64::from(u32::MAX))?;
        return Elf::new(Image::Memory(image.into()))?.layout.build_id;
    }
    let wanted = Wanted { map: Mapping::of(map), pid: Some(map.pid), time: None };
    let paths = wanted.through_process().into_iter().chain([OsStr::from_bytes(map.path).into()]);
    let mut images = paths.filter_map(|path| Image::open(&path));
    Elf::new(images.find(|image| wanted.is_inode(image) == Some(true))?)?.layout.build_id
}

/// Nanoseconds since 1970.
pub(super) fn now() -> i64 {
    nanoseconds(ClockId::Realtime)
}

fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

#[derive(Clone, Copy)]
pub(super) struct Process {
    pub uid: u32,
    /// Its pid in its own namespace.
    pub own_pid: i32,
    /// In nanoseconds since 1970.
    pub started: i64,
}

pub(super) fn process(pid: u32) -> Option<Process> {
    let process = procfs::process::Process::new(pid as i32).ok()?;
    let (status, stat) = (process.status().ok()?, process.stat().ok()?);
    let since_boot = stat.starttime * (1_000_000_000 / procfs::ticks_per_second());
    Some(Process {
        uid: status.fuid,
        own_pid: status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(status.pid),
        started: now() - nanoseconds(ClockId::Boottime) + since_boot as i64,
    })
}

/// The vdso that this kernel gives to 64-bit processes.
pub(super) fn vdso() -> Option<&'static [u8]> {
    static IMAGE: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    let read = || {
        let maps = fs::read("/proc/self/maps").ok()?;
        let maps = String::from_utf8_lossy(&maps);
        let line = maps.lines().find(|line| line.ends_with(" [vdso]"))?;
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let (start, end) = (hex(start)?, hex(end)?);
        let mut image = vec![0; (end - start) as usize];
        File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
        Some(image)
    };
    IMAGE.get_or_init(read).as_deref()
}
