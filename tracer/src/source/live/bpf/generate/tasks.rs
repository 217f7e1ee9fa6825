//! The selection: tasks, CPUs, and whether the trace is running.

use std::mem::offset_of;

use super::filter::Length;
use super::{CONTEXT, Generator, TASK};
use crate::query::Selection;
use crate::query::capture::CapturePlan;
use crate::source::live::bpf::abi::{Control, PID_LIMIT, mark};
use crate::source::live::bpf::asm::{Alu, Cond, Helper, Label, Op, Operand, R0, R1};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Id {
    Process,
    Thread,
}

impl Generator<'_> {
    /// Puts the task's id in `R0`, as the tracer's pid namespace has it.
    pub(super) fn id(&mut self, id: Id) {
        let config = self.generation.config;
        if config.nested != 0 {
            self.code.call("nested_ids", &[TASK.into()]);
            if id == Id::Process {
                self.code.alu(R0, Alu::Left, 32);
            }
            self.code.alu(R0, Alu::Right, 32);
        } else if id == Id::Process {
            self.code.load(R0, 4, TASK.at(config.offsets.task_tgid));
        } else {
            self.code.load(R0, 4, TASK.at(config.offsets.task_pid));
        }
    }

    /// Jumps if the id in `R0` has any of these marks.
    fn if_marked(&mut self, marks: u8, to: Label) {
        let hidden = self.code.label();
        self.code.branch(R0, Cond::Ge, PID_LIMIT as i32, hidden);
        self.code.push(Op::Value(R1, "MARKS", 0));
        self.code.alu(R1, Alu::Add, R0);
        self.code.load(R0, 1, R1.at(0_u8));
        self.code.branch(R0, Cond::Shares, i32::from(marks), to);
        self.code.place(hidden);
    }

    /// `--pid`, `--tid` and `--follow`.
    pub(super) fn selected(&mut self, no: Label) {
        if self.any_task {
            return;
        }
        let (config, yes) = (self.generation.config, self.code.label());
        self.code.note("is the task selected?");
        self.id(Id::Process);
        if config.by_id == 0 {
            return self.if_marked(mark::EXCLUDED, no);
        }
        self.if_marked(mark::PROCESS, yes);
        if config.by_tid != 0 {
            self.id(Id::Thread);
            self.if_marked(mark::THREAD, yes);
        }
        self.code.goto(no);
        self.code.place(yes);
    }

    /// The same for a tracepoint, with `--involving`.
    pub(super) fn selected_or_involved(&mut self, subject: Option<u16>, no: Label) {
        let involving = self.generation.config.involving != 0 && !self.any_task;
        let (other, yes) = (self.code.label(), self.code.label());
        if !involving {
            self.selected(no);
        }
        if !self.generation.features.counts_misses {
            self.code.call("count_relay_run", &[]);
        }
        if involving {
            self.selected(other);
            self.code.goto(yes);
            self.code.place(other);
            if let Some(subject) = subject {
                self.code.note("does it happen to a selected thread?");
                self.code.load(R0, 4, CONTEXT.at(subject));
                self.if_marked(mark::THREAD | mark::MEMBER, yes);
            }
            self.code.goto(no);
            self.code.place(yes);
        }
    }

    pub(super) fn running(&mut self, no: Label) {
        self.code.note("has the trace started?");
        self.unless_control(offset_of!(Control, running), no);
    }

    /// Jumps if this word of the [`Control`] is 0.
    pub(super) fn unless_control(&mut self, offset: usize, to: Label) {
        self.code.push(Op::Value(R1, "CONTROL", offset as u32));
        self.code.load(R1, 8, R1.at(0_u8));
        self.code.branch(R1, Cond::Eq, 0, to);
    }

    /// Goes on if there are no values, or if `test` jumps to the label that it is given for one.
    fn any<T>(&mut self, flag: &str, values: &[T], no: Label, test: impl Fn(&mut Self, &T, Label)) {
        if !values.is_empty() && !self.any_task {
            let yes = self.code.label();
            self.code.note(flag);
            values.iter().for_each(|value| test(self, value, yes));
            self.code.goto(no);
            self.code.place(yes);
        }
    }

    pub(super) fn on_selected_cpu(&mut self, plan: &CapturePlan, no: Label) {
        let cpus = &self.generation.selection.cpus;
        let Some(&last) = cpus.iter().max().filter(|_| !plan.any_cpu) else { return };
        let mut table = vec![0; last as usize + 1];
        cpus.iter().for_each(|&cpu| table[cpu as usize] = 1);
        self.code.note("-C");
        self.code.helper(Helper::Cpu, &[]);
        self.code.branch(R0, Cond::Gt, last as i32, no);
        self.table(R1, table);
        self.code.alu(R1, Alu::Add, R0);
        self.code.load(R0, 1, R1.at(0_u8));
        self.code.branch(R0, Cond::Eq, 0, no);
    }

    pub(super) fn has_name(&mut self, no: Label) {
        let comm = TASK.at(self.generation.config.offsets.task_comm);
        self.any("--comms", &self.generation.selection.comms, no, |it, name, yes| {
            let (name, next) = (&name[..name.len().min(Selection::MAX_COMM)], it.code.label());
            it.compare_text(comm, Length::Fixed(16), (name, false), next);
            it.code.goto(yes);
            it.code.place(next);
        });
    }

    pub(super) fn has_owner(&mut self, no: Label) {
        let uids = &self.generation.selection.uids;
        if !uids.is_empty() && !self.any_task {
            self.code.helper(Helper::GidAndUid, &[]);
            self.code.alu(R0, Alu::Left, 32);
            self.code.alu(R0, Alu::Right, 32);
        }
        self.any("--uid", uids, no, |it, &uid, yes| {
            let uid = it.code.number(uid.into(), R1);
            it.code.branch(R0, Cond::Eq, uid, yes);
        });
        let cgroups = Vec::from_iter(0..self.generation.cgroups as i32);
        self.any("--cgroup", &cgroups, no, |it, &index, yes| {
            it.code.helper(Helper::InCgroup, &[Operand::Map("CGROUPS"), index.into()]);
            it.code.branch(R0, Cond::Eq, 1, yes);
        });
    }
}
