//! A thread's wait for a CPU, from the scheduler's raw tracepoints, which give the tasks themselves.

use std::mem::offset_of;

use super::span::entry;
use super::{CONTEXT, Generated, Generation, Generator, RECORD, TASK, frame};
use crate::query::capture::CapturePlan;
use crate::source::live::bpf::abi::OpenSpan;
use crate::source::live::bpf::asm::{Cond, Label, R0};

impl Generation<'_> {
    /// For `sched_wakeup` and `sched_wakeup_new`.
    pub fn wakeup(&self, open: &CapturePlan, tag: u32) -> Generated {
        self.program("wakeup", 0, |it, end| {
            it.code.store(frame::TAG, 8, tag as i32);
            it.subject(0, end);
            if let on_cpu @ 1.. = self.config.offsets.task_on_cpu {
                it.code.note("a thread may be woken before it has left its CPU");
                it.code.load(R0, 1, TASK.at(on_cpu));
                it.code.branch(R0, Cond::Ne, 0, end);
            }
            it.start_waiting(open, false, end);
        })
    }

    /// For `sched_switch`.
    pub fn switch(&self, [open, close]: [&CapturePlan; 2], tag: u32) -> Generated {
        self.program("switch", 0, |it, end| {
            let [runnable, next] = [(); 2].map(|()| it.code.label());
            it.code.store(frame::TAG, 8, tag as i32);
            it.subject(1, next);
            it.code.note("is it preempted, or does it yield?");
            it.code.load(R0, 8, CONTEXT.at(0_u8));
            it.code.branch(R0, Cond::Ne, 0, runnable);
            it.code.load(R0, 4, TASK.at(self.config.offsets.task_state));
            it.code.branch(R0, Cond::Ne, 0, next);
            it.code.place(runnable);
            it.start_waiting(open, true, next);
            it.code.place(next);
            it.subject(2, end);
            it.capture(close, end);
            it.send(&[close]);
        })
    }
}

impl Generator<'_> {
    /// Makes one of the tracepoint's arguments the task, unless that is idle or not selected.
    fn subject(&mut self, argument: u8, no: Label) {
        self.code.load(TASK, 8, CONTEXT.at(8 * argument));
        self.code.load(R0, 4, TASK.at(self.generation.config.offsets.task_pid));
        self.code.branch(R0, Cond::Eq, 0, no);
        self.selected(no);
    }

    fn start_waiting(&mut self, open: &CapturePlan, is_preempted: bool, done: Label) {
        let full = self.code.label();
        self.has_name(done);
        self.running(done);
        self.find_or_add(open, RECORD, full);
        if !is_preempted {
            self.code.note("one that was preempted on its way to sleep has waited since then");
            self.code.load(R0, 4, entry(RECORD, offset_of!(OpenSpan, is_open)));
            self.code.branch(R0, Cond::Ne, 0, done);
        }
        self.is_preempted = is_preempted;
        self.build_in_entry(open);
        self.code.goto(done);
        self.code.place(full);
        self.count_no_room();
    }
}
