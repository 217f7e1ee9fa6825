//! Setting up a live trace.

use std::ffi::OsString;
use std::time::Duration;

use super::{Error, Origin, Result, Selection, Session};
use crate::error::usage;
use crate::model::record::{CallGraph, Engine};
use crate::query::parse::MAX_RING;
use crate::resolve::symbols::SymbolOptions;
use crate::sink::print::PrintOptions;
use crate::source::live::{self, Command, Request, Sampling};
use crate::warning::{Warning, Warnings};

/// Sets up a trace of the running machine. It needs the privileges that the command does.
///
/// A trace ends when its command or its selected tasks do, at its [`duration`](Self::duration) or
/// [`max_samples`](Self::max_samples), or by its [`Stopper`](crate::Stopper).
///
/// ```no_run
/// use ptrace_live::{Record, Selection, Trace};
///
/// let selection = Selection::new().events("syscalls:sys_enter_openat").spans();
/// let mut session = Trace::new(selection).command(["ls", "/"]).start()?;
/// while let Some(record) = session.next_record()? {
///     if let Record::Sample(mut sample) = record {
///         println!("{:?} took {:?}", sample.decoded("filename"), sample.duration());
///     }
/// }
/// assert_eq!(session.exit_status(), Some(0));
/// # Ok::<(), ptrace_live::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Trace {
    pub(crate) request: Request,
    pub(crate) shown: PrintOptions,
    pub(crate) max_samples: Option<u64>,
}

impl Trace {
    /// A trace of what `selection` names.
    pub fn new(selection: Selection) -> Self {
        let request = Request { selection: selection.0, maps: true, ..Request::default() };
        Self { request, shown: PrintOptions::default(), max_samples: None }
    }

    /// Starts a program with its arguments, and traces it and its children from its exec. If the
    /// selection names processes, threads or cgroups, those are traced for as long as it runs.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.request.command = Some(Command::beside(&mut self.request.selection, words));
        self
    }

    /// Uses one engine for every event, instead of whichever suits each.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.request.engine = Some(engine);
        self
    }

    /// Samples a second, for events that are not tracepoints. The default is 4000.
    pub fn frequency(mut self, hertz: u64) -> Self {
        self.request.sampling = Some(Sampling::Frequency(hertz));
        self
    }

    /// One sample for every so many events, instead of a frequency.
    pub fn period(mut self, events: u64) -> Self {
        self.request.sampling = Some(Sampling::Period(events));
        self
    }

    /// Stops after this long.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.request.duration = Some(duration.min(Duration::from_nanos(u64::MAX)));
        self
    }

    /// Stops after this many samples.
    pub fn max_samples(mut self, samples: u64) -> Self {
        self.max_samples = Some(samples);
        self
    }

    /// The size of each CPU's ring. It is rounded up to a power of two, and is at most 1 GiB.
    pub fn ring_size(mut self, bytes: u64) -> Self {
        self.request.ring_size = Some(bytes.clamp(1, MAX_RING));
        self
    }

    /// Gives samples call chains. It implies [`symbols`](Self::symbols).
    pub fn call_graph(mut self, kind: CallGraph) -> Self {
        self.shown.call_graph = Some(kind);
        self
    }

    /// Names the function and the binary of each address.
    pub fn symbols(mut self, options: SymbolOptions) -> Self {
        (self.shown.symbols, self.shown.symbol) = (true, options);
        self
    }

    /// Also gives forks, exits and changes of name.
    pub fn task_events(mut self) -> Self {
        self.shown.task_events = true;
        self
    }

    /// Also gives context switches.
    pub fn switch_events(mut self) -> Self {
        self.shown.switch_events = true;
        self
    }

    /// Hands each warning to `handler` as it arises, on any thread, instead of keeping it for
    /// [`Session::take_warnings`].
    pub fn on_warning(mut self, handler: impl Fn(Warning) + Send + Sync + 'static) -> Self {
        self.shown.warnings = Warnings::to(handler);
        self
    }

    /// Every event is live when this returns, and the command has made its exec.
    pub fn start(self) -> Result<Session> {
        self.open().and_then(|mut session| session.launch(false).map(|()| session)).map_err(Error)
    }

    fn request(&self) -> Request {
        let PrintOptions { call_graph, task_events, switch_events, buffers, .. } = self.shown;
        let (maps, warnings) =
            (self.request.maps || self.shown.symbolizes(), self.shown.warnings.clone());
        Request {
            call_graph,
            task_events,
            switch_events,
            buffers,
            maps,
            warnings,
            ..self.request.clone()
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let Request { selection, more_events, .. } = &self.request;
        selection.events.is_empty()
            && selection.calls.is_none()
            && more_events.is_empty()
            && !self.shown.task_events
            && !self.shown.switch_events
    }

    /// Opens every event, and leaves the start to the first sink.
    pub(crate) fn open(mut self) -> anyhow::Result<Session> {
        self.shown.symbol.plain_names |= self.request.selection.calls.is_some();
        let (source, calls) = (self.source()?, self.request.selection.calls.is_some());
        Ok(Session::new(Origin::Live(source), PrintOptions { calls, ..self.shown }))
    }

    pub(super) fn source(&self) -> anyhow::Result<live::Session> {
        if self.is_empty() {
            return Err(usage("the selection names no event to trace"));
        }
        if let Some(Sampling::Frequency(0) | Sampling::Period(0)) = self.request.sampling {
            return Err(usage("a frequency or a period must be above zero"));
        }
        let mut live = live::Session::open(self.request())?;
        live.stream.limit(self.max_samples.unwrap_or(u64::MAX));
        Ok(live)
    }
}
