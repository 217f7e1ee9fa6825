//! The kernel's own perf events: opening them into the lanes, and reading what they lost.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bpf::Programs;
use super::lanes::{LaneKind, Lanes};
use super::targets::Targets;
use crate::event::EventSpec;
use crate::record::attr::{flag, kind};
use crate::record::{Cursor, ReadValues};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::{kernel, procs};

/// How often the threads are listed again, for those that started while we attached.
const MAX_PASSES: usize = 8;

/// Whose activity a group is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Each selected thread, on each CPU. These events survive hotplug.
    Threads,
    /// Each thread of the processes that have a selected thread.
    Processes,
    Cpus,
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
    pub lane: LaneKind,
    /// The CPUs that it is limited to; empty for all.
    pub cpus: Vec<u32>,
}

impl Group {
    pub fn runs_on(&self, cpu: u32) -> bool {
        let own = self.members[0].1.cpus.as_ref();
        (self.cpus.is_empty() || self.cpus.contains(&cpu))
            && own.is_none_or(|own| own.contains(&cpu))
    }
}

struct Opened {
    fd: PerfEvent,
    id: u64,
    event: usize,
    read_format: u64,
    lane: LaneKind,
    cpu: u32,
    per_task: bool,
    /// A leader that we enable, rather than an exec.
    needs_start: bool,
}

/// What opening needs besides the groups.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub lanes: &'a Lanes,
    pub targets: &'a Targets,
    pub programs: Option<&'a Programs>,
}

#[derive(Default)]
pub struct Natives {
    opened: Vec<Opened>,
    /// The event of each of the kernel's ids.
    pub events: FxHashMap<u64, u16>,
    /// A thread may have both inherited an event and been given it.
    pub may_repeat: bool,
    /// The loss of events that died with their CPU: by lane and CPU, and by event.
    retired: Vec<(LaneKind, u32, usize, u64)>,
}

impl Natives {
    /// Opens the groups that belong to threads, on these CPUs.
    pub fn open_for_threads(
        &mut self,
        groups: &[Group],
        cpus: &[u32],
        setting: Setting<'_>,
        follow: bool,
        on_exec: bool,
    ) -> Result<()> {
        let only_threads = if kernel::supports(flag::INHERIT | flag::INHERIT_THREAD, 0) {
            flag::INHERIT_THREAD
        } else {
            0
        };
        for group in groups.iter().filter(|group| group.reach.is_per_task()) {
            let mut done = FxHashSet::default();
            for pass in 0..MAX_PASSES {
                let mut threads: Vec<(u32, bool)> = match group.reach {
                    Reach::Threads => setting
                        .targets
                        .threads()
                        .iter()
                        .map(|(task, tid)| (*tid, task.tid.is_none()))
                        .collect(),
                    _ => setting
                        .targets
                        .processes()
                        .into_iter()
                        .flat_map(procs::threads)
                        .map(|tid| (tid, true))
                        .collect(),
                };
                threads.retain(|&(tid, _)| done.insert(tid));
                if threads.is_empty() {
                    break;
                }
                self.may_repeat |= pass > 0;
                for (tid, whole_process) in threads {
                    let inherit = match (follow, whole_process) {
                        (true, _) => flag::INHERIT,
                        (false, true) => flag::INHERIT | only_threads,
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
        for dead in self.opened.extract_if(.., |opened| opened.cpu == cpu && !opened.per_task) {
            self.retired
                .extend(Some((dead.lane, cpu, dead.event, dead.lost())).filter(|loss| loss.3 > 0));
        }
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
        let lane = setting.lanes.find(group.lane, cpu).context("a CPU has no ring")?;
        let first = self.opened.len();
        for (event, spec) in &group.members {
            let try_open = |leader: Option<&Opened>| {
                let mut attr = spec.attr.clone();
                attr.set(flags, true);
                if leader.is_some() {
                    attr.set(flag::DISABLED | flag::ENABLE_ON_EXEC, false);
                }
                let fd = PerfEvent::open(&attr, scope, Some(cpu), leader.map(|leader| &leader.fd));
                fd.map(|fd| (fd, attr.has(flag::DISABLED) && !attr.has(flag::ENABLE_ON_EXEC)))
            };
            let (fd, needs_start) = try_open(self.opened.get(first))
                .or_else(|error| if spec.weak_group { try_open(None) } else { Err(error) })
                .map_err(|error| super::open_error(spec, error))?;
            fd.set_output(&lane.owner)
                .with_context(|| format!("cannot give {} a ring", spec.name))?;
            match (group.reach, group.lane, setting.programs) {
                (_, LaneKind::Relay, Some(programs)) => {
                    programs.set_ring(cpu, &fd, lane.ring.size())?
                }
                (Reach::GatedCpus, _, Some(programs)) if spec.attr.sample_period > 0 => {
                    programs.gate(&fd, &spec.name)?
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
            self.opened.push(Opened {
                fd,
                id,
                event,
                read_format,
                lane: group.lane,
                cpu,
                per_task,
                needs_start,
            });
        }
        Ok(())
    }

    /// Enables those of one kind of lane that are not yet enabled.
    pub fn start(&mut self, lane: LaneKind) -> Result<()> {
        for opened in
            self.opened.iter_mut().filter(|opened| opened.lane == lane && opened.needs_start)
        {
            opened.fd.enable().context("cannot enable an event")?;
            opened.needs_start = false;
        }
        Ok(())
    }

    pub fn stop(&self) {
        for opened in self.opened.iter().filter(|opened| opened.lane != LaneKind::Relay) {
            // It fails only for an event that is dead already.
            let _ = opened.fd.disable();
        }
    }

    /// The kernel's ids of an event.
    pub fn ids(&self, event: usize) -> impl Iterator<Item = u64> {
        self.opened.iter().filter(move |opened| opened.event == event).map(|opened| opened.id)
    }

    /// Each event that writes to a lane, with what it has lost there. Reading interrupts that CPU.
    pub fn losses(&self, lane: LaneKind, cpu: u32) -> impl Iterator<Item = (usize, u64)> {
        let open =
            self.opened.iter().filter(move |opened| (opened.lane, opened.cpu) == (lane, cpu));
        let retired = self.retired.iter().filter(move |loss| (loss.0, loss.1) == (lane, cpu));
        open.map(|opened| (opened.event, opened.lost())).chain(retired.map(|loss| (loss.2, loss.3)))
    }
}

impl Opened {
    /// 0 on kernels before 6.0, which do not count it.
    fn lost(&self) -> u64 {
        let mut buffer = [0; 2048];
        let bytes = self.fd.read(&mut buffer).unwrap_or_default();
        let values = ReadValues::parse(&mut Cursor::new(bytes), self.read_format);
        values
            .and_then(|values| values.iter().find(|value| value.id == Some(self.id))?.lost)
            .unwrap_or(0)
    }
}

/// An ftrace filter against the threads of the tracer and its readers, if we know the kernel's ids.
fn without_excluded(targets: &Targets) -> Option<CString> {
    let threads = targets.excluded.iter().flat_map(|&pid| procs::threads(pid));
    let tests: Vec<String> = threads.take(64).map(|tid| format!("common_pid != {tid}")).collect();
    CString::new(tests.join(" && ")).ok().filter(|_| !targets.nested && !tests.is_empty())
}
