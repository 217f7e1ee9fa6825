//! What a selection means to counters, which see no samples and so cannot be filtered afterwards.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};

use super::cgroups::Cgroups;
use crate::binary::returns::hazard;
use crate::error::usage;
use crate::event::{EventSpec, ProbeSite};
use crate::query::Selection;
use crate::sys::{cpus, procs};

pub enum Who {
    Machine,
    /// Directories, none of them below another.
    Cgroups(Vec<(PathBuf, File)>),
    Tasks(Vec<procs::Target>),
    /// A process that has not made its exec yet.
    Command {
        pid: u32,
    },
}

/// Whose events are counted, and where.
pub struct Subject {
    pub who: Who,
    /// Also the processes that the tasks start.
    pub follow: bool,
    /// Empty for all.
    pub cpus: Vec<u32>,
    /// Keep the counts of the CPUs apart.
    pub per_cpu: bool,
    /// Use the kernel's return probe even where it could do harm.
    pub force_uretprobe: bool,
}

fn cgroups(names: &[PathBuf]) -> Result<Who> {
    let open = |path: &PathBuf| {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        Ok((path.clone(), file))
    };
    Cgroups::find(names)?.directories().iter().map(open).collect::<Result<_>>().map(Who::Cgroups)
}

fn tasks(selection: &Selection) -> Result<Who> {
    procs::check_proc()?;
    let processes = selection.pids.iter().map(|&pid| procs::Target::process(pid));
    let threads = selection.tids.iter().map(|&tid| procs::Target::thread(tid));
    let mut targets: Vec<_> = processes.chain(threads).collect::<Result<_>>()?;
    targets.retain(|target| target.tid.is_none() || !selection.pids.contains(&target.pid));
    Ok(Who::Tasks(targets))
}

impl Subject {
    /// Refuses what the kernel's counters cannot tell apart.
    pub fn of(selection: &Selection, per_cpu: bool) -> Result<Self> {
        let refused = [
            (!selection.comms.is_empty(), "--comms", "give their pids with --pid"),
            (!selection.uids.is_empty(), "--uid", "give the user's slice with --cgroup"),
            (selection.has_ids() && !selection.cgroups.is_empty(), "--cgroup with ids", "give one"),
            (selection.follow && !selection.tids.is_empty(), "--follow with --tid", "give --pid"),
        ];
        if let Some((_, what, remedy)) = refused.iter().find(|(given, ..)| *given) {
            return Err(usage(format!("counters cannot select by {what}; {remedy}")));
        }
        let online = cpus::online()?;
        for cpu in &selection.cpus {
            ensure!(online.contains(cpu), "CPU {cpu} is offline or not there; leave it out of -C");
        }
        let who = match selection {
            _ if selection.has_ids() => tasks(selection)?,
            _ if selection.cgroups.is_empty() => Who::Machine,
            _ => cgroups(&selection.cgroups)?,
        };
        let (follow, cpus) = (selection.follow, selection.cpus.clone());
        Ok(Self { who, follow, cpus, per_cpu, force_uretprobe: false })
    }

    /// Whether CPUs are counted, rather than tasks.
    pub fn is_whole_cpus(&self) -> bool {
        matches!(self.who, Who::Machine | Who::Cgroups(_))
    }

    /// The same tasks as a selection, unless CPUs are counted.
    pub fn by_ids(&self) -> Option<Selection> {
        let (pids, tids) = match &self.who {
            Who::Machine | Who::Cgroups(_) => return None,
            Who::Tasks(all) => (
                all.iter().filter(|it| it.tid.is_none()).map(|it| it.pid).collect(),
                all.iter().filter_map(|it| it.tid).collect(),
            ),
            Who::Command { pid } => (vec![*pid], Vec::new()),
        };
        Some(Selection { pids, tids, follow: self.follow, ..Selection::default() })
    }

    /// Whether every selected process and thread has ended.
    pub fn is_gone(&self) -> bool {
        matches!(&self.who, Who::Tasks(targets) if !targets.iter().any(procs::Target::is_alive))
    }

    /// The threads to open counters for, each with whether the threads that it starts count too.
    pub fn threads(&self) -> BTreeSet<(u32, bool)> {
        let of_target = |target: &procs::Target| match target.tid {
            Some(tid) => vec![(tid, false)],
            None => procs::threads(target.pid).into_iter().map(|tid| (tid, true)).collect(),
        };
        match &self.who {
            Who::Machine | Who::Cgroups(_) => BTreeSet::new(),
            Who::Tasks(targets) => targets.iter().flat_map(of_target).collect(),
            Who::Command { pid } => [(*pid, true)].into(),
        }
    }

    /// To pass a probe on to a new task, the kernel looks for its name in the *target's* memory,
    /// and makes the target's `clone` fail.
    pub fn check_probes(&self, specs: &[EventSpec]) -> Result<()> {
        match specs.iter().find(|spec| spec.probe.is_some() && spec.unavailable.is_none()) {
            Some(spec) if self.threads().iter().any(|&(_, inherit)| inherit) => {
                Err(usage(format!(
                    "{} cannot be counted for --pid or a COMMAND, as the kernel cannot pass a probe on \
                 to new threads; give -a, --cgroup or --tid",
                    spec.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Refuses the kernel's return probe where it could do harm, and otherwise says where it is
    /// used. A counter cannot tell the returns that follow a tail call from others.
    pub fn vet_uretprobes(&self, specs: &[EventSpec]) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for spec in specs.iter().filter(|spec| spec.unavailable.is_none()) {
            let Some(probe) = &spec.probe else { continue };
            let ProbeSite::User { path, .. } = &probe.site else { continue };
            if !probe.on_return || probe.plain_returns().is_some() {
                continue;
            }
            let why = probe.hidden_returns().map_or("it has a tail call", |(_, why)| why);
            let checked = match &self.who {
                _ if self.force_uretprobe => Ok(()),
                Who::Tasks(all) => {
                    all.iter().try_for_each(|it| hazard::check_process(it.pid, path))
                }
                _ => Err(anyhow!("without --tid it would be in every process")),
            };
            checked.map_err(|hazard| hazard::refusal(&spec.name, why, &hazard))?;
            notes.push(hazard::note(&spec.name, why));
        }
        Ok(notes)
    }
}
