//! A compiled filter, and its user-space evaluator. The bpf engine compiles the same steps.

use std::fmt;
use std::sync::Arc;

use crate::model::tracepoint::{Arch, DecodeContext, Field, Format, Target};
use crate::model::wire::until_nul;
use crate::text::glob::Glob;

/// Steps that only ever jump forwards, starting with the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    pub steps: Vec<FilterStep>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilterStep {
    pub test: Test,
    pub on_true: Next,
    pub on_false: Next,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Step(u8),
    Keep,
    Drop,
}

/// A test of something that is not known is false.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    /// The number is widened to 64 bits by its sign, and compared as signed or not.
    Number {
        subject: Number,
        comparison: Comparison,
        value: u64,
    },
    Text {
        subject: Text,
        pattern: Glob,
    },
    /// It holds if the byte at this offset is not 0. Otherwise a fetched field is not known.
    Present(u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    /// `size` is 1, 2, 4 or 8.
    Field {
        offset: u16,
        size: u8,
        signed: bool,
    },
    Cpu,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Text {
    /// A fixed or dynamic array of characters, up to its first NUL. A dynamic one of length 0 is
    /// not known.
    Field(Field),
    /// The task's name.
    Comm,
    /// What user space makes of a system call's argument.
    Decoded(Described),
}

/// A place among the slots of a format's call.
#[derive(Clone, Debug)]
pub struct Described {
    pub format: Arc<Format>,
    pub place: usize,
    pub arch: Option<Arch>,
}

impl PartialEq for Described {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.format, &other.format) && self.place == other.place
    }
}

impl Eq for Described {}

/// The other comparisons swap a step's two exits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Less,
    Greater,
    SharesBits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub keeps: bool,
    /// Something that it tested was not known.
    pub is_blind: bool,
}

impl Program {
    pub const MAX_STEPS: usize = 64;
    /// The most tokens in one pattern.
    pub const MAX_PATTERN: usize = 255;

    pub fn judge<'a>(
        &self,
        raw: &'a [u8],
        cpu: Option<u32>,
        comm: impl Fn() -> Option<&'a [u8]>,
    ) -> Verdict {
        let (mut at, mut is_blind) = (0, false);
        while let Some(step) = self.steps.get(at) {
            let holds = match &step.test {
                Test::Number { subject, comparison, value } => self
                    .number(*subject, raw, cpu)
                    .map(|(number, signed)| comparison.holds(number, *value, signed)),
                &Test::Present(at) => raw.get(usize::from(at)).filter(|&&it| it != 0).map(|_| true),
                Test::Text { subject: Text::Comm, pattern } => {
                    comm().map(|comm| pattern.matches(comm))
                }
                Test::Text {
                    subject: Text::Decoded(Described { format, place, arch }),
                    pattern,
                } => {
                    let (context, mut text) =
                        (DecodeContext { arch: *arch, buffers: true, symbols: None }, Vec::new());
                    format
                        .describe(*place, raw, &context, &mut text)
                        .map(|()| pattern.matches(&text))
                }
                Test::Text { subject: Text::Field(field), pattern } => {
                    let text = field.bytes(raw, self.target).filter(|text| !text.is_empty());
                    text.map(|text| pattern.matches(until_nul(text)))
                }
            };
            is_blind |= holds.is_none();
            match if holds == Some(true) { step.on_true } else { step.on_false } {
                Next::Step(next) => at = next.into(),
                end => return Verdict { keeps: end == Next::Keep, is_blind },
            }
        }
        Verdict { keeps: true, is_blind }
    }

    /// What can be decided without the tests that are not `known`: it keeps all that the whole
    /// filter could keep. `None` if that is everything.
    pub fn partial(&self, known: impl Fn(&Test) -> bool) -> Option<Self> {
        // From the last step back: where to go instead of each, and the steps that stay.
        let mut places = vec![Next::Keep; self.steps.len()];
        let mut kept = Vec::new();
        for (at, step) in self.steps.iter().enumerate().rev() {
            let [on_true, on_false] = [step.on_true, step.on_false].map(|next| match next {
                Next::Step(next) => places[usize::from(next)],
                end => end,
            });
            places[at] = match (on_true, on_false) {
                _ if on_true == on_false => on_true,
                _ if known(&step.test) => {
                    kept.push(FilterStep { test: step.test.clone(), on_true, on_false });
                    Next::Step(kept.len() as u8 - 1)
                }
                (Next::Drop, other) | (other, Next::Drop) => other,
                _ => Next::Keep,
            };
        }
        let Next::Step(first) = *places.first()? else { return None };
        let forwards = |next| if let Next::Step(at) = next { Next::Step(first - at) } else { next };
        let steps = kept.drain(..=usize::from(first)).rev().map(|step| FilterStep {
            on_true: forwards(step.on_true),
            on_false: forwards(step.on_false),
            ..step
        });
        Some(Self { steps: steps.collect(), target: self.target })
    }

    pub fn tests(&self) -> impl Iterator<Item = &Test> {
        self.steps.iter().map(|step| &step.test)
    }

    fn number(&self, subject: Number, raw: &[u8], cpu: Option<u32>) -> Option<(u64, bool)> {
        let Number::Field { offset, size, signed } = subject else {
            return Some((cpu?.into(), true));
        };
        let bytes = raw.get(offset.into()..)?.get(..size.into())?;
        let mut word = [0; 8];
        let high = if self.target.big_endian {
            word[..bytes.len()].copy_from_slice(bytes);
            u64::from_be_bytes(word)
        } else {
            word[8 - bytes.len()..].copy_from_slice(bytes);
            u64::from_le_bytes(word)
        };
        let shift = 64 - 8 * u32::from(size);
        Some((if signed { (high as i64 >> shift) as u64 } else { high >> shift }, signed))
    }
}

impl Comparison {
    fn holds(self, left: u64, right: u64, signed: bool) -> bool {
        let order = if signed { (left as i64).cmp(&(right as i64)) } else { left.cmp(&right) };
        match self {
            Self::Equal => order.is_eq(),
            Self::Less => order.is_lt(),
            Self::Greater => order.is_gt(),
            Self::SharesBits => left & right != 0,
        }
    }
}

impl fmt::Display for Test {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number { subject, comparison, value } => {
                let operator = ["==", "<", ">", "&"][*comparison as usize];
                match *subject {
                    Number::Field { offset, size, signed: true } => {
                        write!(out, "the s{} at {offset} {operator} {}", 8 * size, *value as i64)
                    }
                    Number::Field { offset, size, .. } => {
                        write!(out, "the u{} at {offset} {operator} {value}", 8 * size)
                    }
                    Number::Cpu => write!(out, "CPU {operator} {value}"),
                }
            }
            Self::Present(at) => write!(out, "the u8 at {at} says that its field was read"),
            Self::Text { subject, pattern } => {
                let name = match subject {
                    Text::Field(field) => &field.name,
                    Text::Decoded(_) => "a decoded string",
                    _ => "COMM",
                };
                match pattern.as_prefix() {
                    Some((text, true)) => write!(out, "{name} starts with {}", text.escape_ascii()),
                    Some((text, false)) => write!(out, "{name} == {}", text.escape_ascii()),
                    None => write!(out, "{name} matches a glob"),
                }
            }
        }
    }
}
