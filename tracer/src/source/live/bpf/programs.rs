//! Setting up the programs of a trace, and steering them while they run.

use std::hash::{BuildHasher, RandomState};
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};

use super::abi::{Control, PID_LIMIT, PROBE_BUFFERS, Stage, TEXT_BUFFERS, mark};
use super::attach::{Attacher, Links};
use super::counters::Counters;
use super::features::Features;
use super::generate::Generation;
use super::loader::Loader;
use super::stages::Stages;
use super::wakeup::Wakeup;
use super::{config, probes, sums};
use crate::query::capture::{Act, CapturePlan, Hook};
use crate::source::live::groups;
use crate::source::live::plan::TracePlan;
use crate::source::live::request::Request;
use crate::source::live::route::Route;
use crate::sys::bpf::{self, ProgramType};
use crate::sys::perf_event::PerfEvent;
use crate::sys::shared::SharedMemory;
use crate::sys::{cpus, kernel};
use crate::tracee::Targets;

pub struct Programs {
    pub links: Links,
    pub(super) loader: Loader,
    pub features: Features,
    /// The programs for sampling events: for each that is added up, by its index, and for the others.
    gates: Vec<(Option<usize>, OwnedFd)>,
    /// The program that goes over all threads, for those that are already blocked.
    pub(super) iterator: Option<OwnedFd>,
    control: SharedMemory,
    pub counters: Counters,
    pub stages: Stages,
}

pub(super) fn word(control: &SharedMemory, offset: usize) -> &AtomicU64 {
    &control.words()[offset / 8]
}

impl Programs {
    /// Loads and attaches what the plan needs. Nothing is relayed until [`start`](Self::start).
    pub fn load(request: &Request, plan: &TracePlan, targets: &Targets, cpu: u32) -> Result<Self> {
        let features = Features::of_kernel(&request.selection, plan)?;
        let config = config::of_trace(request, plan, targets, &features)?;
        let cpus = cpus::possible()?.last().map_or(1, |last| last + 1);
        let captures = || plan.wanted().flat_map(|planned| &planned.captures);
        let buffers = |has_data, count| {
            let claims = |it: &CapturePlan| {
                matches!(it.hook, Hook::Probe { .. }) && it.has_data() == has_data
            };
            if captures().any(claims) { count } else { 1 }
        };
        let sizes = [
            ("COUNTERS", cpus * config.counters_per_cpu),
            ("RINGS", cpus),
            ("STAGES", cpus),
            ("TAIL_CALLS", probes::tail_call_room(plan)),
            ("PROBE_BUFFERS", buffers(false, PROBE_BUFFERS)),
            ("TEXT_BUFFERS", buffers(true, TEXT_BUFFERS)),
        ];
        let sizes =
            Vec::from_iter(sizes.into_iter().chain(plan.sums.iter().flat_map(sums::map_sizes)));
        let (mut loader, mut links) = (Loader::new(request, &config, &sizes)?, Links::default());
        for (index, cgroup) in (0..).zip(&targets.cgroups) {
            bpf::set_element(loader.map("CGROUPS")?, index, &cgroup.as_raw_fd().to_ne_bytes())
                .context("cannot give eBPF a cgroup")?;
        }
        let control = loader.share("CONTROL", size_of::<Control>())?;
        ensure!(
            bpf::run_once(loader.load_fixed("find_namespace")?.as_fd())? == 1,
            "eBPF cannot find our pid namespace"
        );

        // New tasks are watched before the present ones are marked, so that none falls between.
        let new_task = loader.load_fixed("new_task")?;
        links.attach_raw(&new_task, "task_newtask")?;
        if kernel::may_preempt() {
            // A new thread has that program look whether the kernel can preempt it.
            let _ = std::thread::Builder::new().spawn(|| ())?.join();
        }
        let preemptible = kernel::may_preempt()
            && word(&control, offset_of!(Control, preemptible)).load(Ordering::SeqCst) != 0;
        let mut fixed = |first, name, tracepoint| {
            links.attach_copies(first, (tracepoint, preemptible), || loader.load_fixed(name))
        };
        fixed(Some(new_task), "new_task", "task_newtask")?;
        if request.traces_command() {
            fixed(None, "renamed", "task_rename")?;
        }
        set_marks(&loader.share("MARKS", PID_LIMIT as usize)?, request, targets);

        let generation = Generation {
            selection: &request.selection,
            config: &config,
            features: &features,
            cgroups: targets.cgroups.len(),
            max_frames: groups::frames_for_ebpf(request),
            uses_raw_tracepoints: !preemptible,
            seed: RandomState::new().hash_one(()),
        };
        generation.span_maps(captures()).into_iter().try_for_each(|map| loader.add_map(map))?;
        if captures().any(|it| it.hook == Hook::SyscallExit && it.act != Act::Emit) {
            let load =
                || loader.load(&generation.task_exit(), ProgramType::RawTracepoint, "ending tasks");
            links.attach_copies(None, ("sched_process_exit", preemptible), load)?;
        }
        let mut gates = Vec::new();
        for planned in plan.wanted().filter(|planned| planned.route == Route::Gated) {
            let summed = planned.captures.first().map(|capture| (capture, planned.tag()));
            let event = summed.map(|_| planned.event.index);
            if gates.iter().all(|(known, _)| *known != event) {
                let program = generation.gate(summed);
                gates.push((
                    event,
                    loader.load(&program, ProgramType::PerfEvent, "sampling events")?,
                ));
            }
        }
        // Without it, threads that are already blocked have shorter call chains.
        let iterator = features.task_iterator.and_then(|id| {
            loader.load(&generation.threads(), ProgramType::Iterator(id), "threads").ok()
        });
        let mut attacher = Attacher {
            loader: &mut loader,
            links: &mut links,
            generation: &generation,
            cpu,
            loaded: Vec::new(),
        };
        attacher.attach_syscalls(plan)?;
        attacher.attach_scheduler(plan)?;
        attacher.attach_tracepoints(plan)?;
        attacher.attach_probes(request, plan, targets)?;

        let counters = loader.share("COUNTERS", 8 * (cpus * config.counters_per_cpu) as usize)?;
        let counters = Counters::new(counters, cpus, config.counters_per_cpu);
        let stages = Stages::new(loader.share("STAGES", size_of::<Stage>() * cpus as usize)?, cpus);
        Ok(Self { links, loader, features, gates, iterator, control, counters, stages })
    }

