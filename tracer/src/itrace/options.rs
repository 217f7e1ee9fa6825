//! The letters of `--itrace`.

use std::str::FromStr;

use anyhow::{Error, Result};

use crate::error::usage;

const MAX_FRAMES: u64 = 1024;
const DEFAULT_FRAMES: u64 = 16;
const DEFAULT_PERIOD: Period = Period::Nanoseconds(100_000);
const SUPPORTED: &str = "the options are b, c, r, i with a period, e and g";

/// perf's other letters.
const UNSUPPORTED: [(char, &str); 19] = [
    ('y', "cycle samples"),
    ('x', "transactions"),
    ('w', "ptwrite events"),
    ('p', "power events"),
    ('o', "PEBS events"),
    ('I', "interrupt events"),
    ('d', "a debug log"),
    ('f', "first-level cache events"),
    ('m', "last-level cache events"),
    ('M', "memory events"),
    ('t', "TLB events"),
    ('a', "remote access events"),
    ('G', "call chains on other events"),
    ('l', "branch stacks"),
    ('L', "branch stacks on other events"),
    ('s', "skipping the first events"),
    ('q', "quick decoding"),
    ('A', "approximate IPC"),
    ('Z', "decoding without timestamps"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Period {
    Instructions(u64),
    Ticks(u64),
    Nanoseconds(u64),
}

/// What to make of a trace. The default is nothing but its errors.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Also pair calls with their returns, as [`CallReturn`](super::CallReturn) records.
    pub call_return: bool,
    pub(super) branches: bool,
    /// With either of these, the other branches are left out.
    pub(super) calls: bool,
    pub(super) returns: bool,
    pub(super) instructions: Option<Period>,
    /// The most frames in a call chain.
    pub(super) frames: Option<usize>,
    /// Why the trace is not decoded, for an option that only perf has.
    pub(super) refusal: Option<String>,
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut options = Self { branches: text.trim().is_empty(), ..Self::default() };
        let mut rest = text;
        while let Some(letter) = rest.chars().next() {
            rest = &rest[letter.len_utf8()..];
            match letter {
                ' ' | ',' => {}
                'b' => options.branches = true,
                'c' => (options.branches, options.calls) = (true, true),
                'r' => (options.branches, options.returns) = (true, true),
                'e' if rest.starts_with(['+', '-']) => {
                    return Ok(Self::refused("flags after e", "choosing among errors"));
                }
                'e' => {}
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
                    let known = UNSUPPORTED.iter().find(|&&(known, _)| known == letter);
                    let unknown =
                        || usage(format!("unknown itrace option {letter:?}; {SUPPORTED}"));
                    let (_, meaning) = known.ok_or_else(unknown)?;
                    return Ok(Self::refused(&format!("{letter:?}"), meaning));
                }
            }
        }
        Ok(options)
    }
}

impl Options {
    fn refused(option: &str, meaning: &str) -> Self {
        let refusal = format!("itrace option {option} ({meaning}) is not supported; {SUPPORTED}");
        Self { refusal: Some(refusal), ..Self::default() }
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
            let options: Options = text.parse().unwrap();
            assert_eq!((options.instructions, options.branches), (Some(period), true), "{text}");
        }
    }

    #[test]
    fn what_is_not_supported_is_named() {
        assert!(
            "bl64".parse::<Options>().unwrap().refusal.unwrap().contains("'l' (branch stacks)")
        );
        for (text, named) in
            [("bé", "'é'"), ("g0", "1 to 1024"), ("i99999999999999999999", "large")]
        {
            assert!(text.parse::<Options>().unwrap_err().to_string().contains(named));
        }
    }
}
