//! Goes through a recording once, in file order, and cuts it into runs of records.

use anyhow::{Error, Result};

use super::decode::{Appender, RecordDecoder};
use super::frame::{CHUNK, RecordFrame, Window};
use super::head::{DataPart, FileHead};
use super::inflate::Inflater;
use super::{AuxChunk, Fault, Recording};
use crate::model::perfdata::tool;
use crate::model::record::attr::sample;
use crate::model::record::kind;
use crate::model::wire::Cursor;
use crate::stream::Batch;

/// A stretch of a file from which a run can be read again.
#[derive(Clone, Copy)]
pub(super) struct FileExtent {
    part: u32,
    size: u32,
    offset: u64,
    /// [`Appender::time`] at its start.
    time: u64,
}

/// Why [`Scanner::scan`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scanned {
    More,
    /// A pipe has nothing more for now.
    Idle,
    End,
}

pub(super) struct Scanner {
    pub decoder: RecordDecoder,
    /// If this is set, it gains each piece of AUX data.
    pub aux_chunks: Option<Vec<AuxChunk>>,
    parts: Vec<DataPart>,
    /// The part that is being read; past the last at the end.
    part: usize,
    /// Where the window starts in that part's file.
    offset: u64,
    window: Window,
    /// The stretch that was last read again.
    stretch: Vec<u8>,
    inflater: Option<Inflater>,
    /// How many bytes of all parts were cut into records.
    scanned: u64,
    /// What first kept a part from being read to its end.
    problem: Option<Error>,
    /// What was wrong with the first record that was left out, and how many were.
    skipped: Option<(Error, u64)>,
    head_problem: Option<Error>,
}

impl Scanner {
    pub fn new(recording: Recording) -> Result<Self> {
        let FileHead { catalog, parts, problem } = FileHead::read(recording)?;
        Ok(Self {
            decoder: RecordDecoder::new(catalog),
            aux_chunks: None,
            offset: parts[0].range.start,
            parts,
            part: 0,
            window: Window::default(),
            stretch: Vec::new(),
            inflater: None,
            scanned: 0,
            problem: None,
            skipped: None,
            head_problem: problem,
        })
    }

    /// No record to come is older than this.
    pub fn settled(&self) -> Option<u64> {
        let events = self.decoder.catalog.events();
        if !events.iter().any(|event| event.attr.samples(sample::TIME)) {
            return Some(0);
        }
        // A round says nothing about the other files of a directory.
        self.decoder.settled.filter(|_| self.parts.len() == 1)
    }

    /// How many bytes were read, and how many there are if that is known.
    pub fn position(&self) -> (u64, Option<u64>) {
        let size = |part: &DataPart| part.recording.length.map(|length| length.min(part.range.end));
        let directory = self.parts.len() > 1;
        let sizes = self.parts.iter().map(|part| size(part).or(directory.then_some(0)));
        (self.scanned, sizes.sum())
    }

    /// What was wrong with the recording, once it is read.
    pub fn verdict(&mut self) -> Result<()> {
        let skipped = self.skipped.take().map(|(first, count)| match count {
            1 => first.context("1 record was left out"),
            _ => first.context(format!("{count} records were left out")),
        });
        match (self.problem.take().or(self.head_problem.take()), skipped) {
            (None, None) => Ok(()),
            (Some(error), None) | (None, Some(error)) => Err(error),
            (Some(error), Some(skipped)) => Err(error.context(format!("{skipped:#}; besides"))),
        }
    }

    /// Puts the next records in the empty `run`, and says where they can be read again, if they
    /// can. It waits `patience` milliseconds for a pipe.
    pub fn scan(&mut self, run: &mut Batch, mut patience: u16) -> (Scanned, Option<FileExtent>) {
        if self.part == self.parts.len() {
            self.decoder.close(run);
            return (Scanned::End, None);
        }
        let (part, offset, time) = (self.part, self.offset, self.decoder.appender.time);
        let mut outcome = Ok(Scanned::More);
        // Bounded, so that a stretch with nothing for the stream does not make a huge extent.
        let mut steps = 0;
        while run.size() < CHUNK * 3 / 4
            && self.offset - offset < CHUNK as u64
            && steps < CHUNK
            && matches!(outcome, Ok(Scanned::More))
        {
            outcome = self.step(run, patience);
            (steps, patience) = (steps + 1, if self.offset == offset { patience } else { 0 });
        }
        let size = self.offset - offset;
        self.scanned += size;
        let plain = self.inflater.is_none() && self.parts[part].recording.length.is_some();
        let extent =
            plain.then_some(FileExtent { part: part as u32, size: size as u32, offset, time });
        match outcome {
            Ok(scanned @ (Scanned::More | Scanned::Idle)) => return (scanned, extent),
            Ok(Scanned::End) => {}
            Err(error) => drop(self.problem.get_or_insert(error)),
        }
        self.part += 1;
        self.offset = self.parts.get(self.part).map_or(0, |part| part.range.start);
        (self.window, self.inflater) = Default::default();
        (Scanned::More, extent)
    }

