//! Attaching the programs to their events.

use std::os::fd::AsFd;

use anyhow::{Context, Result};
use aya::programs::RawTracePoint;

use super::misses::Skipped;
use super::programs::Programs;
use crate::event::Tracefs;
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind};
use crate::model::span;
use crate::source::live::plan::{Planned, TracePlan};
use crate::source::live::request::Request;
use crate::source::live::route::Route;
use crate::source::live::{formats, open_error};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::{bpf, limits};

/// How many times a program that keeps track of tasks is attached, where it can be preempted.
const COPIES: usize = 4;

impl Programs {
    pub(super) fn attach_raw(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        let link = bpf::attach_raw(self.program(program)?, tracepoint);
        self.links.push(link.with_context(|| format!("eBPF cannot attach to {tracepoint}"))?);
        Ok(())
    }

    /// The kernel skips a program on a CPU where another task was preempted inside it. One that
    /// may run twice for an event is loaded several times over, as each copy is skipped by itself.
    pub(super) fn attach_spares(&mut self, program: &str, tracepoint: &str) -> Result<()> {
        if !self.preemptible {
            return Ok(());
        }
        limits::reserve_descriptors(2 * COPIES as u64)?;
        let mut copies = vec![self.program(program)?.try_clone_to_owned()?];
        while copies.len() < COPIES {
            let loaded = self.ebpf.program_mut(program).context("an eBPF program is gone")?;
            <&mut RawTracePoint>::try_from(loaded)?.unload()?;
            self.attach_raw(program, tracepoint)?;
            copies.push(self.program(program)?.try_clone_to_owned()?);
        }
        self.misses.watch_copies(copies);
        Ok(())
    }

    /// Counts the runs of a program that the kernel skips as lost samples. False if they already are.
    fn relays_with(&mut self, program: &'static str, kind: Skipped) -> Result<bool> {
        let fd = self.program(program)?.try_clone_to_owned()?;
        Ok(self.misses.watch_relay(program, kind, fd))
    }

    /// `side` is `sys_enter` or `sys_exit`. A raw tracepoint costs less, and its program keeps no
    /// other from running. Where that can be preempted it would miss calls, so the event is used.
    fn attach_syscalls(&mut self, side: &str, cpu: u32) -> Result<()> {
        let program = match (side, self.preemptible) {
            ("sys_enter", false) => "syscall_enter",
            ("sys_enter", true) => "syscall_enter_event",
            (_, false) => "syscall_exit",
            (_, true) => "syscall_exit_event",
        };
        if !self.relays_with(program, Skipped::Syscall)? {
            return Ok(());
        } else if !self.preemptible {
            return self.attach_raw(program, side);
        }
        let config = Tracefs::open()?.format("raw_syscalls", side)?.id;
        let attr =
            Attr { kind: kind::TRACEPOINT, config, flags: flag::DISABLED, ..Attr::default() };
        let fd = self.program(program)?;
        let link = PerfEvent::open(&attr, Scope::All, Some(cpu), None)
            .and_then(|event| bpf::attach_to_event(fd, event.as_fd(), 0));
        self.links.push(link.with_context(|| format!("eBPF cannot attach to {side}"))?);
        Ok(())
    }

    pub(super) fn attach_events(
        &mut self,
        request: &Request,
        plan: &TracePlan,
        cpu: u32,
    ) -> Result<()> {
        for planned in plan.wanted() {
            let (attr, format) = (&planned.spec.attr, planned.event.format.as_deref());
            let bare = Attr {
                kind: attr.kind,
                config: attr.config,
                flags: flag::DISABLED,
                ..Attr::default()
            };
            match (planned.route, format) {
                (Route::Gated, ..) => drop(self.program("sample")?),
                (Route::Tracepoint, Some(format)) => {
                    let event = PerfEvent::open(&bare, Scope::All, Some(cpu), None);
                    self.attach_to(("relay", Skipped::Tracepoint), planned, event, 0)?;
                    // Events that have no raw tracepoint, such as `syscalls:*`, have no miss counter.
                    if !self.features.counts_misses
                        && self.attach_raw("count_raw_runs", &format.name).is_ok()
                    {
                        self.relays_with("count_raw_runs", Skipped::Tracepoint)?;
                    }
                }
                (Route::Syscall(_), Some(format)) => {
                    let (is_span, is_exit) =
                        (span::is_span(&planned.event), format.field("ret").is_some());
                    // The exit comes first, so that no enter is kept for an exit that is not seen.
                    if is_exit || formats::has_strings(format) || request.buffers {
                        self.attach_syscalls("sys_exit", cpu)?;
                    }
                    if is_span || !is_exit {
                        self.attach_syscalls("sys_enter", cpu)?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The event stays disabled: it only makes the kernel call the program.
    /// `site` is added to the cookie, which has the event's index.
    pub(super) fn attach_to(
        &mut self,
        (program, kind): (&'static str, Skipped),
        planned: &Planned,
        event: std::io::Result<PerfEvent>,
        site: u64,
    ) -> Result<()> {
        let event = event.map_err(|error| open_error(&planned.spec, error))?;
        let link = bpf::attach_to_event(
            self.program(program)?,
            event.as_fd(),
            planned.event.index as u64 | site,
        );
        self.links
            .push(link.with_context(|| format!("eBPF cannot attach to {}", planned.spec.name))?);
        self.relays_with(program, kind).map(drop)
    }
}
