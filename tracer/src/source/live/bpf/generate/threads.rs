//! The program that shows where each selected thread is, for those that are blocked.

use super::tasks::Id;
use super::{CONTEXT, Generated, Generation, RECORD, TASK};
use crate::source::live::bpf::abilities;
use crate::source::live::bpf::asm::{Alu, Cond, Helper, R0, R1, R2, R3};

/// It writes 32 bits each for a thread's id, the kernel's own id of it, the bytes of its frames and
/// padding; then the address of its task, the start of its `pt_regs`, and then the frames.
pub const THREAD_HEAD: usize = 24;
pub const THREAD_REGISTERS: usize = if cfg!(target_arch = "x86_64") { 21 } else { 33 };
const FRAMES: u16 = (THREAD_HEAD + 8 * THREAD_REGISTERS) as u16;
const FRAME_BYTES: i32 = 8 * 127;

impl Generation<'_> {
    /// For the kernel's iterator over tasks.
    pub fn threads(&self) -> Generated {
        self.program("threads", 0, |it, end| {
            let sized = it.code.label();
            it.code.load(TASK, 8, CONTEXT.at(8_u8));
            it.code.branch(TASK, Cond::Eq, 0, end);
            it.selected(end);
            it.table(RECORD, vec![0; usize::from(FRAMES) + FRAME_BYTES as usize]);
            it.id(Id::Thread);
            it.code.store(RECORD.at(0_u8), 4, R0);
            it.code.load(R0, 4, TASK.at(self.config.offsets.task_pid));
            it.code.store(RECORD.at(4_u8), 4, R0);
            it.code.store(RECORD.at(16_u8), 8, TASK);
            if abilities().task_registers {
                it.code.helper(Helper::UserRegisters, &[TASK.into()]);
                let (registers, size) =
                    (RECORD.at(THREAD_HEAD as u16), 8 * THREAD_REGISTERS as i32);
                it.code.helper(Helper::Copy, &[registers.into(), size.into(), R0.into()]);
            }
            it.code.helper(
                Helper::TaskStack,
                &[TASK.into(), RECORD.at(FRAMES).into(), FRAME_BYTES.into(), 0.into()],
            );
            it.code.set(R3, R0);
            it.code.branch(R3, Cond::Lt, FRAME_BYTES + 1, sized);
            it.code.set(R3, 0);
            it.code.place(sized);
            it.code.store(RECORD.at(8_u8), 4, R3);
            it.code.alu(R3, Alu::Add, i32::from(FRAMES));
            it.code.load(R1, 8, CONTEXT.at(0_u8));
            it.code.load(R1, 8, R1.at(0_u8));
            it.code.set(R2, RECORD);
            it.code.helper(Helper::Write, &[]);
        })
    }
}
