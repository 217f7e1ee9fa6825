use std::sync::Arc;

use super::open::{Identity, Moment, Open};
use super::*;
use crate::model::record::attr::{flag, sample};
use crate::model::record::{
    Attr, CommChange, Event, Header, Loss, LossReason, Origin, RecordWriter, SampleParts,
    TaskChange, kind,
};
use crate::model::span::{DURATION, Names, duration_field, is_span, partner};
use crate::model::tracepoint::{Field, Format, Shape, Target};
use crate::model::wire::until_nul;
use crate::query::{EventChoice, Selection};
use crate::stream::{Advance, Batch, Key, Replay, Stream};

const EVENTS: [(&str, &[&str]); 9] = [
    ("raw_syscalls:sys_enter", &["id", "arg"]),
    ("raw_syscalls:sys_exit", &["id", "ret"]),
    ("irq:softirq_entry", &["vec", "arg"]),
    ("irq:softirq_exit", &["vec", "ret"]),
    ("uprobe:/a:f", &["sp", "arg"]),
    ("uretprobe:/a:f", &["sp", "ret"]),
    ("sched:other", &["key", "arg"]),
    ("syscalls:sys_enter_open", &["__syscall_nr", "filename", "__filename_val"]),
    ("syscalls:sys_exit_open", &["__syscall_nr", "ret"]),
];
const SYSCALL: usize = 0;
const SOFTIRQ: usize = 2;
const CALL: usize = 4;
const OTHER: usize = 6;
const OPEN: usize = 7;
const MS: u64 = 1_000_000;

fn event(index: usize, more: u64) -> Arc<Event> {
    let (name, own) = EVENTS[index];
    let mut fields = vec![Field::new("unsigned short", "common_type", 0, 2, false, Shape::Scalar)];
    fields.extend(own.iter().zip((8..).step_by(8)).map(
        |(name, at)| match name.ends_with("_val") {
            true => Field::new("char", name, at, 4, false, Shape::Dynamic { relative: false }),
            false => Field::new("long", name, at, 8, true, Shape::Scalar),
        },
    ));
    let (system, short) = name.split_once(':').unwrap();
    let format = Format::made_up(system, short, index as u64, &fields, "\"\"", Target::HOST);
    let sample_type = sample::IP | sample::TID | sample::TIME | sample::CPU | sample::RAW | more;
    let attr = Attr { sample_type, flags: flag::SAMPLE_ID_ALL, ..Attr::default() };
    let mut event = Event::new(index, name.into(), attr);
    event.format = Some(Arc::new(format.unwrap()));
    Arc::new(event)
}

/// Writes records a millisecond apart, as one thread on one CPU until told otherwise.
struct Script {
    header: Arc<Header>,
    batch: Batch,
    origin: Origin,
}

impl Script {
    fn sampling(more: u64) -> Self {
        let events = (0..EVENTS.len()).map(|index| event(index, more)).collect();
        let origin = Origin { pid: 1, tid: 1, time: 0, cpu: 0, misc: 0 };
        Self {
            header: Arc::new(Header { events, ..Header::default() }),
            batch: Batch::default(),
            origin,
        }
    }

    fn new() -> Self {
        Self::sampling(0)
    }

    fn on(mut self, tid: u32, cpu: u32) -> Self {
        (self.origin.tid, self.origin.cpu) = (tid, cpu);
        self
    }

