//! The one way through: a [`Source`] of ordered records, the machine's state, the selection, and a
//! [`Sink`].

mod batch;
pub mod machine;
mod order;
mod owner;
mod selector;
pub mod spans;
mod totals;

use std::sync::Arc;

use anyhow::{Error, Result};
pub use batch::{Batch, Key, checked};
pub use order::Order;
pub use selector::Selector;
pub use totals::Totals;

use crate::model::record::{Body, Event, Header, Record};
use crate::model::summary::SummaryRecord;
use crate::query::Selection;
use crate::stream::machine::Machine;

/// What follows a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// More is ready at once.
    More,
    /// The source has caught up, and its next call may block for a moment: flush now.
    Pause,
    End,
}

/// Where records come from: the kernel's rings, a file, or another source that is transformed.
pub trait Source: Send {
    /// It may be replaced during [`fill`](Self::fill), by one that has more events at its end.
    fn header(&self) -> &Arc<Header>;

    /// Puts the next records, in time order, in the empty `batch`. A live source returns within a
    /// quarter of a second even if it has none. After an error, those that it put there still count.
    fn fill(&mut self, batch: &mut Batch) -> Result<Flow>;

    /// Adds what only the source knows: late samples, and loss by event.
    fn report(&self, totals: &mut Totals);
}

/// A record, with the state of the machine as of that record.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub record: Record<'a>,
    /// Samples that are not selected are never shown. Other records are, with this false.
    pub selected: bool,
    pub machine: &'a Machine,
    pub header: &'a Arc<Header>,
}

/// Where records go. One that merges, as the exports do, takes one stream after another.
pub trait Sink {
    /// Called before a stream's first record.
    fn begin(&mut self, header: &Arc<Header>) -> Result<()>;

