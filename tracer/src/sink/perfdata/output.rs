//! Where a recording or an export goes.

use std::fmt;
use std::fs::{self, File, Metadata};
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, AtFlags, CWD};

use super::rotation::{self, Rotation, is_same_file};
use crate::error::usage;
use crate::sys::draft::{Draft, PRIVATE, Whole, folder_of};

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
                let wanted = Access::WRITE_OK | Access::EXEC_OK;
                rustix::fs::accessat(CWD, folder_of(path), wanted, AtFlags::EACCESS)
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

    /// Fails if writing it would destroy one of `inputs`.
    pub fn spare(&self, inputs: &[PathBuf]) -> Result<()> {
        let is_input = |found: io::Result<Metadata>| {
            let Some(found) = found.ok().filter(Metadata::is_file) else { return false };
            inputs.iter().flat_map(fs::metadata).any(|input| is_same_file(&input, &found))
        };
        let in_place = match self {
            Self::Stdout => stdout().and_then(|stdout| stdout.metadata()),
            Self::Stream(path) => fs::metadata(path),
            Self::File(path) => {
                let Some(input) =
                    rotation::doomed(path).find(|it| is_input(fs::symlink_metadata(it)))
                else {
                    return Ok(());
                };
                let input = input.display();
                return Err(usage(format!(
                    "{self} would be moved onto the input {input}; give another -o"
                )));
            }
        };
        if is_input(in_place) {
            return Err(usage(format!("{self} is the input itself; give -o the file's name")));
        }
        Ok(())
    }

    pub fn is_stream(&self) -> bool {
        !matches!(self, Self::File(_))
    }

    /// A new file is private to its owner, and changes nothing until it is given its name.
    pub fn create(&self) -> Result<OutputFile> {
        let file = match self {
            Self::Stdout => stdout().map(OutputFile::Stream),
            Self::Stream(path) => {
                File::options().write(true).truncate(true).open(path).map(OutputFile::Stream)
            }
            Self::File(path) => Draft::new(path, PRIVATE).map(OutputFile::Draft),
        };
        file.with_context(|| format!("cannot create {self}"))
    }
}

/// An [`Output`] that is being written.
pub enum OutputFile {
    Stream(File),
    Draft(Draft),
}

impl OutputFile {
    pub fn as_file(&self) -> &File {
        match self {
            Self::Stream(file) => file,
            Self::Draft(draft) => draft.file(),
        }
    }

    /// It is whole: a file takes its name, and the one that had it becomes `.old`.
    pub fn commit(self) -> Result<()> {
        let Self::Draft(draft) = self else { return Ok(()) };
        let failed = format!("cannot write {}", draft.path().display());
        Rotation::start(draft.close().context(failed)?).map(Rotation::settle)
    }

    /// Names a file that goes on being written.
    pub(crate) fn expose(self) -> Result<Option<Rotation>> {
        let Self::Draft(draft) = self else { return Ok(None) };
        let failed = format!("cannot create {}", draft.path().display());
        Rotation::start(draft.close_unsynced().context(failed)?).map(Some)
    }

    /// It is whole, and takes its name with no regard for the file that had it.
    pub(super) fn replace(self) -> Result<()> {
        let Self::Draft(draft) = self else { return Ok(()) };
        let failed = format!("cannot write {}", draft.path().display());
        draft.close().and_then(Whole::rename).context(failed)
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

fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/dev/stderr", "/proc"].iter().any(|folder| path.starts_with(folder))
}
