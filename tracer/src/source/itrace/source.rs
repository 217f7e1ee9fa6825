//! A recording's records, merged in time order with those made from its traces.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use anyhow::{Error, Result};

use super::code::Code;
use super::flow::{FlowDecoder, FlowStep, PtSampling, StepKind};
use super::libipt::Library;
use super::options::{ItraceOptions, Period};
use super::pieces::Pieces;
use super::setup::PtSetup;
use super::synthesis::{LastCounts, Synthesis};
use crate::model::itrace::{self, Fault};
use crate::model::perfdata::tool;
use crate::model::record::{Body, Event, Header, Origin, UNKNOWN, kind};
use crate::model::wire::Cursor;
use crate::resolve::symbols::{SymbolOptions, Symbolizer};
use crate::source::perfdata::{AuxChunk, AuxTrace};
use crate::stream::{Batch, Flow, Key, Source, Totals};
use crate::warning::Warnings;

/// The most buffers that a recording may have: one for each CPU, or for each thread.
const MAX_BUFFERS: usize = 1 << 14;
/// How many steps are taken before the caller gets a turn, if they give it few records.
const STEPS_PER_TURN: u32 = 1 << 18;

/// Adds the decoded traces of a recording to its other records. If they cannot be decoded, those
/// records come alone, and then the error that says why; if nobody asked for them, a warning.
pub fn wrap(
    inner: Box<dyn Source>,
    aux: AuxTrace,
    options: &ItraceOptions,
    symbols: &SymbolOptions,
    warnings: &Warnings,
) -> Result<Box<dyn Source>> {
    let is_info = |record: &&Vec<u8>| Cursor::new(record).u32() == Some(tool::AUXTRACE_INFO);
    let Some(info) = aux.records.iter().find(is_info) else { return Ok(inner) };
    let setup = PtSetup::new(info, inner.header());
    let mut buffers = BTreeMap::<u32, Vec<AuxChunk>>::new();
    aux.chunks.into_iter().for_each(|chunk| buffers.entry(chunk.idx).or_default().push(chunk));
    let plan = setup.and_then(|setup| {
        anyhow::ensure!(buffers.len() <= MAX_BUFFERS, "it has more than {MAX_BUFFERS} buffers");
        Ok((sampling(options, &setup)?, Library::get()?, setup))
    });
    let (sampling, library, setup) = match plan {
        Ok(plan) => plan,
        Err(why) if options.implied => {
            warnings.warn(format!("the instruction trace was not decoded: {why:#}"));
            return Ok(inner);
        }
        Err(why) => {
            let why = Some(why.context("the instruction trace was not decoded"));
            return Ok(Box::new(Refused { inner, why }));
        }
    };
    let buffers: Vec<AuxBuffer> = (buffers.into_values())
        .map(|chunks| AuxBuffer {
            cpu: chunks[0].cpu,
            tid: chunks[0].tid,
            flow: FlowDecoder::new(
                library,
                setup.processor,
                sampling,
                Pieces::new(chunks, setup.snapshots),
            ),
            step: None,
            counts: LastCounts::default(),
            newest: 0,
            repeats: false,
        })
        .collect();
    let (timed, first) = (setup.clock.is_some(), inner.header().events.len());
    anyhow::ensure!(first + 2 <= Batch::MAX_EVENTS, "the recording has too many events");
    let kinds = [true].into_iter().chain(options.instructions.map(|_| false)).enumerate();
    let period = match sampling {
        PtSampling::Instructions(period) | PtSampling::Ticks(period) => period,
        PtSampling::Never => 1,
    };
    let event = |(at, branches)| {
        itrace::event(first + at, branches, period, timed, options.frames.is_some())
    };
    let events: Vec<Event> = kinds.map(event).collect();
    let whole_cpus = buffers.iter().any(|buffer| buffer.tid.is_none());
    let code = Code::new(Symbolizer::new(symbols, inner.header())?, whole_cpus);
    let start = if timed { 0 } else { u64::MAX };
    Ok(Box::new(DecodingSource {
        header: with_events(inner.header(), &events),
        inner_header: Arc::clone(inner.header()),
        inner,
        input: Batch::default(),
        taken: 0,
        then: Ok(Flow::More),
        queue: (0..buffers.len()).map(|index| Reverse((start, index))).collect(),
        buffers,
        setup,
        synthesis: Synthesis::new(code, options.clone(), library, events),
        now: 0,
        warnings: warnings.clone(),
    }))
}

