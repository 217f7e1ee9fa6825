//! When a trace of some tasks is over.

use std::process::{self, Child, Stdio};

use super::*;
use crate::source::live::lifetime::Lifetime;
use crate::sys::signals;

/// A process that lives until it is waited for.
fn sleeper() -> Child {
    process::Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()
}

fn watch(pids: &[u32], follow: bool) -> (Trace, Lifetime) {
    let selection = Selection { pids: pids.into(), follow, ..Selection::default() };
    let trace = Trace::with(request(selection), |_| {});
    let lifetime = Lifetime::new(trace.drain.setup().targets.tasks.clone(), follow);
    (trace, lifetime)
}

/// Asks as often as it takes to get through every stage. A stopped stream is never behind.
fn is_over(trace: &mut Trace, lifetime: &mut Lifetime) -> bool {
    trace.stop();
    (0..3).any(|_| lifetime.is_over(&mut trace.drain))
}

#[test]
fn it_lasts_as_long_as_any_selected_process() {
    let runtime = signals::runtime().unwrap();
    let _inside = runtime.enter();
    for first in [0, 1] {
        let mut processes = [sleeper(), sleeper()];
        let (mut trace, mut lifetime) = watch(&processes.each_ref().map(Child::id), false);
        processes[first].wait().unwrap();
        assert!(!lifetime.is_over(&mut trace.drain));
        processes[1 - first].wait().unwrap();
        assert!(lifetime.is_over(&mut trace.drain));
    }
}

#[test]
fn a_followed_child_keeps_it_going_though_its_fork_is_still_in_a_ring() {
    let runtime = signals::runtime().unwrap();
    let _inside = runtime.enter();
    let (mut parent, mut child) = (sleeper(), sleeper());
    let (mut trace, mut lifetime) = watch(&[parent.id()], true);
    trace.fork(parent.id(), child.id(), 1);
    parent.wait().unwrap();
    assert!(!(0..3).any(|_| lifetime.is_over(&mut trace.drain)) && lifetime.is_ending());
    assert!(!is_over(&mut trace, &mut lifetime) && !lifetime.is_ending());
    child.wait().unwrap();
    assert!(is_over(&mut trace, &mut lifetime));
}

#[test]
fn it_does_not_end_while_a_fork_may_have_been_lost() {
    let runtime = signals::runtime().unwrap();
    let _inside = runtime.enter();
    let mut parent = sleeper();
    let (mut trace, mut lifetime) = watch(&[parent.id()], true);
    trace.lost(TASKS, 0, 1, 1);
    trace.exit(parent.id(), 0, 1);
    parent.wait().unwrap();
    assert!(!is_over(&mut trace, &mut lifetime) && lifetime.is_ending());
}
