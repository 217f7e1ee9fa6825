//! Starts spans for the threads that were already blocked when the trace began. Such a span lasts
//! from that beginning.

mod descriptors;
mod off_cpu;
mod syscall;
mod thread;

use thread::Blocked;

use super::bpf::abi::Head;
use super::bpf::{Programs, ThreadState};
use super::plan::Planned;
use super::setup::Setup;
use crate::model::record::{Loss, LossReason, Origin, RecordWriter, SampleParts, misc};
use crate::query::Selection;
use crate::stream::{Batch, Key, checked};
use crate::sys::procs;
use crate::tracee::cgroup_mount;

/// Writes their starts, or gives those to the programs.
pub fn start_spans(setup: &Setup, time: u64, out: &mut Batch) {
    let Setup { request, targets, programs, .. } = setup;
    let selection = &request.selection;
    if !selection.needs_blocked_threads() || request.traces_command() {
        return;
    }
    let mut seen = programs.as_ref().map(|programs| programs.thread_states()).unwrap_or_default();
    let mount = request.has_key("cgroup").then(cgroup_mount).and_then(Result::ok);
    let (is_owned, off_cpu) = (targets.owner_probe(&selection.uids), off_cpu::start_event(setup));
    let mut calls = selection.shows_hangs().then(|| syscall::Calls::new(setup));
    let mut starter = Starter { setup, time, out, dropped: 0 };
    for (pid, tid) in threads(setup) {
        let seen = seen.remove(&tid).or_else(|| {
            (!targets.nested).then(|| ThreadState { id: tid, ..ThreadState::default() })
        });
        let Some(thread) = seen.and_then(|seen| Blocked::read(pid, tid, seen, mount.as_ref()))
        else {
            continue;
        };
        let is_named = |name: &Vec<u8>| name[..name.len().min(Selection::MAX_COMM)] == thread.comm;
        if (selection.comms.is_empty() || selection.comms.iter().any(is_named))
            && is_owned(tid) == Some(true)
        {
            off_cpu.inspect(|start| off_cpu::start(&mut starter, start, &thread));
            calls.iter_mut().for_each(|calls| calls.start(&mut starter, &thread));
        }
    }
    calls.inspect(|calls| calls.warn(&request.warnings));
    if let dropped @ 1.. = starter.dropped {
        let (event, loss) =
            (setup.plan.side_band(), Loss { count: Some(dropped), reason: LossReason::Dropped });
        let event = off_cpu.map_or(event, |start| &start.event);
        out.push_with(Key::new(time, event.index), |bytes| {
            RecordWriter::new(bytes, event, Origin::at(time)).lost(loss)
        });
    }
}

fn threads(Setup { request, targets, .. }: &Setup) -> Vec<(u32, u32)> {
    if request.selection.has_ids() {
        return targets.threads().into_iter().map(|(task, tid)| (task.pid, tid)).collect();
    }
    let processes = procs::all().into_iter().filter(|pid| !targets.excluded.contains(pid));
    processes.flat_map(|pid| procs::threads(pid).into_iter().map(move |tid| (pid, tid))).collect()
}

struct Starter<'a> {
    setup: &'a Setup,
    time: u64,
    out: &'a mut Batch,
    /// The starts for which the programs had no room.
    dropped: u64,
}

impl Starter<'_> {
    /// For a span that the programs end. `keep` gets them and the record, and says whether it fit.
    fn keep(
        &mut self,
        start: &Planned,
        thread: &Blocked,
        raw: &[u8],
        keep: impl FnOnce(&Programs, (Head, &[u8], &[u8])) -> bool,
    ) {
        let (&Blocked { pid, tid, cpu, .. }, chain) = (thread, thread.chain(start, self.setup));
        let (event, len, chain_len) =
            (start.event.index as u16, raw.len() as u16, chain.len() as u16);
        let head = Head {
            time: self.time,
            ip: thread.ip(),
            lost: cpu.into(),
            pid,
            tid,
            event,
            flags: 0,
            len,
            chain_len,
        };
        self.dropped += u64::from(
            !self.setup.programs.as_ref().is_some_and(|it| keep(it, (head, raw, &chain))),
        );
    }

    /// For a span that the stream joins.
    fn write(&mut self, start: &Planned, thread: &Blocked, raw: &[u8]) {
        let (&Blocked { pid, tid, cpu, .. }, ip) = (thread, thread.ip());
        let mode = if (ip as i64) < 0 { misc::KERNEL } else { misc::USER };
        let origin = Origin { pid, tid, time: self.time, cpu, misc: mode | misc::SNAPSHOT };
        let (callchain, rest) = (&thread.chain(start, self.setup), &thread.rest(start));
        let parts = SampleParts { ip, addr: 0, period: 1, callchain, raw, rest };
        let key = Key { checked: checked::TASK, ..Key::new(self.time, start.event.index) };
        self.out
            .push_with(key, |bytes| RecordWriter::new(bytes, &start.event, origin).sample(&parts));
    }
}
