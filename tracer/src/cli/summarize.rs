//! `ptrace-live summarize` and `top`, which take the same arguments.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::input::ReadingArgs;
use super::live::{LIVE_ONLY, LiveArgs};
use super::profile::Form;
use super::reports::{Reports, width};
use super::show::ChainArgs;
use super::top::Display;
use crate::error::{errno, usage};
use crate::query::EventChoice;
use crate::query::summary::{DEFAULT_MAX_GROUPS, Events, Grouping, SummaryQuery};
use crate::session::{Format, Groups, Recording, Summary, Trace};
use crate::sink::perfdata::Output as Place;
use crate::sink::print::{PrintOptions, Style};
use crate::sink::profile::{Profile, Shape};
use crate::source::live::Sampling;
use crate::text::units;

const EXAMPLES: &str = "\
say what to summarize with -e, or give a recording with -i, for example:

  ptrace-live summarize -p 1234 -e 'syscalls:*' --spans --by syscall    its slowest calls
  ptrace-live summarize -p 1234 -e syscalls:read --value ret            the sizes of its reads
  ptrace-live summarize -p 1234 -e span:off-cpu --by stack -d 10s       where it blocks
  ptrace-live summarize -i perf.data --by symbol                        the hot functions

`ptrace-live list` shows the events, and `ptrace-live summarize --help` the options.";

/// What `top` traces unless it is told. The rate is prime, so that it keeps step with no timer.
const BUSY_CPUS: &str = "cpu-clock:I";
const FREQUENCY: u64 = 997;
const SYSCALLS: &str = "raw_syscalls:syscall";
/// How many rows of a table it prints as text, unless told.
const PRINTED_ROWS: usize = 15;

#[derive(clap::Args)]
#[command(mut_arg("time", |it| it.requires("input")), mut_arg("dlfilter", |it| it.requires("input")))]
pub struct SummarizeArgs {
    /// Group by these: any field, or event (the default), syscall, errno, path, comm, pid, tid, cpu,
    /// cgroup, host, symbol, dso, stack, ustack or kstack
    #[arg(long, value_name = "KEY,...")]
    by: Vec<String>,
    /// The numeric field to add up; for spans, their duration unless given
    #[arg(long, value_name = "FIELD")]
    value: Option<String>,
    /// Give rows for each interval of this length, as in 1s
    #[arg(short = 'I', long, value_name = "TIME", value_parser = units::duration)]
    interval: Option<Duration>,
    /// Show only the N largest rows, and the rest as one
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Keep at most N groups in an interval; the events of further ones are counted as one row
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_GROUPS)]
    max_groups: usize,
    /// Read this recording instead of tracing; repeat it to merge several
    #[arg(short, long, value_name = "FILE", conflicts_with_all = LIVE_ONLY)]
    input: Vec<PathBuf>,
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
    /// Write to this file instead of to stdout
    #[arg(short, long, value_name = "FILE", default_value = "-", hide_default_value = true)]
    output: PathBuf,
    /// What to write; the last three are for stacks [default: text, or by the ending of -o]
    #[arg(long, value_enum)]
    format: Option<Form>,
    /// In text, a histogram under every row
    #[arg(long)]
    histograms: bool,
    /// Also a first `meta` line and a last `summary` line
    #[arg(long)]
    meta: bool,
    #[command(flatten)]
    chains: ChainArgs,
}

pub fn run(args: &SummarizeArgs) -> Result<u8> {
    let (place, shown) = (args.place()?, args.output.chains.options());
    if args.shape().is_some() && args.interval.is_some() {
        return Err(usage(
            "folded stacks, flame graphs and pprof are for a whole run, and take no -I",
        ));
    }
    let mut groups = match args.input.is_empty() {
        true => args.summary().open_trace(
            Some(args.trace(shown, &place))
                .filter(|it| !it.is_empty())
                .ok_or_else(|| usage(EXAMPLES))?,
        )?,
        false => args.summary().open_files(args.recordings(&shown))?,
    };
    let Some(shape) = args.shape() else {
        return args.reports().print(groups, Some(place.create()?), args.interval.is_some());
    };
    let file = place.create()?;
    groups.launch(true)?;
    let tables = groups.next_report()?.unwrap_or_default().tables;
    tables.iter().try_for_each(|table| Profile::of_summary(table).write(shape, file.as_file()))?;
    file.commit()?;
    let outcome = groups.next_report().map(drop);
    args.reports().conclude(&mut groups, outcome)
}

