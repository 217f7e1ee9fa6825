//! The two programs that serve all system calls, and choose a plan by the call's number.

use std::mem::offset_of;

use super::record::{head, raw};
use super::tasks::Id;
use super::{CONTEXT, Generated, Generation, Generator, RECORD, REGISTERS, TASK, details, frame};
use crate::model::tracepoint::{Arch, signature};
use crate::query::capture::{Act, CapturePlan, Hook, Source};
use crate::source::live::bpf::abi::Control;
use crate::source::live::bpf::asm::{Alu, At, Cond, Function, Label, R0, R1, R2, R3, R4};

/// With more distinct plans than this, each is a function, as a jump reaches only so far.
const MAX_INLINE_PLANS: usize = 4;
/// More calls than this are looked up in a table, as the verifier follows each branch of a search.
const MAX_SEARCHED_CALLS: usize = 8;

#[derive(Clone, Copy)]
pub struct SyscallPlan<'a> {
    pub plan: &'a CapturePlan,
    /// `None` for `raw_syscalls`.
    pub number: Option<u16>,
    pub tag: u32,
}

/// Where the code for one call sets its tag, and where the code that it shares with others starts.
struct Leaf<'a> {
    case: SyscallPlan<'a>,
    start: Label,
    plan: Label,
}

/// The order in which plans run. A call has at most one of each rank.
fn rank(it: &SyscallPlan<'_>) -> (u8, bool) {
    let act = match it.plan.act {
        Act::Reread => 0,
        Act::Open(_) | Act::Close { .. } => 1,
        Act::Emit | Act::Joined => 2,
    };
    (act, it.number.is_some())
}

impl SyscallPlan<'_> {
    pub fn clashes(&self, other: &Self) -> bool {
        self.number == other.number && rank(self) == rank(other)
    }

    /// Whether it uses an entry of its thread's, which no other plan for the call can then have.
    pub fn has_entry(&self) -> bool {
        self.plan.act != Act::Emit || self.plan.reread().is_some()
    }
}

impl Generation<'_> {
    /// The plans all have this hook, are for the same tasks, and do not clash.
    pub fn syscalls(&self, hook: Hook, plans: &mut [SyscallPlan<'_>]) -> Generated {
        let name = if hook == Hook::SyscallEnter { "syscall_enter" } else { "syscall_exit" };
        plans.sort_by_key(|it| (rank(it), it.number));
        self.program(name, (!self.uses_raw_tracepoints).into(), |it, end| {
            (it.any_task, it.recipes) = (plans[0].plan.any_task, details::recipes(plans));
            it.selected(end);
            if plans.iter().any(|it| matches!(it.plan.act, Act::Close { .. })) {
                it.watch();
            }
            for stage in plans.chunk_by(|one, next| rank(one) == rank(next)) {
                it.stage(hook, stage);
            }
        })
    }
}

