//! The kernel's own perf events: opening them into the rings, and reading what they lost.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bpf::Programs;
use super::rings::{RingKind, Rings};
use crate::event::EventSpec;
use crate::model::record::attr::{flag, kind};
use crate::sys::kernel;
use crate::sys::perf_event::{PerfEvent, Reading, Scope};
use crate::sys::procs::{self, Target};
use crate::sys::readiness::is_hung_up;
use crate::tracee::Targets;

/// How often the threads are listed again, for those that started while we attached.
pub const MAX_PASSES: usize = 8;

/// Whose activity a group is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Each selected thread, on each CPU. These events survive hotplug.
    Threads,
    /// Each thread of the processes that have a selected thread.
    Processes,
    Cpus,
    /// Each CPU, and the tracer's own threads too.
    EveryTask,
    /// Each CPU, with the program that drops the samples of other tasks.
    GatedCpus,
    Cgroups,
}

impl Reach {
    pub fn is_per_task(self) -> bool {
        matches!(self, Self::Threads | Self::Processes)
    }
}

/// Events that are opened together, the leader first.
pub struct Group {
    /// Each with its index in the header.
    pub members: Vec<(usize, EventSpec)>,
    pub reach: Reach,
    pub ring: RingKind,
    /// The CPUs that it is limited to; empty for all.
    pub cpus: Vec<u32>,
}

impl Group {
    pub fn runs_on(&self, cpu: u32) -> bool {
        (self.cpus.is_empty() || self.cpus.contains(&cpu)) && self.members[0].1.runs_on(cpu)
    }
}

struct OpenEvent {
    fd: PerfEvent,
    id: u64,
    event: usize,
    read_format: u64,
    ring: RingKind,
    cpu: u32,
    per_task: bool,
    /// A leader that we enable, rather than an exec.
    needs_start: bool,
}

/// What opening needs besides the groups.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub rings: &'a Rings,
    pub targets: &'a Targets,
    pub programs: Option<&'a Programs>,
}

#[derive(Default)]
pub struct NativeEvents {
    opened: Vec<OpenEvent>,
    /// The event of each of the kernel's ids.
    pub events: FxHashMap<u64, u16>,
    /// A thread may have both inherited an event and been given it.
    pub may_repeat: bool,
    /// The first threads of the processes that events were opened for.
    pub first_threads: FxHashSet<u32>,
    /// Events that only repeat others, by id.
    duplicates: FxHashMap<u64, OpenEvent>,
    /// The loss of events that died with their CPU or their tasks: by ring and CPU, and by event.
    retired: Vec<(RingKind, u32, usize, u64)>,
    /// The ids of those that died with their tasks, and when they were closed.
    closed: Vec<(u64, u64)>,
    stopped: bool,
}

