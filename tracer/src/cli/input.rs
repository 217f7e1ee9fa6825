//! The arguments of commands that read a recording.
#![allow(dead_code)]

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::selection::SelectionArgs;
use crate::error::usage;
use crate::perfdata::{self, Input, Options};
use crate::select::Selection;
use crate::select::time::TimeSpec;
use crate::stream::Stream;

const DEFAULT_PATH: &str = "perf.data";

#[derive(clap::Args)]
pub struct InputArgs {
    /// The recording: a file, a directory from `perf record --threads`, or - for standard input
    /// [default: perf.data]
    #[arg(short, long, value_name = "FILE")]
    pub input: Vec<PathBuf>,
    #[command(flatten)]
    selection: SelectionArgs,
    /// The same as --comms
    #[arg(short = 'c', value_name = "NAME,...", value_delimiter = ',', help_heading = "Selection")]
    short_comms: Vec<OsString>,
    /// These times: seconds as in 12.5,13 with either end open, or shares as in 10%/2 or 0%-10%
    #[arg(long, value_name = "START,STOP", help_heading = "Selection")]
    time: Option<TimeSpec>,
}

impl InputArgs {
    /// Every `-i`, or else the default.
    pub fn paths(&self) -> Vec<PathBuf> {
        if self.input.is_empty() { vec![DEFAULT_PATH.into()] } else { self.input.clone() }
    }

    /// All but `--time`, which depends on the file.
    pub fn selection(&self) -> Selection {
        let mut selection = self.selection.selection();
        selection.comms.extend(self.short_comms.iter().cloned().map(OsString::into_vec));
        selection
    }

    /// Opens the one recording.
    pub fn open(&self) -> Result<Stream> {
        self.open_path(&self.path()?)
    }

    /// Likewise, for a command that prints as it reads: on a terminal, that is progress enough.
    pub fn open_to_print(&self) -> Result<Stream> {
        self.open_input(Input::Path(self.path()?), !io::stdout().is_terminal())
    }

    pub fn open_path(&self, path: &Path) -> Result<Stream> {
        self.open_input(Input::Path(path.into()), true)
    }

    /// Opens any input with these arguments, whatever `-i` says.
    pub fn open_input(&self, input: Input, progress: bool) -> Result<Stream> {
        perfdata::open(input, &self.selection(), &Options { time: self.time.clone(), progress })
    }

    fn path(&self) -> Result<PathBuf> {
        let one = <[PathBuf; 1]>::try_from(self.paths());
        one.map(|[path]| path).map_err(|_| usage("this command reads one recording; give -i once"))
    }
}
