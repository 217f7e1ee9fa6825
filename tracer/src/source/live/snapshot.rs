//! Records for the tasks and maps that were there before us, from /proc.

use std::fs;

use rustc_hash::FxHashSet;

use crate::model::record::attr::flag;
use crate::model::record::{
    CommChange, Event, FileId, Mmap, Origin, RecordWriter, TaskChange, kind, misc,
};
use crate::query::Selection;
use crate::stream::{Batch, Key};
use crate::sys::procs;

/// The kernel's name for a map that has none.
const ANONYMOUS: &[u8] = b"//anon";

/// Describes these processes as of the key's time, which is before they are read: whatever changes in
/// between also has a record of the kernel's, with a later time.
pub fn take(pids: &[u32], event: &Event, key: Key, out: &mut Batch) {
    let maps = event.attr.has(flag::MMAP);
    let time = key.time;
    for &pid in pids {
        let origin = |tid| Origin { pid, tid, time, cpu: 0, misc: misc::USER | misc::SNAPSHOT };
        let threads = procs::threads(pid);
        let read = |tid, file| {
            fs::read(format!("/proc/{pid}/task/{tid}/{file}")).ok().filter(|text| !text.is_empty())
        };
        for &tid in &threads {
            let Some(text) = read(tid, "comm") else { continue };
            let comm = CommChange { pid, tid, name: kernel_name(&text), exec: false };
            out.push_with(key, |bytes| RecordWriter::new(bytes, event, origin(tid)).comm(&comm));
        }
        // A first thread that has exited shows no maps, though the others still have them.
        let text = threads
            .iter()
            .take(2)
            .filter(|_| maps)
            .find_map(|&tid| read(tid, "maps"))
            .unwrap_or_default();
        for map in text.split(|&byte| byte == b'\n').filter_map(|line| parse_map(pid, line)) {
            let mut origin = origin(pid);
            if map.prot & libc::PROT_EXEC as u32 == 0 {
                if !event.attr.has(flag::MMAP_DATA)
                    || !map.path.starts_with(b"/")
                    || map.path == ANONYMOUS
                {
                    continue;
                }
                origin.misc |= misc::MMAP_DATA;
            }
            out.push_with(key, |bytes| RecordWriter::new(bytes, event, origin).mmap(&map));
        }
    }
}

/// Says whose child each of these processes is, where its parent is among them. It goes before
/// [`take`], as a fork gives the child its parent's name.
pub fn take_parents(pids: &[u32], event: &Event, key: Key, out: &mut Batch) {
    let known: FxHashSet<u32> = pids.iter().copied().collect();
    for &pid in pids.iter().filter(|_| pids.len() > 1) {
        let Some(ppid) = procs::parent(pid).filter(|parent| known.contains(parent)) else {
            continue;
        };
        let task = TaskChange { pid, ppid, tid: pid, ptid: ppid, time: key.time };
        let origin = Origin {
            pid,
            tid: pid,
            time: key.time,
            cpu: 0,
            misc: misc::SNAPSHOT | misc::FORK_EXEC,
        };
        out.push_with(key, |bytes| RecordWriter::new(bytes, event, origin).task(kind::FORK, &task));
    }
}

/// The name that the task itself has. /proc shows more than that for kernel threads.
pub(super) fn kernel_name(text: &[u8]) -> &[u8] {
    let mut name = text.strip_suffix(b"\n").unwrap_or(text);
    if name.starts_with(b"kworker/") && !name.starts_with(b"kworker/R") {
        name = name.split(|byte| b"-+".contains(byte)).next().unwrap_or(name);
    }
    &name[..name.len().min(Selection::MAX_COMM)]
}

/// Parses a line of `maps`, whose path need not be UTF-8.
fn parse_map(pid: u32, line: &[u8]) -> Option<Mmap<'_>> {
    let mut columns = line.splitn(6, |&byte| byte == b' ');
    let mut column = || str::from_utf8(columns.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), access, pgoff) = (column()?.split_once('-')?, column()?, column()?);
    let ((major, minor), inode) = (column()?.split_once(':')?, column()?.parse().ok()?);
    let path = columns.next().map(<[u8]>::trim_ascii_start).filter(|path| !path.is_empty());
    let bit = |letter, bit: i32| if access.contains(letter) { bit as u32 } else { 0 };
    Some(Mmap {
        pid,
        tid: pid,
        start: hex(start)?,
        len: hex(end)? - hex(start)?,
        pgoff: hex(pgoff)?,
        file: FileId::Inode {
            major: hex(major)? as u32,
            minor: hex(minor)? as u32,
            inode,
            generation: 0,
        },
        prot: bit('r', libc::PROT_READ) | bit('w', libc::PROT_WRITE) | bit('x', libc::PROT_EXEC),
        flags: bit('s', libc::MAP_SHARED) | bit('p', libc::MAP_PRIVATE),
        path: path.filter(|path| path.len() < libc::PATH_MAX as usize).unwrap_or(ANONYMOUS),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_maps() {
        assert_eq!(kernel_name(b"kworker/0:1-events\n"), b"kworker/0:1");
        assert_eq!(kernel_name(b"a-b\n\n"), b"a-b\n");
        let map = parse_map(1, b"1000-3000 r-xp 00002000 fe:01 77      /a b\xff").unwrap();
        assert_eq!(
            (map.start, map.len, map.pgoff, map.path),
            (0x1000, 0x2000, 0x2000, &b"/a b\xff"[..])
        );
        assert_eq!(parse_map(1, b"1000-2000 rwxp 00000000 00:00 0 ").unwrap().path, b"//anon");
        assert_eq!(parse_map(1, b"1000-2000 rw-p 00000000 00:00 0").unwrap().prot, 3);
    }
}
