//! zstd as perf uses it: one endless frame, cut into `COMPRESSED` records.

use std::io::{self, Write};

use zstd::stream::write::Encoder;

use super::{Put, record_header};
use crate::model::perfdata::{COMPRESSION_ZSTD, tool};

/// How much goes into one record. Even if it does not shrink it fits, so every record ends a block:
/// perf takes a record that yields nothing for an error.
const PIECE: usize = 60 << 10;

pub struct Compressor {
    encoder: Encoder<'static, Vec<u8>>,
    level: i32,
    taken: u64,
    given: u64,
}

impl Compressor {
    pub fn new(level: i32) -> io::Result<Self> {
        Ok(Self { encoder: Encoder::new(Vec::new(), level)?, level, taken: 0, given: 0 })
    }

    /// Replaces `records` by their compressed form.
    pub fn compress(&mut self, records: &mut Vec<u8>) -> io::Result<()> {
        self.encoder.get_mut().clear();
        for piece in records.chunks(PIECE) {
            let start = self.encoder.get_ref().len();
            self.encoder.get_mut().u64(0);
            self.encoder.write_all(piece)?;
            self.encoder.flush()?;
            let (header, payload) = self.encoder.get_mut()[start..].split_at_mut(8);
            header.copy_from_slice(&record_header(tool::COMPRESSED, 0, payload.len()));
        }
        self.taken += records.len() as u64;
        std::mem::swap(records, self.encoder.get_mut());
        self.given += records.len() as u64;
        Ok(())
    }

    /// The `COMPRESSED` feature: version, method, level, ratio, and the reader's buffer size.
    pub fn feature(&self) -> Vec<u8> {
        let ratio = self.taken.checked_div(self.given).unwrap_or(0) as u32;
        [0, COMPRESSION_ZSTD, self.level as u32, ratio, 64 << 10].map(u32::to_le_bytes).concat()
    }
}