fn sampling(options: &ItraceOptions, setup: &PtSetup) -> Result<PtSampling> {
    Ok(match (options.instructions, setup.clock) {
        (None, _) => PtSampling::Never,
        (Some(Period::Instructions(count)), _) => PtSampling::Instructions(count),
        (Some(Period::Ticks(ticks)), Some(_)) => PtSampling::Ticks(ticks),
        (Some(Period::Nanoseconds(time)), Some(clock)) => {
            PtSampling::Ticks(clock.ticks(time).max(1))
        }
        _ => anyhow::bail!("it has no timestamps; give the period in instructions, as in i1000i"),
    })
}

/// A header with `events` at their indices. Events that a pipe describes later follow them.
fn with_events(header: &Header, events: &[Event]) -> Arc<Header> {
    let mut header = header.clone();
    let first = events[0].index;
    header.events.splice(first..first, events.iter().cloned().map(Arc::new));
    for event in header.events.iter_mut().skip(first + events.len()).map(Arc::make_mut) {
        event.index += events.len();
        event.leader =
            event.leader.map(|leader| leader + if leader < first { 0 } else { events.len() });
    }
    header.into()
}

struct Refused {
    inner: Box<dyn Source>,
    why: Option<Error>,
}

impl Source for Refused {
    fn header(&self) -> &Arc<Header> {
        self.inner.header()
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let flow = self.inner.fill(batch)?;
        self.why.take_if(|_| flow == Flow::End).map_or(Ok(flow), Err)
    }

    fn report(&self, totals: &mut Totals) {
        self.inner.report(totals);
    }
}

/// The trace of one CPU, or of one thread.
struct AuxBuffer {
    cpu: Option<u32>,
    tid: Option<u32>,
    flow: FlowDecoder,
    /// It waits for the other records up to its time.
    step: Option<FlowStep>,
    counts: LastCounts,
    /// The counter at its newest step.
    newest: u64,
    /// Whether it is at the start of a snapshot, which may overlap the one before.
    repeats: bool,
}

struct DecodingSource {
    inner: Box<dyn Source>,
    inner_header: Arc<Header>,
    header: Arc<Header>,
    input: Batch,
    taken: usize,
    /// What follows `input`.
    then: Result<Flow>,
    setup: PtSetup,
    buffers: Vec<AuxBuffer>,
    /// Buffers by the time of their step. Without timestamps, one waits until its thread exits.
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    synthesis: Synthesis,
    now: u64,
    warnings: Warnings,
}

impl DecodingSource {
    fn run(&mut self) -> Result<Flow> {
        for _ in 0..STEPS_PER_TURN {
            if self.synthesis.output.batch.size() >= Batch::TARGET_SIZE {
                return Ok(Flow::More);
            }
            let next = (self.taken < self.input.len()).then(|| self.input.get(self.taken).0.time);
            let earliest = self.queue.peek().map(|&Reverse((time, _))| time);
            match (next, earliest) {
                (None, _) if matches!(self.then, Ok(Flow::More | Flow::Pause)) => self.refill(),
                (Some(time), Some(step))
                    if step < time || step == 0 && self.setup.clock.is_none() =>
                {
                    self.step()?;
                }
                (Some(_), _) => self.pass(),
                (None, Some(_)) => self.step()?,
                (None, None) if self.synthesis.flush_any(self.now) => {}
                (None, None) => {
                    if let errors @ 1.. = self.synthesis.output.errors {
                        self.warnings.warn(format!(
                            "{errors} stretches of the instruction trace were not decoded"
                        ));
                    }
                    return std::mem::replace(&mut self.then, Ok(Flow::End));
                }
            }
        }
        Ok(Flow::Pause)
    }

