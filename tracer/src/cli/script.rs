//! `ptrace-live script`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};

use anyhow::Result;

use super::input::InputArgs;
use super::show::ShowArgs;
use crate::model::itrace;
use crate::model::record::Header;
use crate::note;
use crate::session::Output;
use crate::source::itrace::ItraceOptions;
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
    pub(super) itrace: Option<String>,
    #[command(flatten)]
    pub(super) input: InputArgs,
    #[command(flatten)]
    pub(super) show: ShowArgs,
}

pub fn run(mut args: ScriptArgs, arguments: &[OsString]) -> Result<u8> {
    if args.script_file.is_some() || !args.script.is_empty() {
        return super::python::run(&args, arguments);
    }
    args.input.itrace = args.itrace.as_deref().map(str::parse).transpose()?;
    let mut recording = args.input.recording(args.input.path()?, args.show.options());
    // On a terminal, the lines are progress enough.
    recording.options.progress &= !io::stdout().is_terminal();
    let mut session = recording.open().map_err(|error| error.0)?;
    warn_of_itrace(args.input.itrace.as_ref(), session.stream().header());
    let outcome = session.write(Output::file(args.show.format(), "-"));
    warn(&session.totals());
    outcome.map(|()| 0).map_err(|error| error.0)
}

/// Says what will not be made of an instruction trace.
pub(super) fn warn_of_itrace(options: Option<&ItraceOptions>, header: &Header) {
    let is_traced = itrace::traced_event(header).is_some();
    match options {
        None if is_traced => {
            note!("ptrace-live: this recording has an instruction trace; --itrace decodes it");
        }
        Some(options) if is_traced || !options.implied => {
            if let Some(shortfall) = options.shortfall() {
                note!("ptrace-live: {shortfall}");
            }
        }
        _ => {}
    }
}

/// Says what the output lacks, for a user who does not look for `lost` lines.
pub fn warn(totals: &Totals) {
    let late = (totals.late > 0).then(|| format!("samples out of time order: {}", totals.late));
    let parts: Vec<String> = totals.losses_in_words().into_iter().chain(late).collect();
    if !parts.is_empty() {
        note!("ptrace-live: in this recording, {}", parts.join("; "));
    }
}
