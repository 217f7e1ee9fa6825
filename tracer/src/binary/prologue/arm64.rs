//! The instructions of arm64 that prologues are made of.

use super::Effect;

/// As a source of data, register 31 is zero and not the stack pointer.
const ZERO: u16 = 32;

fn effect(word: u32) -> Option<Vec<Effect>> {
    let is = |mask: u32, value: u32| word & mask == value;
    let bits = |low: u32, count: u32| word >> low & ((1 << count) - 1);
    let signed =
        |low: u32, count: u32| i64::from((word << (32 - low - count)) as i32 >> (32 - count));
    let data = |low| Some(bits(low, 5) as u16).filter(|&it| it != 31).unwrap_or(ZERO);
    let (base, size, wide) =
        (bits(5, 5) as u16, 1_u8 << bits(30, 2), if bits(31, 1) == 1 { 8 } else { 4 });
    // Those of floating-point registers store nothing that is followed.
    let store = |from, offset, size| Effect::Store {
        from: if bits(26, 1) == 0 { from } else { ZERO },
        base,
        offset,
        size,
    };
    let moved = |offset| Effect::Add { to: base, from: base, offset };
    Some(match () {
        // stp, with an offset or moving its base first
        _ if is(0x3b40_0000, 0x2900_0000) => {
            let size = if bits(26, 1) == 0 { wide } else { 4 << bits(30, 2) };
            let offset = signed(15, 7) * i64::from(size);
            let stores =
                [store(data(0), offset, size), store(data(10), offset + i64::from(size), size)];
            stores.into_iter().chain((bits(23, 1) == 1).then(|| moved(offset))).collect()
        }
        // str with an offset, then stur, then str that moves its base first
        _ if is(0x3bc0_0000, 0x3900_0000) => {
            vec![store(data(0), i64::from(bits(10, 12) * u32::from(size)), size)]
        }
        _ if is(0x3be0_0c00, 0x3800_0000) => vec![store(data(0), signed(12, 9), size)],
        _ if is(0x3be0_0c00, 0x3800_0c00) => {
            vec![store(data(0), signed(12, 9), size), moved(signed(12, 9))]
        }
        // ldr with an offset
        _ if is(0x3fc0_0000, 0x3940_0000) => {
            vec![Effect::Load {
                to: data(0),
                base,
                offset: i64::from(bits(10, 12) * u32::from(size)),
                size,
            }]
        }
        // add and sub of a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let offset = i64::from(bits(10, 12) << (12 * bits(22, 1)));
            vec![Effect::Add {
                to: bits(0, 5) as u16,
                from: base,
                offset: if bits(30, 1) == 0 { offset } else { -offset },
            }]
        }
        // mov of a register, then and with 1, then mov of a constant and adrp, then hints
        _ if is(0x7fe0_ffe0, 0x2a00_03e0) => {
            vec![Effect::Copy { to: data(0), from: data(16), size: wide }]
        }
        _ if is(0xffff_fc00, 0x1200_0000) => {
            vec![Effect::Copy { to: data(0), from: data(5), size: 1 }]
        }
        _ if is(0x1f80_0000, 0x1280_0000) || is(0x1f00_0000, 0x1000_0000) => {
            vec![Effect::Change(data(0))]
        }
        _ if is(0xffff_f01f, 0xd503_201f) => Vec::new(),
        _ => return None,
    })
}

pub fn effects(code: &[u8]) -> Vec<Effect> {
    code.as_chunks()
        .0
        .iter()
        .map_while(|bytes| effect(u32::from_le_bytes(*bytes)))
        .flatten()
        .collect()
}
