//! Reading what the programs have added up.
//!
//! They use one half of each table at a time. To read a half, we turn them to the other and wait for
//! those that are running. So each event is in exactly one reading.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use aya::maps::{MapData, RingBuf};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::abi::{Cell, Control, Head, SumLimits, epoch, value};
use super::programs::word;
use super::{Programs, Relay, RelayedRecord};
use crate::model::summary::{Bucket, GroupSum, SummaryRecord};
use crate::source::live::plan::SumPlan;
use crate::stream::{Batch, Key};
use crate::sys::bpf::Barrier;
use crate::sys::kernel;
use crate::sys::shared::SharedMemory;

const CELL_WORDS: usize = size_of::<Cell>() / 8;
/// A table is read when one part in this of it is taken.
const FULLNESS: u32 = 4;
/// It is also read this often: before the sums of a cell could overflow, and before an address is
/// likely to mean something else.
const LONGEST_NS: u64 = 10_000_000_000;
/// Where a group of the user's can be many of the programs', they have room for so many times more.
const FINER: usize = 4;
const FEWEST_FINER: usize = 1 << 14;

pub(super) fn limits(plan: &SumPlan) -> SumLimits {
    let max_groups =
        if plan.is_exact { plan.max_groups } else { (FINER * plan.max_groups).max(FEWEST_FINER) };
    SumLimits {
        cells: (8 * plan.max_groups).next_power_of_two().clamp(1 << 16, 1 << 21) as u32,
        slots: (FULLNESS as usize * max_groups).next_power_of_two().max(1 << 10) as u32,
        max_groups: max_groups as u32,
        is_exact: plan.is_exact.into(),
    }
}

