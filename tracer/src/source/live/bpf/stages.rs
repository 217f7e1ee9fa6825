//! Reads each staged record once: from its bundle in the ring, or earlier from the [`Stage`] itself.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use super::abi::{STAGE_SIZE, Stage, flag};
use super::record::RelayedRecord;
use crate::sys::shared::SharedMemory;

const WORDS: usize = size_of::<Stage>() / 8;
const CAPACITY: usize = offset_of!(Stage, capacity) / 8;
const START: usize = offset_of!(Stage, head.time) / 8;
const END: usize = offset_of!(Stage, end) / 8;
const BYTES: usize = offset_of!(Stage, bytes) / 8;

/// A view of the `STAGES` map.
pub struct Stages {
    memory: SharedMemory,
    /// For each CPU, the position up to which its records were read.
    taken: Vec<u64>,
    copy: Vec<u8>,
}

#[inline]
fn split(mut records: &[u8], mut visit: impl FnMut(RelayedRecord<'_>)) {
    while let Some(record) = RelayedRecord::first(records) {
        records = &records[record.size()..];
        visit(record);
    }
}

fn words(memory: &SharedMemory, cpu: u32) -> &[AtomicU64] {
    &memory.words()[cpu as usize * WORDS..][..WORDS]
}

impl Stages {
    pub(super) fn new(memory: SharedMemory, cpus: u32) -> Self {
        Self { memory, taken: vec![0; cpus as usize], copy: Vec::new() }
    }

    /// Lets a CPU stage records, now that it has a ring of this size and somebody will read them.
    pub(super) fn open(&self, cpu: u32, ring_size: usize) {
        let capacity = (ring_size / 8).min(STAGE_SIZE - 8);
        words(&self.memory, cpu)[CAPACITY].store(capacity as u64, Ordering::Release);
    }

    /// Shows `visit` the records that are new in a relayed one from the ring of `cpu`.
    #[inline]
    pub fn unpack(
        &mut self,
        cpu: u32,
        record: RelayedRecord<'_>,
        mut visit: impl FnMut(RelayedRecord<'_>),
    ) {
        if !record.has(flag::BUNDLE) {
            return visit(record);
        }
        let (taken, start) = (&mut self.taken[cpu as usize], record.head.time);
        split(record.raw.get(taken.saturating_sub(start) as usize..).unwrap_or_default(), visit);
        *taken = (start + record.raw.len() as u64).max(*taken);
    }

    /// Shows `visit` the new records of a stage. False if the ring has older ones to read first.
    #[inline]
    pub fn peek(&mut self, cpu: u32, visit: impl FnMut(RelayedRecord<'_>)) -> bool {
        let (words, taken) = (words(&self.memory, cpu), &mut self.taken[cpu as usize]);
        let start = words[START].load(Ordering::Acquire);
        let end = words[END].load(Ordering::Acquire);
        let word = |position: u64| Some(BYTES + position.checked_sub(start)? as usize / 8);
        let Some(unread) = word(*taken).zip(word(end)).and_then(|(from, to)| words.get(from..to))
        else {
            return false;
        };
        self.copy.clear();
        self.copy.extend(unread.iter().flat_map(|word| word.load(Ordering::Relaxed).to_le_bytes()));
        // The programs move the start on before they write over a record.
        fence(Ordering::Acquire);
        if words[START].load(Ordering::Relaxed) != start {
            return false;
        }
        *taken = end;
        split(&self.copy, visit);
        true
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::abi::Head;
    use super::*;

    /// The programs' side of a stage that holds five records. Each has its number as its time.
    struct Writer {
        memory: SharedMemory,
        ring: Vec<Vec<u8>>,
        written: u64,
    }

    const RECORD: u64 = size_of::<Head>() as u64 + 8;

    fn head(time: u64, flags: u16, len: u64) -> [u64; 5] {
        [time, 0, 0, 0, u64::from(flags) << 16 | len << 32]
    }

    impl Writer {
        fn write(&mut self) {
            let words = words(&self.memory, 0);
            let get = |at: usize| words[at].load(Ordering::Relaxed);
            let (start, end) = (get(START), get(END));
            if end - start == 5 * RECORD {
                let records = (0..(end - start) as usize / 8).map(|at| get(BYTES + at));
                let bundle = head(start, flag::BUNDLE, end - start).into_iter().chain(records);
                self.ring.push(bundle.flat_map(u64::to_le_bytes).collect());
                words[START].store(end, Ordering::Relaxed);
            }
            let place = &words[BYTES + (end - get(START)) as usize / 8..];
            for (to, word) in place.iter().zip(head(self.written, 0, 3)) {
                to.store(word, Ordering::Relaxed);
            }
            words[END].store(end + RECORD, Ordering::Relaxed);
            self.written += 1;
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
        #[test]
        fn each_record_is_read_once_and_in_order(steps in prop::collection::vec(0..6, 0..200)) {
            let file = tempfile::tempfile()?;
            file.set_len(size_of::<Stage>() as u64)?;
            let map = || SharedMemory::map(&file, size_of::<Stage>());
            let mut writer = Writer { memory: map()?, ring: Vec::new(), written: 0 };
            let (mut stages, mut seen) = (Stages::new(map()?, 1), Vec::new());
            for step in steps.into_iter().chain([0; 40]).chain([1]) {
                let mut visit = |record: RelayedRecord<'_>| seen.push(record.head.time);
                match step {
                    0 if writer.ring.is_empty() => {}
                    0 => stages.unpack(0, RelayedRecord::first(&writer.ring.remove(0)).unwrap(), visit),
                    1 if stages.peek(0, &mut visit) => prop_assert_eq!(seen.len() as u64, writer.written),
                    1 => prop_assert!(!writer.ring.is_empty()),
                    _ => writer.write(),
                }
            }
            prop_assert_eq!(seen, (0..writer.written).collect::<Vec<_>>());
        }
    }
}
