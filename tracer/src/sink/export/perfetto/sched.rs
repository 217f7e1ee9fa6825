//! Scheduling, as the ftrace events from which Perfetto draws CPU tracks and thread states.
//!
//! Perfetto shows a task as running until its CPU's next switch, and then in the state that it left
//! in until it runs again. A recording of some tasks lacks switches, so a stretch is shown only once
//! its end is seen too. The rest is given to the idle task, which is blank.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::proto::{Data, FtraceEvent, FtraceEventBundle, SchedSwitch, SchedWaking};
use super::text;
use super::trace::Trace;
use crate::model::record::{Sample, Switch};
use crate::model::tracepoint::Value;
use crate::stream::Item;

const IDLE: &str = "swapper";
/// Values of `prev_state`.
const RUNNABLE: i64 = 0;
const SLEEPING: i64 = 1;

struct CpuSwitch {
    cpu: u32,
    time: u64,
    switch: SchedSwitch,
    /// Whether the task that leaves is shown as running until then.
    ends_a_run: bool,
}

#[derive(Default)]
pub struct Scheduler {
    /// The last switch of each CPU.
    held: BTreeMap<u32, CpuSwitch>,
    /// By task: its last switch out, if it was not seen to arrive for that.
    departures: FxHashMap<i32, CpuSwitch>,
    /// Each of these says less than another event, and is used only until that one is seen.
    has_sched_switch: bool,
    has_sched_waking: bool,
}

impl Scheduler {
    pub fn sample(&mut self, sample: &Sample<'_>, time: u64, trace: &mut Trace) -> Option<()> {
        let (format, raw) = sample.tracepoint().filter(|(format, _)| format.system == "sched")?;
        let cpu = sample.cpu()?;
        let number = |name| Some(format.field(name)?.number(raw, format.target)? as i32);
        let name = |name| match sample.field(name)? {
            Value::Text(name) => Some(text(name)),
            _ => None,
        };
        match format.name.as_str() {
            "sched_switch" => {
                let switch = SchedSwitch {
                    prev_comm: name("prev_comm"),
                    prev_pid: number("prev_pid")?,
                    prev_prio: number("prev_prio"),
                    prev_state: number("prev_state")?.into(),
                    next_comm: name("next_comm"),
                    next_pid: number("next_pid")?,
                    next_prio: number("next_prio"),
                };
                self.has_sched_switch = true;
                self.hold(cpu, time, switch, trace);
            }
            "sched_wakeup" if self.has_sched_waking => {}
            event @ ("sched_waking" | "sched_wakeup" | "sched_wakeup_new") => {
                self.has_sched_waking |= event == "sched_waking";
                let (prio, target_cpu) = (number("prio"), number("target_cpu"));
                let waking =
                    SchedWaking { comm: name("comm"), pid: number("pid")?, prio, target_cpu };
                let waker = FtraceEvent { pid: sample.tid()?, ..Default::default() };
                put(trace, cpu, time, FtraceEvent { sched_waking: Some(waking), ..waker });
            }
            _ => {}
        }
        Some(())
    }

    /// A `SWITCH` record tells of one task only, and not how it sleeps.
    pub fn switch(&mut self, switch: Switch, item: &Item<'_>, trace: &mut Trace) -> Option<()> {
        let id = item.record.sample_id();
        let tid = id.tid.filter(|&tid| tid != 0 && !self.has_sched_switch)?;
        let (task, idle) =
            ((item.machine.tasks.name(id.tid).map(text), tid as i32), (Some(IDLE.into()), 0));
        let ((prev_comm, prev_pid), (next_comm, next_pid)) =
            if switch.out { (task, idle) } else { (idle, task) };
        let prev_state = if switch.out && !switch.preempted { SLEEPING } else { RUNNABLE };
        let switch = SchedSwitch {
            prev_comm,
            prev_pid,
            prev_state,
            next_comm,
            next_pid,
            ..Default::default()
        };
        self.hold(id.cpu?, item.record.time(), switch, trace);
        Some(())
    }

    fn hold(&mut self, cpu: u32, time: u64, switch: SchedSwitch, trace: &mut Trace) {
        let last = self.held.remove(&cpu);
        let ends_a_run = last.as_ref().is_some_and(|last| last.switch.next_pid == switch.prev_pid);
        if let Some(last) = last {
            self.release(last, ends_a_run, trace);
        }
        let mut switched = CpuSwitch { cpu, time, switch, ends_a_run };
        if !ends_a_run && switched.switch.prev_pid != 0 {
            let departure = SchedSwitch {
                prev_comm: switched.switch.prev_comm.replace(IDLE.into()),
                prev_pid: std::mem::take(&mut switched.switch.prev_pid),
                prev_prio: switched.switch.prev_prio.take(),
                prev_state: std::mem::take(&mut switched.switch.prev_state),
                next_comm: Some(IDLE.into()),
                ..Default::default()
            };
            // The CPU is blank just before this switch, so there is room there.
            let time = time.saturating_sub(1);
            self.departures
                .insert(departure.prev_pid, CpuSwitch { time, switch: departure, ..switched });
        }
        self.held.insert(cpu, switched);
    }

    fn release(&mut self, mut switched: CpuSwitch, starts_a_run: bool, trace: &mut Trace) {
        let switch = &mut switched.switch;
        if !starts_a_run {
            (switch.next_comm, switch.next_pid, switch.next_prio) = (Some(IDLE.into()), 0, None);
        } else if let Entry::Occupied(left) = self.departures.entry(switch.next_pid)
            && left.get().time < switched.time
        {
            // Perfetto takes a task's state only from the end of a run, so it gets an empty one.
            let CpuSwitch { cpu, time, switch, .. } = left.remove();
            let arrival = SchedSwitch {
                prev_comm: Some(IDLE.into()),
                next_comm: switch.prev_comm.clone(),
                next_pid: switch.prev_pid,
                next_prio: switch.prev_prio,
                ..Default::default()
            };
            put_switch(trace, cpu, time, arrival);
            put_switch(trace, cpu, time, switch);
        }
        put_switch(trace, switched.cpu, switched.time, switched.switch);
    }

    /// The recording is over. On a CPU that had no gap just before, the last task is still running.
    pub fn end(&mut self, trace: &mut Trace) {
        for last in std::mem::take(&mut self.held).into_values() {
            let runs_on = last.ends_a_run;
            self.release(last, runs_on, trace);
        }
        *self = Self::default();
    }
}

fn put_switch(trace: &mut Trace, cpu: u32, time: u64, switch: SchedSwitch) {
    if (switch.prev_pid, switch.next_pid) != (0, 0) {
        let pid = switch.prev_pid as u32;
        let event = FtraceEvent { pid, sched_switch: Some(switch), ..Default::default() };
        put(trace, cpu, time, event);
    }
}

fn put(trace: &mut Trace, cpu: u32, time: u64, event: FtraceEvent) {
    let event = vec![FtraceEvent { timestamp: trace.time(time), ..event }];
    trace.put(None, Data::FtraceEvents(FtraceEventBundle { cpu, event }));
}
