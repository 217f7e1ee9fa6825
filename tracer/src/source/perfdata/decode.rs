//! What becomes of each record: the stream carries it, or the reader learns from it.

use anyhow::{Context, Result, bail, ensure};

use super::catalog::FileCatalog;
use super::endian::{Endian, text};
use super::frame::{MAX_RECORD, RecordFrame, TRACING_RECORD_SIZE};
use super::head::ATTR_SIZES;
use super::swap;
use crate::model::perfdata::{feature, simpleperf, tool, update};
use crate::model::record::attr::{read, sample};
use crate::model::record::{
    Body, HEADER_SIZE, Loss, LossReason, Origin, Record, RecordWriter, Sample, kind,
};
use crate::stream::{Batch, Key};

/// The last kind of the kernel's whose layout is known.
const LAST_KERNEL_KIND: u32 = 22;
/// On `LOST_SAMPLES`: perf's own eBPF filter dropped them, as it was asked to.
const FILTERED_BY_BPF: u16 = 1 << 15;

/// What [`Appender::append`] did with a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Appended {
    Sample,
    /// A `LOST` record with this count.
    Lost(u64),
    Other,
    /// Left out: it is one of perf's closing totals, which repeat the `LOST` records.
    LostTotal(u64),
    /// Left out: the stream has no use for it.
    No,
}

/// Puts records in runs, little-endian and with their keys. A stretch of a file gives the same run
/// each time that it is appended from the same [`time`](Self::time).
#[derive(Default)]
pub(super) struct Appender {
    /// The time of the last record that had one. Those that have none take it.
    pub time: u64,
    swapped: Vec<u8>,
}

impl Appender {
    #[inline(always)]
    pub fn append(
        &mut self,
        frame: RecordFrame<'_>,
        catalog: &FileCatalog,
        run: &mut Batch,
    ) -> Result<Appended> {
        let RecordFrame { kind, mut bytes } = frame;
        // An old file of perf's has its own records of that kind.
        let has_names =
            kind == tool::NAMES && bytes.get(4..6) == Some(&tool::NAMES_MISC.to_le_bytes());
        if !is_kept(kind) && !has_names {
            return Ok(Appended::No);
        }
        let Some(event) = catalog.event_of(kind, bytes) else {
            ensure!(kind >= kind::FIRST_TOOL_KIND, "a record belongs to none of its events");
            return Ok(Appended::No);
        };
        if catalog.endian == Endian::Big {
            bytes.clone_into(&mut self.swapped);
            swap::record(&mut self.swapped, &event.attr);
            bytes = &self.swapped;
        }
        let (appended, time) = if kind == kind::SAMPLE {
            let sample = Sample::new(bytes, event);
            ensure!(is_whole(&sample), "a sample is too short for its event");
            (Appended::Sample, sample.time())
        } else {
            let record = Record::new(bytes, event, 0);
            (classify(&record), record.sample_id().time.or_else(|| throttle_time(&record)))
        };
        if let Appended::No | Appended::LostTotal(_) = appended {
            return Ok(appended);
        }
        let time = time.filter(|&time| time != u64::MAX).unwrap_or(self.time);
        // What perf found at its start has the time 0 wherever it stands.
        if time != 0 {
            self.time = time;
        }
        run.push(Key::new(time, event.index), bytes);
        Ok(appended)
    }
}

/// A throttle record has a time of its own, for a file whose records have no trailer.
fn throttle_time(record: &Record<'_>) -> Option<u64> {
    let is_throttle = matches!(record.kind(), kind::THROTTLE | kind::UNTHROTTLE);
    record.payload().first_chunk().filter(|_| is_throttle).map(|time| u64::from_ne_bytes(*time))
}

#[inline]
fn is_kept(kind: u32) -> bool {
    matches!(kind, 1..=LAST_KERNEL_KIND | tool::ID_INDEX..=tool::AUXTRACE | tool::THREAD_MAP..=tool::TIME_CONV)
}

/// Whether a sample has its fixed fields, its call chain and its raw data.
#[inline(always)]
fn is_whole(sample: &Sample<'_>) -> bool {
    use sample::{ADDR, CALLCHAIN, CPU, ID, IDENTIFIER, IP, PERIOD, RAW, STREAM_ID, TID, TIME};
    let attr = &sample.event().attr;
    if attr.samples(RAW) {
        sample.raw().is_some()
    } else if attr.samples(CALLCHAIN) {
        sample.callchain().is_some()
    } else {
        let fixed = IDENTIFIER | IP | TID | TIME | ADDR | ID | STREAM_ID | CPU | PERIOD;
        sample.bytes().len() >= HEADER_SIZE + 8 * (attr.sample_type & fixed).count_ones() as usize
    }
}

fn classify(record: &Record<'_>) -> Appended {
    let Body::Lost(Loss { count: Some(count), .. }) = record.body() else { return Appended::Other };
    if record.kind() == kind::LOST {
        return Appended::Lost(count);
    }
    // perf reads these from the events as it stops, and fills in nothing but the id.
    let id = record.sample_id();
    let made_up = id.time.unwrap_or(0) == 0 && id.pid.unwrap_or(0) == 0;
    if record.misc() & FILTERED_BY_BPF != 0 {
        Appended::No
    } else if made_up && record.event().attr.read_format & read::LOST != 0 {
        Appended::LostTotal(count)
    } else {
        Appended::Other
    }
}

