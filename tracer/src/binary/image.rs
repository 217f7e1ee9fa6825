//! The bytes of a file whose path came from a recording or a traced program.
//!
//! Files are read and not mapped, so one that is cut short meanwhile cannot kill the tracer. The one
//! unsafe call asks for an inode's generation.

use std::borrow::Cow;
use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::sys::procs::descriptor_path;

/// The most that is read at once: a section, a symbol list or a source file.
pub(crate) const MAX_READ: u64 = 1 << 30;

/// Opens a regular file. A device or a FIFO is never opened, as that may block or have effects.
pub(crate) fn open_regular(path: &Path, flags: OFlags) -> Option<(File, Metadata)> {
    let flags = flags | OFlags::PATH | OFlags::CLOEXEC;
    let handle = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let metadata = handle.metadata().ok().filter(Metadata::is_file)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    let open = |path: &Path| rustix::fs::open(path, flags, Mode::empty());
    let file = match open(&descriptor_path(&handle)) {
        Err(rustix::io::Errno::NOENT) => open(path),
        opened => opened,
    };
    Some((file.ok()?.into(), metadata))
}

/// What tells an inode from an earlier one with its number, on file systems that reuse numbers.
#[allow(unsafe_code)]
pub(crate) fn generation(file: &File) -> Option<u32> {
    let mut value: libc::c_long = 0;
    // SAFETY: the request writes at most a long, to a long that outlives the call.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut value) };
    (status == 0).then_some(value as u32)
}

/// When a file was last written, in nanoseconds since 1970.
pub(crate) fn modified(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

pub(crate) enum Image {
    File(File, Box<Metadata>),
    Memory(Cow<'static, [u8]>),
}

impl Image {
    pub fn open(path: &Path) -> Option<Self> {
        open_regular(path, OFlags::empty()).map(|(file, meta)| Self::File(file, meta.into()))
    }

    /// For a file that the user named, who is owed the reason if it cannot be read.
    pub fn open_named(path: &Path) -> anyhow::Result<Self> {
        let metadata = path.metadata()?;
        anyhow::ensure!(metadata.is_file(), "it is not a regular file");
        Ok(Self::File(File::open(path)?, metadata.into()))
    }

    pub fn try_clone(&self) -> Option<Self> {
        Some(match self {
            Self::File(file, metadata) => Self::File(file.try_clone().ok()?, metadata.clone()),
            Self::Memory(bytes) => Self::Memory(bytes.clone()),
        })
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::File(_, metadata) => metadata.len(),
            Self::Memory(bytes) => bytes.len() as u64,
        }
    }

    /// Whether it was written to since it was opened.
    pub fn changed(&self) -> bool {
        let Self::File(file, then) = self else { return false };
        !file
            .metadata()
            .is_ok_and(|now| (now.len(), modified(&now)) == (then.len(), modified(then)))
    }

    pub fn read_into(&self, offset: u64, out: &mut [u8]) -> Option<()> {
        match self {
            Self::File(file, _) => file.read_exact_at(out, offset).ok()?,
            Self::Memory(bytes) => {
                out.copy_from_slice(bytes.get(offset as usize..)?.get(..out.len())?);
            }
        }
        Some(())
    }

    pub fn read(&self, offset: u64, size: u64) -> Option<Vec<u8>> {
        if size > MAX_READ || offset.checked_add(size)? > self.len() {
            return None;
        }
        let mut bytes = vec![0; size as usize];
        self.read_into(offset, &mut bytes).map(|()| bytes)
    }
}
