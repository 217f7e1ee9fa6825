//! Compiles capture plans to eBPF. Each kind of step has a short function that emits its code.
//!
//! A step jumps to the label that it is given if the event is not wanted, and else goes on. Jumps
//! only go forwards. What loops or is long is in the library, which `tracer-ebpf` builds.

mod details;
mod filter;
mod pair;
mod reads;
mod record;
mod run_queue;
mod span;
mod sum;
mod syscalls;
mod tasks;
mod threads;

use std::mem::offset_of;

pub use pair::{PAIR_MAPS, pair_key};
pub use span::{SpanMap, syscall_key};
pub use syscalls::SyscallPlan;
pub use threads::{THREAD_HEAD, THREAD_REGISTERS};

use super::abi::{Config, Hit, cookie};
use super::abilities::abilities;
use super::asm::{Alu, At, Cond, Function, Helper, Label, Op, Operand, R0, R1, R2, R3, R4, Reg};
use super::features::Features;
use super::untyped;
use crate::query::Selection;
use crate::query::capture::{Act, CapturePlan, Hook, ProbePlace, Then};

/// These survive calls. `REGISTERS` are the user's, for a system call.
const CONTEXT: Reg = Reg(6);
const RECORD: Reg = Reg(7);
const REGISTERS: Reg = Reg(8);
const TASK: Reg = Reg(9);

/// A function's frame, with what is used most at its top.
mod frame {
    use super::{At, Reg};

    const fn slot(offset: i16) -> At {
        At(Reg(10), -offset)
    }

    /// The event's tag, or the whole cookie that has it.
    pub const TAG: At = slot(8);
    /// A map's key: an index, or a `SpanKey`.
    pub const KEY: At = slot(32);
    /// At a system call's exit, not 0 if its enter would have been kept.
    pub const WAS_WATCHED: At = slot(40);
    /// A task's name.
    pub const NAME: At = slot(56);
    /// The start of a string, at a system call's enter, where the last three are not in use yet.
    pub const TEXT: At = NAME;
    /// The buffer that a uprobe has claimed, or 0.
    pub const BUFFER: At = slot(64);
    pub const HIT: At = slot(96);
    /// The hash of a record's keys, the epoch in which it is added up, and what came of that.
    pub const HASH: At = slot(104);
    pub const EPOCH: At = slot(112);
    pub const ADDED: At = slot(120);
    /// Before those are in use: a word that is being read, and a string's length.
    pub const WORD: At = HASH;
    pub const LENGTH: At = EPOCH;
}

/// The name of the map that holds a program's [`Generated::data`].
pub const DATA: &str = "DATA";

/// What all programs of a trace depend on.
pub struct Generation<'a> {
    pub selection: &'a Selection,
    pub config: &'a Config,
    pub features: &'a Features,
    pub cgroups: usize,
    /// The longest call chain, if the programs are to add those.
    pub max_frames: Option<u16>,
    /// System calls come from raw tracepoints, and not from the events of `raw_syscalls`.
    pub uses_raw_tracepoints: bool,
    /// What hashes start from, so that no traced program can make two keys collide.
    pub seed: u64,
}

pub struct Generated {
    /// The entry comes first.
    pub functions: Vec<Function>,
    /// Tables for the code to read.
    pub data: Vec<u8>,
}

struct Generator<'a> {
    generation: &'a Generation<'a>,
    /// The function that is being written, and those that are finished.
    code: Function,
    called: Vec<Function>,
    data: Vec<u8>,
    /// Where each table is in `data`.
    tables: rustc_hash::FxHashMap<Vec<u8>, u32>,
    /// The code is for the system calls of 32-bit programs.
    is_compat: bool,
    /// It leaves no task out.
    any_task: bool,
    /// It may wait for a page.
    sleeps: bool,
    /// Its task is leaving a CPU while it could still run.
    is_preempted: bool,
    /// The recipes of each event, by its index.
    recipes: Vec<u8>,
    /// The cookie of its only attachment, on a kernel that has none.
    cookie: Option<u64>,
}

