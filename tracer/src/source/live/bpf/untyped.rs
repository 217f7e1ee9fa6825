//! For kernels that give a program its task as a plain number: each load through that, or through a
//! pointer that came from it, becomes a call that copies the bytes.

use super::asm::{Alu, At, Function, Helper, Op, Operand, R1, R2, R3, Reg};

const FRAME: Reg = Reg(10);
/// Sets of registers have a bit for each. A call takes these, and does not keep them.
const ARGUMENTS: u16 = 0b11_1110;
const CLOBBERED: u16 = 0b11_1111;

fn bit(register: Reg) -> u16 {
    1 << register.0
}

/// The registers that it reads, and those that it writes.
fn effects(op: &Op) -> (u16, u16) {
    let of = |operand: &Operand| if let Operand::Reg(it) = operand { bit(*it) } else { 0 };
    match op {
        Op::Alu(to, Alu::Move, from) => (of(from), bit(*to)),
        Op::Alu(to, _, from) => (of(from) | bit(*to), bit(*to)),
        Op::Wide(to, _) | Op::Value(to, ..) => (0, bit(*to)),
        Op::Load(to, _, At(base, _)) => (bit(*base), bit(*to)),
        Op::Store(At(base, _), _, other) | Op::Branch(base, _, other, _) => {
            (bit(*base) | of(other), 0)
        }
        Op::Helper(_) | Op::Call(_) => (ARGUMENTS, CLOBBERED),
        Op::Exit => (1, 0),
        Op::Goto(_) | Op::Label(_) | Op::Note(_) => (0, 0),
    }
}

/// For each instruction, the registers that may be read after it.
fn needed(function: &Function) -> Vec<u16> {
    let (mut at_label, mut now) = (vec![0; function.labels], 0);
    let each = function.ops.iter().rev().map(|op| {
        match op {
            Op::Label(label) => at_label[label.0] = now,
            Op::Branch(.., to) => now |= at_label[to.0],
            Op::Goto(to) => now = at_label[to.0],
            Op::Exit => now = 0,
            _ => {}
        }
        let ((reads, writes), after) = (effects(op), now);
        now = now & !writes | reads;
        after
    });
    Vec::from_iter(each).into_iter().rev().collect()
}

/// The lowest offset of the frame that is in use.
fn frame_end(ops: &[Op]) -> i16 {
    let each = ops.array_windows().filter_map(|pair| match *pair {
        [Op::Load(.., At(FRAME, offset)) | Op::Store(At(FRAME, offset), ..), _] => Some(offset),
        [Op::Alu(_, _, Operand::Reg(FRAME)), Op::Alu(_, _, Operand::Number(by))] => Some(by as i16),
        _ => None,
    });
    each.min().unwrap_or(0) & !7
}

pub fn copy_loads(mut function: Function, task: Reg) -> Function {
    let (needed, word) = (needed(&function), At(FRAME, frame_end(&function.ops) - 8));
    // The registers that hold something on every path, and those that may point into the kernel.
    const UNREACHED: (u16, u16) = (u16::MAX, 0);
    let (mut at_label, (mut set, mut untyped)) = (vec![UNREACHED; function.labels], (0, 0));
    for (op, needed) in std::mem::take(&mut function.ops).into_iter().zip(needed) {
        let is_untyped = |register| (untyped | bit(task)) & bit(register) != 0;
        let (writes, mut gives_untyped) = (effects(&op).1, false);
        match op {
            Op::Load(to, size, from) if is_untyped(from.0) => {
                let kept = (0..6).map(Reg).filter(|&it| set & needed & !writes & bit(it) != 0);
                let kept = kept.zip((1..).map(|slot| At(FRAME, word.1 - 8 * slot)));
                kept.clone().for_each(|(register, slot)| function.store(slot, 8, register));
                function.set(R3, from);
                function.set(R1, word);
                function.set(R2, i32::from(size));
                function.helper(Helper::Copy, &[]);
                function.load(to, size, word);
                kept.for_each(|(register, slot)| function.load(register, 8, slot));
                (set, gives_untyped) = (set & (needed | !CLOBBERED), true);
            }
            _ => function.push(op.clone()),
        }
        match op {
            Op::Alu(_, Alu::Move, Operand::Reg(from)) => gives_untyped = is_untyped(from),
            Op::Alu(to, Alu::Add, _) => gives_untyped = is_untyped(to),
            _ => {}
        }
        set = if writes == CLOBBERED { set & !CLOBBERED | 1 } else { set | writes };
        untyped = if gives_untyped { untyped | writes } else { untyped & !writes };
        if let Op::Label(label) | Op::Branch(.., label) | Op::Goto(label) = op {
            let met = &mut at_label[label.0];
            *met = (met.0 & set, met.1 | untyped);
            if let Op::Label(_) = op {
                (set, untyped) = *met;
            }
        }
        if let Op::Goto(_) | Op::Exit = op {
            (set, untyped) = UNREACHED;
        }
    }
    function
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::live::bpf::asm::{Cond, R0};

    #[test]
    fn only_loads_from_the_task_are_copies_and_they_keep_what_is_needed() {
        let (mut function, task) = (Function::new("f"), Reg(9));
        let end = function.label();
        function.store(At(FRAME, -8), 8, 0);
        function.load(R0, 8, task.at(16_u8));
        function.load(R1, 4, R0.at(4_u8));
        function.branch(R0, Cond::Eq, R1, end);
        function.load(R0, 8, Reg(7).at(0_u8));
        function.place(end);
        function.exit(R0);
        let text = copy_loads(function.finish(), task).to_string();
        let lines = Vec::from_iter(text.lines().map(str::trim));
        assert_eq!(lines.iter().filter(|it| **it == "call bpf_probe_read_kernel").count(), 2);
        let second = lines.iter().position(|it| *it == "*(u64 *)(r10-24) = r0").unwrap();
        assert_eq!(lines[second + 1..][..2], ["r3 = r0", "r3 += 4"]);
        assert_eq!(lines[second + 7..][..2], ["r1 = *(u32 *)(r10-16)", "r0 = *(u64 *)(r10-24)"]);
        assert!(lines.contains(&"r0 = *(u64 *)(r7+0)"));
    }
}
