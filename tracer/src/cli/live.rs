//! `ptrace-live` with no subcommand, and the tracing that `record` shares with it.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::value_parser;

use super::selection::SelectionArgs;
use super::show::ShowArgs;
use crate::error::usage;
use crate::model::record::{Engine, LossReason};
use crate::note;
use crate::query::EventChoice;
use crate::query::parse::{self, MAX_RING};
use crate::session::{Output, Session, Trace};
use crate::sink::perfdata::Output as Place;
use crate::sink::print::PrintOptions;
use crate::source::live::{Request, Sampling};
use crate::stream::Totals;
use crate::text::units;

/// The exit status after a loss, under `--fail-on-loss`.
pub(super) const LOSS: u8 = 3;

#[derive(clap::Args)]
pub struct StreamArgs {
    #[command(flatten)]
    live: LiveArgs,
    #[command(flatten)]
    show: ShowArgs,
}

/// What to trace and how, whatever becomes of the samples.
#[derive(clap::Args)]
pub struct LiveArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    #[command(flatten)]
    capture: CaptureArgs,
    /// A command to trace from its exec; with -p, -t, -a or --cgroup, to trace for as long as it runs
    #[arg(last = true, value_name = "COMMAND", help_heading = None)]
    command: Vec<OsString>,
    #[arg(skip)]
    more_events: Vec<EventChoice>,
}

/// The ids of the flags that mean nothing to a recording.
pub const LIVE_ONLY: [&str; 9] = [
    "engine",
    "freq",
    "count",
    "duration",
    "max_events",
    "mmap_pages",
    "force_uretprobe",
    "verbose",
    "command",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Tracing")]
struct CaptureArgs {
    /// Who filters: eBPF, the kernel's own per-task events, or whichever suits each event
    #[arg(long, default_value = "auto", value_parser = engine())]
    engine: EngineChoice,
    /// Samples a second, for events that are not tracepoints (4000 unless given)
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..))]
    freq: Option<u64>,
    /// One sample for every N events
    #[arg(short, long, value_name = "N", conflicts_with = "freq", value_parser = value_parser!(u64).range(1..=i64::MAX as u64))]
    count: Option<u64>,
    /// Stop after this long, as in 2.5s
    #[arg(short, long, value_name = "TIME", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Stop after this many samples
    #[arg(long, value_name = "N")]
    max_events: Option<u64>,
    /// The size of each CPU's ring, in pages or as in 64M; rounded up to a power of two
    #[arg(short, long, value_name = "SIZE", value_parser = parse::ring_size)]
    mmap_pages: Option<u64>,
    /// Exit with 3 if anything was lost
    #[arg(long)]
    fail_on_loss: bool,
    /// Use the kernel's return probe where nothing else will do, even if it could crash programs
    #[arg(long)]
    force_uretprobe: bool,
    /// Show the generated eBPF programs, and what they and the kernel's verifier log
    #[arg(short, long)]
    verbose: bool,
}

/// Under this name, clap does not take it for a flag that may be left out.
type EngineChoice = Option<Engine>;

fn engine() -> impl TypedValueParser<Value = EngineChoice> {
    PossibleValuesParser::new(["auto", "bpf", "perf"]).try_map(|name| parse::engine(&name))
}

pub fn run(args: StreamArgs, path: PathBuf) -> Result<u8> {
    args.write(Output::file(args.show.format(), path), false)
}

impl StreamArgs {
    pub fn options(&self) -> PrintOptions {
        self.show.options()
    }

    /// Traces these events too, unless an `-e` already does.
    pub fn add_event(&mut self, pattern: &str) {
        self.live.more_events.push(EventChoice::of(pattern));
    }

    /// Traces what `perf record` does, if call chains or a target are asked for and no event is.
    pub fn add_usual_event(&mut self) {
        let trace = self.live.trace(self.options());
        let has_target = trace.request.command.is_some()
            || trace.request.selection.has_tasks()
            || self.live.selection.tasks.all_cpus;
        if trace.is_empty() && (has_target || trace.shown.call_graph.is_some()) {
            self.add_event(crate::event::listing::usual_event());
        }
    }

    pub fn write(&self, output: Output<'_>, maps: bool) -> Result<u8> {
        let to_stdout = matches!(output.place(&[])?, Some(Place::Stdout));
        self.drive(to_stdout, maps, |session| session.write(output).map_err(|error| error.0))
    }

