//! A `--where`, then a NUL, then a record to try it on. The text is tried as a `--time` too.
#![no_main]

use std::sync::{Arc, LazyLock};

use ptrace_live::internal::model::record::{Attr, Event, Header, attr};
use ptrace_live::internal::model::tracepoint::{Format, Target};
use ptrace_live::internal::query::time::TimeSpec;
use ptrace_live::internal::query::{EventRule, Selection};

const FORMAT: &str = r#"name: tick
ID: 1
format:
	field:unsigned short common_type;	offset:0;	size:2;	signed:0;
	field:int common_pid;	offset:4;	size:4;	signed:1;

	field:int fd;	offset:8;	size:4;	signed:1;
	field:u8 state;	offset:12;	size:1;	signed:0;
	field:unsigned long flags;	offset:16;	size:8;	signed:0;
	field:char name[8];	offset:24;	size:8;	signed:1;
	field:__data_loc char[] path;	offset:32;	size:4;	signed:1;
	field:__rel_loc char[] tail;	offset:36;	size:4;	signed:1;
	field:long args[2];	offset:40;	size:16;	signed:1;

print fmt: "state=%s flags=%s", __print_symbolic(REC->state, { 0, "IDLE" }, { 1, "BUSY" }), __print_flags(REC->flags, "|", { 1, "READ" }, { 2, "WRITE" })
"#;

static HEADER: LazyLock<Header> = LazyLock::new(|| {
    let attr = Attr {
        kind: attr::kind::TRACEPOINT,
        sample_type: attr::sample::TID | attr::sample::CPU | attr::sample::RAW,
        ..Attr::default()
    };
    let mut event = Event::new(0, "demo:tick".into(), attr);
    event.format = Some(Format::parse("demo", FORMAT, Target::HOST).unwrap().into());
    Header { events: vec![Arc::new(event)], ..Header::default() }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, raw) = ptrace_live_fuzz::split(input);
    if let Ok(time) = text.parse::<TimeSpec>() {
        time.ranges((raw.len() as u64, u64::MAX));
    }
    let selection = Selection { filter: Some(text), ..Selection::default() };
    for rule in EventRule::for_each(&selection, &HEADER).unwrap_or_default() {
        if let EventRule::Filter(program) = rule {
            program.judge(raw, Some(1), || Some(b"worker"));
        }
    }
});
