//! A distribution as bars.

use super::layout::{amount, bar};
use crate::model::summary::Distribution;
use crate::query::summary::Unit;
use crate::text::units;

const WIDEST_BAR: usize = 50;
/// So few different values each get a bar.
const MAX_EXACT: usize = 12;

/// Bars stand for powers of two: 0, 1, 2 to 4 and so on. Negative values mirror those.
fn bin_of(value: i128) -> i32 {
    match value {
        0.. => 128 - value.leading_zeros() as i32,
        _ => -1 - bin_of(!value),
    }
}

fn least_of(bin: i32) -> i128 {
    match bin {
        0.. => 1 << bin >> 1,
        _ => -least_of(-bin),
    }
}

pub fn histogram(values: &Distribution, unit: Unit, width: usize) -> Vec<String> {
    let Some((min, max)) = values.min().zip(values.max()) else { return Vec::new() };
    let is_exact = unit != Unit::Nanoseconds
        && values.buckets().count() <= MAX_EXACT
        && values.buckets().all(|bucket| bucket.min == bucket.max);
    let mut bars: Vec<(String, u64)> = Vec::new();
    if is_exact {
        let suffix = if unit == Unit::Bytes { " B" } else { "" };
        bars.extend(values.buckets().map(|it| (units::grouped(it.min) + suffix, it.count)));
    } else {
        let bins = bin_of(min)..=bin_of(max);
        let bound = |bin| amount(least_of(bin), unit);
        let widest = bins.clone().map(|bin| bound(bin + 1).chars().count()).max().unwrap_or(0);
        bars.extend(bins.map(|bin| {
            let count =
                values.buckets().filter(|it| bin_of(it.min) == bin).map(|it| it.count).sum();
            (format!("{} .. {:>widest$}", bound(bin), bound(bin + 1)), count)
        }));
    }
    let most = bars.iter().map(|(_, count)| *count).max().unwrap_or(1);
    let labels = bars.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0);
    let counts = units::grouped(most.into()).len();
    let room = width.saturating_sub(labels + counts + 4).min(WIDEST_BAR);
    let line = |(label, count): (String, u64)| {
        let (number, bar) = (units::grouped(count.into()), bar(count as f64 / most as f64, room));
        format!("{label:>labels$}  {number:>counts$}  {bar}").trim_end().into()
    };
    bars.into_iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_powers_of_two_with_no_gaps() {
        let mut values = Distribution::default();
        [-2, 1, 5, 6].into_iter().for_each(|value| values.add(Some(value)));
        let expected = [
            "-2 ns .. -1 ns  1  ██",
            "-1 ns ..  0 ns  0",
            " 0 ns ..  1 ns  0",
            " 1 ns ..  2 ns  1  ██",
            " 2 ns ..  4 ns  0",
            " 4 ns ..  8 ns  2  ████",
        ];
        assert_eq!(histogram(&values, Unit::Nanoseconds, 23), expected);
        assert_eq!(histogram(&values, Unit::Bytes, 10)[0], "-2 B  1  █");
    }
}