    /// Traces, with `maps` if the sink keeps all that symbols need, and gives the exit status.
    pub fn drive(
        &self,
        to_stdout: bool,
        maps: bool,
        write: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<u8> {
        let mut trace = self.live.trace(self.options());
        if trace.is_empty() {
            return Err(usage(format!(
                "say what to trace with -e, for example:\n\n  {}",
                super::FIRST_STEPS
            )));
        }
        trace.request = Request { to_stdout, maps, ..trace.request };
        let mut session = trace.open()?;
        let outcome = write(&mut session);
        self.live.conclude(&mut session, outcome)
    }
}

impl LiveArgs {
    pub fn trace(&self, shown: PrintOptions) -> Trace {
        let (mut selection, capture) = (self.selection.selection(), &self.capture);
        let request = Request {
            command: self.selection.tasks.command(&self.command, &mut selection),
            selection,
            more_events: self.more_events.clone(),
            engine: capture.engine,
            sampling: capture.freq.map(Sampling::Frequency).or(capture.count.map(Sampling::Period)),
            ring_size: capture.mmap_pages,
            duration: capture.duration,
            force_uretprobe: capture.force_uretprobe,
            verbose: capture.verbose,
            signals: true,
            ..Request::default()
        };
        Trace { request, shown, max_samples: capture.max_events }
    }

    /// Says how a trace went, and gives the exit status.
    pub fn conclude(&self, session: &mut Session, outcome: Result<()>) -> Result<u8> {
        let totals = session.totals();
        match outcome {
            Err(error) if !(session.is_launched && super::is_closed_pipe(&error)) => {
                return Err(error);
            }
            _ => note!("{}", closing_line(&totals, session.live().map_or(0, |it| it.ring_size))),
        }
        Ok(if self.fails_for(&totals) { LOSS } else { session.exit_status().unwrap_or(0) })
    }

    pub fn fails_for(&self, totals: &Totals) -> bool {
        self.capture.fail_on_loss && totals.lost_anything()
    }
}

fn closing_line(totals: &Totals, ring_size: u64) -> String {
    let mut line = format!("{} samples, {} lost", totals.samples(), totals.lost());
    if totals.late > 0 {
        line += &format!(", {} written out of order", totals.late);
    }
    if totals.unpaired > 0 {
        line += &format!(", {} enters or exits left out for want of a partner", totals.unpaired);
    }
    if totals.of_unknown_tasks > 0 {
        line += &format!(", {} left out as their task was unknown", totals.of_unknown_tasks);
    }
    if totals.unreadable > 0 {
        line += &format!("; a filter could not read what it tests in {} events", totals.unreadable);
    }
    for reason in LossReason::ALL {
        if let count @ 1.. = totals.lost_to(reason) {
            line += &format!("; {count} {}", cause(reason, ring_size));
        }
        if let gaps @ 1.. = totals.gaps_from(reason) {
            let noun = if gaps == 1 { "gap" } else { "gaps" };
            line +=
                &format!("; in {gaps} {noun} of unknown size, events {}", cause(reason, ring_size));
        }
    }
    line
}

/// What became of lost events, and what to change.
fn cause(reason: LossReason, ring_size: u64) -> String {
    match reason {
        LossReason::RingFull if ring_size < MAX_RING => format!(
            "found a ring full: try -m {}, a faster reader, or a narrower selection",
            units::show_size(MAX_RING.min(4 * ring_size))
        ),
        LossReason::RingFull => {
            "found a ring full: try a faster reader, or a narrower selection".into()
        }
        LossReason::CpuOffline => "came from a CPU that had just come online".into(),
        LossReason::Recursion => {
            "at most came while an eBPF program or a kprobe was busy: for tracepoints, \
             --engine perf avoids that"
                .into()
        }
        LossReason::SideBand => {
            "of the side band (task, map and switch records) were lost, so some names are missing"
                .into()
        }
        LossReason::Dropped => "were dropped before they reached a ring".into(),
        LossReason::Throttled => {
            "were throttled by the kernel: try a lower -F or a longer period, or raise the sysctl \
             kernel.perf_event_max_sample_rate"
                .into()
        }
        LossReason::Detached => {
            "were cut off, as an exec (set-uid, set-gid or the like) detached perf from its task: \
             --engine bpf, as root, stays attached"
                .into()
        }
    }
}
