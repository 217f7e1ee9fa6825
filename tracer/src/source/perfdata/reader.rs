//! A recording as a [`Source`].

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::merge::Merge;
use super::off_cpu::Unpacker;
use super::progress::Progress;
use super::scan::{Scanned, Scanner};
use super::{Damage, Fault, Input, Recording};
use crate::model::record::Header;
use crate::stream::{Batch, Flow, Source, Totals};
use crate::warning::Warnings;

/// A round's promise is believed only this many bytes later, or when a pipe is idle. A CPU that
/// stalls between reading the clock and writing its record breaks the promise.
const SLACK: u64 = if cfg!(test) { 128 << 10 } else { 2 << 20 };
/// How many milliseconds to wait for a pipe before the caller gets a turn.
const PATIENCE: u16 = 200;
/// How many runs to scan before the caller gets a turn, if none of them gives it a record.
const RUNS_PER_TURN: u32 = 256;

/// Gives every record that can be read, and then any [`Damage`].
pub struct Reader {
    name: String,
    scanner: Scanner,
    merge: Merge,
    off_cpu: Unpacker,
    header: Arc<Header>,
    run: Batch,
    scanned: Scanned,
    /// How many bytes of records were scanned.
    position: u64,
    /// Times that were settled, each with the position at which it was.
    promises: VecDeque<(u64, u64)>,
    /// Records up to this time may go out.
    watermark: Option<u64>,
    /// Whether the last call returned for an idle pipe, so that this one should wait for it.
    paused: bool,
    /// While a large round goes out, the next is scanned, so that the stream need not wait for it.
    pub(super) scans_ahead: bool,
    progress: Option<Progress>,
}

impl Reader {
    pub fn open(input: Input) -> Result<Self> {
        Self::new(Recording::open(input)?)
    }

    /// Reads as far as it takes to know the events.
    pub fn new(recording: Recording) -> Result<Self> {
        let name = recording.name.clone();
        let written =
            recording.length.and_then(|_| recording.file.metadata().ok()?.modified().ok());
        let mut reader = Self {
            name: name.clone(),
            scanner: Scanner::new(recording)?,
            merge: Merge::default(),
            off_cpu: Unpacker::default(),
            header: Arc::default(),
            run: Batch::default(),
            scanned: Scanned::More,
            position: 0,
            promises: VecDeque::new(),
            watermark: None,
            paused: false,
            scans_ahead: false,
            progress: None,
        };
        reader.scanner.decoder.catalog.features.header.written = written;
        while !reader.scanner.decoder.started && reader.scanned != Scanned::End {
            reader.scan(PATIENCE)?;
        }
        if let Some(method) = reader.scanner.decoder.catalog.features.foreign_compression {
            bail!("{name} is compressed with method {method}; only zstd is known");
        }
        reader.refresh_header();
        if reader.header.events.is_empty() {
            reader.scanner.verdict()?;
            bail!("{name} describes no event");
        }
        Ok(reader)
    }

    /// Says how far a long file has been read.
    pub(crate) fn show_progress(&mut self, to: &Warnings) {
        self.progress = self.scanner.position().1.map(|_| Progress::new(to.clone()));
    }

    /// Sets [`Header::time_range`], for a file that does not state it.
    pub(crate) fn set_time_range(&mut self, range: Option<(u64, u64)>) {
        self.scanner.decoder.catalog.features.header.time_range = range;
        Arc::make_mut(&mut self.header).time_range = range;
    }

    fn refresh_header(&mut self) {
        if std::mem::take(&mut self.scanner.decoder.changed) {
            self.header = self.off_cpu.header(self.scanner.decoder.catalog.header()).into();
        }
    }

    fn scan(&mut self, patience: u16) -> Result<()> {
        let (scanned, extent) = self.scanner.scan(&mut self.run, patience);
        self.position += self.run.size() as u64;
        self.scanned = scanned;
        self.merge.add(&mut self.run, extent)?;
        let newest = self.promises.back().map(|&(_, time)| time).or(self.watermark);
        if let Some(time) = self.scanner.settled().filter(|&time| Some(time) > newest) {
            self.promises.push_back((self.position, time));
        }
        let slack = if scanned == Scanned::More { SLACK } else { 0 };
        while let Some((_, time)) =
            self.promises.pop_front_if(|(at, _)| *at + slack <= self.position)
        {
            self.watermark = Some(time);
        }
        if scanned == Scanned::End {
            self.watermark = Some(u64::MAX);
        }
        Ok(())
    }

    fn deliver(&mut self, batch: &mut Batch) -> Result<Flow> {
        if std::mem::take(&mut self.paused) {
            self.scan(PATIENCE)?;
        }
        for _ in 0..RUNS_PER_TURN {
            if let Some(time) = self.watermark
                && !self.merge.release(time, batch, &mut self.scanner)?
            {
                let goal = self.position + (batch.size() * 3 / 4) as u64;
                let is_early = self.scans_ahead && self.merge.rereads();
                while is_early && self.scanned == Scanned::More && self.position < goal {
                    self.scan(0)?;
                }
                return Ok(Flow::More);
            }
            match self.scanned {
                Scanned::More => self.scan(0)?,
                Scanned::Idle => {
                    self.paused = true;
                    break;
                }
                Scanned::End => return self.scanner.verdict().map(|()| Flow::End),
            }
        }
        Ok(Flow::Pause)
    }
}

impl Source for Reader {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let mut flow = self.deliver(batch);
        self.refresh_header();
        self.off_cpu.unpack(batch, self.scanner.decoder.catalog.endian);
        if let (Ok(Flow::End), count @ 1..) = (&flow, self.off_cpu.left_out) {
            let fault =
                Fault::invalid(format!("{count} off-CPU samples were left out, as too short"));
            flow =
                Err(Damage { file: self.name.clone(), offset: self.scanner.position().0, fault }
                    .into());
        }
        match (&flow, &mut self.progress) {
            (Ok(Flow::More | Flow::Pause), Some(progress)) => progress.update(|| {
                let (scanned, size) = self.scanner.position();
                let size = size.unwrap_or(0).max(1);
                // A run that is parked is half done.
                (scanned as f64 / size as f64 * (1.0 - self.merge.parked_share() / 2.0), size)
            }),
            _ => self.progress = None,
        }
        flow
    }

    fn report(&self, totals: &mut Totals) {
        totals.late += self.merge.late();
    }
}
