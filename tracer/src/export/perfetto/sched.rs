//! Scheduling, as the ftrace events from which Perfetto draws CPU tracks and thread states.
//!
//! Perfetto shows a task as running from its switch-in to the CPU's next switch. A recording of
//! some tasks lacks switches, so each is held until the next one on its CPU shows that the same
//! task left. If another did, the stretch between them is given to the idle task, which is blank.

use std::collections::BTreeMap;

use super::proto::{Data, FtraceEvent, FtraceEventBundle, SchedSwitch, SchedWaking};
use super::text;
use super::trace::Trace;
use crate::export::comm;
use crate::record::{Sample, Switch};
use crate::stream::Item;
use crate::tracepoint::Value;

const IDLE: &str = "swapper";
/// Values of `prev_state`.
const RUNNABLE: i64 = 0;
const SLEEPING: i64 = 1;

#[derive(Default)]
pub struct Scheduler {
    /// The last switch of each CPU, with its time.
    held: BTreeMap<u32, (u64, SchedSwitch)>,
    /// Each of these says less than another event, and is used only until that one is seen.
    has_sched_switch: bool,
    has_sched_waking: bool,
}

impl Scheduler {
    pub fn sample(&mut self, sample: &Sample<'_>, time: u64, trace: &mut Trace) -> Option<()> {
        let format = sample.event().format.as_deref().filter(|format| format.system == "sched")?;
        let (raw, cpu) = (sample.raw()?, sample.cpu()?);
        let number = |name| Some(format.field(name)?.number(raw, format.target)? as i32);
        let name = |name| match format.field(name)?.value(raw, format.target)? {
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
        let (task, idle) = ((comm(id.tid, item).map(text), tid as i32), (Some(IDLE.into()), 0));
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
        let leaving = switch.prev_pid;
        let Some((then, mut last)) = self.held.insert(cpu, (time, switch)) else { return };
        if last.next_pid == leaving {
            return put_switch(trace, cpu, then, last);
        }
        (last.next_comm, last.next_pid, last.next_prio) = (Some(IDLE.into()), 0, None);
        put_switch(trace, cpu, then, last);
        // Perfetto takes a task's state only from a switch that it saw the task arrive for.
        if let Some((_, next)) = self.held.get(&cpu).filter(|_| leaving != 0) {
            let arrival = SchedSwitch {
                prev_comm: Some(IDLE.into()),
                next_comm: next.prev_comm.clone(),
                next_pid: leaving,
                next_prio: next.prev_prio,
                ..Default::default()
            };
            put_switch(trace, cpu, time, arrival);
        }
    }

    /// The recording is over. The last task to arrive on each CPU is never seen to leave.
    pub fn end(&mut self, trace: &mut Trace) {
        for (cpu, (time, switch)) in std::mem::take(self).held {
            put_switch(trace, cpu, time, switch);
        }
    }
}

fn put_switch(trace: &mut Trace, cpu: u32, time: u64, switch: SchedSwitch) {
    let pid = switch.prev_pid as u32;
    put(trace, cpu, time, FtraceEvent { pid, sched_switch: Some(switch), ..Default::default() });
}

fn put(trace: &mut Trace, cpu: u32, time: u64, event: FtraceEvent) {
    let event = vec![FtraceEvent { timestamp: trace.time(time), ..event }];
    trace.put(None, Data::FtraceEvents(FtraceEventBundle { cpu, event }));
}