impl NativeEvents {
    /// Opens the per-task groups on these CPUs, for processes or for single threads.
    pub fn open_for_tasks(
        &mut self,
        tasks: &[Target],
        groups: &[Group],
        cpus: &[u32],
        setting: Setting<'_>,
        follow: bool,
        on_exec: bool,
    ) -> Result<()> {
        if self.stopped {
            return Ok(());
        }
        self.first_threads.extend(tasks.iter().map(|task| task.pid));
        let to_threads = flag::INHERIT | flag::INHERIT_THREAD;
        let to_threads = if kernel::has_inherit_thread() { to_threads } else { flag::INHERIT };
        for group in groups.iter().filter(|group| group.reach.is_per_task()) {
            let mut done = FxHashSet::default();
            for pass in 0..MAX_PASSES {
                let threads_of = |&Target { pid, tid, .. }: &Target| match (group.reach, tid) {
                    (Reach::Threads, Some(tid)) => vec![(tid, false)],
                    _ => procs::threads(pid).into_iter().map(|tid| (tid, true)).collect(),
                };
                let mut threads: Vec<(u32, bool)> = tasks.iter().flat_map(threads_of).collect();
                threads.retain(|&(tid, _)| done.insert(tid));
                if threads.is_empty() {
                    break;
                }
                self.may_repeat |= pass > 0;
                for (tid, whole_process) in threads {
                    let inherit = match (follow, whole_process) {
                        (true, _) => flag::INHERIT,
                        (false, true) => to_threads,
                        (false, false) => 0,
                    };
                    let flags = inherit | if on_exec { flag::ENABLE_ON_EXEC } else { 0 };
                    for &cpu in cpus.iter().filter(|&&cpu| group.runs_on(cpu)) {
                        match self.open(group, Scope::Thread(tid), cpu, flags, setting) {
                            Err(error) if crate::error::errno(&error) == Some(libc::ESRCH) => break,
                            outcome => outcome?,
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Opens the other groups on one CPU, in place of those that died when it went offline.
    pub fn open_for_cpu(&mut self, groups: &[Group], cpu: u32, setting: Setting<'_>) -> Result<()> {
        let dead = self.opened.extract_if(.., |opened| opened.cpu == cpu && !opened.per_task);
        self.retired.extend(dead.filter_map(|dead| dead.last_loss()));
        for group in groups.iter().filter(|group| !group.reach.is_per_task() && group.runs_on(cpu))
        {
            if group.reach == Reach::Cgroups {
                let mut cgroups = setting.targets.cgroups.iter().map(File::as_fd);
                cgroups.try_for_each(|cgroup| {
                    self.open(group, Scope::Cgroup(cgroup), cpu, 0, setting)
                })?;
            } else {
                self.open(group, Scope::All, cpu, 0, setting)?;
            }
        }
        Ok(())
    }

    fn open(
        &mut self,
        group: &Group,
        scope: Scope<'_>,
        cpu: u32,
        flags: u64,
        setting: Setting<'_>,
    ) -> Result<()> {
        let ring = setting.rings.find(group.ring, cpu).context("a CPU has no ring")?;
        let first = self.opened.len();
        for (event, spec) in &group.members {
            let (mut attr, leader) = (spec.attr.clone(), self.opened.get(first).map(|it| &it.fd));
            attr.set(flags, true);
            let opened = spec.open_weakly(&attr, scope, Some(cpu), leader);
            let (fd, leads) = opened.map_err(|error| super::open_error(spec, error))?;
            let needs_start = leads && attr.has(flag::DISABLED) && !attr.has(flag::ENABLE_ON_EXEC);
            fd.set_output(&ring.owner)
                .with_context(|| format!("cannot give {} a ring", spec.name))?;
            match (group.reach, group.ring, setting.programs) {
                (_, RingKind::Relay, Some(programs)) => {
                    programs.set_ring(cpu, &fd, ring.buffer.size())?
                }
                (Reach::GatedCpus, _, Some(programs)) if spec.attr.sample_period > 0 => {
                    programs.gate(&fd, *event, &spec.name)?
                }
                (Reach::Cpus | Reach::Cgroups, ..) if spec.attr.kind == kind::TRACEPOINT => {
                    // User space drops these samples too, so a failure costs only room in the ring.
                    let _ = without_excluded(setting.targets).map(|filter| fd.set_filter(&filter));
                }
                _ => {}
            }
            let (id, event, read_format) = (fd.id()?, *event, spec.attr.read_format);
            self.events.insert(id, event as u16);
            let per_task = group.reach.is_per_task();
            self.opened.push(OpenEvent {
                fd,
                id,
                event,
                read_format,
                ring: group.ring,
                cpu,
                per_task,
                needs_start,
            });
        }
        Ok(())
    }

    /// Enables those of one kind of ring that are not yet enabled.
    pub fn start(&mut self, ring: RingKind) -> Result<()> {
        for opened in
            self.opened.iter_mut().filter(|opened| opened.ring == ring && opened.needs_start)
        {
            opened.fd.enable().context("cannot enable an event")?;
            opened.needs_start = false;
        }
        Ok(())
    }

    pub fn stop(&mut self) {
        self.stopped = true;
        for opened in self.opened.iter().filter(|opened| opened.ring != RingKind::Relay) {
            // It fails only for an event that is dead already.
            let _ = opened.fd.disable();
        }
    }

    /// Whether any task lives that has one of our events, its own or inherited.
    pub fn has_tasks(&self) -> bool {
        self.opened.iter().any(|opened| opened.per_task && !opened.has_ended())
    }

    /// Closes the events that no task has any more. The rings have been read up to `streamed`.
    pub fn close_ended(&mut self, streamed: u64) {
        for (id, _) in self.closed.extract_if(.., |(_, time)| *time < streamed) {
            self.events.remove(&id);
        }
        // One stays, as closing a tracepoint's last event is slow.
        let mut kept = FxHashSet::default();
        let has_ended =
            |it: &mut OpenEvent| it.per_task && !kept.insert(it.event) && it.has_ended();
        for dead in self.opened.extract_if(.., has_ended) {
            self.retired.extend(dead.last_loss());
            self.closed.push((dead.id, kernel::now()));
        }
    }

    pub fn is_duplicate(&self, id: u64) -> bool {
        self.duplicates.contains_key(&id)
    }

    /// Disables an event that only repeats another.
    pub fn shut_duplicate(&mut self, id: u64) {
        for duplicate in self.opened.extract_if(.., |opened| opened.id == id) {
            // It fails only for an event that is dead already.
            let _ = duplicate.fd.disable();
            self.duplicates.insert(id, duplicate);
        }
    }

    /// What the duplicates lost in a ring, which its `LOST` records count too.
    pub fn lost_by_duplicates(&self, ring: RingKind, cpu: u32) -> u64 {
        self.duplicates
            .values()
            .filter(|duplicate| (duplicate.ring, duplicate.cpu) == (ring, cpu))
            .map(OpenEvent::lost)
            .sum()
    }

    /// The kernel's ids of an event.
    pub fn ids(&self, event: usize) -> impl Iterator<Item = u64> {
        self.opened.iter().filter(move |opened| opened.event == event).map(|opened| opened.id)
    }

    /// Each event that writes to a ring, with what it has lost there. Reading interrupts that CPU.
    pub fn losses(&self, ring: RingKind, cpu: u32) -> impl Iterator<Item = (usize, u64)> {
        let open =
            self.opened.iter().filter(move |opened| (opened.ring, opened.cpu) == (ring, cpu));
        let retired = self.retired.iter().filter(move |loss| (loss.0, loss.1) == (ring, cpu));
        open.map(|opened| (opened.event, opened.lost())).chain(retired.map(|loss| (loss.2, loss.3)))
    }
}

impl OpenEvent {
    /// Its task has ended or was detached, and so has every task that inherited it.
    fn has_ended(&self) -> bool {
        is_hung_up(&self.fd)
    }

    /// 0 on kernels before 6.0, which do not count it.
    fn lost(&self) -> u64 {
        Reading::of(&self.fd, self.read_format).ok().flatten().map_or(0, |reading| reading.lost)
    }

    fn last_loss(&self) -> Option<(RingKind, u32, usize, u64)> {
        Some((self.ring, self.cpu, self.event, self.lost())).filter(|loss| loss.3 > 0)
    }
}

/// An ftrace filter against the threads of the tracer and its readers, if we know the kernel's ids.
fn without_excluded(targets: &Targets) -> Option<CString> {
    let threads = targets.excluded.iter().flat_map(|&pid| procs::threads(pid));
    let tests: Vec<String> = threads.take(64).map(|tid| format!("common_pid != {tid}")).collect();
    CString::new(tests.join(" && ")).ok().filter(|_| !targets.nested && !tests.is_empty())
}

#[cfg(test)]
impl NativeEvents {
    /// Adds a copy of the first event, for a task on CPU 0.
    pub fn add_fake(&mut self, fd: PerfEvent, id: u64) {
        use crate::model::record::attr::read;
        let (ring, read_format) = (RingKind::Native, read::ID | read::LOST);
        let (event, cpu, per_task, needs_start) = (0, 0, true, false);
        self.events.insert(id, 0);
        self.opened.push(OpenEvent {
            fd,
            id,
            event,
            read_format,
            ring,
            cpu,
            per_task,
            needs_start,
        });
    }
}
