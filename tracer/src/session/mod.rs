//! The public API: it joins a source, a query and a sink, and gives errors and warnings as values.

mod count;
mod error;
pub mod evlist;
mod file;
pub mod keywords;
mod output;
mod profile;
mod record;
mod recording;
mod selection;
pub mod summary;
mod trace;

use std::path::PathBuf;
use std::{fmt, io};

pub use count::{Count, Counters, Stat};
pub use error::{Error, ErrorKind, Result};
pub use file::{FileOptions, open, warn_of_itrace};
#[cfg(feature = "cli")]
pub(crate) use output::USUAL_FUNCTIONS;
pub use output::{Format, Output};
pub use record::{Frame, Record, Sample};
pub use recording::Recording;
pub use selection::Selection;
pub use summary::{Group, Groups, Progress, Summary};
pub use trace::Trace;

use crate::error::usage;
use crate::model::record::Body;
use crate::query;
use crate::resolve::Resolver;
use crate::sink::print::PrintOptions;
use crate::source::live::{self, Stopper};
use crate::stream::{self, Advance, Stream, Totals};
use crate::warning::Warning;

/// A running [`Trace`] or an open [`Recording`]: records in time order, which are read once.
///
/// Dropping it closes everything, and ends a command that is still running. Its methods block, so
/// async code calls them on a thread that may.
pub struct Session {
    origin: Origin,
    shown: PrintOptions,
    /// For iterating. The built-in sinks have their own.
    resolver: Resolver,
    /// Whether a trace's events are live, and its command runs.
    pub(crate) is_launched: bool,
    /// Whether any record was asked for.
    is_begun: bool,
}

#[allow(clippy::large_enum_variant, reason = "a session has one")]
enum Origin {
    Live(live::Session),
    File { stream: Stream, path: PathBuf, selection: query::Selection },
}

/// A sink of your own, for [`Session::feed`].
///
/// ```
/// use ptrace_live::{Record, Recording, Sink};
///
/// struct Events(Vec<String>);
///
/// impl Sink for Events {
///     fn record(&mut self, record: Record<'_>) -> std::io::Result<()> {
///         if let Record::Sample(sample) = record {
///             self.0.push(sample.event().into());
///         }
///         Ok(())
///     }
/// }
///
/// # let path = "../tests/fixtures/written/spans.data";
/// let mut events = Events(Vec::new());
/// Recording::new(path).open()?.feed(&mut events)?;
/// assert_eq!(events.0[0], "syscalls:openat");
/// # Ok::<(), ptrace_live::Error>(())
/// ```
pub trait Sink {
    /// Takes the next record. An error ends the feeding.
    fn record(&mut self, record: Record<'_>) -> io::Result<()>;

    /// Nothing more is ready, for now or for good, so what is buffered should reach its reader. A
    /// trace calls it several times a second, even if it is quiet.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Session {
    fn new(origin: Origin, shown: PrintOptions) -> Self {
        let resolver = Resolver::new(shown.resolve_options());
        Self { origin, shown, resolver, is_launched: false, is_begun: false }
    }

    /// Waits for the next record. It is `None` at the end, and after an error.
    pub fn next_record(&mut self) -> Result<Option<Record<'_>>> {
        loop {
            match self.advance().map_err(Error)? {
                Advance::Record => return Ok(self.record()),
                Advance::Pause => {}
                Advance::End => return Ok(None),
            }
        }
    }

    /// Gives every record that is left to a sink of your own.
    pub fn feed(&mut self, sink: &mut (impl Sink + ?Sized)) -> Result<()> {
        let failed = |error: io::Error| Error(error.into());
        loop {
            match self.advance() {
                Ok(Advance::Record) => {
                    self.record().map_or(Ok(()), |it| sink.record(it)).map_err(failed)?
                }
                Ok(Advance::Pause) => sink.flush().map_err(failed)?,
                end => return sink.flush().map_err(failed).and(end.map(drop).map_err(Error)),
            }
        }
    }

    /// Writes every record to one of the built-in sinks. It fails if any was already taken.
    pub fn write(&mut self, output: Output<'_>) -> Result<()> {
        if self.is_begun {
            return Err(Error(usage("a session is written from its start, and this one was read")));
        }
        output.write(self).map_err(Error)
    }

    /// What has been delivered and what was lost, so far.
    pub fn totals(&self) -> Totals {
        self.stream().totals()
    }

    /// The warnings since the last call. Those about symbols come at the end.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.shown.warnings.take()
    }

    /// What ends a trace from another thread. A recording has none.
    pub fn stopper(&self) -> Option<Stopper> {
        self.live().map(live::Session::stopper)
    }

    /// The exit status of a trace's command as a shell gives it, if that has ended.
    pub fn exit_status(&mut self) -> Option<u8> {
        let Origin::Live(live) = &mut self.origin else { return None };
        live.command_status()
    }

    pub(crate) fn live(&self) -> Option<&live::Session> {
        let Origin::Live(live) = &self.origin else { return None };
        Some(live)
    }

    pub(crate) fn stream(&self) -> &Stream {
        let (Origin::Live(live::Session { stream, .. }) | Origin::File { stream, .. }) =
            &self.origin;
        stream
    }

    /// With `announces`, a trace gives its banner once it is live and before its command runs.
    fn launch(&mut self, announces: bool) -> anyhow::Result<()> {
        if let (Origin::Live(live), false) = (&mut self.origin, self.is_launched) {
            live.enable()?;
            match announces {
                true => self.shown.warnings.info(&live.banner),
                false => live.notes.iter().for_each(|note| self.shown.warnings.warn(note)),
            }
            live.run_command()?;
        }
        self.is_launched = true;
        Ok(())
    }

    /// Sends everything to `sink`, which is ready before a trace starts.
    pub(crate) fn run<S: stream::Sink + ?Sized>(&mut self, sink: &mut S) -> anyhow::Result<()> {
        sink.begin(self.stream().header())?;
        self.launch(true)?;
        self.is_begun = true;
        let outcome = self.origin.stream().feed(sink);
        self.stopper().inspect(|stopper| stopper.stop());
        outcome
    }

    /// Goes to the next record that has a public form, or to a pause.
    fn advance(&mut self) -> anyhow::Result<Advance> {
        if !std::mem::replace(&mut self.is_begun, true) {
            self.resolver.begin(self.origin.stream().header())?;
        }
        loop {
            let step = self.origin.stream().advance();
            match step {
                Ok(Advance::Record) => {}
                Ok(Advance::Pause) => return step,
                _ => {
                    self.stopper().inspect(|stopper| stopper.stop());
                    std::mem::replace(&mut self.resolver, Resolver::new(Default::default()))
                        .finish();
                    return step;
                }
            }
            let item = self.origin.stream().item();
            if item.record.sample().is_some() {
                return step;
            }
            self.resolver.observe(&item);
            if self.shown.shows(&item) && !matches!(item.record.body(), Body::Other) {
                return step;
            }
        }
    }

    fn record(&mut self) -> Option<Record<'_>> {
        Record::new(&self.origin.stream().item(), &mut self.resolver)
    }
}

impl Origin {
    fn stream(&mut self) -> &mut Stream {
        let (Self::Live(live::Session { stream, .. }) | Self::File { stream, .. }) = self;
        stream
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Session").field("totals", &self.totals()).finish_non_exhaustive()
    }
}
