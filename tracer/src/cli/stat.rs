//! `ptrace-live stat`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::list::VendorArgs;
use super::live::LOSS;
use super::selection::TaskArgs;
use crate::count::counters::{Gap, report};
use crate::note;
use crate::query::EventChoice;
use crate::session::{Counters, Stat};
use crate::sink::print::Style;
use crate::sys::signals::{Waiter, Woken};
use crate::text::units;

/// How often to look whether the selected tasks are still there.
const LIVENESS_CHECK: Duration = Duration::from_millis(50);

/// How long a command gets to end by the same Ctrl-C that stopped the counting.
const COMMAND_GRACE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct StatArgs {
    /// Events, in perf's syntax: lists, globs, groups, modifiers, pmu/terms/
    #[arg(short, long)]
    event: Vec<String>,
    /// Metrics, by name, group or glob
    #[arg(short = 'M', long, value_name = "METRIC,...")]
    metrics: Vec<String>,
    /// Print what was counted in each such time, as in 1s; a bare number is milliseconds
    #[arg(short = 'I', long, visible_alias = "interval-print", value_name = "TIME", value_parser = interval)]
    interval: Option<Duration>,
    /// Stop after this long, as in 2.5s
    #[arg(short, long, value_name = "TIME", value_parser = units::duration)]
    duration: Option<Duration>,
    /// A line for each CPU
    #[arg(short = 'A', long, visible_alias = "no-aggr")]
    per_cpu: bool,
    /// A line for each instance of an uncore PMU
    #[arg(long)]
    no_merge: bool,
    /// Do not count the events that only the thresholds of metrics need
    #[arg(long)]
    metric_no_threshold: bool,
    /// Exit with 3 if an exec took a task's counters from it
    #[arg(long)]
    fail_on_loss: bool,
    /// Use the kernel's return probe where nothing else will do, even if it could crash programs
    #[arg(long)]
    force_uretprobe: bool,
    /// JSON lines, or a table
    #[arg(long, value_enum, default_value_t)]
    format: Style,
    #[command(flatten)]
    vendor: VendorArgs,
    /// A command to count; with -a, --pid, --tid or --cgroup, count those while it runs
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    tasks: TaskArgs,
}

fn interval(text: &str) -> Result<Duration, String> {
    let is_bare = text.ends_with(|letter: char| letter.is_ascii_digit());
    let time = units::duration(&format!("{text}{}", if is_bare { "ms" } else { "" }))?;
    if time < Duration::from_millis(1) { Err("the shortest is 1ms".into()) } else { Ok(time) }
}

struct Run<'a> {
    args: &'a StatArgs,
    counters: Counters,
    started: Instant,
    has_printed: bool,
    gaps: Vec<Gap>,
}

impl Run<'_> {
    fn print(&mut self) -> Result<()> {
        let now = Duration::try_from(clock_gettime(ClockId::Monotonic))?.as_nanos() as u64;
        let elapsed = self.started.elapsed().as_secs_f64();
        let interval = self.counters.open.read()?;
        let lines = self.counters.report.lines(&interval, now, self.args.per_cpu);
        let mut text = Vec::new();
        for gap in interval.gaps.iter().filter(|_| self.args.format == Style::Json) {
            writeln!(text, "{}", serde_json::to_string(gap)?)?;
        }
        self.gaps.extend_from_slice(&interval.gaps);
        for line in &lines {
            if self.args.format == Style::Json {
                serde_json::to_writer(&mut text, line)?;
            } else {
                let time = self.args.interval.map(|_| format!("{elapsed:>10.3} "));
                write!(text, "{}{}", time.unwrap_or_default(), line.to_text())?;
            }
            text.push(b'\n');
        }
        io::stdout().write_all(&text).context("cannot write the output")?;
        if !std::mem::replace(&mut self.has_printed, true) && self.args.format == Style::Text {
            report::reasons(&lines).iter().for_each(|reason| note!("ptrace-live: {reason}"));
        }
        Ok(())
    }

    /// Prints the intervals until it is time to stop.
    fn wait(&mut self, waiter: &mut Waiter) -> Result<Woken> {
        let end = self.args.duration.map(|duration| self.started + duration);
        let mut next = self.args.interval.map(|interval| self.started + interval);
        loop {
            let has_tasks = self.counters.open.subject.selection.has_ids();
            let check = has_tasks.then(|| Instant::now() + LIVENESS_CHECK);
            let wake = [end, next, check].into_iter().flatten().min();
            let timeout =
                wake.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
            let woken = waiter.wait(timeout, self.counters.child.as_ref().map(AsFd::as_fd))?;
            let now = Instant::now();
            let is_over = end.is_some_and(|end| end <= now) || self.counters.open.subject.is_gone();
            if woken != Woken::Timeout || is_over {
                return Ok(woken);
            }
            if let Some(interval) = self.args.interval.filter(|_| next <= Some(now)) {
                self.print()?;
                // After a stall, one long interval stands for all that were missed.
                let done = self.started.elapsed().div_duration_f64(interval).floor();
                next = Some(self.started + interval.mul_f64(done + 1.0));
            }
        }
    }
}

pub fn run(args: StatArgs) -> Result<u8> {
    let mut selection = args.tasks.selection();
    selection.events.push(EventChoice { patterns: args.event.clone(), ..EventChoice::default() });
    let stat = Stat {
        command: args.tasks.command(&args.command, &mut selection),
        selection,
        metrics: args.metrics.clone(),
        per_cpu: args.per_cpu,
        no_merge: args.no_merge,
        no_thresholds: args.metric_no_threshold,
        force_uretprobe: args.force_uretprobe,
        to_stdout: args.format == Style::Json,
        warnings: super::to_stderr(),
    };
    let mut counters = stat.open(&args.vendor.catalog())?;
    let mut waiter = Waiter::new().context("cannot watch for signals")?;
    counters.open.start()?;
    let all = counters.report.specs.iter().filter(|it| it.tool.is_none()).count();
    let notes: String = counters.open.notes.iter().map(|note| format!("; {note}")).collect();
    note!("tracing: counting {} of {all} events{notes}", counters.open.open_events());
    let mut run = Run {
        args: &args,
        counters,
        started: Instant::now(),
        has_printed: false,
        gaps: Vec::new(),
    };
    run.counters.run_command()?;
    let woken = run.wait(&mut waiter)?;
    run.counters.open.stop()?;
    let grace = if woken == Woken::Signal { COMMAND_GRACE } else { Duration::ZERO };
    let status = run.counters.child.as_mut().and_then(|child| child.wait(grace));
    run.print()?;
    let loss = Gap::explain(&run.gaps).inspect(|loss| note!("ptrace-live: {loss}"));
    Ok(if args.fail_on_loss && loss.is_some() { LOSS } else { status.unwrap_or(0) })
}
