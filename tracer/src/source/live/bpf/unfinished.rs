//! The spans that the programs' maps still have: at the stop, and the calls that hang.

use std::hash::BuildHasher;
use std::mem::offset_of;

use anyhow::{Context, Result};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::abi::{Head, OpenSpan, flag};
use super::generate::PAIR_MAPS;
use super::{Programs, Relay, RelayedRecord};
use crate::model::wire::Cursor;
use crate::query::Selection;
use crate::source::live::plan::{Made, OpenRecords, TracePlan};
use crate::source::live::route::Route;
use crate::stream::Batch;
use crate::sys::bpf::Barrier;
use crate::sys::kernel;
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

/// Looks for the system calls that hang, and gives each once.
pub struct Hangs {
    least_ns: u64,
    /// The start of the calls that were already blocked, while those are still to be given.
    began: Option<u64>,
    next_scan: u64,
    /// What the last scan saw, by thread and start: a hash of the entry, or `None` once it was given.
    /// The programs may be writing an entry, so it counts only if two scans find it the same.
    seen: FxHashMap<(u32, u64), Option<u64>>,
}

impl Hangs {
    const SCAN_NS: u64 = 100_000_000;
    /// Scans take at most one part in this of the time.
    const SHARE: u64 = 50;

    pub fn new(selection: &Selection, began: u64) -> Option<Self> {
        let (least_ns, is_prompt) = selection.hang_ns()?;
        Some(Self {
            least_ns,
            began: is_prompt.then_some(began),
            next_scan: 0,
            seen: FxHashMap::default(),
        })
    }

    pub fn scan(&mut self, programs: &Programs, plan: &TracePlan, relay: &Relay, out: &mut Batch) {
        let now = kernel::now();
        let map = programs.loader.span_maps.iter().find(|(name, _)| *name == "SPANS");
        let Some((name, map)) = map.filter(|_| now >= self.next_scan) else { return };
        let (last, began, mut raw) =
            (std::mem::take(&mut self.seen), self.began.take(), Vec::new());
        let mut hung: Vec<(u64, u64, Vec<u8>)> = Vec::new();
        // The next scan sees what this one fails to.
        let _ = map.for_each(|entry| {
            let is_call = |it: &RelayedRecord<'_>| {
                plan.events
                    .get(usize::from(it.head.event))
                    .is_some_and(|it| matches!(it.route, Route::Syscall(_)))
            };
            let Some(open) = open_record(name, entry).filter(is_call) else { return };
            let (key, hash) = (
                (open.head.tid, open.head.time),
                FxBuildHasher.hash_one((open.raw, open.callchain)),
            );
            let has_hung =
                now.saturating_sub(key.1) >= self.least_ns && last.get(&key) == Some(&Some(hash));
            let time = began.filter(|&it| it == key.1).or(has_hung.then_some(now));
            hung.extend(time.map(|time| (key.1, time, entry.into())));
            self.seen
                .insert(key, (time.is_none() && last.get(&key) != Some(&None)).then_some(hash));
        });
        hung.sort_by_key(|&(start, ..)| start);
        for (open, time) in hung.iter().filter_map(|it| Some((open_record(name, &it.2)?, it.1))) {
            write(&open, plan, time, &mut raw)
                .inspect(|it| relay.write(it, open.head.lost as u32, out));
        }
        self.next_scan = now + Self::SCAN_NS.max(Self::SHARE * (kernel::now() - now));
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