/// Learns from each record as it is first read.
pub(super) struct RecordDecoder {
    pub catalog: FileCatalog,
    pub appender: Appender,
    /// Whether the catalog changed since this was last cleared.
    pub changed: bool,
    /// Whether the recording got past describing its events.
    pub started: bool,
    /// No record to come is older than this, by the promise of `FINISHED_ROUND`.
    pub settled: Option<u64>,
    /// The greatest time so far, and what it was when the last round finished.
    newest: u64,
    newest_of_round: u64,
    /// The sums of the `LOST` records and of the closing totals.
    lost: (u64, u64),
    /// The pieces so far of a record that simpleperf split.
    pieces: Vec<u8>,
}

impl RecordDecoder {
    pub fn new(catalog: FileCatalog) -> Self {
        Self {
            catalog,
            appender: Appender::default(),
            changed: true,
            started: false,
            settled: None,
            newest: 0,
            newest_of_round: 0,
            lost: (0, 0),
            pieces: Vec::new(),
        }
    }

    /// After an error, the next record can still be decoded.
    #[inline(always)]
    pub fn decode(&mut self, frame: RecordFrame<'_>, run: &mut Batch) -> Result<()> {
        match self.appender.append(frame, &self.catalog, run)? {
            Appended::Sample => self.started = true,
            Appended::Lost(count) => self.lost.0 = self.lost.0.saturating_add(count),
            Appended::LostTotal(count) => self.lost.1 = self.lost.1.saturating_add(count),
            Appended::Other | Appended::No => self.learn(frame)?,
        }
        self.newest = self.newest.max(self.appender.time);
        Ok(())
    }

    fn learn(&mut self, RecordFrame { kind, bytes }: RecordFrame<'_>) -> Result<()> {
        let endian = self.catalog.endian;
        let mut fields = endian.at(bytes, HEADER_SIZE);
        let short = || format!("a record of type {kind} is too short");
        match kind {
            tool::FINISHED_ROUND => {
                self.settled = Some(std::mem::replace(&mut self.newest_of_round, self.newest));
                self.started = true;
            }
            tool::FINISHED_INIT | tool::STAT => self.started = true,
            tool::ATTR => {
                let size = endian.at(bytes, HEADER_SIZE + 4).u32().with_context(short)?;
                let attr =
                    fields.take(u64::from(size).max(ATTR_SIZES.start)).with_context(short)?;
                self.edit().add_event(attr, fields.rest())?;
            }
            tool::FEATURE => {
                let number = u32::try_from(fields.u64().with_context(short)?).unwrap_or(u32::MAX);
                self.edit().features.take(number, fields.rest(), endian)?;
            }
            tool::TRACING_DATA | simpleperf::TRACING_DATA => {
                let size = endian.at(bytes, 6).u16().unwrap_or(0);
                let data = match kind {
                    tool::TRACING_DATA if size <= TRACING_RECORD_SIZE => bytes.get(size.into()..),
                    _ => fields.sized32(),
                };
                self.edit().features.take(
                    feature::TRACING_DATA,
                    data.with_context(short)?,
                    endian,
                )?;
            }
            tool::BUILD_ID => self.edit().features.build_id(bytes, endian).with_context(short)?,
            tool::EVENT_UPDATE => {
                if let (Some(update::NAME), Some(id)) = (fields.u64(), fields.u64()) {
                    self.edit().rename(id, text(fields.rest()));
                }
            }
            tool::ID_INDEX => {
                // Four words for each id, and then, if there are guests, two more for each.
                let count = fields.u64().with_context(short)?;
                let ids = fields.take(count.saturating_mul(32)).with_context(short)?;
                for id in ids.chunks(32).filter_map(|entry| endian.at(entry, 0).u64()) {
                    if let (Some(pid @ 1..), Some(vcpu)) = (fields.u64(), fields.u64()) {
                        self.edit().features.header.guests.insert(id, (pid as u32, vcpu as u32));
                    }
                }
            }
            simpleperf::EVENT_ID => {
                for _ in 0..fields.u64().with_context(short)? {
                    let (index, id) = fields.u64().zip(fields.u64()).with_context(short)?;
                    self.edit().add_id(index as usize, id)?;
                }
            }
            simpleperf::SPLIT => {
                ensure!((self.pieces.len() as u64) < MAX_RECORD, "a split record is too long");
                self.pieces.extend_from_slice(fields.rest());
            }
            simpleperf::SPLIT_END => {
                match RecordFrame::first(&std::mem::take(&mut self.pieces), endian)? {
                    Some(whole) if whole.kind == simpleperf::SPLIT_END => {
                        bail!("splits are nested")
                    }
                    Some(whole) => self.learn(whole)?,
                    None => bail!("a split record lacks some of its pieces"),
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn edit(&mut self) -> &mut FileCatalog {
        self.changed = true;
        &mut self.catalog
    }

    /// Adds a `LOST` record for what perf's closing totals have beyond the `LOST` records. The
    /// kernel reports a loss with the next record that fits, so it never reports the last one.
    pub fn close(&mut self, run: &mut Batch) {
        let count = self.lost.1.saturating_sub(self.lost.0);
        if let (Some(event), 1..) = (self.catalog.events().first(), count) {
            let loss = Loss { count: Some(count), reason: LossReason::RingFull };
            run.push_with(Key::new(self.newest, 0), |out| {
                RecordWriter::new(out, event, Origin::at(self.newest)).lost(loss);
            });
        }
    }
}
