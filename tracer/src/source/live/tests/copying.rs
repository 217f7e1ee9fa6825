//! From the rings to one stream.

use super::Seen::{Fork, Sample};
use super::*;
use crate::model::record::UNKNOWN;
use crate::sys::kernel;

#[test]
fn the_rings_are_merged_by_time() {
    let mut trace = Trace::new();
    // An interrupt's sample can get into a ring before the one that it interrupted.
    [10, 40, 30].into_iter().for_each(|time| trace.sample(0, time));
    [20, 50].into_iter().for_each(|time| trace.sample(1, time));
    trace.fork(1, 2, 25);
    assert_eq!(
        trace.read(),
        [Sample(10), Sample(20), Fork(25), Sample(30), Sample(40), Sample(50)]
    );
    assert_eq!(trace.drain.late(), 0);
}

#[test]
fn records_that_wrap_around_a_ring_are_whole() {
    let mut trace = Trace::new();
    // Records of 48 bytes meet the end of a ring at several of their words.
    for round in 0..page() / 64 {
        let times = round * 10 + 1..=round * 10 + 10;
        times.clone().for_each(|time| trace.sample(0, time));
        let read = trace.records(|record| (record.time(), record.sample().unwrap().ip()));
        assert_eq!(read, times.map(|time| (time, Some(!time))).collect::<Vec<_>>());
    }
}

#[test]
fn a_record_waits_while_an_older_one_may_come() {
    let mut trace = Trace::new();
    let soon = kernel::now() + 3_600_000_000_000;
    trace.sample(0, soon);
    assert_eq!(trace.read(), []);
    assert!(trace.drain.holds_records() && trace.drain.streamed() < soon);
    trace.sample(1, soon - 1);
    assert_eq!(trace.stop(), [Sample(soon - 1), Sample(soon)]);
    assert!(!trace.drain.holds_records());
}

#[test]
fn a_late_sample_is_given_and_counted() {
    let mut trace = Trace::new();
    trace.sample(0, 20);
    assert_eq!(trace.read(), [Sample(20)]);
    trace.sample(1, 10);
    assert_eq!((trace.read(), trace.drain.late()), (vec![Sample(10)], 1));
}

#[test]
fn records_carry_their_events_id_and_not_the_kernels() {
    let mut trace = Trace::new();
    trace.sample_of(FIRST, 7, 0, 1);
    trace.sample_of(SECOND, 8, 0, 2);
    trace.fork(1, 2, 3);
    let ids: Vec<_> = trace.drain.setup().plan.header.events.iter().map(|it| it.ids[0]).collect();
    assert_eq!(trace.records(|record| record.sample_id().id.unwrap()), [ids[0], ids[0], ids[1]]);
}

#[test]
fn tasks_outside_our_pid_namespace_have_samples_but_no_ids() {
    let request = of_process(std::process::id(), false);
    let mut trace = Trace::with(request, |setup| setup.targets.nested = true);
    trace.sample_of(FIRST, 0, 0, 1);
    trace.exec(0, 0, 2);
    trace.sample_of(FIRST, 7, 0, 3);
    let task = |record: Record<'_>| (record.time(), record.task().0.unwrap_or(UNKNOWN));
    assert_eq!(trace.records(task), [(1, UNKNOWN), (3, 7)]);
}

#[test]
fn a_thread_that_has_an_event_twice_gives_each_sample_once() {
    let request = of_process(std::process::id(), false);
    let mut trace = Trace::with(request, |setup| setup.natives.may_repeat = true);
    for time in [10, 20, 30] {
        trace.sample_of(FIRST, 7, 0, time);
        trace.sample_of(SECOND, 7, 0, time + 1);
    }
    assert_eq!(trace.read(), [Sample(10), Sample(20), Sample(30)]);
}

#[test]
fn other_threads_and_a_thread_that_took_an_id_by_exec_are_no_repeats() {
    let mut trace = Trace::with(of_process(std::process::id(), false), |setup| {
        setup.natives.may_repeat = true;
        setup.natives.first_threads.insert(7);
    });
    for (id, tid, time) in [(FIRST, 8, 1), (SECOND, 9, 2), (FIRST, 7, 3), (SECOND, 7, 4)] {
        trace.sample_of(id, tid, 0, time);
    }
    assert_eq!(trace.read(), [1, 2, 3, 4].map(Sample));
}
