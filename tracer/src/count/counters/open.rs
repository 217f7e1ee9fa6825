//! Opens each group of events on each of its CPUs and threads.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::{Count, READ_FORMAT, Reading, Subject};
use crate::event::{EventSpec, explain_open_error, is_unsupported, refusal_cause};
use crate::model::record::Attr;
use crate::model::record::attr::{flag, kind};
use crate::sys::perf_event::{PerfEvent, Scope};
use crate::sys::{cpus, kernel, limits};

/// For how long a counter should have counted.
#[derive(Clone, Copy)]
enum Expected {
    /// For as long as the kernel says that it was enabled.
    Enabled,
    /// For as long as it ran: it needs no PMU, so it never waits for one.
    Running,
    /// For as long as this one of [`OpenCounters::dummies`] ran.
    Dummy(usize),
}

/// One event in one place.
pub struct Counter {
    event: PerfEvent,
    pub cpu: Option<u32>,
    is_leader: bool,
    snapshot: bool,
    expected: Expected,
    last: Reading,
}

impl Counter {
    fn new(event: PerfEvent, cpu: Option<u32>, is_leader: bool, snapshot: bool) -> Self {
        Self {
            event,
            cpu,
            is_leader,
            snapshot,
            expected: Expected::Running,
            last: Reading::default(),
        }
    }

    /// What it has counted since it was last read.
    pub fn read(&mut self, dummies: &[Option<Reading>]) -> io::Result<Count> {
        let Some(mut now) = Reading::of(&self.event, READ_FORMAT)? else { return Ok(None.into()) };
        now.enabled = match self.expected {
            Expected::Enabled => now.enabled,
            Expected::Running => now.running,
            Expected::Dummy(at) => dummies[at].map_or(0, |it| it.running).max(now.running),
        };
        Ok(Some(now.since(std::mem::replace(&mut self.last, now), self.snapshot)).into())
    }
}

pub struct OpenCounters {
    /// For each event its counters, or why this machine cannot count it.
    pub events: Vec<Result<Vec<Counter>, String>>,
    /// A thread's counter on one CPU is "enabled" while the thread runs on other CPUs too, and
    /// scaling by that would invent counts. Each of these events counts nothing, and runs just when
    /// one thread is on one CPU.
    pub dummies: Vec<PerfEvent>,
}

impl OpenCounters {
    /// What to enable, in this order, to start it all.
    pub fn leaders(&self) -> impl DoubleEndedIterator<Item = &PerfEvent> {
        let counters = self.events.iter().flatten().flatten();
        counters.filter(|it| it.is_leader).map(|counter| &counter.event).chain(&self.dummies)
    }
}

#[derive(Clone, Copy)]
struct Place<'a> {
    scope: Scope<'a>,
    cpu: Option<u32>,
    inherit: bool,
}

/// The kernel's refusal of the event at this place in the list.
struct Refusal(usize, io::Error);

pub struct Opener<'a> {
    specs: &'a [EventSpec],
    subject: &'a Subject,
    threads: &'a BTreeSet<(u32, bool)>,
    /// The selected CPUs, or else the online ones.
    cpus: Vec<u32>,
    opened: OpenCounters,
    /// By thread and CPU.
    dummies: FxHashMap<(u32, u32), usize>,
}

fn needs_pmu(spec: &EventSpec) -> bool {
    spec.probe.is_none()
        && !matches!(spec.attr.kind, kind::SOFTWARE | kind::TRACEPOINT | kind::BREAKPOINT)
}

fn dummy_spec() -> EventSpec {
    EventSpec { attr: kernel::dummy_event(), ..EventSpec::default() }
}

/// A probe's instructions, whose counts add up to its own.
fn parts(spec: &EventSpec) -> Vec<EventSpec> {
    let part = |(probe, attr)| EventSpec { probe: Some(probe), attr, ..spec.clone() };
    spec.probe.iter().flat_map(|probe| probe.parts(&spec.attr)).map(part).collect()
}

/// What is opened for a probe in its group. A function may have no return.
fn first_part(spec: &EventSpec) -> Option<EventSpec> {
    spec.probe.as_ref().map(|_| parts(spec).into_iter().next().unwrap_or_else(dummy_spec))
}

