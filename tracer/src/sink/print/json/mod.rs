//! JSON lines. What all samples of an event or of a task have in common is rendered once.

mod decoded;
mod extras;
mod fields;
mod frames;
mod itrace;
mod object;

use std::sync::Arc;

use decoded::Strings;
use fields::Fields;
use frames::Frames;
use object::{Members, Originals};

use super::buffer::Buffer;
use super::escape;
use super::line::Line;
use crate::model::itrace::TraceError;
use crate::model::record::{Body, Event, LossReason, Sample, UNKNOWN};
use crate::model::span;
use crate::model::tracepoint::{Field, Format};
use crate::resolve::Resolver;
use crate::resolve::memo::Memo;
use crate::stream::Item;
use crate::stream::machine::Comm;

#[derive(Default)]
pub struct Json {
    /// By event, made when its first sample comes.
    plans: Vec<Option<Box<EventTemplate>>>,
    tasks: Memo<Members>,
    frames: Frames,
    originals: Originals,
}

struct EventTemplate {
    /// From the opening brace to the event's name.
    head: Buffer,
    trace: Option<Trace>,
    /// The `sample_type` bits of what is shown besides the usual.
    extras: u64,
    /// The last `ip` and period, with their text. A tracepoint's seldom change.
    place: ((Option<u64>, Option<u64>), Buffer),
}

/// For what comes from a sample's raw data.
struct Trace {
    format: Arc<Format>,
    /// Only spans have one.
    duration: Option<Field>,
    fields: Fields,
    strings: Strings,
}

impl EventTemplate {
    #[cold]
    fn new(event: &Event) -> Box<Self> {
        let trace = event.format.as_ref().map(|format| {
            let duration = span::duration_field(format);
            let (fields, strings) = (Fields::new(format, duration), Strings::new(format));
            Trace { format: Arc::clone(format), duration: duration.cloned(), fields, strings }
        });
        let mut head = Buffer::default();
        write!(
            head,
            "{{\"type\":\"{}\",\"event\":",
            if span::is_span(event) { "span" } else { "sample" }
        );
        escape::json(event.name.as_bytes(), &mut head);
        Box::new(Self { head, trace, extras: extras::shown(event), place: Default::default() })
    }
}

impl Json {
    #[inline]
    pub fn sample(
        &mut self,
        sample: &Sample<'_>,
        item: &Item<'_>,
        resolver: &mut Resolver,
        out: &mut Buffer,
    ) {
        let event = sample.event();
        if self.plans.len() <= event.index {
            self.plans.resize_with(event.index + 1, || None);
        }
        let plan = self.plans[event.index].get_or_insert_with(|| EventTemplate::new(event));
        let (pid, tid) = (sample.pid(), sample.tid());
        let key = u64::from(pid.unwrap_or(UNKNOWN)) << 32 | u64::from(tid.unwrap_or(UNKNOWN));
        let task = self.tasks.get(key, resolver.epoch, |task| {
            task.clear();
            write_task(item, pid, tid, &mut task.text, &mut task.originals);
        });
        self.originals.extend(&task.originals);

        out.append(&plan.head);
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
        let (place @ (ip, period), (last, text)) =
            ((sample.ip(), sample.period()), &mut plan.place);
        if place != *last {
            *last = place;
            text.truncate(0);
            text.address("ip", ip);
            text.number("period", period);
        }
        out.append(text);

        if let (Some(trace), Some(raw)) = (&mut plan.trace, sample.raw()) {
            let Trace { format, duration, fields, strings } = trace;
            if let Some(duration) =
                duration.as_ref().and_then(|field| field.number(raw, format.target))
            {
                out.number("start", sample.time().and_then(|end| end.checked_sub(duration)));
                out.number("duration", Some(duration));
            }
            fields.write(raw, out, &mut self.originals);
            let by_task = strings.needs_task_arch;
            let arch =
                if by_task { resolver.task_arch(sample, item.machine) } else { resolver.arch };
            strings.write(format, raw, arch, resolver, out, &mut self.originals);
        }
        if plan.extras != 0 {
            extras::write(plan.extras, sample, item.header, out);
            itrace::sample(sample, item, resolver, out);
        }
        if resolver.symbolizes {
            self.frames.write(sample, item, resolver, out, &mut self.originals);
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
                itrace::error(&error, out);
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
    if let Some(comm) = tid.and_then(|tid| item.machine.tasks.comm(tid)).map(Comm::bytes) {
        out.key("comm");
        originals.string("comm", comm, out);
    }
}
