//! Where a recording or an export goes.

use std::ffi::OsString;
use std::fmt;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, AtFlags, CWD};

use crate::error::usage;

#[derive(Clone, Debug)]
pub enum Output {
    Stdout,
    /// A FIFO, a device or an inherited descriptor: it is written in place, and only forwards.
    Stream(PathBuf),
    File(PathBuf),
}

impl Output {
    /// Checks what it can, and changes nothing. `-` is stdout.
    pub fn new(path: &Path) -> Result<Self> {
        let is_stdout = |found: &Metadata| {
            let stdout = stdout().and_then(|stdout| stdout.metadata());
            path.is_symlink() && stdout.is_ok_and(|stdout| is_same_file(&stdout, found))
        };
        Ok(match fs::metadata(path) {
            _ if path == Path::new("-") => Self::Stdout,
            Ok(found) if is_stdout(&found) => Self::Stdout,
            Ok(found) if found.is_dir() => {
                bail!("{} is a directory; give -o the name of a file", path.display())
            }
            Ok(found) if !found.is_file() || is_descriptor(path) => Self::Stream(path.into()),
            _ => {
                let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
                let wanted = Access::WRITE_OK | Access::EXEC_OK;
                rustix::fs::accessat(
                    CWD,
                    folder.unwrap_or(Path::new(".")),
                    wanted,
                    AtFlags::EACCESS,
                )
                .map_err(io::Error::from)
                .with_context(|| format!("cannot create {}", path.display()))?;
                Self::File(path.into())
            }
        })
    }

    /// For data that is not text.
    pub fn binary(path: &Path) -> Result<Self> {
        let output = Self::new(path)?;
        if matches!(output, Self::Stdout) && io::stdout().is_terminal() {
            return Err(usage("the output is binary and stdout is a terminal; give -o FILE"));
        }
        Ok(output)
    }

    /// Fails if setting an existing file aside would replace one of `inputs`.
    pub fn spare(&self, inputs: &[PathBuf]) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        let old = with_suffix(path, "old");
        let Ok(found) = fs::symlink_metadata(&old) else { return Ok(()) };
        let is_old = |input| fs::metadata(input).is_ok_and(|input| is_same_file(&input, &found));
        if path.exists() && inputs.iter().any(is_old) {
            let (path, old) = (path.display(), old.display());
            return Err(usage(format!(
                "{path} would be moved onto the input {old}; give another -o"
            )));
        }
        Ok(())
    }

    pub fn is_stream(&self) -> bool {
        !matches!(self, Self::File(_))
    }

    /// A new file is private to its owner, and an existing one becomes `.old`.
    pub fn create(&self) -> Result<File> {
        let mut options = OpenOptions::new();
        options.write(true).mode(0o600);
        let file = match self {
            Self::Stdout => stdout(),
            Self::Stream(path) => options.truncate(true).open(path),
            Self::File(path) => {
                set_aside(path)?;
                options.create_new(true).open(path)
            }
        };
        file.with_context(|| format!("cannot create {self}"))
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => formatter.write_str("stdout"),
            Self::Stream(path) | Self::File(path) => path.display().fmt(formatter),
        }
    }
}

/// Frees the name. An empty file is not worth the loss of the one that is `.old` already.
pub(super) fn set_aside(path: &Path) -> Result<()> {
    let old = with_suffix(path, "old");
    match fs::symlink_metadata(path) {
        Ok(found) if found.len() == 0 => fs::remove_file(path),
        // `rename` does nothing if both names are links to one file.
        Ok(found) if fs::symlink_metadata(&old).is_ok_and(|old| is_same_file(&old, &found)) => {
            fs::remove_file(path)
        }
        Ok(_) => fs::rename(path, &old),
        Err(_) => Ok(()),
    }
    .with_context(|| format!("cannot move {} to {}", path.display(), old.display()))
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.extend([".".as_ref(), std::ffi::OsStr::new(suffix)]);
    name.into()
}

fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/dev/stderr", "/proc"].iter().any(|folder| path.starts_with(folder))
}

fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    (one.dev(), one.ino()) == (other.dev(), other.ino())
}
