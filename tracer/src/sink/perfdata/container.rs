//! The layout of the output.
//!
//! Until it is finished, a file is a pipe-mode stream whose first record marks it as unfinished, so
//! it reads with names and fields wherever it ends. Finishing appends the sections, and then puts
//! the file header in the place of the pipe header and the mark.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compress::Compressor;
use super::features::{self, Features};
use super::{Put, ids};
use crate::model::perfdata::{
    FILE_HEADER_SIZE, MAGIC, PIPE_HEADER_SIZE, SECTION_SIZE, UNFINISHED, feature, tool,
};
use crate::model::record::{Header, Record, kind};
use crate::model::wire::Cursor;

/// How much is gathered for one write. It is also a round: what a reader holds while it sorts.
const ROUND_SIZE: usize = 512 << 10;
/// A file is flushed at the first pause after this long. Small pieces compress badly.
const FLUSH_INTERVAL: Duration = Duration::from_millis(200);

fn pipe_start() -> Vec<u8> {
    let mut start = MAGIC.to_vec();
    start.u64(PIPE_HEADER_SIZE as u64);
    start
}

/// What a file has in the place of its header until it is finished.
pub fn unfinished_start() -> Vec<u8> {
    let (mut start, number) = (pipe_start(), u64::from(feature::VERSION).to_le_bytes());
    start.tool_record(tool::FEATURE, 0, &[&number, &features::string(UNFINISHED.as_bytes())]);
    debug_assert_eq!(start.len(), FILE_HEADER_SIZE);
    start
}

pub struct Container {
    file: File,
    is_pipe: bool,
    compressor: Option<Compressor>,
    /// Whole records that are not written yet.
    pending: Vec<u8>,
    flushed_at: Instant,
    /// A pipe's reader is holding back the last round.
    held_back: bool,
    written: u64,
    data_offset: u64,
    declared_events: usize,
    sample_times: Option<(u64, u64)>,
    /// The section of each `AUXTRACE` record.
    aux_index: Vec<[u64; 2]>,
}

impl Container {
    pub fn new(file: File, is_pipe: bool, zstd_level: Option<i32>) -> io::Result<Self> {
        Ok(Self {
            file,
            is_pipe,
            compressor: zstd_level.map(Compressor::new).transpose()?,
            pending: Vec::new(),
            flushed_at: Instant::now(),
            held_back: false,
            written: 0,
            data_offset: 0,
            declared_events: 0,
            sample_times: None,
            aux_index: Vec::new(),
        })
    }

    pub fn begin(&mut self, header: &Header) -> io::Result<()> {
        let mut start = if self.is_pipe { pipe_start() } else { unfinished_start() };
        features::put_records(&mut start, header, 0, self.compression(), self.is_pipe)?;
        start.tool_record(tool::FINISHED_ROUND, 0, &[]);
        self.write(&start)?;
        self.data_offset = self.written;
        self.declared_events = header.events.len();
        // perf takes a file with no data for one that was cut off.
        self.write(&super::record_header(tool::FINISHED_ROUND, 0, 0))
    }

    /// Tells a pipe's reader of events that the source has added. A file has them all at its end.
    #[inline]
    pub fn declare(&mut self, header: &Arc<Header>) -> io::Result<()> {
        if self.is_pipe && header.events.len() > self.declared_events {
            self.flush()?;
            let mut records = Vec::new();
            features::put_records(
                &mut records,
                header,
                self.declared_events,
                Features::new(),
                true,
            )?;
            self.declared_events = header.events.len();
            self.write(&records)?;
        }
        Ok(())
    }

