//! Counting events, and computing metrics from the counts.

use std::ffi::OsString;
use std::time::Duration;

use super::{Error, Result, Selection};
use crate::count::counters::report::{Line, Report};
use crate::count::counters::{self, Gap, Subject};
use crate::count::metrics::{self, Setting};
use crate::error::usage;
use crate::event::privilege::{self, KERNEL_FORBIDDEN};
use crate::event::{Catalog, EventSpec};
use crate::query;
use crate::source::live::Command;
use crate::sys::child::{Child, HeldCommand};
use crate::warning::{Warning, Warnings};

/// What is counted when nothing is asked for.
const DEFAULT_METRICS: &str = "Default,insn_per_cycle,branch_miss_rate";

/// Sets up counters, as `ptrace-live stat` does.
///
/// ```no_run
/// use ptrace_live::{Selection, Stat};
///
/// let selection = Selection::new().events("task-clock,page-faults");
/// let mut counters = Stat::new(selection).command(["ls", "/"]).start()?;
/// assert_eq!(counters.wait(), Some(0));
/// for count in counters.read()? {
///     println!("{}: {:?}", count.name, count.value);
/// }
/// # Ok::<(), ptrace_live::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Stat {
    pub(crate) selection: query::Selection,
    pub(crate) metrics: Vec<String>,
    pub(crate) command: Option<Command>,
    pub(crate) per_cpu: bool,
    pub(crate) no_merge: bool,
    pub(crate) no_thresholds: bool,
    pub(crate) force_uretprobe: bool,
    /// The counts go to our stdout, so the command's goes to stderr.
    pub(crate) to_stdout: bool,
    pub(crate) warnings: Warnings,
}

impl Stat {
    /// Counts the selection's events. With neither events nor metrics, it counts the usual ones.
    /// Counters see no samples, so they refuse filters, spans, names and users.
    pub fn new(selection: Selection) -> Self {
        Self { selection: selection.0, ..Self::default() }
    }

    /// Also computes these metrics, as after `-M`: by name, group or glob.
    pub fn metrics(mut self, list: &str) -> Self {
        self.metrics.push(list.into());
        self
    }

    /// Starts a program with its arguments, and counts it and its children from its exec. If the
    /// selection names processes, threads or cgroups, those are counted instead.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.command = Some(Command::beside(&mut self.selection, words));
        self
    }

    /// Keeps the counts of the CPUs apart.
    pub fn per_cpu(mut self) -> Self {
        self.per_cpu = true;
        self
    }

    /// Every counter runs when this returns. An event that this machine cannot count is no error:
    /// its [`Count`] gives the reason.
    pub fn start(self) -> Result<Counters> {
        let mut counters = self.open(&Catalog::new()).map_err(Error)?;
        counters.open.start().and_then(|()| counters.run_command()).map_err(Error)?;
        counters.open.notes.iter().for_each(|note| self.warnings.warn(note));
        Ok(counters)
    }

    /// Opens the events, stopped, and holds the command before its exec.
    pub(crate) fn open(&self, catalog: &Catalog) -> anyhow::Result<Counters> {
        let query::Selection { events, filter, spans, involving, .. } = &self.selection;
        if *spans || *involving || filter.is_some() || events.iter().any(|it| it.filter.is_some()) {
            return Err(usage(
                "counters see no samples, so they take no filter, spans or involving",
            ));
        }
        let mut subject = Subject::of(&self.selection, self.per_cpu)?;
        let fork = |command: &Command| HeldCommand::fork(&command.words, self.to_stdout);
        let held = self.command.as_ref().map(fork).transpose()?;
        let is_target = self.command.as_ref().is_some_and(|command| command.is_target);
        subject.command = held.as_ref().filter(|_| is_target).map(HeldCommand::pid);
        subject.force_uretprobe = self.force_uretprobe;
        let mut report = self.plan(catalog, &subject)?;
        let limit = confine(&mut report.specs);
        let mut open = counters::Counters::open(&report.specs, subject)?;
        open.notes.splice(..0, limit);
        if open.may_miss_threads {
            self.warnings.warn(
                "the target kept starting threads during the attach, and those may not be \
                 counted; --cgroup misses none",
            );
        }
        Ok(Counters { open, report, held, child: None, warnings: self.warnings.clone() })
    }

    fn plan(&self, catalog: &Catalog, subject: &Subject) -> anyhow::Result<Report> {
        let lists = self.selection.events.iter().flat_map(|choice| &choice.patterns);
        let specs = lists.map(|list| catalog.parse_counters(list));
        let mut specs = specs.collect::<anyhow::Result<Vec<_>>>()?.concat();
        let (asked, defaults) = (specs.len(), [DEFAULT_METRICS.into()]);
        let lists =
            if asked == 0 && self.metrics.is_empty() { &defaults } else { &self.metrics[..] };
        let setting = Setting {
            whole_cpus: subject.is_whole_cpus(),
            cpus: subject.selection.cpus.clone(),
            pmu: None,
            thresholds: !self.no_thresholds,
        };
        let planned = metrics::plan(catalog, lists, &setting, &mut specs)?;
        Ok(Report::new(specs, asked, planned, !self.no_merge))
    }
}