impl Generator<'_> {
    /// Runs the one of these plans that is for the current call, and sends its record.
    fn stage(&mut self, hook: Hook, cases: &[SyscallPlan<'_>]) {
        let [built, done] = [(); 2].map(|()| self.code.label());
        if cases[0].plan.act == Act::Reread {
            self.code.note("is there any string to read again?");
            self.unless_control(offset_of!(Control, rereads), done);
        }
        // Each distinct plan, and whether it is for 32-bit calls.
        let mut variants: Vec<(&CapturePlan, bool, Label)> = Vec::new();
        let mut variant = |code: &mut Function, plan, is_compat| {
            let known = variants.iter().find(|it| (it.0, it.1) == (plan, is_compat)).map(|it| it.2);
            known.unwrap_or_else(|| {
                let label = code.label();
                variants.push((plan, is_compat, label));
                label
            })
        };
        let leaves = Vec::from_iter(cases.iter().map(|&case| Leaf {
            case,
            start: self.code.label(),
            plan: variant(&mut self.code, case.plan, false),
        }));
        if cases[0].number.is_some() {
            self.choose(hook, &leaves, done);
        }
        // Those that nothing jumps to are dropped with all other dead code.
        for Leaf { case, start, plan } in leaves {
            self.code.place(start);
            self.code.store(frame::TAG, 8, case.tag as i32);
            if case.number.is_none() {
                let compat = variant(&mut self.code, case.plan, true);
                self.if_compat(compat);
                self.skip_calls(hook, &case.plan.skipped_calls, done);
            }
            self.code.goto(plan);
        }
        for &(plan, is_compat, label) in &variants {
            self.code.place(label);
            self.is_compat = is_compat;
            if variants.len() <= MAX_INLINE_PLANS {
                self.capture(plan, done);
            } else {
                self.capture_in_function(plan, done);
            }
            self.code.goto(built);
        }
        self.code.place(built);
        self.send(&Vec::from_iter(variants.iter().map(|it| it.0)));
        self.code.place(done);
    }

    fn skip_calls(&mut self, hook: Hook, numbers: &[u16], done: Label) {
        let (Some(&last), other) = (numbers.iter().max(), self.code.label()) else { return };
        let mut table = vec![0; usize::from(last) + 1];
        numbers.iter().for_each(|&number| table[usize::from(number)] = 1);
        self.code.note("has the call an event of its own?");
        self.find_number(hook);
        self.code.branch(R0, Cond::Gt, i32::from(last), other);
        self.table(R1, table);
        self.code.alu(R1, Alu::Add, R0);
        self.code.load(R0, 1, R1.at(0_u8));
        self.code.branch(R0, Cond::Ne, 0, done);
        self.code.place(other);
    }

    /// The function gives its record, or 0.
    fn capture_in_function(&mut self, plan: &CapturePlan, done: Label) {
        let name = format!("plan_{}", self.called.len());
        let closes = matches!(plan.act, Act::Close { .. });
        self.code.load(R3, 8, frame::TAG);
        if closes {
            self.code.load(R4, 8, frame::WAS_WATCHED);
        }
        self.code.call(&name, &[CONTEXT.into(), TASK.into()]);
        self.code.branch(R0, Cond::Eq, 0, done);
        self.code.set(RECORD, R0);

        let caller = std::mem::replace(&mut self.code, Function::new(name));
        let nothing = self.code.label();
        self.code.set(CONTEXT, R1);
        self.code.set(TASK, R2);
        self.code.store(frame::TAG, 8, R3);
        if closes {
            self.code.store(frame::WAS_WATCHED, 8, R4);
        }
        self.capture(plan, nothing);
        self.code.exit(RECORD);
        self.code.place(nothing);
        self.code.exit(0);
        self.called.push(std::mem::replace(&mut self.code, caller));
    }

    /// Jumps to the leaf of the current call. 32-bit calls have other numbers, and are left out.
    fn choose(&mut self, hook: Hook, leaves: &[Leaf<'_>], other: Label) {
        let by_number = self.code.label();
        let each = || leaves.iter().map(|leaf| (leaf.case, leaf.start));
        self.code.note("which call is it?");
        self.find_number(hook);
        let mut execs =
            each().filter(|(it, _)| it.plan.is_exec() && it.plan.act != Act::Emit).peekable();
        if let Some((first, _)) = execs.peek().filter(|_| hook == Hook::SyscallExit) {
            self.code
                .note("an exec that succeeds returns as execve, in the new program's numbering");
            self.code.load(R1, 8, self.syscall_result());
            self.code.branch(R1, Cond::Ne, 0, by_number);
            self.may_be_exec(by_number);
            self.find_open(first.plan, other);
            self.code.load(R0, 2, head!(event));
            execs.for_each(|(it, leaf)| {
                self.code.branch(R0, Cond::Eq, it.tag as i32 & 0xffff, leaf)
            });
            self.code.goto(other);
        }
        self.code.place(by_number);
        self.if_compat(other);
        if leaves.len() > MAX_SEARCHED_CALLS {
            return self.look_up(leaves, other);
        }
        let numbered = each().filter_map(|(it, leaf)| Some((it.number?.into(), leaf)));
        self.search(&Vec::from_iter(numbered), other);
    }

    /// Finds the tag and the plan of the number in `R0`. Plans count from 1, so 0 is none.
    fn look_up(&mut self, sorted: &[Leaf<'_>], other: Label) {
        let (mut plans, mut rows) = (Vec::<(i32, Label)>::new(), Vec::<[u32; 2]>::new());
        for Leaf { case, plan, .. } in sorted {
            let known = plans.iter().position(|it| it.1 == *plan);
            let place = known.unwrap_or(plans.len());
            plans.extend(known.is_none().then_some((place as i32 + 1, *plan)));
            rows.resize(case.number.unwrap_or(0).into(), [0; 2]);
            rows.push([case.tag, place as u32 + 1]);
        }
        self.code.branch(R0, Cond::Ge, rows.len() as i32, other);
        self.table(R1, rows.iter().flatten().flat_map(|word| word.to_ne_bytes()).collect());
        self.code.alu(R0, Alu::Left, 3);
        self.code.alu(R1, Alu::Add, R0);
        self.code.load(R0, 4, R1.at(0_u8));
        self.code.store(frame::TAG, 8, R0);
        self.code.load(R0, 4, R1.at(4_u8));
        self.search(&plans, other);
    }

    /// By the number in `R0`. Any 32-bit call may be one.
    pub(super) fn may_be_exec(&mut self, no: Label) {
        let yes = self.code.label();
        for number in signature::execs().filter_map(|name| Arch::host()?.syscall_number(name)) {
            self.code.branch(R0, Cond::Eq, number as i32, yes);
        }
        self.if_compat(yes);
        self.code.goto(no);
        self.code.place(yes);
    }

    /// A binary search for the number in `R0`.
    fn search(&mut self, sorted: &[(i32, Label)], other: Label) {
        if sorted.len() <= 3 {
            sorted.iter().for_each(|&(number, leaf)| self.code.branch(R0, Cond::Eq, number, leaf));
            return self.code.goto(other);
        }
        let ((low, high), above) = (sorted.split_at(sorted.len() / 2), self.code.label());
        self.code.branch(R0, Cond::Ge, high[0].0, above);
        self.search(low, other);
        self.code.place(above);
        self.search(high, other);
    }

    fn if_compat(&mut self, to: Label) {
        let offsets = &self.generation.config.offsets;
        self.code.load(R1, 4, TASK.at(offsets.task_compat));
        self.code.branch(R1, Cond::Shares, offsets.compat_mask as i32, to);
    }

    /// The raw tracepoint of an exit does not tell the number, so that needs `REGISTERS`. It is read
    /// anew for each use, as the verifier would check all that follows once for each known value.
    pub(super) fn load_syscall_number(&mut self, hook: Hook) {
        if hook == Hook::SyscallExit && self.generation.uses_raw_tracepoints {
            self.code.load(R0, 4, REGISTERS.at(self.generation.config.offsets.regs_syscall));
            self.code.alu(R0, Alu::Left, 32);
            self.code.alu(R0, Alu::SignedRight, 32);
        } else {
            self.code.load(R0, 8, CONTEXT.at(8_u8));
        }
    }

    /// The same, where `REGISTERS` has not been found.
    fn find_number(&mut self, hook: Hook) {
        if hook == Hook::SyscallExit && self.generation.uses_raw_tracepoints {
            self.find_registers(hook);
        }
        self.load_syscall_number(hook);
    }

    pub(super) fn syscall_result(&self) -> At {
        CONTEXT.at(if self.generation.uses_raw_tracepoints { 8_u8 } else { 16 })
    }

    /// Whether the record that `enter` kept is of the call that is ending.
    pub(super) fn is_same_call(&mut self, enter: &CapturePlan, is_raw: bool, no: Label) {
        match enter.fetches.iter().find(|it| is_raw && it.source == Source::SyscallNumber) {
            Some(number) => {
                self.find_number(Hook::SyscallExit);
                self.code.load(R1, 8, raw(number.offset));
            }
            None => {
                self.code.load(R0, 8, frame::TAG);
                self.code.alu(R0, Alu::And, 0xffff);
                self.code.load(R1, 2, head!(event));
            }
        }
        self.code.branch(R0, Cond::Ne, R1, no);
    }

    /// Gives in `R0` what the thread's mark was.
    pub(super) fn set_watched(&mut self, watched: bool) {
        self.id(Id::Thread);
        self.code.call("set_watched", &[R0.into(), i32::from(watched).into()]);
    }

    /// Once a thread has left a call, its next enter will be seen.
    fn watch(&mut self) {
        let [unwatched, past] = [(); 2].map(|()| self.code.label());
        self.running(unwatched);
        self.has_owner(unwatched);
        self.set_watched(true);
        self.code.goto(past);
        self.code.place(unwatched);
        self.set_watched(false);
        self.code.place(past);
        self.code.store(frame::WAS_WATCHED, 8, R0);
    }

    pub(super) fn has_seccomp(&mut self, no: Label) {
        match self.generation.config.offsets.task_seccomp_mode {
            0 => self.code.goto(no),
            offset => {
                self.code.load(R0, 4, TASK.at(offset));
                self.code.branch(R0, Cond::Eq, 0, no);
            }
        }
    }

    /// A call that seccomp refuses has no enter, and leaves its arguments as they were.
    pub(super) fn was_refused(&mut self, open: &CapturePlan, no: Label) {
        self.code.note("did seccomp refuse it?");
        self.has_seccomp(no);
        self.code.load(R0, 8, frame::WAS_WATCHED);
        self.code.branch(R0, Cond::Eq, 0, no);
        if open.is_exec() {
            self.code.load(R0, 8, self.syscall_result());
            self.code.branch(R0, Cond::Eq, 0, no);
        }
        self.find_registers(Hook::SyscallExit);
        self.load_syscall_number(Hook::SyscallExit);
        self.code.branch(R0, Cond::SignedLt, 0, no);
    }
}
