//! Durations and sizes, as users type them and as they read them.

use std::time::Duration;

fn split(text: &str) -> Option<(f64, &str)> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..digits].parse().ok()?, text[digits..].trim()))
}

/// Parses `2.5s`, `10ms`, `1m` and the like. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let nanoseconds = split(text).and_then(|(number, unit)| {
        let scale = match unit {
            "ns" => 1.0,
            "us" | "µs" => 1e3,
            "ms" => 1e6,
            "s" | "" => 1e9,
            "m" | "min" => 60e9,
            "h" => 3600e9,
            "d" => 86400e9,
            _ => return None,
        };
        Some((number * scale).round()).filter(|&nanoseconds| nanoseconds < i64::MAX as f64)
    });
    let nanoseconds = nanoseconds.ok_or("expected a number and ns, us, ms, s, m, h or d")?;
    Ok(Duration::from_nanos(nanoseconds as u64))
}

/// Parses `64K`, `16M` or `1G` into bytes. A bare number counts units of `bare` bytes.
pub fn size(text: &str, bare: u64) -> Result<u64, String> {
    let bytes = split(text).and_then(|(number, unit)| {
        let scale = match unit.to_ascii_lowercase().as_str() {
            "" => bare,
            "b" => 1,
            "k" | "kb" | "kib" => 1 << 10,
            "m" | "mb" | "mib" => 1 << 20,
            "g" | "gb" | "gib" => 1 << 30,
            _ => return None,
        };
        Some(number * scale as f64).filter(|bytes| (1.0..i64::MAX as f64).contains(bytes))
    });
    Ok(bytes.ok_or("expected a number above zero, alone or with B, K, M or G")? as u64)
}

/// A size as [`size`] reads it, in the largest unit that divides it.
pub fn show_size(bytes: u64) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")];
    let (shift, unit) =
        units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap_or((0, "B"));
    format!("{}{unit}", bytes >> shift)
}

/// With a comma after each thousand.
pub fn grouped(number: i128) -> String {
    let mut text = number.to_string();
    let digits = text.trim_start_matches('-').len();
    let end = text.len();
    (3..digits).step_by(3).for_each(|from_end| text.insert(end - from_end, ','));
    text
}

/// To three digits, in the largest unit that leaves a whole part. Each has its ratio to the last.
fn rounded(number: i128, base: &str, larger: &[(f64, &str)]) -> String {
    let (mut scaled, mut unit) = (number as f64, None);
    for &(ratio, name) in larger {
        if scaled.abs() < 999.5 {
            break;
        }
        (scaled, unit) = (scaled / ratio, Some(name));
    }
    let decimals = [9.995, 99.95].into_iter().filter(|&bound| scaled.abs() < bound).count();
    unit.map_or_else(|| format!("{number} {base}"), |unit| format!("{scaled:.decimals$} {unit}"))
}

pub fn readable_time(nanoseconds: i128) -> String {
    rounded(nanoseconds, "ns", &[(1e3, "µs"), (1e3, "ms"), (1e3, "s")])
}

pub fn readable_size(bytes: i128) -> String {
    rounded(bytes, "B", &["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].map(|name| (1024.0, name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_for_people() {
        assert_eq!([0, 999, -1000, 1234567].map(grouped), ["0", "999", "-1,000", "1,234,567"]);
        let times = [999, 1000, 99_960, 999_600, 5_000_000_000_000].map(readable_time);
        assert_eq!(times, ["999 ns", "1.00 µs", "100 µs", "1.00 ms", "5000 s"]);
        assert_eq!([-5, 1000, 3 << 20].map(readable_size), ["-5 B", "0.98 KiB", "3.00 MiB"]);
    }

    #[test]
    fn durations_and_sizes() {
        assert_eq!(duration("2.5s"), Ok(Duration::from_millis(2500)));
        assert_eq!(duration("1ms"), Ok(Duration::from_millis(1)));
        assert_eq!(size("64k", 4096), Ok(65536));
        assert_eq!(size("16", 4096), Ok(65536));
        assert_eq!(show_size(65536), "64K");
        for bad in ["", "s", "-1s", "1x", "99999999999999999999"] {
            assert!(duration(bad).is_err() && size(bad, 1).is_err(), "{bad}");
        }
    }
}
