//! Joins the two events of each pair. The latest start with a key is the one that an end finds.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::gaps::Gaps;
use super::open::Moment;
use super::pairs::check;
use super::run_queue::RunQueue;
use super::write::{End, Start, write_span};
use crate::model::record::{
    Body, Header, Loss, LossReason, Origin, Record, RecordWriter, Sample, UNKNOWN,
};
use crate::model::span::{Kind, Layout, Side};
use crate::model::tracepoint::Value;
use crate::query::pair::{BoundPair, MatchKey, OPEN_BYTES, Pair, Preset};
use crate::query::{EventRule, Selection};
use crate::stream::machine::Machine;
use crate::stream::{Batch, Key};

pub(super) struct PairJoiner {
    pairs: Vec<OpenPair>,
    /// Only its tasks are kept up.
    machine: Machine,
    key: Vec<u8>,
    raw: Vec<u8>,
}

struct OpenPair {
    bound: BoundPair,
    /// The place of the span's event; and that of its unfinished form, with the layout.
    span: usize,
    unfinished: Option<(usize, Layout)>,
    run_queue: Option<RunQueue>,
    open: FxHashMap<Box<[u8]>, Kept>,
    /// What their records take, and the limits on their number and on that.
    bytes: usize,
    limits: (usize, usize),
    /// The starts that found no room and are not yet reported, and when those of ended tasks were
    /// last taken out.
    dropped: u64,
    swept: u64,
    unpaired: u64,
}

struct Kept {
    at: Moment,
    checked: u8,
    record: Box<[u8]>,
}

/// A full table is searched for the starts of ended tasks at most this often.
const SWEEP_PAUSE_NS: u64 = 100_000_000;

impl PairJoiner {
    /// Adds an event to `header` for each pair that it lacks. `None` if there is none.
    pub fn new(selection: &Selection, header: &mut Header) -> Result<Option<Self>> {
        let mut pairs = Vec::new();
        for pair in &selection.pairs {
            if header.events.iter().all(|event| event.name != pair.name) {
                pairs.push(OpenPair::new(pair, selection, header)?);
            }
        }
        let (machine, key, raw) = Default::default();
        Ok((!pairs.is_empty()).then_some(Self { pairs, machine, key, raw }))
    }

    pub fn unpaired(&self) -> u64 {
        self.pairs.iter().map(|pair| pair.unpaired).sum()
    }

    /// Passes on all but the samples that were taken for a pair alone.
    pub fn take(&mut self, batch: &Batch, header: &Header, gaps: &Gaps, out: &mut Batch) {
        let Self { pairs, machine, key: room, raw } = self;
        for (key, bytes) in batch.iter() {
            let record = Record::new(bytes, &header.events[usize::from(key.event)], key.time);
            match record.body() {
                Body::Sample(sample) => {
                    for pair in pairs.iter_mut() {
                        let Some((end, kept)) = pair.sample(&record, key, machine, room) else {
                            continue;
                        };
                        let is_whole = !gaps.between(kept.at, end.at, Kind::Call)
                            && pair
                                .write(pair.span, &pair.bound.layout, &kept, end, header, raw, out)
                                .is_some();
                        pair.unpaired += u64::from(!is_whole);
                    }
                    if Side::of(&sample.event().name).is_some() {
                        continue;
                    }
                }
                Body::Mmap(_) => {}
                _ => machine.apply(&record),
            }
            out.push(key, bytes);
        }
        let time = batch.iter().last().map_or(0, |(key, _)| key.time);
        for pair in pairs.iter_mut().filter(|pair| pair.dropped > 0) {
            let loss = Loss {
                count: Some(std::mem::take(&mut pair.dropped)),
                reason: LossReason::Dropped,
            };
            out.push_with(Key::new(time, pair.span), |bytes| {
                RecordWriter::new(bytes, &header.events[pair.span], Origin::at(time)).lost(loss);
            });
        }
    }

