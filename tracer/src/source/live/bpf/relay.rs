//! Turns a relayed record into a sample of its own event, so that nothing later knows of the relay.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::abi::{Head, flag};
use super::misses::{Misses, Skipped};
use super::record::RelayedRecord;
use crate::model::record::attr::sample;
use crate::model::record::{Event, Origin, RecordWriter, Sample, SampleParts, context, misc};
use crate::model::span;
use crate::model::summary::SummaryRecord;
use crate::model::tracepoint::{Field, Target};
use crate::query::capture::CapturePlan;
use crate::source::live::groups;
use crate::source::live::plan::{Planned, TracePlan};
use crate::source::live::request::Request;
use crate::source::live::route::Route;
use crate::stream::{Batch, Key, checked};

/// How long the stream waits for the exit of a call whose string could not be read at its enter:
/// while much waits behind it, otherwise, and for an exec, which takes long and does not block.
const CROWDED_WAIT_NS: u64 = 30_000_000;
const PATCH_WAIT_NS: u64 = 250_000_000;
const EXEC_WAIT_NS: u64 = 10_000_000_000;
/// Leaves room for a sample's fixed fields, in a record of at most 64 kB.
const MAX_RECORD: usize = u16::MAX as usize - 128;

struct Rule {
    event: Arc<Event>,
    checked: u8,
    /// The padding between its fields, which holds stale memory.
    gaps: Vec<Range<usize>>,
    /// The field that the kernel takes as the period.
    period: Option<Field>,
    is_syscall: bool,
    is_exec: bool,
    duration: Option<Field>,
    /// It samples registers only to tell the ABI.
    adds_registers: bool,
}

pub struct Relay {
    /// By event.
    rules: Vec<Rule>,
    carrier: Arc<Event>,
    /// Samples that lack a string, and the raw data that completes them; by time and thread. The
    /// two may come through different rings, in either order.
    waiting: FxHashMap<(u64, u32), Incomplete>,
    patches: FxHashMap<(u64, u32), Vec<u8>>,
    raw: RefCell<Vec<u8>>,
}

/// A sample that lacks a string.
struct Incomplete {
    cpu: u32,
    head: Head,
    raw: Vec<u8>,
    callchain: Vec<u8>,
    rest: Vec<u8>,
}

impl Rule {
    /// `planned` is the event itself, or else its start.
    fn new(event: &Arc<Event>, planned: &Planned, carrier: &Event) -> Self {
        let format = event.format.as_deref();
        let mut fields: Vec<&Field> = format.iter().flat_map(|format| &format.fields).collect();
        fields.sort_by_key(|field| field.offset);
        // The programs write all of the first eight bytes.
        let (mut gaps, mut end) = (Vec::new(), 8);
        for field in &fields {
            gaps.extend(Some(end..field.offset).filter(|gap| !gap.is_empty()));
            end = end.max(field.offset + field.size);
        }
        let counts = format
            .filter(|format| format.system == "sched" && format.name.starts_with("sched_stat_"));
        Self {
            event: Arc::clone(event),
            checked: match (planned.any_task, planned.is_half) {
                (true, _) => 0,
                // Only an exit tests the task's name.
                _ if span::is_unfinished(event) && event.name == planned.event.name => {
                    checked::IDS | checked::OWNER
                }
                (false, true) => checked::TASK,
                (false, false) => checked::TASK | checked::FIELDS,
            },
            gaps,
            period: counts
                .and_then(|format| format.field("runtime").or(format.field("delay")))
                .cloned(),
            is_syscall: matches!(planned.route, Route::Syscall(_)),
            is_exec: planned.captures.iter().any(CapturePlan::is_exec),
            duration: format.and_then(span::duration_field).cloned(),
            adds_registers: event.attr.samples(sample::REGS_USER)
                && !carrier.attr.samples(sample::REGS_USER),
        }
    }

    /// Copies raw data, less its padding.
    #[inline]
    fn clean(&self, raw: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(raw);
        for gap in self.gaps.iter().cloned() {
            out.get_mut(gap).unwrap_or_default().fill(0);
        }
    }
}

impl Relay {
    pub fn new(request: &Request, plan: &TracePlan) -> Self {
        let carrier = Event::new(0, String::new(), groups::relay_attr(request));
        let own = plan.events.iter().map(|planned| (&planned.event, planned));
        let side_band = plan.events.first().map(|any| (plan.side_band(), any));
        let made = plan.made.iter().map(|made| (&made.event, &plan.events[made.start]));
        let rules = own
            .chain(side_band)
            .chain(made)
            .map(|(event, planned)| Rule::new(event, planned, &carrier))
            .collect();
        Self {
            rules,
            carrier: Arc::new(carrier),
            waiting: FxHashMap::default(),
            patches: FxHashMap::default(),
            raw: RefCell::default(),
        }
    }

    /// The layout of the rings' samples.
    pub fn carrier(&self) -> Arc<Event> {
        Arc::clone(&self.carrier)
    }

