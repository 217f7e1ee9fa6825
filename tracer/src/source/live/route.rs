//! Which engine serves each event.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, bail};
use rustix::process::{getegid, geteuid};

use super::request::Request;
use super::{events, groups};
use crate::event::EventSpec;
use crate::model::record::Engine;
use crate::model::record::attr::{flag, kind, sample};
use crate::model::tracepoint::{Arch, Format};
use crate::query::capture;
use crate::query::pair::Preset;

/// How an event's samples reach a ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// The kernel's own events: for each thread if ids are selected, else for each CPU.
    Native,
    /// The kernel's event on each CPU, with a program that drops the samples of other tasks.
    Gated,
    /// Copied by a program on the tracepoint.
    Tracepoint,
    /// Built by the programs on `sys_enter` and `sys_exit`; with no number, for every call.
    Syscall(Option<u16>),
    /// Built by a program on the probe.
    Probe,
    /// A part of `span:run-queue`, which programs on the scheduler's raw tracepoints make.
    Scheduler,
}

impl Route {
    pub fn engine(self) -> Engine {
        if self == Self::Native { Engine::Perf } else { Engine::Bpf }
    }

    pub fn is_relayed(self) -> bool {
        !matches!(self, Self::Native | Self::Gated)
    }
}

/// What the choice depends on, besides the request.
pub struct Resources<'a> {
    /// Why eBPF cannot be used, if it cannot.
    pub no_bpf: Option<&'a str>,
    /// How many descriptors one native event takes, and how many can be had.
    pub cost: u64,
    pub spare: u64,
}

/// One route for each event.
pub fn choose(
    request: &Request,
    specs: &[EventSpec],
    resources: &Resources<'_>,
) -> Result<Vec<Route>> {
    let selection = &request.selection;
    let only_bpf = if selection.involving {
        Some("--involving")
    } else if !selection.uids.is_empty() {
        Some("--uid")
    } else if selection.has_ids() && !selection.cgroups.is_empty() {
        Some("--cgroup together with ids")
    } else {
        None
    };
    let has_filter = selection.filter.is_some()
        || selection.min_duration.is_some()
        || selection.events.iter().any(|choice| choice.filter.is_some());
    let filters_tasks = selection.has_owner()
        || !selection.comms.is_empty()
        || selection.has_ids() && !request.traces_command();
    let fits = |count: usize| count as u64 * resources.cost <= resources.spare;
    let sampling_fits = fits(specs.iter().filter(|spec| !events::has_fields(spec)).count());
    // The kernel would detach per-task events at once.
    let changes_ids = request
        .command
        .as_ref()
        .is_some_and(|command| command.is_target && is_set_id(&command.words[0]));
    let needs_programs =
        request.summary.is_some() || !selection.pairs.is_empty() || selection.calls.is_some();
    let relay_pays = needs_programs
        || changes_ids
        || filters_tasks
        || has_filter
        || only_bpf.is_some()
        || !fits(specs.len());
    // eBPF reads strings whole and on any kernel, sees the calls that seccomp refuses, and no exec
    // detaches it.
    let syscalls_pay = selection.has_spans()
        || selection.paths
        || selection.has_ids()
        || specs.iter().filter_map(|spec| spec.format.as_deref()).any(capture::points_to_memory);

    let mut routes = Vec::new();
    for group in EventSpec::groups(specs) {
        let (name, has_probe) = (&group[0].name, group.iter().any(|spec| spec.probe.is_some()));
        let needed_for = if has_probe {
            Some("a probe")
        } else if group.iter().any(|spec| !spec.fetched.is_empty()) {
            Some("--fetch")
        } else {
            only_bpf.filter(|&flag| flag != "--involving" || group.iter().any(events::has_fields))
        };
        let by_bpf: Result<Vec<Route>, &str> = match (request.engine, resources.no_bpf) {
            (Some(Engine::Perf), _) => Err("--engine perf was given"),
            (_, Some(reason)) => Err(reason),
            _ => bpf_routes(group),
        };
        let wanted = |route: &Route| match route {
            Route::Gated => {
                changes_ids || !selection.comms.is_empty() || selection.has_ids() && !sampling_fits
            }
            Route::Syscall(_) => relay_pays || syscalls_pay,
            // The kernel refuses to sample this one, as each wake-up of a reader would fire it again.
            _ => relay_pays || name.starts_with("irq_vectors:irq_work_exit"),
        };
        let forced = request.engine == Some(Engine::Bpf);
        match (by_bpf, needed_for) {
            (Ok(found), _) if forced || needed_for.is_some() || found.iter().any(wanted) => {
                routes.extend(found)
            }
            (Err(reason), Some(need)) => {
                bail!("cannot trace {name}: {need} needs eBPF, and {reason}")
            }
            (Err(reason), None) if forced => {
                bail!("the bpf engine cannot trace {name}: {reason}; try --engine auto")
            }
            _ => routes.extend(group.iter().map(|_| Route::Native)),
        }
    }
    // The helpers that tell a task's user and cgroup know only the current task.
    let run_queue = selection.preset(Preset::RunQueue);
    if let Some(pair) = run_queue.filter(|_| !selection.has_owner()) {
        let is_side = |at: &usize| pair.sides().any(|side| *side == specs[*at].name);
        let sides: Vec<usize> = (0..specs.len()).filter(is_side).collect();
        if sides.iter().all(|&at| routes[at] == Route::Tracepoint)
            && !groups::kernel_adds_chains(request)
        {
            sides.into_iter().for_each(|at| routes[at] = Route::Scheduler);
        }
    }
    Ok(routes)
}