    /// Writes the spans that are open at `time`, if those are wanted.
    pub fn finish(&mut self, time: u64, header: &Header, gaps: &Gaps, out: &mut Batch) {
        for pair in &mut self.pairs {
            let Some((span, layout)) = &pair.unfinished else { continue };
            let mut open: Vec<Kept> = pair.open.drain().map(|(_, kept)| kept).collect();
            open.sort_by_key(|kept| kept.at.time);
            for kept in open.iter().filter(|kept| kept.at.time <= time) {
                let end = End { at: Moment { time, ..kept.at }, raw: &[], task: None };
                let is_whole = !gaps.between(kept.at, end.at, Kind::Call)
                    && pair.write(*span, layout, kept, end, header, &mut self.raw, out).is_some();
                pair.unpaired += u64::from(!is_whole);
            }
        }
    }
}

impl OpenPair {
    fn new(pair: &Pair, selection: &Selection, header: &mut Header) -> Result<Self> {
        let bound = pair.bind(header)?;
        let is_side = |name: &String| pair.sides().any(|side| side == name);
        header.events.iter().filter(|event| is_side(&event.name)).try_for_each(|it| check(it))?;
        ensure!(
            header.events.len() + 1 < Batch::MAX_EVENTS,
            "there are too many events for a pair"
        );
        let start = Arc::clone(&header.events[bound.events[0]]);
        let mut add = |layout: &Layout| {
            header.events.push(Arc::new(pair.event_of(layout, header.events.len(), &start)));
            header.events.len() - 1
        };
        let span = add(&bound.layout);
        let unfinished = selection.unfinished.map(|_| bound.layout.unfinished()).transpose()?;
        let unfinished = unfinished.map(|layout| (add(&layout), layout));
        let is_run_queue = pair.preset == Some(Preset::RunQueue);
        Ok(Self {
            run_queue: is_run_queue.then(|| RunQueue::new(pair, header, span)).transpose()?,
            bound,
            span,
            unfinished,
            open: FxHashMap::default(),
            bytes: 0,
            limits: (
                pair.max_open(selection) as usize,
                selection.max_open_spans.map_or(OPEN_BYTES, |_| usize::MAX),
            ),
            dropped: 0,
            swept: 0,
            unpaired: 0,
        })
    }

