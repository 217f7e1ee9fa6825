//! The lines of a summary: `group` for each row, and `lost` for each reason.

use std::fmt::Display;

use super::object::{self, Originals};
use crate::model::record::LossReason;
use crate::model::summary::Distribution;
use crate::sink::print::buffer::{Buffer, NUMBER};
use crate::sink::print::escape;
use crate::sink::summary::{Column, Key, KeyValue, Report};

pub fn report(report: &Report, out: &mut Buffer) {
    let mut originals = Originals::default();
    for table in &report.tables {
        for row in &table.rows {
            out.push(b"{\"type\":\"group\"");
            out.number("start", report.start);
            out.number("time", report.end);
            out.string("table", (report.tables.len() > 1).then_some(table.title.as_bytes()));
            match &row.keys {
                Some(keys) => write_keys(&table.keys, keys, out, &mut originals),
                None => out.flag("other", true),
            }
            write_values(&row.values, table.has_errors && row.keys.is_some(), out);
            originals.end_line(out);
        }
    }
    for reason in LossReason::ALL {
        let counted = Some(report.losses.lost_to(reason)).filter(|&count| count > 0).map(Some);
        let uncounted = (report.losses.gaps_from(reason) > 0).then_some(None);
        for count in counted.into_iter().chain(uncounted) {
            out.push(b"{\"type\":\"lost\"");
            out.number("start", report.start);
            out.number("time", report.end);
            out.number("count", count);
            out.string("reason", Some(reason.name().as_bytes()));
            originals.end_line(out);
        }
    }
}

fn write_keys(columns: &[Column], keys: &[Key], out: &mut Buffer, originals: &mut Originals) {
    let named = || columns.iter().map(|column| object::Key::new("by", &column.name)).zip(keys);
    out.key("by");
    let start = out.len();
    for (name, value) in named().filter_map(|(name, key)| Some((name, key.value.as_ref()?))) {
        out.append(&name.text);
        write_key(value, &name.original, out, originals);
    }
    out.close(start, *b"{}");
    if keys.iter().any(|key| key.decoded.is_some()) {
        out.key("decoded");
        let start = out.len();
        for (name, text) in named().filter_map(|(name, key)| Some((name, key.decoded.as_ref()?))) {
            out.append(&name.text);
            escape::json(text, out);
        }
        out.close(start, *b"{}");
    }
}

fn write_key(value: &KeyValue, name: &dyn Display, out: &mut Buffer, originals: &mut Originals) {
    match value {
        KeyValue::Number(number) => write!(out, "{number}"),
        KeyValue::Pointer(address) => out.pen::<NUMBER>().address(*address),
        KeyValue::Text(text) => drop(originals.string(name, text, out)),
        KeyValue::List(list) => {
            let start = out.len();
            for (at, element) in list.iter().enumerate() {
                out.push(b",");
                write_key(element, &format_args!("{name}.{at}"), out, originals);
            }
            out.close(start, *b"[]");
        }
    }
}

fn write_values(values: &Distribution, has_errors: bool, out: &mut Buffer) {
    out.number("count", Some(values.count));
    out.number("errors", has_errors.then_some(values.errors));
    let Some((min, max)) = values.min().zip(values.max()) else { return };
    write!(out, ",\"sum\":{},\"min\":{min},\"max\":{max}", values.sum);
    for percent in [50, 90, 99] {
        write!(out, ",\"p{percent}\":{}", values.percentile(percent.into()).unwrap_or(max));
    }
    out.key("histogram");
    let start = out.len();
    for bucket in values.buckets() {
        let (range, count) = (bucket.range(), bucket.count);
        write!(out, ",{{\"from\":{},\"to\":{},\"count\":{count}}}", range.start, range.end);
    }
    out.close(start, *b"[]");
}
