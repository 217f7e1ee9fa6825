//! One row of a table. All rows of an event fill the same columns in turn, so the first makes them.

use std::fmt::Display;

use super::column::{Cell, Column, Nesting};
use super::table::Table;
use super::wall_time;
use crate::model::record::{Event, Loss, Registers};
use crate::model::span;
use crate::model::tracepoint::{Field, Kind, Value};
use crate::resolve::SampleView;
use crate::resolve::extras::{self, Scalar, Visitor};
use crate::stream::Item;

/// A field that has one of these names is `field_NAME`, whichever of them its table has. Any other
/// column leaves its name to a field, and is then `sample_NAME`.
const RESERVED: &str = "host wall_time time cpu event pid tid comm ip period addr weight data_src \
                        symbol dso callchain";

pub struct Row<'a> {
    table: &'a mut Table,
    event: &'a Event,
    /// The next column.
    at: usize,
}

impl<'a> Row<'a> {
    /// Fills the columns that every table has.
    pub fn start(table: &'a mut Table, event: &'a Event, item: &Item<'_>) -> Self {
        let (mut row, id) = (Self { table, event, at: 0 }, item.record.sample_id());
        row.scalar("host", Scalar::Text(item.header.host.name.as_deref().map(str::as_bytes)));
        let microseconds = id.time.and(wall_time(item)).map(|time| time / 1000);
        row.own("wall_time", Cell::Timestamp, Nesting::Single).number(microseconds);
        row.signed("time", id.time);
        row.signed("cpu", id.cpu);
        row
    }

    pub fn loss(&mut self, loss: Loss) {
        self.next(|| "count".into(), Cell::Signed, Nesting::Single).number(loss.count);
        let reason = loss.reason.name().as_bytes();
        self.next(|| "reason".into(), Cell::Text, Nesting::Single).text(Some(reason));
    }

    pub fn sample(&mut self, mut sample: SampleView<'_>, item: &Item<'_>) {
        self.scalar("event", Scalar::Text(Some(item.record.event().name.as_bytes())));
        self.signed("pid", sample.pid());
        self.signed("tid", sample.tid());
        self.scalar("comm", Scalar::Text(sample.comm()));
        self.scalar("ip", Scalar::Address(sample.ip()));
        self.signed("period", sample.period());
        if span::is_span(self.event) {
            self.signed("start", sample.span().and_then(|(start, _)| start));
        }
        if span::is_unfinished(self.event) {
            self.scalar("unfinished", Scalar::Flag(Some(true)));
        }
        if extras::sampled(self.event) != 0 {
            sample.extras(&item.header.events, self);
        }
        if sample.symbolizes() {
            self.symbols(&mut sample);
        }
        sample.fields().for_each(|(field, value)| self.field(field, value));
        sample.each_decoded(|decoded, text| {
            let name = || format!("decoded_{}", decoded.name);
            self.next(name, Cell::Text, Nesting::Single).text(text);
        });
    }

    fn symbols(&mut self, sample: &mut SampleView<'_>) {
        let leaf = sample.frame().unwrap_or_default();
        self.scalar("symbol", Scalar::Text(leaf.name()));
        self.scalar("sym_offset", Scalar::Number(leaf.offset()));
        self.scalar("dso", Scalar::Text(leaf.dso));
        self.own("callchain", Cell::Text, Nesting::List).list(false);
        self.own("callchain_ip", Cell::Unsigned, Nesting::List).list(false);
        self.own("callchain_sym_offset", Cell::Unsigned, Nesting::SparseList).list(false);
        self.own("callchain_dso", Cell::Text, Nesting::SparseList).list(false);
        let [.., labels, ips, offsets, dsos] = &mut self.table.columns[..self.at] else { return };
        let mut room = Vec::new();
        let is_cut = sample.source_chain(|frame| {
            labels.text(Some(frame.label(&mut room)));
            ips.number(Some(frame.ip));
            offsets.number(frame.offset());
            dsos.text(frame.dso);
        });
        self.scalar("callchain_cut", Scalar::Number((is_cut == Some(true)).then_some(1)));
    }

