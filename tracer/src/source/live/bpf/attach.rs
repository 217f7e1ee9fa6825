//! Generating the programs that a trace needs, and attaching them to its events.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};

use super::abilities::{abilities, attach_to_event};
use super::generate::{Generation, SyscallPlan};
use super::loader::Loader;
use super::misses::{Misses, Skipped};
use super::probe_links::ProbeLinks;
use crate::event::{EventSpec, Tracefs};
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind};
use crate::query::capture::{CapturePlan, Hook};
use crate::source::live::open_error;
use crate::source::live::plan::{self, TracePlan};
use crate::source::live::route::Route;
use crate::sys::bpf::ProgramType;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::{bpf, limits};

/// How many times a program that keeps track of tasks is attached, where it can be preempted.
const COPIES: usize = 4;

#[derive(Default)]
pub struct Links {
    /// Closing these detaches the programs.
    pub(super) all: Vec<OwnedFd>,
    pub probes: ProbeLinks,
    pub misses: Misses,
}

/// Attaches the programs of one trace.
pub(super) struct Attacher<'a> {
    pub loader: &'a mut Loader,
    pub links: &'a mut Links,
    pub generation: &'a Generation<'a>,
    /// One that is online, for the perf events that programs are attached through.
    pub cpu: u32,
    /// Events with the same plan share its program.
    pub loaded: Vec<(CapturePlan, (ProgramType, Option<u64>), usize)>,
}

/// The event stays disabled: it only makes the kernel call the program.
pub(super) fn disabled(kind: u32, config: u64) -> Attr {
    Attr { kind, config, flags: flag::DISABLED, ..Attr::default() }
}

impl Links {
    pub(super) fn attach_raw(&mut self, program: impl AsFd, tracepoint: &str) -> Result<()> {
        let link = bpf::attach_raw(program.as_fd(), Some(tracepoint));
        self.all.push(link.with_context(|| format!("eBPF cannot attach to {tracepoint}"))?);
        Ok(())
    }

    /// The kernel skips a program on a CPU where another task was preempted inside it. One that
    /// may run twice for an event is loaded several times over, as each copy is skipped by itself.
    /// `first` is attached already.
    pub(super) fn attach_copies(
        &mut self,
        first: Option<OwnedFd>,
        (tracepoint, preemptible): (&str, bool),
        mut load: impl FnMut() -> Result<OwnedFd>,
    ) -> Result<()> {
        let (mut copies, count) = (Vec::from_iter(first), if preemptible { COPIES } else { 1 });
        limits::reserve_descriptors(2 * count as u64)?;
        while copies.len() < count {
            let copy = load()?;
            self.attach_raw(&copy, tracepoint)?;
            copies.push(copy);
        }
        if preemptible {
            self.misses.watch_copies(copies);
        }
        Ok(())
    }
}

