//! Which tasks are followed, and which were detached.

use super::Seen::{Detached, Exec, Exit, Fork, Lost, Map};
use super::*;

/// Above the highest pid that a kernel gives.
const CHILD: u32 = 5_000_001;
const GRANDCHILD: u32 = 5_000_002;
const STRANGER: u32 = 5_000_003;

#[test]
fn an_exit_between_an_exec_and_its_first_map_is_a_detachment() {
    let (mut trace, pid) = (Trace::new(), std::process::id());
    trace.exec(pid, 1, 10);
    trace.exit(pid, 0, 11);
    assert_eq!(trace.read(), [Exec(10), Detached(11, pid)]);
}

#[test]
fn an_exit_after_a_map_on_any_cpu_is_a_death() {
    let pid = std::process::id();
    for maps in [false, true] {
        let mut trace = Trace::with(Request { maps, ..of_process(pid, false) }, |_| {});
        trace.exec(pid, 0, 10);
        trace.exit(pid, 0, 12);
        trace.map(pid, 1, 11);
        let expected = [Some(Exec(10)), maps.then_some(Map(11)), Some(Exit(12))];
        assert_eq!(trace.read(), expected.into_iter().flatten().collect::<Vec<_>>());
    }
}

#[test]
fn no_detachment_is_claimed_where_the_map_may_have_been_lost() {
    let (mut trace, pid) = (Trace::new(), std::process::id());
    trace.exec(pid, 0, 10);
    trace.exit(pid, 0, 12);
    trace.lost(TASKS, 1, 20, 1);
    trace.exec(STRANGER, 1, 20);
    assert_eq!(
        trace.read(),
        [Lost(0, LossReason::SideBand, Some(1)), Exec(10), Exit(12), Exec(20)]
    );
}

#[test]
fn only_a_selected_task_with_events_of_its_own_loses_by_it() {
    let pid = std::process::id();
    let detached = |follow, reach| {
        let mut trace = Trace::with(of_process(pid, follow), |setup| setup.groups[0].reach = reach);
        trace.fork(pid, CHILD, 1);
        for (task, time) in [(CHILD, 10), (STRANGER, 20)] {
            trace.exec(task, 0, time);
            trace.exit(task, 0, time + 1);
        }
        trace.read()
    };
    assert_eq!(detached(true, Reach::Threads), [Fork(1), Exec(10), Detached(11, CHILD), Exec(20)]);
    assert_eq!(detached(false, Reach::Threads), [Fork(1), Exec(10), Exec(20)]);
    assert_eq!(detached(true, Reach::Cpus), [Fork(1), Exec(10), Exec(20)]);
}

#[test]
fn a_thread_that_takes_a_selected_id_by_exec_has_no_events() {
    let pid = std::process::id();
    let selection = Selection { tids: vec![pid], ..Selection::default() };
    let mut trace = Trace::with(request(selection), |_| {});
    trace.exit(pid, 0, 10);
    trace.exec(pid, 1, 11);
    assert_eq!(trace.read(), [Exit(10), Exec(11), Detached(11, pid)]);
}

#[test]
fn descendants_join_until_a_stranger_takes_their_pid() {
    let pid = std::process::id();
    let mut trace = Trace::with(of_process(pid, true), |_| {});
    let members = |trace: &mut Trace| {
        trace.read();
        [pid, CHILD, GRANDCHILD, STRANGER].map(|pid| trace.drain.family().holds(pid, pid))
    };
    trace.fork(pid, CHILD, 1);
    trace.fork(CHILD, GRANDCHILD, 2);
    trace.fork(1, STRANGER, 3);
    assert_eq!(members(&mut trace), [true, true, true, false]);
    trace.fork(STRANGER, CHILD, 4);
    assert_eq!(members(&mut trace), [true, false, true, false]);
}

#[test]
fn after_lost_forks_a_sample_shows_that_its_task_is_followed() {
    let mut trace = Trace::with(of_process(std::process::id(), true), |_| {});
    trace.drain.family().lost_forks = true;
    trace.sample_of(FIRST, CHILD, 0, 1);
    trace.read();
    assert!(trace.drain.family().holds(CHILD, CHILD));

    trace.drain.family().recover(Some(vec![GRANDCHILD]));
    let family = trace.drain.family();
    assert!(family.holds(GRANDCHILD, GRANDCHILD) && !family.lost_forks);
}
