//! Spans. An enter builds its record in an entry of a hash map, and its exit finishes it there.

use std::mem::offset_of;

use super::filter::Fields;
use super::record::{Room, head, raw};
use super::tasks::Id;
use super::{CONTEXT, Generated, Generation, Generator, RECORD, REGISTERS, TASK, frame};
use crate::query::capture::{Act, CapturePlan, Hook, Pairing, Source};
use crate::query::filter::{Number, Test};
use crate::query::pair::OPEN_BY_THREAD;
use crate::source::live::bpf::abi::{Head, LASTING_SPANS, OpenSpan, SpanKey, flag, phase};
use crate::source::live::bpf::asm::{Alu, At, Cond, Helper, Label, Operand, R0, R1, R2, Reg};

/// How many spans of system calls and interrupts can be open at once; and how many calls of
/// functions, as far as they fit in that memory.
const OPEN_SPANS: u32 = 16384;
const OPEN_REREADS: u32 = 1024;
const OPEN_CALLS: u32 = 32768;
const CALLS_MEMORY: u32 = 16 << 20;

/// The entries that a thread can have: for a system call's own span, for that of `raw_syscalls`,
/// and for strings that are to be read again.
const NAMED: i32 = 0;
const RAW: i32 = 1;
const REREAD: i32 = 2;
/// And for its wait for a CPU.
const RUNNABLE: i32 = 3;

pub const ENTRY: i32 = size_of::<OpenSpan>() as i32;

/// A map for the tracer to make.
#[derive(Clone, Copy, Debug)]
pub struct SpanMap {
    pub name: &'static str,
    pub value_size: u32,
    pub entries: u32,
}

/// The bytes of the key of the system call that the task at this address is in.
pub fn syscall_key(task: u64) -> [u8; size_of::<SpanKey>()] {
    const _: () = assert!(NAMED == 0);
    super::pair_key(task)
}

/// Functions have a map of their own, as calls that never return stay in it for a while.
fn map_of(hook: Hook) -> &'static str {
    if matches!(hook, Hook::Probe { .. }) { "CALLS" } else { "SPANS" }
}

fn is_syscall(hook: Hook) -> bool {
    matches!(hook, Hook::SyscallEnter | Hook::SyscallExit)
}

/// A field of the [`OpenSpan`] that comes before a record.
pub(super) fn entry(record: Reg, offset: usize) -> At {
    At(record, offset as i16 - ENTRY as i16)
}

pub(super) fn key(offset: usize) -> At {
    frame::KEY.plus(offset as u64)
}

impl Generation<'_> {
    /// A system call has the same frames at its exit, so it takes them only if it is kept. That does
    /// not hold for an exec, which is among the calls of `raw_syscalls`, nor for one that never ends.
    fn may_keep_chain(&self, open: &CapturePlan) -> bool {
        open.act != Act::Open(Pairing::Syscall { is_raw: false }) || self.keeps_unfinished()
    }

    pub(super) fn keeps_unfinished(&self) -> bool {
        self.selection.unfinished.is_some()
    }

    fn kept_size(&self, open: &CapturePlan) -> u16 {
        self.max_size(open, Room::in_span(open), self.may_keep_chain(open))
    }

    pub fn span_maps<'a>(&self, plans: impl Iterator<Item = &'a CapturePlan>) -> Vec<SpanMap> {
        let mut maps: Vec<SpanMap> = Vec::new();
        for plan in plans {
            maps.extend(self.pair_map(plan));
            let (size, entries) = match plan.act {
                Act::Open(Pairing::RunQueue) => {
                    let open = self.selection.max_open_spans.unwrap_or(OPEN_BY_THREAD);
                    (self.kept_size(plan), open + LASTING_SPANS)
                }
                Act::Open(Pairing::Call) => (self.kept_size(plan), OPEN_CALLS),
                Act::Open(_) => (self.kept_size(plan), OPEN_SPANS + LASTING_SPANS),
                Act::Reread => (size_of::<Head>() as u16 + plan.size, OPEN_REREADS),
                Act::Emit | Act::Close { .. } | Act::Joined => continue,
            };
            let (name, value_size) = (map_of(plan.hook), ENTRY as u32 + u32::from(size));
            match maps.iter_mut().find(|map| map.name == name) {
                Some(map) => {
                    map.value_size = map.value_size.max(value_size);
                    map.entries = map.entries.max(entries);
                }
                None => maps.push(SpanMap { name, value_size, entries }),
            }
        }
        for map in maps.iter_mut().filter(|map| map.name == "CALLS") {
            map.entries = OPEN_CALLS.min(CALLS_MEMORY / map.value_size);
        }
        maps
    }

    /// Takes out the entries of a thread that is ending.
    pub fn task_exit(&self) -> Generated {
        self.program("task_exit", 0, |it, _| {
            for place in [NAMED, RAW, REREAD] {
                let forget = if place == REREAD { "forget_reread" } else { "forget_span" };
                it.thread_key(place);
                it.code.call(forget, &[Operand::Map("SPANS"), frame::KEY.into()]);
            }
        })
    }
}

