//! `ptrace-live trace`.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::input::ReadingArgs;
use super::live::{LIVE_ONLY, LOSS, LiveArgs};
use super::reports::Reports;
use super::script;
use super::show::ChainArgs;
use crate::error::usage;
use crate::query::Selection;
use crate::query::calls::Calls;
use crate::session::{Format, Output, Recording, Summary, Trace};
use crate::sink::perfdata::Output as Place;
use crate::sink::print::{PrintOptions, Style};

const EXAMPLES: &str = "\
say whose system calls to trace, for example:

  ptrace-live trace -- cat /etc/hosts          a command's, and its children's
  ptrace-live trace -p 1234                    a process's, with those that it is blocked in
  ptrace-live trace -p 1234 -s -d 10s          which of them take its time
  ptrace-live trace -e execve                  the commands that anyone runs

-a takes all calls of the whole machine, and `ptrace-live trace --help` shows the options.";

#[derive(clap::Args)]
#[command(mut_arg("time", |it| it.requires("input")), mut_arg("dlfilter", |it| it.requires("input")))]
#[command(mut_arg("follow", |it| it.short('f')))]
#[command(mut_arg("event", |it| it.value_name("CALL,...").help(
    "These calls, as in openat,connect; the classes %file, %desc, %net, %process, %signal, %memory, %ipc, %creds, %clock and %stat; or after !, all others"
)))]
pub struct TraceArgs {
    /// Instead, a row for each call: its count, errors, total time, p50, p99 and max
    #[arg(short, long)]
    summary: bool,
    /// Read this recording instead of tracing
    #[arg(short, long, value_name = "FILE", conflicts_with_all = LIVE_ONLY)]
    input: Option<PathBuf>,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
struct OutputArgs {
    /// Write to this file, or for - to stdout [default: stderr for text, and stdout for JSON]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Text for people, or JSON lines
    #[arg(long, value_enum, default_value = "text")]
    format: Style,
    /// Also the start of the data that is read and written, and environments; they may hold secrets
    #[arg(long)]
    buffers: bool,
    /// Also a first `meta` line and a last `summary` line
    #[arg(long)]
    meta: bool,
    #[command(flatten)]
    chains: ChainArgs,
}

pub fn run(args: &TraceArgs) -> Result<u8> {
    let OutputArgs { format: style, buffers, meta, .. } = args.output;
    let shown = PrintOptions { buffers, meta, ..args.output.chains.options() };
    let path = args.output.output.clone().or((style == Style::Json).then(|| "-".into()));
    let place = path.as_deref().map(Place::new).transpose()?;
    place.iter().try_for_each(|place| place.spare(args.input.as_slice()))?;
    let recording = args.input.as_ref().map(|path| args.recording(path, &shown));
    let trace = || args.trace(shown.clone(), matches!(place, Some(Place::Stdout)));
    if args.summary {
        let groups = match recording {
            Some(recording) => Summary::new().open_files(vec![recording])?,
            None => Summary::new().open_trace(trace()?)?,
        };
        let reports = Reports {
            live: &args.live,
            is_of_files: args.input.is_some(),
            style,
            histograms: false,
            meta,
        };
        return reports.print(groups, place.as_ref().map(Place::create).transpose()?, false);
    }
    let format = if style == Style::Json { Format::Json } else { Format::Text };
    let output = path
        .map_or_else(|| Output::writer(format, io::stderr()), |path| Output::file(format, path));
    let mut session = match recording {
        Some(recording) => recording.open().map_err(|error| error.0)?,
        None => trace()?.open()?,
    };
    let outcome = session.write(output).map_err(|error| error.0);
    if args.input.is_none() {
        return args.live.conclude(&mut session, outcome);
    }
    script::warn(&session.totals());
    outcome.map(|()| if args.live.fails_for(&session.totals()) { LOSS } else { 0 })
}

impl TraceArgs {
    fn recording(&self, path: &Path, shown: &PrintOptions) -> Recording {
        let selection = Selection { calls: Some(Calls::Listed), ..self.live.selection.selection() };
        let mut recording = self.reading.recording(path, selection, shown.clone());
        recording.options.progress &= self.summary || self.output.output.is_some();
        recording
    }

    fn trace(&self, shown: PrintOptions, to_stdout: bool) -> Result<Trace> {
        let mut trace = self.live.trace(shown);
        let request = &mut trace.request;
        let selection = &mut request.selection;
        let is_narrowed = selection.has_tasks()
            || !selection.cpus.is_empty()
            || !selection.events.is_empty()
            || selection.filter.is_some()
            || selection.min_duration.is_some();
        if !(is_narrowed
            || self.summary
            || request.command.is_some()
            || self.live.selection.tasks.all_cpus)
        {
            return Err(usage(EXAMPLES));
        }
        (selection.calls, request.to_stdout) = (Some(Calls::Listed), to_stdout);
        Ok(trace)
    }
}
