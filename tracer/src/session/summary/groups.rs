//! Takes one or more streams through the tables, an interval at a time.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use anyhow::Result;

use super::Group;
use crate::model::record::{Body, Header};
use crate::model::summary::SummaryRecord;
use crate::query::summary::SummaryQuery;
use crate::session::{Error, Origin, Recording, Session};
use crate::sink::summary::{Grouper, Report, Table};
use crate::source::live::Stopper;
use crate::source::perfdata::Damage;
use crate::stream::{Advance, Totals};
use crate::warning::{Warning, Warnings};

/// How many records of a recording are read between two [`Progress::Pause`]s.
const RECORDS_PER_STEP: usize = 1 << 18;

/// A running [`Summary`](super::Summary). It gives each interval's groups, largest first.
///
/// What could be read of a damaged recording comes ahead of the error. Dropping it closes
/// everything, and ends a command that is still running.
pub struct Groups {
    query: SummaryQuery,
    tables: Vec<Table>,
    /// Without intervals, only one is open at a time.
    inputs: Vec<Input>,
    unopened: VecDeque<Recording>,
    /// Several recordings are laid side by side on the wall clock.
    is_merged: bool,
    /// Why the keys fit no input so far.
    unfit: Option<Option<anyhow::Error>>,
    /// The report that is being gathered.
    report: Report,
    /// Those of the inputs that are closed.
    totals: Totals,
    failures: VecDeque<anyhow::Error>,
    is_ended: bool,
    rows: VecDeque<Group>,
    warnings: Warnings,
}

struct Input {
    session: Session,
    grouper: Grouper,
    /// What is added to its times.
    offset: i64,
    /// The time of the record that its stream is at, if that belongs to a later interval.
    waiting: Option<u64>,
    is_ended: bool,
}

#[allow(clippy::large_enum_variant, reason = "none is kept")]
pub enum Progress {
    Report(Report),
    /// There is none yet.
    Pause,
    End,
}

impl Groups {
    pub(super) fn new(
        query: SummaryQuery,
        first: Session,
        others: Vec<Recording>,
        warnings: Warnings,
    ) -> Result<Self> {
        let mut groups = Self {
            tables: Table::for_each(&query),
            query,
            inputs: Vec::new(),
            is_merged: !others.is_empty(),
            unopened: others.into(),
            unfit: Some(None),
            report: Report::default(),
            totals: Totals::default(),
            failures: VecDeque::new(),
            is_ended: false,
            rows: VecDeque::new(),
            warnings,
        };
        groups.add(first)?;
        while groups.query.interval.is_some() && groups.open_next()? {}
        Ok(groups)
    }

    fn open_next(&mut self) -> Result<bool> {
        let Some(recording) = self.unopened.pop_front() else { return Ok(false) };
        self.add(recording.open().map_err(|error| error.0)?).map(|()| true)
    }

    fn add(&mut self, session: Session) -> Result<()> {
        let (header, events) = (session.stream().header(), session.stream().selected_events());
        let checked = self.query.groupings.iter().map(|grouping| grouping.check(&events));
        match checked.collect::<Result<Vec<_>>>() {
            Ok(notes) => {
                notes.into_iter().flatten().for_each(|note| self.warnings.warn(note));
                self.unfit = None;
            }
            Err(error) => self.unfit = self.unfit.take().map(|first| first.or(Some(error))),
        }
        if let Some(error) = self.unfit.take_if(|_| self.unopened.is_empty()).flatten() {
            return Err(error);
        }
        let offset = header.clock.filter(|_| self.is_merged).map(|clock| clock.wall_offset());
        if self.is_merged && self.query.interval.is_some() && offset.is_none() {
            self.warnings.warn(
                "a recording has no wall clock, so its intervals do not line up with the others'; \
                 perf records one with -k monotonic",
            );
        }
        let grouper = Grouper::new(session.shown.resolve_options(), header)?;
        let offset = offset.unwrap_or(0);
        self.inputs.push(Input { session, grouper, offset, waiting: None, is_ended: false });
        Ok(())
    }

    /// The trace's session, or else that of a recording.
    pub(crate) fn session(&mut self) -> &mut Session {
        &mut self.inputs[0].session
    }

    pub(crate) fn header(&self) -> &Arc<Header> {
        self.inputs[0].session.stream().header()
    }

    /// The line that says what a trace is of.
    #[doc(hidden)]
    pub fn banner(&self) -> Option<&str> {
        self.inputs[0].session.live().map(|live| live.banner.as_str())
    }

    pub(crate) fn has_command(&self) -> bool {
        self.inputs[0].session.live().is_some_and(|live| live.has_command())
    }

    /// Ends a trace's command, and gives its exit status.
    #[doc(hidden)]
    pub fn end_command(&mut self) -> Option<u8> {
        match &mut self.session().origin {
            Origin::Live(live) => live.end_command(),
            Origin::File { .. } => None,
        }
    }

    pub(crate) fn launch(&mut self, announces: bool) -> Result<()> {
        self.session().launch(announces)
    }

    /// What has been added up and what was lost, so far. The kernel's sums come with their interval.
    pub fn totals(&self) -> Totals {
        let Some((first, others)) = self.inputs.split_first() else { return self.totals.clone() };
        let mut totals = first.session.totals();
        others.iter().for_each(|input| totals.append(&input.session.totals()));
        totals.append(&self.totals);
        totals
    }

