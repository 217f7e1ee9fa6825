//! The start of a recording: what it is, what it says about itself, and where its records are.

use std::ops::Range;

use anyhow::{Context, Error, Result, bail};

use super::catalog::{FileCatalog, MAX_IDS};
use super::endian::{Endian, EndianFields};
use super::features::Features;
use super::{Fault, Recording};
use crate::model::perfdata::{
    FEATURE_BITS, FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, SECTION_SIZE, TRACING_MAGIC, feature,
    tool,
};
use crate::stream::Batch;

/// The magic of perf before 3.4, in either byte order.
const OLD_MAGIC: [u8; 8] = *b"PERFFILE";
/// The header before it had features.
const OLD_HEADER_SIZE: u64 = 72;
/// The size of the first attr there ever was, and more than any is likely to have.
pub(super) const ATTR_SIZES: Range<u64> = 64..4097;
/// The most that all feature sections together may take.
const MAX_FEATURES_SIZE: u64 = 256 << 20;

/// A stretch of records in one file.
pub(super) struct DataPart {
    pub recording: Recording,
    /// It ends at `u64::MAX` if only the file's end says where.
    pub range: Range<u64>,
}

pub(super) struct FileHead {
    pub catalog: FileCatalog,
    /// Never empty.
    pub parts: Vec<DataPart>,
    /// What is wrong with it, but does not keep its records from being read.
    pub problem: Option<Error>,
}

impl FileHead {
    pub fn read(recording: Recording) -> Result<Self> {
        let mut start = [0; PIPE_HEADER_SIZE];
        let filled = recording.read_fully(0, &mut start)?;
        let (endian, size) = identify(&recording, &start[..filled])?;
        let mut head = Self { catalog: FileCatalog::new(endian), parts: Vec::new(), problem: None };
        if size == PIPE_HEADER_SIZE as u64 {
            head.parts.push(DataPart { recording, range: size..u64::MAX });
        } else {
            head.read_file(&recording.stored_after(&start)?, size)?;
        }
        Ok(head)
    }

    fn read_file(&mut self, recording: &Recording, size: u64) -> Result<()> {
        if size != OLD_HEADER_SIZE && size < FILE_HEADER_SIZE as u64 {
            return Err(invalid(recording, 8, format!("its header has the size {size}")));
        }
        let endian = self.catalog.endian;
        let header = recording.bytes(0, size.min(FILE_HEADER_SIZE as u64))?;
        let mut fields = endian.at(&header, PIPE_HEADER_SIZE);
        let parsed =
            (fields.u64(), section(&mut fields), section(&mut fields), section(&mut fields));
        let (Some(entry_size), Some(attrs), Some(mut data), Some(_event_types)) = parsed else {
            return Err(invalid(recording, 16, "a section of its header ends past any file's end"));
        };
        if data.start < header.len() as u64 {
            return Err(invalid(recording, 40, "its records start inside its header"));
        }
        if let Err(error) = self.read_attrs(recording, attrs, entry_size) {
            // Our own files have their attrs at the end, and in pipe form after the header too.
            let next = recording.bytes(FILE_HEADER_SIZE as u64, 4).unwrap_or_default();
            if endian.at(&next, 0).u32() != Some(tool::ATTR) {
                return Err(error);
            }
            (self.catalog, self.problem) = (FileCatalog::new(endian), Some(error));
            data.start = FILE_HEADER_SIZE as u64;
        }
        let numbers = feature_numbers(fields.rest(), endian);
        if data.is_empty() {
            self.catalog.features.unfinished = true;
            data.end = u64::MAX;
        } else if let Err(error) = self.read_features(recording, data.end, &numbers) {
            self.problem.get_or_insert(error);
        }
        self.parts.push(DataPart { recording: recording.clone(), range: data });
        if numbers.contains(&feature::DIR_FORMAT) {
            let siblings = recording.siblings()?;
            if siblings.is_empty() {
                bail!(
                    "{} is only the first file of a directory from `perf record --threads`; give \
                     the directory",
                    recording.name
                );
            }
            let whole = |recording| DataPart { recording, range: 0..u64::MAX };
            self.parts.extend(siblings.into_iter().map(whole));
        }
        Ok(())
    }

    fn read_attrs(
        &mut self,
        recording: &Recording,
        attrs: Range<u64>,
        entry_size: u64,
    ) -> Result<()> {
        let attr_size = entry_size.wrapping_sub(SECTION_SIZE as u64);
        if !ATTR_SIZES.contains(&attr_size) {
            return Err(invalid(recording, 16, format!("its attrs have the size {entry_size}")));
        }
        let count = (attrs.end - attrs.start) / entry_size;
        if !(1..=Batch::MAX_EVENTS as u64).contains(&count) {
            let most = Batch::MAX_EVENTS;
            return Err(invalid(recording, 32, format!("it has {count} events, not 1 to {most}")));
        }
        // Sections do not overlap, so all the ids fit in the file.
        let mut room = recording.length.unwrap_or(0).min(8 * MAX_IDS as u64);
        for offset in (0..count).map(|index| attrs.start + index * entry_size) {
            let entry = recording.bytes(offset, entry_size)?;
            let (attr, ids) = entry.split_at(attr_size as usize);
            let ids = section(&mut self.catalog.endian.at(ids, 0)).unwrap_or(0..u64::MAX);
            let size = ids.end - ids.start;
            room = (room.checked_sub(size))
                .ok_or_else(|| invalid(recording, offset, "an event has too many ids"))?;
            let ids = if size == 0 { Vec::new() } else { recording.bytes(ids.start, size)? };
            self.catalog.add_event(attr, &ids).map_err(|why| invalid(recording, offset, why))?;
        }
        Ok(())
    }

