//! Fetched fields: the steps of an access, one instruction or one read for each.

use super::record::{Room, raw};
use super::{CONTEXT, Generated, Generation, Generator, RECORD, TASK, frame};
use crate::model::access::{Access, Reading, Root, Step};
use crate::query::capture::{CapturePlan, Hook, Read, Source};
use crate::source::live::bpf::abi::{MAX_TEXT, text};
use crate::source::live::bpf::asm::{Alu, Cond, Helper, Label, R0, R1, R3, R4, R5, Reg};

const PAGE: i32 = 4096;

/// Whether the address may be the kernel's.
fn is_any_space(hook: Hook) -> bool {
    matches!(hook, Hook::Tracepoint { .. } | Hook::Probe { is_user: false, .. })
}

/// Whether it reads what programs often have not touched yet: text, or a global. What a pointer
/// leads to seldom is, and a second program on every hit costs more than that is worth.
fn may_be_absent(reading: &Reading) -> bool {
    let Reading::Number(access) = reading else { return true };
    access.loads() > 0 && matches!(access.root, Root::Constant(_) | Root::Instruction)
}

impl Generation<'_> {
    /// A program that may sleep, and only brings in the pages that a uprobe's own will read. That one
    /// cannot, as it writes to a perf ring. `None` if there is no need.
    pub fn fault_in(&self, plan: &CapturePlan) -> Option<Generated> {
        let readings = plan.reads.iter().filter_map(|read| read.readings[0].as_ref());
        let readings: Vec<&Reading> = readings.filter(|it| may_be_absent(it)).collect();
        (!readings.is_empty()).then(|| {
            self.program("fault_in", 0, |it, end| {
                (it.any_task, it.sleeps) = (plan.any_task, true);
                it.selected(end);
                it.has_name(end);
                for reading in readings {
                    let past = it.code.label();
                    it.access(plan.hook, reading.first(), past);
                    if !matches!(reading, Reading::Number(_)) {
                        it.touch_text(past);
                    }
                    it.code.place(past);
                }
            })
        })
    }
}

