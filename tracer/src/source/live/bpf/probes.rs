//! Attaching to uprobes, many at once where the kernel can, and to the kernel's functions.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::abi::cookie;
use super::abilities::{abilities, attach_to_event};
use super::attach::{Attacher, disabled};
use super::features::has_uprobe_multi;
use super::probe_links::{Batch, open};
use crate::binary::returns::{Returns, Site, hazard};
use crate::event::{EventSpec, Probe, ProbePoint};
use crate::query::capture::{CapturePlan, Hook, ProbePlace};
use crate::source::live::plan::{Planned, TracePlan};
use crate::source::live::request::Request;
use crate::source::live::{open_error, uretprobes};
use crate::sys::bpf::{self, ProgramType, Uprobe};
use crate::sys::procs;
use crate::tracee::Targets;

/// How many calls can be in the functions that their tail calls led to, at once.
const OPEN_TAIL_CALLS: u32 = 32768;

fn probes(plan: &TracePlan) -> impl Iterator<Item = &Probe> {
    plan.specs().filter_map(|spec| spec.probe.as_ref())
}

fn return_sites(point: &ProbePoint) -> Option<&[(u64, Site)]> {
    if let Some(Returns::At(sites)) = &point.returns { Some(sites) } else { None }
}

/// The size of the `TAIL_CALLS` map.
pub(super) fn tail_call_room(plan: &TracePlan) -> u32 {
    let mut sites = probes(plan).flat_map(|probe| &probe.points).filter_map(return_sites).flatten();
    if sites.any(|(_, site)| site.opens) { OPEN_TAIL_CALLS } else { 1 }
}

/// At most how many links the probes take.
pub fn probe_links(plan: &TracePlan, targets: &Targets) -> usize {
    let (processes, mut shared) = (targets.processes().len().max(1), 0);
    let links = |spec: &EventSpec| {
        let Some(probe) = &spec.probe else { return 0 };
        if probe.path().is_some() && spec.fetched.is_empty() && has_uprobe_multi() {
            shared = 4 * processes;
            return 0;
        }
        let each =
            probe.points.iter().map(|point| return_sites(point).map_or(processes, <[_]>::len));
        each.sum::<usize>() * if spec.fetched.is_empty() { 1 } else { 2 }
    };
    // Without cookies, each has a program of its own.
    plan.specs().map(links).sum::<usize>() * if abilities().cookies { 1 } else { 2 } + shared
}

fn roles(site: &Site) -> u64 {
    let bits = [
        (site.returns, cookie::RETURNS),
        (site.opens, cookie::OPENS),
        (site.arrives, cookie::ARRIVES),
        (site.passes, cookie::PASSES),
        (site.closes, cookie::CLOSES),
    ];
    bits.into_iter().filter_map(|(has, bit)| has.then_some(bit)).sum()
}

/// A uprobe is put only in the target's own memory, if that is all that it must see. The kernel finds
/// that memory through the first thread, and without uprobe_multi it gives up when that thread ends.
fn only_process(request: &Request, targets: &Targets, path: &Path) -> Option<u32> {
    let [pid] = targets.processes()[..] else { return None };
    let may_end = || !has_uprobe_multi() && hazard::may_end_first_thread(pid, path);
    (!request.selection.follow && procs::is_running(pid, pid) && !may_end()).then_some(pid)
}

/// What is known of each hook of a probe.
#[derive(Clone, Copy)]
struct Hooked<'a> {
    planned: &'a Planned,
    spec: &'a EventSpec,
    probe: &'a Probe,
    plan: &'a CapturePlan,
}

