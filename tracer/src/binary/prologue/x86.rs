//! The instructions of x86-64 that prologues are made of.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::Effect;

const STACK_POINTER: u16 = 7;
/// DWARF's number for each register, in the order of their encoding.
const NUMBERS: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

/// A general register's number, and how many of its lowest bytes it is: none for `%ah` and the like.
fn general(register: Register) -> Option<(u16, u8)> {
    let from = |first: Register| (register as usize).checked_sub(first as usize);
    if let Some(at @ ..20) = from(Register::AL) {
        return Some((NUMBERS[if at < 4 { at } else { at - 4 }], u8::from(!(4..8).contains(&at))));
    }
    from(Register::AX).filter(|&at| at < 48).map(|at| (NUMBERS[at % 16], 2 << (at / 16)))
}

fn effect(it: &Instruction) -> Option<Vec<Effect>> {
    use Mnemonic::*;
    let (first, second) = (general(it.op0_register()), general(it.op1_register()));
    let is_plain = it.memory_index() == Register::None && it.segment_prefix() == Register::None;
    let base = general(it.memory_base()).filter(|_| is_plain).map(|(base, _)| base);
    let (offset, constant) =
        (it.memory_displacement64() as i64, it.try_immediate(1).ok().map(|it| it as i64));
    Some(vec![match (it.mnemonic(), first, second, base) {
        (Push, Some((_, 8)), ..) => {
            Effect::Add { to: STACK_POINTER, from: STACK_POINTER, offset: -8 }
        }
        (Mov | Movzx | Movsx | Movsxd, Some((to, wide @ 1..)), Some((from, size @ 1..)), _) => {
            Effect::Copy { to, from, size: size.min(wide) }
        }
        (Mov, None, Some((from, size @ 1..)), Some(base)) if it.op0_kind() == OpKind::Memory => {
            Effect::Store { from, base, offset, size }
        }
        (Mov, Some((to, size @ 1..)), None, Some(base)) => Effect::Load { to, base, offset, size },
        (Lea, Some((to, 8)), _, Some(from)) => Effect::Add { to, from, offset },
        (Sub, Some((to, 8)), ..) if let Some(constant) = constant => {
            Effect::Add { to, from: to, offset: -constant }
        }
        // That is how a bool is made sure of.
        (And, Some((to, 1..)), ..) if constant == Some(1) => Effect::Copy { to, from: to, size: 1 },
        (Nop | Endbr64 | Cmp | Test, ..) => return Some(Vec::new()),
        (
            Mov | Movzx | Movsx | Movsxd | Lea | Add | Sub | And | Or | Xor | Shl | Shr | Sar
            | Movd | Movq | Movss | Movsd | Movaps | Movups | Movapd | Pxor | Xorps | Vmovss
            | Vmovsd | Vmovaps,
            ..,
        ) if it.op0_kind() != OpKind::MemoryESRDI => {
            return Some(Vec::from_iter(first.map(|(register, _)| Effect::Change(register))));
        }
        _ => return None,
    }])
}

pub fn effects(code: &[u8]) -> Vec<Effect> {
    Decoder::new(64, code, DecoderOptions::NONE)
        .into_iter()
        .map_while(|it| effect(&it))
        .flatten()
        .collect()
}
