//! How many events a group has, and how their values are spread.

use std::ops::Range;

use super::bucket;

/// Values that are close to each other. Those of any 64-bit type fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bucket {
    pub count: u64,
    pub min: i128,
    pub max: i128,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Distribution {
    /// It includes the events that have no value.
    pub count: u64,
    pub sum: i128,
    /// How many of the events are calls that failed, where those are counted.
    pub errors: u64,
    /// In the order of their indexes, and none of them empty.
    buckets: Vec<(i16, Bucket)>,
}

/// Negative values mirror the others: -1 is beside 0.
#[inline]
fn index_of(value: i128) -> i16 {
    let mirror = value >> 127;
    bucket::of_magnitude((value ^ mirror) as u64) as i16 ^ mirror as i16
}

impl Bucket {
    /// The values that it could hold.
    pub fn range(&self) -> Range<i128> {
        let index = index_of(self.min);
        let (least, width) = bucket::magnitudes(index.max(!index) as u64);
        let (from, to) = (i128::from(least), i128::from(least) + i128::from(width));
        if index < 0 { -to..-from } else { from..to }
    }
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, value: Option<i128>) {
        match value {
            Some(value) => self.add_bucket(Bucket { count: 1, min: value, max: value }, value),
            None => self.count += 1,
        }
    }

    #[inline]
    pub fn add_bucket(&mut self, more: Bucket, sum: i128) {
        self.count += more.count;
        self.sum = self.sum.saturating_add(sum);
        let index = index_of(more.min);
        match self.buckets.binary_search_by_key(&index, |&(index, _)| index) {
            Ok(at) => {
                let Bucket { count, min, max } = &mut self.buckets[at].1;
                (*count, *min, *max) =
                    (*count + more.count, more.min.min(*min), more.max.max(*max));
            }
            Err(at) => self.buckets.insert(at, (index, more)),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.buckets().for_each(|bucket| self.add_bucket(bucket, 0));
        self.count += other.count - other.values();
        self.errors += other.errors;
        self.sum = self.sum.saturating_add(other.sum);
    }

    pub fn buckets(&self) -> impl DoubleEndedIterator<Item = Bucket> {
        self.buckets.iter().map(|&(_, bucket)| bucket)
    }

    /// How many of its events have a value.
    pub fn values(&self) -> u64 {
        self.buckets().map(|bucket| bucket.count).sum()
    }

    pub fn min(&self) -> Option<i128> {
        self.buckets().next().map(|bucket| bucket.min)
    }

    pub fn max(&self) -> Option<i128> {
        self.buckets().next_back().map(|bucket| bucket.max)
    }

    /// The least value that `percent` of the values do not exceed.
    pub fn percentile(&self, percent: f64) -> Option<i128> {
        let values = self.values();
        let mut rank = ((values as f64 * percent / 100.0).ceil() as u64).max(1).min(values);
        for Bucket { count, min, max } in self.buckets() {
            match rank {
                1 => return Some(min),
                _ if rank == count => return Some(max),
                _ if rank < count => return Some(min.midpoint(max)),
                _ => rank -= count,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn of(values: &[i128]) -> Distribution {
        let mut distribution = Distribution::default();
        values.iter().for_each(|&value| distribution.add(Some(value)));
        distribution
    }

    #[test]
    fn buckets_have_their_bounds() {
        let values = [i64::MIN.into(), -33, -1, 0, 31, 32, 1200, u64::MAX.into()];
        let ranges: Vec<_> = of(&values).buckets().map(|bucket| bucket.range()).collect();
        let (low, high) = (-(1 << 63)..-(31 << 58), 31 << 59..1 << 64);
        assert_eq!(ranges, [low, -34..-32, -1..0, 0..1, 31..32, 32..34, 1152..1216, high]);
        assert_eq!(Distribution::default().percentile(50.0), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn parts_merge_and_percentiles_are_near(raw: Vec<(i64, u8)>, cut: usize) {
            let mut values: Vec<i128> = raw.iter().map(|&(it, shift)| (it >> (shift % 64)).into()).collect();
            let (first, second) = values.split_at(cut % (values.len() + 1));
            let mut merged = of(first);
            merged.merge(&of(second));
            prop_assert_eq!(&merged, &of(&values));
            values.sort_unstable();
            prop_assert_eq!((merged.min(), merged.max()), (values.first().copied(), values.last().copied()));
            for percent in [50, 90, 99].into_iter().filter(|_| !values.is_empty()) {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                let error = merged.percentile(percent as f64).unwrap() - exact;
                prop_assert!(error.abs() * 25 <= exact.abs());
            }
        }
    }
}
