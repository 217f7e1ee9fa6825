//! Why `perf_event_open` failed, and what to do about it.

use std::io;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::{Catalog, EventSpec, ProbeSite};
use crate::model::record::attr::{flag, kind};
use crate::sys::kernel::sysctl;

/// Whether the error says that this machine cannot count the event, whoever asks.
pub fn is_unsupported(error: &io::Error) -> bool {
    use libc::{EINVAL, ENODEV, ENOENT, ENXIO, EOPNOTSUPP};
    matches!(error.raw_os_error(), Some(ENOENT | ENODEV | ENXIO | EOPNOTSUPP | EINVAL))
}

fn not_permitted(spec: &EventSpec) -> String {
    let needed = CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN;
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective & needed);
    if spec.probe.is_some() && !held.contains(CapabilitySet::SYS_ADMIN) {
        return "not permitted; probes need root or CAP_SYS_ADMIN".into();
    }
    if !held.is_empty() {
        return "not permitted, in spite of CAP_PERFMON or CAP_SYS_ADMIN; the kernel keeps this \
                event from perf, or a user namespace, seccomp, lockdown or a security module \
                forbids it (in a container, allow perf_event_open)"
            .into();
    }
    let level = sysctl("perf_event_paranoid").map_or("unknown".into(), |level| level.to_string());
    format!(
        "not permitted; run as root or with CAP_PERFMON, or lower the sysctl \
         kernel.perf_event_paranoid, now {level} (2 allows your own processes with the modifier \
         :u, 1 their kernel side too, 0 whole CPUs, -1 tracepoint data)"
    )
}

fn unsupported(spec: &EventSpec, errno: i32) -> String {
    let attr = &spec.attr;
    let on_cores = matches!(attr.kind, kind::HARDWARE | kind::HW_CACHE | kind::RAW);
    let has_cores = || Catalog::new().pmus().is_ok_and(|pmus| pmus.iter().any(|pmu| pmu.is_core));
    let fastest = sysctl("perf_event_max_sample_rate").unwrap_or(i64::MAX) as u64;
    let modes = flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
    let cause = match spec.probe.as_ref().map(|probe| &probe.site) {
        Some(ProbeSite::Kernel) => {
            "the kernel has no such function, or does not let it be probed; /proc/kallsyms lists \
             its functions"
        }
        Some(_) => "the kernel cannot probe that instruction, or files on that file system",
        None if on_cores && !has_cores() => {
            "this machine has no hardware PMU, as is usual in a virtual machine; use a software \
             event such as cpu-clock, or have the hypervisor expose the PMU"
        }
        None if attr.has(flag::FREQ) && attr.sample_period > fastest => {
            return format!(
                "the frequency is above {fastest} Hz; lower it, or raise the sysctl \
                 kernel.perf_event_max_sample_rate"
            );
        }
        None if errno == libc::ENODEV => "the CPU is offline, or its PMU lacks this event",
        None if errno == libc::ENOENT => {
            "this machine does not support it; `ptrace-live list` shows what it does"
        }
        None if attr.kind == kind::BREAKPOINT => {
            "the CPU cannot watch that; the length must be 1, 2, 4 or 8 and divide the address, \
             and x86 cannot watch reads alone"
        }
        None if attr.has(flag::PRECISE_IP_MASK) => {
            "its PMU is not that precise; give fewer 'p' modifiers, or 'P' for the best there is"
        }
        None if spec.pmu.is_some() && attr.sample_period != 0 => {
            "its PMU cannot take samples of it; count it with `ptrace-live stat`"
        }
        None if spec.pmu.is_some() && attr.has(modes) => {
            "its PMU cannot tell user from kernel; drop the modifiers u, k and h"
        }
        None if spec.is_member() => {
            "it does not fit in its group; split the group, or add the modifier :W"
        }
        None if spec.cpus.is_some() => {
            "its PMU refuses it; some PMUs count only whole CPUs (-a), not tasks"
        }
        None => "this machine does not support it, or not with these terms and modifiers",
    };
    cause.into()
}

/// One line that names the event, the cause and the remedy. `spec.attr` should be the attr that
/// was refused.
pub fn explain_open_error(spec: &EventSpec, error: &io::Error) -> String {
    format!("cannot open {}: {}", spec.name, refusal_cause(spec, error))
}

/// The same, as an error that keeps the errno.
pub fn open_error(spec: &EventSpec, error: io::Error) -> anyhow::Error {
    let explanation = explain_open_error(spec, &error);
    anyhow::Error::new(error).context(explanation)
}

/// As [`explain_open_error`], without the event's name.
pub fn refusal_cause(spec: &EventSpec, error: &io::Error) -> String {
    match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => not_permitted(spec),
        errno if is_unsupported(error) => unsupported(spec, errno),
        libc::EMFILE => {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            format!(
                "the limit of {limit} open descriptors is reached; raise it with `ulimit -n`, or \
                 select fewer events, CPUs or threads"
            )
        }
        libc::ENFILE => "the machine is out of descriptors; raise the sysctl fs.file-max".into(),
        libc::ESRCH => "no such process or thread".into(),
        libc::EBUSY => "another program has the PMU to itself; try again when it ends".into(),
        libc::ENOSPC if spec.attr.kind == kind::BREAKPOINT => {
            "the CPU's breakpoint registers are all in use; watch fewer addresses".into()
        }
        libc::EOVERFLOW => {
            "the call chain is too deep; raise the sysctl kernel.perf_event_max_stack".into()
        }
        libc::E2BIG => "this kernel is too old for its terms, or its group is too large".into(),
        libc::ENOSYS => "there is no perf_event_open here; the kernel lacks CONFIG_PERF_EVENTS, \
                         or a sandbox hides the call"
            .into(),
        _ => format!("perf_event_open: {error}"),
    }
}
