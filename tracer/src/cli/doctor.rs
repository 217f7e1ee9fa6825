//! `ptrace-live doctor`: tries each thing that tracing needs, on the tracer's own process.

use std::fs;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit};
use serde_json::json;

use crate::count::counters::{Counters, Subject};
use crate::event::Catalog;
use crate::event::privilege::{self, KERNEL_FORBIDDEN};
use crate::model::record::attr::read;
use crate::model::record::{CallGraph, Engine};
use crate::query::parse::DEFAULT_STACK_BYTES;
use crate::query::{EventChoice, Selection};
use crate::sink::print::Style;
use crate::source::live::{Request, Session, abilities, has_uprobe_multi};
use crate::sys::{cpus, kernel, procs};
use crate::text::units::show_size;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// JSON lines, or a table
    #[arg(long, value_enum, default_value_t)]
    format: Style,
}

/// Says how something is, or fails with the cause and the remedy.
type Check = fn() -> Result<String>;

const CHECKS: [(&str, Check); 22] = [
    ("kernel", || Ok(format!("Linux {} on {}", kernel::release(), std::env::consts::ARCH))),
    ("cpus", online_cpus),
    ("pid_namespace", pid_namespace),
    ("perf_events", || {
        open("cpu-clock", Engine::Perf).map(|_| with_limits("software events can be sampled"))
    }),
    ("call_chains", call_chains),
    ("counters", counters),
    ("tracefs", tracefs),
    ("perf_engine", || {
        open("sched:sched_process_exit", Engine::Perf)
            .map(|_| "tracepoints work without eBPF".into())
    }),
    ("bpf_engine", || {
        open("sched:sched_process_exit", Engine::Bpf).map(|_| "eBPF loads and attaches".into())
    }),
    ("bpf_sums", || {
        tried(
            abilities().atomics,
            "summaries are added up in the kernel",
            "summaries go through the rings, which costs more: eBPF has atomic operations from Linux 5.12, and on arm64 from 5.18",
        )
    }),
    ("bpf_sweeps", || {
        tried(
            abilities().for_each,
            "spans that never end make room for others",
            "spans that never end keep their room, and later ones may be lost: that needs Linux 5.13",
        )
    }),
    ("bpf_globs", || {
        tried(
            abilities().pointer_arguments,
            "the kernel checks globs and string keys once",
            "a filter with many globs may be too large for the verifier: it checks each anew before Linux 5.12",
        )
    }),
    ("blocked_stacks", || {
        tried(
            abilities().task_registers,
            "threads that are already blocked have whole call chains",
            "threads that are already blocked have shorter call chains: whole ones need Linux 5.15",
        )
    }),
    ("uprobe_multi", || {
        tried(
            has_uprobe_multi(),
            "many uprobes attach and detach at once",
            "uprobes take up to a tenth of a second each to remove: removing them at once needs Linux 6.10",
        )
    }),
    ("lost_counts", || {
        let has = kernel::supports(0, read::LOST);
        has.then(|| "the kernel counts each event's lost samples".into()).context(
            "the perf engine counts its loss by CPU, and not by event: that needs Linux 6.0",
        )
    }),
    ("hardware_pmu", || open("cycles", Engine::Perf).map(|_| with_limits("cycles can be sampled"))),
    ("kprobes", || probes("kprobe", "CONFIG_KPROBE_EVENTS")),
    ("uprobes", || probes("uprobe", "CONFIG_UPROBE_EVENTS")),
    ("cgroup_v2", cgroups),
    ("kernel_symbols", kernel_symbols),
    ("locked_memory", locked_memory),
    ("open_files", open_files),
];

/// What needs no tracepoint, with the check that shows it to work.
const EXAMPLES: [(&str, &str); 2] = [
    ("call_chains", "ptrace-live -e cpu-clock -F 99 -g -- COMMAND"),
    ("counters", "ptrace-live stat --format text -- COMMAND"),
];

/// Exits with 1 if no engine can trace a tracepoint.
pub fn run(args: DoctorArgs) -> Result<u8> {
    let mut working = Vec::new();
    for (name, check) in CHECKS {
        let outcome = check();
        let ok = outcome.is_ok();
        working.extend(ok.then_some(name));
        let message = outcome.unwrap_or_else(|error| format!("{error:#}"));
        let line = match args.format {
            Style::Json => json!({"type": "check", "time": kernel::now(), "name": name, "ok": ok, "message": message}).to_string(),
            Style::Text => format!("{:<4}{name:<16}{message}", if ok { "ok" } else { "NO" }),
        };
        writeln!(std::io::stdout(), "{line}")?;
    }
    let examples = EXAMPLES.iter().filter(|(check, _)| working.contains(check));
    let examples: String = examples.map(|(_, command)| format!("\n  {command}")).collect();
    ensure!(
        working.iter().any(|name| name.ends_with("_engine")),
        "neither engine can trace tracepoints here; the checks above say what to mend{}{examples}",
        if examples.is_empty() { "" } else { ". These do work:" }
    );
    Ok(0)
}

