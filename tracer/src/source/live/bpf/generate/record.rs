//! Building a record, and sending it.

use std::mem::offset_of;

use super::filter::Fields;
use super::tasks::Id;
use super::{CONTEXT, Generation, Generator, RECORD, REGISTERS, TASK, claims_buffer, frame};
use crate::model::tracepoint::signature::limit;
use crate::query::capture::{Act, Append, CapturePlan, Data, Hook, Part, ProbePlace, Source, Then};
use crate::query::filter::{Test, Text};
use crate::source::live::bpf::abi::{
    Head, Hit, PATH_MAX, SCRATCH_SIZE, TEXT_ROOM, flag, frames, phase,
};
use crate::source::live::bpf::asm::{
    Alu, At, Cond, Helper, Label, Operand, R0, R1, R2, R3, R4, R5,
};

/// The most bytes of raw data: a field that starts after two whole paths, and is as long as the
/// kernel lets a tracepoint's record be.
pub(super) const MAX_LEN: u16 = LAST_START + MAX_TRACEPOINT;
const LAST_START: u16 = 2 * PATH_MAX as u16 + 256;
const MAX_TRACEPOINT: u16 = 8192;
/// How much of a buffer is kept: as much as recent kernels keep by default.
const MAX_BUFFER: i32 = 63;
/// The bytes that an open span has for dynamic fields. A longer string is read again at the exit.
const KEPT_DATA: u16 = 512;
pub(super) const HEAD: u16 = size_of::<Head>() as u16;
const AT_FDCWD: i32 = -100;

// A glob may read a whole path past any start.
const _: () = assert!((HEAD + MAX_LEN) as usize + PATH_MAX <= SCRATCH_SIZE);

/// The address of a field of the record's [`Head`].
macro_rules! head {
    ($field:ident) => {
        super::RECORD.at(std::mem::offset_of!(crate::source::live::bpf::abi::Head, $field) as u64)
    };
}
pub(super) use head;

pub(super) fn raw(offset: u16) -> At {
    RECORD.at(HEAD).plus(offset)
}

/// The offsets and sizes of the aligned loads that cover `len` bytes.
pub(super) fn pieces(start: At, len: u16) -> impl Iterator<Item = (u16, u8)> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let fits = |size: &u16| next + size <= len && start.plus(next).1 % *size as i16 == 0;
        let size = [8, 4, 2, 1].into_iter().find(fits)?;
        next += size;
        Some((next - size, size as u8))
    })
}

/// The space that a record has for its dynamic fields.
#[derive(Clone, Copy)]
pub(super) struct Room {
    /// The most that the record has before any of them, and the most that one of them takes.
    pub last_start: u16,
    each: u16,
}

impl Room {
    pub fn in_buffer(plan: &CapturePlan) -> Self {
        match plan.has_data() {
            false => Self { last_start: plan.size, each: 0 },
            true => Self { last_start: LAST_START, each: MAX_TRACEPOINT },
        }
    }

    pub fn in_span(plan: &CapturePlan) -> Self {
        if let texts @ 1.. = plan.texts() as u16 {
            return Self {
                last_start: plan.size + (texts - 1) * TEXT_ROOM as u16,
                each: TEXT_ROOM as u16,
            };
        }
        if let longest @ 1.. = plan.details.longest() {
            // The verifier takes each detail to be of the longest kind.
            return Self {
                last_start: plan.size + longest + KEPT_DATA / 2,
                each: limit::LONG as u16,
            };
        }
        let count = plan.appends.iter().filter(|it| it.data != Data::Nothing).count() as u16;
        let each = KEPT_DATA.checked_div(count).unwrap_or(0);
        Self { last_start: plan.size + each * count.saturating_sub(1), each }
    }

    pub fn max_len(self) -> u16 {
        (self.last_start + self.each).next_multiple_of(8)
    }
}

