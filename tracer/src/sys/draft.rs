//! The one way to write a file: beside its place, under no name that a reader would take for it.
//! Whatever is dropped before [`Whole::rename`] leaves nothing behind.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};
use tempfile::{NamedTempFile, TempPath};

use super::procs::descriptor_path;
/// The mode of whatever holds traced data.
pub const PRIVATE: u32 = 0o600;

/// A file that is being written.
pub struct Draft {
    file: File,
    /// Where it can, it has none, so that even `kill -9` leaves nothing.
    name: Option<TempPath>,
    path: PathBuf,
}

/// A file that waits under a hidden name.
pub struct Whole {
    name: TempPath,
    path: PathBuf,
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Has `make` create a new name beside `path`, which neither a glob nor Spark takes for data.
fn hidden<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    let mut names = tempfile::Builder::new();
    names.prefix(".ptrace-live-").suffix(".partial");
    names.make_in(folder_of(path), make).map(NamedTempFile::into_parts)
}

impl Draft {
    /// For a file that is to become `path`. The umask applies to `mode`.
    pub fn new(path: &Path, mode: u32) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).mode(mode);
        let nameless = options.clone().custom_flags(libc::O_TMPFILE).open(folder_of(path));
        let (file, name) = match nameless {
            Ok(file) if descriptor_path(&file).exists() => (file, None),
            _ => {
                let (file, name) = hidden(path, |name| options.create_new(true).open(name))?;
                (file, Some(name))
            }
        };
        Ok(Self { file, name, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Waits for the disk, as some file systems report a failed write no sooner.
    pub fn close(self) -> io::Result<Whole> {
        self.file.sync_data()?;
        self.close_unsynced()
    }

    /// For a file that goes on being written through another descriptor.
    pub fn close_unsynced(self) -> io::Result<Whole> {
        let Self { file, name, path } = self;
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, descriptor_path(&file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let name = match name {
            Some(name) => name,
            None => hidden(&path, link)?.1,
        };
        Ok(Whole { name, path })
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Whole {
    /// A second name for `existing`, which is to become `path`.
    pub fn link(existing: &Path, path: &Path) -> io::Result<Self> {
        let ((), name) = hidden(path, |name| fs::hard_link(existing, name))?;
        Ok(Self { name, path: path.into() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives it its name, in place of whatever had it.
    pub fn rename(self) -> io::Result<()> {
        Ok(self.name.persist(&self.path)?)
    }
}
