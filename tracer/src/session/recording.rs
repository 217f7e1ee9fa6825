//! Setting up the reading of a file.

use std::path::PathBuf;

use super::{Error, FileOptions, Origin, Result, Selection, Session, file};
use crate::error::usage;
use crate::query;
use crate::resolve::symbols::SymbolOptions;
use crate::sink::print::PrintOptions;
use crate::source::perfdata::Input;
use crate::stream::Stream;
use crate::warning::{Warning, Warnings};

/// Sets up the reading of a perf.data file, be it perf's or ours.
///
/// ```
/// use ptrace_live::{Record, Recording, Selection};
///
/// # let path = "../tests/fixtures/written/file.data";
/// let selection = Selection::new().events("syscalls:sys_enter_lseek").filter("offset < 2");
/// let mut session = Recording::new(path).select(selection).open()?;
/// while let Some(record) = session.next_record()? {
///     if let Record::Sample(sample) = record {
///         println!("{:?} seeks to {:?}", sample.pid(), sample.field("offset"));
///     }
/// }
/// assert_eq!(session.totals().samples(), 2);
/// # Ok::<(), ptrace_live::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Recording {
    pub(crate) path: PathBuf,
    pub(crate) selection: query::Selection,
    /// Its symbols and warnings are taken from `shown`.
    pub(crate) options: FileOptions,
    pub(crate) shown: PrintOptions,
}

impl Recording {
    /// A file, a named pipe, a directory from `perf record --threads`, or `-` for standard input.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let (selection, options, shown) = Default::default();
        Self { path: path.into(), selection, options, shown }
    }

    /// Gives only these samples.
    pub fn select(mut self, selection: Selection) -> Self {
        self.selection = selection.0;
        self
    }

    /// Gives only these times, as after `--time`: seconds as in `12.5,13`, or shares as in `0%-10%`.
    pub fn time(mut self, ranges: &str) -> Result<Self> {
        self.options.time = Some(ranges.parse().map_err(|why: String| Error(usage(why)))?);
        Ok(self)
    }

    /// Decodes Intel PT into samples, with the letters that `--itrace` takes.
    pub fn itrace(mut self, letters: &str) -> Result<Self> {
        self.options.itrace = Some(letters.parse().map_err(Error)?);
        Ok(self)
    }

    /// Names the function and the binary of each address, and gives call chains.
    pub fn symbols(mut self, options: SymbolOptions) -> Self {
        (self.shown.symbols, self.shown.symbol) = (true, options);
        self
    }

    /// Also gives forks, exits and changes of name.
    pub fn task_events(mut self) -> Self {
        self.shown.task_events = true;
        self
    }

    /// Also gives context switches, if they were recorded.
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

    /// Reads as far as it takes to know the events, and checks the selection against them.
    pub fn open(self) -> Result<Session> {
        let stream = self.stream(Input::Path(self.path.clone())).map_err(Error)?;
        let Self { path, selection, shown, .. } = self;
        let shown = PrintOptions { calls: selection.calls.is_some(), ..shown };
        Ok(Session::new(Origin::File { stream, path, selection }, shown))
    }

    /// Opens any input in this way, whatever the path is.
    pub(crate) fn stream(&self, input: Input) -> anyhow::Result<Stream> {
        let (symbols, warnings) = (self.shown.symbol.clone(), self.shown.warnings.clone());
        file::open(
            input,
            &self.selection,
            &FileOptions { symbols, warnings, ..self.options.clone() },
        )
    }
}
