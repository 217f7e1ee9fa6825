//! Names for generated code, from the `/tmp/perf-PID.map` or the jitdump that its runtime writes.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use super::jitdump::{self, JitDump};
use super::locate::{Locator, Origin};
use super::running;
use crate::binary::Symbol;
use crate::binary::image::{MAX_READ, modified, open_regular};
use crate::binary::table::Generated;
use crate::model::record::Mapping;

const MAX_PROCESSES: usize = 1024;
/// How often a live process's file is looked at while it names every address.
const POLL: Duration = Duration::from_millis(10);
/// Files are stamped from a coarser clock than processes are.
const CLOCK_SLACK: i64 = 1_000_000_000;

/// How much of the start and of the end of what was read shows that a map has only grown.
const COMPARED: u64 = 4096;

/// A part of the path of each runtime, and what gives its code names.
const RUNTIMES: [(&str, &str); 3] = [
    (
        "/libjvm.so",
        "Java's frames have no names: start it with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, or run `jcmd PID Compiler.perfmap` meanwhile",
    ),
    ("/node", NODE),
    ("/libnode.so", NODE),
];
const NODE: &str = "JavaScript's frames have no names: start node with --perf-basic-prof --interpreted-frames-native-stack";

/// Whether a map holds code that no ELF file describes.
#[inline]
pub(super) fn is_anonymous(map: &Mapping) -> bool {
    const NAMES: [&[u8]; 7] =
        [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"[heap]", b"[stack", b"[anon"];
    map.path.is_empty() || NAMES.iter().any(|name| map.path.starts_with(name))
}

struct Process {
    name: String,
    paths: Vec<PathBuf>,
    /// Besides root, the only user whose file counts. Anyone can write to /tmp.
    owner: Option<u32>,
    /// An older file was left by another process that had this pid.
    started: Option<i64>,
    /// The inode that was read, and how much of it.
    read: (u64, u64),
    /// When it was written then, and the start and the end of what was read.
    seen: (i64, Vec<u8>),
    dump: Option<JitDump>,
    polled: Option<Instant>,
    used: u64,
    symbols: Generated,
}

impl Process {
    fn new(pid: u32, locator: &Locator, run_start: i64) -> Self {
        let name = format!("/tmp/perf-{pid}.map");
        let (mut paths, mut owner, mut started) = (vec![locator.rooted(name.as_ref())], None, None);
        if locator.origin == Origin::OtherHost && locator.symfs.is_none() {
            paths.clear();
        } else if locator.origin == Origin::Live {
            let process = running::process(pid);
            started = Some(process.map_or(run_start, |process| process.started) - CLOCK_SLACK);
            if let Some(running::Process { uid, own_pid, .. }) = process {
                owner = Some(uid);
                paths.insert(0, format!("/proc/{pid}/root/tmp/perf-{own_pid}.map").into());
            }
        } else if locator.origin == Origin::ThisHost
            && let Some(process) =
                running::process(pid).filter(|it| Some(it.started) < locator.written())
        {
            // It is still the process that was recorded, and may be in a container.
            paths.insert(0, format!("/proc/{pid}/root/tmp/perf-{}.map", process.own_pid).into());
        }
        let (read, seen, dump, polled, symbols) = Default::default();
        Self { name, paths, owner, started, read, seen, dump, polled, used: 0, symbols }
    }

    fn poll(&mut self) -> Option<()> {
        self.polled = Some(Instant::now());
        self.dump.as_mut().and_then(JitDump::poll);
        let (file, metadata) = self.paths.iter().find_map(|path| {
            open_regular(path, OFlags::NOFOLLOW).filter(|(_, metadata)| {
                self.owner.is_none_or(|owner| [0, owner].contains(&metadata.uid()))
                    && self.started.is_none_or(|started| modified(metadata) >= started)
            })
        })?;
        let (inode, len, written) = (metadata.ino(), metadata.len(), modified(&metadata));
        if (inode, len) == self.read && written == self.seen.0 {
            return Some(());
        }
        let ends = |end: u64| {
            let mut bytes = vec![0; 2 * end.min(COMPARED) as usize];
            let (first, last) = bytes.split_at_mut(end.min(COMPARED) as usize);
            file.read_exact_at(first, 0)
                .and(file.read_exact_at(last, end.saturating_sub(COMPARED)))
                .ok()
                .map(|()| bytes)
        };
        if inode != self.read.0
            || len <= self.read.1
            || ends(self.read.1).is_none_or(|it| it != self.seen.1)
        {
            (self.read, self.symbols) = ((inode, 0), Generated::default());
        }
        self.read_lines(&file, len.min(MAX_READ));
        self.seen = (written, ends(self.read.1)?);
        Some(())
    }

    fn find(&self, ip: u64) -> Option<(Symbol<'_>, &[u8])> {
        let logged = self.dump.as_ref().and_then(|dump| dump.timeline.find(ip));
        logged.or_else(|| Some((self.symbols.find(ip)?, self.name.as_bytes())))
    }

