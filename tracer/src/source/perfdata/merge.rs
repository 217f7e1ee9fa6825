//! Time order for any file, in memory that does not grow with its length.
//!
//! Runs come in file order. While little is held, a run goes straight into the [`Order`]. Beyond
//! that it is parked: only its oldest time and where to find it again are kept, and it comes back
//! when that time is next. Memory then depends on how many runs overlap in time, which is about
//! the number of CPUs. Equal times keep the order of the file.

use std::collections::BTreeMap;

use anyhow::Result;

use super::scan::{FileExtent, Scanner};
use super::spill::{Spill, SpilledRun};
use crate::stream::{Batch, Order};

/// Beyond this many bytes, new runs are parked.
const HOLD: usize = if cfg!(test) { 256 << 10 } else { 8 << 20 };
/// Beyond this many, which takes thousands of overlapping runs, records go out of order.
const MOST: usize = 256 << 20;

enum Parked {
    InFile(FileExtent),
    Spilled(SpilledRun),
}

#[derive(Default)]
pub(super) struct Merge {
    order: Order,
    /// By oldest time and place in the file.
    parked: BTreeMap<(u64, u64), Parked>,
    spill: Option<Spill>,
    added: u64,
}

impl Merge {
    /// Takes the records of `run`, and leaves it empty.
    pub fn add(&mut self, run: &mut Batch, extent: Option<FileExtent>) -> Result<()> {
        if run.is_empty() {
            return Ok(());
        }
        self.added += 1;
        if self.order.size() < HOLD {
            let full = std::mem::replace(run, self.order.new_run());
            self.order.add_at(full, self.added);
            return Ok(());
        }
        let parked = match (extent, &mut self.spill) {
            (Some(extent), _) => Parked::InFile(extent),
            (None, Some(spill)) => Parked::Spilled(spill.put(run)?),
            (None, none) => Parked::Spilled(none.insert(Spill::new()?).put(run)?),
        };
        let oldest = run.iter().map(|(key, _)| key.time).min().unwrap_or(0);
        self.parked.insert((oldest, self.added), parked);
        run.clear();
        Ok(())
    }

    /// Moves records up to and including `time` into `out`, until that is full. Returns true if no
    /// such record is left.
    pub fn release(&mut self, time: u64, out: &mut Batch, scanner: &mut Scanner) -> Result<bool> {
        while let Some(next) = self.parked.first_entry().filter(|next| next.key().0 <= time) {
            let rank = *next.key();
            let last = if self.order.size() > MOST { (u64::MAX, u64::MAX) } else { rank };
            if !self.order.release_to(last, out) {
                return Ok(false);
            }
            let mut run = self.order.new_run();
            match (next.remove(), &mut self.spill) {
                (Parked::InFile(extent), _) => scanner.reread(extent, &mut run)?,
                (Parked::Spilled(slot), Some(spill)) => spill.take(&slot, &mut run)?,
                (Parked::Spilled(_), None) => unreachable!("a slot comes from the spill"),
            }
            self.order.add_at(run, rank.1);
        }
        Ok(self.order.release(time, out))
    }

    /// Whether the next run that comes back is read from the file again.
    pub fn rereads(&self) -> bool {
        matches!(self.parked.first_key_value(), Some((_, Parked::InFile(_))))
    }

    /// The share of the runs so far that are parked.
    pub fn parked_share(&self) -> f64 {
        self.parked.len() as f64 / self.added.max(1) as f64
    }

    pub fn late(&self) -> u64 {
        self.order.late()
    }
}
