//! Turns a relayed record into a sample of its own event, so that nothing later knows of the relay.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::abi::{Head, flag};
use super::tables;
use crate::live::groups;
use crate::live::plan::{Plan, Planned};
use crate::live::request::Request;
use crate::live::route::Route;
use crate::record::attr::sample;
use crate::record::{Cursor, Event, Origin, RecordWriter, Sample, SampleParts, context, misc};
use crate::stream::{Batch, Key, checked};
use crate::tracepoint::{Field, Shape, Target};

/// How long the stream waits for the exit of a call whose string could not be read at its enter.
const PATCH_WAIT_NS: u64 = 30_000_000;
/// Room for the fields that a sample gains here, in a record of at most 64 kB.
const MAX_RECORD: usize = u16::MAX as usize - 64;

struct Rule {
    event: Arc<Event>,
    checked: u8,
    /// The padding between its fields, which holds stale memory.
    gaps: Vec<Range<usize>>,
    fixed_size: usize,
    dynamic: Vec<Field>,
    /// The field that the kernel takes as the period.
    period: Option<Field>,
    is_syscall: bool,
    /// It samples registers only to tell the ABI.
    adds_registers: bool,
}

pub struct Relay {
    rules: Vec<Rule>,
    /// The layout of the rings' samples.
    carrier: Event,
    /// Samples that lack a string, with their CPU, and the raw data that completes them; by time
    /// and thread. The two may come through different rings, in either order.
    waiting: FxHashMap<(u64, u32), (u32, Vec<u8>)>,
    patches: FxHashMap<(u64, u32), Vec<u8>>,
    raw: RefCell<Vec<u8>>,
}

#[inline]
fn split(data: &[u8]) -> Option<(Head, &[u8])> {
    let mut cursor = Cursor::new(data);
    let mut fields = Cursor::new(cursor.take(size_of::<Head>())?);
    let head = Head {
        time: fields.u64()?,
        ip: fields.u64()?,
        pid: fields.u32()?,
        tid: fields.u32()?,
        event: fields.u16()?,
        flags: fields.u16()?,
        len: fields.u32()?,
    };
    Some((head, cursor.take(head.len as usize)?))
}

impl Rule {
    fn new(planned: &Planned, carrier: &Event, runs_filters: bool) -> Self {
        let format = planned.event.format.as_deref();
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
        let is_syscall = matches!(planned.route, Route::Syscall(_));
        fields.retain(|field| matches!(field.shape, Shape::Dynamic { .. }) && !is_syscall);
        Self {
            event: Arc::clone(&planned.event),
            checked: checked::TASK
                | if runs_filters && !planned.is_half { checked::FIELDS } else { 0 },
            gaps,
            fixed_size: end,
            dynamic: fields.into_iter().cloned().collect(),
            period: counts
                .and_then(|format| format.field("runtime").or(format.field("delay")))
                .cloned(),
            is_syscall,
            adds_registers: planned.event.attr.samples(sample::REGS_USER)
                && !carrier.attr.samples(sample::REGS_USER),
        }
    }

    /// Copies raw data, less its padding.
    #[inline]
    fn clean(&self, raw: &[u8], out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(raw);
        let starts = self.dynamic.iter().filter_map(|field| field.bytes(raw, Target::HOST));
        let data = starts
            .map(|data| data.as_ptr().addr() - raw.as_ptr().addr())
            .filter(|&start| start >= self.fixed_size)
            .min();
        for gap in self.gaps.iter().cloned().chain(data.map(|data| self.fixed_size..data)) {
            out.get_mut(gap).unwrap_or_default().fill(0);
        }
    }
}

impl Relay {
    pub fn new(request: &Request, plan: &Plan) -> Self {
        let (carrier, runs_filters) =
            (Event::new(0, String::new(), groups::relay_attr(request)), tables::runs_filters());
        let rules =
            plan.events.iter().map(|planned| Rule::new(planned, &carrier, runs_filters)).collect();
        Self {
            rules,
            carrier,
            waiting: FxHashMap::default(),
            patches: FxHashMap::default(),
            raw: RefCell::default(),
        }
    }

    /// When a sample was written; not known for a patch, which has the time of its enter.
    #[inline]
    pub fn time(&self, bytes: &[u8]) -> Option<u64> {
        let (head, _) = split(Sample::new(bytes, &self.carrier).raw()?)?;
        (head.flags & flag::PATCH == 0).then_some(head.time)
    }

    /// Takes a sample from the ring of `cpu`.
    #[inline]
    pub fn take(&mut self, bytes: &[u8], cpu: u32, out: &mut Batch) -> Option<()> {
        let data = Sample::new(bytes, &self.carrier).raw()?;
        let (head, raw) = split(data)?;
        if head.flags & flag::PATCH != 0 {
            self.patches.insert((head.time, head.tid), raw.into());
        } else if head.flags & flag::INCOMPLETE != 0 {
            self.waiting.insert((head.time, head.tid), (cpu, bytes.into()));
        } else {
            self.write(bytes, data, &head, raw, cpu, out);
        }
        Some(())
    }

    /// Writes the waiting samples whose patch has come or is overdue, given that every ring has
    /// been read up to `horizon`. Returns the time up to which nothing is waiting.
    pub fn settle(&mut self, horizon: u64, out: &mut Batch) -> u64 {
        let settled = |key: &(u64, u32), _: &mut _| {
            self.patches.contains_key(key) || key.0 + PATCH_WAIT_NS < horizon
        };
        for (key, (cpu, bytes)) in self.waiting.extract_if(settled).collect::<Vec<_>>() {
            let patch = self.patches.remove(&key);
            let data = Sample::new(&bytes, &self.carrier).raw().unwrap_or_default();
            if let Some((head, raw)) = split(data) {
                let patch = patch.as_deref().filter(|patch| bytes.len() + patch.len() < MAX_RECORD);
                self.write(&bytes, data, &head, patch.unwrap_or(raw), cpu, out);
            }
        }
        self.patches.retain(|key, _| key.0 >= horizon);
        self.waiting.keys().map(|key| key.0 - 1).fold(horizon, u64::min)
    }

    /// `data` is the raw data of the ring's record `bytes`.
    #[inline]
    fn write(&self, bytes: &[u8], data: &[u8], head: &Head, raw: &[u8], cpu: u32, out: &mut Batch) {
        let Some(rule) = self.rules.get(usize::from(head.event)) else { return };
        let cleaned = &mut self.raw.borrow_mut();
        rule.clean(raw, cleaned);
        let mut callchain =
            Sample::new(bytes, &self.carrier).callchain().unwrap_or_default().bytes();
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
        let after_data = data.as_ptr_range().end.addr() - bytes.as_ptr().addr();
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
            rest: if rule.adds_registers { registers.as_flattened() } else { &bytes[after_data..] },
        };
        let mode = if (head.ip as i64) < 0 { misc::KERNEL } else { misc::USER };
        let origin = Origin { pid: head.pid, tid: head.tid, time: head.time, cpu, misc: mode };
        let unchecked = if head.flags & flag::UNFILTERED != 0 { checked::FIELDS } else { 0 };
        let key = Key { time: head.time, event: head.event, checked: rule.checked & !unchecked };
        out.push_with(key, |out| RecordWriter::new(out, &rule.event, origin).sample(&parts));
    }
}
