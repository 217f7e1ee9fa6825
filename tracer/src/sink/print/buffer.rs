//! The output buffer. Most writes store a fixed number of bytes and then count only those that
//! matter, which spares a call to `memcpy` and a branch on the length.

use std::fmt;

/// How far past its end a write may store.
const SLACK: usize = 64;
/// Room for any number that a [`Pen`] writes.
pub const NUMBER: usize = 32;
const ZEROS: u64 = 0x3030_3030_3030_3030;

#[derive(Default)]
pub struct Buffer {
    /// Whatever lies past `len` means nothing.
    bytes: Vec<u8>,
    len: usize,
}

/// Appends under `ROOM` bytes, a power of two, to a [`Buffer`]. That is checked once, at the end.
pub struct Pen<'a, const ROOM: usize> {
    /// `ROOM` and `SLACK` bytes.
    window: &'a mut [u8],
    written: usize,
    len: &'a mut usize,
}

/// Text that a [`Pen`] writes in one store.
#[derive(Clone, Copy, Default)]
pub struct Short {
    bytes: [u8; Self::MAX],
    len: u8,
}

impl Short {
    pub const MAX: usize = 32;

    /// `None` if the parts together are too long.
    pub fn of(parts: &[&[u8]]) -> Option<Self> {
        let (text, mut bytes) = (parts.concat(), [0; Self::MAX]);
        bytes.get_mut(..text.len())?.copy_from_slice(&text);
        Some(Self { bytes, len: text.len() as u8 })
    }
}

impl Buffer {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { bytes: vec![0; capacity], len: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    #[inline]
    pub fn replace(&mut self, at: usize, byte: u8) {
        self.bytes[at] = byte;
    }

    /// The `room` bytes after its end with the slack after those, and its length.
    #[inline(always)]
    fn window(&mut self, room: usize) -> (&mut [u8], &mut usize) {
        let range = self.len..self.len + room + SLACK;
        if self.bytes.get(range.clone()).is_none() {
            self.grow(room);
        }
        (&mut self.bytes[range], &mut self.len)
    }

    #[inline(always)]
    pub fn pen<const ROOM: usize>(&mut self) -> Pen<'_, ROOM> {
        let (window, len) = self.window(ROOM);
        Pen { window, written: 0, len }
    }

    #[cold]
    fn grow(&mut self, room: usize) {
        self.bytes.resize((self.len + room + SLACK).next_power_of_two(), 0);
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        let (window, len) = self.window(bytes.len());
        window[..bytes.len()].copy_from_slice(bytes);
        *len += bytes.len();
    }

    /// Text that was rendered earlier.
    #[inline(always)]
    pub fn append(&mut self, piece: &Self) {
        // Inline, it would be merged with the copy below into one call of `memcpy`.
        #[inline(never)]
        fn copy(piece: &Buffer, to: &mut Buffer) {
            to.push(piece.bytes());
        }
        match piece.bytes.first_chunk::<SLACK>() {
            Some(from) if piece.len <= SLACK => {
                let (window, len) = self.window(0);
                window.copy_from_slice(from);
                *len += piece.len;
            }
            _ if piece.len == 0 => {}
            _ => copy(piece, self),
        }
    }

    /// So that `write!` needs no `?`: nothing here can fail.
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) {
        let _ = fmt::write(self, arguments);
    }
}

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

