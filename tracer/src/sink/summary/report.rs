//! The answer for one interval.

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

impl Summed {
    /// All its rows as one.
    pub fn total(&self) -> Distribution {
        let mut total = Distribution::default();
        self.rows.iter().for_each(|row| total.merge(&row.values));
        total
    }
}
