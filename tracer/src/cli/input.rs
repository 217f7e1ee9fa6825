//! The arguments of commands that read a recording.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;

use super::selection::{List, SelectionArgs, comms};
use crate::error::usage;
use crate::query::Selection;
use crate::query::time::TimeSpec;
use crate::resolve::symbols::SymbolOptions;
use crate::session::{self, FileOptions, Recording};
use crate::sink::print::PrintOptions;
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
    /// Samples that this shared object keeps; it is built against perf's perf_dlfilter.h
    #[arg(long, value_name = "FILE.so", help_heading = "Selection")]
    dlfilter: Option<PathBuf>,
    /// An argument for the --dlfilter; repeat it for more
    #[arg(long, value_name = "ARG", requires = "dlfilter", allow_hyphen_values = true)]
    #[arg(help_heading = "Selection")]
    dlarg: Vec<OsString>,
    /// Where a `--dlfilter` finds symbols. A command that has such flags copies them here.
    #[arg(skip)]
    pub symbols: SymbolOptions,
    /// Set by a command that decodes instruction traces.
    #[arg(skip)]
    pub itrace: Option<ItraceOptions>,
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

    /// The recording at `path`, with these arguments.
    pub fn recording(&self, path: &Path, shown: PrintOptions) -> Recording {
        let options = FileOptions { progress: io::stderr().is_terminal(), ..self.options() };
        Recording { path: path.into(), selection: self.selection(), options, shown }
    }

    /// Opens any input with these arguments, whatever `-i` says.
    pub fn open_input(&self, input: Input, progress: bool) -> Result<Stream> {
        session::open(input, &self.selection(), &FileOptions { progress, ..self.options() })
    }

    fn options(&self) -> FileOptions {
        FileOptions {
            time: self.time.clone(),
            dlfilter: DlfilterOptions {
                dlfilter: self.dlfilter.clone(),
                dlarg: self.dlarg.clone(),
            },
            itrace: self.itrace.clone(),
            symbols: self.symbols.clone(),
            warnings: super::to_stderr(),
            ..FileOptions::default()
        }
    }

    /// That of the one recording.
    pub fn path(&self) -> Result<&Path> {
        match self.paths() {
            [path] => Ok(path),
            _ => Err(usage("this command reads one recording; give -i once")),
        }
    }
}
