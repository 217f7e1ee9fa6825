//! The flow of control in x86-64 code.

use iced_x86::{Decoder, DecoderOptions, Mnemonic, OpKind, Register};

use super::{CodeFlow, Instruction, Pointer};

/// `pause; lfence`, where a retpoline holds speculation. It follows the retpoline's `call`.
const SPECULATION_TRAP: &[u8] = &[0xf3, 0x90, 0x0f, 0xae, 0xe8];
/// `lea 8(%rsp),%rsp; ret`, which that `call` leads to in a return thunk.
const THUNK_RETURN: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x08, 0xc3];

pub fn decode(code: &[u8], start: u64) -> Box<dyn Iterator<Item = Instruction> + '_> {
    let from = move |address: u64| code.get(address.wrapping_sub(start) as usize..).unwrap_or(&[]);
    // The register that was last given a sum of two registers, and still holds it.
    let (mut sum, mut popped) = (Register::None, false);
    let decoder = Decoder::with_ip(64, code, start, DecoderOptions::NONE);
    Box::new(decoder.into_iter().map(move |it| {
        let target = (it.op0_kind() == OpKind::NearBranch64).then(|| it.near_branch_target());
        let data = (it.memory_base() == Register::RIP).then(|| it.memory_displacement64());
        let (first, mut end) = (it.op0_register(), it.next_ip());
        let flow = match (it.mnemonic(), target, data) {
            (Mnemonic::Call, Some(target), _) if from(end).starts_with(SPECULATION_TRAP) => {
                if from(target).starts_with(THUNK_RETURN) {
                    end = end.max(target + THUNK_RETURN.len() as u64);
                    CodeFlow::Return
                } else {
                    CodeFlow::Indirect(Pointer::AfterEpilogue)
                }
            }
            (Mnemonic::Call, ..) => CodeFlow::Call,
            (Mnemonic::Jmp, Some(target), _) => CodeFlow::Jump(target),
            (_, Some(target), _) => CodeFlow::Branch(target),
            (Mnemonic::Jmp, _, Some(slot)) => CodeFlow::Indirect(Pointer::Slot(slot)),
            (Mnemonic::Jmp, ..) => CodeFlow::Indirect(match it.op0_kind() {
                OpKind::Register if first == sum => Pointer::Sum,
                _ if popped => Pointer::AfterEpilogue,
                OpKind::Memory if it.memory_index_scale() == 8 => Pointer::Table(
                    (it.memory_base() == Register::None).then(|| it.memory_displacement64()),
                ),
                _ => Pointer::Other,
            }),
            (Mnemonic::Ret, ..) => CodeFlow::Return,
            (Mnemonic::Int3 | Mnemonic::Ud1 | Mnemonic::Ud2 | Mnemonic::Hlt, ..) => CodeFlow::Trap,
            (Mnemonic::INVALID | Mnemonic::Retf | Mnemonic::Iretq, ..) => CodeFlow::Unknown,
            _ => CodeFlow::Next,
        };
        let adds = it.mnemonic() == Mnemonic::Add;
        if adds && it.op1_kind() == OpKind::Register {
            sum = first;
        } else if first == sum || flow == CodeFlow::Call {
            sum = Register::None;
        }
        popped = matches!(it.mnemonic(), Mnemonic::Pop | Mnemonic::Leave)
            || adds && first == Register::RSP;
        let taken = match (it.mnemonic(), it.op1_kind()) {
            (Mnemonic::Lea, _) => data,
            (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => Some(it.immediate(1)),
            _ => None,
        };
        let defies_probes = flow == CodeFlow::Trap || has_bad_prefix(from(it.ip()));
        Instruction { address: it.ip(), end, flow, data, taken, defies_probes }
    }))
}

/// `lock`, the segments but for `fs` and `gs`, and AVX, which older kernels take for other opcodes.
fn has_bad_prefix(code: &[u8]) -> bool {
    let first = code.iter().find(|byte| !matches!(byte, 0x64..=0x67 | 0xf2 | 0xf3));
    matches!(first, Some(0xf0 | 0x26 | 0x2e | 0x36 | 0x3e | 0x62 | 0xc4 | 0xc5))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn last(code: &[u8]) -> CodeFlow {
        decode(code, 0x1000).last().unwrap().flow
    }

    #[test]
    fn a_switch_is_told_from_a_call_through_a_pointer() {
        // add %rdx,%rax; jmp *%rax
        assert_eq!(last(&[0x48, 0x01, 0xd0, 0xff, 0xe0]), CodeFlow::Indirect(Pointer::Sum));
        // add %rdx,%rax; mov (%rax),%rax; jmp *%rax
        let loaded = [0x48, 0x01, 0xd0, 0x48, 0x8b, 0x00, 0xff, 0xe0];
        assert_eq!(last(&loaded), CodeFlow::Indirect(Pointer::Other));
        // jmp *0x2000(,%rdi,8)
        let table = [0xff, 0x24, 0xfd, 0x00, 0x20, 0x00, 0x00];
        assert_eq!(last(&table), CodeFlow::Indirect(Pointer::Table(Some(0x2000))));
        // jmp *0x10(%rip)
        assert_eq!(last(&[0xff, 0x25, 0x10, 0, 0, 0]), CodeFlow::Indirect(Pointer::Slot(0x1016)));
    }
}
