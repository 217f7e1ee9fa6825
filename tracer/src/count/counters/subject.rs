//! Whose events are counted. Counters see no samples, and so cannot be filtered afterwards.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::error::usage;
use crate::event::EventSpec;
use crate::query::Selection;
use crate::sys::kernel;
use crate::sys::procs::Target;
use crate::tracee::{Exposure, Targets};

pub struct Subject {
    pub selection: Selection,
    pub(super) targets: Targets,
    /// A process that has not made its exec yet, in place of the whole machine.
    pub command: Option<u32>,
    /// Keep the counts of the CPUs apart.
    pub per_cpu: bool,
    /// Use the kernel's return probe even where it could do harm.
    pub force_uretprobe: bool,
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
        let (targets, selection) = (Targets::find(selection, false)?, selection.clone());
        Ok(Self { selection, targets, command: None, per_cpu, force_uretprobe: false })
    }

    /// Whether CPUs are counted, rather than tasks.
    pub fn is_whole_cpus(&self) -> bool {
        self.command.is_none() && !self.selection.has_ids()
    }

    /// Before Linux 5.13, the counters that new threads inherit go to new processes too.
    pub(super) fn leaves_out_children(&self) -> bool {
        !self.selection.follow && kernel::has_inherit_thread()
    }

    /// Whether every selected process and thread has ended.
    pub fn is_gone(&self) -> bool {
        self.selection.has_ids() && !self.targets.tasks.iter().any(Target::is_alive)
    }

    /// The same tasks on every CPU, unless CPUs are counted.
    pub(super) fn by_ids(&self) -> Option<Selection> {
        let Selection { mut pids, tids, follow, .. } = self.selection.clone();
        pids.extend(self.command);
        (!self.is_whole_cpus()).then(|| Selection { pids, tids, follow, ..Selection::default() })
    }

    /// The threads to open counters for, each with whether the threads that it starts count too.
    pub(super) fn threads(&self) -> BTreeSet<(u32, bool)> {
        let named = self.targets.threads().into_iter().map(|(task, tid)| (tid, task.tid.is_none()));
        named.chain(self.command.map(|pid| (pid, true))).collect()
    }

    /// Refuses the probes that could do harm, and gives notes on what the counts can miss or add.
    pub(super) fn vet(&self, specs: &[EventSpec]) -> Result<Vec<String>> {
        let exposure = match self.selection.has_ids() {
            _ if self.force_uretprobe => Exposure::Accepted,
            true => Exposure::Processes(self.targets.processes()),
            false => Exposure::Unsafe("without --tid it would be in every process"),
        };
        let mut notes = Vec::new();
        let inherits = self.command.is_some() || !self.selection.pids.is_empty();
        if inherits && !self.selection.follow && !self.leaves_out_children() {
            notes.push("this kernel counts the processes that the target starts too; leaving them out needs Linux 5.13".into());
        }
        for spec in specs.iter().filter(|spec| spec.unavailable.is_none()) {
            let Some(probe) = &spec.probe else { continue };
            // To pass a probe on to a new task, the kernel looks for its name in the *target's*
            // memory, and makes the target's `clone` fail.
            if self.command.is_some() || !self.selection.pids.is_empty() {
                return Err(usage(format!(
                    "{} cannot be counted for --pid or a COMMAND, as the kernel cannot pass a probe \
                     on to new threads; give -a, --cgroup or --tid",
                    spec.name
                )));
            }
            let Some(path) = probe.path() else { continue };
            // A counter cannot tell the returns that follow a tail call from others.
            if probe.on_return && !probe.has_plain_returns() {
                let why = probe.hidden_returns().map_or("it has a tail call", |(_, why)| why);
                notes.push(exposure.vet(&spec.name, path, why)?);
            }
        }
        Ok(notes)
    }
}