impl Generator<'_> {
    /// By the task's address, which an exec does not change.
    fn thread_key(&mut self, place: i32) {
        self.code.store(key(offset_of!(SpanKey, owner)), 8, TASK);
        self.code.store(key(offset_of!(SpanKey, place)), 8, place);
        self.code.store(key(offset_of!(SpanKey, id)), 8, 0);
    }

    /// Writes the key of the entry that a plan uses. For a call, its task is then in `REGISTERS`.
    fn key(&mut self, plan: &CapturePlan) {
        self.code.note("find the span's entry");
        let pairing = match plan.act {
            Act::Open(pairing) | Act::Close { pairing, .. } => pairing,
            Act::Emit | Act::Reread | Act::Joined => return self.thread_key(REREAD),
        };
        let [owner, place, id] =
            [offset_of!(SpanKey, owner), offset_of!(SpanKey, place), offset_of!(SpanKey, id)]
                .map(key);
        let offsets = &self.generation.config.offsets;
        match pairing {
            Pairing::Syscall { is_raw } => {
                return self.thread_key(if is_raw { RAW } else { NAMED });
            }
            Pairing::RunQueue => return self.thread_key(RUNNABLE),
            Pairing::Interrupt(field) => {
                self.find_tag(plan.hook);
                self.code.helper(Helper::Cpu, &[]);
                self.code.store(owner, 8, R0);
                match field {
                    Some((offset, size)) => self.code.load(R0, size as u8, CONTEXT.at(offset)),
                    None => self.code.set(R0, 0),
                }
                self.code.store(place, 8, R0);
                self.code.set(R1, 0);
            }
            Pairing::Call => {
                let found = self.code.label();
                self.load_source(plan.hook, Source::StackDepth, 8);
                self.code.store(place, 8, R0);
                self.code.store(owner, 8, TASK);
                self.code.set(REGISTERS, TASK);
                self.code.load(R1, 4, TASK.at(offsets.task_pid));
                if matches!(plan.hook, Hook::Probe { is_go: true, .. }) {
                    self.load_source(plan.hook, Source::Goroutine, 8);
                    self.code.branch(R0, Cond::Eq, 0, found);
                    self.code.store(owner, 8, R0);
                    self.code.load(REGISTERS, 8, TASK.at(offsets.task_group_leader));
                    self.code.load(R1, 4, TASK.at(offsets.task_tgid));
                }
                self.code.place(found);
            }
        }
        // The event goes in the upper half, as old verifiers know only whole words of the frame.
        self.code.load(R0, 8, frame::TAG);
        self.code.alu(R0, Alu::And, 0xffff);
        self.code.alu(R0, Alu::Left, 32);
        self.code.alu(R0, Alu::Or, R1);
        self.code.store(id, 8, R0);
    }

    fn on_entry(&mut self, helper: Helper, hook: Hook) {
        self.code.helper(helper, &[Operand::Map(map_of(hook)), frame::KEY.into()]);
    }

    /// Points `RECORD` to the record of the plan's span, if that is open.
    pub(super) fn find_open(&mut self, plan: &CapturePlan, none: Label) {
        self.key(plan);
        self.on_entry(Helper::Lookup, plan.hook);
        self.code.branch(R0, Cond::Eq, 0, none);
        self.code.set(RECORD, R0.at(ENTRY as u32));
        self.code.load(R0, 4, entry(RECORD, offset_of!(OpenSpan, is_open)));
        self.code.branch(R0, Cond::Eq, 0, none);
    }

    /// Points `to` to the record of the plan's entry, which is made if need be.
    pub(super) fn find_or_add(&mut self, plan: &CapturePlan, to: Reg, full: Label) {
        let found = self.code.label();
        let add = match plan.act {
            Act::Open(Pairing::Call) => "add_call",
            Act::Open(_) => "add_lasting_span",
            _ => "add_reread",
        };
        self.key(plan);
        self.on_entry(Helper::Lookup, plan.hook);
        self.code.branch(R0, Cond::Ne, 0, found);
        self.code.call(add, &[Operand::Map(map_of(plan.hook)), frame::KEY.into()]);
        self.code.branch(R0, Cond::Eq, 0, full);
        self.code.place(found);
        self.code.set(to, R0.at(ENTRY as u32));
    }

    /// Ends the span whose record this is. Its key must still be in the frame.
    fn release(&mut self, plan: &CapturePlan, record: Reg) {
        if plan.act == Act::Reread {
            return self.code.call("forget_reread", &[Operand::Map("SPANS"), frame::KEY.into()]);
        }
        let lasts = self.code.label();
        self.code.store(entry(record, offset_of!(OpenSpan, is_open)), 4, 0);
        self.code.load(R0, 4, entry(record, offset_of!(OpenSpan, lasts)));
        self.code.branch(R0, Cond::Ne, 0, lasts);
        self.on_entry(Helper::Delete, plan.hook);
        self.code.place(lasts);
    }

    /// Puts in `R0` how often the task has left a CPU.
    fn count_switches(&mut self) {
        let offsets = &self.generation.config.offsets;
        self.code.load(R0, 8, TASK.at(offsets.task_nvcsw));
        self.code.load(R1, 8, TASK.at(offsets.task_nivcsw));
        self.code.alu(R0, Alu::Add, R1);
    }

    /// Opens the entry that `RECORD` is in.
    pub(super) fn build_in_entry(&mut self, open: &CapturePlan) {
        self.code.store(entry(RECORD, offset_of!(OpenSpan, is_open)), 4, 1);
        if open.act == Act::Open(Pairing::Call) {
            self.code.store(entry(RECORD, offset_of!(OpenSpan, task)), 8, REGISTERS);
        }
        self.count_switches();
        self.code.store(entry(RECORD, offset_of!(OpenSpan, switches)), 8, R0);
        self.begin(open);
        let room = Room::in_span(open);
        self.details(open, phase::ENTER, room);
        open.appends.iter().for_each(|append| self.append(append, room, false));
        self.reads(open.hook, &open.reads, room);
        if self.generation.chain_of(open).is_some() && self.generation.may_keep_chain(open) {
            let past = self.code.label();
            if is_syscall(open.hook) && !self.generation.keeps_unfinished() {
                self.load_syscall_number(open.hook);
                self.may_be_exec(past);
            }
            self.chain(open, room);
            self.code.place(past);
        }
        self.note_cpu();
        self.stamp(open.hook);
    }

    /// A span that does not end has the CPU of its start.
    pub(super) fn note_cpu(&mut self) {
        if self.generation.keeps_unfinished() {
            self.code.helper(Helper::Cpu, &[]);
            self.code.store(head!(lost), 8, R0);
        }
    }

    /// The spans that are open at the stop stay so, if those are wanted.
    fn unless_frozen(&mut self, done: Label) {
        if self.generation.keeps_unfinished() {
            self.running(done);
        }
    }

    /// A span goes by the name and the CPU at its exit, but an interrupt changes neither.
    pub(super) fn open(&mut self, plan: &CapturePlan, pairing: Pairing, done: Label) {
        let [filtered, full, unopened] = [(); 3].map(|()| self.code.label());
        self.unless_frozen(done);
        if let Pairing::Interrupt(_) = pairing {
            self.has_name(done);
            self.on_selected_cpu(plan, done);
        }
        self.filter_unfetched(plan, filtered);
        self.running(unopened);
        self.has_owner(unopened);
        self.find_or_add(plan, RECORD, full);
        self.build_in_entry(plan);
        self.code.goto(done);

        self.code.place(full);
        self.has_name(unopened);
        self.count_no_room();
        self.code.goto(unopened);
        self.code.place(filtered);
        if let Pairing::Syscall { .. } = pairing {
            self.has_seccomp(done);
        }
        self.code.place(unopened);
        match pairing {
            Pairing::Syscall { .. } => {
                self.code.note("its exit is not to be taken for a refusal");
                self.set_watched(false);
            }
            Pairing::Call => {
                self.code.note("its exit is not to end an earlier call that never returned");
                self.key(plan);
                self.on_entry(Helper::Delete, plan.hook);
            }
            Pairing::Interrupt(_) | Pairing::RunQueue => {}
        }
        self.code.goto(done);
    }

    pub(super) fn close(
        &mut self,
        plan: &CapturePlan,
        pairing: Pairing,
        open: &CapturePlan,
        done: Label,
    ) {
        let [none, full, found, unwanted, copied] = [(); 5].map(|()| self.code.label());
        self.unless_frozen(done);
        self.find_open(plan, if is_syscall(plan.hook) { none } else { done });
        if let Pairing::Syscall { is_raw } = pairing {
            let [other, same] = [(); 2].map(|()| self.code.label());
            self.is_same_call(open, is_raw, other);
            self.code.goto(same);
            self.code.place(other);
            self.code.note("it is that of a call with no exit of its own, such as rt_sigreturn");
            self.release(plan, RECORD);
            self.code.goto(none);
            self.code.place(same);
        }
        if matches!(plan.hook, Hook::SyscallExit | Hook::Probe { is_user: false, .. }) {
            self.code.note("to skip an exit and the next enter, another task must have run twice");
            self.count_switches();
            self.code.load(R1, 8, entry(RECORD, offset_of!(OpenSpan, switches)));
            self.code.alu(R0, Alu::Sub, R1);
            self.code.branch(R0, Cond::Lt, 2, found);
            self.change_flags(Alu::Or, flag::UNLESS_SKIPPED);
        }
        self.code.goto(found);

        self.code.place(none);
        self.was_refused(open, done);
        let refused = CapturePlan { hook: plan.hook, ..open.clone() };
        self.find_or_add(&refused, RECORD, full);
        self.build_in_entry(&refused);
        self.change_flags(Alu::Or, flag::UNLESS_SKIPPED | flag::REFUSED);
        self.code.goto(found);
        self.code.place(full);
        self.count_no_room();
        self.code.goto(done);

        self.code.place(found);
        self.has_name(unwanted);
        self.on_selected_cpu(plan, unwanted);
        self.fetch(plan);
        self.reads(plan.hook, &plan.reads, Room::in_span(open));
        let is_duration = |test: &Test| matches!(test, Test::Number { subject: Number::Field { offset, .. }, .. } if *offset == plan.size - 8);
        let tests_duration = plan.test.iter().flat_map(|it| it.tests()).any(is_duration);
        if tests_duration {
            self.time_span(plan);
        }
        let is_decided = self.filter(plan.test.as_ref(), Fields::Kept, unwanted);
        self.running(unwanted);
        self.has_owner(unwanted);
        if !tests_duration {
            self.time_span(plan);
        }
        self.move_to_buffer(plan, self.generation.kept_size(open), unwanted);
        self.code.goto(copied);

        self.code.place(unwanted);
        self.release(plan, RECORD);
        self.code.goto(done);

        self.code.place(copied);
        if plan.reads_user_memory() {
            let whole = self.code.label();
            self.unless_flag(flag::INCOMPLETE, whole);
            self.append_missing(plan);
            self.code.place(whole);
        }
        if !plan.details.list.is_empty() {
            self.drop_chain();
            self.details(plan, phase::SUCCESS | phase::RETRY | phase::OVER, Room::in_buffer(plan));
        }
        if plan.reads_user_memory() {
            self.change_flags(Alu::And, !flag::INCOMPLETE);
        }
        if !is_decided {
            self.filter(plan.test.as_ref(), Fields::Built, done);
        }
        self.id(Id::Thread);
        self.code.store(head!(tid), 4, R0);
        if self.generation.chain_of(plan).is_some() && is_syscall(plan.hook) {
            let has_chain = self.code.label();
            self.code.load(R0, 2, head!(chain_len));
            self.code.branch(R0, Cond::Ne, 0, has_chain);
            self.chain(plan, Room::in_buffer(plan));
            self.code.place(has_chain);
        }
    }

    pub(super) fn time_span(&mut self, plan: &CapturePlan) {
        let [timed, ended] = [(); 2].map(|()| self.code.label());
        self.code.note("take the duration");
        if is_syscall(plan.hook) && plan.act != Act::Joined {
            self.unless_flag(flag::REFUSED, timed);
            self.code.load(R0, 8, head!(time));
            self.code.goto(ended);
        }
        self.code.place(timed);
        self.code.helper(Helper::Now, &[]);
        self.code.place(ended);
        self.code.load(R1, 8, head!(time));
        self.code.store(head!(time), 8, R0);
        self.code.alu(R0, Alu::Sub, R1);
        self.code.store(raw(plan.size - 8), 8, R0);
    }

    /// Ends the span, and goes on with a copy of its record, which has at most `size` bytes.
    fn move_to_buffer(&mut self, plan: &CapturePlan, size: u16, no: Label) {
        let (kept, fixed) = (REGISTERS, size_of::<Head>() as u16 + plan.size);
        self.code.set(kept, RECORD);
        self.buffer(plan, no);
        if size == fixed {
            self.copy_words(RECORD.at(0_u8), kept.at(0_u8), size);
        } else {
            self.measure(kept.at(0_u8), size);
            self.code.helper(Helper::Copy, &[RECORD.into(), R2.into(), kept.into()]);
        }
        self.release(plan, kept);
    }

    /// A chain lies where more data goes. That of a system call can be taken again at its exit.
    fn drop_chain(&mut self) {
        self.code.store(head!(chain_len), 2, 0);
    }

    /// Reads the strings that could not be had at the enter.
    fn append_missing(&mut self, plan: &CapturePlan) {
        self.drop_chain();
        for append in &plan.appends {
            let has_it = self.code.label();
            self.code.load(R0, 4, raw(append.offset));
            self.code.branch(R0, Cond::Ne, 0, has_it);
            self.append(append, Room::in_buffer(plan), true);
            self.code.place(has_it);
        }
    }

    /// The call will fault its strings in. User space waits a moment for the exit's patch.
    pub(super) fn keep_for_reread(&mut self, plan: &CapturePlan) {
        let [full, past] = [(); 2].map(|()| self.code.label());
        self.unless_flag(flag::INCOMPLETE, past);
        self.find_or_add(plan, REGISTERS, full);
        self.code.store(entry(REGISTERS, offset_of!(OpenSpan, is_open)), 4, 1);
        self.copy_words(REGISTERS.at(0_u8), RECORD.at(0_u8), size_of::<Head>() as u16 + plan.size);
        self.code.goto(past);
        self.code.place(full);
        self.change_flags(Alu::And, !flag::INCOMPLETE);
        self.code.place(past);
    }

    pub(super) fn reread(&mut self, plan: &CapturePlan, done: Label) {
        let [other, copied] = [(); 2].map(|()| self.code.label());
        self.find_open(plan, done);
        self.is_same_call(plan, false, other);
        self.move_to_buffer(plan, size_of::<Head>() as u16 + plan.size, other);
        self.code.goto(copied);
        self.code.place(other);
        self.release(plan, RECORD);
        self.code.goto(done);
        self.code.place(copied);
        self.drop_chain();
        self.code.store(head!(len), 2, i32::from(plan.size));
        plan.appends.iter().for_each(|append| self.append(append, Room::in_buffer(plan), true));
        self.clear_details(plan);
        self.details(plan, phase::ENTER | phase::OVER, Room::in_buffer(plan));
        self.reads(
            plan.hook,
            plan.reads.iter().filter(|it| it.size.is_none()),
            Room::in_buffer(plan),
        );
    }
}
