//! The records inside compressed ones. They form one zstd stream, cut without regard to records.

use anyhow::{Context, Result, ensure};
use zstd::stream::raw::{Decoder, Operation};

use super::endian::Endian;
use super::frame::{CHUNK, RecordFrame, Window};
use crate::model::perfdata::tool;
use crate::model::record::HEADER_SIZE;

/// The most that one record in it may take, as a few bytes can unpack to any size.
const MAX_RECORD: usize = 64 << 20;
/// What zstd asks for when it is between blocks: the header of the next.
const BLOCK_HEADER_SIZE: usize = 3;

pub(super) struct Inflater {
    /// What was decompressed and not yet taken.
    pub window: Window,
    /// Where the latest compressed record is in the file.
    pub offset: u64,
    zstd: Decoder<'static>,
    input: Vec<u8>,
    used: usize,
    pending: bool,
    inside_block: bool,
}

impl Inflater {
    pub fn new() -> Result<Self> {
        Ok(Self {
            window: Window::default(),
            offset: 0,
            zstd: Decoder::new()?,
            input: Vec::new(),
            used: 0,
            pending: false,
            inside_block: false,
        })
    }

    /// Takes the next compressed record, once nothing [`is_pending`](Self::is_pending).
    pub fn feed(&mut self, frame: RecordFrame<'_>, endian: Endian, offset: u64) -> Result<()> {
        let mut fields = endian.at(frame.bytes, HEADER_SIZE);
        let padded = frame.kind == tool::COMPRESSED2;
        let input = if padded { fields.sized64() } else { Some(fields.rest()) };
        input.context("a compressed record is too short")?.clone_into(&mut self.input);
        (self.used, self.pending, self.offset) = (0, true, offset);
        Ok(())
    }

    /// Whether there may be more to decompress without another record.
    pub fn is_pending(&self) -> bool {
        self.pending
    }

    /// Adds up to one chunk to the window.
    pub fn inflate(&mut self) -> Result<()> {
        ensure!(self.window.bytes().len() <= MAX_RECORD, "a record is too long");
        let status = self.zstd.run_on_buffers(&self.input[self.used..], self.window.space())?;
        self.used += status.bytes_read;
        self.window.extend(status.bytes_written);
        self.pending = self.used < self.input.len() || status.bytes_written == CHUNK;
        if status.bytes_read + status.bytes_written > 0 {
            self.inside_block = ![0, BLOCK_HEADER_SIZE].contains(&status.remaining);
        }
        Ok(())
    }

    /// Whether the stream could end here. perf flushes it and never closes it.
    pub fn is_whole(&self) -> bool {
        !self.inside_block && self.window.bytes().is_empty()
    }
}