    fn write(mut self, event: usize, write: impl FnOnce(RecordWriter<'_>)) -> Self {
        self.origin.time += MS;
        self.batch.push_with(Key::new(self.origin.time, event), |out| {
            write(RecordWriter::new(out, &self.header.events[event], self.origin));
        });
        self
    }

    fn enter(self, event: usize, key: i64, value: i64) -> Self {
        let raw = [0, key, value].map(i64::to_le_bytes).concat();
        self.write(event, |out| out.sample(&SampleParts { raw: &raw, ..Default::default() }))
    }

    fn exit(self, event: usize, key: i64, value: i64) -> Self {
        self.enter(event + 1, key, value)
    }

    fn lost(self) -> Self {
        self.write(OTHER, |out| out.lost(Loss { count: Some(2), reason: LossReason::RingFull }))
    }

    fn stream(self, selection: &Selection) -> Stream {
        Stream::new(
            join(Box::new(Replay::new(self.header, self.batch)), &all_spans(), &Default::default())
                .unwrap(),
            selection,
        )
        .unwrap()
    }

    /// The `arg`, `ret` and milliseconds of each selected span.
    fn selected(self, selection: &Selection) -> Vec<[i64; 3]> {
        let (mut stream, mut spans) = (self.stream(selection), Vec::new());
        while stream.advance().unwrap() == Advance::Record {
            let Some(span) = stream.item().record.sample().filter(|it| is_span(it.event())) else {
                continue;
            };
            let format = span.event().format.as_ref().unwrap();
            let [arg, ret, duration] = ["arg", "ret", DURATION].map(|name| {
                format.field(name).unwrap().number(span.raw().unwrap(), format.target).unwrap()
            });
            spans.push([arg as i64, ret as i64, (duration / MS) as i64]);
        }
        spans
    }

    fn spans(self) -> Vec<[i64; 3]> {
        self.selected(&Selection::default())
    }
}

#[test]
fn names_lead_from_either_half_to_the_span_and_back() {
    for (enter, exit, span) in [
        ("syscalls:sys_enter_exit", "syscalls:sys_exit_exit", "syscalls:exit"),
        ("syscalls:sys_enter_read:u", "syscalls:sys_exit_read:u", "syscalls:read:u"),
        ("raw_syscalls:sys_enter", "raw_syscalls:sys_exit", "raw_syscalls:syscall"),
        (
            "irq:softirq_entry/max-stack=3/",
            "irq:softirq_exit/max-stack=3/",
            "irq:softirq/max-stack=3/",
        ),
        ("irq_vectors:reschedule_entry", "irq_vectors:reschedule_exit", "irq_vectors:reschedule"),
        ("uprobe:/a/b:f", "uretprobe:/a/b:f", "uspan:/a/b:f"),
        ("kprobe:vfs_read", "kretprobe:vfs_read", "kspan:vfs_read"),
    ] {
        assert_eq!((partner(enter).unwrap(), partner(exit).unwrap()), (exit.into(), enter.into()));
        assert_eq!(Names::of_half(exit).unwrap().span, span);
        assert_eq!(Names::of_span(span), Names::of_half(enter));
    }
    for other in ["irq:softirq_raise", "sched:sched_process_exit", "cycles", "syscalls:read"] {
        assert_eq!(partner(other), None);
    }
}

#[test]
fn a_syscall_follows_its_thread_and_only_its_own_exit_ends_it() {
    let script = Script::new().exit(SYSCALL, 0, 9).enter(SYSCALL, 0, 10);
    let script = script.on(2, 0).enter(SYSCALL, 0, 20).on(1, 1).exit(SYSCALL, 0, 11);
    // The child of a clone, a call that never returns, and an exit that comes too late for it.
    let script = script.enter(SYSCALL, 56, 12).on(3, 1).exit(SYSCALL, 56, 0);
    let script = script.on(1, 1).exit(SYSCALL, 56, 3).enter(SYSCALL, 15, 13).exit(SYSCALL, -1, 0);
    let script = script.exit(SYSCALL, 15, 0).on(2, 0).exit(SYSCALL, 0, 21);
    assert_eq!(script.spans(), [[10, 11, 2], [12, 3, 2], [20, 21, 8]]);
}

#[test]
fn a_reused_thread_id_and_an_exec_end_what_was_open() {
    let task = TaskChange { pid: 1, ppid: 0, tid: 1, ptid: 0, time: 0 };
    for change in [kind::EXIT, kind::FORK] {
        let script =
            Script::new().enter(SYSCALL, 56, 1).write(OTHER, |out| out.task(change, &task));
        assert!(script.exit(SYSCALL, 56, 0).spans().is_empty());
    }
    let exec = CommChange { pid: 1, tid: 1, name: b"new", exec: true };
    let script = Script::new().enter(CALL, 800, 1).enter(SYSCALL, 59, 2);
    let script = script.write(OTHER, |out| out.comm(&exec)).exit(SYSCALL, 59, 0).exit(CALL, 800, 3);
    assert_eq!(script.spans(), [[2, 0, 2]]);
}

#[test]
fn recursion_pairs_by_frame_even_after_a_longjmp() {
    let script = Script::new().enter(CALL, 900, 3).enter(CALL, 800, 2).enter(CALL, 700, 1);
    let script = script.exit(CALL, 700, 10).exit(CALL, 900, 30).exit(CALL, 800, 20);
    assert_eq!(script.spans(), [[1, 10, 1], [3, 30, 4]]);
}

#[test]
fn each_cpu_has_its_own_idle_thread() {
    let script = Script::new().on(0, 0).enter(SOFTIRQ, 3, 0).on(0, 1).enter(SOFTIRQ, 3, 1);
    let script = script.on(0, 0).exit(SOFTIRQ, 3, 10).on(0, 1).exit(SOFTIRQ, 3, 11);
    assert_eq!(script.spans(), [[0, 10, 2], [1, 11, 2]]);
}

#[test]
fn nothing_is_joined_across_a_gap_even_one_that_is_reported_later() {
    let call = |script: Script, n| script.enter(SYSCALL, 0, n).exit(SYSCALL, 0, n);
    let script = Script::new().enter(SYSCALL, 0, 1).lost().exit(SYSCALL, 0, 2);
    assert_eq!(call(script, 3).spans(), [[3, 3, 1]]);

    let script = call(call(Script::new(), 1), 2).enter(SYSCALL, 0, 3).on(1, 1).exit(SYSCALL, 0, 4);
    let script = script.enter(SOFTIRQ, 1, 5).exit(SOFTIRQ, 1, 5).on(2, 0).lost();
    assert_eq!(call(script, 6).spans(), [[1, 1, 1], [2, 2, 1], [5, 5, 1], [6, 6, 1]]);
}

#[test]
fn the_selection_sees_both_halves() {
    let script = || {
        let script = Script::new().enter(SYSCALL, 0, 1).exit(SYSCALL, 0, -1);
        let script = script.enter(SYSCALL, 0, 2).enter(SOFTIRQ, 0, 2).exit(SOFTIRQ, 0, -2);
        script.exit(SYSCALL, 0, -2).enter(SYSCALL, 0, 2).exit(SYSCALL, 0, 0)
    };
    let filter = Some("arg == 2 && ret < 0".into());
    let events = vec![EventChoice {
        patterns: vec!["raw_*:sys_exit".into()],
        filter,
        until: None,
        fetches: Default::default(),
    }];
    assert_eq!(script().selected(&Selection { events, ..Selection::default() }), [[2, -2, 3]]);
    let min_duration = Some(std::time::Duration::from_millis(3));
    assert_eq!(
        script().selected(&Selection { min_duration, ..Selection::default() }),
        [[2, -2, 3]]
    );
    let filter = Some("duration < 1.5ms".into());
    assert_eq!(script().selected(&Selection { filter, ..Selection::default() }).len(), 3);
}

#[test]
fn a_span_has_its_enters_strings_frames_and_stack_however_full_its_record() {
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let raw = [&words(&[0, 2, 0x7000])[..], &[28, 0, 5, 0], b"/etc\0"].concat();
    let (callchain, room) = (words(&[0x10, 0x20]), 0xfff8 - 120);
    let rest = [words(&[room]), vec![7; room as usize], words(&[room])].concat();
    let parts = SampleParts {
        ip: 0x10,
        callchain: &callchain,
        raw: &raw,
        rest: &rest,
        ..Default::default()
    };
    let script = Script::sampling(sample::CALLCHAIN | sample::STACK_USER);
    let script = script.write(OPEN, |out| out.sample(&parts));
    assert_eq!(script.batch.size(), 0xfff8);

    let mut stream = script.on(1, 5).exit(OPEN, 2, -2).stream(&Selection::default());
    assert_eq!(stream.advance().unwrap(), Advance::Record);
    let span = stream.item().record.sample().unwrap();
    assert_eq!(
        (span.event().name.as_str(), span.time(), span.cpu()),
        ("syscalls:open", Some(2 * MS), Some(5))
    );
    assert_eq!((span.ip(), span.callchain().unwrap().bytes()), (Some(0x10), &callchain[..]));
    assert!(span.rest().complete);
    assert!(span.rest().user_stack.unwrap() == vec![7; room as usize - 24]);

    let made_up = span.event().format.as_ref().unwrap();
    let format = Format::parse("syscalls", &made_up.text, Target::HOST).unwrap();
    assert_eq!(duration_field(&format).unwrap().offset, 40);
    assert_eq!(format.print_fmt, r#""ret=%lld duration=%llu", REC->ret, REC->duration"#);
    let string = format.field("__filename_val").unwrap().bytes(span.raw().unwrap(), format.target);
    assert_eq!(until_nul(string.unwrap()), b"/etc");
}

#[test]
fn annotated_halves_pass_and_are_selected_like_any_event() {
    let script = Script::new().exit(SYSCALL, 0, -1).enter(SYSCALL, 0, 1).exit(SYSCALL, 0, -2);
    let script = script.enter(SYSCALL, 0, 1).exit(SYSCALL, 0, 3);
    let source = annotate(Box::new(Replay::new(script.header, script.batch))).unwrap();
    let selection = Selection { filter: Some("ret < 0".into()), ..Selection::default() };
    let (mut stream, mut names) = (Stream::new(source, &selection).unwrap(), Vec::new());
    while stream.advance().unwrap() == Advance::Record {
        names.push(stream.item().record.event().name.replace("raw_syscalls:", ""));
    }
    assert_eq!(names, ["sys_exit", "syscall", "sys_exit"]);
}

#[test]
fn halves_that_are_alone_or_sampled_are_refused() {
    let refusal = |events| {
        let header = Arc::new(Header { events, ..Header::default() });
        join(Box::new(Replay::new(header, Batch::default())), &all_spans(), &Default::default())
            .err()
            .unwrap()
            .to_string()
    };
    assert!(refusal(vec![event(0, 0)]).contains("no such pair"));
    let mut exit = event(1, 0);
    Arc::make_mut(&mut exit).attr.sample_period = 10;
    assert!(refusal(vec![event(0, 0), exit]).contains("every sample of raw_syscalls:sys_exit"));
}

#[test]
fn enters_that_never_end_take_bounded_memory() {
    let rule = Names::of_half("kprobe:f").unwrap().rule;
    let identity = |n: u32| Identity { pid: n, tid: n, goroutine: 0, span: 0, rule, key: None };
    let at = |n: u32| Moment { time: n.into(), cpu: None };
    let mut open = Open::default();
    for n in 1..=3000 {
        open.enter(identity(n), at(n), 0, &[0; 30_000]);
    }
    assert!(open.size() <= 32 << 20);
    assert!(open.exit(identity(1), at(4000)).is_none());
    assert!(open.exit(identity(3000), at(4000)).is_some());
}

fn all_spans() -> crate::query::Selection {
    crate::query::Selection { spans: true, ..Default::default() }
}
