//! The start of `span:off-cpu`, for a thread that has already left its CPU.

use super::Starter;
use super::thread::{Blocked, state};
use crate::query::capture::Then;
use crate::query::pair::Preset;
use crate::source::live::plan::Planned;
use crate::source::live::setup::Setup;

pub fn start_event(Setup { request, plan, .. }: &Setup) -> Option<&Planned> {
    let pair = request.selection.preset(Preset::OffCpu)?;
    plan.wanted().find(|planned| planned.event.name == pair.starts[0])
}

pub fn start(starter: &mut Starter<'_>, start: &Planned, thread: &Blocked) {
    let Some(format) = &start.event.format else { return };
    let id = u64::from(thread.seen.id);
    let raw = thread.raw(format, &[("prev_pid", id), ("prev_state", thread.state)]);
    let holds = || state(thread.pid, thread.tid).is_some();
    match start.captures.first().map(|it| &it.then) {
        Some(Then::Keep(keeping)) => starter.keep(start, thread, &raw, |programs, record| {
            programs.keep_start(keeping.map, id, record, holds)
        }),
        _ => starter.write(start, thread, &raw),
    }
}
