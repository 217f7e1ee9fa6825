//! Parquet: a folder for each event, which holds a file for each recording.

mod column;
mod row;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use row::Row;
use rustc_hash::FxHashSet;
use table::Table;

use crate::error::usage;
use crate::model::record::{Body, Event, Header, Sample};
use crate::model::span;
use crate::resolve::{ResolveOptions, Resolver};
use crate::stream::{Item, Sink, Totals};
use crate::sys::draft::Whole;

/// How much the rows of all tables may take before the largest table's are written.
const MAX_BUFFERED: usize = 32 << 20;
/// That is checked after records of this many bytes.
const CHECK_EVERY: usize = 256 << 10;
/// The place of the `lost` table among those of the events.
const LOST: usize = usize::MAX;

pub struct Parquet {
    folder: PathBuf,
    resolver: Resolver,
    /// The present stream's, each with its event as it was when the columns were made.
    tables: BTreeMap<usize, (Table, Arc<Event>)>,
    /// Every file of this export.
    paths: FxHashSet<PathBuf>,
    /// Those that are written. They get their names together, so a failed export adds no rows.
    written: Vec<Whole>,
    unchecked: usize,
}

impl Parquet {
    pub fn new(folder: &Path, options: ResolveOptions) -> Result<Self> {
        if folder == Path::new("-") || folder.exists() && !folder.is_dir() {
            return Err(usage("--format parquet writes a folder; give -o the name of one"));
        }
        let (tables, paths, written) = Default::default();
        let resolver = Resolver::new(options);
        Ok(Self { folder: folder.into(), resolver, tables, paths, written, unchecked: 0 })
    }

    /// Its file is named after the host and the first row, so exports into one folder add up, and
    /// the same export again replaces its own files.
    #[cold]
    fn add_table(&mut self, index: usize, name: &str, item: &Item<'_>) {
        let host = file_name(item.header.host.name.as_deref().unwrap_or("unknown"));
        let time = wall_time(item).unwrap_or(item.record.time());
        let mut path = PathBuf::new();
        for copy in 1.. {
            let copy = if copy == 1 { String::new() } else { format!("-{copy}") };
            path = self.folder.join(name).join(format!("{host}-{time}{copy}.parquet"));
            if self.paths.insert(path.clone()) {
                break;
            }
        }
        self.tables.insert(index, (Table::new(path), Arc::clone(item.record.event())));
    }

    fn bound_memory(&mut self, item: &Item<'_>) -> Result<()> {
        self.unchecked += item.record.bytes().len();
        if self.unchecked < CHECK_EVERY {
            return Ok(());
        }
        self.unchecked = 0;
        let size: usize = self.tables.values().map(|(table, _)| table.size()).sum();
        match self.tables.values_mut().max_by_key(|(table, _)| table.size()) {
            Some((largest, _)) if size > MAX_BUFFERED => largest.flush(),
            _ => Ok(()),
        }
    }
}

impl Sink for Parquet {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.resolver.begin(header)?;
        if header.clock.is_none() {
            self.resolver.options.warnings.warn(
                "a recording has no wall clock, so its wall_time is null; \
                 `perf record` stores one with `-k monotonic`",
            );
        }
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        let (record, event) = (&item.record, item.record.event());
        let (index, name, loss) = match record.body() {
            Body::Sample(_) => (event.index, &*event.name, None),
            Body::Lost(loss) if item.selected => (LOST, "lost", Some(loss)),
            _ => {
                self.resolver.observe(item);
                return Ok(());
            }
        };
        if !self.tables.contains_key(&index) {
            // It has other columns than the spans that ended.
            let kind =
                if loss.is_none() && span::is_unfinished(event) { ".unfinished" } else { "" };
            self.add_table(index, &(file_name(name) + kind), item);
        }
        let Some((table, event)) = self.tables.get_mut(&index) else { return Ok(()) };
        let mut row = Row::start(table, event, item);
        if let Some(loss) = loss {
            self.resolver.observe(item);
            row.loss(loss);
        } else {
            row.sample(self.resolver.view(Sample::new(record.bytes(), event), item.machine), item);
        }
        self.bound_memory(item)
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        self.resolver.finish();
        for (table, _) in std::mem::take(&mut self.tables).into_values() {
            self.written.extend(table.close()?);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let named = self.written.drain(..).try_for_each(Whole::rename);
        named.with_context(|| format!("cannot write to {}", self.folder.display()))
    }
}

fn wall_time(item: &Item<'_>) -> Option<u64> {
    item.record.time().checked_add_signed(item.header.clock?.wall_offset())
}

/// A name from a recording as one harmless part of a path. Hadoop allows no colon, takes `=` for a
/// partition, and hides what starts with `_` or `.`.
fn file_name(name: &str) -> String {
    let mut safe = String::new();
    for letter in name.chars().take(80) {
        match letter {
            ':' => safe.push_str("__"),
            '-' | '.' | '0'..='9' | 'a'..='z' | 'A'..='Z' => safe.push(letter),
            _ => safe.push('_'),
        }
    }
    if !safe.starts_with(|letter: char| letter.is_ascii_alphanumeric()) {
        safe.insert(0, 'x');
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::file_name;

    #[test]
    fn no_name_leaves_the_folder() {
        assert_eq!(file_name("sched:sched_switch"), "sched__sched_switch");
        assert_eq!(file_name("cpu/event=0x3c/"), "cpu_event_0x3c_");
        assert_eq!(file_name("../../etc"), "x.._.._etc");
        assert_eq!(file_name(""), "x");
    }
}
