//! `--time`, in the syntax of perf.

use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::text::list;

/// Stretches of a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum TimeSpec {
    /// Nanoseconds on its clock: `1.5,2.5`, with either end left out, and more after a space.
    Absolute(Vec<RangeInclusive<u64>>),
    /// Shares of the time from its first sample to its last: `10%`, `10%/2` for the second tenth,
    /// or `0%-10%`, and more after a comma.
    Relative(Vec<(f64, f64)>),
}

impl TimeSpec {
    pub fn is_relative(&self) -> bool {
        matches!(self, Self::Relative(_))
    }

    /// The times that it selects in a recording with these first and last samples.
    pub fn ranges(&self, (first, last): (u64, u64)) -> Vec<RangeInclusive<u64>> {
        let at =
            |share: f64| first + ((share * (last - first) as f64).round() as u64).min(last - first);
        let range = |&(from, to): &(f64, f64)| {
            let (start, end) = (at(from), if to >= 1.0 { last } else { at(to) });
            // Slices that meet share no sample, and the last one has the last sample.
            start..=if start < end && end < last { end - 1 } else { end }
        };
        match self {
            Self::Absolute(ranges) => ranges.clone(),
            Self::Relative(shares) => shares.iter().map(range).collect(),
        }
    }
}

impl FromStr for TimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains('%') {
            let slices = list::ranges(text, &['-', '/'])?.into_iter().map(shares);
            return slices.collect::<Result<_, _>>().map(Self::Relative);
        }
        let ranges = list::split(text, |rest| Ok(stretch_len(rest)))?.into_iter().map(times);
        ranges.collect::<Result<_, _>>().map(Self::Absolute)
    }
}

/// The length of the `START,STOP` that `text` starts with. `1, 2` is one, and `1, 2,3` is two.
fn stretch_len(text: &str) -> usize {
    let after = text.split_once(',').map_or("", |(_, after)| after);
    let stop = after.trim_ascii_start();
    let word = stop.split_ascii_whitespace().next().unwrap_or_default();
    if stop.len() < after.len() && word.contains(',') {
        return text.len() - after.len();
    }
    text.len() - stop.len() + word.strip_suffix(',').unwrap_or(word).len()
}

const EXPECTED: &str = "expected START,STOP in seconds, as in 12.5,13; or 10%/2, or 0%-10%";

fn times(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (start, stop) = text.split_once(',').ok_or(EXPECTED)?;
    let parse = |text: &str| match text {
        "" => Ok(0),
        _ => nanoseconds(text).ok_or(format!("{text:?} is not seconds with up to nine decimals")),
    };
    match (parse(start.trim())?, parse(stop.trim())?) {
        (start, 0) => Ok(start..=u64::MAX),
        (start, stop) if start <= stop => Ok(start..=stop),
        _ => Err(format!("{text} stops before it starts")),
    }
}

fn nanoseconds(text: &str) -> Option<u64> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let digits = format!("{seconds}{fraction:0<9}");
    let valid = fraction.len() <= 9 && digits.bytes().all(|byte| byte.is_ascii_digit());
    digits.parse().ok().filter(|_| valid)
}

fn shares(text: &str) -> Result<(f64, f64), String> {
    let share = |text: &str| Some(text.trim().strip_suffix('%')?.parse::<f64>().ok()? / 100.0);
    let parsed = match (text.split_once('-'), text.split_once('/').unwrap_or((text, "1"))) {
        (Some((from, to)), _) => share(from).zip(share(to)),
        (None, (width, number)) => (share(width).zip(number.trim().parse::<u32>().ok()))
            .map(|(width, number)| (width * (f64::from(number) - 1.0), width * f64::from(number))),
    };
    let (from, to) = parsed.ok_or(EXPECTED)?;
    // The last of several slices may end a rounding error past the whole.
    if 0.0 <= from && from < to && to <= 1.0 + 1e-9 {
        Ok((from, to))
    } else {
        Err(format!("{text} is not a stretch between 0% and 100%"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranges(text: &str) -> Vec<(u64, u64)> {
        let spec: TimeSpec = text.parse().unwrap();
        spec.ranges((1000, 2000)).into_iter().map(RangeInclusive::into_inner).collect()
    }

    #[test]
    fn seconds() {
        assert_eq!(ranges("1.5,2"), [(1_500_000_000, 2_000_000_000)]);
        assert_eq!(ranges("1.5, 2"), ranges("1.5,2"));
        assert_eq!(ranges(",.000000007 3,"), [(0, 7), (3_000_000_000, u64::MAX)]);
        assert_eq!(ranges("1 , 2\n3,4, 5,6,"), ranges("1,2 3,4 5,6"));
        assert_eq!(ranges("1, 2,3"), ranges("1,0 2,3"));
        assert_eq!(ranges(","), [(0, u64::MAX)]);
    }

    #[test]
    fn percentages() {
        assert_eq!(ranges("10%"), [(1000, 1099)]);
        assert_eq!(ranges("10%/2,10%/10"), [(1100, 1199), (1900, 2000)]);
        assert_eq!(ranges("10% / 2 10%/10,"), ranges("10%/2,10%/10"));
        assert_eq!(ranges("0%-12.5%,30%-100%"), [(1000, 1124), (1300, 2000)]);
    }

    #[test]
    fn nonsense_is_refused() {
        let times =
            ["", "1", "1 2", "2,1", "a,b", "1,2,3", "+1,2", "0.1234567891,", "99999999999,"];
        let shares = ["%", "0%", "101%", "10%/0", "10%/11", "20%-10%", "nan%", "10%-20", "5%,,"];
        for bad in times.into_iter().chain(shares) {
            assert!(bad.parse::<TimeSpec>().is_err(), "{bad}");
        }
    }
}
