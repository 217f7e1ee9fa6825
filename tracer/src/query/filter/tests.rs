use std::sync::Arc;

use proptest::prelude::*;

use super::{Comparison, Next, Program, Test};
use crate::model::record::attr::{kind, software};
use crate::model::record::{Attr, Event, Header};
use crate::model::tracepoint::{Field, Format, Shape, Target};
use crate::query::{EventChoice, EventRule, Selection};

fn tracepoint(name: &str, fields: &[Field], print_fmt: &str) -> Event {
    let (system, short) = name.split_once(':').unwrap();
    let format = Format::made_up(system, short, 1, fields, print_fmt, Target::HOST).unwrap();
    let mut event = Event::new(0, name.into(), Attr::default());
    event.format = Some(Arc::new(format));
    event
}

fn scalar(c_type: &str, name: &str, offset: usize, size: usize, signed: bool) -> Field {
    Field::new(c_type, name, offset, size, signed, Shape::Scalar)
}

/// Each of the tracepoints reads its fields from [`RAW`].
fn header() -> Header {
    let numbers = [
        scalar("int", "small", 0, 4, true),
        scalar("unsigned int", "vec", 8, 4, false),
        scalar("u8", "byte", 0, 1, false),
        scalar("unsigned long", "flags", 8, 8, false),
        Field::new("char", "name", 28, 8, false, Shape::Array),
    ];
    let print_fmt = r#""%s %s", __print_symbolic(REC->vec, {1, "TIMER"}, {2, "NET_TX"}, {3, "NET_RX"}), __print_flags(REC->flags, "|", {1, "A"}, {2, "B"}, {4, "C"})"#;
    let open = [
        scalar("int", "dfd", 0, 8, false),
        scalar("const char *", "filename", 16, 8, false),
        Field::new("char", "__filename_val", 24, 4, false, Shape::Dynamic { relative: false }),
    ];
    let exit = [
        scalar("long", "id", 8, 8, true),
        scalar("long", "ret", 16, 8, true),
        Field::new("unsigned long", "args", 0, 24, false, Shape::Array),
    ];
    let software = |name: &str, config| {
        Event::new(0, name.into(), Attr { kind: kind::SOFTWARE, config, ..Attr::default() })
    };
    let events = [
        tracepoint("test:numbers", &numbers, print_fmt),
        tracepoint("syscalls:sys_enter_openat", &open, "\"\""),
        tracepoint("raw_syscalls:sys_exit", &exit, "\"\""),
        software("cpu-clock:u", software::CPU_CLOCK),
        software("cpu/event=1,umask=2/pp", software::CPU_CLOCK),
        software("dummy:HG", software::DUMMY),
    ];
    let mut header = Header { events: events.map(Arc::new).into(), ..Header::default() };
    header.host.arch = Some("x86_64".into());
    header
}

/// -100 in a slot that was not widened by its sign, 3, -2, and a string.
const RAW: &[u8] =
    b"\x9c\xff\xff\xff\0\0\0\0\x03\0\0\0\0\0\0\0\xfe\xff\xff\xff\xff\xff\xff\xff\x1c\0\x07\0/etc/x\0?";

fn choose(
    choices: &[(&str, Option<&str>)],
    filter: Option<&str>,
) -> anyhow::Result<Vec<EventRule>> {
    let choice = |&(pattern, filter): &(&str, Option<&str>)| EventChoice {
        fetches: Default::default(),
        patterns: vec![pattern.into()],
        filter: filter.map(Into::into),
        until: None,
    };
    let (events, filter) = (choices.iter().map(choice).collect(), filter.map(Into::into));
    EventRule::for_each(&Selection { events, filter, ..Selection::default() }, &header())
}

/// The places of the events whose sample is kept.
fn kept(rules: Vec<EventRule>) -> Vec<usize> {
    let keeps = |rule: &EventRule| match rule {
        EventRule::Filter(program) => program.judge(RAW, Some(5), || Some(b"bash")).keeps,
        _ => *rule == EventRule::Keep,
    };
    (0..rules.len()).filter(|&at| keeps(&rules[at])).collect()
}

fn holds(filter: &str) -> bool {
    !kept(choose(&[], Some(filter)).unwrap()).is_empty()
}

fn assert_all(expected: bool, filters: &[&str]) {
    for filter in filters {
        assert_eq!(holds(filter), expected, "{filter}");
    }
}

fn refusal(filter: &str) -> String {
    choose(&[], Some(filter)).unwrap_err().to_string()
}

