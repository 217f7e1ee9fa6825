//! Perfetto: a track for each thread, with a slice for each span and an instant for each other
//! sample.

mod proto;
mod sched;
mod trace;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use proto::{Data, DebugAnnotation, INSTANT, SLICE_BEGIN, SLICE_END, Scalar, TrackEvent};
use sched::Scheduler;
use trace::Trace;

use crate::model::record::{Body, Header, Sample};
use crate::model::span;
use crate::model::tracepoint::Value;
use crate::resolve::{ResolveOptions, Resolver, SampleView};
use crate::stream::{Item, Sink, Totals};

const WRITE_SIZE: usize = 256 << 10;
/// How many enters of one thread wait for their spans. Past it, the oldest is taken to be alone.
const MAX_WAITING: usize = 256;

/// What an event's samples are to the spans that `spans::annotate` adds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SpanPart {
    Enter,
    Exit,
    Whole,
}

pub struct Perfetto<W> {
    out: W,
    name: String,
    resolver: Resolver,
    trace: Trace,
    scheduler: Scheduler,
    /// By event.
    parts: Vec<SpanPart>,
    /// By track: the enters that no span has claimed yet, with their times.
    waiting: BTreeMap<u64, Vec<(u64, TrackEvent)>>,
    /// The track and the end of the last span, whose exit follows it.
    last_span: Option<(u64, u64)>,
}

impl<W: Write> Perfetto<W> {
    /// Errors call `out` by `name`. With `several` streams, times are those of the wall clock.
    pub fn new(out: W, name: String, options: ResolveOptions, several: bool) -> Self {
        let (resolver, trace) = (Resolver::new(options), Trace::new(several));
        let (scheduler, parts, waiting, last_span) = Default::default();
        Self { out, name, resolver, trace, scheduler, parts, waiting, last_span }
    }

    fn learn_events(&mut self, header: &Header) {
        let spans = header.events.iter().filter(|event| span::is_span(event));
        let spans: Vec<&str> = spans.map(|event| event.name.as_str()).collect();
        let part = |name: &str| match span::Names::of_half(name) {
            Some(names) if !spans.contains(&names.span.as_str()) => SpanPart::Whole,
            Some(names) if names.enter == name => SpanPart::Enter,
            Some(_) => SpanPart::Exit,
            None => SpanPart::Whole,
        };
        self.parts = header.events.iter().map(|event| part(&event.name)).collect();
    }

    fn slice(&mut self, mut begin: TrackEvent, start: u64, end: u64) {
        let track_uuid = begin.track_uuid;
        if let Some(waiting) = self.waiting.get_mut(&track_uuid)
            && let Some(enter) = waiting.iter().rposition(|&(time, _)| time == start)
        {
            waiting.remove(enter);
        }
        self.last_span = Some((track_uuid, end));
        begin.kind = SLICE_BEGIN;
        self.trace.put(Some(start), Data::TrackEvent(begin));
        let event = TrackEvent { kind: SLICE_END, track_uuid, ..Default::default() };
        self.trace.put(Some(end), Data::TrackEvent(event));
    }

    fn sample(&mut self, sample: Sample<'_>, item: &Item<'_>) {
        if self.parts.len() != item.header.events.len() {
            self.learn_events(item.header);
        }
        let (time, part) = (item.record.time(), self.parts[sample.event().index]);
        let track_uuid = self.trace.task(&sample.sample_id(), item.machine);
        if part == SpanPart::Exit && self.last_span.take() == Some((track_uuid, time)) {
            return;
        }
        let mut event = instant(track_uuid, self.resolver.view(sample, item.machine));
        if let Some((_, duration)) = sample.span() {
            let start = time.saturating_sub(duration);
            if sample.tracepoint().is_some_and(|(format, _)| format.system == span::PAIR_SYSTEM) {
                event.track_uuid = self.trace.lane(track_uuid, &sample.event().name, start..time);
            }
            self.slice(event, start, time);
        } else if part == SpanPart::Enter {
            let waiting = self.waiting.entry(track_uuid).or_default();
            waiting.push((time, event));
            if waiting.len() > MAX_WAITING {
                let (time, oldest) = waiting.remove(0);
                self.trace.put(Some(time), Data::TrackEvent(oldest));
            }
        } else {
            self.scheduler.sample(&sample, time, &mut self.trace);
            self.trace.put(Some(time), Data::TrackEvent(event));
        }
    }

