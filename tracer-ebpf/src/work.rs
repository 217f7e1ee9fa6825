//! Where the data of one field of a system call is put together. A CPU runs one such program at a
//! time. The places are kept in memory, so the verifier checks each step once and not for each length.

use crate::kernel::{self, integer};
use crate::maps::WORK;

/// The data starts here, and a path grows from here to the front.
pub const MIDDLE: u64 = 2048;
const PLACES: usize = 4096;
/// The most bytes of one write.
pub const MAX_LEN: u64 = 2047;

#[repr(C)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    /// What a loop carries from one step to the next.
    pub state: [u64; 5],
    digits: [u8; 64],
    bytes: [u8; PLACES + MAX_LEN as usize + 1],
}

#[inline(always)]
pub fn work() -> Option<&'static mut Work> {
    kernel::own_element(&WORK, 0)
}

/// A length that the verifier knows to be small enough.
#[inline(always)]
pub fn bounded(len: u64) -> u64 {
    kernel::load(&len) & MAX_LEN
}

impl Work {
    #[inline(always)]
    pub fn at(&mut self, place: u64) -> &mut [u8] {
        &mut self.bytes[kernel::load(&place) as usize % PLACES..]
    }

    #[inline(always)]
    pub fn word(&mut self, place: u64) -> u64 {
        *integer(self.at(place))
    }

    /// Where the next byte goes.
    #[inline(always)]
    pub fn next(&mut self) -> *mut u8 {
        self.at(self.end).as_mut_ptr()
    }

    #[inline(always)]
    pub fn put<const N: usize>(&mut self, text: &[u8; N]) {
        let to = self.at(self.end);
        (0..N).for_each(|at| kernel::store(&mut to[at], text[at]));
        self.advance(N as u64);
    }

    #[inline(always)]
    pub fn advance(&mut self, len: u64) {
        let end = self.end + len;
        kernel::store(&mut self.end, end);
    }

    /// False if the memory is not resident.
    #[inline(always)]
    pub fn put_user(&mut self, from: u64, len: u64) -> bool {
        let is_read = kernel::copy_user(self.next(), bounded(len), from);
        self.advance(len);
        is_read
    }

    #[inline(always)]
    pub fn put_zeroes(&mut self, len: u64) {
        // A read that fails clears its buffer.
        self.put_user(0, len);
    }
}

/// The verifier checks this once, whoever calls it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_number(mut number: u64, is_hex: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    let base = 10 + 6 * (is_hex & 1);
    for at in (12..32).rev() {
        let rest = number.checked_div(base).unwrap_or(0);
        let digit = number - rest * base;
        // From 10 on, the letters; with no branch for the verifier to follow.
        kernel::store(
            &mut work.digits[at],
            (digit + 48 + 39 * (core::hint::black_box(digit + 6) >> 4)) as u8,
        );
        kernel::store(&mut work.state[4], at as u64);
        number = rest;
        if number == 0 {
            break;
        }
    }
    let first = kernel::load(&work.state[4]) % 32;
    kernel::copy(work.next(), 32 - first, work.digits[first as usize..].as_ptr() as u64);
    work.advance(32 - first);
    0
}