#[test]
fn numbers_are_compared_in_their_fields_type() {
    assert_all(true, &["small == -100", "small<0&&vec>=3", "small == 0xffffff9c", "byte == -100"]);
    assert_all(true, &["byte > 0177", "vec & 2", "vec != -1", "dfd == -100", "dfd < 0"]);
    assert_all(true, &["args[1] == 3", "args[2] > 0x7fffffffffffffff", "filename != 0"]);
    assert_all(false, &["small > -100", "vec & 4", "byte < 0x80", "vec <= 2", "ret >= 0"]);
}

#[test]
fn texts_are_exact_or_globs() {
    assert_all(true, &["name == '/etc/x'", "name == /etc/x", "name ~ \"/e[r-t]c/?\"", "name ~ *x"]);
    assert_all(true, &["name ~ '!/usr*'", "filename ~ \"/etc/*\"", "filename.ustring == /etc/x"]);
    assert_all(false, &["name == '/etc/*'", "name ~ '/etc'", "name ~ '!*'", "name == '!a'"]);
}

#[test]
fn every_event_has_a_task_and_a_cpu() {
    assert_eq!(kept(choose(&[], Some("COMM ~ ba* && common_cpu == 5")).unwrap()), [0, 1, 2, 3, 4]);
    assert_all(true, &["comm != sh", "CPU & CPUS{1,3-6}", "cpu == CPUS{5}", "cpu != CPUS{4-5}"]);
    assert_all(false, &["cpu & CPUS{0-4,6}", "cpu == CPUS{4-5}"]);
}

#[test]
fn values_and_flags_go_by_their_decoded_names() {
    assert_all(
        true,
        &["vec == NET_RX", "vec == 'NET_RX'", "vec ~ NET_*", "vec > TIMER", "flags & B"],
    );
    assert_all(true, &["flags & C|A", "flags == (A | B) && flags & A||vec == TIMER"]);
    assert_all(false, &["vec == NET_TX", "vec ~ '!NET_?X'", "flags & C", "flags == A"]);
    assert!(refusal("vec == net_rx").contains("TIMER, NET_TX, NET_RX); did you mean NET_RX"));
    assert!(refusal("flags ~ A").contains("test them with &"));
}

#[test]
fn syscalls_and_errors_go_by_name() {
    assert_all(true, &["id == close", "syscall == close", "syscall ~ 'clo*'", "syscall == openat"]);
    assert_all(true, &["ret == ENOENT", "ret == -ENOENT", "errno == ENOENT", "errno == 2"]);
    assert_all(true, &["small == -ENETDOWN"]);
    assert_all(false, &["id == read", "syscall == read", "errno == EPERM"]);
}

#[test]
fn an_error_gets_a_caret_and_the_fields() {
    let report = choose(&[("test:*", Some("vec == 1 && smal < 0"))], None).unwrap_err().to_string();
    let expected = "bad filter: there is no field smal; did you mean small?\n  \
                    vec == 1 && smal < 0\n              ^\n\
                    fields of test:numbers: small, vec, byte, flags, name";
    assert_eq!(report, expected);
    let both = "^\nfields of syscalls:sys_enter_openat: dfd, filename\n\
                fields of raw_syscalls:sys_exit: id, ret, args";
    assert!(refusal("dfd == 1 && ret < 0").ends_with(both));
    for (filter, cause, column) in [
        ("", "expected the name of a field", 0),
        ("vec = 1", "expected ==", 4),
        ("vec && id", "expected ==", 4),
        ("vec ==", "expected a number", 6),
        ("vec == 1 and id == 2", "expected && or ||", 9),
        ("!(vec == 1", "never closed", 1),
        ("vec == 1)", "never opened", 8),
        ("name == 'é' || name == 'x", "closing ' is missing", 23),
        ("name < 3", "is text", 5),
        ("small ~ 3", "is a number", 6),
        ("small == 08", "whole number", 9),
        ("small == 18446744073709551616", "whole number", 9),
        ("byte == 0x19c", "has 8 bits", 8),
        ("small > -2147483649", "has 32 bits", 8),
        ("vec > -1", "unsigned", 6),
        ("args == 1", "is a list", 5),
        ("args[3] == 1", "has 3 elements", 8),
        ("id == opnat", "did you mean openat", 6),
        ("dfd == 1 && ret < 0", "no one event has all", 12),
    ] {
        let report = refusal(filter);
        let caret = report.lines().nth(2).unwrap().find('^');
        assert!(report.contains(cause) && caret == Some(column + 2), "{report}");
    }
}