/// Whether its program can be preempted, or can interrupt any other, and so has no buffer to itself.
pub fn claims_buffer(hook: Hook) -> bool {
    matches!(
        hook,
        Hook::Probe { is_user: true, .. }
            | Hook::Probe { place: ProbePlace::Trampoline { .. }, .. }
    )
}

impl Generation<'_> {
    /// The program for a tracepoint or a probe. Its cookie says which event it serves.
    pub fn event(&self, plan: &CapturePlan, cookie: Option<u64>) -> Generated {
        // A tracepoint's program that gives 0 hides the event from every perf user.
        let (name, result) = match plan.hook {
            Hook::Probe { .. } => ("probe", 0),
            _ => ("relay", 1),
        };
        let is_uprobe = matches!(plan.hook, Hook::Probe { is_user: true, .. });
        self.program(name, result, |it, end| {
            let done = it.code.label();
            (it.any_task, it.cookie) = (plan.any_task, cookie);
            if is_uprobe {
                it.keep_stack();
            }
            if claims_buffer(plan.hook) {
                it.code.store(frame::BUFFER, 8, 0);
            }
            match plan.hook {
                Hook::Tracepoint { subject } => it.selected_or_involved(subject, end),
                Hook::Probe { is_user, is_go, place, .. } => it.hit(is_user, is_go, place, end),
                _ => it.code.goto(end),
            }
            it.capture(plan, done);
            it.send(&[plan]);
            it.code.place(done);
            if claims_buffer(plan.hook) {
                it.code.load(R1, 8, frame::BUFFER);
                it.code.branch(R1, Cond::Eq, 0, end);
                it.code.call("release_buffer", &[]);
            }
        })
    }

    /// Keeps or drops a sample of the perf event that it is attached to. With a plan and a tag, it
    /// keeps only those that it cannot add up.
    pub fn gate(&self, summed: Option<(&CapturePlan, u32)>) -> Generated {
        self.program("gate", 0, |it, end| {
            it.selected(end);
            if let Some((plan, tag)) = summed {
                it.code.store(frame::TAG, 8, tag as i32);
                it.capture(plan, end);
            } else {
                it.has_name(end);
                it.has_owner(end);
            }
            it.code.exit(1);
        })
    }

    fn program(
        &self,
        name: &str,
        result: i32,
        body: impl FnOnce(&mut Generator<'_>, Label),
    ) -> Generated {
        let mut generator = Generator {
            generation: self,
            code: Function::new(name),
            called: Vec::new(),
            data: Vec::new(),
            tables: Default::default(),
            is_compat: false,
            any_task: false,
            sleeps: false,
            is_preempted: false,
            recipes: Vec::new(),
            cookie: None,
        };
        let end = generator.code.label();
        generator.code.set(CONTEXT, R1);
        let is_typed = abilities().typed_task;
        generator.code.helper(if is_typed { Helper::Task } else { Helper::TaskAddress }, &[]);
        generator.code.set(TASK, R0);
        body(&mut generator, end);
        generator.code.place(end);
        generator.code.exit(result);
        let functions = [generator.code].into_iter().chain(generator.called);
        let adapt = |it| if is_typed { it } else { untyped::copy_loads(it, TASK) };
        Generated {
            functions: functions.map(Function::finish).map(adapt).collect(),
            data: generator.data,
        }
    }
}

