//! JSON lines and text: the sinks that people and their programs read. `docs/output.md` specifies
//! both.

mod buffer;
mod call;
pub(crate) mod escape;
mod json;
mod line;
mod notice;
mod stdout;
pub mod summary;
mod text;
mod trace;

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use buffer::Buffer;
use json::Json;
use line::Line;
use notice::Notices;
use rustc_hash::FxHashMap;
pub use stdout::Stdout;
use text::Text;
use trace::TraceText;

use crate::model::itrace::TraceError;
use crate::model::record::{Body, CallGraph, Header, Record, kind};
use crate::resolve::symbols::SymbolOptions;
use crate::resolve::{ResolveOptions, Resolver};
use crate::stream::{Item, Sink, Totals};
use crate::warning::Warnings;

/// How much is gathered for one `write`. It stays in the CPU's cache.
const WRITE_SIZE: usize = 128 << 10;
/// No true line comes near this. Past it, those of a format whose fields overlap get no more fields.
const MAX_BUFFERED: usize = 8 << 20;
/// The kernel may throttle an event at every tick. A CPU gets one line for that in this long.
const THROTTLE_LINE_NS: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct PrintOptions {
    pub format: Style,
    pub meta: bool,
    /// The lines are those of `trace`.
    pub calls: bool,
    /// Stacks are weighed as `profile` does.
    pub is_profile: bool,
    pub task_events: bool,
    pub switch_events: bool,
    pub buffers: bool,
    pub symbols: bool,
    pub call_graph: Option<CallGraph>,
    pub symbol: SymbolOptions,
    pub warnings: Warnings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Style {
    #[default]
    Json,
    Text,
}

impl PrintOptions {
    /// Whether samples are shown with symbols and with their call chains.
    pub fn symbolizes(&self) -> bool {
        self.symbols || self.call_graph.is_some() || self.symbol.inline || self.symbol.lines
    }

    pub fn resolve_options(&self) -> ResolveOptions {
        let (symbols, warnings) = (self.symbol.clone(), self.warnings.clone());
        ResolveOptions { symbols, symbolizes: self.symbolizes(), buffers: self.buffers, warnings }
    }

    pub(crate) fn shows(&self, item: &Item<'_>) -> bool {
        item.selected
            && match item.record.body() {
                Body::Sample(_) | Body::Lost(_) => true,
                Body::Switch(_) => self.switch_events,
                Body::Fork(_) | Body::Exit(_) | Body::Comm(_) => {
                    self.task_events && !item.record.is_snapshot()
                }
                Body::Other => TraceError::of(&item.record).is_some(),
                Body::Mmap(_) => false,
            }
    }
}

enum Formatter {
    Json(Json),
    Text(Text),
    Trace(TraceText),
}

/// The sink that writes a line for each record.
pub struct Printer<W> {
    out: W,
    buffer: Buffer,
    options: PrintOptions,
    formatter: Formatter,
    notices: Option<Notices>,
    resolver: Resolver,
    /// A recording's `meta` line waits for the first record, whose time it takes.
    meta_is_due: bool,
    /// The latest time of any line so far; 0 if none had one.
    latest: u64,
    /// When each CPU last had a line for throttling.
    throttled: FxHashMap<Option<u32>, u64>,
}

impl Printer<Stdout> {
    pub fn stdout(options: &PrintOptions, header: &Arc<Header>) -> Result<Self> {
        Self::new(options, header, Stdout::new(header.live))
    }
}

impl<W: Write> Printer<W> {
    /// Writes nothing yet. Fails if a file that the options name is not there.
    pub fn new(options: &PrintOptions, header: &Arc<Header>, out: W) -> Result<Self> {
        let mut resolver = Resolver::new(options.resolve_options());
        resolver.begin(header)?;
        Ok(Self {
            out,
            buffer: Buffer::with_capacity(2 * WRITE_SIZE),
            options: options.clone(),
            formatter: match options.format {
                Style::Json => Formatter::Json(Json::default()),
                Style::Text if options.calls => Formatter::Trace(TraceText::default()),
                Style::Text => Formatter::Text(Text::default()),
            },
            notices: options.calls.then(|| Notices::new(header)),
            resolver,
            meta_is_due: options.meta,
            latest: 0,
            throttled: FxHashMap::default(),
        })
    }

    fn line(&mut self, line: &Line) {
        match self.formatter {
            Formatter::Json(_) => json::line(line, &mut self.buffer),
            _ => text::line(line, &mut self.buffer),
        }
    }

    #[cold]
    fn meta(&mut self, header: &Header, time: u64) {
        self.meta_is_due = false;
        self.latest = time;
        self.line(&Line::meta(header, time));
    }

    fn repeats_throttling(&mut self, record: &Record<'_>) -> bool {
        if record.kind() != kind::THROTTLE {
            return false;
        }
        let (cpu, time) = (record.sample_id().cpu, record.time());
        let repeats =
            self.throttled.get(&cpu).is_some_and(|last| last.abs_diff(time) < THROTTLE_LINE_NS);
        if !repeats {
            self.throttled.insert(cpu, time);
        }
        repeats
    }

    fn write(&mut self) -> Result<()> {
        let written = self.out.write_all(self.buffer.bytes());
        self.buffer.truncate(0);
        written.context("cannot write the output")
    }
}

impl<W: Write> Sink for Printer<W> {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        if let Some(clock) = header.clock.filter(|_| self.meta_is_due && header.live) {
            self.meta(header, clock.stream_ns);
        }
        self.pause()
    }

    #[inline]
    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        let sample = item.record.sample();
        let notices = self.notices.as_mut().filter(|_| item.selected).and_then(|it| it.of(item));
        if sample.is_none() {
            self.resolver.observe(item);
            if notices.is_none() && !self.options.shows(item)
                || self.repeats_throttling(&item.record)
            {
                return Ok(());
            }
        }
        if self.meta_is_due {
            self.meta(item.header, item.record.time());
        }
        self.latest = self.latest.max(item.record.time());
        let view = sample.map(|sample| self.resolver.view(sample, item.machine));
        let buffer = &mut self.buffer;
        match (view, &mut self.formatter) {
            (_, Formatter::Json(json)) if notices.is_some() => {
                notices.into_iter().flatten().flatten().for_each(|it| json.notice(it, item, buffer))
            }
            (_, Formatter::Trace(text)) if notices.is_some() => {
                notices.into_iter().flatten().flatten().for_each(|it| text.notice(it, item, buffer))
            }
            (Some(mut view), Formatter::Trace(text)) => text.sample(&mut view, item, buffer),
            (None, Formatter::Trace(text)) => text.side_band(item, buffer),
            (Some(mut view), Formatter::Json(json)) => json.sample(&mut view, item, buffer),
            (Some(mut view), Formatter::Text(text)) => text.sample(&mut view, item, buffer),
            (None, Formatter::Json(json)) => json.side_band(item, buffer),
            (None, Formatter::Text(_)) => text::side_band(item, buffer),
        }
        if self.buffer.len() >= WRITE_SIZE { self.write() } else { Ok(()) }
    }

    fn pause(&mut self) -> Result<()> {
        self.write()?;
        self.out.flush().context("cannot write the output")
    }

    fn finish(&mut self, header: &Arc<Header>, totals: &Totals) -> Result<()> {
        if self.meta_is_due {
            self.meta(header, header.time_range.map_or(0, |(first, _)| first));
        }
        if self.options.meta {
            self.line(&Line::summary(header, totals, self.latest));
        }
        self.pause().map(|()| self.resolver.finish())
    }
}

#[cfg(test)]
mod tests;
