//! A source whose enters and exits come out as spans.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::gaps::Gaps;
use super::open::{Identity, Moment, Open};
use super::pairs::{Half, Pairs};
use super::refused::Refusals;
use super::unfinished::{self, Hangs};
use super::until::PairJoiner;
use super::write::{End, Start, write_span};
use crate::model::record::{Body, Header, Record, Sample};
use crate::model::span::{Kind, is_span};
use crate::model::tracepoint::Field;
use crate::query::Selection;
use crate::stream::{Batch, Flow, Key, Source, Totals};
use crate::sys::kernel;
use crate::warning::Warnings;

/// A gap is reported at its end, so records are held back until this many bytes follow them.
const LOOK_AHEAD: usize = 8 << 20;
/// Live, they are held no longer than this.
const LIVE_DELAY: Duration = Duration::from_millis(50);
/// A live source that has paused has given all that is older than this.
const SETTLED_NS: u64 = 250_000_000;

/// Makes the spans that `selection` asks for. Other records pass unchanged, and a half whose partner
/// is missing is dropped. Fails if that leaves no span among the events.
pub fn join(
    source: Box<dyn Source>,
    selection: &Selection,
    warnings: &Warnings,
) -> Result<Box<dyn Source>> {
    let mut pairs = Pairs { selection: Some(selection.clone()), ..Pairs::default() };
    pairs.extend(source.header())?;
    let until = PairJoiner::new(selection, Arc::make_mut(&mut pairs.header))?;
    if !pairs.header.events.iter().any(|event| is_span(event)) {
        bail!(
            "--spans needs both the enter and the exit of a syscall, softirq, interrupt or probe, \
             and no such pair is among the events"
        );
    }
    let has_halves = until.is_some() || pairs.routes.iter().any(|route| route.half.is_some());
    if source.header().live && !has_halves {
        return Ok(source);
    }
    if let Some(flag) = thinning_flag(source.header()).filter(|_| has_halves) {
        warnings.warn(format!(
            "the command that made this recording has {flag}; if that left halves out, an enter \
             may be joined with a later call's exit"
        ));
    }
    Ok(Joined::boxed(source, pairs, until))
}

/// A flag that makes a recorder leave some of a thread's samples out, with no sign of the gaps.
fn thinning_flag(header: &Header) -> Option<&'static str> {
    let words = header.host.command_line.iter().take_while(|word| *word != "--");
    words.filter(|_| !header.live).find_map(|word| {
        ["-C", "--cpu", "--filter", "--where"].into_iter().find(|flag| word.starts_with(flag))
    })
}

/// Like [`join`], but every half passes too, a span coming just before its exit. Halves that cannot
/// be joined are no error.
pub fn annotate(source: Box<dyn Source>) -> Result<Box<dyn Source>> {
    let mut pairs = Pairs { keeps_halves: true, ..Pairs::default() };
    pairs.extend(source.header())?;
    Ok(Joined::boxed(source, pairs, None))
}

struct Joined {
    source: Box<dyn Source>,
    source_header: Arc<Header>,
    /// What the source's last call gave.
    state: Result<Flow>,
    /// Batches that were searched for gaps and are not joined yet, with when they came.
    held: VecDeque<(Instant, Batch)>,
    held_bytes: usize,
    spare: Batch,
    joiner: Joiner,
    /// It takes what the joiner gives.
    until: Option<PairJoiner>,
}

impl Joined {
    fn boxed(source: Box<dyn Source>, pairs: Pairs, until: Option<PairJoiner>) -> Box<dyn Source> {
        Box::new(Self {
            source_header: Arc::clone(source.header()),
            state: Ok(Flow::More),
            held: VecDeque::new(),
            held_bytes: 0,
            spare: Batch::default(),
            joiner: Joiner {
                hangs: pairs.selection.as_ref().and_then(Hangs::new),
                pairs,
                gaps: Gaps::default(),
                open: Open::default(),
                refusals: thinning_flag(source.header()).is_none().then(Refusals::default),
                raw: Vec::new(),
                unpaired: 0,
            },
            until,
            source,
        })
    }

    fn read(&mut self) -> Result<Flow> {
        let mut batch = std::mem::take(&mut self.spare);
        batch.clear();
        let flow = self.source.fill(&mut batch);
        if !Arc::ptr_eq(&self.source_header, self.source.header()) {
            self.source_header = Arc::clone(self.source.header());
            self.joiner.pairs.extend(&self.source_header)?;
        }
        for index in 0..batch.len() {
            self.joiner.gaps.observe(&batch.record(index, &self.source_header));
        }
        if batch.is_empty() {
            self.spare = batch;
        } else {
            self.held_bytes += batch.size();
            self.held.push_back((Instant::now(), batch));
        }
        flow
    }