    /// Does one piece of work on the current part. An error or [`Scanned::End`] ends that part.
    fn step(&mut self, run: &mut Batch, patience: u16) -> Result<Scanned> {
        if self.inflater.as_ref().is_some_and(Inflater::is_pending) {
            return self.inflate(run).map(|()| Scanned::More);
        }
        let before = self.offset;
        self.cut(run)?;
        if self.offset > before {
            return Ok(Scanned::More);
        }
        let DataPart { recording, range } = &self.parts[self.part];
        let at = self.offset + self.window.bytes().len() as u64;
        let end = range.end.min(recording.length.unwrap_or(u64::MAX));
        let wanted = end.saturating_sub(at).min(CHUNK as u64) as usize;
        let count = match wanted {
            0 => Some(0),
            _ => recording.read(at, &mut self.window.space()[..wanted], Some(patience))?,
        };
        match count {
            None => Ok(Scanned::Idle),
            Some(0) => self.check_end(at.min(end)).map(|()| Scanned::End),
            Some(count) => {
                self.window.extend(count);
                Ok(Scanned::More)
            }
        }
    }

    /// Decodes the whole records of the window, up to and including a compressed one.
    fn cut(&mut self, run: &mut Batch) -> Result<()> {
        let endian = self.decoder.catalog.endian;
        let recording = &self.parts[self.part].recording;
        let mut bytes = self.window.bytes();
        let start = self.offset;
        let invalid = |offset, why| Error::from(recording.damage(offset, Fault::invalid(why)));
        while let Some(frame) =
            RecordFrame::first(bytes, endian).map_err(|why| invalid(self.offset, why))?
        {
            let offset = self.offset;
            bytes = &bytes[frame.bytes.len()..];
            self.offset += frame.bytes.len() as u64;
            if let tool::COMPRESSED | tool::COMPRESSED2 = frame.kind {
                let inflater = match &mut self.inflater {
                    Some(inflater) => inflater,
                    none => none.insert(Inflater::new()?),
                };
                inflater.feed(frame, endian, offset).map_err(|why| invalid(offset, why))?;
                break;
            }
            if let (tool::AUXTRACE, Some(chunks)) = (frame.kind, &mut self.aux_chunks) {
                chunks.extend(AuxChunk::new(frame.bytes, endian, recording, self.offset));
            }
            if let Err(why) = self.decoder.decode(frame, run) {
                self.skipped.get_or_insert_with(|| (invalid(offset, why), 0)).1 += 1;
            }
        }
        self.window.consume((self.offset - start) as usize);
        Ok(())
    }

    /// Decompresses one chunk, and decodes the records that are then whole.
    fn inflate(&mut self, run: &mut Batch) -> Result<()> {
        let Some(inflater) = &mut self.inflater else { return Ok(()) };
        let (recording, offset) = (&self.parts[self.part].recording, inflater.offset);
        let invalid = |why: Error| {
            Error::from(recording.damage(offset, Fault::invalid(why.context("in compressed data"))))
        };
        inflater.inflate().map_err(invalid)?;
        let endian = self.decoder.catalog.endian;
        while let Some(frame) =
            RecordFrame::first(inflater.window.bytes(), endian).map_err(invalid)?
        {
            if let Err(why) = self.decoder.decode(frame, run) {
                self.skipped.get_or_insert_with(|| (invalid(why), 0)).1 += 1;
            }
            inflater.window.consume(frame.bytes.len());
        }
        Ok(())
    }

    /// Fails unless the part ends at `end` as it should.
    fn check_end(&self, end: u64) -> Result<()> {
        let DataPart { recording, range } = &self.parts[self.part];
        let partial = !self.window.bytes().is_empty();
        let damage = if self.decoder.catalog.features.unfinished {
            recording.damage(end, Fault::Unfinished)
        } else if partial && end == range.end {
            recording.damage(self.offset, Fault::invalid("a record runs past the end of the data"))
        } else if partial || (end < range.end && range.end != u64::MAX) {
            recording.damage(end, Fault::CutOff)
        } else if let Some(inflater) =
            self.inflater.as_ref().filter(|inflater| !inflater.is_whole())
        {
            let why = "its compressed data stops short, so the last records are missing; some \
                       versions of `perf record -z` leave a file so after a large last batch";
            recording.damage(inflater.offset, Fault::invalid(why))
        } else {
            return Ok(());
        };
        Err(damage.into())
    }

    /// Reads a run again.
    pub fn reread(&mut self, extent: FileExtent, run: &mut Batch) -> Result<()> {
        let recording = &self.parts[extent.part as usize].recording;
        self.stretch.resize(extent.size as usize, 0);
        recording.read_exactly(extent.offset, &mut self.stretch)?;
        let (catalog, mut bytes) = (&self.decoder.catalog, &self.stretch[..]);
        let mut appender = Appender::default();
        appender.time = extent.time;
        while let Ok(Some(frame)) = RecordFrame::first(bytes, catalog.endian) {
            // A record that fails was counted when it was first read.
            let _ = appender.append(frame, catalog, run);
            bytes = &bytes[frame.bytes.len()..];
        }
        if !bytes.is_empty() {
            let fault = Fault::invalid("it changed while it was read");
            return Err(recording.damage(extent.offset, fault).into());
        }
        Ok(())
    }
}

/// The times of the first and the last sample, found by reading the file.
pub(crate) fn time_range(recording: Recording) -> Result<Option<(u64, u64)>> {
    let mut scanner = Scanner::new(recording)?;
    let (mut run, mut range) = (Batch::default(), None);
    while scanner.scan(&mut run, 0).0 != Scanned::End {
        let samples =
            run.iter().filter(|(_, bytes)| Cursor::new(bytes).u32() == Some(kind::SAMPLE));
        for time in samples.map(|(key, _)| key.time) {
            let (first, last) = range.unwrap_or((time, time));
            range = Some((time.min(first), time.max(last)));
        }
        run.clear();
    }
    Ok(range)
}
