//! A table's rows as aligned lines, for `summarize` and `top`.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::model::summary::Distribution;
use crate::query::summary::Unit;
use crate::sink::print::buffer::Buffer;
use crate::sink::print::escape;
use crate::sink::summary::{Key, KeyValue, Row, Summed};
use crate::text::units;

const GAP: &str = "  ";
const BAR: usize = 10;
/// Keys are cut to this before any number gives way, and then to the least.
const ROOMY_KEYS: usize = 32;
const LEAST_KEY: usize = 4;
/// A longer key sticks out of its column, or is cut.
const WIDEST_KEY: usize = 100;

/// A column of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Count,
    Errors,
    Sum,
    /// The sum, by the name that a table of calls has for it.
    Total,
    Min,
    Percentile(u8),
    Max,
    /// Of the table's sum, or else of its count.
    Share,
    Bar,
}

use Measure::{Bar, Count, Errors, Max, Min, Percentile, Share, Sum, Total};

const MEASURES: [Measure; 9] =
    [Count, Sum, Min, Percentile(50), Percentile(90), Percentile(99), Max, Share, Bar];
const OF_CALLS: [Measure; 8] =
    [Count, Errors, Total, Percentile(50), Percentile(99), Max, Share, Bar];
/// The order in which a narrow terminal does without them.
const SPARED: [Measure; 7] = [Bar, Percentile(90), Min, Share, Percentile(50), Max, Percentile(99)];

impl Measure {
    pub fn name(self) -> String {
        match self {
            Percentile(percent) => format!("p{percent}"),
            Bar => String::new(),
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    pub fn of(self, values: &Distribution) -> Option<i128> {
        match self {
            Count => Some(values.count.into()),
            Errors => Some(values.errors.into()),
            Sum | Total => values.min().map(|_| values.sum),
            Min => values.min(),
            Percentile(percent) => values.percentile(percent.into()),
            Max => values.max(),
            Share | Bar => None,
        }
    }
}

pub struct Layout<'a> {
    table: &'a Summed,
    /// What shares are of, and the largest row's.
    basis: Measure,
    total: i128,
    largest: i128,
    key_widths: Vec<usize>,
    is_fitted: bool,
    measures: Vec<(Measure, usize)>,
}

impl<'a> Layout<'a> {
    /// With a `width` of `usize::MAX`, nothing is cut.
    pub fn new(table: &'a Summed, width: usize) -> Self {
        let is_summed = table.value.is_some() && table.rows.iter().all(|row| row.values.sum >= 0);
        let basis = if is_summed { Sum } else { Count };
        let sizes = || table.rows.iter().filter_map(|row| basis.of(&row.values));
        let (total, largest) = (sizes().fold(0, i128::saturating_add), sizes().max().unwrap_or(0));
        let (key_widths, measures, is_fitted) = (Vec::new(), Vec::new(), width != usize::MAX);
        let mut it = Self { table, basis, total, largest, key_widths, is_fitted, measures };

        let widest = |header: String, cell: &dyn Fn(&Row) -> String| {
            table.rows.iter().map(|row| cell(row).width()).fold(header.width(), usize::max)
        };
        let key_width = |at| widest(it.key_name(at), &|row| it.key(row, at)).min(WIDEST_KEY);
        let key_widths = (0..table.keys.len()).map(key_width).collect();
        let is_shown = |&measure: &Measure| match measure {
            Count => true,
            Share | Bar => table.rows.len() > 1 && (is_summed || table.value.is_none()),
            _ => table.value.is_some(),
        };
        let sized =
            |measure: Measure| (measure, widest(measure.name(), &|row| it.cell(row, measure)));
        let measures = if table.has_errors { &OF_CALLS[..] } else { &MEASURES };
        it.measures = measures.iter().copied().filter(is_shown).map(sized).collect();
        it.key_widths = key_widths;
        it.fit(width);
        it
    }

    fn fit(&mut self, width: usize) {
        let taken = |measures: &[(Measure, usize)]| -> usize {
            measures.iter().map(|(_, width)| GAP.len() + width).sum()
        };
        let gaps = GAP.len() * self.key_widths.len().saturating_sub(1);
        let wanted = self.key_widths.iter().sum::<usize>().min(ROOMY_KEYS) + gaps;
        for spared in SPARED {
            if wanted + taken(&self.measures) > width {
                self.measures.retain(|(measure, _)| *measure != spared);
            }
        }
        let room = width.saturating_sub(taken(&self.measures) + gaps);
        while self.key_widths.iter().sum::<usize>() > room
            && let Some(widest) = self.key_widths.iter_mut().max().filter(|it| **it > LEAST_KEY)
        {
            *widest -= 1;
        }
    }

    /// Those that rows can be sorted by.
    pub fn measures(&self) -> impl Iterator<Item = Measure> {
        self.measures.iter().map(|&(measure, _)| measure).filter(|it| !matches!(it, Share | Bar))
    }

    pub fn header(&self) -> String {
        self.line(|at| self.key_name(at), Measure::name)
    }

