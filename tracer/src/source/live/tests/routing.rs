//! Which engine serves which event.

use std::sync::Arc;

use super::*;
use crate::model::record::Attr;
use crate::model::tracepoint::{Format, Target};
use crate::source::live::route::{self, Resources};

const PLENTY: Resources<'static> = Resources { no_bpf: None, cost: 1, spare: 1000 };
const NO_BPF: Resources<'static> = Resources { no_bpf: Some("it is forbidden"), ..PLENTY };

/// A sampling event, a tracepoint and the tracepoint of all system calls.
fn specs() -> Vec<EventSpec> {
    let attr = Attr { sample_period: 1, ..Attr::default() };
    let tracepoint = |system: &str, name: &str| {
        let text = format!(
            "name: {name}\nID: 1\nformat:\n\tfield:long id;\toffset:8;\tsize:8;\tsigned:1;\n\n\
             print fmt: \"%ld\", REC->id\n"
        );
        let format = Some(Arc::new(Format::parse(system, &text, Target::HOST).unwrap()));
        EventSpec { name: name.into(), attr: attr.clone(), format, ..EventSpec::default() }
    };
    let clock = EventSpec { name: "cpu-clock".into(), attr: attr.clone(), ..EventSpec::default() };
    vec![clock, tracepoint("irq", "softirq_entry"), tracepoint("raw_syscalls", "sys_enter")]
}

/// A letter for each event's engine, or the refusal.
fn engines(request: &Request, specs: &[EventSpec], resources: &Resources<'_>) -> String {
    let letter = |route: &Route| if route.engine() == Engine::Bpf { 'b' } else { 'p' };
    route::choose(request, specs, resources)
        .map_or_else(|error| error.to_string(), |routes| routes.iter().map(letter).collect())
}

fn selecting(change: impl FnOnce(&mut Selection)) -> Request {
    let mut request = Request::default();
    change(&mut request.selection);
    request
}

#[test]
fn auto_takes_ebpf_where_it_has_something_to_leave_out() {
    let chosen = |request| engines(&request, &specs(), &PLENTY);
    assert_eq!(chosen(Request::default()), "ppp");
    assert_eq!(chosen(selecting(|it| it.pids = vec![1])), "pbb");
    assert_eq!(chosen(selecting(|it| it.filter = Some("id == 1".into()))), "pbb");
    assert_eq!(chosen(selecting(|it| it.comms = vec![b"a".into()])), "bbb");
    assert_eq!(chosen(selecting(|it| it.spans = true)), "ppb");
    assert_eq!(chosen(Request { engine: None, ..of_process(1, true) }), "ppb");
}

#[test]
fn auto_takes_ebpf_when_descriptors_are_short_and_perf_when_it_must() {
    let request = selecting(|it| it.pids = vec![1]);
    assert_eq!(engines(&request, &specs(), &Resources { cost: 1001, ..PLENTY }), "bbb");
    assert_eq!(engines(&request, &specs(), &NO_BPF), "ppp");
}

#[test]
fn a_group_stays_on_one_engine() {
    let mut group = specs();
    (group[0].group_position, group[1].group_position) = (Some(0), Some(1));
    assert_eq!(engines(&selecting(|it| it.pids = vec![1]), &group, &PLENTY), "ppb");
}

#[test]
fn a_forced_engine_is_used_or_refused_with_the_reason() {
    let forced = |engine, request| Request { engine: Some(engine), ..request };
    let (bpf, by_user) =
        (forced(Engine::Bpf, Request::default()), selecting(|it| it.uids = vec![0]));
    assert_eq!(engines(&bpf, &specs(), &PLENTY), "bbb");
    assert!(engines(&bpf, &specs(), &NO_BPF).contains("it is forbidden"));
    assert!(
        engines(&by_user, &specs(), &NO_BPF).ends_with("--uid needs eBPF, and it is forbidden")
    );
    assert!(engines(&forced(Engine::Perf, by_user), &specs(), &PLENTY).contains("--engine perf"));

    let mut sampled = specs();
    sampled[1].attr.sample_period = 10;
    assert!(engines(&bpf, &sampled, &PLENTY).contains("takes no period"));
}