    /// Gives the start that the sample ends, if it is an end. `room` is for a key.
    fn sample<'a>(
        &mut self,
        record: &Record<'a>,
        key: Key,
        machine: &Machine,
        room: &mut Vec<u8>,
    ) -> Option<(End<'a>, Kept)> {
        let sample = record.sample()?;
        let at = Moment { time: key.time, cpu: sample.cpu() };
        let (mut ended, mut task) = (None, None);
        if let Some(run_queue) = &mut self.run_queue {
            let change = run_queue.sample(&sample, machine, room)?;
            if let Some(tid) = change.runs {
                ended = self.remove(&tid.to_le_bytes());
                task = machine.tasks.thread(tid).map(|thread| (thread.pid, tid));
            }
            change.sleeps.and_then(|tid| self.remove(&tid.to_le_bytes()));
            if let Some((tid, replaces)) = change.waits {
                let kept = Kept { at, checked: 0, record: room[..].into() };
                self.insert(&tid.to_le_bytes(), kept, replaces, machine, None);
            }
        } else {
            if self.is_side(1, &sample, machine, room) && !record.is_snapshot() {
                ended = self.remove(room);
            }
            if self.is_side(0, &sample, machine, room) {
                let kept = Kept { at, checked: key.checked, record: sample.bytes().into() };
                // A thread that was found to be blocked may have been seen to block.
                self.insert(room, kept, !record.is_snapshot(), machine, Some(&sample));
            }
        }
        Some((End { at, raw: sample.raw()?, task }, ended?))
    }

    /// Whether the sample is a start (0) or an end (1). If so, `key` has its key.
    fn is_side(
        &self,
        side: usize,
        sample: &Sample<'_>,
        machine: &Machine,
        key: &mut Vec<u8>,
    ) -> bool {
        let is_event = sample.event().index == self.bound.events[side];
        let Some((format, raw)) = sample.tracepoint().filter(|_| is_event) else { return false };
        let is_kept = match &self.bound.rules[side] {
            EventRule::Filter(test) => {
                test.judge(raw, sample.cpu(), || machine.tasks.name(sample.tid())).keeps
            }
            rule => *rule == EventRule::Keep,
        };
        key.clear();
        let add = |part: &MatchKey| {
            let number = match part {
                MatchKey::Thread if sample.tid()? == 0 => 1 << 32 | u64::from(sample.cpu()?),
                MatchKey::Thread | MatchKey::Tid => sample.tid()?.into(),
                MatchKey::Pid => sample.pid()?.into(),
                MatchKey::Cpu => sample.cpu()?.into(),
                MatchKey::Sector(field) => Some(field.number(raw, format.target)?)
                    .filter(|&it| it != u64::MAX)
                    .unwrap_or(0),
                MatchKey::Field(field) => match field.value(raw, format.target)? {
                    Value::Text(text) => {
                        key.extend(text);
                        0
                    }
                    _ => field.number(raw, format.target)?,
                },
            };
            key.extend(number.to_le_bytes());
            Some(())
        };
        is_kept && self.bound.keys[side].iter().try_for_each(add).is_some()
    }

    fn remove(&mut self, key: &[u8]) -> Option<Kept> {
        self.open.remove(key).inspect(|kept| self.bytes -= kept.record.len())
    }

    /// `like` is a sample of the start's event.
    fn insert(
        &mut self,
        key: &[u8],
        kept: Kept,
        replaces: bool,
        machine: &Machine,
        like: Option<&Sample<'_>>,
    ) {
        if !replaces && self.open.contains_key(key) {
            return;
        }
        self.unpaired += u64::from(self.remove(key).is_some());
        let is_full = |it: &Self| it.open.len() >= it.limits.0 || it.bytes >= it.limits.1;
        if let Some(like) =
            like.filter(|_| is_full(self) && kept.at.time > self.swept + SWEEP_PAUSE_NS)
        {
            self.swept = kept.at.time;
            self.forget_ended(like, machine);
        }
        if is_full(self) {
            self.dropped += 1;
        } else {
            self.bytes += kept.record.len();
            self.open.insert(key.into(), kept);
        }
    }

    /// Takes out the starts that only their own thread or process could have ended.
    fn forget_ended(&mut self, like: &Sample<'_>, machine: &Machine) {
        let is_by_thread = self.bound.keys[0] == [MatchKey::Thread];
        if self.unfinished.is_some() || !(is_by_thread || self.bound.is_in_process) {
            return;
        }
        let has_ended = |_: &_, kept: &mut Kept| {
            let start = Sample::new(&kept.record, like.event());
            let owner = if is_by_thread { start.tid() } else { start.pid() };
            machine.tasks.thread(owner.unwrap_or(UNKNOWN)).is_none_or(|thread| thread.exited)
        };
        self.bytes -=
            self.open.extract_if(has_ended).map(|(_, kept)| kept.record.len()).sum::<usize>();
    }

    #[allow(clippy::too_many_arguments, reason = "they are borrowed apart")]
    fn write(
        &self,
        span: usize,
        layout: &Layout,
        kept: &Kept,
        end: End<'_>,
        header: &Header,
        raw: &mut Vec<u8>,
        out: &mut Batch,
    ) -> Option<()> {
        let event = if self.run_queue.is_some() { self.span } else { self.bound.events[0] };
        let sample = Sample::new(&kept.record, &header.events[event]);
        let start = Start { sample, time: kept.at.time, checked: kept.checked };
        write_span((&header.events[span], layout), start, end, raw, out)
    }
}