impl Generator<'_> {
    /// Goes on with a record in `RECORD` if there is one to send.
    fn capture(&mut self, plan: &CapturePlan, done: Label) {
        match &plan.act {
            Act::Emit => self.emit(plan, done),
            Act::Open(pairing) => self.open(plan, *pairing, done),
            Act::Close { pairing, open } => self.close(plan, *pairing, open, done),
            Act::Reread => self.reread(plan, done),
            Act::Joined => {}
        }
        self.then(plan, done);
    }

    fn then(&mut self, plan: &CapturePlan, done: Label) {
        match &plan.then {
            Then::Send => return,
            Then::Add(addition) => return self.add(plan, addition, done),
            Then::Discard => {}
            Then::Keep(keeping) => self.keep(keeping),
            Then::Finish(finishing) => self.finish(plan, finishing, done),
        }
        self.code.goto(done);
    }

    /// Gives a register the address of a table.
    fn table(&mut self, to: Reg, table: Vec<u8>) {
        let offset = *self.tables.entry(table).or_insert_with_key(|table| {
            self.data.resize(self.data.len().next_multiple_of(8), 0);
            self.data.extend(table);
            (self.data.len() - table.len()) as u32
        });
        self.code.push(Op::Value(to, DATA, offset));
    }

    /// Puts the event's tag in the frame, where nothing before has done so.
    fn find_tag(&mut self, hook: Hook) {
        if matches!(hook, Hook::Tracepoint { .. }) {
            self.store_cookie();
        }
    }

    fn store_cookie(&mut self) {
        match self.cookie {
            Some(cookie) => self.code.push(Op::Wide(R0, cookie)),
            None => self.code.helper(Helper::Cookie, &[CONTEXT.into()]),
        }
        self.code.store(frame::TAG, 8, R0);
    }

    /// The kernel may give a program one stack for each CPU, which a uprobe that is preempted would
    /// share with the next. It does not for one that has a tail call, even if that is never made.
    fn keep_stack(&mut self) {
        if self.generation.features.private_stacks {
            let past = self.code.label();
            self.code.note("keep to the task's own stack");
            self.code.set(R0, 0);
            self.code.branch(R0, Cond::Eq, 0, past);
            self.code.helper(Helper::TailCall, &[]);
            self.code.place(past);
        }
    }

    /// Fills in the frame's [`Hit`] and its tag.
    fn hit(&mut self, is_user: bool, is_go: bool, place: ProbePlace, no: Label) {
        let offsets = &self.generation.config.offsets;
        let part = |offset: usize| frame::HIT.plus(offset as u64);
        self.selected(no);
        self.store_cookie();
        if is_user {
            let anywhere = self.code.label();
            self.code.note("a probe may be for one process only");
            self.id(tasks::Id::Process);
            self.code.load(R1, 8, frame::TAG);
            self.code.alu(R1, Alu::Right, cookie::PID_SHIFT as i32);
            self.code.branch(R1, Cond::Eq, 0, anywhere);
            self.code.branch(R1, Cond::Ne, R0, no);
            self.code.place(anywhere);
        }
        self.code.note("find where the call is");
        if let ProbePlace::Trampoline { sizes, is_exit } = place {
            self.code.helper(Helper::FunctionAddress, &[CONTEXT.into()]);
            self.code.store(part(offset_of!(Hit, ip)), 8, R0);
            let above = CONTEXT.at(8 * sizes.iter().filter(|&&size| size > 0).count() as u32);
            return self.code.call(
                "find_traced_call",
                &[frame::HIT.into(), above.into(), i32::from(is_exit).into()],
            );
        }
        self.code.load(R1, 8, CONTEXT.at(offsets.regs_ip));
        self.code.store(part(offset_of!(Hit, ip)), 8, R1);
        self.code.load(R1, 8, CONTEXT.at(offsets.regs_sp));
        if place == ProbePlace::Returned {
            self.code.alu(R1, Alu::Sub, offsets.return_pop as i32);
        }
        self.code.store(part(offset_of!(Hit, sp)), 8, R1);
        self.code.store(part(offset_of!(Hit, depth)), 8, R1);
        self.code.store(part(offset_of!(Hit, goroutine)), 8, 0);
        if is_go {
            self.code.load(R2, 8, CONTEXT.at(offsets.regs_goroutine));
            self.code.call("find_goroutine", &[frame::HIT.into()]);
        }
        if place == ProbePlace::Returning {
            let unwanted = self.code.label();
            self.running(no);
            self.code.set(REGISTERS, 0);
            self.has_name(unwanted);
            self.has_owner(unwanted);
            self.code.set(REGISTERS, 1);
            self.code.place(unwanted);
            self.code.load(R2, 8, frame::TAG);
            self.code.load(R3, 8, CONTEXT.at(offsets.regs_link));
            self.code.set(R4, REGISTERS);
            self.code.call("follow_return", &[Operand::from(frame::HIT)]);
            self.code.branch(R0, Cond::Eq, 0, no);
        }
    }
}
