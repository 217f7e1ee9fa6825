//! A view as lines.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout as Split, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Text};

use super::view::View;
use crate::sink::print::summary::{Layout, frames, histogram, title};
use crate::sink::summary::{Key, Summed};
use crate::text::units;

const KEYS: &str = "q quit  p pause  s sort  Tab view  ↑↓ row  Enter histogram  t totals";
/// A table's title and its header.
const TABLE_HEAD: usize = 2;

pub fn view(view: &mut View, frame: &mut Frame<'_>) {
    let [head, body, foot] =
        Split::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)])
            .areas(frame.area());
    let banner = view.banner.as_deref().unwrap_or("ptrace-live top");
    frame
        .render_widget(Text::from_iter([Line::from(banner.to_owned()).bold(), status(view)]), head);
    frame.render_widget(Line::from(KEYS).dim(), foot);
    let lines = match &view.opened {
        Some((table, keys)) => {
            view.report().tables.get(*table).map_or(Vec::new(), |table| row(table, keys, body))
        }
        None => tables(view, body),
    };
    frame.render_widget(Text::from(lines), body);
}

fn status(view: &View) -> Line<'static> {
    let report = view.report();
    let length = report.start.zip(report.end).map_or(0, |(start, end)| end.saturating_sub(start));
    let length = units::readable_time(length.into());
    let mut line = Line::from(match view.shows_total {
        _ if view.is_empty() => "waiting for the first rows".into(),
        true => format!("all {length}"),
        false => format!("the last {length}"),
    });
    if view.is_paused() {
        line.extend(["  ".into(), " paused ".reversed()]);
    }
    line.extend(view.total().losses.losses_in_words().map(|losses| format!("  {losses}").bold()));
    line
}

/// Tables that need less than their share leave the rest to the others.
fn heights(tables: &[(usize, &Summed)], mut room: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..tables.len()).collect();
    order.sort_by_key(|&at| tables[at].1.rows.len());
    let mut heights = vec![0; tables.len()];
    for (done, at) in order.into_iter().enumerate() {
        heights[at] = (room / (tables.len() - done)).min(1 + TABLE_HEAD + tables[at].1.rows.len());
        room -= heights[at];
    }
    heights
}

fn tables(view: &mut View, area: Rect) -> Vec<Line<'static>> {
    let (shown, width) = (view.tables(), usize::from(area.width));
    // A table that is alone scrolls. Of several, only the rows that fit can be chosen.
    let (is_alone, heights) = (shown.len() == 1, heights(&shown, area.height.into()));
    let rooms = heights.iter().map(|height| height.saturating_sub(1 + TABLE_HEAD));
    let reach = |(&(at, table), room): (&(usize, &Summed), usize)| {
        (0..if is_alone { table.rows.len() } else { room }).map(move |row| (at, row))
    };
    let drawn: Vec<(usize, usize)> = shown.iter().zip(rooms.clone()).flat_map(reach).collect();
    let cursor = view.cursor.min(drawn.len().saturating_sub(1));
    let mut lines = Vec::new();
    for (&(at, table), room) in shown.iter().zip(rooms) {
        let (layout, count) = (Layout::new(table, width), units::grouped(table.rows.len() as i128));
        let noun = if table.rows.len() == 1 { "row" } else { "rows" };
        let name =
            if table.title.is_empty() { String::new() } else { format!("{}: ", table.title) };
        let heading = format!("{name}{count} {noun}, sorted by {}", view.sorted_by(table).name());
        lines.extend([Line::default(), heading.bold().into(), layout.header().underlined().into()]);
        let first = if is_alone { (cursor + 1).saturating_sub(room) } else { 0 };
        for (place, row) in view.sorted(table).into_iter().enumerate().skip(first).take(room) {
            let line = Line::from(layout.row(row));
            lines.push(if drawn.get(cursor) == Some(&(at, place)) {
                line.reversed()
            } else {
                line
            });
        }
    }
    (view.cursor, view.drawn) = (cursor, drawn);
    lines
}

/// One row's figures, its histogram and its stack.
fn row(table: &Summed, keys: &Option<Vec<Key>>, area: Rect) -> Vec<Line<'static>> {
    let Some(row) = table.rows.iter().find(|row| row.keys == *keys) else {
        return vec![
            Line::default(),
            "that row has no events in this interval; Esc goes back".into(),
        ];
    };
    let (width, alone) = (
        usize::from(area.width),
        Summed {
            rows: vec![row.clone()],
            keys: table.keys.clone(),
            value: table.value.clone(),
            ..Summed::default()
        },
    );
    let layout = Layout::new(&alone, width);
    let mut lines = vec![
        Line::default(),
        title(table, row).bold().into(),
        layout.header().underlined().into(),
        layout.row(row).into(),
        Line::default(),
    ];
    match &table.value {
        Some(value) => {
            lines.push(format!("histogram of {}", value.name.escape_debug()).bold().into());
            lines.extend(histogram(&row.values, value.unit, width).into_iter().map(Line::from));
        }
        None => lines.push("its events have no value for a histogram; --value names one".into()),
    }
    lines.push(Line::default());
    lines.extend(frames(row, width).into_iter().map(Line::from));
    lines
}
