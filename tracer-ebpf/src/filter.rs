//! `--where`: runs the steps that user space compiled. Each turn of the loop tests one number, or
//! moves a pattern on by one byte.

use crate::abi::{Step, comparison, next, subject};
use crate::kernel::{self, address_of, read};
use crate::maps::{STEPS, TOKENS};

/// Bounds the time that one event can take. Past it, user space decides.
const MAX_TURNS: u32 = 8192;

/// No step, and below both verdicts.
const UNDECIDED: u64 = next::DROP as u64 - 1;

#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Verdict {
    Keep,
    Drop,
    Undecided,
}

/// Addresses are kept as numbers and read through a helper, so that they need no proof of bounds.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Run {
    raw: u64,
    comm: u64,
    /// The next byte of the text that is being matched; 0 between texts.
    at: u64,
    end: u64,
    /// Where to go on if the last star has to take one more byte; 0 before the first star.
    retry_at: u64,
    retry_token: u32,
    token: u32,
    step: u64,
}

#[inline(never)]
pub fn judge(first_step: u32, raw: u64) -> Verdict {
    let comm = kernel::comm();
    let start = Run { raw, comm: address_of(&comm), step: first_step.into(), ..Run::default() };
    // Copied by the helper here and in each turn, so that the verifier tracks none of its values.
    let mut run: Run = read(address_of(&start));
    kernel::repeat(MAX_TURNS, turn, &mut run);
    match run.step as u32 {
        next::KEEP => Verdict::Keep,
        next::DROP => Verdict::Drop,
        _ => Verdict::Undecided,
    }
}

extern "C" fn turn(_: u64, shared: &mut Run) -> i64 {
    let mut run = *shared;
    let Some(step) = STEPS.get(run.step as u32) else { return 1 };
    let outcome = if run.at != 0 {
        run.match_byte(step)
    } else if step.subject <= subject::CPU {
        Some(run.compare(step))
    } else {
        run.find_text(step);
        None
    };
    if let Some(holds) = outcome {
        run.step = if holds { step.on_true } else { step.on_false }.into();
        run.at = 0;
    }
    kernel::copy(shared, size_of::<Run>(), address_of(&run));
    i64::from(run.step >= UNDECIDED)
}

impl Run {
    #[inline(always)]
    fn compare(&self, step: &Step) -> bool {
        let word = match step.subject {
            subject::CPU => kernel::cpu().into(),
            _ => read::<u64>(self.raw + u64::from(step.offset)),
        };
        let spare = 64_u32.wrapping_sub(8 * u32::from(step.size));
        let high = word.wrapping_shl(spare);
        let (number, sign) = match step.signed {
            0 => (high.wrapping_shr(spare), 0),
            _ => ((high as i64).wrapping_shr(spare) as u64, 1 << 63),
        };
        match step.comparison {
            comparison::EQUAL => number == step.value,
            comparison::LESS => number ^ sign < step.value ^ sign,
            comparison::GREATER => number ^ sign > step.value ^ sign,
            _ => number & step.value != 0,
        }
    }

    /// Starts matching a text. One that is not known is left to user space, which counts it.
    #[inline(always)]
    fn find_text(&mut self, step: &Step) {
        let field = self.raw + u64::from(step.offset);
        let (start, len) = match step.subject {
            subject::COMM => (self.comm, 16),
            subject::ARRAY => (field, step.size.into()),
            _ => {
                let location = u64::from(read::<u32>(field));
                let base = if step.subject == subject::REL_LOC { field + 4 } else { self.raw };
                (base + (location & 0xffff), location >> 16)
            }
        };
        (self.at, self.end, self.token, self.retry_at) = (start, start + len, step.first_token, 0);
        if len == 0 {
            self.step = UNDECIDED;
        }
    }

    /// Gives the outcome of the match once it is known.
    #[inline(always)]
    fn match_byte(&mut self, step: &Step) -> Option<bool> {
        let byte = if self.at < self.end { usize::from(read::<u8>(self.at)) } else { 0 };
        match TOKENS.get(self.token).filter(|_| self.token < step.end_token) {
            Some(token) if token.is_star != 0 => {
                self.token += 1;
                (self.retry_token, self.retry_at) = (self.token, self.at);
                return (self.token == step.end_token).then_some(true);
            }
            token if byte == 0 => return Some(token.is_none()),
            Some(token) if token.set[kernel::load(&byte) / 64 % 4] >> (byte % 64) & 1 != 0 => {
                (self.token, self.at) = (self.token + 1, self.at + 1);
            }
            _ if self.retry_at == 0 => return Some(false),
            _ => {
                self.retry_at += 1;
                (self.token, self.at) = (self.retry_token, self.retry_at);
            }
        }
        None
    }
}
