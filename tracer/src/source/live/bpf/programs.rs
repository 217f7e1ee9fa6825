//! Loading the eBPF object, and steering it while it runs.

use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::maps::Map;
use aya::programs::Program;
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use aya_log::EbpfLogger;

use super::abi::{Control, PID_LIMIT, Stage, mark};
use super::counters::Counters;
use super::features::Features;
use super::misses::Misses;
use super::probes;
use super::stages::Stages;
use super::tables::Tables;
use super::wakeup::Wakeup;
use crate::source::live::plan::TracePlan;
use crate::source::live::request::Request;
use crate::sys::bpf::{self, Plain};
use crate::sys::perf_event::PerfEvent;
use crate::sys::shared::SharedMemory;
use crate::sys::{cpus, kernel};
use crate::tracee::Targets;
use crate::warning::Warnings;

/// Built from tracer-ebpf by `cargo xtask ebpf`.
static OBJECT: &[u8] = aya::include_bytes_aligned!("programs.bpf.o");

/// How many threads can be inside a traced system call at once: for spans, and for strings that
/// are to be read again.
const OPEN_SPANS: u32 = 16384;
const OPEN_STRINGS: u32 = 1024;

pub struct Programs {
    /// Closing these detaches the programs.
    pub(super) links: Vec<OwnedFd>,
    pub(super) ebpf: Ebpf,
    pub features: Features,
    /// Whether the kernel can preempt the program of a raw tracepoint.
    pub(super) preemptible: bool,
    pub misses: Misses,
    control: SharedMemory,
    pub counters: Counters,
    pub stages: Stages,
    logger: Option<EbpfLogger<Logger>>,
    warnings: Warnings,
}

impl Programs {
    /// Loads and attaches what the plan needs. Nothing is relayed until [`start`](Self::start).
    pub fn load(
        request: &Request,
        plan: &TracePlan,
        targets: &Targets,
        first_cpu: u32,
    ) -> Result<Self> {
        let features = Features::of_kernel()?;
        let tables = Tables::new(request, plan, targets, &features)?;
        let config = &tables.config;
        let cpus = cpus::possible()?.last().map_or(1, |last| last + 1);
        let rereads = config.syscalls.iter().any(|call| call.has_strings != 0);
        let calls = if config.has_spans != 0 {
            OPEN_SPANS
        } else if rereads {
            OPEN_STRINGS
        } else {
            1
        };
        let log_level = if request.verbose { u8::MAX } else { 0 };
        let mut ebpf = EbpfLoader::new()
            .btf(None)
            .verifier_log_level(if request.verbose {
                VerifierLogLevel::default()
            } else {
                VerifierLogLevel::DISABLE
            })
            .override_global("CONFIG", config.bytes(), true)
            .override_global("AYA_LOG_LEVEL", &log_level, true)
            .map_max_entries("PLANS", tables.plans.len().max(1) as u32)
            .map_max_entries("STEPS", tables.steps.len().max(1) as u32)
            .map_max_entries("TOKENS", tables.tokens.len().max(1) as u32)
            .map_max_entries("COUNTERS", cpus * config.counters_per_cpu)
            .map_max_entries("RINGS", cpus)
            .map_max_entries("STAGES", cpus)
            .map_max_entries("CALLS", calls)
            .map_max_entries("TAIL_CALLS", probes::tail_call_room(plan))
            .load(OBJECT)
            .context("eBPF could not be loaded")?;

        fill(&ebpf, "PLANS", &tables.plans)?;
        fill(&ebpf, "STEPS", &tables.steps)?;
        fill(&ebpf, "TOKENS", &tables.tokens)?;
        fill(
            &ebpf,
            "CGROUPS",
            &targets.cgroups.iter().map(AsRawFd::as_raw_fd).collect::<Vec<_>>(),
        )?;
        let share = |name, len| {
            SharedMemory::map(map(&ebpf, name)?, len).with_context(|| format!("cannot map {name}"))
        };
        let counters = share("COUNTERS", 8 * (cpus * config.counters_per_cpu) as usize)?;
        let stages = share("STAGES", size_of::<Stage>() * cpus as usize)?;
        let (control, marks) =
            (share("CONTROL", size_of::<Control>())?, share("MARKS", PID_LIMIT as usize)?);
        let logger = request
            .verbose
            .then(|| EbpfLogger::init_with_logger(&mut ebpf, Logger(request.warnings.clone())))
            .transpose()?;
        let mut programs = Self {
            links: Vec::new(),
            ebpf,
            features,
            preemptible: false,
            misses: Misses::default(),
            control,
            counters: Counters::new(counters, cpus, config.counters_per_cpu),
            stages: Stages::new(stages, cpus),
            logger,
            warnings: request.warnings.clone(),
        };

        ensure!(
            bpf::run_once(programs.program("find_namespace")?)? == 1,
            "eBPF cannot find our pid namespace"
        );
        // New tasks are watched before the present ones are marked, so that none falls between.
        programs.attach_raw("new_task", "task_newtask")?;
        if kernel::may_preempt() {
            // A new thread has that program look.
            let _ = std::thread::Builder::new().spawn(|| ())?.join();
            let preemptible = &programs.control.words()[offset_of!(Control, preemptible) / 8];
            programs.preemptible = preemptible.load(Ordering::SeqCst) != 0;
        }
        programs.attach_spares("new_task", "task_newtask")?;
        let renamed = request.traces_command().then_some(("renamed", "task_rename"));
        let ended = (config.has_spans != 0).then_some(("task_exit", "sched_process_exit"));
        for (program, tracepoint) in renamed.into_iter().chain(ended) {
            programs.attach_raw(program, tracepoint)?;
            programs.attach_spares(program, tracepoint)?;
        }
        set_marks(&marks, request, targets);
        programs.attach_events(request, plan, first_cpu)?;
        programs.attach_probes(request, plan, targets, first_cpu)?;
        Ok(programs)
    }