impl<'a> Opener<'a> {
    pub fn new(
        specs: &'a [EventSpec],
        subject: &'a Subject,
        threads: &'a BTreeSet<(u32, bool)>,
    ) -> Result<Self> {
        ensure!(subject.is_whole_cpus() || !threads.is_empty(), "the target has ended");
        let selected = &subject.selection.cpus;
        let cpus = if selected.is_empty() { cpus::online()? } else { selected.clone() };
        let outcome = |spec: &EventSpec| spec.unavailable.clone().map_or(Ok(Vec::new()), Err);
        let opened =
            OpenCounters { events: specs.iter().map(outcome).collect(), dummies: Vec::new() };
        Ok(Self { specs, subject, threads, cpus, opened, dummies: FxHashMap::default() })
    }

    pub fn open(mut self) -> Result<OpenCounters> {
        let (mut groups, mut start) = (Vec::new(), 0);
        for group in EventSpec::groups(self.specs) {
            let is_counter = |&at: &usize| self.specs[at].is_counter();
            groups.push((start..start + group.len()).filter(is_counter).collect::<Vec<_>>());
            start += group.len();
        }
        self.check_cgroups()?;
        limits::reserve_descriptors(self.descriptors_for(&groups))?;
        groups.into_iter().try_for_each(|members| self.open_group(members))?;
        (0..self.specs.len()).try_for_each(|event| self.open_parts(event))?;
        Ok(self.opened)
    }