/// Keeps to user space if the kernel's side is forbidden, and gives the note that says so.
fn confine(specs: &mut [EventSpec]) -> Option<String> {
    privilege::confine_to_user_space(specs).then(|| {
        for spec in specs.iter_mut().filter(|spec| spec.needs_kernel()) {
            spec.unavailable.get_or_insert_with(|| {
                format!(
                    "it needs the kernel's side; only user space is seen, as {KERNEL_FORBIDDEN}"
                )
            });
        }
        format!("only user space is counted, as {KERNEL_FORBIDDEN}")
    })
}

/// Counters that run. Dropping them closes them, and ends a command that is still running.
pub struct Counters {
    pub(crate) open: counters::Counters,
    pub(crate) report: Report,
    held: Option<HeldCommand>,
    pub(crate) child: Option<Child>,
    warnings: Warnings,
}

impl Counters {
    /// What was counted since the start or the last read: the events, and then the metrics.
    pub fn read(&mut self) -> Result<Vec<Count>> {
        let interval = self.open.read().map_err(Error)?;
        Gap::explain(&interval.gaps).into_iter().for_each(|loss| self.warnings.warn(loss));
        let lines = self.report.lines(&interval, 0, self.open.subject.per_cpu);
        Ok(lines.iter().map(Count::new).collect())
    }

    /// Waits for the command, if there is one, and gives its exit status as a shell does.
    pub fn wait(&mut self) -> Option<u8> {
        self.child.as_mut()?.wait(Duration::MAX)
    }

    /// The warnings since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        self.warnings.take()
    }

    pub(crate) fn run_command(&mut self) -> anyhow::Result<()> {
        self.child = self.held.take().map(HeldCommand::release).transpose()?;
        Ok(())
    }
}

/// The value of an event or a metric over one interval.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Count {
    /// That of the event or the metric.
    pub name: String,
    /// `None` for the sum of all CPUs.
    pub cpu: Option<u32>,
    /// In its unit, and estimated if the counter had to share its PMU. `None` if it is not known.
    pub value: Option<f64>,
    /// Such as `ms`.
    pub unit: Option<String>,
    /// Why this machine cannot count it.
    pub reason: Option<String>,
    /// Whether the event's counter ran for only a part of the time.
    pub is_estimate: bool,
}

impl Count {
    fn new(line: &Line<'_>) -> Self {
        Self {
            name: line.title().into(),
            cpu: line.cpu,
            value: line.value.as_ref().and_then(serde_json::Number::as_f64),
            unit: line.unit.map(Into::into),
            reason: line.reason.map(Into::into),
            is_estimate: line.running < line.enabled,
        }
    }
}
