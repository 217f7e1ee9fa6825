//! Text, in the columns of `perf script`.

use serde_json::Value as Json;

use super::buffer::Buffer;
use super::line::{Line, sampled};
use super::{MAX_BUFFERED, escape, itrace};
use crate::model::record::{Body, Sample};
use crate::model::tracepoint::{DecodeContext, Decoded, Format, Value};
use crate::resolve::Resolver;
use crate::resolve::symbols::{Frame, Scope};
use crate::stream::Item;

const COMM_WIDTH: usize = 16;

#[derive(Default)]
pub struct Text {
    /// How many events the header had when `name_width` was measured.
    events: usize,
    name_width: usize,
    scratch: Vec<u8>,
}

impl Text {
    pub fn sample(
        &mut self,
        sample: &Sample<'_>,
        item: &Item<'_>,
        resolver: &mut Resolver,
        out: &mut Buffer,
    ) {
        if self.events != item.header.events.len() {
            self.events = item.header.events.len();
            self.name_width =
                sampled(item.header).map(|event| event.name.len().min(48)).max().unwrap_or(0);
        }
        let event = sample.event();
        let trace = event.format.as_deref().zip(sample.raw());
        columns(item, out);
        if let (None, Some(period)) = (trace, sample.period()) {
            write!(out, "{period:10} ");
        }
        right_aligned(event.name.as_bytes(), self.name_width, out);
        out.push(b":");
        if let Some((format, raw)) = trace {
            let by_task = format.decoded().iter().any(Decoded::needs_task_arch);
            let arch =
                if by_task { resolver.task_arch(sample, item.machine) } else { resolver.arch };
            self.trace(format, raw, &mut resolver.context(arch), out);
        }
        if itrace::text_branch(sample, item, resolver, out) {
            return;
        }
        if let Some(addr) = sample.addr() {
            write!(out, " {addr:16x}");
        }
        let scope = Scope::of(item.machine, sample.pid());
        let mut frame_line = |frame: &Frame<'_>| {
            out.push(b"\n\t");
            write_frame(frame, out);
        };
        if resolver.symbolizes && resolver.symbolizer.callchain(scope, sample, &mut frame_line) {
            out.push(b"\n");
        } else if let Some(ip) = sample.ip().filter(|_| resolver.symbolizes) {
            out.push(b" ");
            write_frame(&resolver.symbolizer.resolve(scope, sample.mode(), ip), out);
        } else if let (None, Some(ip)) = (trace, sample.ip()) {
            write!(out, " {ip:16x}");
        }
        out.push(b"\n");
    }

    fn trace(
        &mut self,
        format: &Format,
        raw: &[u8],
        context: &mut DecodeContext<'_>,
        out: &mut Buffer,
    ) {
        self.scratch.clear();
        let printed = format.print(raw, context, &mut self.scratch);
        if printed {
            out.push(b" ");
            escape::text(self.scratch.trim_ascii_end(), out);
        } else {
            for field in format.visible_fields().filter(|field| !field.common) {
                let decoded = format.decoded().iter().find(|decoded| decoded.name == field.name);
                if !decoded.is_some_and(|decoded| self.decoded(format, decoded, raw, context, out))
                    && let Some(value) = field.value(raw, format.target)
                    && out.len() < MAX_BUFFERED
                {
                    label(&field.name, out);
                    write_value(value, out);
                }
            }
        }
        for decoded in format.decoded() {
            let shown = if printed {
                decoded.is_printed(format)
            } else {
                format.field(&decoded.name).is_some()
            };
            if !shown {
                self.decoded(format, decoded, raw, context, out);
            }
        }
    }

    fn decoded(
        &mut self,
        format: &Format,
        decoded: &Decoded,
        raw: &[u8],
        context: &mut DecodeContext<'_>,
        out: &mut Buffer,
    ) -> bool {
        self.scratch.clear();
        let known =
            out.len() < MAX_BUFFERED && format.decode(decoded, raw, context, &mut self.scratch);
        if known {
            label(&decoded.name, out);
            escape::text(&self.scratch, out);
        }
        known
    }
}