pub(super) fn map_sizes(plan: &SumPlan) -> [(&'static str, u32); 3] {
    let limits = limits(plan);
    let samples = limits.max_groups as usize * (size_of::<Head>() + 16 + plan.sample_size);
    let samples = samples.next_power_of_two().clamp(256 << 10, 16 << 20) as u32;
    [("CELLS", 2 * limits.cells), ("GROUPS", 2 * limits.slots), ("FIRST_SAMPLES", samples)]
}

pub struct Sums {
    limits: SumLimits,
    control: SharedMemory,
    cells: SharedMemory,
    groups: SharedMemory,
    first_samples: RingBuf<MapData>,
    barrier: Barrier,
    epoch: u64,
    /// When that began.
    since: u64,
}

impl Sums {
    pub fn new(programs: &mut Programs, plan: &SumPlan) -> Result<Self> {
        let (limits, loader) = (limits(plan), &mut programs.loader);
        Ok(Self {
            limits,
            control: loader.share("CONTROL", size_of::<Control>())?,
            cells: loader.share("CELLS", 2 * limits.cells as usize * size_of::<Cell>())?,
            groups: loader.share("GROUPS", 2 * limits.slots as usize * 8)?,
            first_samples: loader
                .ebpf
                .take_map("FIRST_SAMPLES")
                .context("no eBPF map FIRST_SAMPLES")?
                .try_into()?,
            barrier: Barrier::new().context("cannot make eBPF's map of maps")?,
            epoch: 0,
            since: kernel::now(),
        })
    }

    /// One of the two words at an offset of the [`Control`]: that of the half that `epoch` uses.
    fn counter(&self, offset: usize, epoch: u64, bit: u64) -> &AtomicU64 {
        word(&self.control, offset + 8 * usize::from(epoch & bit != 0))
    }

    /// Whether it should be [read](Self::read) before its interval is over.
    pub fn is_due(&self, now: u64) -> bool {
        let taken = |offset, bit| self.counter(offset, self.epoch, bit).load(Ordering::Relaxed);
        taken(offset_of!(Control, cells), epoch::CELLS) >= (self.limits.cells / FULLNESS).into()
            || self.limits.is_exact == 0
                && taken(offset_of!(Control, groups), epoch::GROUPS)
                    >= (self.limits.max_groups / 2).into()
            || now > self.since + LONGEST_NS
    }

    /// Writes the first samples that have come, none of them earlier than `earliest`.
    pub fn read_first_samples(&mut self, relay: &Relay, earliest: u64, out: &mut Batch) {
        while let Some(bytes) = self.first_samples.next() {
            let Some((bytes, last)) = bytes.split_last_chunk() else { continue };
            let (Some(record), last) = (RelayedRecord::first(bytes), u64::from_ne_bytes(*last))
            else {
                continue;
            };
            // It goes with its sums, though its time may have been taken a moment before or after.
            let time = match last >> 32 == self.epoch {
                true => record.head.time.max(self.since + 1),
                false => record.head.time.min(self.since - 1),
            };
            relay.write_first_sample(&record, last as u32, time.max(earliest), out);
        }
    }

    /// Writes all that has been added up, and gives the time of that. `ends_interval` says that the
    /// caller tells the stream to forget the groups; else this does so where that is harmless.
    pub fn read(
        &mut self,
        ends_interval: bool,
        relay: &Relay,
        earliest: u64,
        out: &mut Batch,
    ) -> Result<u64> {
        let (old, forgets) = (self.epoch, ends_interval || self.limits.is_exact == 0);
        self.epoch ^= epoch::CELLS | if forgets { epoch::GROUPS } else { 0 };
        word(&self.control, offset_of!(Control, epoch)).store(self.epoch, Ordering::SeqCst);
        self.since = kernel::now();
        // An old sample may lie behind a new one that is still being written.
        for _ in 0..2 {
            self.barrier.wait().context("cannot wait for the eBPF programs")?;
            self.read_first_samples(relay, earliest, out);
            let ring = &mut [PollFd::new(&self.first_samples, PollFlags::IN)];
            if poll(ring, Some(&Timespec::default())) == Ok(0) {
                break;
            }
        }
        self.take_cells(old, out);
        if forgets {
            let slots = self.limits.slots as usize;
            let half =
                &self.groups.words()[slots * usize::from(old & epoch::GROUPS != 0)..][..slots];
            half.iter().for_each(|slot| slot.store(0, Ordering::Relaxed));
            for offset in [offset_of!(Control, reserved), offset_of!(Control, groups)] {
                self.counter(offset, old, epoch::GROUPS).store(0, Ordering::SeqCst);
            }
        }
        if forgets && !ends_interval {
            out.push_with(Key::new(self.since, 0), |bytes| SummaryRecord::Reset.write(bytes));
        }
        Ok(self.since)
    }

    fn take_cells(&self, epoch: u64, out: &mut Batch) {
        let size = self.limits.cells as usize;
        let half = &self.cells.words().as_chunks::<CELL_WORDS>().0
            [size * usize::from(epoch & epoch::CELLS != 0)..][..size];
        let taken =
            self.counter(offset_of!(Control, cells), epoch, epoch::CELLS).swap(0, Ordering::SeqCst);
        for words in
            half.iter().filter(|words| words[0].load(Ordering::Relaxed) != 0).take(taken as usize)
        {
            let [key, group, kind, count, low, high, min, max] =
                words.each_ref().map(|word| word.load(Ordering::Relaxed));
            words.iter().for_each(|word| word.store(0, Ordering::Relaxed));
            if count > 0 {
                let sum = SummaryRecord::Sum(sum_of(&Cell {
                    key,
                    group,
                    kind,
                    count,
                    low,
                    high,
                    min,
                    max,
                }));
                out.push_with(Key::new(self.since, usize::from(kind as u16)), |bytes| {
                    sum.write(bytes)
                });
            }
        }
    }
}

fn sum_of(cell: &Cell) -> GroupSum {
    let (count, least, greatest) = (cell.count, i128::from(!cell.min), i128::from(cell.max));
    let total = i128::from(cell.low) + (i128::from(cell.high) << 32);
    let (min, max, sum) = match cell.kind & value::NEGATIVE {
        0 => (least, greatest, total),
        _ => (!greatest, !least, -total - i128::from(count)),
    };
    GroupSum {
        group: Some(cell.group).filter(|&group| group != 0),
        bucket: Bucket { count, min, max },
        sum: (cell.kind & value::PRESENT != 0).then_some(sum),
    }
}
