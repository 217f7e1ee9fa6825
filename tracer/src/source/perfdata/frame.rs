//! Where one record ends and the next begins.

use anyhow::{Result, bail};

use super::endian::Endian;
use crate::model::perfdata::{simpleperf, tool};
use crate::model::record::HEADER_SIZE;

/// How much is read or decompressed at once, and so about the size of a run.
pub(super) const CHUNK: usize = 64 << 10;
/// The most that a record may take, with the AUX data or tracing data that follows it.
pub(super) const MAX_RECORD: u64 = 1 << 30;
/// perf's `TRACING_DATA` record is at most this long. simpleperf's has the data inside it.
pub(super) const TRACING_RECORD_SIZE: u16 = 16;

/// A whole record in the file's byte order, with any data that follows it.
#[derive(Clone, Copy)]
pub(super) struct RecordFrame<'a> {
    pub kind: u32,
    pub bytes: &'a [u8],
}

impl<'a> RecordFrame<'a> {
    /// The record at the start of `bytes`; `None` if only a part of it is there.
    #[inline(always)]
    pub fn first(bytes: &'a [u8], endian: Endian) -> Result<Option<Self>> {
        let mut fields = endian.at(bytes, 0);
        let (Some(kind), Some(misc), Some(size)) = (fields.u32(), fields.u16(), fields.u16())
        else {
            return Ok(None);
        };
        let (own, following) = match kind {
            1..tool::TRACING_DATA => (size.into(), Some(0)),
            tool::TRACING_DATA if size <= TRACING_RECORD_SIZE => {
                (size.into(), fields.u32().map(u64::from))
            }
            tool::AUXTRACE => (size.into(), fields.u64()),
            simpleperf::FIRST_KIND..=0xffff => (u64::from(misc) << 16 | u64::from(size), Some(0)),
            0 | 0x1_0000.. => return Err(no_record(bytes)),
            _ => (size.into(), Some(0)),
        };
        let Some(following) = following else { return Ok(None) };
        let len = u64::saturating_add(own, following);
        if own < HEADER_SIZE as u64 || len > MAX_RECORD {
            bail!("a record of type {kind} has the size {len}");
        }
        Ok(bytes.get(..len as usize).map(|bytes| Self { kind, bytes }))
    }
}

#[cold]
fn no_record(bytes: &[u8]) -> anyhow::Error {
    let header = &bytes[..HEADER_SIZE];
    let what = if header.iter().all(|&byte| byte == 0) {
        "zeros stand"
    } else if header.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        "text stands"
    } else {
        "something else stands"
    };
    anyhow::anyhow!("{what} where a record should")
}

/// Bytes that were read and are not yet cut into records. It grows only as they arrive.
#[derive(Default)]
pub(super) struct Window {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
}

impl Window {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub fn consume(&mut self, len: usize) {
        self.start += len;
    }

    /// Room for one more chunk, which [`extend`](Self::extend) then takes in.
    pub fn space(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + CHUNK {
            self.buffer.resize(self.end + CHUNK, 0);
        }
        &mut self.buffer[self.end..self.end + CHUNK]
    }

    pub fn extend(&mut self, len: usize) {
        self.end += len;
    }
}
