//! Time order, by merging runs that are each nearly sorted.
//!
//! A source [`add`](Order::add)s what it read from one ring, and later [`release`](Order::release)s
//! up to a time before which it expects nothing more. Released records are in time order; equal
//! times keep the order in which they were added. A record that is added after its time was
//! released comes out with the next release, and a sample that does so is counted as late.
//!
//! A record costs O(log runs), and nothing while its run stays ahead of the others.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use super::Batch;
use crate::model::record::kind;
use crate::model::wire::Cursor;

/// How many emptied runs are kept for their memory.
const SPARE_RUNS: usize = 16;

/// A time, and then a place among the runs that were added. As one number, it compares with no branch.
type Rank = u128;

fn rank(time: u64, place: u64) -> Rank {
    Rank::from(time) << 64 | Rank::from(place)
}

struct Run {
    /// That of its next record.
    rank: Rank,
    next: usize,
    /// Its bytes are in the order of its entries. The box keeps the heap's moves small.
    batch: Box<Batch>,
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank.cmp(&self.rank)
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.rank == other.rank
    }
}

impl Eq for Run {}

#[derive(Default)]
pub struct Order {
    runs: BinaryHeap<Run>,
    spare: Vec<Batch>,
    added: u64,
    size: usize,
    newest_released: u64,
    late: u64,
}

impl Order {
    /// An empty batch to fill and [`add`](Self::add), with memory from an earlier one if possible.
    pub fn new_run(&mut self) -> Batch {
        self.spare.pop().unwrap_or_default()
    }

    pub fn add(&mut self, batch: Batch) {
        self.added += 1;
        self.add_at(batch, self.added);
    }

    /// Adds a run whose place among the others, for equal times, is given.
    pub fn add_at(&mut self, mut batch: Batch, place: u64) {
        if !batch.entries.is_sorted_by_key(|entry| entry.key.time) {
            batch.entries.sort_by_key(|entry| entry.key.time);
            let mut sorted = self.new_run();
            batch.iter().for_each(|(key, bytes)| sorted.push(key, bytes));
            self.recycle(std::mem::replace(&mut batch, sorted));
        }
        let Some(time) = batch.entries.first().map(|first| first.key.time) else {
            return self.recycle(batch);
        };
        // A small run may wait long among many others, and must not pin a large buffer meanwhile.
        if batch.bytes.capacity() / 8 > batch.size() {
            let small = batch.clone();
            self.recycle(std::mem::replace(&mut batch, small));
        }
        self.size += batch.size();
        self.runs.push(Run { rank: rank(time, place), next: 0, batch: Box::new(batch) });
    }

    /// Moves records up to and including `time` into `out`, until that has its target size.
    /// Returns true if no such record is left.
    pub fn release(&mut self, time: u64, out: &mut Batch) -> bool {
        self.release_to((time, u64::MAX), out)
    }

    /// Likewise, up to and including a time and a place.
    pub fn release_to(&mut self, (time, place): (u64, u64), out: &mut Batch) -> bool {
        let last = rank(time, place);
        while out.size() < Batch::TARGET_SIZE {
            // The runner-up of a binary heap is one of the root's two children.
            let limit = self.runs.iter().skip(1).take(2).map(|run| run.rank).fold(last, Rank::min);
            let Some(mut top) = self.runs.peek_mut().filter(|run| run.rank <= last) else {
                return true;
            };
            let Run { rank: next_rank, next, batch } = &mut *top;
            let (first, place) = (*next, *next_rank as u64);
            let full = batch.entries[first].start as usize + Batch::TARGET_SIZE - out.size();
            while let Some(entry) = batch.entries.get(*next) {
                *next_rank = rank(entry.key.time, place);
                if *next_rank > limit || entry.start as usize >= full {
                    break;
                }
                if entry.key.time >= self.newest_released {
                    self.newest_released = entry.key.time;
                } else if Cursor::new(batch.get(*next).1).u32() == Some(kind::SAMPLE) {
                    self.late += 1;
                }
                *next += 1;
            }
            out.extend(batch, first..*next);
            if *next == batch.len() {
                let batch = PeekMut::pop(top).batch;
                self.size -= batch.size();
                self.recycle(*batch);
            }
        }
        self.runs.peek().is_none_or(|run| run.rank > last)
    }

    /// The time of the next record to be released.
    pub fn oldest(&self) -> Option<u64> {
        self.runs.peek().map(|run| (run.rank >> 64) as u64)
    }

    /// The greatest time that was released.
    pub fn newest_released(&self) -> u64 {
        self.newest_released
    }

    /// The bytes of the runs that are held.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many samples were released after a newer record.
    pub fn late(&self) -> u64 {
        self.late
    }

    fn recycle(&mut self, mut batch: Batch) {
        let capacity = batch.bytes.capacity();
        let useful = (Batch::TARGET_SIZE / 8..=Batch::TARGET_SIZE * 4).contains(&capacity);
        if useful && self.spare.len() < SPARE_RUNS {
            batch.clear();
            self.spare.push(batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::stream::Key;

    fn add(order: &mut Order, ring: usize, times: &[u64]) {
        let mut run = order.new_run();
        for &time in times {
            run.push(Key::new(time, ring), &kind::SAMPLE.to_le_bytes());
        }
        order.add(run);
    }

    fn release(order: &mut Order, time: u64) -> Vec<(u64, usize)> {
        let mut out = Batch::default();
        assert!(order.release(time, &mut out));
        out.iter().map(|(key, _)| (key.time, key.event.into())).collect()
    }

    #[test]
    fn holds_what_is_newer_and_counts_what_is_late() {
        let mut order = Order::default();
        add(&mut order, 0, &[1, 5, 4, 9]);
        add(&mut order, 1, &[2, 5, 8]);
        assert_eq!(release(&mut order, 5), [(1, 0), (2, 1), (4, 0), (5, 0), (5, 1)]);
        add(&mut order, 2, &[3]);
        assert_eq!(release(&mut order, u64::MAX), [(3, 2), (8, 1), (9, 0)]);
        assert_eq!((order.late(), order.size()), (1, 0));
    }

    proptest! {
        #[test]
        fn equals_a_stable_sort(
            rings in prop::collection::vec(prop::collection::vec(0..50_u64, 0..20), 0..20),
            pause in 0..50_u64,
        ) {
            let mut order = Order::default();
            let mut expected = Vec::new();
            for (ring, times) in rings.iter().enumerate() {
                add(&mut order, ring, times);
                expected.extend(times.iter().map(|&time| (time, ring)));
            }
            expected.sort();
            let mut released = release(&mut order, pause);
            prop_assert!(released.iter().all(|&(time, _)| time <= pause));
            released.extend(release(&mut order, u64::MAX));
            prop_assert_eq!(released, expected);
        }
    }
}
