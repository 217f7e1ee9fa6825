//! What is on the screen, and what the keys do to it.

use std::cmp::Reverse;

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use crate::sink::print::summary::{Layout, Measure};
use crate::sink::summary::{Key, Report, Row, Summed};

/// How many rows a page is taken to have.
const PAGE: usize = 10;

pub struct View {
    /// What a trace is of.
    pub banner: Option<String>,
    max_groups: usize,
    /// The last interval, and all of them as one.
    last: Report,
    total: Report,
    /// The same two as they were at a pause.
    paused: Option<[Report; 2]>,
    pub shows_total: bool,
    /// The only table that is shown.
    pub only: Option<usize>,
    /// What the rows of each table that has it are sorted by.
    pub sort: Option<Measure>,
    /// A place among the rows that were drawn, and the table of each of those with its place there.
    pub cursor: usize,
    pub drawn: Vec<(usize, usize)>,
    /// The table and the keys of the row whose histogram is open.
    pub opened: Option<(usize, Option<Vec<Key>>)>,
}

impl View {
    pub fn new(banner: Option<String>, max_groups: usize) -> Self {
        let (last, total, drawn) = Default::default();
        let shows_total = banner.is_none();
        Self {
            banner,
            max_groups,
            last,
            total,
            paused: None,
            shows_total,
            only: None,
            sort: None,
            cursor: 0,
            drawn,
            opened: None,
        }
    }

    pub fn take(&mut self, report: Report) {
        self.total.append(&report, self.max_groups);
        self.last = report;
    }

    /// No report has come yet.
    pub fn is_empty(&self) -> bool {
        self.total.tables.is_empty()
    }

    pub fn is_paused(&self) -> bool {
        self.paused.is_some()
    }

    pub fn total(&self) -> &Report {
        &self.total
    }

    pub fn into_total(self) -> Report {
        self.total
    }

    pub fn report(&self) -> &Report {
        self.paused.as_ref().map_or([&self.last, &self.total], <[_; 2]>::each_ref)
            [usize::from(self.shows_total)]
    }

    /// Those that are shown, with their places. A recording may have nothing for some.
    pub fn tables(&self) -> Vec<(usize, &Summed)> {
        let is_shown = |(at, table): &(usize, &Summed)| match self.only {
            Some(only) => only == *at,
            None => self.banner.is_some() || !table.rows.is_empty(),
        };
        self.report().tables.iter().enumerate().filter(is_shown).collect()
    }

    pub fn sorted<'a>(&self, table: &'a Summed) -> Vec<&'a Row> {
        let mut rows: Vec<&Row> = table.rows.iter().collect();
        if let Some(measure) = self.sort {
            rows.sort_by_cached_key(|row| (row.keys.is_none(), Reverse(measure.of(&row.values))));
        }
        rows
    }

    /// False if the key is to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        let code = match key.code {
            KeyCode::Char('c' | '\\' | '4') if key.modifiers == KeyModifiers::CONTROL => {
                return false;
            }
            KeyCode::Char(letter) => KeyCode::Char(letter.to_ascii_lowercase()),
            code => code,
        };
        match code {
            KeyCode::Char('q') => return false,
            KeyCode::Esc => self.opened = None,
            KeyCode::Enter | KeyCode::Char('h') => {
                self.opened = self.opened.take().map_or_else(|| self.at_cursor(), |_| None)
            }
            KeyCode::Char('p' | ' ') => {
                self.paused = self
                    .paused
                    .take()
                    .map_or_else(|| Some([self.last.clone(), self.total.clone()]), |_| None);
            }
            KeyCode::Char('t') => self.shows_total ^= true,
            KeyCode::Char('s' | '>') | KeyCode::Right => self.turn_sort(1),
            KeyCode::Char('<') | KeyCode::Left => self.turn_sort(-1),
            KeyCode::Tab | KeyCode::Char('v') => self.turn_view(1),
            KeyCode::BackTab => self.turn_view(-1),
            KeyCode::Down | KeyCode::Char('j') => self.cursor = self.cursor.saturating_add(1),
            KeyCode::Up | KeyCode::Char('k') => self.cursor = self.cursor.saturating_sub(1),
            KeyCode::PageDown => self.cursor = self.cursor.saturating_add(PAGE),
            KeyCode::PageUp => self.cursor = self.cursor.saturating_sub(PAGE),
            KeyCode::Home => self.cursor = 0,
            KeyCode::End => self.cursor = usize::MAX,
            _ => {}
        }
        true
    }

    fn at_cursor(&self) -> Option<(usize, Option<Vec<Key>>)> {
        let &(table, row) = self.drawn.get(self.cursor)?;
        Some((table, self.sorted(self.report().tables.get(table)?).get(row)?.keys.clone()))
    }

    /// Rows come by their sums, or else by their counts.
    pub fn sorted_by(&self, table: &Summed) -> Measure {
        if table.value.is_some() { self.sort.unwrap_or(Measure::Sum) } else { Measure::Count }
    }

    fn turn_sort(&mut self, step: isize) {
        let Some((_, table)) = self.tables().into_iter().find(|(_, table)| table.value.is_some())
        else {
            return;
        };
        let measures: Vec<Measure> = Layout::new(table, usize::MAX).measures().collect();
        let now =
            measures.iter().position(|&measure| measure == self.sorted_by(table)).unwrap_or(0);
        self.sort = Some(measures[turn(now, step, measures.len())]);
    }

    /// From all tables to each one alone, and back.
    fn turn_view(&mut self, step: isize) {
        if let tables @ 2.. = self.report().tables.len() {
            self.only = turn(self.only.map_or(0, |only| only + 1), step, tables + 1).checked_sub(1);
            (self.cursor, self.opened) = (0, None);
        }
    }
}

fn turn(place: usize, step: isize, places: usize) -> usize {
    (place as isize + step).rem_euclid(places as isize) as usize
}
