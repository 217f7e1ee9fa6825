//! The AUX data of a recording, ahead of its other records: a trace is written long after the times
//! that it covers.

use anyhow::Result;

use super::Recording;
use super::endian::Endian;
use super::scan::{Scanned, Scanner};
use crate::model::perfdata::tool;
use crate::model::record::{HEADER_SIZE, UNKNOWN};
use crate::model::wire::Cursor;
use crate::stream::Batch;

pub struct AuxTrace {
    /// The `AUXTRACE_INFO`, `TIME_CONV` and `ID_INDEX` records, whole and little-endian.
    pub records: Vec<Vec<u8>>,
    /// In the file's order.
    pub chunks: Vec<AuxChunk>,
}

/// The data of one `AUXTRACE` record.
#[derive(Clone, Debug)]
pub struct AuxChunk {
    pub size: u64,
    /// Where it starts in all that its buffer ever held.
    pub aux_offset: u64,
    /// The hardware's clock when it was copied.
    pub reference: u64,
    /// Which buffer it is from.
    pub idx: u32,
    pub tid: Option<u32>,
    pub cpu: Option<u32>,
    recording: Recording,
    file_offset: u64,
}

impl AuxTrace {
    /// Goes through a [`stored`](Recording::stored) recording. Damage is left for its
    /// [`Reader`](super::Reader) to report.
    pub fn read(recording: &Recording) -> Result<Self> {
        let mut scanner = Scanner::new(recording.clone())?;
        scanner.aux_chunks = Some(Vec::new());
        let (mut run, mut records) = (Batch::default(), Vec::new());
        let wanted = |bytes: &&[u8]| {
            let kinds = [tool::AUXTRACE_INFO, tool::TIME_CONV, tool::ID_INDEX];
            Cursor::new(bytes).u32().is_some_and(|kind| kinds.contains(&kind))
        };
        while scanner.scan(&mut run, 0).0 != Scanned::End {
            records.extend(run.iter().map(|(_, bytes)| bytes).filter(wanted).map(<[u8]>::to_vec));
            run.clear();
        }
        Ok(Self { records, chunks: scanner.aux_chunks.unwrap_or_default() })
    }
}

impl AuxChunk {
    /// From a record whose data ends at `end` in the file.
    pub(super) fn new(
        record: &[u8],
        endian: Endian,
        recording: &Recording,
        end: u64,
    ) -> Option<Self> {
        let mut fields = endian.at(record, HEADER_SIZE);
        let known = |value: u32| (value != UNKNOWN).then_some(value);
        let size = fields.u64()?;
        Some(Self {
            size,
            aux_offset: fields.u64()?,
            reference: fields.u64()?,
            idx: fields.u32()?,
            tid: known(fields.u32()?),
            cpu: known(fields.u32()?),
            recording: recording.clone(),
            file_offset: end - size,
        })
    }

    /// Fills `buffer` from `offset` within the data, as far as that goes. Returns how far.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let len = self.size.saturating_sub(offset).min(buffer.len() as u64) as usize;
        self.recording.read_fully(self.file_offset + offset.min(self.size), &mut buffer[..len])
    }
}