    fn field(&mut self, field: &Field, value: Option<Value<'_>>) {
        let is_list = matches!(field.kind, Kind::Integers(_) | Kind::Pointers(_) | Kind::Cpus);
        if self.at == self.table.columns.len() {
            let name =
                format!("{}{}", if is_reserved(&field.name) { "field_" } else { "" }, field.name);
            self.table.add(
                &name,
                cell_of(field),
                if is_list { Nesting::List } else { Nesting::Single },
            );
        }
        let column = &mut self.table.columns[self.at];
        self.at += 1;
        match value {
            _ if !is_list => put(column, value),
            Some(Value::List(list)) => {
                column.list(true);
                list.for_each(|element| put(column, Some(element)));
            }
            _ => column.list(false),
        }
    }

    fn signed(&mut self, name: &str, number: Option<impl Into<u64>>) {
        self.own(name, Cell::Signed, Nesting::Single).number(number);
    }

    /// The next column, which is not that of a field.
    #[inline]
    fn own(&mut self, name: impl Display, cell: Cell, nesting: Nesting) -> &mut Column {
        let event = self.event;
        let name = || {
            let name = name.to_string();
            let mut fields = event.format.iter().flat_map(|format| format.visible_fields());
            let is_taken = fields.any(|field| field.name.eq_ignore_ascii_case(&name));
            if is_taken && !is_reserved(&name) { format!("sample_{name}") } else { name }
        };
        self.next(name, cell, nesting)
    }

    #[inline]
    fn next(&mut self, name: impl FnOnce() -> String, cell: Cell, nesting: Nesting) -> &mut Column {
        if self.at == self.table.columns.len() {
            self.table.add(&name(), cell, nesting);
        }
        self.at += 1;
        &mut self.table.columns[self.at - 1]
    }
}

/// A list of objects is a list for each member, and each register has a column.
impl Visitor for Row<'_> {
    #[inline]
    fn scalar(&mut self, name: &'static str, value: Scalar<'_>) {
        put_scalar(self.own(name, cell_of_scalar(value), Nesting::Single), value);
    }

    fn list<'a, T: Default, const N: usize>(
        &mut self,
        name: &'static str,
        items: Option<impl Iterator<Item = T>>,
        members: impl Fn(T) -> [(&'static str, Scalar<'a>); N],
    ) {
        for (member, value) in members(T::default()) {
            self.own(format_args!("{name}_{member}"), cell_of_scalar(value), Nesting::SparseList)
                .list(items.is_some());
        }
        for item in items.into_iter().flatten() {
            let columns = self.table.columns[self.at - N..].iter_mut();
            columns.zip(members(item)).for_each(|(column, (_, value))| put_scalar(column, value));
        }
    }

    fn registers(&mut self, name: &'static str, mask: u64, registers: Option<Registers<'_>>) {
        for number in (0..64).filter(|number| mask >> number & 1 == 1) {
            let value = registers.and_then(|registers| registers.get(number));
            self.own(format_args!("{name}_{number}"), Cell::Unsigned, Nesting::Single)
                .number(value);
        }
    }
}

fn is_reserved(name: &str) -> bool {
    RESERVED.split(' ').any(|reserved| reserved.eq_ignore_ascii_case(name))
}

fn cell_of(field: &Field) -> Cell {
    // A `long` is narrow on some machines, and its column has one type for all.
    let is_wide = |size| size == 8 || field.c_type.contains("long") || field.c_type == "size_t";
    match field.kind {
        Kind::Text => Cell::Text,
        Kind::Pointer(_) | Kind::Pointers(_) => Cell::Unsigned,
        Kind::Integer(int) | Kind::Integers(int) if !int.signed && is_wide(int.size) => {
            Cell::Unsigned
        }
        Kind::Integer(_) | Kind::Integers(_) | Kind::Cpus => Cell::Signed,
    }
}

fn put(column: &mut Column, value: Option<Value<'_>>) {
    match value {
        Some(Value::Signed(number)) => column.number(Some(number as u64)),
        Some(Value::Unsigned(number) | Value::Pointer(number)) => column.number(Some(number)),
        Some(Value::Text(text)) => column.text(Some(text)),
        Some(Value::List(_)) | None => column.text(None),
    }
}

fn cell_of_scalar(value: Scalar<'_>) -> Cell {
    match value {
        Scalar::Number(_) | Scalar::Address(_) => Cell::Unsigned,
        Scalar::Flag(_) => Cell::Flag,
        Scalar::Text(_) => Cell::Text,
    }
}

#[inline]
fn put_scalar(column: &mut Column, value: Scalar<'_>) {
    match value {
        Scalar::Number(number) | Scalar::Address(number) => column.number(number),
        Scalar::Flag(flag) => column.number(flag),
        Scalar::Text(text) => column.text(text),
    }
}
