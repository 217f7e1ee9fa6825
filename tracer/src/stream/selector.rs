//! The user-space evaluator of a [`Selection`].

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::machine::{Comm, Machine};
use super::owner::Owners;
use super::{Key, checked};
use crate::model::record::{Body, Event, Header, LossReason, Record, Sample, TaskChange, kind};
use crate::query::{EventRule, OwnerProbe, Selection, involving};

pub struct Selector {
    selection: Selection,
    rules: Vec<EventRule>,
    pids: FxHashSet<u32>,
    tids: FxHashSet<u32>,
    /// Processes that are selected because they were followed.
    followed: FxHashSet<u32>,
    /// With `--tree` in a recording: the processes that were there at its start, by their parents.
    children: FxHashMap<u32, Vec<u32>>,
    /// How many followed ones there may be before the ones that are long gone are dropped.
    prune_at: usize,
    /// Processes that are never selected: the tracer and the readers of its output.
    excluded: Vec<u32>,
    owners: Option<Owners>,
    /// Live, the given ids belong to tasks that exist, so a new task with one of them is another.
    live: bool,
    takes_any_task: bool,
    /// Task records were lost, so a task that the machine does not know may be a selected one.
    missed_tasks: bool,
    of_unknown_tasks: u64,
    /// Samples in which a filter could not read what it tests.
    unreadable: u64,
}

impl Selector {
    pub fn new(selection: &Selection, header: &Header) -> Result<Self> {
        Self::for_live(selection, header, None, Vec::new())
    }

    /// With what only the live source knows.
    pub fn for_live(
        selection: &Selection,
        header: &Header,
        probe: Option<OwnerProbe>,
        excluded: Vec<u32>,
    ) -> Result<Self> {
        Ok(Self {
            rules: EventRule::for_output(selection, header)?,
            pids: selection.pids.iter().copied().collect(),
            tids: selection.tids.iter().copied().collect(),
            followed: FxHashSet::default(),
            children: FxHashMap::default(),
            prune_at: 0,
            takes_any_task: excluded.is_empty() && !selection.has_tasks(),
            excluded,
            owners: selection
                .has_owner()
                .then(|| Owners::new(selection, header, probe))
                .transpose()?,
            live: header.live,
            missed_tasks: false,
            of_unknown_tasks: 0,
            unreadable: 0,
            selection: selection.clone(),
        })
    }

    /// Takes in the events that a source added to its header.
    pub fn extend(&mut self, header: &Header) -> Result<()> {
        self.rules = EventRule::for_output(&self.selection, header)?;
        Ok(())
    }

