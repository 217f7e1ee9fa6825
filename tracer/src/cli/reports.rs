//! Printing a summary's reports, for the commands that give one.

use std::fs::File;

use anyhow::Result;
use rustix::termios::tcgetwinsize;

use super::live::{LOSS, LiveArgs};
use crate::note;
use crate::session::Groups;
use crate::sink::perfdata::OutputFile;
use crate::sink::print::Style;
use crate::sink::print::summary::ReportPrinter;

pub struct Reports<'a> {
    pub live: &'a LiveArgs,
    pub is_of_files: bool,
    pub style: Style,
    pub histograms: bool,
    pub meta: bool,
}

impl Reports<'_> {
    pub fn printer<'a>(&self, out: &'a File, has_intervals: bool) -> ReportPrinter<&'a File> {
        ReportPrinter {
            out,
            style: self.style,
            histograms: self.histograms,
            origin: has_intervals.then_some(None),
        }
    }

    /// Prints each report to `file`, or else to stderr, and gives the exit status. A trace's intervals
    /// are in a file as they come.
    pub fn print(
        &self,
        mut groups: Groups,
        mut file: Option<OutputFile>,
        has_intervals: bool,
    ) -> Result<u8> {
        let out = match &file {
            Some(file) => file.as_file().try_clone()?,
            None => rustix::stdio::stderr().try_clone_to_owned()?.into(),
        };
        let mut printer = self.printer(&out, has_intervals);
        groups.launch(true)?;
        if let Some(file) = file.take_if(|_| has_intervals && !self.is_of_files) {
            file.expose()?.into_iter().for_each(|rotation| rotation.settle());
        }
        let mut is_whole = false;
        let mut print_all = || {
            if self.meta {
                printer.meta(groups.header())?;
            }
            let mut end = None;
            let outcome = loop {
                match groups.next_report() {
                    Ok(Some(report)) => {
                        printer.report(&report, width(&out))?;
                        end = Some(report.end.unwrap_or(0));
                    }
                    last => break last.map(drop),
                }
            };
            if let Some(end) = end.filter(|_| self.meta) {
                printer.summary(groups.header(), &groups.totals(), end)?;
            }
            is_whole = end.is_some();
            outcome
        };
        let outcome = print_all();
        file.filter(|_| is_whole).map_or(Ok(()), |file| file.commit())?;
        self.conclude(&mut groups, outcome)
    }

    pub fn conclude(&self, groups: &mut Groups, outcome: Result<()>) -> Result<u8> {
        if !self.is_of_files {
            return self.live.conclude(groups.session(), outcome);
        }
        let totals = groups.totals();
        totals
            .losses_in_words()
            .inspect(|losses| note!("ptrace-live: the input has gaps; {losses}"));
        outcome.map(|()| if self.live.fails_for(&totals) { LOSS } else { 0 })
    }
}

/// That of the terminal, and no limit for any other file.
pub fn width(out: &File) -> usize {
    tcgetwinsize(out)
        .ok()
        .filter(|size| size.ws_col > 0)
        .map_or(usize::MAX, |size| size.ws_col.into())
}