impl Attacher<'_> {
    pub fn attach_probes(
        &mut self,
        request: &Request,
        trace: &TracePlan,
        targets: &Targets,
    ) -> Result<()> {
        let hooks = trace.wanted().flat_map(|planned| {
            let each = planned.specs().zip(&planned.captures);
            each.filter_map(move |(spec, plan)| {
                Some(Hooked { planned, spec, probe: spec.probe.as_ref()?, plan })
            })
        });
        // The newest probe of an instruction runs first, and a function may start with its return.
        let mut hooks: Vec<Hooked<'_>> = hooks.collect();
        hooks.sort_by_key(|it| !it.probe.on_return);
        let hidden: Vec<&Probe> =
            probes(trace).filter(|it| it.hidden_returns().is_some()).collect();
        let (mut batches, mut known) = (Vec::new(), None);
        for hooked in hooks {
            let Some(path) = hooked.probe.path() else {
                self.attach_in_kernel(hooked, request)?;
                continue;
            };
            let processes: Vec<(Option<u32>, bool)> =
                if uretprobes::is_confined(request, &hidden, hooked.probe) {
                    targets.processes().into_iter().map(|pid| (Some(pid), true)).collect()
                } else {
                    known.take_if(|(known, _)| *known != path);
                    let (_, only) =
                        *known.get_or_insert_with(|| (path, only_process(request, targets, path)));
                    vec![(only.filter(|_| !hooked.planned.any_task), false)]
                };
            for (process, is_confined) in processes {
                ensure!(
                    process.is_none_or(|pid| !is_confined || procs::is_running(pid, pid)),
                    "{} needs the kernel's return probe, which cannot be put in a process whose first thread has ended",
                    hooked.spec.name
                );
                self.gather(hooked, (process, is_confined), &mut batches)?;
            }
        }
        batches.sort_by_key(|batch: &Batch| batch.rank);
        self.links.attach_batches(batches, self.cpu, request)
    }

    /// Adds the instructions of each point to the batches that share its programs.
    fn gather(
        &mut self,
        hooked: Hooked<'_>,
        (process, is_confined): (Option<u32>, bool),
        batches: &mut Vec<Batch>,
    ) -> Result<()> {
        let Hooked { planned, spec, probe, plan } = hooked;
        // Older kernels run every process's return probe in each of them.
        let only =
            process.filter(|_| is_confined).map_or(0, |pid| u64::from(pid) << cookie::PID_SHIFT);
        let cookie = u64::from(planned.tag()) | only;
        for (index, point) in probe.points.iter().enumerate() {
            let (plan, is_multi) = (plan.at_point(index, point), has_uprobe_multi());
            let (uprobes, config) = match return_sites(point) {
                Some(sites) => (
                    Vec::from_iter(sites.iter().map(|(offset, site)| Uprobe {
                        offset: *offset,
                        semaphore: 0,
                        cookie: cookie | roles(site),
                    })),
                    0,
                ),
                None => (
                    vec![Uprobe { offset: point.offset, semaphore: point.semaphore, cookie }],
                    spec.attr.config,
                ),
            };
            let faults =
                self.generation.features.uprobes_sleep && self.generation.fault_in(&plan).is_some();
            let kinds = [false, true].into_iter().filter(|&sleeps| faults || !sleeps);
            let parts = uprobes.chunks(if abilities().cookies { uprobes.len().max(1) } else { 1 });
            for (uprobes, sleeps) in parts.flat_map(|part| kinds.clone().map(move |it| (part, it)))
            {
                let kind = ProgramType::Probe { is_multi, sleeps };
                let program = self.program(&plan, kind, spec, uprobes[0].cookie)?;
                let rank = 2 * u8::from(!probe.on_return) + u8::from(sleeps);
                let attr = disabled(spec.attr.kind, config);
                let is_like = |it: &&mut Batch| {
                    (it.program, &it.attr, it.process, it.is_confined, it.rank)
                        == (program, &attr, process, is_confined, rank)
                        && it.spec.probe.as_ref().is_some_and(|it| it.site == probe.site)
                };
                match batches.iter_mut().find(is_like) {
                    Some(batch) => batch.uprobes.extend(uprobes),
                    None => batches.push(Batch {
                        spec: spec.clone(),
                        attr,
                        program,
                        rank,
                        process,
                        is_confined,
                        uprobes: uprobes.into(),
                    }),
                }
            }
        }
        Ok(())
    }

    /// By fentry or fexit if the kernel takes that. Their call chains would start with eBPF's own frames.
    fn attach_in_kernel(&mut self, hooked: Hooked<'_>, request: &Request) -> Result<()> {
        let Hooked { planned, spec, probe, plan } = hooked;
        let tag = planned.tag().into();
        let known = self
            .generation
            .features
            .trampolines
            .get(&probe.function)
            .filter(|_| request.call_graph.is_none());
        // Unlike a kprobe, it can be preempted, and is then skipped. A kretprobe misses far more.
        let known = known.filter(|_| probe.on_return || self.generation.uses_raw_tracepoints);
        if let (Some(&(function, sizes)), [point]) = (known, &probe.points[..]) {
            let (mut plan, is_exit) = (plan.at_point(0, point), probe.on_return);
            if let Hook::Probe { place, .. } = &mut plan.hook {
                *place = ProbePlace::Trampoline { sizes, is_exit };
            }
            if let Ok(program) =
                self.program(&plan, ProgramType::Trampoline { function, is_exit }, spec, tag)
                && let Ok(link) =
                    bpf::attach_trampoline(self.links.misses.relay(program), is_exit, tag)
            {
                self.links.add_trampoline(link);
                return Ok(());
            }
        }
        for (index, point) in probe.points.iter().enumerate() {
            let event = open(
                probe,
                (point.offset, 0),
                &disabled(spec.attr.kind, spec.attr.config),
                None,
                self.cpu,
            );
            let event = event.map_err(|error| open_error(spec, error))?;
            let kind = ProgramType::Probe { is_multi: false, sleeps: false };
            let program = self.program(&plan.at_point(index, point), kind, spec, tag)?;
            let link = attach_to_event(self.links.misses.relay(program), &event, tag);
            self.links.add_kprobe(
                link.with_context(|| format!("eBPF cannot attach to {}", spec.name))?,
                probe.on_return,
            );
        }
        Ok(())
    }
}