    /// Takes every feature that can be read, and fails for the first that cannot.
    fn read_features(&mut self, recording: &Recording, at: u64, numbers: &[u32]) -> Result<()> {
        let endian = self.catalog.endian;
        let table = recording.bytes(at, (numbers.len() * SECTION_SIZE) as u64)?;
        let length = recording.length.unwrap_or(0);
        let mut room = MAX_FEATURES_SIZE.min(length);
        let mut outcome = Ok(());
        for (&number, entry) in numbers.iter().zip(table.chunks(SECTION_SIZE)) {
            let mut take = || {
                let range = section(&mut endian.at(entry, 0)).filter(|range| range.end <= length);
                let range = range.ok_or_else(|| recording.damage(length, Fault::CutOff))?;
                if !Features::wants(number) {
                    return Ok(());
                }
                let size = range.end - range.start;
                let rest = room.checked_sub(size).context("its feature sections are too large");
                room = rest.map_err(|why| invalid(recording, range.start, why))?;
                let bytes = recording.bytes(range.start, size)?;
                let taken = self.catalog.features.take(number, &bytes, endian);
                taken.map_err(|why| invalid(recording, range.start, why))
            };
            outcome = outcome.and(take());
        }
        outcome
    }
}

fn invalid(recording: &Recording, offset: u64, why: impl std::fmt::Display) -> Error {
    recording.damage(offset, Fault::invalid(why)).into()
}

fn section(fields: &mut EndianFields<'_>) -> Option<Range<u64>> {
    let (offset, size) = (fields.u64()?, fields.u64()?);
    Some(offset..offset.checked_add(size).filter(|&end| i64::try_from(end).is_ok())?)
}

/// The bits that are set in a bitmap of the writer's `long`s.
fn feature_numbers(bitmap: &[u8], endian: Endian) -> Vec<u32> {
    let has = |number: u32, long_size: usize| {
        let byte = (number as usize / 8) ^ (long_size - 1);
        bitmap.get(byte).is_some_and(|byte| byte >> (number % 8) & 1 != 0)
    };
    // Nothing states the size of a `long`, but perf always writes the host's name.
    let long_size = match endian {
        Endian::Little => 1,
        Endian::Big if !has(feature::HOSTNAME, 8) && has(feature::HOSTNAME, 4) => 4,
        Endian::Big => 8,
    };
    (0..FEATURE_BITS).filter(|&number| has(number, long_size)).collect()
}

/// The byte order and the header's size, from a recording's first 16 bytes.
fn identify(recording: &Recording, start: &[u8]) -> Result<(Endian, u64)> {
    let begins =
        |magic: [u8; 8]| !start.is_empty() && magic.starts_with(&start[..start.len().min(8)]);
    let reversed = |magic: [u8; 8]| u64::from_le_bytes(magic).to_be_bytes();
    if ![MAGIC, reversed(MAGIC), OLD_MAGIC, reversed(OLD_MAGIC)].into_iter().any(begins) {
        bail!("{} is not perf.data: {}", recording.name, what_else(start));
    }
    // A header is far shorter than 4 GB.
    let small = Endian::Little.at(start, 12).u32() == Some(0);
    let endian =
        if begins(MAGIC) || begins(OLD_MAGIC) && small { Endian::Little } else { Endian::Big };
    let size = endian.at(start, 8).u64();
    Ok((endian, size.ok_or_else(|| recording.damage(start.len() as u64, Fault::CutOff))?))
}

fn what_else(start: &[u8]) -> &'static str {
    const KNOWN: [(&[u8], &str); 11] = [
        (b"\x1f\x8b", "it is compressed with gzip; pipe it through `zcat` into `-i -`"),
        (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; pipe it through `zstdcat` into `-i -`"),
        (b"\xfd7zXZ\0", "it is compressed with xz; pipe it through `xzcat` into `-i -`"),
        (b"BZh", "it is compressed with bzip2; pipe it through `bzcat` into `-i -`"),
        (b"PK\x03\x04", "it is a zip archive; unpack it first"),
        (&TRACING_MAGIC, "it is a trace.dat; `trace-cmd report` reads those"),
        (b"\x7fELF", "it is an ELF binary"),
        (b"PAR1", "it is a Parquet file"),
        (b"SIMPLEPERF", "it is a report by simpleperf; give the recording that it was made from"),
        (b"DTiJ", "it is a jitdump; `perf inject --jit` reads those"),
        (b"{\"", "it is JSON text; `ptrace-live record` writes perf.data"),
    ];
    let printable = |byte: &u8| *byte >= b' ' && *byte != 0x7f || byte.is_ascii_whitespace();
    // The last character may be cut in two.
    let utf8 = str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none());
    match KNOWN.iter().find(|(magic, _)| start.starts_with(magic)) {
        Some((_, what)) => what,
        None if start.is_empty() => "it is empty",
        None if utf8 && start.iter().all(printable) => "it is text",
        None => "it does not start with PERFILE2",
    }
}