pub fn top(args: &SummarizeArgs) -> Result<u8> {
    let (place, mut shown, mut summary) =
        (args.place()?, args.output.chains.options(), args.summary());
    if args.shape().is_some() {
        return Err(usage(
            "top gives text or JSON; `profile` and `summarize` have the other formats",
        ));
    }
    let is_text = args.reports().style == Style::Text;
    let display = (is_text && matches!(place, Place::Stdout)).then(Display::find).flatten();
    match &display {
        Some(display) => shown.warnings = display.warnings(shown.warnings),
        None if is_text => summary.0.limit = args.limit.or(Some(PRINTED_ROWS)),
        None => {}
    }
    let has_events = !args.live.selection.selection().events.is_empty();
    let is_preset = !has_events && args.by.is_empty() && args.value.is_none();
    if is_preset {
        summary.0.groupings = vec![
            Grouping::new("functions", "symbol,dso", Events::Sampling),
            Grouping::new("system calls", "syscall", Events::Syscalls),
            Grouping::new("threads", "comm,pid,tid", Events::Sampling),
        ];
    }
    let mut groups = if args.input.is_empty() {
        summary.0.interval.get_or_insert(Duration::from_secs(1));
        let mut trace = args.trace(shown, &place);
        trace.request.signals = display.is_none();
        if has_events { summary.open_trace(trace) } else { open_preset(summary, trace, is_preset) }?
    } else {
        summary
            .0
            .groupings
            .extend(is_preset.then(|| Grouping::new("events", "event", Events::All)));
        summary.open_files(args.recordings(&shown))?
    };
    let Some(display) = display else {
        return args.reports().print(
            groups,
            Some(place.create()?),
            args.input.is_empty() || args.interval.is_some(),
        );
    };
    let (mut total, outcome) = display.show(&mut groups, args.max_groups)?;
    total.tables.iter_mut().for_each(|table| table.rank(args.limit.unwrap_or(PRINTED_ROWS)));
    let out = place.create()?;
    let printed = args.reports().printer(out.as_file(), false).report(&total, width(out.as_file()));
    // A terminal that is gone is no failure.
    let printed =
        printed.or_else(|error| if errno(&error) == Some(libc::EIO) { Ok(()) } else { Err(error) });
    args.reports().conclude(&mut groups, outcome.and(printed))
}

/// A user who cannot trace system calls still sees functions and threads.
fn open_preset(summary: Summary, mut trace: Trace, has_syscalls: bool) -> Result<Groups> {
    trace.request.selection.events.push(EventChoice::of(BUSY_CPUS));
    trace.request.sampling.get_or_insert(Sampling::Frequency(FREQUENCY));
    let mut whole = trace.clone();
    whole.request.selection.events.extend(has_syscalls.then(|| EventChoice::of(SYSCALLS)));
    summary.clone().open_trace(whole).or_else(|error| {
        let warnings = trace.shown.warnings.clone();
        let groups = summary.open_trace(trace)?;
        warnings.warn(format!("system calls are left out: {error:#}"));
        Ok(groups)
    })
}

impl SummarizeArgs {
    fn summary(&self) -> Summary {
        let grouping =
            Grouping { keys: self.by.clone(), value: self.value.clone(), ..Grouping::default() };
        let Self { interval, max_groups, limit, .. } = *self;
        Summary(SummaryQuery { groupings: vec![grouping], interval, max_groups, limit })
    }

    /// `None` for text and JSON.
    fn shape(&self) -> Option<Shape> {
        Some(Form::format(self.output.format, &self.output.output))
            .filter(|it| !matches!(it, Format::Functions | Format::Stacks))?
            .shape(0)
    }

    fn place(&self) -> Result<Place> {
        let new = if self.shape() == Some(Shape::Pprof) { Place::binary } else { Place::new };
        let place = new(&self.output.output)?;
        place.spare(&self.input).map(|()| place)
    }

    fn trace(&self, shown: PrintOptions, place: &Place) -> Trace {
        let mut trace = self.live.trace(shown);
        trace.request.to_stdout = matches!(place, Place::Stdout);
        trace
    }

    fn recordings(&self, shown: &PrintOptions) -> Vec<Recording> {
        let selection = self.live.selection.selection();
        let recording =
            |path: &PathBuf| self.reading.recording(path, selection.clone(), shown.clone());
        self.input.iter().map(recording).collect()
    }

    fn reports(&self) -> Reports<'_> {
        let OutputArgs { format, histograms, meta, .. } = self.output;
        let style = if format == Some(Form::Json) { Style::Json } else { Style::Text };
        Reports { live: &self.live, is_of_files: !self.input.is_empty(), style, histograms, meta }
    }
}
