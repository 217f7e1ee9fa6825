//! Parquet: a folder for each event, which holds a file for each recording.

mod column;
mod table;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::slice::IterMut;
use std::sync::Arc;

use anyhow::{Context, Result};
use column::{Cell, Column};
use rustc_hash::FxHashSet;
use table::Table;

use super::{Export, Names, comm};
use crate::error::usage;
use crate::model::record::attr::sample::{ADDR, DATA_SRC, WEIGHT, WEIGHT_STRUCT};
use crate::model::record::{Body, Event, Header, Sample};
use crate::model::tracepoint::{Field, Format, Kind, Value};
use crate::note;
use crate::stream::Item;
use crate::sys::draft::Whole;

/// How much the rows of all tables may take before the largest table's are written.
const MAX_BUFFERED: usize = 32 << 20;
/// That is checked after records of this many bytes.
const CHECK_EVERY: usize = 256 << 10;
/// The place of the `lost` table among those of the events.
const LOST: usize = usize::MAX;

const COMMON: [(&str, Cell); 4] = [
    ("host", Cell::Text),
    ("wall_time", Cell::Timestamp),
    ("time", Cell::Signed),
    ("cpu", Cell::Signed),
];
const OF_SAMPLES: [(&str, Cell); 6] = [
    ("event", Cell::Text),
    ("pid", Cell::Signed),
    ("tid", Cell::Signed),
    ("comm", Cell::Text),
    ("ip", Cell::Unsigned),
    ("period", Cell::Signed),
];
/// Only for events that sample them.
const OF_MEMORY: [(&str, u64); 3] =
    [("addr", ADDR), ("weight", WEIGHT | WEIGHT_STRUCT), ("data_src", DATA_SRC)];
const OF_SYMBOLS: [(&str, bool); 3] = [("symbol", false), ("dso", false), ("callchain", true)];

pub struct Parquet {
    folder: PathBuf,
    symbols: bool,
    /// The present recording's, by event, each with the fields that it has columns for.
    tables: BTreeMap<usize, (Table, TableLayout)>,
    /// Every file of this export.
    paths: FxHashSet<PathBuf>,
    /// Those that are written. They get their names together, so a failed export adds no rows.
    written: Vec<Whole>,
    unchecked: usize,
}

#[derive(Default)]
struct TableLayout {
    format: Option<Arc<Format>>,
    fields: Vec<Field>,
}

impl Parquet {
    pub fn new(folder: &Path, symbols: bool) -> Result<Self> {
        if folder == Path::new("-") || folder.exists() && !folder.is_dir() {
            return Err(usage("--format parquet writes a folder; give -o the name of one"));
        }
        let (tables, paths, written) = Default::default();
        Ok(Self { folder: folder.into(), symbols, tables, paths, written, unchecked: 0 })
    }

    /// A table with the columns that all have. Its file is named after the host and the first row,
    /// so exports into one folder add up, and the same export again replaces its own files.
    fn table(&mut self, name: &str, item: &Item<'_>) -> Table {
        let host = file_name(item.header.host.name.as_deref().unwrap_or("unknown"));
        let time = wall_time(item).unwrap_or(item.record.time());
        let mut path = PathBuf::new();
        for copy in 1.. {
            let copy = if copy == 1 { String::new() } else { format!("-{copy}") };
            path = self.folder.join(file_name(name)).join(format!("{host}-{time}{copy}.parquet"));
            if self.paths.insert(path.clone()) {
                break;
            }
        }
        let mut table = Table::new(path);
        COMMON.iter().for_each(|&(name, cell)| table.add(name, cell, false));
        table
    }

