//! The hashes of keys that are too long for generated code.

use crate::abi::{HASH_FACTORS, MAX_CHAIN, PATH_MAX};
use crate::kernel::{self, Record};

const ONES: u64 = u64::MAX / 0xff;

#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    HASH_FACTORS.into_iter().fold(hash ^ word, |hash, factor| {
        let product = hash.wrapping_mul(factor);
        product ^ product >> 32
    })
}

/// Takes in a text up to its NUL, or its first `len` bytes.
#[inline(always)]
fn text(mut hash: u64, len: u64, max_words: u64, word_at: impl Fn(u64) -> u64) -> u64 {
    for index in 0..max_words {
        let left = len.wrapping_sub(8 * index);
        let word = word_at(index);
        let nuls = word.wrapping_sub(ONES) & !word & ONES << 7;
        if nuls != 0 || left < 8 {
            let within = if left < 8 { (1 << (8 * left)) - 1 } else { u64::MAX };
            return mix(hash, word & (nuls ^ nuls.wrapping_sub(1)) & within);
        }
        hash = mix(hash, word);
    }
    hash
}

/// For an array of characters, whose size the caller's code knows.
#[unsafe(no_mangle)]
extern "C" fn hash_name(hash: u64, record: Record, offset: u64, size: u64) -> u64 {
    text(hash, size, PATH_MAX as u64 / 8, |index| *record.part(offset + 8 * index))
}

/// The verifier checks this once, whoever calls it.
#[unsafe(no_mangle)]
extern "C" fn hash_text(hash: u64, words: Option<&[u64; PATH_MAX / 8]>, len: u64) -> u64 {
    let Some(words) = words else { return hash };
    text(hash, len, words.len() as u64, |index| words[index as usize])
}

/// Likewise. `len` is in bytes.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn hash_words(hash: u64, words: Option<&[u64; MAX_CHAIN]>, len: u64) -> u64 {
    let Some(words) = words else { return hash };
    let mut hash = mix(hash, len);
    for (at, word) in (0..).step_by(8).zip(words) {
        if at >= kernel::load(&len) {
            break;
        }
        hash = mix(hash, *word);
    }
    hash
}

/// For the chain of a record that has at most `max_len` bytes before it.
#[unsafe(no_mangle)]
extern "C" fn hash_chain(hash: u64, record: Record, max_len: u64) -> u64 {
    let start = (record.len() + 7) & !7;
    if start > max_len {
        return hash;
    }
    hash_words(hash, Some(record.part(start)), record.head().chain_len.into())
}
