//! The letters of `--itrace`.

use std::str::FromStr;

use anyhow::{Error, Result};

use crate::error::usage;
use crate::model::itrace::Fault;

const MAX_FRAMES: u64 = 1024;
const DEFAULT_FRAMES: u64 = 16;
const DEFAULT_PERIOD: Period = Period::Nanoseconds(100_000);
const SUPPORTED: &str = "the options are b, c, r, i with a period, e and g";
/// What `perf script` makes of a trace when it is told nothing.
const SCRIPT_DEFAULT: &str = "cexwpoI";

/// What may follow a letter.
#[derive(Clone, Copy)]
enum Takes {
    Nothing,
    Number,
    Period,
    Flags,
}

/// perf's other letters, which are accepted and change nothing.
const IGNORED: [(char, Takes, &str); 20] = [
    ('y', Takes::Period, "cycle samples"),
    ('x', Takes::Nothing, "transactions"),
    ('w', Takes::Nothing, "ptwrite events"),
    ('p', Takes::Nothing, "power events"),
    ('o', Takes::Nothing, "PEBS events"),
    ('I', Takes::Nothing, "interrupt events"),
    ('d', Takes::Flags, "a debug log"),
    ('f', Takes::Nothing, "first-level cache events"),
    ('m', Takes::Nothing, "last-level cache events"),
    ('M', Takes::Nothing, "memory events"),
    ('t', Takes::Nothing, "TLB events"),
    ('a', Takes::Nothing, "remote access events"),
    ('G', Takes::Number, "call chains on other events"),
    ('l', Takes::Number, "branch stacks"),
    ('L', Takes::Number, "branch stacks on other events"),
    ('s', Takes::Number, "skipping the first events"),
    ('q', Takes::Nothing, "quick decoding"),
    ('A', Takes::Nothing, "approximate IPC"),
    ('Z', Takes::Nothing, "decoding without timestamps"),
    ('T', Takes::Nothing, "the trace's time as the kernel's"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

/// What to make of a trace. The default is nothing but its errors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ItraceOptions {
    /// Also pair calls with their returns, as [`CallReturn`](crate::model::itrace::CallReturn) records.
    pub call_return: bool,
    pub(super) branches: bool,
    /// With either of these, the other branches are left out.
    pub(super) calls: bool,
    pub(super) returns: bool,
    pub(super) instructions: Option<Period>,
    /// The most frames in a call chain.
    pub(super) frames: Option<usize>,
    /// Nobody asked for a trace: the recording may have none, or one that cannot be decoded.
    pub implied: bool,
    errors: bool,
    /// The flags that follow `e` with a minus.
    muted: Vec<char>,
    ignored: Vec<char>,
}

impl FromStr for ItraceOptions {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut options = Self::default();
        let mut rest = if text.trim().is_empty() { "be" } else { text };
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            match letter {
                ' ' | ',' => {}
                'b' => options.branches = true,
                'c' => (options.branches, options.calls) = (true, true),
                'r' => (options.branches, options.returns) = (true, true),
                'e' => (options.errors, options.muted) = (true, minus_flags(&mut rest)?),
                'i' => options.instructions = Some(period(&mut rest)?),
                'g' => match number(&mut rest)?.unwrap_or(DEFAULT_FRAMES) {
                    frames @ 1..=MAX_FRAMES => options.frames = Some(frames as usize),
                    _ => {
                        return Err(usage(format!(
                            "itrace option g takes 1 to {MAX_FRAMES} frames"
                        )));
                    }
                },
                _ => {
                    let known = IGNORED.iter().find(|&&(known, ..)| known == letter);
                    let unknown =
                        || usage(format!("unknown itrace option {letter:?}; {SUPPORTED}"));
                    match known.ok_or_else(unknown)?.1 {
                        Takes::Nothing => {}
                        Takes::Number => drop(number(&mut rest)?),
                        Takes::Period => drop(period(&mut rest)?),
                        Takes::Flags => drop(minus_flags(&mut rest)?),
                    }
                    options.ignored.push(letter);
                }
            }
        }
        Ok(options)
    }
}

