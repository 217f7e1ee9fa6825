//! Where a recording comes from.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use super::spill::temporary_file;
use super::{Damage, Fault};

#[derive(Debug)]
pub enum Input {
    /// A file, a named pipe, a directory from `perf record --threads`, or `-` for standard input.
    Path(PathBuf),
    Descriptor(OwnedFd),
}

/// An open file or pipe. Only a [`stored`](Self::stored) one can be read twice.
#[derive(Clone, Debug)]
pub struct Recording {
    pub(crate) name: String,
    pub(super) file: Arc<File>,
    /// Its length when it was opened; `None` if it can only be read in sequence.
    pub(crate) length: Option<u64>,
    /// Where its `data.N` files are, if it may have any.
    pub(super) directory: Option<PathBuf>,
    start: Arc<Mutex<PipeStart>>,
}

/// What it takes to go back to the start of a pipe.
#[derive(Debug, Default)]
enum PipeStart {
    #[default]
    Forgotten,
    /// All that has been read.
    Kept(Vec<u8>),
    /// The copy of the whole pipe, and its length.
    Stored(Arc<File>, u64),
}

impl Recording {
    pub fn open(input: Input) -> Result<Self> {
        match input {
            Input::Descriptor(descriptor) => Self::of("the input".into(), descriptor.into()),
            Input::Path(path) if path == Path::new("-") => {
                let stdin = io::stdin().as_fd().try_clone_to_owned();
                Self::of(
                    "standard input".into(),
                    stdin.context("cannot read standard input")?.into(),
                )
            }
            Input::Path(path) if path.is_dir() => {
                let data = path.join("data");
                if !data.is_file() {
                    bail!(
                        "{} is a directory, and has no file `data` as one from `perf record \
                         --threads` would",
                        path.display()
                    );
                }
                Self::at(&data)
            }
            Input::Path(path) => Self::at(&path),
        }
    }

    fn at(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let directory = path.ends_with("data").then(|| path.with_file_name("."));
        Ok(Self { directory, ..Self::of(name, file)? })
    }

    fn of(name: String, mut file: File) -> Result<Self> {
        if file.is_terminal() {
            bail!("{name} is a terminal; pipe a recording into it, or name a file");
        }
        let metadata = file.metadata().with_context(|| format!("cannot read {name}"))?;
        // Files in /proc and /sys do not know their length.
        let whole = metadata.is_file()
            && metadata.len() > 0
            && file.stream_position().is_ok_and(|position| position == 0);
        Ok(Self {
            name,
            file: file.into(),
            length: whole.then_some(metadata.len()),
            directory: None,
            start: Arc::default(),
        })
    }

    /// The same recording as a file: a pipe is copied into a temporary one.
    pub fn stored(self) -> Result<Self> {
        let start = std::mem::take(&mut *self.start());
        match start {
            PipeStart::Forgotten => self.stored_after(&[]),
            PipeStart::Kept(taken) => self.stored_after(&taken),
            PipeStart::Stored(file, length) => Ok(Self { file, length: Some(length), ..self }),
        }
    }

    /// Whether what is read from a pipe is kept in memory, so that it can still be stored whole.
    pub(crate) fn keep_start(&self, keep: bool) {
        *self.start() = if keep { PipeStart::Kept(Vec::new()) } else { PipeStart::Forgotten };
    }

    fn start(&self) -> MutexGuard<'_, PipeStart> {
        self.start.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Likewise, for a pipe from which `taken` was already read.
    pub(super) fn stored_after(self, taken: &[u8]) -> Result<Self> {
        if self.length.is_some() {
            return Ok(self);
        }
        let mut file = temporary_file()?;
        let copied = file.write_all(taken).and_then(|()| io::copy(&mut &*self.file, &mut file));
        let copied = copied.with_context(|| {
            format!("cannot copy {} to a temporary file; TMPDIR says where that goes", self.name)
        })?;
        let (file, length) = (Arc::new(file), taken.len() as u64 + copied);
        *self.start() = PipeStart::Stored(Arc::clone(&file), length);
        Ok(Self { file, length: Some(length), ..self })
    }

    /// The `data.N` files beside it, in order.
    pub(super) fn siblings(&self) -> Result<Vec<Self>> {
        let Some(directory) = &self.directory else { return Ok(Vec::new()) };
        let context = || format!("cannot list {}", directory.display());
        let mut numbered = Vec::new();
        for entry in fs::read_dir(directory).with_context(context)? {
            let entry = entry.with_context(context)?;
            let name = entry.file_name();
            let number = name.to_str().and_then(|name| name.strip_prefix("data.")?.parse().ok());
            let path: PathBuf = entry.path().components().collect();
            numbered.extend(number.filter(|_| path.is_file()).map(|number: u32| (number, path)));
        }
        numbered.sort();
        numbered.iter().map(|(_, path)| Self::at(path)).collect()
    }

    /// Fills as much of `buffer` as there is: from `offset` in a file, and from where a pipe is.
    pub(super) fn read_fully(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match self.read(offset + filled as u64, &mut buffer[filled..], None)? {
                Some(0) => break,
                count => filled += count.unwrap_or(0),
            }
        }
        Ok(filled)
    }

    /// One read. `None` if a pipe had nothing for `patience` milliseconds, or a signal came.
    pub(super) fn read(
        &self,
        offset: u64,
        buffer: &mut [u8],
        patience: Option<u16>,
    ) -> Result<Option<usize>> {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        let outcome = if self.length.is_some() {
            std::os::unix::fs::FileExt::read_at(&*self.file, buffer, offset)
        } else {
            let timeout =
                patience.map(|ms| Timespec { tv_sec: 0, tv_nsec: i64::from(ms) * 1_000_000 });
            match poll(&mut [PollFd::new(&*self.file, PollFlags::IN)], timeout.as_ref()) {
                Ok(0) => return Ok(None),
                Ok(_) => (&*self.file).read(buffer).inspect(|&count| {
                    if let PipeStart::Kept(taken) = &mut *self.start() {
                        taken.extend(&buffer[..count]);
                    }
                }),
                Err(errno) => Err(errno.into()),
            }
        };
        match outcome.as_ref().map_err(io::Error::kind) {
            Err(io::ErrorKind::Interrupted | io::ErrorKind::WouldBlock) => Ok(None),
            _ => outcome
                .map(Some)
                .with_context(|| format!("cannot read {} at offset {offset}", self.name)),
        }
    }

    /// Exactly these bytes of a file. Nothing is allocated for a range that lies past its end.
    pub(super) fn bytes(&self, offset: u64, size: u64) -> Result<Vec<u8>> {
        let length = self.length.unwrap_or(0);
        if offset.checked_add(size).is_none_or(|end| end > length) {
            return Err(self.damage(length, Fault::CutOff).into());
        }
        let mut bytes = vec![0; size as usize];
        self.read_exactly(offset, &mut bytes).map(|()| bytes)
    }

    pub(super) fn read_exactly(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let filled = self.read_fully(offset, buffer)?;
        if filled < buffer.len() {
            return Err(self.damage(offset + filled as u64, Fault::CutOff).into());
        }
        Ok(())
    }

    pub(super) fn damage(&self, offset: u64, fault: Fault) -> Damage {
        Damage { file: self.name.clone(), offset, fault }
    }
}
