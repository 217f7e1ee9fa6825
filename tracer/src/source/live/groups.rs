//! Which perf events a plan needs, and for whom.

use std::fs;
use std::sync::LazyLock;

use super::events;
use super::native::{Group, Reach};
use super::plan::TracePlan;
use super::request::Request;
use super::rings::RingKind;
use super::route::Route;
use crate::event::EventSpec;
use crate::model::record::attr::{flag, kind, sample, software};
use crate::model::record::{Attr, CallGraph, Engine};
use crate::query::EventRule;
use crate::sys::kernel;
use crate::sys::perf_event::{PerfEvent, Scope};

/// The event through which eBPF writes to a ring. The programs supply time and ids themselves,
/// which is far cheaper than having the kernel add them.
pub fn relay_attr(request: &Request) -> Attr {
    let mut attr = Attr {
        kind: kind::SOFTWARE,
        config: software::BPF_OUTPUT,
        sample_period: 1,
        sample_type: sample::RAW,
        flags: flag::DISABLED | flag::USE_CLOCKID,
        clockid: libc::CLOCK_MONOTONIC,
        ..Attr::default()
    };
    events::add_call_graph(&mut attr, request.call_graph.filter(|_| kernel_adds_chains(request)));
    attr
}

/// The most frames of a call chain, if eBPF is to put those in its records.
pub fn frames_for_ebpf(request: &Request) -> Option<u16> {
    static LIMIT: LazyLock<Option<u8>> = LazyLock::new(|| {
        fs::read_to_string("/proc/sys/kernel/perf_event_max_stack").ok()?.trim().parse().ok()
    });
    LIMIT.filter(|_| request.call_graph == Some(CallGraph::Fp)).map(u16::from)
}

/// It adds them to what is written to a ring, so each record must then go alone, and at once.
pub fn kernel_adds_chains(request: &Request) -> bool {
    request.call_graph.is_some() && frames_for_ebpf(request).is_none()
}

/// `per_task_fits` says whether there are descriptors for one more event for each thread.
pub fn of_plan(
    request: &Request,
    plan: &TracePlan,
    first_cpu: u32,
    per_task_fits: bool,
) -> Vec<Group> {
    let selection = &request.selection;
    let native_reach = match selection {
        _ if selection.has_ids() => Reach::Threads,
        _ if !selection.cgroups.is_empty() => Reach::Cgroups,
        _ => Reach::Cpus,
    };
    let mut groups = Vec::new();
    for members in plan.events.chunk_by(|_, next| next.spec.is_member()) {
        if members[0].route.is_relayed()
            || members.iter().all(|member| member.rule == EventRule::Drop)
        {
            continue;
        }
        let any_cpu = members.iter().any(|member| member.is_half);
        groups.push(Group {
            members: members
                .iter()
                .map(|member| (member.event.index, member.spec.clone()))
                .collect(),
            reach: match members[0].route {
                Route::Gated => Reach::GatedCpus,
                _ if members[0].any_task => Reach::EveryTask,
                _ => native_reach,
            },
            ring: RingKind::Native,
            cpus: if any_cpu { Vec::new() } else { selection.cpus.clone() },
        });
    }

    let side_band = plan.side_band();
    let mut add = |name: &str, attr, reach, ring, cpus: &[u32]| {
        let spec = EventSpec { name: name.into(), attr, ..EventSpec::default() };
        groups.push(Group {
            members: vec![(side_band.index, spec)],
            reach,
            ring,
            cpus: cpus.to_vec(),
        });
    };
    if plan.wanted().any(|planned| planned.route.is_relayed()) {
        let cpus = if plan.has_halves() { &[] } else { selection.cpus.as_slice() };
        add("eBPF's output", relay_attr(request), Reach::Cpus, RingKind::Relay, cpus);
    }

    // One event for each CPU sees every rename and fork, with no race and few descriptors, and no
    // exec detaches it. A user without privilege cannot have it, and a command under the perf
    // engine has no use for it.
    let sees_cpus =
        || PerfEvent::open(&kernel::dummy_event(), Scope::All, Some(first_cpu), None).is_ok();
    let own_events =
        request.traces_command() && request.engine == Some(Engine::Perf) && !selection.involving
            || selection.has_ids() && !sees_cpus();
    let mut tasks = side_band.attr.clone();
    tasks.set(flag::CONTEXT_SWITCH, false);
    // Only maps tell a task that was detached from one that died.
    tasks.set(flag::MMAP, true);
    add(
        "task records",
        tasks,
        if own_events { Reach::Processes } else { Reach::Cpus },
        RingKind::SideBand,
        &[],
    );
    if request.switch_events {
        let mut switches = side_band.attr.clone();
        switches.flags = events::common_attr(&[]).flags | flag::CONTEXT_SWITCH;
        switches.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
        let reach = if selection.has_ids() && per_task_fits { Reach::Threads } else { Reach::Cpus };
        add("switch records", switches, reach, RingKind::SideBand, &selection.cpus);
    }
    groups
}
