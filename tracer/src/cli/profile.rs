//! `ptrace-live profile`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::export::merge;
use super::input::ReadingArgs;
use super::live::{LIVE_ONLY, LOSS, LiveArgs};
use super::show::ChainArgs;
use crate::error::usage;
use crate::session::{Format, Output, USUAL_FUNCTIONS};
use crate::sink::perfdata::Output as Place;
use crate::sink::print::PrintOptions;
use crate::sink::profile::Weight;

const EXAMPLES: &str = "\
say what to profile, for example:

  ptrace-live profile -- ./shop                        its hot functions
  ptrace-live profile -p 1234 -d 10s -o cpu.svg        a flame graph
  ptrace-live profile -p 1234 -d 10s --off-cpu         where it blocks
  ptrace-live profile -a -d 10s                        the whole machine
  ptrace-live profile -i perf.data -o cpu.pb.gz        a recording, for pprof

`ptrace-live profile --help` shows the options.";

/// The forms that `summarize` has too.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Form {
    /// A table for people
    Text,
    /// JSON lines
    Json,
    /// Stacks for flame graph tools
    Folded,
    /// One SVG, with zoom and search
    #[value(alias = "svg")]
    Flamegraph,
    /// For `go tool pprof` and profile stores
    Pprof,
}

impl Form {
    /// That of a profile: as it is given, or else by the ending of the output's name.
    pub fn format(given: Option<Self>, output: &Path) -> Format {
        match given {
            None => Format::of_profile_in(output).unwrap_or(Format::Functions),
            Some(Self::Text) => Format::Functions,
            Some(Self::Json) => Format::Stacks,
            Some(Self::Folded) => Format::Folded,
            Some(Self::Flamegraph) => Format::FlameGraph,
            Some(Self::Pprof) => Format::Pprof,
        }
    }
}

#[derive(clap::Args)]
#[command(mut_arg("time", |it| it.requires("input")), mut_arg("dlfilter", |it| it.requires("input")))]
#[command(mut_arg("inline", |it| it.hide(true)), mut_arg("lines", |it| it.hide(true)))]
pub struct ProfileArgs {
    /// Where threads block and for how long, instead of where they run
    #[arg(long, conflicts_with = "event")]
    off_cpu: bool,
    /// Read this recording instead of tracing; repeat it to merge several
    #[arg(short, long, value_name = "FILE", conflicts_with_all = LIVE_ONLY)]
    input: Vec<PathBuf>,
    /// Write to this file instead of to stdout; .svg, .folded and .pb.gz tell the format
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// What to write [default: text]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Form>,
    /// In text, show this many functions
    #[arg(long, value_name = "N", default_value_t = USUAL_FUNCTIONS)]
    limit: usize,
    /// What each sample adds to its stack [default: 1, or a span's duration]
    #[arg(long, value_name = "count|period|FIELD")]
    weight: Option<Weight>,
    /// Leave inlined functions out
    #[arg(long)]
    no_inline: bool,
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    chains: ChainArgs,
}

pub fn run(args: &ProfileArgs) -> Result<u8> {
    let mut output = Output::file(Form::format(args.format, &args.output), &args.output);
    (output.weight, output.limit) = (args.weight.clone().or(Some(Weight::Natural)), args.limit);
    let narrow = |shown: &mut PrintOptions| shown.symbol.inline = !args.no_inline;
    if !args.input.is_empty() {
        let recording = |path: &PathBuf| {
            let it = args.reading.recording(
                path,
                args.live.selection.selection(),
                args.chains.options(),
            );
            let mut it = if args.off_cpu { it.profile_off_cpu() } else { it.profile() };
            narrow(&mut it.shown);
            it
        };
        let (status, totals) = merge(args.input.iter().map(recording).collect(), output)?;
        return Ok(if status == 0 && args.live.fails_for(&totals) { LOSS } else { status });
    }
    let trace = args.live.trace(args.chains.options());
    let (request, is_whole) = (&trace.request, args.live.selection.tasks.all_cpus);
    if !(is_whole
        || request.selection.has_tasks()
        || !request.selection.cpus.is_empty()
        || request.command.is_some()
        || request.duration.is_some())
    {
        return Err(usage(EXAMPLES));
    }
    let mut trace = if args.off_cpu { trace.profile_off_cpu() } else { trace.profile() };
    narrow(&mut trace.shown);
    trace.request.to_stdout = matches!(output.place(&[])?, Some(Place::Stdout));
    let mut session = trace.open()?;
    let outcome = session.write(output).map_err(|error| error.0);
    args.live.conclude(&mut session, outcome)
}
