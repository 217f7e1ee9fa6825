//! `ptrace-live script`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::Result;

use super::input::InputArgs;
use super::show::ShowArgs;
use crate::error::usage;
use crate::note;
use crate::session::{Output, Recording, warn_of_itrace};
use crate::stream::Totals;

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// A Python script to run over the recording, and its arguments
    #[arg(value_name = "SCRIPT.py [ARG]", trailing_var_arg = true)]
    pub(super) script: Vec<OsString>,
    /// The script, as perf takes it; then every other word is an argument of the script
    #[arg(short = 's', long = "script", value_name = "SCRIPT.py")]
    pub(super) script_file: Option<OsString>,
    /// Decode Intel PT: b branches (the default), c calls, r returns, iPERIOD instructions, g call
    /// chains
    #[arg(long, value_name = "OPTIONS", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "be")]
    itrace: Option<String>,
    #[command(flatten)]
    pub(super) input: InputArgs,
    #[command(flatten)]
    show: ShowArgs,
}

impl ScriptArgs {
    pub(super) fn recording(&self) -> Result<Recording> {
        let mut recording = self.input.recording(self.input.path()?, self.show.options());
        recording.options.itrace = self.itrace.as_deref().map(str::parse).transpose()?;
        Ok(recording)
    }
}

pub fn run(args: ScriptArgs, arguments: &[OsString]) -> Result<u8> {
    let first = args.script_file.as_ref().or(args.script.first()).map(Path::new);
    if let Some(path) = first.filter(|path| super::slips::is_recording(path)) {
        let path = path.display();
        return Err(usage(format!(
            "{path} is a recording, not a script; give it with -i: script -i {path}"
        )));
    }
    if args.script_file.is_some() || !args.script.is_empty() {
        return super::python::run(&args, arguments);
    }
    let mut recording = args.recording()?;
    let itrace = recording.options.itrace.clone();
    // On a terminal, the lines are progress enough.
    recording.options.progress &= !io::stdout().is_terminal();
    let mut session = recording.open().map_err(|error| error.0)?;
    warn_of_itrace(itrace.as_ref(), session.stream().header(), &super::to_stderr());
    let outcome = session.write(Output::file(args.show.format(), "-"));
    warn(&session.totals());
    outcome.map(|()| 0).map_err(|error| error.0)
}

/// Says what the output lacks, for a user who does not look for `lost` lines.
pub fn warn(totals: &Totals) {
    let late = (totals.late > 0).then(|| format!("samples out of time order: {}", totals.late));
    let parts: Vec<String> = totals.losses_in_words().into_iter().chain(late).collect();
    if !parts.is_empty() {
        note!("ptrace-live: in this recording, {}", parts.join("; "));
    }
}
