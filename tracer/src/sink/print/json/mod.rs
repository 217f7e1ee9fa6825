//! JSON lines. What all samples of an event or of a task have in common is rendered once.

mod decoded;
mod extras;
mod fields;
mod frames;
mod group;
mod object;

use decoded::DecodedStrings;
use fields::Fields;
use frames::Frames;
pub use group::report;
use object::{Members, Originals};

use super::buffer::Buffer;
use super::line::Line;
use super::notice::{Ending, Notice};
use crate::model::itrace::TraceError;
use crate::model::record::{Body, Event, LossReason, UNKNOWN};
use crate::model::span;
use crate::model::tracepoint::signature::{signal_code, signal_name};
use crate::resolve::SampleView;
use crate::resolve::memo::Memo;
use crate::stream::Item;

#[derive(Default)]
pub struct Json {
    /// By event, made when its first sample comes.
    templates: Vec<Option<Box<EventTemplate>>>,
    tasks: Memo<Members>,
    frames: Frames,
    originals: Originals,
}

struct EventTemplate {
    /// From the opening brace to the event's name.
    head: Buffer,
    is_span: bool,
    tracepoint: Option<(Fields, DecodedStrings)>,
    has_extras: bool,
    /// The last `ip` and period, with their text. A tracepoint's seldom change.
    ip_and_period: ((Option<u64>, Option<u64>), Buffer),
}

impl EventTemplate {
    #[cold]
    fn new(event: &Event) -> Box<Self> {
        let (mut head, is_span) = (Buffer::default(), span::is_span(event));
        write!(head, "{{\"type\":\"{}\"", if is_span { "span" } else { "sample" });
        head.string("event", Some(event.name.as_bytes()));
        if span::is_unfinished(event) {
            head.flag("unfinished", true);
        }
        let tracepoint = event.format.as_ref().map(|it| (Fields::new(it), DecodedStrings::new(it)));
        let has_extras = crate::resolve::extras::sampled(event) != 0;
        Box::new(Self { head, is_span, tracepoint, has_extras, ip_and_period: Default::default() })
    }
}

impl Json {
    #[inline]
    pub fn sample(&mut self, sample: &mut SampleView<'_>, item: &Item<'_>, out: &mut Buffer) {
        let event = sample.event();
        if self.templates.len() <= event.index {
            self.templates.resize_with(event.index + 1, || None);
        }
        let template = self.templates[event.index].get_or_insert_with(|| EventTemplate::new(event));
        let (pid, tid) = (sample.pid(), sample.tid());
        let key = u64::from(pid.unwrap_or(UNKNOWN)) << 32 | u64::from(tid.unwrap_or(UNKNOWN));
        let task = self.tasks.get(key, sample.epochs().0, |task| {
            task.clear();
            write_task(item, pid, tid, &mut task.text, &mut task.originals);
        });
        self.originals.extend(&task.originals);

        out.append(&template.head);
        let mut pen = out.pen::<64>();
        if let Some(time) = sample.time() {
            pen.push(b",\"time\":");
            pen.unsigned(time);
        }
        if let Some(cpu) = sample.cpu() {
            pen.push(b",\"cpu\":");
            pen.unsigned(cpu.into());
        }
        drop(pen);
        out.append(&task.text);
        let (both @ (ip, period), (last, text)) =
            ((sample.ip(), sample.period()), &mut template.ip_and_period);
        if both != *last {
            *last = both;
            text.truncate(0);
            text.address("ip", ip);
            text.number("period", period);
        }
        out.append(text);

        if let (Some((fields, decoded)), Some((format, raw))) =
            (&mut template.tracepoint, sample.tracepoint())
        {
            if template.is_span
                && let Some((start, duration)) = sample.span()
            {
                out.number("start", start);
                out.number("duration", Some(duration));
            }
            fields.write(raw, out, &mut self.originals);
            decoded.write((format, raw), sample, out, &mut self.originals);
        }
        if template.has_extras {
            sample.extras(&item.header.events, out);
        }
        if sample.symbolizes() {
            self.frames.write(sample, out, &mut self.originals);
        }
        self.originals.end_line(out);
    }

