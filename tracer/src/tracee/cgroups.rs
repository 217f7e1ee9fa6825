//! `--cgroup`: from what the user typed to directories of cgroup v2.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::sys::kernel;
use crate::sys::perf_event::{PerfEvent, Scope};

/// How deep a bare name, such as a systemd unit's, is searched for.
const MAX_DEPTH: usize = 8;

#[derive(Clone)]
pub struct Cgroups {
    mount: PathBuf,
    directories: Vec<PathBuf>,
}

impl Cgroups {
    /// Each name is a directory, a path from the hierarchy's root, or the name of one cgroup in it.
    pub fn find(names: &[PathBuf]) -> Result<Self> {
        let mount = cgroup_mount()?;
        let mut directories =
            names.iter().map(|name| directory(&mount, name)).collect::<Result<Vec<_>>>()?;
        directories.sort();
        directories.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self { mount, directories })
    }

    pub fn directories(&self) -> &[PathBuf] {
        &self.directories
    }

    /// Whether a thread is in one of them; `None` if it is gone.
    pub fn hold(&self, tid: u32) -> Option<bool> {
        let own = cgroup_of(tid, &self.mount)?;
        Some(self.directories.iter().any(|directory| own.starts_with(directory)))
    }
}

/// The directory of a thread's cgroup.
pub fn cgroup_of(tid: u32, mount: &Path) -> Option<PathBuf> {
    let lines = fs::read_to_string(format!("/proc/{tid}/cgroup")).ok()?;
    Some(mount.join(lines.lines().find_map(|line| line.strip_prefix("0::/"))?))
}

/// False if perf's controller is in cgroup v1, or reaches no cgroup below the root, as it does not
/// until some other controller is enabled there.
pub fn perf_sees_cgroups(cpu: u32) -> bool {
    let folders = cgroup_mount().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let mut cgroups = folders.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir()));
    cgroups.find_map(|cgroup| fs::File::open(cgroup.path()).ok()).is_none_or(|cgroup| {
        let trial =
            PerfEvent::open(&kernel::dummy_event(), Scope::Cgroup(cgroup.as_fd()), Some(cpu), None);
        !trial.is_err_and(|error| error.kind() == ErrorKind::NotFound)
    })
}

pub fn cgroup_mount() -> Result<PathBuf> {
    let mounts = procfs::mounts().context("cannot read /proc/mounts")?;
    let mount = mounts.into_iter().find(|mount| mount.fs_vfstype == "cgroup2").context(
        "--cgroup needs cgroup v2, which is not mounted; try `mount -t cgroup2 none /sys/fs/cgroup`",
    )?;
    Ok(mount.fs_file.into())
}

fn directory(mount: &Path, name: &Path) -> Result<PathBuf> {
    let relative = name.strip_prefix("/").unwrap_or(name);
    let direct = [name.to_owned(), mount.join(relative)]
        .into_iter()
        .filter_map(|path| path.canonicalize().ok());
    let mut found: Vec<PathBuf> =
        direct.filter(|path| path.is_dir() && path.starts_with(mount)).take(1).collect();
    if found.is_empty() && name.is_relative() {
        search(mount, name, 0, &mut found);
    }
    match found.as_slice() {
        [only] => Ok(only.clone()),
        [] => bail!(
            "no such cgroup: {name:?} is not under {}; a process's own is on the `0::` line of \
             /proc/PID/cgroup",
            mount.display()
        ),
        [first, second, ..] => bail!(
            "{name:?} names several cgroups, such as {first:?} and {second:?}; give the whole path"
        ),
    }
}

fn search(directory: &Path, name: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    for child in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
        if child.path().ends_with(name) {
            found.push(child.path());
        } else if depth < MAX_DEPTH {
            search(&child.path(), name, depth + 1, found);
        }
    }
}
