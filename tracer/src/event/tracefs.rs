//! The kernel's list of tracepoints.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use super::running::RunningKernel;
use crate::model::tracepoint::{Format, Target};
use crate::text::glob::Glob;

const USUAL_PLACE: &str = "/sys/kernel/tracing";

/// An open tracefs. Nothing is ever written to it.
#[derive(Debug)]
pub struct Tracefs {
    root: OwnedFd,
    mount_point: Option<PathBuf>,
    kernel: RunningKernel,
}

fn open_directory(parent: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, path, OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn mount_points() -> Vec<PathBuf> {
    let mounts = procfs::mounts().unwrap_or_default().into_iter();
    mounts.filter(|mount| mount.fs_vfstype == "tracefs").map(|mount| mount.fs_file.into()).collect()
}

/// A mount that is in no mount namespace, and that goes away with its descriptor.
fn mount_detached() -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
}

impl Tracefs {
    /// Finds tracefs wherever it is mounted, or else mounts it where no other process sees it.
    pub fn open() -> Result<Self> {
        let mut closed = None;
        // The usual place comes first, as reading the mount table is slow where it is long.
        let places = [USUAL_PLACE.into()].into_iter();
        for place in places.chain(std::iter::once_with(mount_points).flatten()) {
            let root = open_directory(fs::CWD, &place)
                .and_then(|root| open_directory(&root, "events".as_ref()).map(|_| root));
            match root {
                Ok(root) => return Ok(Self::at(root, Some(place))),
                Err(Errno::ACCESS | Errno::PERM) => closed = Some(place),
                Err(_) => {}
            }
        }
        let root = mount_detached().map_err(|errno| match (closed, errno) {
            (Some(place), _) => anyhow!(
                "not permitted to read tracefs at {0}; run as root, or let a group of yours in: \
                 mount -o remount,mode=750,gid=GROUP {0}",
                place.display()
            ),
            (None, Errno::NODEV) => {
                anyhow!("this kernel has no tracefs; tracepoints need CONFIG_EVENT_TRACING")
            }
            (None, errno) => anyhow!(
                "tracefs is not mounted, and mounting it needs CAP_SYS_ADMIN ({errno}); run as \
                 root, or have root run: mount -t tracefs tracefs {USUAL_PLACE}"
            ),
        })?;
        Ok(Self::at(root, None))
    }

    fn at(root: OwnedFd, mount_point: Option<PathBuf>) -> Self {
        Self { root, mount_point, kernel: RunningKernel::default() }
    }

    /// `None` if it is mounted privately.
    pub fn mount_point(&self) -> Option<&Path> {
        self.mount_point.as_deref()
    }

    /// A file by its path from the root, such as `events/header_page` or `printk_formats`.
    pub fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let file = fs::openat(&self.root, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let mut bytes = Vec::with_capacity(4096);
        // `take` spares the calls by which a `File` asks for its size, which tracefs does not know.
        File::from(file).take(u64::MAX).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn directories(&self, path: &str, pattern: &str) -> Result<Vec<String>> {
        if !pattern.is_empty() && pattern.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
        {
            let is_there = open_directory(&self.root, format!("{path}/{pattern}").as_ref()).is_ok();
            return Ok(Vec::from_iter(is_there.then(|| pattern.into())));
        }
        let glob = Glob::new(pattern.as_bytes());
        let mut names = Vec::new();
        let directory = open_directory(&self.root, path.as_ref()).and_then(Dir::new);
        for entry in directory.with_context(|| format!("cannot list {path} in tracefs"))? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if entry.file_type() == FileType::Directory && name[0] != b'.' && glob.matches(name) {
                names.push(String::from_utf8_lossy(name).into_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// The system and name of each tracepoint that matches both globs, sorted.
    pub fn matching(&self, system: &str, name: &str) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        for system in self.directories("events", system)? {
            let path = format!("events/{system}");
            let mut names = self.directories(&path, name)?;
            if system == "ftrace" {
                // Most of ftrace's own records have a format but no id, and perf cannot open them.
                let id = |name: &String| format!("{path}/{name}/id");
                names.retain(|name| fs::statat(&self.root, id(name), AtFlags::empty()).is_ok());
            }
            found.extend(names.into_iter().map(|name| (system.clone(), name)));
        }
        Ok(found)
    }

    pub(super) fn format_by_id(&self, id: u64) -> Option<Format> {
        let wanted = format!("{id}\n").into_bytes();
        let has_id = |(system, name): &(String, String)| {
            self.read(&format!("events/{system}/{name}/id")).is_ok_and(|text| text == wanted)
        };
        let (system, name) = self.matching("*", "*").ok()?.into_iter().find(has_id)?;
        self.format(&system, &name).ok()
    }

    pub fn format(&self, system: &str, name: &str) -> Result<Format> {
        let text = self.read(&format!("events/{system}/{name}/format"));
        let text = text.with_context(|| format!("cannot read the format of {system}:{name}"))?;
        let format = Format::parse(system, &String::from_utf8_lossy(&text), Target::HOST)
            .with_context(|| format!("cannot parse the format of {system}:{name}"))?;
        Ok(self.kernel.complete(format, || self.read("printk_formats").unwrap_or_default()))
    }
}