    pub fn notice(&mut self, notice: Notice, item: &Item<'_>, out: &mut Buffer) {
        let (record, (pid, tid)) = (&item.record, item.record.task());
        write!(
            out,
            "{{\"type\":\"{}\"",
            if matches!(notice, Notice::Exit(_)) { "exit" } else { "signal" }
        );
        out.number("time", Some(record.time()).filter(|&time| time != 0));
        out.number("cpu", record.sample_id().cpu);
        write_task(item, pid, tid, out, &mut self.originals);
        match notice {
            Notice::Signal(number, code) => {
                out.string("name", Some(signal_name(number).as_bytes()));
                out.string(
                    "code",
                    code.map(|code| signal_code(number, code)).as_deref().map(str::as_bytes),
                );
            }
            Notice::Exit(Ending::Status(status)) => out.number("status", Some(status)),
            Notice::Exit(Ending::Signal { number, dumped }) => {
                out.string("signal", Some(signal_name(number).as_bytes()));
                out.flag("core_dumped", dumped);
            }
            Notice::Exit(Ending::Unknown) => {}
        }
        self.originals.end_line(out);
    }

    pub fn side_band(&mut self, item: &Item<'_>, out: &mut Buffer) {
        let record = &item.record;
        let begin = |kind: &str, own_time: u64, out: &mut Buffer| {
            write!(out, "{{\"type\":\"{kind}\"");
            out.number("time", [record.time(), own_time].into_iter().find(|&time| time != 0));
            out.number("cpu", record.sample_id().cpu);
        };
        let id = |id: u32| (id != UNKNOWN).then_some(id);
        let (pid, tid) = record.task();
        let (pid, tid) = (pid.and_then(id), tid.and_then(id));
        match record.body() {
            Body::Lost(loss) => {
                begin("lost", 0, out);
                if loss.reason == LossReason::Detached {
                    write_task(item, pid, tid, out, &mut self.originals);
                }
                out.number("count", loss.count);
                write!(out, ",\"reason\":\"{}\"", loss.reason.name());
            }
            Body::Switch(switch) => {
                begin("switch", 0, out);
                write_task(item, pid, tid, out, &mut self.originals);
                out.flag("out", switch.out);
                out.flag("preempted", switch.preempted);
                if let Some((pid, tid)) = switch.other {
                    out.number(if switch.out { "next_pid" } else { "prev_pid" }, id(pid));
                    out.number(if switch.out { "next_tid" } else { "prev_tid" }, id(tid));
                }
            }
            body @ (Body::Fork(task) | Body::Exit(task)) => {
                begin(if matches!(body, Body::Fork(_)) { "fork" } else { "exit" }, task.time, out);
                write_task(item, pid, tid, out, &mut self.originals);
                out.number("ppid", id(task.ppid));
                out.number("ptid", id(task.ptid));
            }
            Body::Comm(comm) => {
                begin("comm", 0, out);
                write_task(item, pid, tid, out, &mut self.originals);
                out.flag("exec", comm.exec);
            }
            Body::Other => {
                let Some(error) = TraceError::of(record) else { return };
                begin("itrace_error", 0, out);
                write_task(item, pid, tid, out, &mut self.originals);
                out.address("ip", error.ip);
                out.string("reason", Some(error.reason.as_bytes()));
                out.string("message", Some(error.message.as_bytes()));
            }
            Body::Sample(_) | Body::Mmap(_) => return,
        }
        self.originals.end_line(out);
    }
}

pub fn line(line: &Line, out: &mut Buffer) {
    out.push(&serde_json::to_vec(&line.0).unwrap_or_default());
    out.push(b"\n");
}

fn write_task(
    item: &Item<'_>,
    pid: Option<u32>,
    tid: Option<u32>,
    out: &mut Buffer,
    originals: &mut Originals,
) {
    out.number("pid", pid);
    out.number("tid", tid);
    if let Some(comm) = item.machine.tasks.name(tid) {
        out.key("comm");
        originals.string("comm", comm, out);
    }
}