    /// Writes the spans that are still open, if those are wanted.
    fn finish(&mut self, out: &mut Batch) {
        let mut totals = Totals::default();
        self.source.report(&mut totals);
        let Joiner { pairs, gaps, open, unpaired, .. } = &mut self.joiner;
        let time = totals.ended.unwrap_or(gaps.newest);
        for enter in if pairs.unfinished.is_empty() { Vec::new() } else { open.take_all() } {
            *unpaired -= u64::from(unfinished::write(&enter, time, (pairs, gaps), out).is_some());
        }
        self.until.iter_mut().for_each(|until| until.finish(time, &pairs.header, gaps, out));
    }

    /// Whether the oldest batch has waited long enough.
    fn is_due(&self) -> bool {
        self.held.front().is_some_and(|(came, _)| match self.state {
            Ok(Flow::End) | Err(_) => true,
            _ if self.held_bytes > LOOK_AHEAD => true,
            _ if self.source_header.live => came.elapsed() >= LIVE_DELAY,
            // A pipe's next record may be a long time coming.
            Ok(flow) => flow == Flow::Pause,
        })
    }
}

impl Source for Joined {
    fn header(&self) -> &Arc<Header> {
        &self.joiner.pairs.header
    }

    fn fill(&mut self, out: &mut Batch) -> Result<Flow> {
        if !self.is_due() {
            self.state = self.read();
        }
        if self.is_due()
            && let Some((_, batch)) = self.held.pop_front()
        {
            self.held_bytes -= batch.size();
            for (key, bytes) in batch.iter() {
                self.joiner.take(key, bytes, out);
            }
            self.spare = batch;
            if let Some(until) = &mut self.until {
                std::mem::swap(out, &mut self.spare);
                out.clear();
                until.take(&self.spare, &self.joiner.pairs.header, &self.joiner.gaps, out);
            }
        }
        if let Joiner { hangs: Some(hangs), pairs, gaps, open, .. } = &mut self.joiner
            && self.source_header.live
            && self.held.is_empty()
            && matches!(self.state, Ok(Flow::Pause))
        {
            hangs.advance(kernel::now().saturating_sub(SETTLED_NS), open, (pairs, gaps), out);
        }
        if !self.is_due() && matches!(self.state, Ok(Flow::End) | Err(_)) {
            self.finish(out);
        }
        match self.state {
            _ if self.is_due() => Ok(Flow::More),
            Ok(flow) => Ok(flow),
            Err(_) => std::mem::replace(&mut self.state, Ok(Flow::End)),
        }
    }

    fn report(&self, totals: &mut Totals) {
        self.source.report(totals);
        totals.unpaired += if self.joiner.pairs.keeps_halves { 0 } else { self.joiner.unpaired };
        totals.unpaired += self.until.as_ref().map_or(0, PairJoiner::unpaired);
        let Some(by_source_event) = totals.lost_by_event.take() else { return };
        let mut lost = vec![0; self.header().events.len()];
        for (route, count) in self.joiner.pairs.routes.iter().zip(by_source_event) {
            lost[route.index] = count;
        }
        totals.lost_by_event = Some(lost);
    }
}

struct Joiner {
    pairs: Pairs,
    gaps: Gaps,
    open: Open,
    hangs: Option<Hangs>,
    /// `None` where enters may have been left out on purpose.
    refusals: Option<Refusals>,
    /// Room for a span's raw data.
    raw: Vec<u8>,
    /// The halves that are part of no span, so far.
    unpaired: u64,
}