fn own_process() -> Selection {
    Selection { pids: vec![std::process::id()], ..Selection::default() }
}

fn request(event: &str, engine: Engine) -> Request {
    let events = vec![EventChoice { patterns: vec![event.into()], ..EventChoice::default() }];
    Request {
        selection: Selection { events, ..own_process() },
        engine: Some(engine),
        duration: Some(Duration::ZERO),
        ..Request::default()
    }
}

/// Opens an event on this process, and never enables it.
fn open(event: &str, engine: Engine) -> Result<Session> {
    Session::open(request(event, engine))
}

fn with_limits(works: &str) -> String {
    match privilege::kernel_is_forbidden() {
        true => format!("{works}, for your own processes in user space; {KERNEL_FORBIDDEN}"),
        false => works.into(),
    }
}

/// Something that eBPF can do without.
fn tried(has: bool, works: &str, lacks: &str) -> Result<String> {
    static ENGINE: LazyLock<bool> =
        LazyLock::new(|| open("sched:sched_process_exit", Engine::Bpf).is_ok());
    ensure!(*ENGINE, "it needs the bpf engine");
    ensure!(has, "{lacks}");
    Ok(works.into())
}

fn call_chains() -> Result<String> {
    for kind in [CallGraph::Fp, CallGraph::Dwarf { stack: DEFAULT_STACK_BYTES }] {
        Session::open(Request { call_graph: Some(kind), ..request("cpu-clock", Engine::Perf) })?;
    }
    Ok(with_limits("-g and --call-graph dwarf work"))
}

fn counters() -> Result<String> {
    let mut specs = Catalog::new().parse_counters("task-clock")?;
    privilege::confine_to_user_space(&mut specs);
    let counters = Counters::open(&specs, Subject::of(&own_process(), false)?)?;
    ensure!(counters.open_events() > 0, "this machine cannot count task-clock");
    Ok(with_limits("`stat` works"))
}

fn online_cpus() -> Result<String> {
    let (online, present) = (cpus::online()?, cpus::present()?);
    let offline: Vec<String> =
        present.iter().filter(|cpu| !online.contains(cpu)).map(u32::to_string).collect();
    Ok(match offline.is_empty() {
        true => format!("{} online", online.len()),
        false => format!(
            "{} online; offline, and traced once they return: {}",
            online.len(),
            offline.join(",")
        ),
    })
}

fn pid_namespace() -> Result<String> {
    procs::check_proc()?;
    Ok(match procs::in_nested_pid_namespace() {
        true => {
            "nested: ids are this namespace's, but those inside `fields` are the kernel's".into()
        }
        false => "the kernel's own".into(),
    })
}

fn tracefs() -> Result<String> {
    let catalog = Catalog::new();
    let place =
        catalog.tracefs()?.mount_point().map(|path| format!("mounted at {}", path.display()));
    Ok(place.unwrap_or_else(|| "not mounted, so ptrace-live mounts it privately".into()))
}

fn probes(pmu: &str, option: &str) -> Result<String> {
    let exists = fs::exists(format!("/sys/bus/event_source/devices/{pmu}"))?;
    ensure!(exists, "this kernel has no {pmu}s; they need one that is built with {option}");
    Ok("the kernel has them; they need the bpf engine and CAP_SYS_ADMIN".into())
}

fn cgroups() -> Result<String> {
    Ok(format!("mounted at {}", crate::tracee::cgroup_mount()?.display()))
}

fn kernel_symbols() -> Result<String> {
    use std::io::BufRead;
    let file = fs::File::open("/proc/kallsyms")
        .context("cannot read /proc/kallsyms; give --vmlinux instead")?;
    let mut lines = std::io::BufReader::new(file).lines().map_while(Result::ok);
    let function = lines.find(|line| line.contains(" T ")).unwrap_or_default();
    ensure!(
        !function.trim_start_matches('0').starts_with(' '),
        "/proc/kallsyms hides its addresses; add CAP_SYSLOG, and keep the sysctl kernel.kptr_restrict under 2"
    );
    Ok("/proc/kallsyms has addresses".into())
}

fn locked_memory() -> Result<String> {
    let session = open("cpu-clock", Engine::Perf)?;
    let size = show_size(session.ring_size);
    ensure!(
        !session.rings_shrank,
        "rings can be only {size} for each CPU; raise `ulimit -l` or the sysctl \
         kernel.perf_event_mlock_kb, or add CAP_IPC_LOCK"
    );
    Ok(format!("rings of {size} for each CPU"))
}

fn open_files() -> Result<String> {
    let limit = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
    let threads = limit / cpus::present()?.len().max(1) as u64;
    Ok(format!("at most {limit}: the perf engine can give one event to about {threads} threads"))
}
