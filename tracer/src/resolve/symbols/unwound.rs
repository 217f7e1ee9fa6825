//! A sample's unwinding, stored in the sample itself.
//!
//! The copy of a stack has a size, and a smaller one for the part that holds. Other readers skip what
//! lies between. That is where the frames go, then a word with their number and any cut, then a mark.

use super::chain::Cut;
use super::unwind::UnwoundFrame;
use crate::model::record::Sample;
use crate::model::wire::Cursor;

const MARK: u64 = u64::from_le_bytes(*b"PTLchain");
/// Set in a return address.
const RETURNED: u64 = 1 << 62;
const MAX_RECORD: usize = u16::MAX as usize & !7;

/// Where its copy of the stack starts, the bytes that hold, and all its bytes.
fn room<'a>(sample: &Sample<'a>) -> Option<(usize, &'a [u8], &'a [u8])> {
    let (bytes, stack) =
        (sample.bytes(), sample.rest().user_stack.filter(|stack| !stack.is_empty())?);
    let at = stack.as_ptr().addr().checked_sub(bytes.as_ptr().addr())?;
    let mut cursor = Cursor::at(bytes, at.checked_sub(8)?);
    Some((at, stack, cursor.u64().and_then(|size| cursor.take(size as usize))?))
}

/// Appends the frames, and gives their cut.
pub(super) fn load(sample: &Sample<'_>, out: &mut Vec<UnwoundFrame>) -> Option<Option<Cut>> {
    let (_, stack, room) = room(sample)?;
    let mut words = room[stack.len()..].as_rchunks().1.iter().map(|word| u64::from_le_bytes(*word));
    let (_, last) = (words.next_back().filter(|&word| word == MARK)?, words.next_back()?);
    let first = words.len().checked_sub(last as u32 as usize)?;
    out.extend(
        words
            .skip(first)
            .map(|word| if word >> 62 == 1 { (word ^ RETURNED, true) } else { (word, false) }),
    );
    Some(Cut::ALL.into_iter().find(|&cut| cut as u64 + 1 == last >> 32))
}

/// Replaces `out` with the sample and its frames. A record that is full gives up the top of its stack.
pub(super) fn store(
    sample: &Sample<'_>,
    frames: &[UnwoundFrame],
    cut: Option<Cut>,
    out: &mut Vec<u8>,
) -> Option<()> {
    let (bytes, (at, stack, room)) = (sample.bytes(), room(sample)?);
    let (after, added) = (bytes.get(at + room.len() + 8..)?, 8 * (frames.len() + 2));
    let kept = stack.len().min(MAX_RECORD.checked_sub(at + added + 8 + after.len())? & !7);
    out.clear();
    out.extend_from_slice(&bytes[..at - 8]);
    out.extend(((kept.next_multiple_of(8) + added) as u64).to_le_bytes());
    out.extend_from_slice(&stack[..kept]);
    out.resize(at + kept.next_multiple_of(8), 0);
    let words = frames.iter().map(|&(ip, returned)| if returned { ip | RETURNED } else { ip });
    let last = frames.len() as u64 | cut.map_or(0, |cut| cut as u64 + 1) << 32;
    out.extend(words.chain([last, MARK, kept as u64]).flat_map(u64::to_le_bytes));
    out.extend_from_slice(after);
    let len = u16::try_from(out.len()).ok()?;
    out[6..8].copy_from_slice(&len.to_le_bytes());
    Some(())
}
