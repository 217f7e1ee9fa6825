//! Text, in the columns of `perf script`.

use serde_json::Value as Json;

use super::buffer::Buffer;
use super::line::{Line, sampled};
use super::{MAX_BUFFERED, call, escape};
use crate::model::itrace::{Synthesized, TraceError};
use crate::model::record::Body;
use crate::model::span;
use crate::model::tracepoint::{Decoded, Field, Format, Value};
use crate::resolve::SampleView;
use crate::resolve::symbols::{CUT_MARK, Frame};
use crate::stream::Item;
use crate::text::units;

const COMM_WIDTH: usize = 16;

#[derive(Default)]
pub struct Text {
    /// How many events the header had when `name_width` was measured.
    events: usize,
    name_width: usize,
}

impl Text {
    pub fn sample(&mut self, sample: &mut SampleView<'_>, item: &Item<'_>, out: &mut Buffer) {
        if self.events != item.header.events.len() {
            self.events = item.header.events.len();
            self.name_width =
                sampled(item.header).map(|event| event.name.len().min(48)).max().unwrap_or(0);
        }
        let format = sample.tracepoint().map(|(format, _)| format);
        columns(item, out);
        if let (None, Some(period)) = (format, sample.period()) {
            write!(out, "{period:10} ");
        }
        right_aligned(sample.event().name.as_bytes(), self.name_width, out);
        out.push(b":");
        match format {
            Some(format) if call::is_call(format) && span::is_span(sample.event()) => {
                out.push(b" ");
                call::write(sample, false, out);
            }
            Some(format) => fields(format, sample, out),
            None => {}
        }
        if branch(sample, out).is_none() {
            addresses(sample, format.is_none(), out);
        }
        out.push(b"\n");
    }
}

