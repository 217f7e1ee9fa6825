//! The flow of control in arm64 code.

use super::{CodeFlow, Instruction, Pointer};

pub fn decode(code: &[u8], start: u64) -> Box<dyn Iterator<Item = Instruction> + '_> {
    // What the instruction before would make of a `br`, and through which register.
    let mut before = (Pointer::Other, None);
    // What the last `adrp` to each register gave it.
    let mut pages = [None::<u64>; 32];
    Box::new(code.as_chunks().0.iter().zip((start..).step_by(4)).map(move |(bytes, address)| {
        let word = u32::from_le_bytes(*bytes);
        let is = |mask: u32, value: u32| word & mask == value;
        // A signed number of words, in `bits` bits from bit `low` up.
        let relative = |low: u32, bits: u32| {
            let words = (word << (32 - low - bits)) as i32 >> (32 - bits);
            address.wrapping_add_signed(4 * i64::from(words))
        };
        let flow = match () {
            // b, then bl
            _ if is(0xfc00_0000, 0x1400_0000) => CodeFlow::Jump(relative(0, 26)),
            _ if is(0xfc00_0000, 0x9400_0000) => CodeFlow::Call,
            // b.cond and cbz, then tbz
            _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
                CodeFlow::Branch(relative(5, 19))
            }
            _ if is(0x7e00_0000, 0x3600_0000) => CodeFlow::Branch(relative(5, 14)),
            _ if is(0xffff_fc1f, 0xd65f_0000) => CodeFlow::Return,
            // retaa and retab, which the kernel can neither step nor simulate
            _ if is(0xffff_fbff, 0xd65f_0bff) => CodeFlow::Unknown,
            // blr and br, with or without authentication
            _ if is(0xfeff_f000, 0xd63f_0000) => CodeFlow::Call,
            _ if is(0xfeff_f000, 0xd61f_0000) => CodeFlow::Indirect(match before {
                (_, Some(register)) if register != word >> 5 & 31 => Pointer::Other,
                (pointer, _) => pointer,
            }),
            // brk, then udf
            _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => CodeFlow::Trap,
            _ => CodeFlow::Next,
        };
        before = match () {
            // add of two registers, then ldr with a scaled index
            _ if is(0xff00_0000, 0x8b00_0000) => (Pointer::Sum, Some(word & 31)),
            _ if is(0xffe0_1c00, 0xf860_1800) => (Pointer::Table(None), Some(word & 31)),
            // ldp that pops, and add to sp
            _ if is(0xffc0_03e0, 0xa8c0_03e0) || is(0xff80_03ff, 0x9100_03ff) => {
                (Pointer::AfterEpilogue, None)
            }
            _ => (Pointer::Other, None),
        };
        // ldr of a literal
        let data = is(0x3b00_0000, 0x1800_0000).then(|| relative(5, 19));
        let taken = pages[(word >> 5 & 31) as usize].filter(|_| is(0xffc0_0000, 0x9100_0000));
        let taken = taken.map(|page| page.wrapping_add(u64::from(word >> 10 & 0xfff)));
        if is(0x9f00_0000, 0x9000_0000) {
            let count = relative(5, 19).wrapping_sub(address) | u64::from(word >> 29 & 3);
            pages[(word & 31) as usize] = Some((address & !0xfff).wrapping_add(count << 12));
        }
        // Exclusive loads and stores.
        let defies_probes =
            matches!(flow, CodeFlow::Trap | CodeFlow::Unknown) || is(0x3f80_0000, 0x0800_0000);
        Instruction { address, end: address + 4, flow, data, taken, defies_probes }
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_jump_is_known() {
        let listing = [
            (0x17ff_fffc, CodeFlow::Jump(0xff0)),              // b .-16
            (0x5400_0041, CodeFlow::Branch(0x100c)),           // b.ne .+8
            (0xb4ff_ffe0, CodeFlow::Branch(0x1004)),           // cbz x0, .-4
            (0x3718_0060, CodeFlow::Branch(0x1018)),           // tbnz w0, #3, .+12
            (0x9400_0010, CodeFlow::Call),                     // bl .+64
            (0xd63f_0020, CodeFlow::Call),                     // blr x1
            (0xd61f_0200, CodeFlow::Indirect(Pointer::Other)), // br x16
            (0x8b20_8820, CodeFlow::Next),                     // add x0, x1, w0, sxtb #2
            (0xd61f_0000, CodeFlow::Indirect(Pointer::Sum)),   // br x0
            (0xd420_7d00, CodeFlow::Trap),                     // brk #1000
            (0xd65f_0bff, CodeFlow::Unknown),                  // retaa
            (0xd65f_03c0_u32, CodeFlow::Return),               // ret
        ];
        let code: Vec<u8> = listing.iter().flat_map(|(word, _)| word.to_le_bytes()).collect();
        let flows: Vec<CodeFlow> = decode(&code, 0x1000).map(|it| it.flow).collect();
        assert_eq!(flows, listing.map(|(_, flow)| flow));
    }
}