impl Attacher<'_> {
    /// A raw tracepoint costs less, and its program keeps no other from running. Where that can be
    /// preempted it would miss calls, so the event is used.
    pub fn attach_syscalls(&mut self, trace: &TracePlan) -> Result<()> {
        // The exit comes first, so that no enter is kept for an exit that is not seen.
        for (hook, side) in [(Hook::SyscallExit, "sys_exit"), (Hook::SyscallEnter, "sys_enter")] {
            let mut programs: Vec<Vec<SyscallPlan<'_>>> = Vec::new();
            for planned in trace.wanted() {
                let Route::Syscall(number) = planned.route else { continue };
                for plan in planned.captures.iter().filter(|plan| plan.hook == hook) {
                    let own = SyscallPlan { plan, number, tag: planned.tag() };
                    let shares_entry = |it: &SyscallPlan<'_>| {
                        it.clashes(&own) && it.has_entry() && own.has_entry()
                    };
                    ensure!(
                        !programs.iter().flatten().any(shares_entry),
                        "eBPF can follow a system call from its enter to its exit only once, and {} repeats one",
                        planned.event.name
                    );
                    let fits = |it: &SyscallPlan<'_>| {
                        !it.clashes(&own) && it.plan.any_task == plan.any_task
                    };
                    match programs.iter_mut().find(|plans| plans.iter().all(fits)) {
                        Some(plans) => plans.push(own),
                        None => programs.push(vec![own]),
                    }
                }
            }
            programs
                .iter_mut()
                .try_for_each(|plans| self.attach_to_syscalls((hook, side), plans))?;
        }
        Ok(())
    }

    fn attach_to_syscalls(
        &mut self,
        (hook, side): (Hook, &str),
        plans: &mut [SyscallPlan<'_>],
    ) -> Result<()> {
        let is_raw = self.generation.uses_raw_tracepoints;
        let id = self.generation.features.syscall_hooks[usize::from(hook == Hook::SyscallExit)];
        let kind = if is_raw { ProgramType::TypedTracepoint(id) } else { ProgramType::Tracepoint };
        let program = self.generation.syscalls(hook, plans);
        let program = self.loader.load(&program, kind, &format!("system calls, at {side}"))?;
        let link = if is_raw {
            bpf::attach_raw(program.as_fd(), None)
        } else {
            let attr =
                disabled(kind::TRACEPOINT, Tracefs::open()?.format("raw_syscalls", side)?.id);
            PerfEvent::open(&attr, Scope::All, Some(self.cpu), None)
                .and_then(|event| attach_to_event(program.as_fd(), &event, 0))
        };
        self.links.all.push(link.with_context(|| format!("eBPF cannot attach to {side}"))?);
        self.links.misses.watch_relay(Skipped::Syscall, program);
        Ok(())
    }

    /// The switch comes first, so that no wait begins whose end is not seen.
    pub fn attach_scheduler(&mut self, trace: &TracePlan) -> Result<()> {
        let is_run_queue = |made: &&plan::Made| trace.events[made.start].route == Route::Scheduler;
        let made = trace.made.iter().find(is_run_queue);
        let Some((made, [wakeup, wakeup_new, switch])) =
            made.zip(self.generation.features.scheduler_hooks)
        else {
            return Ok(());
        };
        let ([open, close], tag) = (&trace.events[made.start].captures[..], plan::tag(&made.event))
        else {
            return Ok(());
        };
        let (switched, woken) =
            (self.generation.switch([open, close], tag), self.generation.wakeup(open, tag));
        for (hook, program) in [(switch, &switched), (wakeup, &woken), (wakeup_new, &woken)] {
            let program =
                self.loader.load(program, ProgramType::TypedTracepoint(hook), &made.event.name)?;
            let link = bpf::attach_raw(program.as_fd(), None);
            self.links.all.push(link.context("eBPF cannot attach to the scheduler")?);
            self.links.misses.watch_relay(Skipped::Tracepoint, program);
        }
        Ok(())
    }

    pub fn attach_tracepoints(&mut self, trace: &TracePlan) -> Result<()> {
        let mut counter = None;
        for planned in trace.wanted().filter(|planned| planned.route == Route::Tracepoint) {
            for (spec, plan) in planned.specs().zip(&planned.captures) {
                let attr = disabled(spec.attr.kind, spec.attr.config);
                let event = PerfEvent::open(&attr, Scope::All, Some(self.cpu), None);
                let event = event.map_err(|error| open_error(spec, error))?;
                let tag = planned.tag().into();
                let place = self.program(plan, ProgramType::Tracepoint, spec, tag)?;
                let link = attach_to_event(self.links.misses.relay(place), &event, tag);
                self.links
                    .all
                    .push(link.with_context(|| format!("eBPF cannot attach to {}", spec.name))?);
                if let (false, Some(format)) =
                    (self.generation.features.counts_misses, &spec.format)
                {
                    let program = match counter.take() {
                        Some(loaded) => loaded,
                        None => self.loader.load_fixed("count_raw_runs")?,
                    };
                    // Events that have no raw tracepoint, such as `syscalls:*`, have no miss counter.
                    let _ = self.links.attach_raw(&program, &format.name);
                    counter = Some(program);
                }
            }
        }
        if let Some(counter) = counter {
            self.links.misses.watch_relay(Skipped::Tracepoint, counter);
        }
        Ok(())
    }

    /// The place of a plan's program among the [`Misses`]. It is to be attached with `cookie`, which has
    /// the event's tag.
    pub fn program(
        &mut self,
        plan: &CapturePlan,
        kind: ProgramType,
        spec: &EventSpec,
        cookie: u64,
    ) -> Result<usize> {
        let key = (kind, Some(cookie).filter(|_| !abilities().cookies));
        if let Some(&(.., place)) = self.loaded.iter().find(|it| it.1 == key && it.0 == *plan) {
            return Ok(place);
        }
        let program = match kind {
            ProgramType::Probe { sleeps: true, .. } => {
                self.generation.fault_in(plan).context("it reads nothing")?
            }
            _ => self.generation.event(plan, key.1),
        };
        let program = self.loader.load(&program, kind, &spec.name.escape_debug().to_string())?;
        let skipped =
            if kind == ProgramType::Tracepoint { Skipped::Tracepoint } else { Skipped::Kprobe };
        let place = self.links.misses.watch_relay(skipped, program);
        self.loaded.push((plan.clone(), key, place));
        Ok(place)
    }
}