    fn read_lines(&mut self, mut file: &File, end: u64) -> Option<()> {
        let left = end.checked_sub(self.read.1).filter(|&left| left > 0)?;
        file.seek(SeekFrom::Start(self.read.1)).ok()?;
        let (mut lines, mut line) = (BufReader::new(file.take(left)), Vec::new());
        // A running process may be in the middle of its last line.
        while lines.read_until(b'\n', &mut line).ok()? > 0
            && (line.ends_with(b"\n") || self.started.is_none())
        {
            self.read.1 += line.len() as u64;
            if let Some((start, end, name)) = parse_line(&line) {
                self.symbols.insert(start, end, name);
            }
            line.clear();
        }
        Some(())
    }
}

/// `START SIZE NAME`, with the numbers in hexadecimal.
fn parse_line(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let (start, rest) = running::hex_word(line.strip_prefix(b"\xef\xbb\xbf").unwrap_or(line))?;
    let (size, name) = running::hex_word(rest)?;
    Some((start, start.checked_add(size)?, name.trim_ascii())).filter(|(.., name)| !name.is_empty())
}

pub(super) struct Jit {
    processes: FxHashMap<u32, Process>,
    /// What would give each process's code names.
    advice: FxHashMap<u32, &'static str>,
    /// It changes whenever a pid comes to stand for another program that has been asked about.
    pub generation: u64,
    run_start: i64,
    clock: u64,
}

impl Jit {
    pub fn new() -> Self {
        Self {
            processes: FxHashMap::default(),
            advice: FxHashMap::default(),
            generation: 0,
            run_start: running::now(),
            clock: 0,
        }
    }

    /// The pid now stands for another program.
    pub fn forget(&mut self, pid: u32) {
        self.generation += u64::from(
            self.processes.remove(&pid).is_some_and(|it| it.read.1 > 0 || it.dump.is_some()),
        );
        self.advice.remove(&pid);
    }

    /// Drops what was read for processes that are gone and were not asked about since the last call.
    pub fn sweep(&mut self) {
        self.processes.retain(|&pid, process| {
            std::mem::take(&mut process.used) > 0 || running::process(pid).is_some()
        });
    }

    fn process(&mut self, pid: u32, locator: &Locator) -> &mut Process {
        if self.processes.len() >= MAX_PROCESSES
            && !self.processes.contains_key(&pid)
            && let Some((&oldest, _)) =
                self.processes.iter().min_by_key(|(_, process)| process.used)
        {
            self.forget(oldest);
        }
        let new = || Process::new(pid, locator, self.run_start);
        let process = self.processes.entry(pid).or_insert_with(new);
        self.clock += 1;
        process.used = self.clock;
        process
    }

    /// Takes note of a map of code.
    pub fn mapped(&mut self, pid: u32, map: &Mapping, locator: &Locator) {
        let is_it = |part: &str| {
            map.path.ends_with(part.as_bytes())
                || part.ends_with(".so")
                    && memchr::memmem::find(&map.path, part.as_bytes()).is_some()
        };
        if let Some((_, advice)) = RUNTIMES
            .iter()
            .find(|it| is_it(it.0))
            .filter(|_| self.advice.len() < 64 * MAX_PROCESSES)
        {
            self.advice.insert(pid, advice);
        } else if jitdump::is_dump(map) {
            let process = self.process(pid, locator);
            (process.dump, process.polled) = (JitDump::open(map, pid, locator), None);
        }
    }

    /// What would name a runtime's code, if it lists none.
    pub fn advice_for(&mut self, pid: u32, locator: &Locator) -> Option<&'static str> {
        let (advice, process) = (*self.advice.get(&pid)?, self.process(pid, locator));
        if process.polled.is_none() {
            process.poll();
        }
        (process.read.1 == 0 && process.dump.is_none()).then_some(advice)
    }

    /// Has every file looked at again, as some are written only when their process ends.
    pub fn refresh(&mut self) {
        self.processes.values_mut().for_each(|process| process.polled = None);
    }

    /// The symbol at an address, and the name of the file that lists it.
    pub fn find(
        &mut self,
        pid: u32,
        (ip, time): (u64, u64),
        locator: &Locator,
    ) -> Option<(Symbol<'_>, &[u8])> {
        let process = self.process(pid, locator);
        let advance = |process: &mut Process| {
            process.dump.iter_mut().for_each(|it| it.timeline.advance(time))
        };
        advance(process);
        let due = |polled: Instant| {
            let missed =
                || (process.read.0 != 0 || process.dump.is_some()) && process.find(ip).is_none();
            locator.origin == Origin::Live && (polled.elapsed() > POLL || missed())
        };
        if process.polled.is_none_or(due) {
            process.poll();
            advance(process);
        }
        process.find(ip)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_as_runtimes_write_them() {
        for line in
            ["7f00 1a a b\n", "0x7F00 0x1a a b\r\n", "\u{feff}7f00\t 1a  a b", " 7f00 1a a b "]
        {
            assert_eq!(parse_line(line.as_bytes()), Some((0x7f00, 0x7f1a, &b"a b"[..])), "{line}");
        }
        for line in ["", "7f00 1a", "7f00 1a \n", "x 1 a", "ffffffffffffffff 2 a"] {
            assert_eq!(parse_line(line.as_bytes()), None, "{line}");
        }
    }
}