    /// Where made-up records are to be appended.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        &mut self.pending
    }

    #[inline]
    pub fn push(&mut self, record: &Record<'_>) -> io::Result<()> {
        match record.kind() {
            tool::AUXTRACE => return self.push_aux_data(record.bytes()),
            kind::SAMPLE => {
                let time = record.time();
                let (first, last) = self.sample_times.unwrap_or((time, time));
                self.sample_times = Some((first.min(time), last.max(time)));
            }
            _ => {}
        }
        let start = self.pending.len();
        self.pending.extend_from_slice(record.bytes());
        if ids::are_merged(record.event()) {
            ids::merge(record, &mut self.pending[start..]);
        }
        Ok(())
    }

    /// perf reads a hardware trace by its offset, so it is never compressed.
    #[cold]
    fn push_aux_data(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.flush()?;
        if !self.is_pipe {
            let size = Cursor::at(bytes, 6).u16().unwrap_or(0);
            self.aux_index.push([self.written, size.into()]);
        }
        self.write(bytes)
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.pending.len() >= ROUND_SIZE
    }

    pub fn is_pipe(&self) -> bool {
        self.is_pipe
    }

    pub fn pause(&mut self) -> io::Result<()> {
        if self.is_pipe || self.flushed_at.elapsed() >= FLUSH_INTERVAL {
            self.flush()?;
        }
        if std::mem::take(&mut self.held_back) {
            self.write(&super::record_header(tool::FINISHED_ROUND, 0, 0))?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut round = std::mem::take(&mut self.pending);
        if let Some(compressor) = &mut self.compressor {
            compressor.compress(&mut round)?;
        }
        round.tool_record(tool::FINISHED_ROUND, 0, &[]);
        self.write(&round)?;
        round.clear();
        self.pending = round;
        self.flushed_at = Instant::now();
        self.held_back = self.is_pipe;
        Ok(())
    }

    pub fn finish(&mut self, header: &Header) -> io::Result<()> {
        self.flush()?;
        if self.is_pipe {
            return Ok(());
        }
        let time_range = self.sample_times.filter(|&(_, last)| last != 0);
        let mut features = features::for_file(&Header { time_range, ..header.clone() });
        features.extend(self.compression());
        if !self.aux_index.is_empty() {
            let section = features.entry(feature::AUXTRACE).insert_entry(Vec::new()).into_mut();
            section.u64(self.aux_index.len() as u64);
            self.aux_index.as_flattened().iter().for_each(|&word| section.u64(word));
        }
        let data_end = self.written;
        let (sections, file_header) = self.sections(header, &features);
        self.write(&sections).inspect_err(|_| {
            // Half a section would read as a damaged record.
            let _ = self.file.set_len(data_end);
        })?;
        self.file.write_all_at(&file_header, 0)
    }

    /// All that follows the data (the table of features, the features, the ids and the attrs), and
    /// the file header that points to it.
    fn sections(&self, header: &Header, features: &Features) -> (Vec<u8>, Vec<u8>) {
        let table_size = SECTION_SIZE * features.len();
        let mut bytes = vec![0; table_size];
        let mut append = |section: &[u8]| {
            let place = [self.written + bytes.len() as u64, section.len() as u64];
            bytes.extend_from_slice(section);
            place.map(u64::to_le_bytes).concat()
        };
        let table: Vec<u8> = features.values().flat_map(|section| append(section)).collect();
        let attr_size = features::attr_size(&header.events);
        let mut attrs = Vec::new();
        for event in &header.events {
            let ids: Vec<u8> =
                ids::declared(event).iter().flat_map(|id| id.to_le_bytes()).collect();
            attrs.extend_from_slice(&event.attr.to_bytes(attr_size)[..attr_size]);
            attrs.extend(append(&ids));
        }

        let mut file_header = MAGIC.to_vec();
        file_header.u64(FILE_HEADER_SIZE as u64);
        file_header.u64((attr_size + SECTION_SIZE) as u64);
        file_header.extend(append(&attrs));
        file_header.u64(self.data_offset);
        file_header.u64(self.written - self.data_offset);
        let bitmap = file_header.len() + SECTION_SIZE;
        file_header.resize(FILE_HEADER_SIZE, 0);
        for number in features.keys().map(|&number| number as usize) {
            file_header[bitmap + number / 8] |= 1 << (number % 8);
        }
        bytes[..table_size].copy_from_slice(&table);
        (bytes, file_header)
    }

    fn compression(&self) -> Features {
        self.compressor.iter().map(|zstd| (feature::COMPRESSED, zstd.feature())).collect()
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.written += bytes.len() as u64;
        Ok(())
    }
}
