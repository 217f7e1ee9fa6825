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
use crate::session::{FileOptions, Recording};
use crate::sink::print::PrintOptions;
use crate::source::dlfilter::DlfilterOptions;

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
    #[command(flatten)]
    reading: ReadingArgs,
}

/// What selects in a recording, and not in a trace.
#[derive(clap::Args)]
pub struct ReadingArgs {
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
        self.reading.recording(path, self.selection(), shown)
    }

    /// That of the one recording.
    pub fn path(&self) -> Result<&Path> {
        match self.paths() {
            [path] => Ok(path),
            _ => Err(usage("this command reads one recording; give -i once")),
        }
    }
}

impl ReadingArgs {
    pub fn recording(&self, path: &Path, selection: Selection, shown: PrintOptions) -> Recording {
        let options = FileOptions {
            time: self.time.clone(),
            dlfilter: DlfilterOptions {
                dlfilter: self.dlfilter.clone(),
                dlarg: self.dlarg.clone(),
            },
            progress: io::stderr().is_terminal(),
            ..FileOptions::default()
        };
        Recording { path: path.into(), selection, options, shown }
    }
}
