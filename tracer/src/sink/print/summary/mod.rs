//! A summary's reports, as JSON lines or as text.

mod histogram;
mod layout;

use std::io::Write;

use anyhow::{Context, Result};
pub use histogram::histogram;
pub use layout::{Layout, Measure, frames, title};

use super::buffer::Buffer;
use super::line::Line;
use super::{Style, json, text};
use crate::model::record::Header;
use crate::sink::summary::{Report, Summed};
use crate::stream::Totals;
use crate::text::units;

/// With more rows than this, one histogram stands for all, unless each row's is asked for.
const MAX_HISTOGRAMS: usize = 3;

pub struct ReportPrinter<W> {
    pub out: W,
    pub style: Style,
    /// Each row of text gets its histogram.
    pub histograms: bool,
    /// When the first report began, if reports are to say how long after that they did.
    pub origin: Option<Option<u64>>,
}

/// The lines of a report, as `--format json` has them.
pub fn json_lines(report: &Report) -> Vec<u8> {
    let mut buffer = Buffer::default();
    json::report(report, &mut buffer);
    buffer.bytes().into()
}

impl<W: Write> ReportPrinter<W> {
    /// Text is fitted to `width` columns.
    pub fn report(&mut self, report: &Report, width: usize) -> Result<()> {
        if self.style == Style::Json {
            return self.write(&json_lines(report));
        }
        let mut blocks: Vec<Vec<String>> = Vec::new();
        if let Some((origin, (start, end))) = self.origin.as_mut().zip(report.start.zip(report.end))
        {
            let origin = *origin.get_or_insert(start);
            let [start, end] = [start, end].map(|time| time.saturating_sub(origin) as f64 / 1e9);
            blocks.push(vec![format!("── {start:.2} s to {end:.2} s ──")]);
        }
        let is_titled = report.tables.len() > 1;
        for table in report.tables.iter().filter(|table| !table.rows.is_empty()) {
            let mut lines = Vec::from_iter(is_titled.then(|| format!("{}:", table.title)));
            lines.extend(self.table(table, width, is_titled));
            blocks.push(lines);
        }
        if report.tables.iter().all(|table| table.rows.is_empty()) {
            blocks.push(vec!["no events".into()]);
        }
        blocks.extend(report.losses.losses_in_words().map(|losses| vec![losses]));
        let blocks: Vec<String> = blocks.iter().map(|lines| lines.join("\n") + "\n").collect();
        let end = if self.origin.is_some() { "\n" } else { "" };
        self.write((blocks.join("\n") + end).as_bytes())
    }

    fn table(&self, table: &Summed, width: usize, is_brief: bool) -> Vec<String> {
        let (layout, is_brief) = (Layout::new(table, width), is_brief || table.has_errors);
        let each_has_one = self.histograms || table.rows.len() <= MAX_HISTOGRAMS && !is_brief;
        let unit = table.value.as_ref().map(|value| value.unit).unwrap_or_default();
        let indented = |line: String| format!("    {line}");
        let mut lines = vec![layout.header()];
        for row in &table.rows {
            lines.push(layout.row(row));
            lines.extend(frames(row, width.saturating_sub(4)).into_iter().skip(1).map(indented));
            if each_has_one && row.values.min().is_some() {
                lines.extend(
                    histogram(&row.values, unit, width.saturating_sub(4)).into_iter().map(indented),
                );
            }
        }
        let total = table.total();
        if let Some(value) =
            table.value.as_ref().filter(|_| !each_has_one && !is_brief && total.min().is_some())
        {
            let count = units::grouped(total.values().into());
            lines.extend([String::new(), format!("{} of all {count}:", value.name.escape_debug())]);
            lines
                .extend(histogram(&total, unit, width.saturating_sub(4)).into_iter().map(indented));
        }
        lines
    }

    pub fn meta(&mut self, header: &Header) -> Result<()> {
        let time = header.clock.filter(|_| header.live).map(|clock| clock.stream_ns);
        self.line(&Line::meta(header, time.or(header.time_range.map(|it| it.0)).unwrap_or(0)))
    }

    pub fn summary(&mut self, header: &Header, totals: &Totals, time: u64) -> Result<()> {
        self.line(&Line::summary(header, totals, time))
    }

    fn line(&mut self, line: &Line) -> Result<()> {
        let mut buffer = Buffer::default();
        match self.style {
            Style::Json => json::line(line, &mut buffer),
            Style::Text => text::line(line, &mut buffer),
        }
        self.write(buffer.bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.out.write_all(bytes).and_then(|()| self.out.flush()).context("cannot write the output")
    }
}
