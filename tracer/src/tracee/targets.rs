//! The selection's tasks and CPUs, looked up on this machine.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustc_hash::FxHashSet;

use super::cgroups::Cgroups;
use crate::error::usage;
use crate::query::{OwnerProbe, Selection};
use crate::sys::cpus;
use crate::sys::procs::{self, Target};

pub struct Targets {
    /// The processes and threads that were named, or the command.
    pub tasks: Vec<Target>,
    /// The processes among those that `--tree` found.
    pub descendants: Vec<u32>,
    /// Processes that a whole-machine trace leaves out; the tracer is the first.
    pub excluded: Vec<u32>,
    /// The directories of the selected cgroups, none of them inside another.
    pub cgroups: Vec<File>,
    /// Our pids differ from the kernel's own.
    pub nested: bool,
    cgroup_paths: Option<Cgroups>,
    /// Those that a tree leaves out, for the same reasons.
    spared: Vec<u32>,
}

impl Targets {
    pub fn find(selection: &Selection, to_stdout: bool) -> Result<Self> {
        let nested = procs::in_nested_pid_namespace();
        if selection.involving && !selection.has_ids() {
            return Err(usage("--involving needs --pid, --tid or a command"));
        }
        ensure!(
            !(selection.involving && nested),
            "--involving works only outside a pid namespace, as events name their task by the \
             kernel's own id; run the tracer on the host"
        );
        let (online, present) = (cpus::online()?, cpus::present()?);
        if let Some(cpu) = selection.cpus.iter().find(|cpu| !online.contains(cpu)) {
            ensure!(
                present.contains(cpu),
                "there is no CPU {cpu}; the last is {}",
                present.last().unwrap_or(&0)
            );
            bail!(
                "CPU {cpu} is offline; leave it out of -C, or bring it back with \
                 `echo 1 > /sys/devices/system/cpu/cpu{cpu}/online`"
            );
        }

        if selection.has_ids() {
            procs::check_proc()?;
        }
        let processes = selection.pids.iter().map(|&pid| Target::process(pid));
        let threads = selection.tids.iter().map(|&tid| Target::thread(tid));
        let mut tasks: Vec<Target> = processes.chain(threads).collect::<Result<_>>()?;
        tasks.retain(|task| task.tid.is_none() || !selection.pids.contains(&task.pid));

        let mut excluded = Vec::new();
        if !selection.has_ids() || !selection.trees.is_empty() {
            excluded.push(std::process::id());
            if selection.comms.is_empty() && (to_stdout || selection.calls.is_some()) {
                excluded.extend(pipeline(if to_stdout { 1 } else { 2 }));
            }
        }
        let cgroup_paths = (!selection.cgroups.is_empty())
            .then(|| Cgroups::find(&selection.cgroups))
            .transpose()?;
        let open = |path: &PathBuf| {
            File::open(path).with_context(|| format!("cannot open {}", path.display()))
        };
        let cgroups =
            cgroup_paths.iter().flat_map(Cgroups::directories).map(open).collect::<Result<_>>()?;
        let spared = if selection.has_ids() { std::mem::take(&mut excluded) } else { Vec::new() };
        let descendants = Vec::new();
        let mut targets =
            Self { tasks, descendants, excluded, cgroups, nested, cgroup_paths, spared };
        targets.grow_trees(&selection.trees);
        Ok(targets)
    }

    /// Adds the descendants of these processes that it lacks, and gives them.
    pub fn grow_trees(&mut self, roots: &[u32]) -> Vec<Target> {
        if roots.is_empty() {
            return Vec::new();
        }
        let whole = self.tasks.iter().filter(|task| task.tid.is_none());
        let known: FxHashSet<u32> = whole.map(|task| task.pid).collect();
        let found = procs::descendants(&[roots, &self.descendants].concat(), &self.spared);
        let new = found.into_iter().filter(|pid| !known.contains(pid));
        let new: Vec<Target> = new.filter_map(|pid| Target::find(pid, None)).collect();
        self.descendants.extend(new.iter().map(|task| task.pid));
        self.tasks.retain(|task| task.tid.is_none() || !self.descendants.contains(&task.pid));
        self.tasks.extend(&new);
        new
    }

    /// How many living children of the selected processes are not selected.
    pub fn children_left_out(&self) -> usize {
        let selected = self.processes();
        let whole = self.tasks.iter().filter(|task| task.tid.is_none());
        let children = whole.flat_map(|task| procs::children(task.pid, None));
        let is_other = |pid: &u32| {
            !selected.contains(pid) && !self.spared.contains(pid) && *pid != std::process::id()
        };
        children.filter(is_other).filter_map(|pid| Target::find(pid, None)).count()
    }

    /// The path of each of [`cgroups`](Self::cgroups).
    pub fn cgroup_paths(&self) -> &[PathBuf] {
        self.cgroup_paths.as_ref().map_or(&[], Cgroups::directories)
    }

    /// The threads that are selected by id at this moment.
    pub fn threads(&self) -> Vec<(Target, u32)> {
        let threads_of =
            |task: &Target| task.tid.map_or_else(|| procs::threads(task.pid), |tid| vec![tid]);
        self.tasks
            .iter()
            .flat_map(|task| threads_of(task).into_iter().map(|tid| (*task, tid)))
            .collect()
    }

    /// The processes that those threads belong to.
    pub fn processes(&self) -> Vec<u32> {
        let pids: std::collections::BTreeSet<u32> =
            self.tasks.iter().map(|task| task.pid).collect();
        pids.into_iter().collect()
    }

    pub fn owner_probe(&self, uids: &[u32]) -> OwnerProbe {
        let (cgroups, uids) = (self.cgroup_paths.clone(), uids.to_vec());
        Box::new(move |tid| {
            let by_user = uids.is_empty() || uids.contains(&procs::status_number(tid, "Uid")?);
            Some(by_user && cgroups.as_ref().map_or(Some(true), |cgroups| cgroups.hold(tid))?)
        })
    }
}

/// The later stages of the shell pipeline that our stdout feeds. Tracing them would feed them more.
fn pipeline(descriptor: u32) -> Vec<u32> {
    let pipe_at = |pid: u32, fd: u32| {
        let link = fs::read_link(Path::new("/proc").join(format!("{pid}/fd/{fd}"))).ok();
        link.filter(|link| link.to_string_lossy().starts_with("pipe:"))
    };
    let mut stages = Vec::new();
    // The shell may not yet have started the next stage.
    for pause in [0, 5, 20] {
        let mut pipes: Vec<PathBuf> = pipe_at(std::process::id(), descriptor).into_iter().collect();
        if pipes.is_empty() || !stages.is_empty() {
            break;
        }
        std::thread::sleep(Duration::from_millis(pause));
        let mut inputs: Vec<_> =
            procs::all().into_iter().filter_map(|pid| Some((pid, pipe_at(pid, 0)?))).collect();
        while let Some(pipe) = pipes.pop() {
            for (pid, _) in inputs.extract_if(.., |(_, input)| *input == pipe) {
                stages.push(pid);
                pipes.extend(pipe_at(pid, 1));
            }
        }
    }
    stages
}