    fn side_band(&mut self, item: &Item<'_>) {
        match item.record.body() {
            _ if !item.selected => {}
            Body::Switch(switch) => {
                self.trace.task(&item.record.sample_id(), item.machine);
                self.scheduler.switch(switch, item, &mut self.trace);
            }
            Body::Lost(loss) => {
                let cpu = item.record.sample_id().cpu.map(u64::from);
                let values = [
                    ("count", loss.count.map(Value::Unsigned)),
                    ("reason", Some(Value::Text(loss.reason.name().as_bytes()))),
                    ("cpu", cpu.map(Value::Unsigned)),
                ];
                let event = TrackEvent {
                    debug_annotations: annotations(values),
                    kind: INSTANT,
                    track_uuid: self.trace.lost(),
                    name: Some("lost".into()),
                };
                self.trace.put(Some(item.record.time()), Data::TrackEvent(event));
            }
            _ => {}
        }
    }

    fn write_if_full(&mut self) -> Result<()> {
        if self.trace.buffer.len() < WRITE_SIZE { Ok(()) } else { self.pause() }
    }
}

impl<W: Write> Sink for Perfetto<W> {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.resolver.begin(header)?;
        self.learn_events(header);
        self.trace.begin(header, &self.resolver.options.warnings);
        Ok(())
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        if let Some(sample) = item.record.sample() {
            self.sample(sample, item);
        } else {
            self.resolver.observe(item);
            self.side_band(item);
        }
        self.write_if_full()
    }

    fn pause(&mut self) -> Result<()> {
        let written = self.out.write_all(&self.trace.buffer).and_then(|()| self.out.flush());
        self.trace.buffer.clear();
        written.with_context(|| format!("cannot write {}", self.name))
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        self.resolver.finish();
        // These enters will have no exit.
        for (time, enter) in std::mem::take(&mut self.waiting).into_values().flatten() {
            self.trace.put(Some(time), Data::TrackEvent(enter));
            self.write_if_full()?;
        }
        self.scheduler.end(&mut self.trace);
        self.pause()
    }
}

fn instant(track_uuid: u64, mut sample: SampleView<'_>) -> TrackEvent {
    let mut arguments = annotations(sample.fields().map(|(field, value)| (&*field.name, value)));
    let (event, mut decoded) = (sample.event(), Vec::new());
    let mut name = event.name.clone();
    sample.each_decoded(|it, value| {
        let (Some(value), Some(format)) = (value, &event.format) else { return };
        if it.needs_task_arch() && span::is_span(event) {
            name = format!("{}:{}", format.system, text(value));
        }
        decoded.push(named(&it.name, annotation(Value::Text(value))));
    });
    let mut own = annotations([
        ("cpu", sample.cpu().map(|cpu| Value::Unsigned(cpu.into()))),
        ("period", sample.period().map(Value::Unsigned)),
        ("ip", sample.ip().map(Value::Pointer)),
        ("addr", sample.addr().map(Value::Pointer)),
        ("unfinished", span::is_unfinished(event).then_some(Value::Unsigned(1))),
    ]);
    if let Some(leaf) = sample.frame() {
        let names = [("symbol", leaf.name()), ("dso", leaf.dso)];
        own.extend(annotations(names.map(|(name, text)| (name, text.map(Value::Text)))));
    }
    let (mut array_values, mut room) = (Vec::new(), Vec::new());
    sample.source_chain(|frame| array_values.push(annotation(Value::Text(frame.label(&mut room)))));
    if !array_values.is_empty() {
        own.push(named("callchain", DebugAnnotation { array_values, ..Default::default() }));
    }
    for (name, dict_entries) in [("decoded", decoded), ("sample", own)] {
        if !dict_entries.is_empty() {
            arguments.push(named(name, DebugAnnotation { dict_entries, ..Default::default() }));
        }
    }
    TrackEvent { debug_annotations: arguments, kind: INSTANT, track_uuid, name: Some(name) }
}

/// Of the values that are known.
fn annotations<'a>(
    values: impl IntoIterator<Item = (&'a str, Option<Value<'a>>)>,
) -> Vec<DebugAnnotation> {
    values.into_iter().filter_map(|(name, value)| Some(named(name, annotation(value?)))).collect()
}

fn annotation(value: Value<'_>) -> DebugAnnotation {
    let scalar = match value {
        Value::Signed(number) => Scalar::Int(number),
        Value::Unsigned(number) => Scalar::Uint(number),
        Value::Pointer(address) => Scalar::Pointer(address),
        Value::Text(bytes) => Scalar::String(text(bytes)),
        Value::List(list) => {
            return DebugAnnotation {
                array_values: list.map(annotation).collect(),
                ..Default::default()
            };
        }
    };
    DebugAnnotation { value: Some(scalar), ..Default::default() }
}

fn named(name: &str, annotation: DebugAnnotation) -> DebugAnnotation {
    DebugAnnotation { name: Some(name.into()), ..annotation }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