/// Whether a program is set-uid or set-gid to someone other than us.
fn is_set_id(program: &OsStr) -> bool {
    let search = std::env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    let folders = search.map_or(vec![PathBuf::new()], |it| std::env::split_paths(&it).collect());
    let mut files = folders.iter().filter_map(|folder| folder.join(program).metadata().ok());
    files.find(|file| file.is_file() && file.mode() & 0o111 != 0).is_some_and(|file| {
        file.mode() & libc::S_ISUID != 0 && file.uid() != geteuid().as_raw()
            || file.mode() & libc::S_ISGID != 0 && file.gid() != getegid().as_raw()
    })
}

fn bpf_routes(group: &[EventSpec]) -> Result<Vec<Route>, &'static str> {
    if !group.iter().any(events::has_fields) {
        return Ok(vec![Route::Gated; group.len()]);
    }
    let route = |spec: &EventSpec| {
        let attr = &spec.attr;
        if !events::has_fields(spec) || attr.samples(sample::READ) {
            return Err("eBPF cannot relay an event that is tied to counters");
        }
        if attr.has(flag::FREQ) || attr.sample_period != 1 {
            return Err("eBPF relays every event, so it takes no period or frequency");
        }
        if spec.cpus.is_some() && attr.kind == kind::TRACEPOINT {
            return Err("eBPF cannot give one event its own CPUs");
        }
        let Some(format) = spec.format.as_deref() else { return Ok(Route::Probe) };
        let route = syscall_route(format).unwrap_or(Route::Tracepoint);
        if attr.has(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER) && format.system != "syscalls" {
            return Err("eBPF cannot apply the modifiers u and k to a tracepoint");
        }
        let is_probe = format.fields.iter().any(|field| field.name.starts_with("__probe_"));
        if is_probe || format.system == "ftrace" {
            return Err("eBPF cannot relay this kind of event");
        }
        Ok(route)
    };
    group.iter().map(route).collect()
}

/// `None` also for a system call whose number we do not know, which is relayed as a tracepoint.
fn syscall_route(format: &Format) -> Option<Route> {
    if format.system == "raw_syscalls" {
        return Some(Route::Syscall(None));
    }
    let number = Arch::host()?.syscall_number(format.syscall()?)?;
    Some(Route::Syscall(Some(number.try_into().ok()?)))
}