impl Joiner {
    #[inline]
    fn take(&mut self, key: Key, bytes: &[u8], out: &mut Batch) {
        let Self { pairs, gaps, open, hangs, refusals, raw, unpaired } = self;
        hangs.iter_mut().for_each(|hangs| hangs.advance(key.time, open, (pairs, gaps), out));
        let route = &pairs.routes[usize::from(key.event)];
        let index = route.index;
        let record = Record::new(bytes, &pairs.header.events[index], key.time);
        let mut start_thread = |tid| {
            let at = Moment { time: key.time, cpu: None };
            refusals.iter_mut().for_each(|refusals| refusals.start_thread(tid, at));
        };
        match (record.body(), &route.half) {
            (Body::Sample(sample), Some(half)) => {
                *unpaired += 1;
                let at = Moment { time: key.time, cpu: sample.cpu() };
                match identify(half, &sample) {
                    // It was read from /proc, so the thread may since have made a call that was seen.
                    Some(identity)
                        if half.is_enter
                            && record.is_snapshot()
                            && half.rule.kind == Kind::Syscall =>
                    {
                        if open.call_of(identity.tid).is_none() {
                            open.enter(identity, at, key.checked, bytes);
                        }
                        if let Some(enter) = open
                            .call_of(identity.tid)
                            .filter(|_| hangs.as_ref().is_some_and(|it| it.is_prompt))
                        {
                            enter.has_hung =
                                unfinished::write(enter, key.time, (pairs, gaps), out).is_some();
                        }
                    }
                    Some(identity) if half.is_enter => open.enter(identity, at, key.checked, bytes),
                    Some(identity) => {
                        let enter = open.exit(identity, at);
                        let result = half.result.as_ref().and_then(|field| {
                            field.number(sample.raw()?, half.layout.format.target)
                        });
                        let is_refused =
                            refusals.as_mut().zip(result).is_some_and(|(it, result)| {
                                it.exit((identity, at), result as i64, enter.is_some(), gaps)
                            });
                        if let Some(enter) = enter {
                            let kind = half.rule.kind;
                            let events = &pairs.header.events;
                            let start = Start {
                                sample: Sample::new(&enter.record, &events[half.enter]),
                                time: enter.at.time,
                                checked: enter.checked & key.checked,
                            };
                            let (span, task) = (
                                (&*events[half.span], &*half.layout),
                                Some((identity.pid, identity.tid)),
                            );
                            let end = End { at, raw: sample.raw().unwrap_or_default(), task };
                            if enter.at.time <= at.time
                                && (kind != Kind::Interrupt || enter.at.cpu == at.cpu)
                                && !gaps.between(enter.at, at, kind)
                                && write_span(span, start, end, raw, out).is_some()
                            {
                                *unpaired -= 2;
                            }
                            open.recycle(enter);
                        } else if is_refused && self.write_refusal(key, bytes, out).is_some() {
                            self.unpaired -= 1;
                        }
                    }
                    None => {}
                }
                if !self.pairs.keeps_halves {
                    return;
                }
            }
            (Body::Fork(task), _) if !record.is_snapshot() => {
                open.forget_thread(task.tid);
                start_thread(task.tid);
            }
            (Body::Exit(task), _) => {
                open.forget_thread(task.tid);
                refusals.iter_mut().for_each(|refusals| refusals.forget_thread(task.tid));
            }
            (Body::Comm(comm), _) if comm.exec && !record.is_snapshot() => {
                if pairs.has_exec {
                    open.pass_to_leader(comm.pid);
                }
                open.forget_calls(comm.tid);
                start_thread(comm.tid);
            }
            _ => {}
        }
        out.push(Key { event: index as u16, ..key }, bytes);
    }

    /// Writes a span that has only its exit's fields, and takes no time.
    #[cold]
    fn write_refusal(&mut self, key: Key, bytes: &[u8], out: &mut Batch) -> Option<()> {
        self.pairs.add_refused(key.event.into())?;
        let (header, route) = (&self.pairs.header, &self.pairs.routes[usize::from(key.event)]);
        let (span, layout) = route.half.as_ref()?.refused.as_ref()?;
        let sample = Sample::new(bytes, &header.events[route.index]);
        let start = Start { sample, time: key.time, checked: key.checked };
        let end = End {
            at: Moment { time: key.time, cpu: sample.cpu() },
            raw: sample.raw()?,
            task: None,
        };
        write_span((&header.events[*span], layout), start, end, &mut self.raw, out)
    }
}

#[inline]
fn identify(half: &Half, sample: &Sample<'_>) -> Option<Identity> {
    let read = |field: &Option<Field>| match field {
        Some(field) => field.unsigned(sample.raw()?, half.layout.format.target).map(Some),
        None => Some(None),
    };
    let goroutine = read(&half.goroutine)?.unwrap_or(0);
    // A depth in a goroutine's stack is made to fall with each call, as a stack pointer does.
    let key = read(&half.key)?.map(|key| if goroutine == 0 { key } else { !key });
    let (pid, tid) = (sample.pid()?, sample.tid()?);
    Some(Identity { pid, tid, goroutine, span: half.span, rule: half.rule, key })
}
