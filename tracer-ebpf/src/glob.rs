//! Globs, by the Shift-And method: a few operations for each byte, and no way back.
//!
//! These are global functions, which the verifier checks once and not for each call. So their
//! pointers may be null, and the tracer's linker states the sizes of what they point to.

use crate::abi::{Automaton, GLOB_CHUNK, PATH_MAX, matched};

type Chunk = [u8; GLOB_CHUNK];
type Text = [Chunk; PATH_MAX / GLOB_CHUNK];

#[inline(always)]
fn first_state<const W: usize>() -> [u64; W] {
    core::array::from_fn(|word| u64::from(word == 0))
}

#[inline(always)]
fn any<const W: usize>(bits: impl Fn(usize) -> u64) -> bool {
    (0..W).fold(0, |all, word| all | bits(word)) != 0
}

/// Moves `state` over a part of a text, which ends at a NUL or after `len` bytes.
#[inline(always)]
fn advance<const W: usize, const N: usize>(
    text: &[u8; N],
    len: u64,
    glob: &Automaton<W>,
    state: &mut [u64; W],
) -> u64 {
    for (at, &byte) in (0..).zip(text) {
        if at >= len || byte == 0 {
            return any::<W>(|word| state[word] & glob.whole[word]).into();
        }
        let (next, mut carry) = (&glob.bytes[usize::from(byte)], 0);
        for (word, bits) in state.iter_mut().enumerate() {
            (*bits, carry) =
                ((*bits << 1 | carry) & next[word] | *bits & glob.stars[word], *bits >> 63);
        }
    }
    if any::<W>(|word| state[word] & glob.whole[word] & glob.stars[word]) {
        matched::YES
    } else if any::<W>(|word| state[word]) {
        matched::UNDECIDED
    } else {
        matched::NO
    }
}

/// For a task's name.
#[unsafe(no_mangle)]
extern "C" fn match_name(name: Option<&[u8; 16]>, glob: Option<&Automaton<1>>) -> u64 {
    let (Some(name), Some(glob)) = (name, glob) else { return matched::NO };
    advance(name, 16, glob, &mut first_state())
}

/// A loop in two functions is verified in the sum of their turns, not in the product.
macro_rules! matchers {
    ($($words:literal: $outer:ident, $inner:ident;)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $inner(
            text: Option<&Chunk>,
            len: u64,
            glob: Option<&Automaton<$words>>,
            state: Option<&mut [u64; $words]>,
        ) -> u64 {
            let (Some(text), Some(glob), Some(state)) = (text, glob, state) else {
                return matched::NO;
            };
            advance(text, len, glob, state)
        }

        #[unsafe(no_mangle)]
        extern "C" fn $outer(text: Option<&Text>, mut len: u64, glob: Option<&Automaton<$words>>) -> u64 {
            let (Some(text), Some(glob)) = (text, glob) else { return matched::NO };
            let mut state = first_state();
            for chunk in text {
                match $inner(Some(chunk), len, Some(glob), Some(&mut state)) {
                    matched::UNDECIDED => len -= GLOB_CHUNK as u64,
                    outcome => return outcome,
                }
            }
            matched::UNDECIDED
        }
    )*};
}

matchers! {
    1: match_short, advance_short;
    4: match_long, advance_long;
}
