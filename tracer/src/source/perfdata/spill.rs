//! Temporary files, for what does not fit in memory and cannot be read again.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use rustix::fs::{FallocateFlags, fallocate};
use tempfile::tempfile_in;

use crate::model::wire::Cursor;
use crate::stream::{Batch, Key};

/// A file with no name, in `TMPDIR`; or else in /var/tmp, as /tmp is often in memory.
pub(super) fn temporary_file() -> Result<File> {
    match std::env::var_os("TMPDIR").filter(|path| !path.is_empty()) {
        Some(directory) => tempfile_in(directory),
        None => tempfile_in("/var/tmp").or_else(|_| tempfile_in("/tmp")),
    }
    .context("cannot make a temporary file; set TMPDIR to a directory that can be written")
}

/// Where a run is in the [`Spill`].
pub(super) struct SpilledRun {
    offset: u64,
    stored: usize,
    size: usize,
}

/// Runs on disk, compressed. Each is taken back once.
pub(super) struct Spill {
    file: File,
    end: u64,
    plain: Vec<u8>,
    compressor: zstd::bulk::Compressor<'static>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

/// Runs start at multiples of this, so that the space of each can be given back.
const BLOCK: usize = 4096;

impl Spill {
    pub fn new() -> Result<Self> {
        Ok(Self {
            file: temporary_file()?,
            end: 0,
            plain: Vec::new(),
            compressor: zstd::bulk::Compressor::new(-1)?,
            decompressor: zstd::bulk::Decompressor::new()?,
        })
    }

    pub fn put(&mut self, run: &Batch) -> Result<SpilledRun> {
        self.plain.clear();
        for (key, record) in run.iter() {
            self.plain.extend_from_slice(&key.time.to_le_bytes());
            self.plain.extend_from_slice(&key.event.to_le_bytes());
            self.plain.extend_from_slice(&(record.len() as u32).to_le_bytes());
            self.plain.extend_from_slice(record);
        }
        let stored = self.compressor.compress(&self.plain)?;
        self.file.write_all_at(&stored, self.end).context(
            "cannot write the temporary file in which records are sorted; TMPDIR says where it goes",
        )?;
        let slot = SpilledRun { offset: self.end, stored: stored.len(), size: self.plain.len() };
        self.end += stored.len().next_multiple_of(BLOCK) as u64;
        Ok(slot)
    }

    pub fn take(&mut self, slot: &SpilledRun, run: &mut Batch) -> Result<()> {
        let mut stored = vec![0; slot.stored];
        self.file
            .read_exact_at(&mut stored, slot.offset)
            .context("cannot read a temporary file")?;
        // Where this is not supported, the space comes back when the file is closed.
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let _ =
            fallocate(&self.file, hole, slot.offset, slot.stored.next_multiple_of(BLOCK) as u64);
        self.plain.clear();
        self.plain.reserve(slot.size);
        self.decompressor.decompress_to_buffer(&stored, &mut self.plain)?;
        let mut cursor = Cursor::new(&self.plain);
        while let (Some(time), Some(event), Some(len)) = (cursor.u64(), cursor.u16(), cursor.u32())
        {
            let record = cursor.take(len as usize).context("a temporary file is damaged")?;
            run.push(Key::new(time, event.into()), record);
        }
        Ok(())
    }
}
