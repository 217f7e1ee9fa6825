//! Going on after an error. libipt can start only at a PSB, which may be thousands of branches
//! away, while any packet with an address would do.

use super::libipt::{Library, Memory, Packet, Processor};
use super::pieces::PSB;

mod kind {
    pub const PSB: u32 = 3;
    pub const PSB_END: u32 = 4;
    pub const FUP: u32 = 5;
    pub const TIP: u32 = 6;
    pub const TIP_ENABLE: u32 = 7;
    pub const TIP_DISABLE: u32 = 8;
    pub const MODE: u32 = 11;
    /// From here to `CYC`, packets tell the time.
    pub const CBR: u32 = 14;
    pub const CYC: u32 = 18;
}

/// A `TIP.PGE` packet with a whole address.
const ENABLE_AT: u8 = 0xd1;

/// The same trace, rewritten to be switched off until its first branch to known code at or after
/// `offset`, with the time kept up to there. `None` if a PSB comes sooner.
pub(super) fn rewrite(
    (library, processor): (&Library, &Processor),
    bytes: &[u8],
    offset: usize,
    memory: Memory<'_>,
) -> Option<Vec<u8>> {
    let start = memchr::memmem::rfind(bytes.get(..offset)?, &PSB)?;
    let (mut out, mut at, mut ip, mut mode) = (Vec::new(), start, 0, &[][..]);
    let resumes = library.find_in_packets(&bytes[start..], processor, |packet| {
        let (own, ahead) = (bytes.get(at..at + usize::from(packet.size))?, at >= offset);
        at += own.len();
        match packet.kind {
            kind::PSB if ahead => return Some(false),
            kind::PSB | kind::PSB_END | kind::CBR..=kind::CYC => out.extend_from_slice(own),
            // Leaf 0 gives the width of the code.
            kind::MODE if own.last()? >> 5 == 0 => mode = own,
            kind::FUP | kind::TIP_DISABLE => ip = address(packet, ip)?,
            kind::TIP | kind::TIP_ENABLE => {
                ip = address(packet, ip)?;
                return (ahead && memory(ip, &mut [0]).is_some()).then_some(true);
            }
            _ => {}
        }
        None
    })?;
    resumes.then(|| [&out, mode, &[ENABLE_AT], &ip.to_le_bytes(), &bytes[at..]].concat())
}

/// A packet gives only the bits in which its address differs from the last one.
fn address(packet: &Packet, last: u64) -> Option<u64> {
    let [compression, bits] = packet.words;
    let keep = |width: u32| Some(last >> width << width | bits & ((1 << width) - 1));
    match compression as u32 {
        1 => keep(16),
        2 => keep(32),
        3 => Some(((bits << 16) as i64 >> 16) as u64),
        4 => keep(48),
        6 => Some(bits),
        _ => None,
    }
}