impl ItraceOptions {
    /// What handler-style scripts get when nothing is asked for.
    pub fn for_handlers() -> Result<Self> {
        Ok(Self { implied: true, ..SCRIPT_DEFAULT.parse()? })
    }

    /// Names what perf would make of these options, and we do not.
    pub fn shortfall(&self) -> Option<String> {
        let ignored = IGNORED.iter().filter(|(letter, ..)| self.ignored.contains(letter));
        let named: Vec<_> =
            ignored.map(|(letter, _, what)| format!("{letter:?} ({what})")).collect();
        let whose =
            if self.implied { "of perf's default itrace options" } else { "itrace options" };
        (!named.is_empty()).then(|| {
            format!("these {whose} are not supported, and are left out: {}", named.join(", "))
        })
    }

    pub(super) fn asks_for(&self, fault: Fault) -> bool {
        self.errors
            && match fault {
                Fault::Overflow => !self.muted.contains(&'o'),
                Fault::Lost => !self.muted.contains(&'l'),
                _ => true,
            }
    }
}

/// Takes flags such as `+a-o`, and returns those that have a minus.
fn minus_flags(rest: &mut &str) -> Result<Vec<char>> {
    let mut minus = Vec::new();
    loop {
        *rest = rest.trim_start();
        let Some(after) = rest.strip_prefix(['+', '-']) else { return Ok(minus) };
        let mut after = after.trim_start().chars();
        let flag = after.next().filter(char::is_ascii_lowercase);
        let flag =
            flag.ok_or_else(|| usage("in itrace options, a small letter follows + and -"))?;
        minus.extend(rest.starts_with('-').then_some(flag));
        *rest = after.as_str();
    }
}

fn number(rest: &mut &str) -> Result<Option<u64>> {
    let text = rest.trim_start_matches([' ', ',']);
    let (digits, after) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    let parse = || digits.parse().map_err(|_| usage(format!("{digits} is too large for itrace")));
    (!digits.is_empty()).then(parse).transpose()
}

fn period(rest: &mut &str) -> Result<Period> {
    let Some(count) = number(rest)? else { return Ok(DEFAULT_PERIOD) };
    let units = [
        ("i", Period::Instructions(count)),
        ("t", Period::Ticks(count)),
        ("ms", Period::Nanoseconds(count.saturating_mul(1_000_000))),
        ("us", Period::Nanoseconds(count.saturating_mul(1_000))),
        ("ns", Period::Nanoseconds(count)),
    ];
    let text = rest.trim_start_matches([' ', ',']);
    let unit =
        units.into_iter().find_map(|(unit, period)| Some((text.strip_prefix(unit)?, period)));
    let period;
    (*rest, period) = unit.unwrap_or((text, Period::Nanoseconds(count)));
    Ok(if count == 0 { Period::Instructions(1) } else { period })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_have_perfs_units() {
        for (text, period) in [
            ("ib", DEFAULT_PERIOD),
            ("i10ib", Period::Instructions(10)),
            ("i0nsb", Period::Instructions(1)),
            ("i7t,b", Period::Ticks(7)),
            ("i 2 ms b", Period::Nanoseconds(2_000_000)),
            ("i50b", Period::Nanoseconds(50)),
        ] {
            let options: ItraceOptions = text.parse().unwrap();
            assert_eq!((options.instructions, options.branches), (Some(period), true), "{text}");
        }
    }

    #[test]
    fn what_is_not_supported_is_named() {
        let options: ItraceOptions = "l64 y10us d+a-p s5 G L8 e-o qq c".parse().unwrap();
        assert!(options.shortfall().unwrap().contains("'l' (branch stacks)"));
        assert_eq!(options.ignored, ['l', 'y', 'd', 's', 'G', 'L', 'q', 'q']);
        assert!(options.calls && options.asks_for(Fault::Lost));
        assert!(!options.asks_for(Fault::Overflow) && options.instructions.is_none());
        for (text, named) in [
            ("bé", "'é'"),
            ("g0", "1 to 1024"),
            ("e-", "letter"),
            ("i99999999999999999999", "large"),
        ] {
            assert!(text.parse::<ItraceOptions>().unwrap_err().to_string().contains(named));
        }
    }
}