    /// Adds a probe's other instructions to the first, which is open in its group.
    fn open_parts(&mut self, event: usize) -> Result<()> {
        let (spec, places) = (&self.specs[event], self.places(&[event]));
        let sites = if self.opened.events[event].is_ok() { parts(spec) } else { Vec::new() };
        limits::reserve_descriptors((sites.len() * places.len()) as u64)?;
        for site in sites.into_iter().skip(1) {
            for &place in &places {
                let opened = match self.open_one(&site, place, None) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    Err(error) => bail!(explain_open_error(spec, &error)),
                    Ok(opened) => opened,
                };
                if let Ok(counters) = &mut self.opened.events[event] {
                    counters.push(Counter::new(opened, place.cpu, true, false));
                }
            }
        }
        Ok(())
    }

    /// The kernel has one errno for an unknown event and for a cgroup that it does not count in.
    fn check_cgroups(&self) -> Result<()> {
        let targets = &self.subject.targets;
        for (path, directory) in targets.cgroup_paths().iter().zip(&targets.cgroups) {
            let (scope, cpu) = (Scope::Cgroup(directory.as_fd()), self.cpus.first().copied());
            let trial = self.open_one(&dummy_spec(), Place { scope, cpu, inherit: false }, None);
            ensure!(
                !trial.is_err_and(|error| is_unsupported(&error)),
                "the perf_event controller is not active in {}; it must not be mounted as cgroup \
                 v1, and starts once any controller is enabled: write +pids to the root's \
                 cgroup.subtree_control",
                path.display()
            );
        }
        Ok(())
    }

    fn descriptors_for(&self, groups: &[Vec<usize>]) -> u64 {
        let (mut counters, mut has_dummies) = (0, false);
        for members in groups {
            let places = self.places(members);
            counters += members.len() * places.len();
            has_dummies |= places.iter().any(|place| place.cpu.is_some())
                && members.iter().any(|&member| needs_pmu(&self.specs[member]));
        }
        (counters + usize::from(has_dummies) * self.threads.len() * self.cpus.len()) as u64
    }

    fn places(&self, members: &[usize]) -> Vec<Place<'a>> {
        let limits = || members.iter().filter_map(|&member| self.specs[member].cpus.as_ref());
        let subject = self.subject;
        let by_cpu = subject.is_whole_cpus()
            || subject.per_cpu
            || !subject.selection.cpus.is_empty()
            || limits().next().is_some();
        let allowed = self.cpus.iter().filter(|cpu| limits().all(|only| only.contains(cpu)));
        let cpus = if by_cpu { allowed.copied().map(Some).collect() } else { vec![None] };
        let cgroups = subject.targets.cgroups.iter().map(|it| (Scope::Cgroup(it.as_fd()), false));
        let threads = self.threads.iter().map(|&(tid, inherit)| (Scope::Thread(tid), inherit));
        let scopes: Vec<_> = cgroups.chain(threads).collect();
        let scopes = if scopes.is_empty() { vec![(Scope::All, false)] } else { scopes };
        let on_cpus = |(scope, inherit)| cpus.iter().map(move |&cpu| Place { scope, cpu, inherit });
        scopes.into_iter().flat_map(on_cpus).collect()
    }

    /// Leaves out the members that cannot be counted, and takes a weak group apart if it must.
    fn open_group(&mut self, mut members: Vec<usize>) -> Result<()> {
        while !members.is_empty() {
            let places = self.places(&members);
            let is_weak = members.len() > 1 && self.specs[members[0]].weak_group;
            let (refused, reason) = match self.open_everywhere(&members, &places) {
                Ok(()) if !places.is_empty() => break,
                Ok(()) => {
                    let limited = members.iter().rfind(|&&at| self.specs[at].cpus.is_some());
                    let reason = "it can be counted on none of the selected CPUs";
                    (*limited.unwrap_or(&members[0]), reason.into())
                }
                Err(Refusal(refused, error)) => {
                    let mut spec = self.specs[refused].clone();
                    spec.attr.sample_period = 0;
                    spec.group_position = members.iter().position(|&member| member == refused);
                    if !is_unsupported(&error) && error.raw_os_error() != Some(libc::ENOSPC) {
                        bail!(explain_open_error(&spec, &error));
                    }
                    (refused, refusal_cause(&spec, &error))
                }
            };
            if is_weak && refused != members[0] {
                return members.iter().try_for_each(|&member| self.open_group(vec![member]));
            }
            self.opened.events[refused] = Err(reason);
            members.retain(|&member| member != refused);
        }
        Ok(())
    }

    fn open_everywhere(&mut self, members: &[usize], places: &[Place<'_>]) -> Result<(), Refusal> {
        let mut columns: Vec<Vec<Counter>> = members.iter().map(|_| Vec::new()).collect();
        for &place in places {
            match self.open_at(members, place) {
                Ok(row) => columns.iter_mut().zip(row).for_each(|(column, it)| column.push(it)),
                // The thread has ended since it was listed.
                Err(Refusal(_, error)) if error.raw_os_error() == Some(libc::ESRCH) => {}
                Err(refusal) => return Err(refusal),
            }
        }
        for (&member, column) in members.iter().zip(columns) {
            self.opened.events[member] = Ok(column);
        }
        Ok(())
    }

    fn open_at(&mut self, members: &[usize], place: Place<'_>) -> Result<Vec<Counter>, Refusal> {
        let mut row: Vec<Counter> = Vec::new();
        for &member in members {
            let (spec, leader) = (&self.specs[member], row.first().map(|leader| &leader.event));
            let event = self.open_one(spec, place, leader).map_err(|it| Refusal(member, it))?;
            row.push(Counter::new(event, place.cpu, row.is_empty(), spec.measure.snapshot));
        }
        let expected = match (place.scope, place.cpu) {
            _ if !members.iter().any(|&member| needs_pmu(&self.specs[member])) => Expected::Running,
            (Scope::Thread(tid), Some(cpu)) => {
                self.dummy((tid, cpu), place).map_err(|error| Refusal(members[0], error))?
            }
            _ => Expected::Enabled,
        };
        row.iter_mut().for_each(|counter| counter.expected = expected);
        Ok(row)
    }

    fn dummy(&mut self, key: (u32, u32), place: Place<'_>) -> io::Result<Expected> {
        if !self.dummies.contains_key(&key) {
            let event = self.open_one(&dummy_spec(), place, None)?;
            self.dummies.insert(key, self.opened.dummies.len());
            self.opened.dummies.push(event);
        }
        Ok(Expected::Dummy(self.dummies[&key]))
    }

    fn open_one(
        &self,
        spec: &EventSpec,
        place: Place<'_>,
        leader: Option<&PerfEvent>,
    ) -> io::Result<PerfEvent> {
        let first_part = first_part(spec);
        let spec = first_part.as_ref().unwrap_or(spec);
        let mut attr = Attr {
            sample_period: 0,
            sample_type: 0,
            read_format: READ_FORMAT,
            ..spec.attr.clone()
        };
        attr.set(flag::FREQ | flag::PRECISE_IP_MASK, false);
        attr.set(flag::DISABLED, true);
        attr.set(flag::ENABLE_ON_EXEC, self.subject.command.is_some());
        attr.set(flag::INHERIT, place.inherit);
        attr.set(flag::INHERIT_THREAD, place.inherit && self.subject.leaves_out_children());
        spec.open(&attr, place.scope, place.cpu, leader)
    }
}