pub fn side_band(item: &Item<'_>, out: &mut Buffer) {
    columns(item, out);
    match item.record.body() {
        Body::Lost(loss) => {
            out.push(b"lost:");
            loss.count.inspect(|count| write!(out, " count={count}"));
            write!(out, " reason={}", loss.reason.name());
        }
        Body::Switch(switch) => {
            let direction = if switch.out { "out" } else { "in" };
            write!(out, "switch: {direction}{}", if switch.preempted { " preempted" } else { "" });
        }
        body @ (Body::Fork(task) | Body::Exit(task)) => {
            let [pid, tid, ppid, ptid] =
                [task.pid, task.tid, task.ppid, task.ptid].map(|id| id as i32);
            let kind = if matches!(body, Body::Fork(_)) { "fork" } else { "exit" };
            write!(out, "{kind}: pid={pid} tid={tid} ppid={ppid} ptid={ptid}");
        }
        Body::Comm(comm) => out.push(if comm.exec { b"comm: exec" } else { b"comm: rename" }),
        Body::Other => itrace::text_error(&item.record, out),
        Body::Sample(_) | Body::Mmap(_) => {}
    }
    out.push(b"\n");
}

/// A `meta` or `summary` line, as a comment.
pub fn line(line: &Line, out: &mut Buffer) {
    out.push(b"#");
    for (key, value) in &line.0 {
        label(key, out);
        match value {
            Json::String(text) => escape::text(text.as_bytes(), out),
            _ => escape::text(value.to_string().as_bytes(), out),
        }
    }
    out.push(b"\n");
}

/// Who, where and when.
fn columns(item: &Item<'_>, out: &mut Buffer) {
    let record = &item.record;
    let tid = record.task().1.filter(|_| !matches!(record.body(), Body::Lost(_)));
    let comm = tid.and_then(|tid| item.machine.tasks.comm(tid));
    right_aligned(comm.map_or(b"?", |comm| comm.bytes()), COMM_WIDTH, out);
    match tid {
        Some(tid) => write!(out, " {:7} ", tid as i32),
        None => out.push(b"       ? "),
    }
    if let Some(cpu) = record.sample_id().cpu {
        write!(out, "[{cpu:03}] ");
    }
    if record.time() != 0 {
        let microseconds = record.time() / 1000;
        write!(out, "{:5}.{:06}: ", microseconds / 1_000_000, microseconds % 1_000_000);
    }
}

fn right_aligned(text: &[u8], width: usize, out: &mut Buffer) {
    let start = out.len();
    escape::text(text, out);
    let characters = out.bytes()[start..].iter().filter(|&&byte| byte & 0xc0 != 0x80).count();
    if characters < width {
        out.truncate(start);
        (characters..width).for_each(|_| out.push(b" "));
        escape::text(text, out);
    }
}

fn label(name: &str, out: &mut Buffer) {
    out.push(b" ");
    escape::text(name.as_bytes(), out);
    out.push(b"=");
}

fn write_value(value: Value<'_>, out: &mut Buffer) {
    match value {
        Value::Signed(number) => write!(out, "{number}"),
        Value::Unsigned(number) => write!(out, "{number}"),
        Value::Pointer(address) => write!(out, "{address:#x}"),
        Value::Text(text) => escape::text(text, out),
        Value::List(list) => {
            out.push(b"[");
            for (at, element) in list.enumerate() {
                out.push(if at == 0 { b"" } else { b"," });
                write_value(element, out);
            }
            out.push(b"]");
        }
    }
}

pub fn write_frame(frame: &Frame<'_>, out: &mut Buffer) {
    write!(out, "{:16x} ", frame.ip);
    match &frame.symbol {
        Some(symbol) => {
            escape::text(symbol.name.as_bytes(), out);
            write!(out, "+{:#x}", symbol.offset);
        }
        None => out.push(b"[unknown]"),
    }
    out.push(b" (");
    escape::text(frame.dso.unwrap_or(b"[unknown]"), out);
    out.push(b")");
}