impl<const ROOM: usize> Pen<'_, ROOM> {
    #[inline(always)]
    fn store(&mut self, bytes: &[u8], counted: usize) {
        // The remainder changes nothing, but shows the compiler that the store is in bounds.
        self.window[self.written % ROOM..][..bytes.len()].copy_from_slice(bytes);
        self.written += counted;
    }

    /// At most `SLACK` bytes.
    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        self.store(bytes, bytes.len());
    }

    #[inline(always)]
    pub fn short(&mut self, text: &Short) {
        self.store(&text.bytes, text.len.into());
    }

    /// Eight digits, less their leading zeros.
    #[inline(always)]
    fn leading(&mut self, digits: u64) {
        let zeros = ((digits ^ ZEROS) | 1 << 56).trailing_zeros() & 56;
        self.store(&(digits >> zeros).to_le_bytes(), 8 - zeros as usize / 8);
    }

    #[inline(always)]
    pub fn unsigned(&mut self, number: u64) {
        const E8: u64 = 100_000_000;
        if number < 10 {
            return self.push(&[b'0' + number as u8]);
        }
        if let Some(&four) = FOUR_DIGITS.get(number as usize) {
            let zeros = usize::from(number < 100) + usize::from(number < 1000);
            return self.store(&(four >> (8 * zeros)).to_le_bytes(), 4 - zeros);
        }
        if number < E8 {
            return self.leading(decimal_digits(number));
        }
        let high = number / E8;
        if high < E8 {
            self.leading(decimal_digits(high));
        } else {
            self.leading(decimal_digits(high / E8));
            self.push(&decimal_digits(high % E8).to_le_bytes());
        }
        self.push(&decimal_digits(number % E8).to_le_bytes());
    }

    #[inline(always)]
    pub fn signed(&mut self, number: i64) {
        self.store(b"-", usize::from(number < 0));
        self.unsigned(number.unsigned_abs());
    }

    /// `"0x…"`, with the quotes.
    #[inline(always)]
    pub fn address(&mut self, number: u64) {
        self.push(b"\"0x");
        let (high, low) = ((number >> 32) as u32, hex_digits(number as u32));
        if high == 0 {
            self.leading(low);
        } else {
            self.leading(hex_digits(high));
            self.push(&low.to_le_bytes());
        }
        self.push(b"\"");
    }
}

impl<const ROOM: usize> Drop for Pen<'_, ROOM> {
    #[inline(always)]
    fn drop(&mut self) {
        assert!(self.written < ROOM, "a pen wrote more than it asked room for");
        *self.len += self.written;
    }
}

/// The text of each number under 10,000, with leading zeros.
static FOUR_DIGITS: [u32; 10_000] = {
    let (mut table, mut number) = ([0; 10_000], 0);
    while number < 10_000 {
        let digits = [
            (number / 1000) as u8,
            (number / 100 % 10) as u8,
            (number / 10 % 10) as u8,
            (number % 10) as u8,
        ];
        table[number] = u32::from_le_bytes(digits) | ZEROS as u32;
        number += 1;
    }
    table
};

/// The text of a number under 10^8 in the bytes of a word, the first digit in the lowest.
#[inline(always)]
fn decimal_digits(number: u64) -> u64 {
    let four = |number: u32| u64::from(FOUR_DIGITS[number as usize]);
    four(number as u32 / 10_000) | four(number as u32 % 10_000) << 32
}

/// The same in hexadecimal. It spreads the nibbles over the bytes, and lifts those above 9 to `a`.
#[inline(always)]
fn hex_digits(number: u32) -> u64 {
    let number = u64::from(number);
    let halves = (number | number << 16) & 0x0000_ffff_0000_ffff;
    let bytes = (halves | halves << 8) & 0x00ff_00ff_00ff_00ff;
    let digits = ((bytes | bytes << 4) & 0x0f0f_0f0f_0f0f_0f0f).swap_bytes();
    let letters = ((digits + 0x0606_0606_0606_0606) >> 4) & 0x0101_0101_0101_0101;
    digits + ZEROS + letters * u64::from(b'a' - b'0' - 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_the_standard_library_writes_them() {
        let edges = (0..20).map(|power| 10_u64.pow(power)).chain((0..64).map(|power| 1 << power));
        let edges = edges.flat_map(|edge| [edge - 1, edge, edge + 1, edge.wrapping_neg()]);
        let halves = (0..10_000).map(|half| half * 10_001);
        for number in edges.chain(halves) {
            let mut buffer = Buffer::default();
            buffer.pen::<NUMBER>().unsigned(number);
            buffer.pen::<NUMBER>().signed(number as i64);
            buffer.pen::<NUMBER>().address(number);
            assert_eq!(
                buffer.bytes(),
                format!("{number}{}\"{number:#x}\"", number as i64).as_bytes()
            );
        }
    }

    #[test]
    fn pieces_of_any_length_are_appended_whole() {
        for len in 0..200 {
            let text: Vec<u8> = (0..len).collect();
            let (mut piece, mut buffer) = (Buffer::default(), Buffer::default());
            piece.push(&text);
            buffer.append(&piece);
            buffer.append(&piece);
            assert_eq!(buffer.bytes(), text.repeat(2));
        }
    }
}
