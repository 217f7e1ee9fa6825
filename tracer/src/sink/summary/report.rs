//! The answer for one interval.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::KeyValue;
use crate::model::summary::Distribution;
use crate::query::summary::Unit;
use crate::stream::Totals;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub start: Option<u64>,
    pub end: Option<u64>,
    /// One for each grouping.
    pub tables: Vec<Summed>,
    /// Only its losses are filled in.
    pub losses: Totals,
}

/// A key, or the value.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: String,
    pub unit: Unit,
}

/// One table of a report.
#[derive(Clone, Debug, Default)]
pub struct Summed {
    pub title: &'static str,
    pub keys: Arc<[Column]>,
    pub value: Option<Column>,
    pub has_errors: bool,
    /// Largest first, but for `other`, which is last.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// `None` for `other`.
    pub keys: Option<Vec<Key>>,
    pub values: Distribution,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// `None` where the group's events have none.
    pub value: Option<KeyValue>,
    /// The name that its number stands for.
    pub decoded: Option<Vec<u8>>,
}

impl Report {
    /// Takes in the next interval's. A table keeps at most `max_groups` of its largest rows.
    pub fn append(&mut self, next: &Self, max_groups: usize) {
        (self.start, self.end) = (self.start.or(next.start), next.end);
        self.losses.append(&next.losses);
        self.tables.resize_with(next.tables.len(), Summed::default);
        for (table, next) in self.tables.iter_mut().zip(&next.tables) {
            let rows = table.rows.drain(..).map(|row| (row.keys, row.values));
            let mut rows: BTreeMap<Option<Vec<Key>>, Distribution> = rows.collect();
            for row in &next.rows {
                rows.entry(row.keys.clone()).or_default().merge(&row.values);
            }
            let rows = rows.into_iter().map(|(keys, values)| Row { keys, values }).collect();
            *table = Summed {
                title: next.title,
                keys: Arc::clone(&next.keys),
                value: next.value.clone(),
                has_errors: next.has_errors,
                rows,
            };
            table.rank(max_groups);
        }
    }
}

impl Summed {
    /// Puts the largest rows first, and makes one last row of those past `limit` and of `other`.
    pub fn rank(&mut self, limit: usize) {
        let size = |row: &Row| (row.keys.is_none(), Reverse((row.values.sum, row.values.count)));
        self.rows.sort_unstable_by(|a, b| size(a).cmp(&size(b)).then_with(|| a.keys.cmp(&b.keys)));
        let kept = self.rows.partition_point(|row| row.keys.is_some()).min(limit);
        let mut other = Distribution::default();
        self.rows.drain(kept..).for_each(|row| other.merge(&row.values));
        self.rows.extend((other.count > 0).then_some(Row { keys: None, values: other }));
    }

    /// Makes one row of those that differ only in the last key, which is their error.
    pub(super) fn count_errors(&mut self) {
        let mut rows: BTreeMap<Option<Vec<Key>>, Distribution> = BTreeMap::new();
        for Row { mut keys, mut values } in self.rows.drain(..) {
            let error = keys.as_mut().and_then(Vec::pop).and_then(|key| key.value);
            values.errors = error.map_or(0, |_| values.count);
            rows.entry(keys).or_default().merge(&values);
        }
        self.rows = rows.into_iter().map(|(keys, values)| Row { keys, values }).collect();
        (self.keys, self.has_errors) = (self.keys[..self.keys.len() - 1].into(), true);
    }

    /// All its rows as one.
    pub fn total(&self) -> Distribution {
        let mut total = Distribution::default();
        self.rows.iter().for_each(|row| total.merge(&row.values));
        total
    }
}
