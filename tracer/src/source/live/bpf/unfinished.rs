//! The spans that the programs' maps still have at the stop.

use std::mem::offset_of;

use anyhow::{Context, Result};

use super::abi::{Head, OpenSpan, flag};
use super::generate::PAIR_MAPS;
use super::{Programs, Relay, RelayedRecord};
use crate::model::wire::Cursor;
use crate::source::live::plan::{Made, OpenRecords, TracePlan};
use crate::stream::Batch;
use crate::sys::bpf::Barrier;
use crate::sys::procs::Target;

impl Programs {
    /// Gives them as samples of this time, a batch at a time.
    pub fn read_unfinished(
        &self,
        plan: &TracePlan,
        relay: &Relay,
        time: u64,
        mut give: impl FnMut(Batch),
    ) -> Result<()> {
        if plan.made.iter().all(|made| made.unfinished.is_none()) {
            return Ok(());
        }
        Barrier::new()
            .and_then(|barrier| barrier.wait())
            .context("cannot wait for the eBPF programs")?;
        let (mut run, mut raw) = (Batch::default(), Vec::new());
        for (name, map) in &self.loader.span_maps {
            let visit = |entry: &[u8]| {
                if let Some(open) = open_record(name, entry)
                    && let Some(span) = write(&open, plan, time, &mut raw)
                {
                    relay.write(&span, open.head.lost as u32, &mut run);
                }
                if run.size() >= Batch::TARGET_SIZE {
                    give(std::mem::take(&mut run));
                }
            };
            map.for_each(visit).context("cannot read eBPF's map of open spans")?;
        }
        give(run);
        Ok(())
    }
}

/// A call ends with its thread or its goroutine's process, though its entry may stay.
fn open_record<'a>(map: &str, entry: &'a [u8]) -> Option<RelayedRecord<'a>> {
    if PAIR_MAPS.contains(&map) {
        return RelayedRecord::first(entry);
    }
    let is_open = Cursor::at(entry, offset_of!(OpenSpan, is_open)).u32()? != 0;
    let record = RelayedRecord::first(&entry[size_of::<OpenSpan>()..]).filter(|_| is_open)?;
    let Head { pid, tid, .. } = record.head;
    (map != "CALLS" || Target::find(pid, Some(tid)).is_some()).then_some(record)
}

fn write<'a>(
    open: &RelayedRecord<'a>,
    plan: &TracePlan,
    time: u64,
    raw: &'a mut Vec<u8>,
) -> Option<RelayedRecord<'a>> {
    let (event, OpenRecords { are_starts, layout, .. }) =
        plan.made.iter().find_map(|Made { event, unfinished, .. }| {
            Some((
                event,
                unfinished.as_ref().filter(|it| it.event == usize::from(open.head.event))?,
            ))
        })?;
    let duration = time.saturating_sub(open.head.time);
    if *are_starts {
        layout.write(open.raw, &[], duration, raw)?;
    } else {
        open.raw.clone_into(raw);
        layout.stamp(duration, raw)?;
    }
    let flags = open.head.flags | flag::UNFILTERED;
    Some(RelayedRecord {
        head: Head { time, event: event.index as u16, flags, ..open.head },
        raw,
        ..*open
    })
}
