//! `ptrace-live doctor`: tries each thing that tracing needs, on the tracer's own process.

use std::fs;
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit};
use serde_json::json;

use crate::event::Catalog;
use crate::live::{Request, Session};
use crate::output::Style;
use crate::record::Engine;
use crate::select::{EventChoice, Selection};
use crate::sys::{cpus, kernel, procs};
use crate::units::show_size;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// JSON lines, or a table
    #[arg(long, value_enum, default_value_t)]
    format: Style,
}

/// Says how something is, or fails with the cause and the remedy.
type Check = fn() -> Result<String>;

const CHECKS: [(&str, Check); 14] = [
    ("kernel", || Ok(format!("Linux {} on {}", kernel::release(), std::env::consts::ARCH))),
    ("cpus", online_cpus),
    ("pid_namespace", pid_namespace),
    ("perf_events", || {
        open("cpu-clock", Engine::Perf).map(|_| "software events can be sampled".into())
    }),
    ("tracefs", tracefs),
    ("perf_engine", || {
        open("sched:sched_process_exit", Engine::Perf)
            .map(|_| "tracepoints work without eBPF".into())
    }),
    ("bpf_engine", || {
        open("sched:sched_process_exit", Engine::Bpf).map(|_| "eBPF loads and attaches".into())
    }),
    ("hardware_pmu", || open("cycles", Engine::Perf).map(|_| "cycles can be sampled".into())),
    ("kprobes", || probes("kprobe", "CONFIG_KPROBE_EVENTS")),
    ("uprobes", || probes("uprobe", "CONFIG_UPROBE_EVENTS")),
    ("cgroup_v2", cgroups),
    ("kernel_symbols", kernel_symbols),
    ("locked_memory", locked_memory),
    ("open_files", open_files),
];

/// Exits with 1 if no engine can trace a tracepoint.
pub fn run(args: DoctorArgs) -> Result<u8> {
    let mut can_trace = false;
    for (name, check) in CHECKS {
        let outcome = check();
        let ok = outcome.is_ok();
        can_trace |= ok && name.ends_with("_engine");
        let message = outcome.unwrap_or_else(|error| format!("{error:#}"));
        let line = match args.format {
            Style::Json => json!({"type": "check", "time": kernel::now(), "name": name, "ok": ok, "message": message}).to_string(),
            Style::Text => format!("{:<4}{name:<16}{message}", if ok { "ok" } else { "NO" }),
        };
        writeln!(std::io::stdout(), "{line}")?;
    }
    ensure!(can_trace, "neither engine can trace here; the checks above say what to mend");
    Ok(0)
}

/// Opens an event on this process, and never enables it.
fn open(event: &str, engine: Engine) -> Result<Session> {
    let events = vec![EventChoice { patterns: vec![event.into()], filter: None }];
    let selection = Selection { pids: vec![std::process::id()], events, ..Selection::default() };
    Session::open(Request {
        selection,
        engine: Some(engine),
        duration: Some(Duration::ZERO),
        ..Request::default()
    })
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
    Ok(format!("mounted at {}", crate::live::cgroup_mount()?.display()))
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