    fn refill(&mut self) {
        self.input.clear();
        self.taken = 0;
        self.then = self.inner.fill(&mut self.input);
        if !Arc::ptr_eq(&self.inner_header, self.inner.header()) {
            self.inner_header = Arc::clone(self.inner.header());
            self.header = with_events(&self.inner_header, &self.synthesis.output.events);
        }
    }

    /// Hands on the recording's next record.
    fn pass(&mut self) {
        const TRUNCATED: u64 = 1;
        let record = self.input.record(self.taken, &self.inner_header);
        self.now = self.now.max(record.time());
        match record.body() {
            Body::Exit(task) => {
                let is_its = |index: usize| {
                    self.buffers[index].cpu.is_none() && self.buffers[index].tid == Some(task.tid)
                };
                let waiting = self
                    .setup
                    .clock
                    .is_none()
                    .then(|| self.queue.iter().find(|entry| is_its(entry.0.1)));
                if let Some(&Reverse((_, index))) = waiting.flatten() {
                    self.queue.retain(|entry| entry.0.1 != index);
                    return self.queue.push(Reverse((0, index)));
                }
                self.synthesis.flush(task.tid, self.now);
            }
            Body::Comm(comm) if comm.exec => self.synthesis.flush(comm.tid, self.now),
            _ => {}
        }
        let (output, key) = (&mut self.synthesis.output, self.input.get(self.taken).0);
        let shift =
            if usize::from(key.event) < output.events[0].index { 0 } else { output.events.len() };
        output
            .batch
            .push(Key { event: key.event.wrapping_add(shift as u16), ..key }, record.bytes());
        output.code.apply(&record, &self.inner_header);
        let flags = || Cursor::at(record.payload(), 16).u64().unwrap_or(0);
        if record.kind() == kind::AUX && flags() & TRUNCATED != 0 {
            let id = record.sample_id();
            let [pid, tid, cpu] = [id.pid, id.tid, id.cpu].map(|id| id.unwrap_or(UNKNOWN));
            output.error(Origin { pid, tid, cpu, ..Origin::at(self.now) }, Fault::Lost, 0);
        }
        self.taken += 1;
    }

    /// Makes the records of the earliest step, and decodes the one after it.
    fn step(&mut self) -> Result<()> {
        let Some(Reverse((rank, index))) = self.queue.pop() else { return Ok(()) };
        let (buffer, clock) = (&mut self.buffers[index], self.setup.clock);
        let (pid, tid) = self.synthesis.output.code.task(buffer.cpu, buffer.tid);
        if let Some(step) = buffer.step.take() {
            let time = clock.map_or(0, |_| rank);
            self.now = self.now.max(time);
            let origin =
                Origin { pid, tid, cpu: buffer.cpu.unwrap_or(UNKNOWN), ..Origin::at(self.now) };
            let gap = matches!(step.what, StepKind::Error(Fault::Gap));
            buffer.repeats &= step.tsc <= buffer.newest;
            if !buffer.repeats {
                self.synthesis.step(&step, origin, time, &mut buffer.counts);
            }
            buffer.repeats |= gap && self.setup.snapshots && clock.is_some();
            buffer.newest = buffer.newest.max(step.tsc);
        }
        let code = &mut self.synthesis.output.code;
        buffer.step = buffer.flow.next(&mut |ip, out| code.read(pid, ip, out))?;
        if let Some(step) = &buffer.step {
            let time = clock.filter(|_| step.tsc != 0).map_or(0, |clock| clock.time(step.tsc));
            self.queue.push(Reverse((clock.map_or(0, |_| rank.max(time)), index)));
        }
        Ok(())
    }
}

impl Source for DecodingSource {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        let flow = self.run();
        std::mem::swap(batch, &mut self.synthesis.output.batch);
        flow
    }

    fn report(&self, totals: &mut Totals) {
        self.inner.report(totals);
    }
}
