//! The arguments of commands that read a recording.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;

use super::selection::{List, SelectionArgs, comms};
use crate::error::usage;
use crate::query::Selection;
use crate::query::time::TimeSpec;
use crate::resolve::symbols::SymbolOptions;
use crate::session::{self, FileOptions};
use crate::source::dlfilter::DlfilterOptions;
use crate::source::itrace::ItraceOptions;
use crate::source::perfdata::Input;
use crate::stream::Stream;

static DEFAULT_PATHS: LazyLock<[PathBuf; 1]> = LazyLock::new(|| ["perf.data".into()]);

#[derive(clap::Args)]
pub struct InputArgs {
    /// The recording: a file, a directory from `perf record --threads`, or - for standard input
    /// [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    #[command(flatten)]
    selection: SelectionArgs,
    /// The same as --comms
    #[arg(short = 'c', value_name = "NAME,...", value_parser = comms(), help_heading = "Selection")]
    short_comms: Vec<List<Vec<u8>>>,
    /// These times: seconds as in 12.5,13 with either end open, or shares as in 10%/2 or 0%-10%
    #[arg(long, value_name = "START,STOP", help_heading = "Selection")]
    time: Option<TimeSpec>,
    #[command(flatten)]
    dlfilter: DlfilterOptions,
    /// Where a `--dlfilter` finds symbols. A command that has such flags copies them here.
    #[arg(skip)]
    pub symbols: SymbolOptions,
    /// Set by a command that decodes instruction traces.
    #[arg(skip)]
    pub itrace: Option<ItraceOptions>,
    /// See [`FileOptions::annotate_spans`].
    #[arg(skip)]
    pub annotate_spans: bool,
}

impl InputArgs {
    /// Every `-i`, or else the default.
    pub fn paths(&self) -> &[PathBuf] {
        if self.input.is_empty() { &*DEFAULT_PATHS } else { &self.input }
    }

    /// All but `--time`, which depends on the file.
    pub fn selection(&self) -> Selection {
        let mut selection = self.selection.selection();
        selection.comms.extend(self.short_comms.concat());
        selection
    }

    /// Opens the one recording.
    pub fn open(&self) -> Result<Stream> {
        self.open_path(self.path()?)
    }

    /// Likewise, for a command that prints as it reads: on a terminal, that is progress enough.
    pub fn open_to_print(&self) -> Result<Stream> {
        self.open_input(Input::Path(self.path()?.into()), !io::stdout().is_terminal())
    }

    pub fn open_path(&self, path: &Path) -> Result<Stream> {
        self.open_input(Input::Path(path.into()), true)
    }

    /// Opens any input with these arguments, whatever `-i` says.
    pub fn open_input(&self, input: Input, progress: bool) -> Result<Stream> {
        let options = FileOptions {
            time: self.time.clone(),
            dlfilter: self.dlfilter.clone(),
            itrace: self.itrace.clone(),
            symbols: self.symbols.clone(),
            annotate_spans: self.annotate_spans,
            progress: progress && io::stderr().is_terminal(),
            warnings: super::to_stderr(),
        };
        session::open(input, &self.selection(), &options)
    }

    fn path(&self) -> Result<&Path> {
        match self.paths() {
            [path] => Ok(path),
            _ => Err(usage("this command reads one recording; give -i once")),
        }
    }
}