/// The kernel's own text, or else each field; and then the decoded strings that these lack.
pub fn fields(format: &Format, sample: &mut SampleView<'_>, out: &mut Buffer) {
    let duration = sample.span().map(|(_, duration)| duration);
    // A print format can leave nothing out, and cannot tell an address in a register.
    let has_probe = format.is_probe()
        || format
            .field("sp")
            .or(format.field("end_sp"))
            .is_some_and(|_| format.system == span::PAIR_SYSTEM);
    let is_whole =
        sample.fields().all(|(field, value)| value.is_some() || field.presence.is_none());
    let has_fetched =
        has_probe && format.visible_fields().any(|it| it.presence.is_some() && !is_register(it));
    let is_shown = |field: &Field| {
        let name = field.name.trim_start_matches("end_");
        let is_idle = ["sp", "goroutine", "stack_depth"].contains(&name)
            || has_fetched && field.c_type == "long" && name.starts_with("arg");
        !field.common && Some(field) != span::duration_field(format) && !(has_probe && is_idle)
    };
    let text = (is_whole && !has_probe).then(|| sample.print()).flatten();
    let printed = text.is_some();
    if let Some(text) = text {
        // A span's own text ends with its duration, which has no unit there.
        let own = duration
            .and_then(|it| text.strip_suffix(format!("{}={it}", span::DURATION).as_bytes()));
        out.push(b" ");
        escape::text(own.unwrap_or(text).trim_ascii_end(), out);
    } else {
        for (field, value) in sample.fields().filter(|(field, _)| is_shown(field)) {
            let decoded = format.decoded().iter().find(|decoded| decoded.name == field.name);
            if decoded.and_then(|decoded| write_decoded(decoded, sample, out)).is_none()
                && let Some(value) = value.filter(|_| out.len() < MAX_BUFFERED)
            {
                label(&field.name, out);
                write_value(
                    if has_probe && is_register(field) { as_address(value) } else { value },
                    out,
                );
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
            write_decoded(decoded, sample, out);
        }
    }
    if let Some(time) = duration.map(|it| units::readable_time(it.into())) {
        write!(
            out,
            "  <{}{time}>",
            if span::is_unfinished(sample.event()) { "unfinished after " } else { "" }
        );
    }
}

/// Whether it is a probe's argument or result, of which only the size is known.
fn is_register(field: &Field) -> bool {
    let name = field.name.trim_start_matches("end_");
    field.c_type == "long"
        || name.strip_prefix("arg").is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Takes a number for an address if it lies where heaps, stacks, libraries or the kernel do.
fn as_address(value: Value<'_>) -> Value<'_> {
    let number = match value {
        Value::Signed(number) => number,
        Value::Unsigned(number) => number as i64,
        _ => return value,
    };
    let is_address = (1 << 38..1 << 48).contains(&number) || (-1 << 48..-1 << 38).contains(&number);
    if is_address { Value::Pointer(number as u64) } else { value }
}

/// The fields that `--fetch` has added.
pub fn fetched(sample: &SampleView<'_>, out: &mut Buffer) {
    for (field, value) in sample.fields().filter(|(field, _)| field.presence.is_some()) {
        if let Some(value) = value {
            label(&field.name, out);
            write_value(value, out);
        }
    }
}

fn write_decoded(decoded: &Decoded, sample: &mut SampleView<'_>, out: &mut Buffer) -> Option<()> {
    let text = (out.len() < MAX_BUFFERED).then(|| sample.decode(decoded))??;
    label(&decoded.name, out);
    escape::text(text, out);
    Some(())
}

/// `KIND FROM => TO`, for a branch of an instruction trace.
fn branch(sample: &mut SampleView<'_>, out: &mut Buffer) -> Option<()> {
    let (kind, from, to) = (Synthesized::of(sample)?.branch()?, sample.ip()?, sample.addr()?);
    write!(out, " {kind:7}");
    for (before, ip) in [(&b" "[..], from), (b" => ", to)] {
        out.push(before);
        match sample.frame_at(ip) {
            Some(frame) => write_frame(&frame, out),
            None => write!(out, "{ip:16x}"),
        }
    }
    Some(())
}

/// The data's address, and then the call chain, or else the function, or else the `bare_ip`.
fn addresses(sample: &mut SampleView<'_>, bare_ip: bool, out: &mut Buffer) {
    if let Some(addr) = sample.addr() {
        write!(out, " {addr:16x}");
    }
    if chain(sample, out) {
        out.push(b"\n");
    } else if let Some(frame) = sample.frame() {
        out.push(b" ");
        write_frame(&frame, out);
    } else if let Some(ip) = sample.ip().filter(|_| bare_ip) {
        write!(out, " {ip:16x}");
    }
}

pub fn side_band(item: &Item<'_>, out: &mut Buffer) {
    columns(item, out);
    side_band_body(item, out);
}

pub fn side_band_body(item: &Item<'_>, out: &mut Buffer) {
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
        Body::Other => {
            if let Some(error) = TraceError::of(&item.record) {
                write!(out, "itrace_error: reason={}", error.reason);
                error.ip.inspect(|ip| write!(out, " ip={ip:#x}"));
                out.push(b" ");
                escape::text(error.message.as_bytes(), out);
            }
        }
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
    right_aligned(item.machine.tasks.name(tid).unwrap_or(b"?"), COMM_WIDTH, out);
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

/// A line for each frame. False if it has no call chain.
pub fn chain(sample: &mut SampleView<'_>, out: &mut Buffer) -> bool {
    let is_cut = sample.source_chain(|frame| {
        out.push(b"\n\t");
        write_frame(frame, out);
    });
    if is_cut == Some(true) {
        write!(out, "\n\t{:16} {CUT_MARK}", "");
    }
    is_cut.is_some()
}

fn write_frame(frame: &Frame<'_>, out: &mut Buffer) {
    write!(out, "{:16x} ", frame.ip);
    match &frame.symbol {
        Some(symbol) => {
            escape::text(symbol.name.as_bytes(), out);
            if !frame.is_inlined {
                write!(out, "+{:#x}", symbol.offset);
            }
        }
        None => out.push(b"[unknown]"),
    }
    out.push(b" (");
    escape::text(
        if frame.is_inlined { b"inlined" } else { frame.dso.unwrap_or(b"[unknown]") },
        out,
    );
    out.push(b")");
    if let Some((file, line)) = frame.source {
        out.push(b" ");
        escape::text(file.as_bytes(), out);
        write!(out, ":{line}");
    }
}