impl Generation<'_> {
    /// The most bytes that are written to build a record, from its head on.
    pub(super) fn max_size(&self, plan: &CapturePlan, room: Room, has_chain: bool) -> u16 {
        let (frames, parts) = self.chain_of(plan).filter(|_| has_chain).unwrap_or_default();
        HEAD + room.max_len() + parts.count_ones() as u16 * 8 * (frames + 1)
    }

    /// The most bytes of the record once it is built. Both parts of a chain share its frames.
    pub(super) fn whole_size(&self, plan: &CapturePlan) -> u16 {
        let chain = self.chain_of(plan).map(|(frames, parts)| frames + parts.count_ones() as u16);
        HEAD + Room::in_buffer(plan).max_len() + 8 * chain.unwrap_or(0)
    }

    /// The most frames of a plan's call chain, and bits of [`frames`]; `None` if it takes none.
    pub(super) fn chain_of(&self, plan: &CapturePlan) -> Option<(u16, u64)> {
        // The kernel's frames of a system call would be our own program's.
        let in_kernel = matches!(
            plan.hook,
            Hook::Tracepoint { .. } | Hook::Sample | Hook::Probe { is_user: false, .. }
        );
        let kernel = if plan.frames.kernel && in_kernel { frames::KERNEL } else { 0 };
        let parts = kernel | if plan.frames.user { frames::USER } else { 0 };
        self.max_frames.filter(|_| parts != 0).map(|frames| (frames, parts))
    }
}

/// Whether the head is written only once the record is known to be sent, as few are.
pub(super) fn stamps_late(plan: &CapturePlan) -> bool {
    let stays = matches!(plan.then, Then::Add(_) | Then::Finish(_));
    stays && plan.act == Act::Emit && !plan.reads_user_memory()
}

