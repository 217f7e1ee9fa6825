//! When a thread starts to wait for a CPU, and when it gets one.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::model::record::{Event, Header, Origin, RecordWriter, Sample, SampleParts, UNKNOWN};
use crate::model::tracepoint::Field;
use crate::query::pair::Pair;
use crate::stream::machine::Machine;

/// The bits of a switch's `prev_state` that say that the thread cannot run.
const BLOCKED: u64 = 0xff;

pub(super) struct RunQueue {
    /// The place of each event that wakes a thread, with the field that says which.
    wakeups: Vec<(usize, Field)>,
    /// That of the switch, with `prev_pid`, `prev_state` and `next_pid`.
    switch: (usize, [Field; 3]),
    /// The thread that each CPU runs.
    running: FxHashMap<Option<u32>, u32>,
    span: Arc<Event>,
}

/// What one sample does to threads.
#[derive(Default)]
pub(super) struct Change {
    pub runs: Option<u32>,
    pub sleeps: Option<u32>,
    /// With whether it cannot have been waiting already.
    pub waits: Option<(u32, bool)>,
}

impl RunQueue {
    pub fn new(pair: &Pair, header: &Header, span: usize) -> Result<Self> {
        let field = |event: &str, name: &str| {
            let event = header.events.iter().find(|it| it.name == event);
            let found =
                event.and_then(|it| Some((it.index, it.format.as_ref()?.field(name)?.clone())));
            found.with_context(|| format!("{} needs the field {name}", pair.name))
        };
        let wakeups = pair.starts.iter().filter(|start| **start != pair.end);
        let [previous, state, next] =
            ["prev_pid", "prev_state", "next_pid"].map(|it| field(&pair.end, it));
        let (switch, previous) = previous?;
        Ok(Self {
            wakeups: wakeups.map(|event| field(event, "pid")).collect::<Result<_>>()?,
            switch: (switch, [previous, state?.1, next?.1]),
            running: FxHashMap::default(),
            span: Arc::clone(&header.events[span]),
        })
    }

    /// If a thread starts to wait, `start` gets the record of that.
    pub fn sample(
        &mut self,
        sample: &Sample<'_>,
        machine: &Machine,
        start: &mut Vec<u8>,
    ) -> Option<Change> {
        let (format, raw) = sample.tracepoint()?;
        let (index, number) =
            (sample.event().index, |field: &Field| field.unsigned(raw, format.target));
        let mut change = Change::default();
        if index == self.switch.0 {
            let [previous, state, next] = self.switch.1.each_ref().map(number);
            let (previous, next) = (previous? as u32, next? as u32);
            self.running.insert(sample.cpu(), next);
            change.runs = Some(next);
            match state? & BLOCKED {
                0 => change.waits = Some((previous, true)),
                _ => change.sleeps = Some(previous),
            }
        } else {
            let tid = number(&self.wakeups.iter().find(|(event, _)| *event == index)?.1)? as u32;
            let is_running =
                sample.tid() == Some(tid) || self.running.values().any(|&it| it == tid);
            change.waits = (!is_running).then_some((tid, false));
        }
        change.waits = change.waits.filter(|&(tid, _)| tid != 0);
        if let Some((tid, is_preempted)) = change.waits {
            let id = if format.target.big_endian { tid.swap_bytes() } else { tid };
            let raw = [[0, 0, is_preempted.into(), 0], id.to_le_bytes()];
            let pid = machine.tasks.thread(tid).map_or(UNKNOWN, |thread| thread.pid);
            let parts = SampleParts { raw: raw.as_flattened(), ..SampleParts::default() };
            start.clear();
            RecordWriter::new(start, &self.span, Origin { pid, tid, ..Origin::at(0) })
                .sample(&parts);
        }
        Some(change)
    }
}
