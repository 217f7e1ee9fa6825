//! Attaching to kprobes and uprobes.

use std::io;

use anyhow::Result;

use super::abi::cookie;
use super::attach::{Attacher, disabled};
use crate::binary::returns::{Returns, Site};
use crate::event::{Probe, ProbeSite};
use crate::model::record::Attr;
use crate::source::live::plan::TracePlan;
use crate::source::live::request::Request;
use crate::source::live::uretprobes;
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::tracee::Targets;

/// How many calls can be in the functions that their tail calls led to, at once.
const OPEN_TAIL_CALLS: u32 = 32768;

fn probes(plan: &TracePlan) -> impl Iterator<Item = &Probe> {
    plan.specs().filter_map(|spec| spec.probe.as_ref())
}

fn return_sites(probe: &Probe) -> Option<&[(u64, Site)]> {
    match &probe.returns {
        Some(Returns::At(sites)) => Some(sites),
        _ => None,
    }
}

/// The size of the `TAIL_CALLS` map.
pub(super) fn tail_call_room(plan: &TracePlan) -> u32 {
    let mut sites = probes(plan).filter_map(return_sites).flatten();
    if sites.any(|(_, site)| site.opens) { OPEN_TAIL_CALLS } else { 1 }
}

/// At most how many links the probes take.
pub fn probe_links(plan: &TracePlan, targets: &Targets) -> usize {
    let processes = targets.processes().len().max(1);
    probes(plan).map(|probe| return_sites(probe).map_or(processes, <[_]>::len)).sum()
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

impl<'a> Attacher<'a> {
    pub fn attach_probes(
        &mut self,
        request: &Request,
        plan: &'a TracePlan,
        targets: &Targets,
    ) -> Result<()> {
        let cpu = self.cpu;
        let processes = targets.processes();
        // A uprobe is put only in the target's own memory, if that is all that it must see.
        let only_process = match processes[..] {
            [pid] if !request.selection.follow => Some(pid),
            _ => None,
        };
        // The newest probe of an instruction runs first, and a function may start with its return.
        let mut ordered = Vec::new();
        for planned in plan.wanted() {
            let hooks = planned.specs().zip(&planned.captures);
            ordered.extend(hooks.filter_map(|hook| Some((planned, hook, hook.0.probe.as_ref()?))));
        }
        ordered.sort_by_key(|(.., probe)| !probe.on_return);
        for (planned, hook, probe) in ordered {
            let attr = disabled(hook.0.attr.kind, hook.0.attr.config);
            let anywhere = |probe: &Probe, attr: &Attr| {
                let only_process =
                    only_process.filter(|_| probe.site != ProbeSite::Kernel && !planned.any_task);
                let confined = only_process.and_then(|pid| open(probe, attr, Some(pid), cpu).ok());
                confined.map_or_else(|| open(probe, attr, None, cpu), Ok)
            };
            if let Some(sites) = return_sites(probe) {
                for (offset, site) in sites {
                    let (probe, attr) = probe.at(*offset, &attr);
                    self.attach(planned, hook, anywhere(&probe, &attr), roles(site))?;
                }
            } else if uretprobes::is_confined(request, plan, probe) {
                for &pid in &processes {
                    // Older kernels run every process's return probe in each of them.
                    let only = u64::from(pid) << cookie::PID_SHIFT;
                    self.attach(planned, hook, open(probe, &attr, Some(pid), cpu), only)?;
                }
            } else {
                self.attach(planned, hook, anywhere(probe, &attr), 0)?;
                if probe.site == ProbeSite::Kernel {
                    self.links.misses.kprobes.extend(self.links.all.pop());
                }
            }
        }
        Ok(())
    }
}

/// Makes a probe that lives only as long as its descriptor, with no entry in tracefs.
fn open(probe: &Probe, attr: &Attr, process: Option<u32>, cpu: u32) -> io::Result<PerfEvent> {
    let mut attr = attr.clone();
    let _site = probe.aim(&mut attr)?;
    match process {
        Some(pid) => PerfEvent::open(&attr, Scope::Thread(pid), None, None),
        None => PerfEvent::open(&attr, Scope::All, Some(cpu), None),
    }
}
