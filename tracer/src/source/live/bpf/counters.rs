//! What the programs could not deliver: samples, and the processes whose forks may have been lost.

use std::sync::atomic::Ordering;

use super::Programs;
use super::abi::{PID_LIMIT, counter, mark};
use crate::model::record::LossReason;
use crate::sys::shared::SharedMemory;

/// A view of the `COUNTERS` map.
pub struct Counters {
    memory: SharedMemory,
    cpus: u32,
    per_cpu: u32,
}

impl Counters {
    pub(super) fn new(memory: SharedMemory, cpus: u32, per_cpu: u32) -> Self {
        Self { memory, cpus, per_cpu }
    }

    /// One more than the highest CPU number.
    pub fn cpus(&self) -> u32 {
        self.cpus
    }

    fn get(&self, cpu: u32, counter: u32) -> u64 {
        self.memory.words()[(cpu * self.per_cpu + counter) as usize].load(Ordering::Acquire)
    }

    /// The samples that a CPU has lost for one reason.
    pub fn lost(&self, cpu: u32, reason: LossReason) -> u64 {
        match reason {
            LossReason::RingFull => self.get(cpu, counter::RING_FULL),
            LossReason::CpuOffline => self.get(cpu, counter::CPU_OFFLINE),
            LossReason::Dropped => self.get(cpu, counter::NO_ROOM),
            _ => 0,
        }
    }

    pub fn time_of_last_loss(&self, cpu: u32) -> u64 {
        self.get(cpu, counter::LAST_LOSS)
    }

    pub fn lost_of_event(&self, event: usize) -> u64 {
        (0..self.cpus).map(|cpu| self.get(cpu, counter::FIRST_EVENT + event as u32)).sum()
    }

    pub fn unpaired(&self) -> u64 {
        (0..self.cpus).map(|cpu| self.get(cpu, counter::UNPAIRED)).sum()
    }

    /// How many more times `count_raw_runs` ran than the relay. The relay runs first and is read last,
    /// so an event that is under way can only make this too small.
    pub(super) fn unrelayed(&self) -> i64 {
        let gap = |cpu| {
            self.get(cpu, counter::RAW_RUNS).wrapping_sub(self.get(cpu, counter::RELAY_RUNS)) as i64
        };
        (0..self.cpus).map(|cpu| (0..4).map(|_| gap(cpu)).max().unwrap_or(0)).sum()
    }
}

impl Programs {
    /// The processes that are selected by id, and those that were until they ended.
    pub fn followed(&self) -> Option<Vec<u32>> {
        let marks = self.loader.share("MARKS", PID_LIMIT as usize).ok()?;
        let words = (0..).step_by(8).zip(marks.words());
        let words = words.map(|(first, word)| (first, word.load(Ordering::SeqCst)));
        let set = words.filter(|&(_, word)| word != 0);
        let each = set.flat_map(|(first, word)| (first..).zip(word.to_ne_bytes()));
        Some(each.filter(|(_, marks)| marks & mark::PROCESS != 0).map(|(pid, _)| pid).collect())
    }
}
