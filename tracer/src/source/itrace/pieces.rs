//! The data of one AUX buffer, in pieces that each start at a PSB packet. A decoder can start only
//! there, and needs all of its bytes in memory.

use std::collections::VecDeque;

use anyhow::Result;

use crate::source::perfdata::AuxChunk;

pub(super) const PSB: [u8; 16] =
    *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
const READ_SIZE: u64 = 128 << 10;
/// Data that goes on for this long with no PSB is cut anyway.
const MAX_PIECE: usize = 16 << 20;

pub(super) struct Piece {
    pub bytes: Vec<u8>,
    /// Whether it goes on where the one before ended.
    pub follows: bool,
    /// Whether it should start at a PSB and does not.
    pub headless: bool,
    /// The whole time stamp counter, soon after it was written.
    pub reference: u64,
}

pub(super) struct Pieces {
    chunks: VecDeque<AuxChunk>,
    snapshots: bool,
    /// How much of the first chunk has been read.
    taken: u64,
    held: Vec<u8>,
    follows: bool,
}

impl Pieces {
    pub fn new(chunks: Vec<AuxChunk>, snapshots: bool) -> Self {
        Self { chunks: chunks.into(), snapshots, taken: 0, held: Vec::new(), follows: false }
    }

    pub fn next(&mut self) -> Result<Option<Piece>> {
        while let Some(chunk) = self.chunks.front() {
            // perf pads each chunk to 8 bytes. The next one's offset tells by how much.
            let length =
                self.chunks.get(1).map(|next| next.aux_offset.wrapping_sub(chunk.aux_offset));
            let length =
                length.filter(|&length| !self.snapshots && chunk.size.wrapping_sub(length) < 8);
            let (end, reference) = (length.unwrap_or(chunk.size), chunk.reference);
            let (old, more) = (self.held.len(), (end - self.taken).min(READ_SIZE));
            self.held.resize(old + more as usize, 0);
            let read = chunk.read_at(self.taken, &mut self.held[old..])?;
            self.held.truncate(old + read);
            self.taken += more;
            let gap = self.taken == end && length.is_none() || self.held.len() > MAX_PIECE;
            if self.taken == end {
                self.chunks.pop_front();
                self.taken = 0;
            }
            let cut = if gap { Some(self.held.len()) } else { self.last_psb(old) };
            if let Some(cut) = cut.filter(|&cut| cut > 0) {
                let rest = self.held.split_off(cut);
                let bytes = std::mem::replace(&mut self.held, rest);
                let follows = std::mem::replace(&mut self.follows, !gap);
                let padding = bytes.iter().take_while(|&&byte| byte == 0).count();
                let headless =
                    padding < cut && !bytes[padding..].starts_with(&PSB) && !self.snapshots;
                return Ok(Some(Piece { bytes, follows, headless, reference }));
            }
        }
        Ok(None)
    }

    /// The packet before a PSB may end in the same bytes, so its end must be in sight.
    fn last_psb(&self, searched: usize) -> Option<usize> {
        let from = searched.saturating_sub(2 * PSB.len());
        let at = from + memchr::memmem::rfind(&self.held[from..], &PSB)?;
        (at + PSB.len() + 2 <= self.held.len()).then_some(at)
    }
}