    fn record(&mut self, item: &Item<'_>) -> Result<()>;

    /// Nothing more is ready for now, so what is buffered should reach its reader.
    fn pause(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called after a stream's last record, even if the source failed.
    fn finish(&mut self, header: &Arc<Header>, totals: &Totals) -> Result<()>;

    /// Its owner calls this after the last stream. Until then, the output need not be whole.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The user's own code. It is shown every record, and has the last say on each selected sample.
pub type UserFilter = Box<dyn FnMut(&Item<'_>) -> Result<bool> + Send>;

/// What [`Stream::advance`] came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advance {
    /// [`Stream::item`] has the record.
    Record,
    Pause,
    End,
}

pub struct Stream {
    source: Box<dyn Source>,
    header: Arc<Header>,
    machine: Machine,
    selector: Selector,
    user_filter: Option<UserFilter>,
    batch: Batch,
    /// How many records of the batch were taken.
    taken: usize,
    selected: bool,
    /// What to do when the batch is used up.
    then: Result<Flow, Error>,
    /// How many more samples are wanted.
    remaining: u64,
    totals: Totals,
}

impl Stream {
    /// Fails if the selection makes no sense for the source's events.
    pub fn new(source: Box<dyn Source>, selection: &Selection) -> Result<Self> {
        let selector = Selector::new(selection, source.header())?;
        Ok(Self::with_selector(source, selector))
    }

    pub fn with_selector(source: Box<dyn Source>, selector: Selector) -> Self {
        let header = Arc::clone(source.header());
        let mut totals = Totals::default();
        totals.samples_by_event.resize(header.events.len(), 0);
        Self {
            source,
            header,
            machine: Machine::default(),
            selector,
            user_filter: None,
            batch: Batch::default(),
            taken: 0,
            selected: false,
            then: Ok(Flow::More),
            remaining: u64::MAX,
            totals,
        }
    }

    /// Ends the stream after this many selected samples.
    pub fn limit(&mut self, samples: u64) {
        self.remaining = samples;
    }

    /// Drops each selected sample for which `keep` returns false. It sees every record.
    pub fn add_user_filter(&mut self, mut keep: UserFilter) {
        self.user_filter = Some(match self.user_filter.take() {
            Some(mut earlier) => Box::new(move |item| Ok(earlier(item)? & keep(item)?)),
            None => keep,
        });
    }

    pub fn header(&self) -> &Arc<Header> {
        &self.header
    }

    /// The events that can have a selected sample.
    pub fn selected_events(&self) -> Vec<&Event> {
        self.selector.events(&self.header)
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn totals(&self) -> Totals {
        let mut totals = self.totals.clone();
        totals.of_unknown_tasks = self.selector.of_unknown_tasks();
        totals.unreadable = self.selector.unreadable();
        self.source.report(&mut totals);
        totals
    }

    /// The record that [`advance`](Self::advance) stopped at.
    #[inline]
    pub fn item(&self) -> Item<'_> {
        Item {
            record: self.batch.record(self.taken - 1, &self.header),
            selected: self.selected,
            machine: &self.machine,
            header: &self.header,
        }
    }

    /// Goes to the next record. After an error, the stream is at its end.
    #[inline]
    pub fn advance(&mut self) -> Result<Advance> {
        loop {
            if self.advance_buffered()? {
                return Ok(Advance::Record);
            }
            if let Some(step) = self.refill()? {
                return Ok(step);
            }
        }
    }

    /// Goes to the next record if it is already in memory. If not, [`refill`](Self::refill) is due.
    #[inline]
    pub fn advance_buffered(&mut self) -> Result<bool> {
        while self.remaining > 0 && self.taken < self.batch.len() {
            self.taken += 1;
            if self.admit()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Applies the current record to the state, and says whether it is to be shown.
    #[inline]
    fn admit(&mut self) -> Result<bool> {
        let record = self.batch.record(self.taken - 1, &self.header);
        let key = self.batch.get(self.taken - 1).0;
        let sample = record.sample();
        self.selected = match &sample {
            Some(sample) => self.selector.sample(sample, key, &self.machine),
            None => {
                self.machine.apply(&record);
                self.selector.side_band(&record, key, &self.machine)
            }
        };
        let item =
            Item { record, selected: self.selected, machine: &self.machine, header: &self.header };
        let rejected =
            self.user_filter.as_mut().map(|keep| keep(&item)).transpose()? == Some(false);
        if sample.is_none() {
            if let (Body::Lost(loss), true) = (record.body(), self.selected) {
                self.totals.count_loss(loss);
            } else if let Some(SummaryRecord::Sum(sum)) = SummaryRecord::of(&record) {
                self.totals.samples_by_event[usize::from(key.event)] += sum.bucket.count;
            }
            return Ok(true);
        }
        if rejected || !self.selected {
            return Ok(false);
        }
        self.totals.samples_by_event[usize::from(key.event)] += 1;
        self.remaining -= 1;
        Ok(true)
    }

    /// Gives the pause or end that is due, or else waits for the source's next batch.
    pub fn refill(&mut self) -> Result<Option<Advance>> {
        if self.remaining == 0 {
            return Ok(Some(Advance::End));
        }
        match std::mem::replace(&mut self.then, Ok(Flow::End))? {
            Flow::End => return Ok(Some(Advance::End)),
            Flow::Pause => {
                self.then = Ok(Flow::More);
                return Ok(Some(Advance::Pause));
            }
            Flow::More => {}
        }
        self.batch.clear();
        self.taken = 0;
        self.then = self.source.fill(&mut self.batch);
        if !Arc::ptr_eq(&self.header, self.source.header()) {
            self.header = Arc::clone(self.source.header());
            self.totals.samples_by_event.resize(self.header.events.len(), 0);
            self.selector.extend(&self.header).inspect_err(|_| self.remaining = 0)?;
        }
        Ok(None)
    }

    /// Sends everything to `sink`. If the source fails, the sink is finished first.
    pub fn run<S: Sink + ?Sized>(&mut self, sink: &mut S) -> Result<()> {
        sink.begin(&self.header)?;
        self.feed(sink)
    }

    /// The same, for a sink that has begun.
    pub fn feed<S: Sink + ?Sized>(&mut self, sink: &mut S) -> Result<()> {
        let outcome = loop {
            match self.advance() {
                Ok(Advance::Record) => sink.record(&self.item())?,
                Ok(Advance::Pause) => sink.pause()?,
                Ok(Advance::End) => break Ok(()),
                Err(error) => break Err(error),
            }
        };
        sink.finish(&self.header, &self.totals())?;
        outcome
    }
}

/// A source that has all its records in one batch.
pub struct Replay {
    header: Arc<Header>,
    batch: Batch,
}

impl Replay {
    pub fn new(header: Arc<Header>, batch: Batch) -> Self {
        Self { header, batch }
    }
}

impl Source for Replay {
    fn header(&self) -> &Arc<Header> {
        &self.header
    }

    fn fill(&mut self, batch: &mut Batch) -> Result<Flow> {
        std::mem::swap(batch, &mut self.batch);
        Ok(Flow::End)
    }

    fn report(&self, _: &mut Totals) {}
}