#[test]
fn limits_are_stated() {
    let many = |count| vec!["vec == 3"; count].join(" && ");
    let nested = |depth| format!("{}vec == 3{}", "(".repeat(depth), ")".repeat(depth));
    let long = |size| format!("name != '{}'", "x".repeat(size));
    assert_all(true, &[&many(64), &nested(32), &long(255)]);
    assert!(refusal(&many(65)).contains("limit of 64 comparisons"));
    assert!(refusal(&nested(33)).contains("limit of 32"));
    assert!(refusal(&long(256)).contains("limit of 255 bytes"));
    assert!(refusal(&"!".repeat(1 << 20)).contains("limit of 4096 bytes"));
    let together = choose(&[("test:*", Some(&many(40)))], Some(&many(40))).unwrap_err();
    assert!(together.to_string().contains("80 comparisons, and the limit is 64"));
}

#[test]
fn patterns_name_events_with_or_without_their_modifiers() {
    let named = |pattern| kept(choose(&[(pattern, None)], None).unwrap());
    assert_eq!(named("*"), [0, 1, 2, 3, 4]);
    assert_eq!(named("*syscalls:*,cpu-clock"), [1, 2, 3]);
    assert_eq!(named("{cpu-clock:u,test:numbers}"), [0, 3]);
    assert_eq!(named("cpu/event=1,umask=2/pp"), [4]);
    assert_eq!(named("test:numbers,cpu/event=1,umask=2/"), [0, 4]);
    for pattern in ["dummy", "cpu-clock:k", "test:numbers,nothing", "test", ""] {
        let report = choose(&[(pattern, None)], None).unwrap_err().to_string();
        assert!(
            report.contains("\n  raw_syscalls:sys_exit\n") && !report.contains("HG"),
            "{report}"
        );
    }
}

#[test]
fn filters_of_one_event_are_alternatives_and_the_common_one_binds_all() {
    let choices = [("test:*", Some("vec == 9")), ("*", Some("small < 0")), ("cpu-clock", None)];
    assert_eq!(kept(choose(&choices, None).unwrap()), [0, 3]);
    assert_eq!(kept(choose(&choices, Some("vec == 3")).unwrap()), [0]);
    assert_eq!(kept(choose(&choices[..1], Some("vec == 3")).unwrap()), [0; 0]);
    assert!(choose(&choices, Some("ret < 0")).is_err());
}

/// A filter, and whether it holds.
fn logic() -> impl Strategy<Value = (String, bool)> {
    let leaves = [
        ("dfd < 0", true),
        ("dfd > 0", false),
        ("syscall == openat", true),
        ("syscall == x", false),
    ];
    let leaf = prop::sample::select(leaves.to_vec()).prop_map(|(text, holds)| (text.into(), holds));
    leaf.prop_recursive(3, 24, 3, |inner| {
        let inner = || inner.clone();
        prop_oneof![
            inner().prop_map(|(a, holds)| (format!("!{a}"), !holds)),
            [inner(), inner(), inner()]
                .prop_map(|[(a, x), (b, y), (c, z)]| (format!("({a} || {b} && {c})"), x || y && z)),
            [inner(), inner(), inner()]
                .prop_map(|[(a, x), (b, y), (c, z)]| (format!("({a} && {b} || {c})"), x && y || z)),
        ]
    })
}

proptest! {
    #[test]
    fn steps_follow_the_logic_and_only_jump_forwards((filter, expected) in logic()) {
        let rules = choose(&[("syscalls:*", Some(&filter))], None).unwrap();
        if let EventRule::Filter(program) = &rules[1] {
            for (at, step) in program.steps.iter().enumerate() {
                for next in [step.on_true, step.on_false] {
                    if let Next::Step(next) = next {
                        prop_assert!((at + 1..program.steps.len()).contains(&next.into()));
                    }
                }
            }
        }
        prop_assert_eq!(kept(rules) == [1], expected);
    }

    #[test]
    fn a_partial_filter_keeps_all_that_the_whole_keeps((filter, _) in logic(), known: [bool; 2]) {
        let rules = choose(&[("syscalls:*", Some(&filter))], None).unwrap();
        let EventRule::Filter(whole) = &rules[1] else { return Ok(()) };
        let is_known = |test: &Test| {
            known[usize::from(matches!(test, Test::Number { comparison: Comparison::Less, .. }))]
        };
        let partial = whole.partial(is_known);
        prop_assert!(partial.iter().flat_map(Program::tests).all(is_known));
        for dfd in [-1_i64, 0, 1] {
            let keeps = |it: &Program| it.judge(&dfd.to_le_bytes(), None, || None).keeps;
            let (all, part) = (keeps(whole), partial.as_ref().is_none_or(keeps));
            prop_assert!(part == all || part && known != [true; 2]);
        }
    }

    #[test]
    fn no_text_panics(filter in r#"(vec|name|args|errno|CPUS\{|[-!()\[\]{}&|=<>~'" 0x9é.])*"#) {
        let _ = choose(&[], Some(&filter));
    }
}