    /// A program's descriptor. It is verified when it is first asked for.
    pub(super) fn program(&mut self, name: &str) -> Result<BorrowedFd<'_>> {
        let program =
            self.ebpf.program_mut(name).with_context(|| format!("no eBPF program {name}"))?;
        if program.fd().is_err() {
            let loaded = match program {
                Program::TracePoint(program) => program.load(),
                Program::RawTracePoint(program) => program.load(),
                Program::KProbe(program) => program.load(),
                Program::PerfEvent(program) => program.load(),
                _ => bail!("the eBPF program {name} is of an unexpected type"),
            };
            loaded.map_err(|error| match error {
                aya::programs::ProgramError::LoadError { io_error, verifier_log } => {
                    let log = verifier_log.to_string();
                    if !log.is_empty() {
                        self.warnings.info(log);
                    }
                    anyhow!(io_error).context(format!(
                        "the kernel refused the eBPF program {name} (-v shows why)"
                    ))
                }
                other => anyhow!(other),
            })?;
        }
        self.loaded(name)
    }

    fn loaded(&self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(self
            .ebpf
            .program(name)
            .with_context(|| format!("no eBPF program {name}"))?
            .fd()?
            .as_fd())
    }

    /// Has the programs on one CPU write through this event, whose ring has `size` bytes.
    pub fn set_ring(&self, cpu: u32, event: &PerfEvent, size: usize) -> Result<()> {
        self.stages.open(cpu, size);
        // It is enabled first, so that it is never in the map and unable to take a sample.
        event.enable()?;
        bpf::set_element(map(&self.ebpf, "RINGS")?, cpu, &event.as_fd().as_raw_fd())
            .context("cannot give eBPF a ring")
    }

    /// Drops the samples of a per-CPU event that belong to tasks that are not selected.
    pub fn gate(&self, event: &PerfEvent, name: &str) -> Result<()> {
        event
            .set_program(self.loaded("sample")?)
            .with_context(|| format!("cannot attach eBPF to {name}"))
    }

    fn set_running(&self, running: bool) {
        self.control.words()[offset_of!(Control, running) / 8]
            .store(running.into(), Ordering::SeqCst);
    }

    pub fn take_wakeup(&mut self) -> Result<Wakeup> {
        Ok(Wakeup::new(self.ebpf.take_map("WAKEUP").context("no eBPF map WAKEUP")?.try_into()?))
    }

    pub(super) fn arm_wakeup(&self) {
        self.control.words()[offset_of!(Control, wakeup_armed) / 8].store(1, Ordering::SeqCst);
    }

    pub(super) fn wakeup_is_armed(&self) -> bool {
        self.control.words()[offset_of!(Control, wakeup_armed) / 8].load(Ordering::SeqCst) != 0
    }

    pub fn start(&mut self) {
        self.misses.start(&self.counters);
        self.set_running(true);
    }

    pub fn stop(&self) {
        self.set_running(false);
    }

    pub fn flush_log(&mut self) {
        self.logger.iter_mut().for_each(EbpfLogger::flush);
    }
}

fn map<'a>(ebpf: &'a Ebpf, name: &str) -> Result<BorrowedFd<'a>> {
    match ebpf.map(name) {
        Some(Map::Array(data) | Map::PerfEventArray(data) | Map::CgroupArray(data)) => {
            Ok(data.fd().as_fd())
        }
        _ => bail!("no eBPF array {name}"),
    }
}

fn fill<T: Plain>(ebpf: &Ebpf, name: &str, values: &[T]) -> Result<()> {
    let map = map(ebpf, name)?;
    let set = |(index, value)| bpf::set_element(map, index, value);
    (0..)
        .zip(values)
        .try_for_each(set)
        .with_context(|| format!("cannot fill the eBPF array {name}"))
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
            None => {
                set(task.pid, if request.traces_command() { mark::ARMED } else { mark::PROCESS })
            }
        };
    }
    if request.selection.involving && !request.traces_command() {
        for (_, tid) in targets.threads() {
            set(tid, mark::MEMBER);
        }
    }
}

struct Logger(Warnings);

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.info(format!("ebpf: {}", record.args()));
    }

    fn flush(&self) {}
}