    #[cold]
    fn add_event(&mut self, event: &Event, item: &Item<'_>) {
        let mut table = self.table(&event.name, item);
        OF_SAMPLES.iter().for_each(|&(name, cell)| table.add(name, cell, false));
        for (name, _) in OF_MEMORY.iter().filter(|(_, bits)| event.attr.samples(*bits)) {
            table.add(name, Cell::Unsigned, false);
        }
        for &(name, is_list) in OF_SYMBOLS.iter().filter(|_| self.symbols) {
            table.add(name, Cell::Text, is_list);
        }
        let format = event.format.clone();
        let fields: Vec<_> = format.iter().flat_map(|it| it.visible_fields()).cloned().collect();
        for field in &fields {
            let (cell, is_list) = cell_of(field);
            // A field's column has the same name whichever options the recording was made with.
            let always = COMMON.iter().chain(&OF_SAMPLES).map(|column| column.0);
            let mut taken = always.chain(OF_MEMORY.map(|it| it.0)).chain(OF_SYMBOLS.map(|it| it.0));
            let is_taken = taken.any(|name| name.eq_ignore_ascii_case(&field.name));
            let prefix = if is_taken { "field_" } else { "" };
            table.add(&format!("{prefix}{}", field.name), cell, is_list);
        }
        for decoded in format.iter().flat_map(|format| format.decoded()) {
            table.add(&format!("decoded_{}", decoded.name), Cell::Text, false);
        }
        self.tables.insert(event.index, (table, TableLayout { format, fields }));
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

impl Export for Parquet {
    fn begin(&mut self, header: &Header) -> Result<()> {
        if header.clock.is_none() {
            note!(
                "ptrace-live: a recording has no wall clock, so its wall_time is null; \
                 `perf record` stores one with `-k monotonic`"
            );
        }
        std::fs::create_dir_all(&self.folder)
            .with_context(|| format!("cannot create {}", self.folder.display()))
    }

    fn sample(&mut self, sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) -> Result<()> {
        let event = sample.event();
        if !self.tables.contains_key(&event.index) {
            self.add_event(event, item);
        }
        let Some((table, plan)) = self.tables.get_mut(&event.index) else { return Ok(()) };
        let mut row = Row::start(table, item);
        row.next().text(Some(event.name.as_bytes()));
        row.next().number(sample.pid());
        row.next().number(sample.tid());
        row.next().text(comm(sample.tid(), item));
        row.next().number(sample.ip());
        row.next().number(sample.period());
        if OF_MEMORY.iter().any(|&(_, bits)| event.attr.samples(bits)) {
            let rest = sample.rest();
            let mask = if event.attr.samples(WEIGHT_STRUCT) { u32::MAX.into() } else { u64::MAX };
            let values = [sample.addr(), rest.weight.map(|weight| weight & mask), rest.data_src];
            for (value, (_, bits)) in values.into_iter().zip(OF_MEMORY) {
                if event.attr.samples(bits) {
                    row.next().number(value);
                }
            }
        }
        if self.symbols {
            row.symbols(sample, item, names);
        }
        if let Some(format) = &plan.format {
            let raw = sample.raw().unwrap_or_default();
            for field in &plan.fields {
                put(row.next(), field.value(raw, format.target));
            }
            for decoded in format.decoded() {
                row.next().text(names.decode(format, decoded, sample, item));
            }
        }
        self.bound_memory(item)
    }

    fn side_band(&mut self, item: &Item<'_>) -> Result<()> {
        let Body::Lost(loss) = item.record.body() else { return Ok(()) };
        let (mut table, plan) = self.tables.remove(&LOST).unwrap_or_else(|| {
            let mut table = self.table("lost", item);
            table.add("count", Cell::Signed, false);
            table.add("reason", Cell::Text, false);
            (table, TableLayout::default())
        });
        let mut row = Row::start(&mut table, item);
        row.next().number(loss.count);
        row.next().text(Some(loss.reason.name().as_bytes()));
        self.tables.insert(LOST, (table, plan));
        self.bound_memory(item)
    }

    fn end(&mut self) -> Result<()> {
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

/// The columns of a table, in the order in which they were added.
struct Row<'a>(IterMut<'a, Column>);

impl<'a> Row<'a> {
    /// Fills the [`COMMON`] columns.
    fn start(table: &'a mut Table, item: &Item<'_>) -> Self {
        let (mut row, id) = (Self(table.columns.iter_mut()), item.record.sample_id());
        row.next().text(item.header.host.name.as_deref().map(str::as_bytes));
        row.next().number(id.time.and(wall_time(item)).map(|time| time / 1000));
        row.next().number(id.time);
        row.next().number(id.cpu);
        row
    }

    fn next(&mut self) -> &'a mut Column {
        self.0.next().expect("a row is filled by the plan that its table was made with")
    }

    fn symbols(&mut self, sample: &Sample<'_>, item: &Item<'_>, names: &mut Names) {
        let leaf = names.leaf(sample, item).unwrap_or_default();
        self.next().text(leaf.symbol.map(|symbol| symbol.name.as_bytes()));
        self.next().text(leaf.dso);
        let (column, mut is_empty) = (self.next(), true);
        names.callchain(sample, item, |label| {
            if std::mem::take(&mut is_empty) {
                column.list();
            }
            column.text(Some(label));
        });
        if is_empty {
            column.null();
        }
    }
}

fn cell_of(field: &Field) -> (Cell, bool) {
    // A `long` is narrow on some machines, and its column has one type for all.
    let is_wide = |size| size == 8 || field.c_type.contains("long") || field.c_type == "size_t";
    let cell = match field.kind {
        Kind::Text => Cell::Text,
        Kind::Pointer(_) | Kind::Pointers(_) => Cell::Unsigned,
        Kind::Integer(int) | Kind::Integers(int) if !int.signed && is_wide(int.size) => {
            Cell::Unsigned
        }
        Kind::Integer(_) | Kind::Integers(_) | Kind::Cpus => Cell::Signed,
    };
    (cell, matches!(field.kind, Kind::Integers(_) | Kind::Pointers(_) | Kind::Cpus))
}

fn put(column: &mut Column, value: Option<Value<'_>>) {
    match value {
        None => column.null(),
        Some(Value::Signed(number)) => column.number(Some(number as u64)),
        Some(Value::Unsigned(number) | Value::Pointer(number)) => column.number(Some(number)),
        Some(Value::Text(text)) => column.text(Some(text)),
        Some(Value::List(list)) => {
            column.list();
            list.for_each(|element| put(column, Some(element)));
        }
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
