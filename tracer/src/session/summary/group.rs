//! The public face of a summary's row.

use std::ops::Range;
use std::sync::Arc;

use crate::sink::summary::{Column, Key, KeyValue, Row};

/// The samples of one interval that have the same keys.
///
/// [`count`](Self::count), [`sum`](Self::sum), [`min`](Self::min) and [`max`](Self::max) are exact.
/// All but the first are `None` if its samples have no value.
#[derive(Clone, Debug)]
pub struct Group {
    pub(super) times: (Option<u64>, Option<u64>),
    pub(super) columns: Arc<[Column]>,
    pub(super) row: Row,
}

impl Group {
    /// When its interval began and ended, on the clock of the samples.
    pub fn interval(&self) -> Option<Range<u64>> {
        Some(self.times.0?..self.times.1?)
    }

    /// Whether it stands for all groups that were past a limit. It then has no keys.
    pub fn is_other(&self) -> bool {
        self.row.keys.is_none()
    }

    fn find(&self, name: &str) -> Option<&Key> {
        self.row.keys.as_ref()?.get(self.columns.iter().position(|column| column.name == name)?)
    }

    /// The value of one of its keys, if its samples have that.
    pub fn key(&self, name: &str) -> Option<&KeyValue> {
        self.find(name)?.value.as_ref()
    }

    /// The name that a key's number stands for.
    pub fn decoded(&self, name: &str) -> Option<&[u8]> {
        self.find(name)?.decoded.as_deref()
    }

    /// How many samples it has.
    pub fn count(&self) -> u64 {
        self.row.values.count
    }

    /// How many of them failed, in the summary of a selection of [`calls`](crate::Selection::calls).
    pub fn errors(&self) -> u64 {
        self.row.values.errors
    }

    /// The sum of their values.
    pub fn sum(&self) -> Option<i128> {
        self.min().map(|_| self.row.values.sum)
    }

    /// The least value.
    pub fn min(&self) -> Option<i128> {
        self.row.values.min()
    }

    /// The greatest value.
    pub fn max(&self) -> Option<i128> {
        self.row.values.max()
    }

    /// The least value that `percent` of them do not exceed, to within 4%.
    pub fn percentile(&self, percent: f64) -> Option<i128> {
        self.row.values.percentile(percent)
    }

    /// Rising ranges, each with how many values lie in it. None is empty.
    pub fn histogram(&self) -> impl Iterator<Item = (Range<i128>, u64)> {
        self.row.values.buckets().map(|bucket| (bucket.range(), bucket.count))
    }
}