    /// Takes a record of the programs on `cpu`.
    #[inline]
    pub fn take(
        &mut self,
        record: &RelayedRecord<'_>,
        cpu: u32,
        misses: &mut Misses,
        out: &mut Batch,
    ) {
        let &RelayedRecord { head, raw, callchain, rest } = record;
        if record.has(flag::PATCH) {
            self.patches.insert((head.time, head.tid), raw.into());
        } else if record.has(flag::INCOMPLETE) {
            let (raw, callchain, rest) = (raw.into(), callchain.into(), rest.into());
            self.waiting
                .insert((head.time, head.tid), Incomplete { cpu, head, raw, callchain, rest });
        } else if !record.has(flag::UNLESS_SKIPPED) || self.is_one_call(record, misses) {
            self.write(record, cpu, out);
        }
    }

    fn is_one_call(&self, span: &RelayedRecord<'_>, misses: &mut Misses) -> bool {
        let Some(rule) = self.rules.get(usize::from(span.head.event)) else { return false };
        let duration = rule.duration.as_ref().and_then(|it| it.unsigned(span.raw, Target::HOST));
        let kind = if rule.is_syscall { Skipped::Syscall } else { Skipped::Kprobe };
        misses.admit(kind, span.head.time.saturating_sub(duration.unwrap_or(0))..span.head.time)
    }

    /// Writes the waiting samples whose patch has come or is overdue, given that every ring has
    /// been read up to `horizon`. Returns the time up to which nothing is waiting.
    pub fn settle(&mut self, horizon: u64, is_crowded: bool, out: &mut Batch) -> u64 {
        let settled = |key: &(u64, u32), sample: &mut Incomplete| {
            let wait = match self.rules.get(usize::from(sample.head.event)) {
                _ if is_crowded => CROWDED_WAIT_NS,
                Some(rule) if rule.is_exec => EXEC_WAIT_NS,
                _ => PATCH_WAIT_NS,
            };
            self.patches.contains_key(key) || key.0 + wait < horizon
        };
        for (key, sample) in self.waiting.extract_if(settled).collect::<Vec<_>>() {
            let Incomplete { cpu, head, raw, callchain, rest } = &sample;
            let fits = |patch: &Vec<u8>| callchain.len() + patch.len() + rest.len() < MAX_RECORD;
            let patch = self.patches.remove(&key).filter(fits);
            let raw = patch.as_ref().unwrap_or(raw);
            self.write(&RelayedRecord { head: *head, raw, callchain, rest }, *cpu, out);
        }
        self.patches.retain(|key, _| key.0 >= horizon);
        self.waiting.keys().map(|key| key.0 - 1).fold(horizon, u64::min)
    }

    #[inline]
    pub(super) fn write(&self, record: &RelayedRecord<'_>, cpu: u32, out: &mut Batch) {
        let Head { time, event, .. } = record.head;
        let Some(rule) = self.rules.get(usize::from(event)) else { return };
        let unchecked = if record.has(flag::UNFILTERED) { checked::FIELDS } else { 0 };
        let key = Key { time, event, checked: rule.checked & !unchecked };
        out.push_with(key, |out| self.write_sample(rule, record, cpu, out));
    }

    /// Writes a record as the first sample of its group.
    pub(super) fn write_first_sample(
        &self,
        record: &RelayedRecord<'_>,
        cpu: u32,
        time: u64,
        out: &mut Batch,
    ) {
        let Some(rule) = self.rules.get(usize::from(record.head.event)) else { return };
        let mut bytes = Vec::new();
        self.write_sample(rule, record, cpu, &mut bytes);
        let first = SummaryRecord::FirstSample {
            group: record.head.lost,
            sample: Sample::new(&bytes, &rule.event),
        };
        out.push_with(Key::new(time, rule.event.index), |out| first.write(out));
    }

    #[inline]
    fn write_sample(&self, rule: &Rule, record: &RelayedRecord<'_>, cpu: u32, out: &mut Vec<u8>) {
        let &RelayedRecord { head, raw, mut callchain, rest } = record;
        let cleaned = &mut self.raw.borrow_mut();
        rule.clean(raw, cleaned);
        if rule.is_syscall && !callchain.is_empty() {
            // The kernel's frames are those of our own program.
            let user = callchain
                .as_chunks()
                .0
                .iter()
                .position(|word| *word == context::USER.to_le_bytes());
            callchain = user.map_or(&[], |user| &callchain[8 * user..]);
        }
        let abi: u64 = if head.flags & flag::COMPAT != 0 { 1 } else { 2 };
        let registers = [abi.to_le_bytes(), head.ip.to_le_bytes()];
        let parts = SampleParts {
            ip: head.ip,
            addr: 0,
            period: rule
                .period
                .as_ref()
                .and_then(|field| field.unsigned(raw, Target::HOST))
                .unwrap_or(1),
            callchain,
            raw: cleaned,
            rest: if rule.adds_registers { registers.as_flattened() } else { rest },
        };
        let mode = if (head.ip as i64) < 0 { misc::KERNEL } else { misc::USER };
        let origin = Origin { pid: head.pid, tid: head.tid, time: head.time, cpu, misc: mode };
        RecordWriter::new(out, &rule.event, origin).sample(&parts);
    }
}
