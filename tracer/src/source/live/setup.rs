//! Opens everything that a trace needs, falling back from eBPF where `auto` may.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::bpf::{self, Programs};
use super::hotplug::Hotplug;
use super::native::{Group, MAX_PASSES, NativeEvents, Reach, Setting};
use super::plan::TracePlan;
use super::request::Request;
use super::rings::{RingKind, Rings};
use super::route::{self, Resources, Route};
use super::{groups, uretprobes};
use crate::event::EventSpec;
use crate::event::privilege::{self, KERNEL_FORBIDDEN};
use crate::model::record::attr::sample;
use crate::model::record::{CallGraph, Engine};
use crate::query::pair::Preset;
use crate::sys::procs::{self, Target};
use crate::sys::{cpus, limits};
use crate::text::units::show_size;
use crate::tracee::{Targets, perf_sees_cgroups};

/// Descriptors for each CPU's three rings, eBPF's output and the side-band events.
const DESCRIPTORS_PER_CPU: u64 = 6;
/// Descriptors for eBPF's maps and programs, and for the links that do not depend on the events.
const BPF_DESCRIPTORS: u64 = 37;
/// More of those for a summary, and for each pair.
const SUM_DESCRIPTORS: u64 = 2;
const PAIR_DESCRIPTORS: u64 = 7;
/// The most stack that leaves room in a 64 kB record for the largest that eBPF builds.
const MAX_RELAYED_STACK: u32 = 44 << 10;

/// The kernel objects of one trace, opened but not yet enabled.
pub struct Setup {
    pub request: Request,
    pub targets: Targets,
    pub plan: TracePlan,
    pub groups: Vec<Group>,
    pub natives: NativeEvents,
    pub programs: Option<Programs>,
    pub rings: Rings,
    pub hotplug: Hotplug,
    /// Where the trace is not what was asked for, and why.
    pub notes: Vec<String>,
}

impl Setup {
    pub fn new(request: Request, mut specs: Vec<EventSpec>, targets: Targets) -> Result<Self> {
        let mut notes = Vec::new();
        let hotplug = Hotplug::new();
        let (online, present) = (hotplug.online(), cpus::present()?);
        let first_cpu = online.first().copied().unwrap_or(0);
        let threads = targets.threads().len() as u64;
        let cost = present.len() as u64 * threads.max(targets.cgroups.len() as u64).max(1);
        let spare = limits::spare_descriptors()
            .saturating_sub(BPF_DESCRIPTORS + DESCRIPTORS_PER_CPU * online.len() as u64);
        if privilege::confine_to_user_space(&mut specs) {
            notes.push(format!("only user space is sampled, as {KERNEL_FORBIDDEN}"));
        }

        let try_with = |no_bpf| -> Result<_> {
            let routes = route::choose(&request, &specs, &Resources { no_bpf, cost, spare })?;
            TracePlan::new(&request, &specs, &routes)
        };
        let deep_stack = matches!(request.call_graph, Some(CallGraph::Dwarf { stack }) if stack > MAX_RELAYED_STACK);
        let too_deep =
            format!("eBPF relays at most {} of stack", show_size(MAX_RELAYED_STACK.into()));
        let mut plan = try_with(deep_stack.then_some(&too_deep))?;
        let mut programs = None;
        if plan.wanted().any(|planned| planned.route.engine() == Engine::Bpf) {
            notes.extend(uretprobes::vet(&request, &plan, &targets)?);
            let tracepoints = plan.wanted().filter(|planned| planned.route == Route::Tracepoint);
            let tracepoints = tracepoints.flat_map(|planned| &planned.captures);
            let links = tracepoints.count() + bpf::probe_links(&plan, &targets);
            let more = SUM_DESCRIPTORS * u64::from(plan.sums.is_some())
                + PAIR_DESCRIPTORS * request.selection.pairs.len() as u64;
            limits::reserve_descriptors(BPF_DESCRIPTORS + more + 3 * links as u64)?;
            match Programs::load(&request, &plan, &targets, first_cpu) {
                Ok(loaded) => programs = Some(loaded),
                Err(error)
                    if request.engine.is_some()
                        || specs.iter().any(|spec| spec.probe.is_some()) =>
                {
                    return Err(error);
                }
                Err(error) => {
                    let reason = format!("{error:#}");
                    plan = try_with(Some(&reason))?;
                    notes.push(format!("fell back to the perf engine, as {reason}"));
                }
            }
        }
        let has_run_queue = request.selection.preset(Preset::RunQueue).is_some();
        ensure!(
            !(has_run_queue && targets.nested)
                || plan.wanted().any(|it| it.route == Route::Scheduler),
            "in a pid namespace, span:run-queue needs the bpf engine, and cannot have --uid, --cgroup or \
             DWARF call graphs, as the scheduler's events name threads by the kernel's own ids"
        );
        if request.selection.preset(Preset::OffCpu).is_some()
            && targets.nested
            && programs.is_none()
            && !request.traces_command()
        {
            notes.push(
                "in a pid namespace, only the bpf engine sees the threads that are already blocked"
                    .into(),
            );
        }
        if plan.specs().any(|spec| spec.attr.samples(sample::CGROUP))
            && !perf_sees_cgroups(first_cpu)
        {
            notes.push(
                "the kernel's own samples do not have their true cgroups, as cgroup v2 lacks the \
                 perf_event controller here; tracepoints under the bpf engine do"
                    .into(),
            );
        }
        if request.selection.paths
            && plan.specs().any(|it| it.name.starts_with("syscalls:"))
            && programs.is_none()
        {
            notes.push("only the bpf engine reads descriptors, structs and whole strings".into());
        }
        notes.append(&mut plan.notes);
        if plan.wanted().any(|planned| planned.route == Route::Gated) {
            notes.push(
                "sampling events are filtered in eBPF, so all tasks on a CPU share one period, and \
                 samples inside a tracepoint program are dropped uncounted".into(),
            );
        }
        if programs
            .as_ref()
            .is_some_and(|it| it.links.probes.has_kretprobe && !it.features.counts_misses)
        {
            notes.push(
                "a kretprobe follows few calls at once, and before Linux 6.7 the returns of the \
                 others are dropped uncounted"
                    .into(),
            );
        }

        let natives = plan.wanted().filter(|planned| planned.route == Route::Native).count() as u64;
        let groups = groups::of_plan(&request, &plan, first_cpu, (natives + 1) * cost <= spare);
        let mut wanted: Vec<(RingKind, u32)> = Vec::new();
        let mut descriptors = 0;
        for group in &groups {
            let cpus = if group.reach.is_per_task() { &present } else { &online };
            let copies = match group.reach {
                Reach::Threads | Reach::Processes => threads,
                Reach::Cgroups => targets.cgroups.len() as u64,
                Reach::Cpus | Reach::EveryTask | Reach::GatedCpus => 1,
            };
            for &cpu in cpus.iter().filter(|&&cpu| group.runs_on(cpu)) {
                descriptors += copies * group.members.len() as u64;
                wanted.extend(Some((group.ring, cpu)).filter(|ring| !wanted.contains(ring)));
            }
        }
        limits::reserve_descriptors(descriptors + wanted.len() as u64)?;
        let rings = Rings::new(&wanted, &online, request.ring_size)?;
        if rings.shrunk {
            notes.push(format!(
                "rings are only {}, because of the locked-memory limit (`ulimit -l`, \
                 kernel.perf_event_mlock_kb)",
                show_size(rings.size)
            ));
        }

        let mut natives = NativeEvents::default();
        let setting = Setting { rings: &rings, targets: &targets, programs: programs.as_ref() };
        online.iter().try_for_each(|&cpu| natives.open_for_cpu(&groups, cpu, setting))?;
        let (follow, on_exec) = (request.selection.follow, request.traces_command());
        natives.open_for_tasks(&targets.tasks, &groups, &present, setting, follow, on_exec)?;
        if specs.iter().any(|spec| spec.attr.samples(sample::READ)) {
            // Counter values name their events by the kernel's own ids.
            for event in &mut plan.header.events {
                let index = event.index;
                Arc::make_mut(event).ids.extend(natives.ids(index));
            }
        }
        Ok(Self { request, targets, plan, groups, natives, programs, rings, hotplug, notes })
    }

