//! Attaching the programs to their events.

use std::os::fd::AsFd;

use anyhow::{Context, Result};

use super::programs::Programs;
use crate::event::{Probe, ProbeSite};
use crate::live::formats;
use crate::live::open_error;
use crate::live::plan::{Plan, Planned};
use crate::live::request::Request;
use crate::live::route::Route;
use crate::live::targets::Targets;
use crate::record::Attr;
use crate::record::attr::flag;
use crate::spans;
use crate::sys::bpf;
use crate::sys::perf_event::{PerfEvent, Scope};

impl Programs {
    pub(super) fn attach_raw(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        let link = bpf::attach_raw(self.program(program)?, tracepoint);
        self.links.push(link.with_context(|| format!("eBPF cannot attach to {tracepoint}"))?);
        Ok(())
    }

    fn relays_with(&mut self, program: &'static str) -> bool {
        let is_new = !self.relaying.contains(&program);
        self.relaying.extend(is_new.then_some(program));
        is_new
    }

    pub(super) fn attach_events(
        &mut self,
        request: &Request,
        plan: &Plan,
        targets: &Targets,
        cpu: u32,
    ) -> Result<()> {
        // A uprobe is put only in the target's own memory, if that is all that it must see.
        let only_process = match targets.processes()[..] {
            [pid] if !request.selection.follow => Some(pid),
            _ => None,
        };
        for planned in plan.wanted() {
            let (attr, format) = (&planned.spec.attr, planned.event.format.as_deref());
            let bare = Attr {
                kind: attr.kind,
                config: attr.config,
                flags: flag::DISABLED,
                ..Attr::default()
            };
            match (planned.route, format, &planned.spec.probe) {
                (Route::Gated, ..) => drop(self.program("sample")?),
                (Route::Tracepoint, Some(format), _) => {
                    self.attach_to(
                        "relay",
                        planned,
                        PerfEvent::open(&bare, Scope::All, Some(cpu), None),
                    )?;
                    // Events that have no raw tracepoint, such as `syscalls:*`, have no witness.
                    if self.witnessed && self.attach_raw("witness", &format.name).is_ok() {
                        self.relays_with("witness");
                    }
                }
                (Route::Syscall(_), Some(format), _) => {
                    let (is_span, is_exit) =
                        (spans::is_span(&planned.event), format.field("ret").is_some());
                    // The exit comes first, so that no enter is kept for an exit that is not seen.
                    if (is_exit || formats::has_strings(format) || request.buffers)
                        && self.relays_with("syscall_exit")
                    {
                        self.attach_raw("syscall_exit", "sys_exit")?;
                    }
                    if (is_span || !is_exit) && self.relays_with("syscall_enter") {
                        self.attach_raw("syscall_enter", "sys_enter")?;
                    }
                }
                (Route::Probe, _, Some(probe)) => {
                    self.attach_to("probe", planned, open_probe(probe, bare, only_process, cpu))?;
                    if probe.site == ProbeSite::Kernel {
                        self.kprobes.push(self.links.len() - 1);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The event stays disabled: it only makes the kernel call the program.
    fn attach_to(
        &mut self,
        program: &'static str,
        planned: &Planned,
        event: std::io::Result<PerfEvent>,
    ) -> Result<()> {
        let event = event.map_err(|error| open_error(&planned.spec, error))?;
        let link =
            bpf::attach_to_event(self.program(program)?, event.as_fd(), planned.event.index as u64);
        self.links
            .push(link.with_context(|| format!("eBPF cannot attach to {}", planned.spec.name))?);
        self.relays_with(program);
        Ok(())
    }
}

/// Makes a probe that lives only as long as its descriptor, with no entry in tracefs.
fn open_probe(
    probe: &Probe,
    mut attr: Attr,
    only_process: Option<u32>,
    cpu: u32,
) -> std::io::Result<PerfEvent> {
    let _site = probe.aim(&mut attr)?;
    let only_process = only_process.filter(|_| probe.site != ProbeSite::Kernel);
    let in_process =
        only_process.and_then(|pid| PerfEvent::open(&attr, Scope::Thread(pid), None, None).ok());
    in_process.map_or_else(|| PerfEvent::open(&attr, Scope::All, Some(cpu), None), Ok)
}
