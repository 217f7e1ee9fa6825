//! The links of probes. The kernel is slow to remove each, so they are closed side by side.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};

use super::abilities::attach_to_event;
use super::attach::Links;
use super::features::has_uprobe_multi;
use crate::event::{EventSpec, Probe};
use crate::model::record::{Attr, Body, Record};
use crate::source::live::open_error;
use crate::source::live::request::Request;
use crate::sys::bpf::{self, Uprobe};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::procs;
use crate::warning::{Level, Warnings};

const CLOSING_THREADS: usize = 64;
/// About how many probes that are perf events the kernel removes in a second.
const REMOVED_PER_SECOND: usize = 10;
/// With this many seconds or more, the user is told.
const NOTED_SECONDS: usize = 2;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);

/// Instructions of one file that run one program.
pub(super) struct Batch {
    /// The first of their events.
    pub spec: EventSpec,
    pub attr: Attr,
    pub program: usize,
    /// Where several are at one instruction, the highest runs first.
    pub rank: u8,
    pub process: Option<u32>,
    /// It must be in no other process.
    pub is_confined: bool,
    pub uprobes: Vec<Uprobe>,
}

#[derive(Default)]
pub struct ProbeLinks {
    batches: Vec<(Batch, Vec<OwnedFd>)>,
    trampolines: Vec<OwnedFd>,
    kprobes: Vec<Arc<OwnedFd>>,
    pub has_kretprobe: bool,
    /// For the `tracing` line.
    pub notes: Vec<String>,
    cpu: u32,
    /// The processes that have probes of their own, and whose first thread has ended.
    headless: Vec<u32>,
    progress: Option<Warnings>,
}

/// Makes a probe that lives only as long as its descriptor, with no entry in tracefs.
pub(super) fn open(
    probe: &Probe,
    (offset, semaphore): (u64, u64),
    attr: &Attr,
    process: Option<u32>,
    cpu: u32,
) -> io::Result<PerfEvent> {
    let mut attr = attr.clone();
    let _site = probe.aim_at(offset, semaphore, &mut attr)?;
    match process {
        Some(pid) => PerfEvent::open(&attr, Scope::Thread(pid), None, None),
        None => PerfEvent::open(&attr, Scope::All, Some(cpu), None),
    }
}

impl Links {
    fn link(&self, batch: &Batch) -> Result<Vec<OwnedFd>> {
        let Batch { spec, attr, process, uprobes, .. } = batch;
        let (program, probe) =
            (self.misses.relay(batch.program), spec.probe.as_ref().context("it is no probe")?);
        let path = probe.path().context("it is no uprobe")?;
        let link = |uprobes: &[Uprobe], process| match uprobes {
            [one] if !has_uprobe_multi() => {
                let event =
                    open(probe, (one.offset, one.semaphore), attr, process, self.probes.cpu)?;
                attach_to_event(program, &event, one.cookie)
            }
            _ => bpf::attach_uprobes(program, path, uprobes, attr.config != 0, process),
        };
        let each = uprobes.chunks(if has_uprobe_multi() { uprobes.len().max(1) } else { 1 }).map(
            |uprobes| {
                let own = link(uprobes, *process);
                let own = if process.is_some() && !batch.is_confined {
                    own.or_else(|_| link(uprobes, None))
                } else {
                    own
                };
                own.map_err(|error| open_error(spec, error))
            },
        );
        each.collect()
    }

    pub(super) fn add_trampoline(&mut self, link: OwnedFd) {
        self.probes.trampolines.push(link);
    }

    pub(super) fn add_kprobe(&mut self, link: OwnedFd, on_return: bool) {
        let link = Arc::new(link);
        self.misses.kprobes.push(Arc::downgrade(&link));
        self.probes.kprobes.push(link);
        self.probes.has_kretprobe |= on_return;
    }

    pub(super) fn attach_batches(
        &mut self,
        batches: Vec<Batch>,
        cpu: u32,
        request: &Request,
    ) -> Result<()> {
        self.probes.cpu = cpu;
        let alone = batches
            .iter()
            .filter(|_| !has_uprobe_multi())
            .map(|it| it.uprobes.len())
            .sum::<usize>();
        let slow = alone + self.probes.kprobes.len();
        if let seconds @ NOTED_SECONDS.. = slow / REMOVED_PER_SECOND {
            let why = if alone > 0 { "this kernel has no uprobe_multi, so " } else { "" };
            self.probes.notes.push(format!(
                "{why}removing {slow} probes at the end will take up to {seconds} s"
            ));
            self.probes.progress = request.signals.then(|| request.warnings.clone());
        }
        if let count @ 1.. = self.probes.trampolines.len() {
            let some =
                if self.probes.kprobes.is_empty() { String::new() } else { format!("{count} ") };
            self.probes.notes.push(format!("{some}through fentry and fexit"));
        }
        for batch in batches {
            let links = self.link(&batch)?;
            self.probes.batches.push((batch, links));
        }
        Ok(())
    }

    /// The kernel finds a process's probes through its first thread. Where this record shows that they
    /// have ended with that, they are put in every process instead. Gives the process that had the gap.
    pub fn outlive_first_thread(&mut self, record: &Record<'_>) -> Option<u32> {
        let ProbeLinks { batches, headless, .. } = &mut self.probes;
        let pid = match record.body() {
            Body::Exit(task)
                if task.pid == task.tid
                    && batches.iter().any(|it| it.0.process == Some(task.pid)) =>
            {
                headless.push(task.pid);
                let lives = || {
                    procs::threads(task.pid)
                        .into_iter()
                        .any(|tid| tid != task.pid && procs::is_running(task.pid, tid))
                };
                (!has_uprobe_multi() && lives()).then_some(task.pid)?
            }
            Body::Comm(comm) if comm.exec => {
                headless.extract_if(.., |pid| *pid == comm.pid).last()?
            }
            _ => return None,
        };
        let mut own: Vec<_> = batches.extract_if(.., |it| it.0.process == Some(pid)).collect();
        // The old ones may still run for a moment, and no hit is to come twice.
        own.iter_mut().for_each(|(_, links)| links.clear());
        let was_probed = !own.is_empty();
        for (batch, _) in own.into_iter().filter(|it| !it.0.is_confined) {
            let batch = Batch { process: None, ..batch };
            let links = self.link(&batch).unwrap_or_default();
            self.probes.batches.push((batch, links));
        }
        was_probed.then_some(pid)
    }
}

impl Drop for ProbeLinks {
    fn drop(&mut self) {
        let uprobes = self.batches.drain(..).flat_map(|(_, links)| links);
        let links: Vec<OwnedFd> = uprobes
            .chain(self.trampolines.drain(..))
            .chain(self.kprobes.drain(..).filter_map(Arc::into_inner))
            .collect();
        let (count, links) = (links.len(), Mutex::new(links));
        let left = || links.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || left().pop();
        thread::scope(|scope| {
            let start = |_| {
                thread::Builder::new()
                    .spawn_scoped(scope, || std::iter::from_fn(next).for_each(drop))
                    .ok()
            };
            let threads: Vec<_> = (0..count.min(CLOSING_THREADS)).map_while(start).collect();
            let Some(to) = &self.progress else { return };
            while let busy @ 1.. = threads.iter().filter(|it| !it.is_finished()).count() {
                to.send(
                    Level::Progress,
                    format!("removing probes: {} of {count} are left", left().len() + busy),
                );
                thread::sleep(PROGRESS_INTERVAL);
            }
            to.send(Level::Progress, String::new());
        });
    }
}