    /// Gives a CPU that has come online its rings and events.
    pub fn add_cpu(&mut self, cpu: u32) -> Result<()> {
        for group in
            self.groups.iter().filter(|group| !group.reach.is_per_task() && group.runs_on(cpu))
        {
            self.rings.add(group.ring, cpu, true)?;
        }
        let setting = Setting {
            rings: &self.rings,
            targets: &self.targets,
            programs: self.programs.as_ref(),
        };
        self.natives.open_for_cpu(&self.groups, cpu, setting)?;
        self.start_natives()
    }

    /// Opens the events that each selected task has, for more tasks.
    pub fn add_tasks(&mut self, tasks: &[Target]) -> Result<()> {
        let Self { request, groups, natives, rings, targets, programs, .. } = self;
        let mut cpus = cpus::present()?;
        let per_task = || groups.iter().filter(|group| group.reach.is_per_task());
        cpus.retain(|&cpu| {
            per_task().all(|group| !group.runs_on(cpu) || rings.find(group.ring, cpu).is_some())
        });
        let events: usize = per_task().map(|group| group.members.len()).sum();
        let threads: usize = tasks.iter().map(|task| procs::threads(task.pid).len()).sum();
        limits::reserve_descriptors((events * threads * cpus.len()) as u64)?;
        let setting = Setting { rings, targets, programs: programs.as_ref() };
        natives.open_for_tasks(tasks, groups, &cpus, setting, request.selection.follow, false)
    }

    /// Takes in the processes that were born into a tree while we attached to it.
    pub fn grow_trees(&mut self) -> Result<()> {
        for _ in 0..MAX_PASSES {
            let born = self.targets.grow_trees(&self.request.selection.trees);
            if born.is_empty() {
                break;
            }
            if let Some(programs) = &mut self.programs {
                programs.mark(&self.request, &self.targets)?;
            }
            self.natives.may_repeat = true;
            self.add_tasks(&born)?;
        }
        self.natives.start(RingKind::SideBand)
    }

    /// Enables the events that were added.
    pub fn start_natives(&mut self) -> Result<()> {
        [RingKind::SideBand, RingKind::Native]
            .into_iter()
            .try_for_each(|ring| self.natives.start(ring))
    }
}