    /// Selects the tasks that `targets` has gained.
    pub fn mark(&mut self, request: &Request, targets: &Targets) -> Result<()> {
        set_marks(&self.loader.share("MARKS", PID_LIMIT as usize)?, request, targets);
        Ok(())
    }

    /// Has the programs on one CPU write through this event, whose ring has `size` bytes.
    pub fn set_ring(&self, cpu: u32, event: &PerfEvent, size: usize) -> Result<()> {
        self.stages.open(cpu, size);
        // It is enabled first, so that it is never in the map and unable to take a sample.
        event.enable()?;
        bpf::set_element(self.loader.map("RINGS")?, cpu, &event.as_fd().as_raw_fd().to_ne_bytes())
            .context("cannot give eBPF a ring")
    }

    /// Drops the samples of a per-CPU event that belong to tasks that are not selected.
    pub fn gate(&self, event: &PerfEvent, index: usize, name: &str) -> Result<()> {
        let find = |wanted| self.gates.iter().find(|(own, _)| *own == wanted);
        let (_, gate) = find(Some(index)).or(find(None)).context("eBPF has no program for it")?;
        event.set_program(gate.as_fd()).with_context(|| format!("cannot attach eBPF to {name}"))
    }

    fn set_running(&self, running: bool) {
        word(&self.control, offset_of!(Control, running)).store(running.into(), Ordering::SeqCst);
    }

    pub fn take_wakeup(&mut self) -> Result<Wakeup> {
        Ok(Wakeup::new(
            self.loader.ebpf.take_map("WAKEUP").context("no eBPF map WAKEUP")?.try_into()?,
        ))
    }

    pub(super) fn arm_wakeup(&self) {
        word(&self.control, offset_of!(Control, wakeup_armed)).store(1, Ordering::SeqCst);
    }

    pub(super) fn wakeup_is_armed(&self) -> bool {
        word(&self.control, offset_of!(Control, wakeup_armed)).load(Ordering::SeqCst) != 0
    }

    pub fn start(&mut self) {
        self.links.misses.start(&self.counters);
        self.set_running(true);
    }

    pub fn stop(&self) {
        self.set_running(false);
    }

    pub fn flush_log(&mut self) {
        self.loader.flush_log();
    }
}

fn set_marks(marks: &SharedMemory, request: &Request, targets: &Targets) {
    let set = |id: u32, bits| {
        marks.bytes().get(id as usize).map(|mark| mark.fetch_or(bits, Ordering::SeqCst))
    };
    for &pid in &targets.excluded {
        set(pid, mark::EXCLUDED);
    }
    for task in &targets.tasks {
        match task.tid {
            Some(tid) => set(tid, mark::THREAD),
            // A list of calls starts with the command's own exec.
            None if request.traces_command() && request.selection.calls.is_none() => {
                set(task.pid, mark::ARMED)
            }
            None => set(task.pid, mark::PROCESS),
        };
    }
    if request.selection.involving
        && (!request.traces_command() || request.selection.calls.is_some())
    {
        for (_, tid) in targets.threads() {
            set(tid, mark::MEMBER);
        }
    }
}
