//! The rows of one grouping, during one interval.

use rustc_hash::FxHashMap;

use super::{Column, Key, Row, Summed, key};
use crate::model::summary::Distribution;
use crate::model::wire::Cursor;
use crate::query::summary::{Grouping, SummaryQuery, Unit};

pub struct Table {
    pub(super) grouping: Grouping,
    max_groups: usize,
    limit: usize,
    /// Places in `groups`, by their keys' bytes.
    places: FxHashMap<Box<[u8]>, usize>,
    pub(super) groups: Vec<Group>,
    pub(super) other: Distribution,
    /// The kernel had more groups in this interval than it has room for.
    pub(super) is_kernel_full: bool,
    /// Of each key and of the value, once an event has it.
    units: Vec<Option<Unit>>,
    value_name: Option<String>,
}

#[derive(Default)]
pub(super) struct Group {
    /// The name for each key's number, and the event by which they were last checked.
    pub decoded: Option<(Vec<Option<Vec<u8>>>, usize)>,
    pub values: Distribution,
    /// The kernel has this group, so none of its events went to the kernel's `other`.
    pub is_in_kernel: bool,
}

impl Table {
    pub fn for_each(query: &SummaryQuery) -> Vec<Self> {
        let new = |grouping: &Grouping| Self {
            grouping: grouping.clone(),
            max_groups: query.max_groups,
            limit: query.limit.unwrap_or(usize::MAX),
            places: FxHashMap::default(),
            groups: Vec::new(),
            other: Distribution::default(),
            is_kernel_full: false,
            units: vec![None; grouping.keys.len() + 1],
            value_name: None,
        };
        query.groupings.iter().map(new).collect()
    }

    /// Takes note of an event's units and of its value's name. Units that differ are not shown.
    pub(super) fn describe(
        &mut self,
        units: impl Iterator<Item = Option<Unit>>,
        value: Option<&str>,
    ) {
        for (own, unit) in self.units.iter_mut().zip(units) {
            *own = if own.zip(unit).is_some_and(|(a, b)| a != b) {
                Some(Unit::Plain)
            } else {
                own.or(unit)
            };
        }
        self.value_name = self.value_name.take().or(value.map(Into::into));
    }

    /// `None` if there is no room for another group.
    #[inline]
    pub(super) fn place(&mut self, key: &[u8]) -> Option<usize> {
        if let Some(&place) = self.places.get(key) {
            return Some(place);
        }
        (self.groups.len() < self.max_groups).then(|| {
            self.places.insert(key.into(), self.groups.len());
            self.groups.push(Group::default());
            self.groups.len() - 1
        })
    }

    /// Ends the interval. If the kernel ran out of groups, only its own are known to be whole.
    pub fn take(&mut self) -> Summed {
        let is_kernel_full = std::mem::take(&mut self.is_kernel_full);
        let mut other = std::mem::take(&mut self.other);
        let mut rows = Vec::new();
        for (bytes, place) in self.places.drain() {
            let Group { decoded, values, is_in_kernel } = std::mem::take(&mut self.groups[place]);
            if values.count == 0 || is_kernel_full && !is_in_kernel {
                other.merge(&values);
                continue;
            }
            let (mut cursor, mut names) =
                (Cursor::new(&bytes), decoded.into_iter().flat_map(|it| it.0));
            let key = |_| Key { value: key::read(&mut cursor), decoded: names.next().flatten() };
            rows.push(Row { keys: Some(self.grouping.keys.iter().map(key).collect()), values });
        }
        self.groups.clear();
        rows.push(Row { keys: None, values: other });

        let column = |name: &String, unit: Option<Unit>| Column {
            name: name.clone(),
            unit: unit.unwrap_or_default(),
        };
        let mut table = Summed {
            title: self.grouping.title,
            keys: self
                .grouping
                .keys
                .iter()
                .zip(&self.units)
                .map(|(name, unit)| column(name, *unit))
                .collect(),
            value: self
                .value_name
                .as_ref()
                .map(|name| column(name, self.units[self.grouping.keys.len()])),
            has_errors: false,
            rows,
        };
        if self.grouping.counts_errors {
            table.count_errors();
        }
        table.rank(self.limit);
        table
    }
}
