//! arm64 code that signs its return addresses marks that in its unwind rules, and framehop gives up
//! on a function at such a mark. The unwinder strips every signature, so the marks can go.

use rustc_hash::FxHashMap;

use crate::model::wire::{Cursor, until_nul};

const NEGATE_RETURN_ADDRESS_STATE: u8 = 0x2d;
const NOP: u8 = 0;

/// Rewrites an `.eh_frame` section, or else a `.debug_frame` one, as far as it makes sense.
pub(super) fn remove_marks(section: &mut [u8], is_eh_frame: bool) -> Option<()> {
    // By the offset of each common entry: the size of an address, and whether data follows that.
    let mut forms = FxHashMap::default();
    let mut at = 0;
    loop {
        let len = Cursor::at(section, at).u32()? as usize;
        let entry = section.get_mut(at + 4..at + 4 + len)?;
        let id = Cursor::new(entry).u32()?;
        if !is_eh_frame {
            if id != u32::MAX {
                clear(entry, (8, false));
            }
        } else if id == 0 {
            forms.extend(form(entry).map(|form| (at, form)));
        } else if let Some(&form) = forms.get(&(at + 4).wrapping_sub(id as usize)) {
            clear(entry, form);
        }
        at += 4 + len;
    }
}

fn form(common: &[u8]) -> Option<(usize, bool)> {
    let letters = until_nul(common.get(5..)?);
    if !letters.starts_with(b"z") {
        return Some((8, false));
    }
    let mut cursor = Cursor::at(common, 6 + letters.len());
    let len = (0..4).try_fold(0, |_, _| number(&mut cursor))?;
    // Of the letters that have data, `R` comes last. It gives the encoding of addresses.
    let encoding = cursor.take(len)?.last().filter(|_| letters.contains(&b'R'));
    Some((if encoding.is_some_and(|encoding| encoding & 7 == 3) { 4 } else { 8 }, true))
}

fn clear(entry: &mut [u8], (address_size, has_data): (usize, bool)) -> Option<()> {
    let mut cursor = Cursor::at(entry, 4 + 2 * address_size);
    if has_data {
        number(&mut cursor).and_then(|len| cursor.take(len))?;
    }
    let mut at = entry.len() - cursor.rest().len();
    loop {
        if *entry.get(at)? == NEGATE_RETURN_ADDRESS_STATE {
            entry[at] = NOP;
        }
        // What follows each opcode: bytes, LEB128 numbers, and whether the last is a block's length.
        let (bytes, numbers, block) = match entry[at] {
            0x00 | 0x0a | 0x0b | 0x40..=0x7f | 0xc0.. => (0, 0, false),
            code @ 0x02..=0x04 => (1 << (code - 2), 0, false),
            0x06..=0x08 | 0x0d | 0x0e | 0x13 | 0x2e | 0x80..=0xbf => (0, 1, false),
            0x05 | 0x09 | 0x0c | 0x11 | 0x12 | 0x14 | 0x15 => (0, 2, false),
            0x0f => (0, 1, true),
            0x10 | 0x16 => (0, 2, true),
            _ => return None,
        };
        let mut cursor = Cursor::at(entry, at + 1 + bytes);
        let last = (0..numbers).try_fold(0, |_, _| number(&mut cursor))?;
        cursor.take(if block { last } else { 0 })?;
        at = entry.len() - cursor.rest().len();
    }
}

fn number(cursor: &mut Cursor<'_>) -> Option<usize> {
    let len = cursor.rest().iter().take(10).position(|&byte| byte < 0x80)? + 1;
    Some(cursor.take(len)?.iter().rev().fold(0, |sum, &byte| sum << 7 | usize::from(byte & 0x7f)))
}