    pub fn events<'a>(&self, header: &'a Header) -> Vec<&'a Event> {
        EventRule::selected(&self.rules, &self.selection, header)
    }

    #[inline]
    pub fn sample(&mut self, sample: &Sample<'_>, key: Key, machine: &Machine) -> bool {
        let is_unasked = (self.takes_any_task || key.checked & checked::TASK == checked::TASK)
            && self.selection.times.is_empty()
            && self.selection.cpus.is_empty()
            && matches!(self.rules[usize::from(key.event)], EventRule::Keep);
        is_unasked || self.judge(sample, key, machine)
    }

    fn judge(&mut self, sample: &Sample<'_>, key: Key, machine: &Machine) -> bool {
        let rule = &self.rules[usize::from(key.event)];
        if matches!(rule, EventRule::Drop) || !self.in_time(key.time) || !self.on_cpu(sample.cpu())
        {
            return false;
        }
        if let (EventRule::Filter(program), 0) = (rule, key.checked & checked::FIELDS) {
            let comm = || machine.tasks.comm(sample.tid()?).map(Comm::bytes);
            let verdict = program.judge(sample.raw().unwrap_or_default(), sample.cpu(), comm);
            if verdict.is_blind {
                let is_wanted = self.takes_task(sample, key, machine);
                self.unreadable += u64::from(is_wanted);
                return is_wanted && verdict.keeps;
            } else if !verdict.keeps {
                return false;
            }
        }
        self.takes_task(sample, key, machine)
    }

    fn takes_task(&mut self, sample: &Sample<'_>, key: Key, machine: &Machine) -> bool {
        if self.takes_any_task || key.checked & checked::TASK == checked::TASK {
            return true;
        }
        let (pid, tid) = (sample.pid(), sample.tid());
        let has_id = key.checked & checked::IDS != 0
            || self.has_id(pid, tid)
            || self.involves(sample, machine);
        let has_name = key.checked & checked::NAME != 0 || self.has_name(tid, machine);
        if self.missed_tasks && !(has_id && has_name) {
            let thread = tid.and_then(|tid| machine.tasks.thread(tid));
            let may_have_id = has_id || self.follows() && thread.is_none();
            let may_have_name = has_name || thread.is_none_or(|thread| thread.comm.is_none());
            self.of_unknown_tasks += u64::from(may_have_id && may_have_name);
        }
        has_id
            && has_name
            && (key.checked & checked::OWNER != 0
                || self.owners.as_mut().is_none_or(|owners| owners.sample(sample)))
    }

    /// How many samples were left out because what would decide on them was in lost task records.
    pub fn of_unknown_tasks(&self) -> u64 {
        self.of_unknown_tasks
    }

    pub fn unreadable(&self) -> u64 {
        self.unreadable
    }

    fn follows(&self) -> bool {
        self.selection.follow && self.selection.has_ids()
    }

    /// Takes note of a record that is not a sample, and says whether it is selected. `machine`
    /// has already seen it. A fork is selected if either of its tasks is.
    pub fn side_band(&mut self, record: &Record<'_>, key: Key, machine: &Machine) -> bool {
        if let Some(owners) = &mut self.owners {
            owners.observe(record, machine);
        }
        if key.checked & checked::IDS != 0 && record.is_snapshot() {
            // The source found a followed process, whose fork may have been lost.
            self.followed.extend(record.task().0);
        }
        let cpu = record.sample_id().cpu;
        let wanted = match record.body() {
            Body::Lost(loss) => {
                self.missed_tasks |= loss.reason == LossReason::SideBand;
                // Unlike a ring's loss, throttling is known to be of one event.
                if loss.reason == LossReason::Throttled
                    && self.rules[usize::from(key.event)] == EventRule::Drop
                {
                    return false;
                }
                let everywhere = cpu.is_none() || loss.reason == LossReason::SideBand;
                return (everywhere || self.on_cpu(cpu)) && self.in_time(record.time());
            }
            Body::Fork(task) => {
                if !record.is_snapshot() {
                    self.fork(&task, machine);
                } else if !self.live && !self.selection.trees.is_empty() && task.pid == task.tid {
                    self.found_child(&task);
                }
                self.task(Some(task.ppid), Some(task.ptid), machine)
                    || self.task(Some(task.pid), Some(task.tid), machine)
            }
            _ if record.kind() == kind::KSYMBOL => return true,
            _ => match record.task() {
                (None, None) => return true,
                (pid, tid) => self.task(pid, tid, machine),
            },
        };
        wanted && self.on_cpu(cpu) && self.in_time(record.time())
    }

    fn fork(&mut self, task: &TaskChange, machine: &Machine) {
        if self.live {
            self.pids.remove(&task.tid);
            self.tids.remove(&task.tid);
        }
        if task.pid == task.ppid || !self.follows() {
            return;
        }
        if self.has_id(Some(task.ppid), Some(task.ptid)) {
            self.followed.insert(task.pid);
        } else {
            self.followed.remove(&task.pid);
        }
        if self.followed.len() > self.prune_at {
            self.followed.retain(|&pid| machine.tasks.knows_process(pid));
            self.prune_at = 2 * self.followed.len() + 8192;
        }
    }

    /// A child may be listed ahead of its parent.
    fn found_child(&mut self, task: &TaskChange) {
        if !self.selection.trees.contains(&task.ppid) && !self.followed.contains(&task.ppid) {
            return self.children.entry(task.ppid).or_default().push(task.pid);
        }
        let mut found = vec![task.pid];
        while let Some(pid) = found.pop() {
            self.followed.insert(pid);
            found.extend(self.children.remove(&pid).into_iter().flatten());
        }
    }

    fn task(&mut self, pid: Option<u32>, tid: Option<u32>, machine: &Machine) -> bool {
        self.has_id(pid, tid)
            && self.has_name(tid, machine)
            && self.owners.as_mut().is_none_or(|owners| tid.is_some_and(|tid| owners.thread(tid)))
    }

    #[inline]
    fn has_id(&self, pid: Option<u32>, tid: Option<u32>) -> bool {
        if !self.selection.has_ids() {
            return pid.is_none_or(|pid| !self.excluded.contains(&pid));
        }
        pid.is_some_and(|pid| self.pids.contains(&pid) || self.followed.contains(&pid))
            || tid.is_some_and(|tid| self.tids.contains(&tid))
    }

    fn involves(&self, sample: &Sample<'_>, machine: &Machine) -> bool {
        let subject = || {
            let format = sample.event().format.as_deref()?;
            Some(involving::subject(format)?.unsigned(sample.raw()?, format.target)? as u32)
        };
        self.selection.involving
            && subject().is_some_and(|tid| {
                let pid = machine.tasks.thread(tid).map_or(tid, |thread| thread.pid);
                self.has_id(Some(pid), Some(tid))
            })
    }

    #[inline]
    fn has_name(&self, tid: Option<u32>, machine: &Machine) -> bool {
        let names = &self.selection.comms;
        names.is_empty()
            || tid.and_then(|tid| machine.tasks.comm(tid)).is_some_and(|comm| {
                // The kernel cuts names short, so a longer one matches its beginning.
                let cut = comm.bytes().len() == Selection::MAX_COMM;
                names
                    .iter()
                    .any(|name| name == comm.bytes() || cut && name.starts_with(comm.bytes()))
            })
    }

    #[inline]
    fn on_cpu(&self, cpu: Option<u32>) -> bool {
        self.selection.cpus.is_empty() || cpu.is_some_and(|cpu| self.selection.cpus.contains(&cpu))
    }

    #[inline]
    fn in_time(&self, time: u64) -> bool {
        let times = &self.selection.times;
        times.is_empty() || times.iter().any(|range| range.contains(&time))
    }
}