impl Generator<'_> {
    /// Cheapest first, and with nothing fetched before a test that can do without it.
    pub(super) fn emit(&mut self, plan: &CapturePlan, no: Label) {
        self.has_name(no);
        self.on_selected_cpu(plan, no);
        let is_decided = self.filter_unfetched(plan, no);
        self.running(no);
        self.has_owner(no);
        self.find_tag(plan.hook);
        self.buffer(plan, no);
        self.begin(plan);
        let (tested, others): (Vec<_>, Vec<_>) =
            plan.appends.iter().partition(|it| plan.tests(it.offset));
        let room = Room::in_buffer(plan);
        tested.into_iter().for_each(|append| self.append(append, room, false));
        self.details(plan, phase::ENTER, room);
        self.reads(plan.hook, plan.reads.iter().filter(|it| plan.tests_read(it)), room);
        if !is_decided {
            self.filter(plan.test.as_ref(), Fields::Built, no);
        }
        match &plan.then {
            _ if !stamps_late(plan) => self.stamp(plan.hook),
            Then::Add(addition) => {
                if addition.parts.iter().any(|part| matches!(part, Part::Pid | Part::Tid)) {
                    self.stamp_ids();
                }
                if addition.parts.contains(&Part::Ip) {
                    self.stamp_ip(plan.hook);
                }
            }
            _ => {}
        }
        others.into_iter().for_each(|append| self.append(append, room, false));
        self.reads(plan.hook, plan.reads.iter().filter(|it| !plan.tests_read(it)), room);
        self.chain(plan, room);
        if plan.reread().is_some() {
            self.keep_for_reread(plan);
        } else if plan.reads_user_memory() {
            self.change_flags(Alu::And, !flag::INCOMPLETE);
        }
    }

    /// Also finds the registers of a system call, as late as it can. True if all is decided.
    pub(super) fn filter_unfetched(&mut self, plan: &CapturePlan, no: Label) -> bool {
        let needs_registers = |test: &Test| !matches!(test, Test::Text { subject: Text::Comm, .. });
        let is_early = plan.test.iter().flat_map(|it| it.tests()).any(needs_registers);
        if is_early {
            self.find_registers(plan.hook);
        }
        let is_decided = self.filter(plan.test.as_ref(), Fields::Unfetched(plan), no);
        if !is_early {
            self.find_registers(plan.hook);
        }
        is_decided
    }

    pub(super) fn find_registers(&mut self, hook: Hook) {
        match (hook, self.generation.uses_raw_tracepoints) {
            (Hook::SyscallEnter | Hook::SyscallExit, true) => {
                self.code.load(REGISTERS, 8, CONTEXT.at(0_u8));
            }
            (Hook::SyscallEnter | Hook::SyscallExit, false) => {
                self.code.helper(Helper::UserRegisters, &[TASK.into()]);
                self.code.set(REGISTERS, R0);
            }
            _ => {}
        }
    }

    /// Puts a source in `R0`: `size` bytes of the tracepoint's record, or else a whole word.
    pub(super) fn load_source(&mut self, hook: Hook, source: Source, size: u8) {
        let offsets = &self.generation.config.offsets;
        let in_hit = |offset: usize| frame::HIT.plus(offset as u64);
        let place = match (source, hook) {
            (Source::Record(offset), _) => return self.code.load(R0, size, CONTEXT.at(offset)),
            (Source::Comm, _) => TASK.at(offsets.task_comm),
            (Source::Preempted, _) => return self.code.set(R0, i32::from(self.is_preempted)),
            (Source::ExitCode, _) => return self.code.load(R0, 4, TASK.at(offsets.task_exit_code)),
            (Source::Cgroup, _) => return self.load_cgroup(),
            (Source::SyscallNumber, _) => return self.load_syscall_number(hook),
            (
                Source::Argument(_) | Source::Result,
                Hook::Probe { place: ProbePlace::Trampoline { sizes, .. }, .. },
            ) => {
                return self.load_traced(source, sizes);
            }
            (Source::Argument(index), Hook::Probe { is_go, .. }) => {
                let all = if is_go { offsets.go_args } else { offsets.function_args };
                CONTEXT.at(all[usize::from(index)])
            }
            (Source::Argument(index), _) => {
                let all = if self.is_compat { offsets.compat_args } else { offsets.syscall_args };
                REGISTERS.at(all[usize::from(index)])
            }
            (Source::Result, Hook::Probe { .. }) => CONTEXT.at(offsets.regs_result),
            (Source::Result, _) => self.syscall_result(),
            (Source::StackPointer, _) => in_hit(offset_of!(Hit, sp)),
            (Source::Goroutine, _) => in_hit(offset_of!(Hit, goroutine)),
            (Source::StackDepth, _) => in_hit(offset_of!(Hit, depth)),
        };
        self.code.load(R0, 8, place);
    }

    /// The helpers give plain numbers, where a load from the context would give typed pointers.
    fn load_traced(&mut self, source: Source, sizes: [u8; 6]) {
        self.code.store(frame::WORD, 8, 0);
        let size = match source {
            Source::Argument(index) if sizes[usize::from(index)] == 0 => {
                return self.code.set(R0, 0);
            }
            Source::Argument(index) => {
                self.code.helper(
                    Helper::FunctionArgument,
                    &[CONTEXT.into(), i32::from(index).into(), frame::WORD.into()],
                );
                sizes[usize::from(index)]
            }
            _ => {
                self.code.helper(Helper::FunctionResult, &[CONTEXT.into(), frame::WORD.into()]);
                8
            }
        };
        // The rest of a smaller argument's word is stale.
        self.code.load(R0, size, frame::WORD);
    }

    /// The helper for this knows only the current task.
    fn load_cgroup(&mut self) {
        let (path, past) = (self.generation.config.offsets.cgroup_id, self.code.label());
        self.code.set(R0, 0);
        let [pointers @ .., id] = path;
        if pointers[0] != 0 {
            self.code.set(R1, TASK);
            for pointer in pointers {
                self.code.load(R1, 8, R1.at(pointer));
                self.code.branch(R1, Cond::Eq, 0, past);
            }
            self.code.load(R0, 8, R1.at(id));
        }
        self.code.place(past);
    }

    pub(super) fn copy_words(&mut self, to: At, from: At, len: u16) {
        for (at, size) in pieces(from, len) {
            self.code.load(R0, size, from.plus(at));
            self.code.store(to.plus(at), size, R0);
        }
    }

    /// Points `RECORD` to room for a record.
    pub(super) fn buffer(&mut self, plan: &CapturePlan, no: Label) {
        let hook = plan.hook;
        self.code.note("find room for the record");
        if claims_buffer(hook) {
            let claimed = self.code.label();
            self.code.call(if plan.has_data() { "claim_text_buffer" } else { "claim_buffer" }, &[]);
            self.code.branch(R0, Cond::Ne, 0, claimed);
            self.count_no_room();
            self.code.goto(no);
            self.code.place(claimed);
            self.code.store(frame::BUFFER, 8, R0);
            self.code.note("the record follows the count of its users");
            self.code.alu(R0, Alu::Add, 8);
        } else {
            // A tracepoint's or a kprobe's program can interrupt a system call's, but not another.
            // No task is switched inside a system call's.
            let index = matches!(hook, Hook::SyscallEnter | Hook::SyscallExit | Hook::Scheduler);
            self.code.store(frame::NAME, 4, i32::from(index));
            self.code.helper(Helper::Lookup, &[Operand::Map("SCRATCH"), frame::NAME.into()]);
            self.code.branch(R0, Cond::Eq, 0, no);
        }
        self.code.set(RECORD, R0);
    }

    pub(super) fn count_no_room(&mut self) {
        self.code.load(R1, 8, frame::TAG);
        self.code.call("count_no_room", &[]);
    }

    /// Writes the fixed fields, and the parts of the head that cost nothing.
    pub(super) fn begin(&mut self, plan: &CapturePlan) {
        self.code.note("fetch the fields");
        self.code.load(R0, 8, frame::TAG);
        self.code.store(head!(event), 2, R0);
        self.code.store(head!(flags), 2, if self.is_compat { flag::COMPAT.into() } else { 0 });
        self.code.store(head!(len), 2, i32::from(plan.size));
        self.code.store(head!(chain_len), 2, 0);
        self.code.alu(R0, Alu::Right, 16);
        self.code.alu(R0, Alu::And, 0xffff);
        self.code.store(raw(0), 4, R0);
        self.code.load(R0, 4, TASK.at(self.generation.config.offsets.task_pid));
        self.code.store(raw(4), 4, R0);
        self.clear_details(plan);
        self.fetch(plan);
    }

    pub(super) fn fetch(&mut self, plan: &CapturePlan) {
        for fetch in &plan.fetches {
            if let Source::Record(from) = fetch.source {
                self.copy_words(raw(fetch.offset), CONTEXT.at(from), fetch.size);
            } else if fetch.source == Source::Comm {
                let comm = TASK.at(self.generation.config.offsets.task_comm);
                self.copy_words(raw(fetch.offset), comm, fetch.size);
            } else {
                self.load_source(plan.hook, fetch.source, 8);
                self.code.store(raw(fetch.offset), fetch.size as u8, R0);
            }
        }
    }

    /// Writes the rest of the head.
    pub(super) fn stamp(&mut self, hook: Hook) {
        self.code.note("add the task, the address and the time");
        self.stamp_ids();
        self.stamp_ip(hook);
        self.code.helper(Helper::Now, &[]);
        self.code.store(head!(time), 8, R0);
    }

    fn stamp_ids(&mut self) {
        for (id, place) in [(Id::Process, head!(pid)), (Id::Thread, head!(tid))] {
            self.id(id);
            self.code.store(place, 4, R0);
        }
    }

    fn stamp_ip(&mut self, hook: Hook) {
        match hook {
            Hook::Scheduler => self.code.set(R0, 0),
            Hook::Sample => {
                self.code.load(R0, 8, CONTEXT.at(self.generation.config.offsets.regs_ip))
            }
            Hook::Tracepoint { .. } => self.code.call("tracepoint_ip", &[CONTEXT.into()]),
            Hook::Probe { .. } => {
                self.code.load(R0, 8, frame::HIT.plus(offset_of!(Hit, ip) as u64))
            }
            Hook::SyscallEnter | Hook::SyscallExit => {
                self.code.load(R0, 8, REGISTERS.at(self.generation.config.offsets.regs_ip));
            }
        }
        self.code.store(head!(ip), 8, R0);
    }

    pub(super) fn change_flags(&mut self, alu: Alu, flags: u16) {
        self.code.load(R1, 2, head!(flags));
        self.code.alu(R1, alu, i32::from(flags));
        self.code.store(head!(flags), 2, R1);
    }

    /// Jumps unless the record has this flag.
    pub(super) fn unless_flag(&mut self, flag: u16, to: Label) {
        self.code.load(R1, 2, head!(flags));
        self.code.alu(R1, Alu::And, i32::from(flag));
        self.code.branch(R1, Cond::Eq, 0, to);
    }

    /// `at_exit`: the system call is over.
    pub(super) fn append(&mut self, append: &Append, room: Room, at_exit: bool) {
        let (field, past) = (raw(append.offset), self.code.label());
        self.code.note(format!("fetch the data of the field at {}", append.offset));
        let function = match append.data {
            Data::Nothing => return self.code.store(field, 4, 0),
            Data::Text { pointer } | Data::Program { pointer, .. } => {
                self.code.load(R3, 8, raw(pointer));
                if let (Data::Program { directory, .. }, true) = (append.data, at_exit) {
                    self.code.load(R0, 8, self.syscall_result());
                    self.code.branch(R0, Cond::Ne, 0, past);
                    match directory {
                        Some(directory) => self.code.load(R1, 8, raw(directory)),
                        None => self.code.set(R1, AT_FDCWD),
                    }
                    self.code.call("executed_path", &[]);
                    self.code.set(R3, R0);
                }
                self.code.place(past);
                self.code.set(R4, i32::from(room.each).min(PATH_MAX as i32 + 1));
                "append_string"
            }
            Data::Bytes { pointer, length } => {
                self.code.load(R3, 8, raw(pointer));
                self.code.load(R4, 8, raw(length));
                self.code.branch(R4, Cond::Lt, MAX_BUFFER, past);
                self.code.set(R4, MAX_BUFFER);
                self.code.place(past);
                "append_buffer"
            }
            Data::Record { relative } => {
                self.code.load(R0, 2, field);
                self.code.set(R3, CONTEXT.at(if relative { append.offset + 4 } else { 0 }));
                self.code.alu(R3, Alu::Add, R0);
                self.code.load(R4, 2, field.plus(2_u8));
                self.code.branch(R4, Cond::Lt, i32::from(room.each), past);
                self.code.set(R4, 0);
                self.code.place(past);
                "append_data"
            }
        };
        self.code.set(R5, i32::from(room.last_start));
        self.code.call(function, &[RECORD.into(), field.into()]);
        if append.data == (Data::Record { relative: true }) {
            let empty = self.code.label();
            self.code.load(R0, 4, field);
            self.code.branch(R0, Cond::Eq, 0, empty);
            self.code.alu(R0, Alu::Sub, i32::from(append.offset) + 4);
            self.code.store(field, 4, R0);
            self.code.place(empty);
        }
    }

    pub(super) fn chain(&mut self, plan: &CapturePlan, room: Room) {
        let Some((frames, parts)) = self.generation.chain_of(plan) else { return };
        let hides_caller = matches!(plan.hook, Hook::Probe { hides_caller: true, .. });
        let parts = parts | if hides_caller && frames > 1 { frames::CALLER } else { 0 };
        let limits = [room.max_len(), frames, parts as u16];
        let [max_len, frames, parts] = limits.map(|limit| i32::from(limit).into());
        self.code.call("append_chain", &[CONTEXT.into(), RECORD.into(), max_len, frames, parts]);
    }

    /// Puts the size of the record at `head` in `R2`, with a bound that the verifier can see.
    pub(super) fn measure(&mut self, head: At, max_size: u16) {
        let fits = self.code.label();
        self.code.load(R2, 2, head.plus(offset_of!(Head, len) as u64));
        self.code.alu(R2, Alu::Add, i32::from(HEAD) + 7);
        self.code.alu(R2, Alu::And, !7);
        self.code.load(R0, 2, head.plus(offset_of!(Head, chain_len) as u64));
        self.code.alu(R2, Alu::Add, R0);
        self.code.branch(R2, Cond::Lt, i32::from(max_size), fits);
        self.code.set(R2, i32::from(max_size));
        self.code.place(fits);
    }

    /// Puts in `R2` the size of the record that one of these plans has built.
    pub(super) fn size_of_record(&mut self, plans: &[&CapturePlan]) {
        let generation = self.generation;
        let size_of = |plan: &&CapturePlan| generation.whole_size(plan);
        let max_size = plans.iter().map(size_of).max().unwrap_or(0);
        let is_fixed = |plan: &&CapturePlan| {
            !plan.has_data() && generation.chain_of(plan).is_none() && size_of(plan) == max_size
        };
        if plans.iter().all(is_fixed) {
            self.code.set(R2, i32::from(max_size));
        } else {
            self.measure(RECORD.at(0_u8), max_size);
        }
    }

    /// Sends the record that one of these plans has built. They have one kind of act.
    pub(super) fn send(&mut self, plans: &[&CapturePlan]) {
        let function = match plans[0].act {
            Act::Open(_) => return,
            Act::Reread => "send_patch",
            Act::Emit | Act::Close { .. } | Act::Joined => "send",
        };
        self.code.note("send the record");
        self.size_of_record(plans);
        self.code.set(R3, R2);
        self.code.call(function, &[CONTEXT.into(), RECORD.into()]);
    }
}