impl Generator<'_> {
    /// The page of the address in `R0`, and the next if the text may reach that.
    fn touch_text(&mut self, past: Label) {
        self.code.set(RECORD, R0);
        self.load(false, 1, past);
        self.code.set(R0, RECORD);
        self.code.alu(R0, Alu::And, PAGE - 1);
        self.code.branch(R0, Cond::Lt, PAGE - MAX_TEXT as i32, past);
        self.code.set(R0, RECORD.at(MAX_TEXT));
        self.load(false, 1, past);
    }

    /// Replaces the address in `R0` with the bytes there.
    fn load(&mut self, is_any_space: bool, size: u8, failed: Label) {
        // With a small frame, a program keeps to the task's own stack.
        let slot = if self.sleeps { frame::TAG } else { frame::WORD };
        let [in_kernel, read] = [(); 2].map(|()| self.code.label());
        let arguments = [slot.into(), i32::from(size).into(), R0.into()];
        self.code.store(slot, 8, 0);
        if is_any_space {
            self.code.branch(R0, Cond::SignedLt, 0, in_kernel);
        }
        self.code.helper(if self.sleeps { Helper::FaultIn } else { Helper::CopyUser }, &arguments);
        self.code.goto(read);
        self.code.place(in_kernel);
        self.code.helper(Helper::Copy, &arguments);
        self.code.place(read);
        self.code.branch(R0, Cond::Ne, 0, failed);
        self.code.load(R0, 8, slot);
    }

    pub(super) fn keep_bits(&mut self, of: Reg, low: u8, count: u8, signed: bool) {
        if count < 64 {
            self.code.alu(of, Alu::Left, i32::from(64 - low - count));
            self.code.alu(
                of,
                if signed { Alu::SignedRight } else { Alu::Right },
                i32::from(64 - count),
            );
        }
    }

    /// Puts the value in `R0`.
    fn access(&mut self, hook: Hook, access: &Access, failed: Label) {
        let offsets = &self.generation.config.offsets;
        let register = |number: u16| CONTEXT.at(offsets.registers[usize::from(number) % 32]);
        match access.root {
            Root::Constant(value) => {
                let value = self.code.number(value, R0);
                self.code.set(R0, value);
            }
            Root::Register(number) => self.code.load(R0, 8, register(number)),
            Root::Argument(index) => {
                self.find_registers(hook);
                self.load_source(hook, Source::Argument(index), 8);
            }
            Root::Result => self.load_source(hook, Source::Result, 8),
            Root::StackPointer => self.load_source(hook, Source::StackPointer, 8),
            Root::Instruction => self.code.load(R0, 8, CONTEXT.at(offsets.regs_ip)),
            Root::Field { offset, size } => self.code.load(R0, size, raw(offset)),
        }
        for step in &access.steps {
            match *step {
                Step::Add(offset) => {
                    let offset = self.code.number(offset as u64, R1);
                    self.code.alu(R0, Alu::Add, offset);
                }
                Step::AddIndex { register: number, int, shift } => {
                    self.code.load(R1, 8, register(number));
                    self.keep_bits(R1, 0, 8 * int.size, int.signed);
                    self.code.alu(R1, Alu::Left, i32::from(shift));
                    self.code.alu(R0, Alu::Add, R1);
                }
                Step::AddThreadPointer => {
                    self.code.load(R1, 8, TASK.at(offsets.task_tls));
                    self.code.alu(R0, Alu::Add, R1);
                }
                Step::Load(size) => self.load(is_any_space(hook), size, failed),
                Step::Bits { low, count, signed } => self.keep_bits(R0, low, count, signed),
            }
        }
    }

    /// The address is in `R0`, and for a counted one the length in the frame.
    fn append_text(
        &mut self,
        hook: Hook,
        read: &Read,
        most: Option<u64>,
        room: Room,
        failed: Label,
    ) {
        self.code.set(R3, R0);
        match most {
            Some(most) => self.code.set(R4, most.min(MAX_TEXT + 1) as i32),
            None => self.code.load(R4, 8, frame::LENGTH),
        }
        let how = (text::COUNTED * u64::from(most.is_none()))
            | (text::ANY_SPACE * u64::from(is_any_space(hook)));
        self.code.set(R5, (how | u64::from(room.last_start) << text::MAX_LEN_SHIFT) as i32);
        self.code.call("append_text", &[RECORD.into(), raw(read.offset).into()]);
        self.code.load(R0, 4, raw(read.offset));
        self.code.branch(R0, Cond::Eq, 0, failed);
    }

    pub(super) fn reads<'a>(
        &mut self,
        hook: Hook,
        reads: impl IntoIterator<Item = &'a Read>,
        room: Room,
    ) {
        for read in reads {
            let [failed, past] = [(); 2].map(|()| self.code.label());
            let (field, size) = (raw(read.offset), read.size.unwrap_or(4));
            self.code.note(format!("fetch the field at {}", read.offset));
            match &read.readings[0] {
                None => self.code.goto(failed),
                Some(Reading::Number(access)) => {
                    self.access(hook, access, failed);
                    self.code.store(field, size, R0);
                }
                Some(Reading::Terminated(address, most)) => {
                    self.access(hook, address, failed);
                    self.append_text(hook, read, Some(*most), room, failed);
                }
                Some(Reading::Counted(address, length)) => {
                    self.access(hook, length, failed);
                    self.code.store(frame::LENGTH, 8, R0);
                    self.access(hook, address, failed);
                    self.append_text(hook, read, None, room, failed);
                }
            }
            read.presence.iter().for_each(|&at| self.code.store(raw(at), 1, 1));
            self.code.goto(past);
            self.code.place(failed);
            self.code.store(field, size, 0);
            read.presence.iter().for_each(|&at| self.code.store(raw(at), 1, 0));
            self.code.place(past);
        }
    }
}
