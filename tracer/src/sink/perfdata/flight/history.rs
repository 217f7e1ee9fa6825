//! The records that the flight recorder holds, and the files that it makes of them.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use crate::model::record::{Header, Record, kind};
use crate::model::wire::Cursor;
use crate::query::Selection;
use crate::sink::perfdata::{Output, Writer};
use crate::stream::machine::Machine;
use crate::stream::{Batch, Item, Key, Sink, Totals};

/// What a [`Batch`] needs for a record, besides its bytes.
const ENTRY_SIZE: usize = 24;
/// In the flags of a `KSYMBOL` record.
const UNREGISTERED: u16 = 1;

/// Records, and what was so before the first of them. A record's `checked` says whether it was
/// selected. A clone shares the records.
#[derive(Clone, Default)]
pub struct History {
    machine: Machine,
    /// The `KSYMBOL` record of each eBPF program, by address.
    programs: BTreeMap<u64, (Key, Vec<u8>)>,
    batches: VecDeque<Arc<Batch>>,
    size: usize,
}

impl History {
    /// The memory that its records take.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Moves the records here. Their copy has no spare capacity, and `newest` keeps its own.
    pub fn take(&mut self, newest: &mut Batch) {
        if !newest.is_empty() {
            self.size += footprint(newest);
            self.batches.push_back(Arc::new(newest.clone()));
            newest.clear();
        }
    }

    /// The time of the last record that [`forget_oldest`](Self::forget_oldest) would drop.
    pub fn end_of_oldest(&self) -> Option<u64> {
        self.batches.front().map(|oldest| oldest.get(oldest.len() - 1).0.time)
    }

    pub fn forget_oldest(&mut self, header: &Header) {
        let Some(oldest) = self.batches.pop_front() else { return };
        self.size -= footprint(&oldest);
        for (key, bytes) in oldest.iter() {
            let record = view(key, bytes, header);
            match record.kind() {
                kind::SAMPLE => {}
                kind::KSYMBOL => drop(self.note_program(key, &record)),
                _ => self.machine.apply(&record),
            }
        }
    }

    fn note_program(&mut self, key: Key, record: &Record<'_>) -> Option<()> {
        let mut fields = Cursor::new(record.payload());
        let (address, _size, _type) = (fields.u64()?, fields.u32()?, fields.u16()?);
        if fields.u16()? & UNREGISTERED == 0 {
            self.programs.insert(address, (key, record.bytes().to_vec()));
        } else {
            self.programs.remove(&address);
        }
        Some(())
    }
}

fn footprint(batch: &Batch) -> usize {
    batch.size() + ENTRY_SIZE * batch.len()
}

fn view<'a>(key: Key, bytes: &'a [u8], header: &'a Header) -> Record<'a> {
    Record::new(bytes, &header.events[usize::from(key.event)], key.time)
}

/// One file to write.
pub struct Dump {
    pub history: History,
    pub header: Arc<Header>,
    /// Older records are not selected.
    pub start: u64,
    pub zstd_level: Option<i32>,
    pub stores_names: bool,
}

impl Dump {
    /// The file has its name only once it is whole. Returns how many samples it holds.
    pub fn write(self, path: &Path, keep_old: bool) -> Result<u64> {
        let Self {
            history: History { mut machine, programs, batches, .. }, ref header, start, ..
        } = self;
        let output = Output::File(path.into());
        let mut writer =
            Writer::new(output, self.zstd_level, &Selection::default(), Default::default())
                .storing_names(self.stores_names);
        writer.begin(header)?;
        let mut samples = 0;
        let mut replay = |(key, bytes): (Key, &[u8])| {
            let (record, selected) =
                (view(key, bytes, header), key.checked != 0 && key.time >= start);
            match record.kind() {
                kind::SAMPLE if !selected => return Ok(()),
                kind::SAMPLE => samples += 1,
                _ => machine.apply(&record),
            }
            writer.record(&Item { record, selected, machine: &machine, header })
        };
        programs.values().try_for_each(|(key, bytes)| replay((*key, bytes)))?;
        // Each batch is let go once it is written.
        batches.into_iter().try_for_each(|batch| batch.iter().try_for_each(&mut replay))?;
        writer.finish(header, &Totals::default())?;
        let file = writer.into_file()?;
        if keep_old { file.commit() } else { file.replace() }?;
        Ok(samples)
    }
}
