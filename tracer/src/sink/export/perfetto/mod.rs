//! Perfetto: a track for each thread, with a slice for each span and an instant for each other
//! sample.

mod proto;
mod sched;
mod trace;

use std::collections::BTreeMap;

use anyhow::Result;
use proto::{Data, DebugAnnotation, INSTANT, SLICE_BEGIN, SLICE_END, Scalar, TrackEvent};
use sched::Scheduler;
use trace::Trace;

use super::{Export, Names};
use crate::model::record::{Body, Header, Sample};
use crate::model::span;
use crate::model::tracepoint::Value;
use crate::sink::perfdata::Output;
use crate::stream::Item;

/// How many enters of one thread wait for their spans. Past it, the oldest is taken to be alone.
const MAX_WAITING: usize = 256;

/// What an event's samples are to the spans that `spans::annotate` adds.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Enter,
    Exit,
    Whole,
}

pub struct Perfetto {
    trace: Trace,
    scheduler: Scheduler,
    symbols: bool,
    /// By event.
    parts: Vec<Part>,
    /// By track: the enters that no span has claimed yet, with their times.
    waiting: BTreeMap<u64, Vec<(u64, TrackEvent)>>,
    /// The track and the end of the last span, whose exit follows it.
    last_span: Option<(u64, u64)>,
}

impl Perfetto {
    /// With `several` recordings, times are those of the wall clock.
    pub fn new(output: Output, symbols: bool, several: bool) -> Self {
        Self {
            trace: Trace::new(output, several),
            scheduler: Scheduler::default(),
            symbols,
            parts: Vec::new(),
            waiting: BTreeMap::new(),
            last_span: None,
        }
    }

    fn learn_events(&mut self, header: &Header) {
        let spans = header.events.iter().filter(|event| span::is_span(event));
        let spans: Vec<&str> = spans.map(|event| event.name.as_str()).collect();
        let part = |name: &str| match span::Names::of_half(name) {
            Some(names) if !spans.contains(&names.span.as_str()) => Part::Whole,
            Some(names) if names.enter == name => Part::Enter,
            Some(_) => Part::Exit,
            None => Part::Whole,
        };
        self.parts = header.events.iter().map(|event| part(&event.name)).collect();
    }

    fn event(&self, sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) -> TrackEvent {
        let event = sample.event();
        let (mut arguments, mut decoded) = (Vec::new(), Vec::new());
        let mut name = event.name.clone();
        if let Some((format, raw)) = event.format.as_deref().zip(sample.raw()) {
            arguments.extend(format.visible_fields().filter_map(|field| {
                Some(named(&field.name, annotation(field.value(raw, format.target)?)))
            }));
            for it in format.decoded() {
                let Some(value) = names.decode(format, it, sample, item) else { continue };
                if it.needs_task_arch() && span::is_span(event) {
                    name = format!("{}:{}", format.system, text(value));
                }
                decoded.push(named(&it.name, annotation(Value::Text(value))));
            }
        }
        let mut own = Vec::new();
        for (name, number) in [("cpu", sample.cpu().map(u64::from)), ("period", sample.period())] {
            own.extend(number.map(|number| named(name, annotation(Value::Unsigned(number)))));
        }
        for (name, address) in [("ip", sample.ip()), ("addr", sample.addr())] {
            own.extend(address.map(|address| named(name, annotation(Value::Pointer(address)))));
        }
        if self.symbols {
            own.extend(symbols(sample, item, names));
        }
        for (name, dict_entries) in [("decoded", decoded), ("sample", own)] {
            if !dict_entries.is_empty() {
                arguments.push(named(name, DebugAnnotation { dict_entries, ..Default::default() }));
            }
        }
        TrackEvent { debug_annotations: arguments, kind: INSTANT, track_uuid: 0, name: Some(name) }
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

    /// Writes the enters that will have no exit.
    fn abandon(&mut self, enters: Vec<(u64, TrackEvent)>) {
        for (time, enter) in enters {
            self.trace.put(Some(time), Data::TrackEvent(enter));
        }
    }
}

impl Export for Perfetto {
    fn begin(&mut self, header: &Header) -> Result<()> {
        self.learn_events(header);
        self.trace.begin(header)
    }

    fn sample(&mut self, sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) -> Result<()> {
        if self.parts.len() != item.header.events.len() {
            self.learn_events(item.header);
        }
        let (time, part) = (item.record.time(), self.parts[sample.event().index]);
        let track_uuid = self.trace.task(&sample.sample_id(), item.machine);
        if part == Part::Exit && self.last_span.take() == Some((track_uuid, time)) {
            return Ok(());
        }
        let event = TrackEvent { track_uuid, ..self.event(sample, item, names) };
        if let Some(duration) = duration(sample) {
            self.slice(event, time.saturating_sub(duration), time);
        } else if part == Part::Enter {
            let waiting = self.waiting.entry(track_uuid).or_default();
            waiting.push((time, event));
            if waiting.len() > MAX_WAITING {
                let oldest = waiting.remove(0);
                self.abandon(vec![oldest]);
            }
        } else {
            self.scheduler.sample(sample, time, &mut self.trace);
            self.trace.put(Some(time), Data::TrackEvent(event));
        }
        self.trace.flush_if_full()
    }

    fn side_band(&mut self, item: &Item<'_>) -> Result<()> {
        match item.record.body() {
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
                let known = |(name, value): (_, Option<_>)| Some(named(name, annotation(value?)));
                let event = TrackEvent {
                    debug_annotations: values.into_iter().filter_map(known).collect(),
                    kind: INSTANT,
                    track_uuid: self.trace.lost(),
                    name: Some("lost".into()),
                };
                self.trace.put(Some(item.record.time()), Data::TrackEvent(event));
            }
            _ => {}
        }
        self.trace.flush_if_full()
    }

    fn end(&mut self) -> Result<()> {
        for enters in std::mem::take(&mut self.waiting).into_values() {
            self.abandon(enters);
            self.trace.flush_if_full()?;
        }
        self.scheduler.end(&mut self.trace);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.trace.close()
    }
}

fn duration(sample: &Sample<'_>) -> Option<u64> {
    let format = sample.event().format.as_deref()?;
    span::duration_field(format)?.number(sample.raw()?, format.target)
}

fn symbols(sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) -> Vec<DebugAnnotation> {
    let leaf = names.leaf(sample, item).unwrap_or_default();
    let texts = [("symbol", leaf.symbol.map(|symbol| symbol.name.as_bytes())), ("dso", leaf.dso)];
    let known = |(name, text): (_, Option<_>)| Some(named(name, annotation(Value::Text(text?))));
    let mut all: Vec<_> = texts.into_iter().filter_map(known).collect();
    let mut array_values = Vec::new();
    names.callchain(sample, item, |label| array_values.push(annotation(Value::Text(label))));
    if !array_values.is_empty() {
        all.push(named("callchain", DebugAnnotation { array_values, ..Default::default() }));
    }
    all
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
