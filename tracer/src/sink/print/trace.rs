//! The text of `trace`: a line for each call, with its start and its thread.

use rustc_hash::FxHashMap;

use super::buffer::Buffer;
use super::notice::{Ending, Notice};
use super::{call, escape, text};
use crate::model::record::Body;
use crate::model::span;
use crate::model::tracepoint::signature::{signal_code, signal_name};
use crate::resolve::SampleView;
use crate::stream::Item;

#[derive(Default)]
pub struct TraceText {
    /// The time of the first line.
    origin: Option<u64>,
    /// By thread, the start of the span of a call that was already blocked.
    partial: FxHashMap<u32, u64>,
}

impl TraceText {
    fn begin(&mut self, time: u64, item: &Item<'_>, out: &mut Buffer) {
        let origin = *self.origin.get_or_insert(time);
        let (sign, microseconds) =
            (if time < origin { '-' } else { ' ' }, time.abs_diff(origin) / 1000);
        write!(out, "{sign}{}.{:06} ", microseconds / 1_000_000, microseconds % 1_000_000);
        if let Some(tid) =
            item.record.task().1.filter(|_| !matches!(item.record.body(), Body::Lost(_)))
        {
            escape::text(item.machine.tasks.name(Some(tid)).unwrap_or(b"?"), out);
            write!(out, "/{}  ", tid as i32);
        }
    }

    pub fn sample(&mut self, sample: &mut SampleView<'_>, item: &Item<'_>, out: &mut Buffer) {
        let (span, format) = (sample.span(), sample.tracepoint().map(|(format, _)| format));
        let start = span.and_then(|(start, _)| start).unwrap_or(item.record.time());
        self.begin(start, item, out);
        if format.is_some_and(call::is_call) {
            let tid = sample.tid().unwrap_or(0);
            if span::is_unfinished(sample.event())
                && span.is_some_and(|(_, duration)| duration == 0)
            {
                self.partial.insert(tid, start);
            }
            call::write(sample, self.partial.get(&tid) == Some(&start), out);
        } else {
            escape::text(sample.event().name.as_bytes(), out);
            out.push(b":");
            format.inspect(|format| text::fields(format, sample, out));
        }
        text::chain(sample, out);
        out.push(b"\n");
    }

    pub fn notice(&mut self, notice: Notice, item: &Item<'_>, out: &mut Buffer) {
        self.begin(item.record.time(), item, out);
        match notice {
            Notice::Signal(number, None) => write!(out, "--- {} ---", signal_name(number)),
            Notice::Signal(number, Some(code)) => write!(
                out,
                "--- {} {{si_code={}}} ---",
                signal_name(number),
                signal_code(number, code)
            ),
            Notice::Exit(Ending::Status(status)) => write!(out, "+++ exited with {status} +++"),
            Notice::Exit(Ending::Signal { number, dumped }) => {
                write!(
                    out,
                    "+++ killed by {}{} +++",
                    signal_name(number),
                    if dumped { " (core dumped)" } else { "" }
                )
            }
            Notice::Exit(Ending::Unknown) => out.push(b"+++ ended +++"),
        }
        out.push(b"\n");
    }

    pub fn side_band(&mut self, item: &Item<'_>, out: &mut Buffer) {
        self.begin(item.record.time(), item, out);
        text::side_band_body(item, out);
    }
}
