//! Processes and threads, as /proc shows them.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use procfs::FromRead;
use procfs::process::Stat;
use rustc_hash::FxHashMap;
use rustix::time::ClockId;

use super::kernel;

/// The inode number that the kernel gives the first pid namespace.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// A path to an open file, even to one that has no name.
pub fn descriptor_path(file: &fs::File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn all() -> Vec<u32> {
    numbered_entries("/proc")
}

/// The threads of a process; none if it is gone.
pub fn threads(pid: u32) -> Vec<u32> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

/// The processes that one thread of a process has started, or that any has.
pub fn children(pid: u32, tid: Option<u32>) -> Vec<u32> {
    let threads = tid.map_or_else(|| threads(pid), |tid| vec![tid]);
    let read = |tid| fs::read_to_string(format!("/proc/{pid}/task/{tid}/children")).ok();
    let lists: String = threads.into_iter().filter_map(read).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

pub fn parent(pid: u32) -> Option<u32> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok().map(|stat| stat.ppid as u32)
}

/// The children of these processes, their children and so on; but not the `spared`, nor theirs.
pub fn descendants(roots: &[u32], spared: &[u32]) -> Vec<u32> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for pid in all().into_iter().filter(|pid| !spared.contains(pid)) {
        parent(pid).inspect(|&parent| children.entry(parent).or_default().push(pid));
    }
    let (mut found, mut parents) = (Vec::new(), roots.to_vec());
    while let Some(own) = parents.pop().map(|pid| children.remove(&pid).unwrap_or_default()) {
        found.extend(&own);
        parents.extend(own);
    }
    found
}

/// The first number on a line of a thread's `status` file, such as `Tgid` or `Uid`.
pub fn status_number(tid: u32, key: &str) -> Option<u32> {
    let status = fs::read(format!("/proc/{tid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    line.split_whitespace().next()?.parse().ok()
}

/// The process that a thread belongs to.
pub fn process_of(tid: u32) -> Option<u32> {
    status_number(tid, "Tgid")
}

/// Whether our pids differ from the kernel's own.
pub fn in_nested_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|namespace| namespace.ino() != FIRST_PID_NAMESPACE)
}

/// Fails unless /proc shows the pids that our system calls use.
pub fn check_proc() -> Result<()> {
    let own = fs::read_link("/proc/self").ok().and_then(|link| link.to_str()?.parse().ok());
    if own != Some(std::process::id()) {
        bail!(
            "/proc is not mounted for this pid namespace; mount it (`mount -t proc proc /proc`), \
             or give `unshare` its --mount-proc"
        );
    }
    Ok(())
}

/// A process or a thread that was seen alive. A later task with the same id is not it.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub pid: u32,
    /// `None` for the whole process.
    pub tid: Option<u32>,
    started: u64,
}

impl Target {
    /// For `--pid`.
    pub fn process(pid: u32) -> Result<Self> {
        match process_of(pid) {
            Some(owner) if owner != pid => {
                bail!("{pid} is a thread of process {owner}; give --tid {pid} or --pid {owner}")
            }
            _ => Self::find(pid, None).ok_or_else(|| missing("process", "pid", pid)),
        }
    }

    /// For `--tid`.
    pub fn thread(tid: u32) -> Result<Self> {
        process_of(tid)
            .and_then(|pid| Self::find(pid, Some(tid)))
            .ok_or_else(|| missing("thread", "tid", tid))
    }

    /// `None` if it has ended, even if it is not yet reaped.
    pub fn find(pid: u32, tid: Option<u32>) -> Option<Self> {
        // One reading can catch the first thread as it dies of another thread's exec.
        Self::read(pid, tid).or_else(|| Self::read(pid, tid))
    }

    fn read(pid: u32, tid: Option<u32>) -> Option<Self> {
        let stat = Stat::from_file(format!("/proc/{pid}/task/{}/stat", tid.unwrap_or(pid))).ok()?;
        // A process lives on while any thread does, even if its first thread is a zombie.
        let alive = !matches!(stat.state, 'Z' | 'X') || tid.is_none() && stat.num_threads > 1;
        alive.then_some(Self { pid, tid, started: stat.starttime })
    }

    /// The nanoseconds since it started, or up to a clock tick more.
    pub fn age(&self) -> u64 {
        let tick = 1_000_000_000 / rustix::param::clock_ticks_per_second();
        (kernel::nanoseconds(ClockId::Boottime) as u64).saturating_sub(self.started * tick)
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid, self.tid).is_some_and(|now| now.started == self.started)
    }
}

fn missing(noun: &str, id: &str, number: u32) -> anyhow::Error {
    anyhow::anyhow!(
        "no such {noun}: {id} {number} is not running; ids are those of this pid namespace, as \
         `ps -eL` shows them"
    )
}

/// Whether a thread is there, and neither ending nor told to.
pub fn is_running(pid: u32, tid: u32) -> bool {
    /// `PF_EXITING` and `PF_SIGNALED`.
    const ENDING: u32 = 0x404;
    let task = procfs::process::Process::new(pid as i32)
        .and_then(|it| it.task_from_tid(tid as i32)?.stat());
    task.is_ok_and(|it| it.flags & ENDING == 0 && it.signal >> (libc::SIGKILL - 1) & 1 == 0)
}
