//! Puts a summary's intervals in the stream, with what the programs have added up in each.

use anyhow::Result;

use crate::model::summary::SummaryRecord;
use crate::source::live::bpf::{Relay, Sums};
use crate::source::live::setup::Setup;
use crate::stream::{Batch, Key};
use crate::sys::kernel;

pub struct Intervals {
    sums: Option<Sums>,
    length: Option<u64>,
    /// When the present one is to end.
    end: u64,
}

fn mark(time: u64, out: &mut Batch) {
    out.push_with(Key::new(time, 0), |bytes| SummaryRecord::Interval.write(bytes));
}

impl Intervals {
    /// Begins the first. `None` if the trace is not for a summary.
    pub fn start(setup: &mut Setup, out: &mut Batch) -> Result<Option<Self>> {
        let Some(summary) = &setup.request.summary else { return Ok(None) };
        let in_kernel = setup.programs.as_mut().zip(setup.plan.sums.as_ref());
        let sums = in_kernel.map(|(programs, plan)| Sums::new(programs, plan)).transpose()?;
        let (length, now) =
            (summary.interval.map(|length| length.as_nanos() as u64), kernel::now());
        mark(now, out);
        Ok(Some(Self { sums, length, end: now.saturating_add(length.unwrap_or(u64::MAX)) }))
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Whether all that is added up comes through the rings.
    pub fn is_of_rings(&self) -> bool {
        self.sums.is_none()
    }

    /// Writes what is due. Nothing may be earlier than `earliest`.
    pub fn advance(&mut self, relay: &Relay, earliest: u64, out: &mut Batch) -> Result<()> {
        let now = kernel::now();
        let ended = self.length.filter(|_| now >= self.end);
        match (&mut self.sums, ended) {
            (Some(sums), Some(length)) => {
                // If we are late, the interval is longer, and says so.
                mark(sums.read(true, relay, earliest, out)?, out);
                self.end += ((now - self.end) / length + 1) * length;
            }
            (Some(sums), None) if sums.is_due(now) => drop(sums.read(false, relay, earliest, out)?),
            (Some(sums), None) => sums.read_first_samples(relay, earliest, out),
            (None, Some(length)) => {
                while self.end <= now {
                    mark(self.end, out);
                    self.end += length;
                }
            }
            (None, None) => {}
        }
        Ok(())
    }

    /// Writes the last sums, once the programs have stopped.
    pub fn finish(self, relay: &Relay, earliest: u64, out: &mut Batch) -> Result<()> {
        self.sums.map_or(Ok(()), |mut sums| sums.read(true, relay, earliest, out).map(drop))
    }
}