    pub fn row(&self, row: &Row) -> String {
        self.line(|at| self.key(row, at), |measure| self.cell(row, measure))
    }

    fn line(&self, key: impl Fn(usize) -> String, cell: impl Fn(Measure) -> String) -> String {
        let padding = |text: &str, width: usize| " ".repeat(width.saturating_sub(text.width()));
        let keys = self.key_widths.iter().enumerate().map(|(at, &width)| {
            let text = if self.is_fitted { cut(key(at), width) } else { key(at) };
            format!("{text}{}", padding(&text, width))
        });
        let numbers =
            self.measures.iter().map(|&(measure, width)| match (measure, cell(measure)) {
                (Bar, bar) => bar,
                (_, text) => padding(&text, width) + &text,
            });
        keys.chain(numbers).collect::<Vec<_>>().join(GAP).trim_end().into()
    }

    fn key_name(&self, at: usize) -> String {
        escaped(self.table.keys[at].name.as_bytes())
    }

    fn key(&self, row: &Row, at: usize) -> String {
        match &row.keys {
            Some(keys) => key_text(&keys[at], self.table.keys[at].unit),
            None => if at == 0 { "(other)" } else { "" }.into(),
        }
    }

    fn cell(&self, row: &Row, measure: Measure) -> String {
        let size = self.basis.of(&row.values).unwrap_or(0) as f64;
        match (measure, measure.of(&row.values), &self.table.value) {
            (Share, ..) => format!("{:.1}%", 100.0 * size / self.total.max(1) as f64),
            (Bar, ..) => bar(size / self.largest.max(1) as f64, BAR),
            (Errors, ..) if row.keys.is_none() => "-".into(),
            (Count | Errors, Some(count), _) => units::grouped(count),
            (_, Some(number), Some(value)) => amount(number, value.unit),
            _ => "-".into(),
        }
    }
}

pub(super) fn amount(number: i128, unit: Unit) -> String {
    match unit {
        Unit::Plain => units::grouped(number),
        Unit::Nanoseconds => units::readable_time(number),
        Unit::Bytes => units::readable_size(number),
    }
}

/// A share of `width` columns, to an eighth of one. What is not nothing shows.
pub(super) fn bar(share: f64, width: usize) -> String {
    let eighths = (share * (8 * width) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn escaped(text: &[u8]) -> String {
    let mut out = Buffer::default();
    escape::text(text, &mut out);
    String::from_utf8_lossy(out.bytes()).into()
}

/// A path keeps its end, and all else its start.
fn cut(text: String, width: usize) -> String {
    if text.width() <= width {
        return text;
    }
    let mut room = width.saturating_sub(1);
    let fits = |letter: &char| {
        room.checked_sub(letter.width().unwrap_or(0)).map(|left| room = left).is_some()
    };
    if text.starts_with('/') {
        let end: Vec<char> = text.chars().rev().take_while(fits).collect();
        ['…'].iter().chain(end.iter().rev()).collect()
    } else {
        text.chars().take_while(fits).chain(['…']).collect()
    }
}

/// A key is never rounded, as two could then look the same.
fn key_text(key: &Key, unit: Unit) -> String {
    match (&key.decoded, &key.value, unit) {
        (Some(name), ..) if !name.is_empty() => escaped(name),
        (_, Some(KeyValue::Number(number)), Unit::Bytes) => units::grouped(*number) + " B",
        (_, Some(KeyValue::Number(number)), Unit::Nanoseconds) => units::grouped(*number) + " ns",
        (_, Some(value), _) => value_text(value),
        (_, None, _) => "-".into(),
    }
}

fn value_text(value: &KeyValue) -> String {
    match value {
        KeyValue::Number(number) => number.to_string(),
        KeyValue::Pointer(address) => format!("{address:#x}"),
        KeyValue::Text(text) if text.is_empty() => "\"\"".into(),
        KeyValue::Text(text) => escaped(text),
        KeyValue::List(list) => match list.first() {
            None => "-".into(),
            Some(leaf @ KeyValue::Text(_)) => value_text(leaf),
            Some(_) => format!("[{}]", list.iter().map(value_text).collect::<Vec<_>>().join(",")),
        },
    }
}

/// The frames of a row's stacks. Its own line has the first.
pub fn frames(row: &Row, width: usize) -> Vec<String> {
    let lists = row.keys.iter().flatten().filter_map(|key| match &key.value {
        Some(KeyValue::List(list)) => Some(list),
        _ => None,
    });
    let frames = lists.flatten().filter(|frame| matches!(frame, KeyValue::Text(_)));
    frames.map(|frame| cut(value_text(frame), width)).collect()
}

/// A row's keys, each with its name.
pub fn title(table: &Summed, row: &Row) -> String {
    let Some(keys) = &row.keys else { return "(other)".into() };
    let named = table.keys.iter().zip(keys).map(|(column, key)| {
        format!("{} {}", escaped(column.name.as_bytes()), key_text(key, column.unit))
    });
    named.collect::<Vec<_>>().join(", ")
}