    /// The warnings since the last call. Those about symbols come at the end.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.take()
    }

    /// What ends a trace from another thread. A recording has none.
    pub fn stopper(&self) -> Option<Stopper> {
        self.inputs[0].session.stopper()
    }

    /// The exit status of a trace's command as a shell gives it, if that has ended.
    pub fn exit_status(&mut self) -> Option<u8> {
        self.session().exit_status()
    }

    /// Waits for the next report.
    pub(crate) fn next_report(&mut self) -> Result<Option<Report>> {
        loop {
            match self.advance()? {
                Progress::Report(report) => return Ok(Some(report)),
                Progress::Pause => {}
                Progress::End => return Ok(None),
            }
        }
    }

    /// Goes on for a moment.
    #[doc(hidden)]
    pub fn advance(&mut self) -> Result<Progress> {
        if self.is_ended {
            return self.failures.pop_front().map_or(Ok(Progress::End), Err);
        }
        let length = self.query.interval.map(|length| length.as_nanos() as u64);
        let length = length.filter(|_| !self.header().live);
        // Until a recording's first interval is known, each input stops at its first sample.
        let until = length.map_or(u64::MAX, |_| self.report.end.unwrap_or(0));
        let is_ready =
            |input: &&mut Input| !input.is_ended && input.waiting.is_none_or(|it| it < until);
        if let Some(input) = self.inputs.iter_mut().find(is_ready) {
            match input.read(until, &mut self.tables, &mut self.report) {
                Ok(false) => {}
                Ok(true) => return Ok(self.take_report()),
                Err(error) if input.session.live().is_some() || error.is::<Damage>() => {
                    self.failures.push_back(error);
                }
                Err(error) => return Err(self.fail(error)),
            }
            return Ok(Progress::Pause);
        }
        if let Some((length, next)) =
            length.zip(self.inputs.iter().filter_map(|it| it.waiting).min())
        {
            let start = self.report.end.map_or(next, |end| next - (next - end) % length);
            let progress =
                if self.report.end.is_some() { self.take_report() } else { Progress::Pause };
            (self.report.start, self.report.end) =
                (Some(start), Some(start.saturating_add(length)));
            return Ok(progress);
        }
        if !self.unopened.is_empty() {
            self.totals = self.totals();
            let closed = self.inputs.pop();
            if let Err(error) = self.open_next() {
                self.inputs.extend(closed);
                return Err(self.fail(error));
            }
            return Ok(Progress::Pause);
        }
        self.is_ended = true;
        self.report.end = self.inputs[0].session.totals().ended.or(self.report.end);
        Ok(self.take_report())
    }

    fn fail(&mut self, error: anyhow::Error) -> anyhow::Error {
        (self.is_ended, self.failures) = (true, VecDeque::new());
        error
    }

    fn take_report(&mut self) -> Progress {
        let next = Report { start: self.report.end, end: self.report.end, ..Report::default() };
        let tables = self.tables.iter_mut().map(Table::take).collect();
        Progress::Report(Report { tables, ..std::mem::replace(&mut self.report, next) })
    }
}

impl Input {
    /// Reads for a moment, and up to `until`. True if a live interval has ended.
    fn read(&mut self, until: u64, tables: &mut [Table], report: &mut Report) -> Result<bool> {
        let stream = self.session.origin.stream();
        for _ in 0..RECORDS_PER_STEP {
            if self.waiting.take().is_none() {
                match stream.advance() {
                    Ok(Advance::Record) => {}
                    Ok(Advance::Pause) => break,
                    end => {
                        self.is_ended = true;
                        self.session.stopper().inspect(|stopper| stopper.stop());
                        self.grouper.finish();
                        return end.map(|_| false);
                    }
                }
            }
            let item = stream.item();
            let time = Some(item.record.time()).filter(|&time| time != 0);
            let time = time.map(|time| time.saturating_add_signed(self.offset).min(u64::MAX - 1));
            let loss = match item.record.body() {
                Body::Sample(_) => None,
                Body::Lost(loss) if item.selected => Some(loss),
                _ => {
                    self.grouper.record(&item, tables);
                    if let Some(SummaryRecord::Interval) = SummaryRecord::of(&item.record) {
                        report.end = time;
                        if report.start.is_some() {
                            return Ok(true);
                        }
                        report.start = time;
                    }
                    continue;
                }
            };
            if time.is_some_and(|time| time >= until) {
                self.waiting = time;
                break;
            }
            if until == u64::MAX && time.is_some() {
                report.end = report.end.max(time);
                report.start =
                    if item.header.live { report.start } else { report.start.min(time).or(time) };
            }
            loss.into_iter().for_each(|loss| report.losses.count_loss(loss));
            self.grouper.record(&item, tables);
        }
        Ok(false)
    }
}

impl Iterator for Groups {
    type Item = crate::Result<Group>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.rows.is_empty() {
            let Report { start, end, tables, .. } = match self.next_report() {
                Ok(report) => report?,
                Err(error) => return Some(Err(Error(error))),
            };
            for table in tables {
                let group =
                    |row| Group { times: (start, end), columns: Arc::clone(&table.keys), row };
                self.rows.extend(table.rows.into_iter().map(group));
            }
        }
        self.rows.pop_front().map(Ok)
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Groups").field("totals", &self.totals()).finish_non_exhaustive()
    }
}
