//! How a trace was recorded, from the `AUXTRACE_INFO` record.

use anyhow::{Context, Result, bail};

use super::libipt::Processor;
use crate::model::perfdata::feature;
use crate::model::record::{HEADER_SIZE, Header};
use crate::model::wire::{Cursor, until_nul};

/// From the time stamp counter to the recording's clock.
#[derive(Clone, Copy)]
pub(super) struct TscClock {
    shift: u32,
    multiplier: u32,
    zero: u64,
}

impl TscClock {
    pub fn time(&self, ticks: u64) -> u64 {
        let scaled = (u128::from(ticks) * u128::from(self.multiplier)) >> self.shift;
        self.zero.wrapping_add(scaled as u64)
    }

    pub fn ticks(&self, nanoseconds: u64) -> u64 {
        let ticks = (u128::from(nanoseconds) << self.shift) / u128::from(self.multiplier);
        ticks.try_into().unwrap_or(u64::MAX)
    }
}

pub(super) struct PtSetup {
    /// `None` for a trace without timestamps.
    pub clock: Option<TscClock>,
    /// Each chunk is a look at the buffer, and may repeat the end of the one before.
    pub snapshots: bool,
    pub processor: Processor,
}

impl PtSetup {
    pub fn new(info: &[u8], header: &Header) -> Result<Self> {
        match Cursor::at(info, HEADER_SIZE).u32().unwrap_or(0) {
            1 => {}
            2 => bail!("Intel BTS data is not supported, only Intel PT"),
            3 => bail!("CoreSight ETM data is not supported, only Intel PT"),
            4 => bail!("Arm SPE data is not supported, only Intel PT"),
            5 => bail!("s390 CPUMSF data is not supported, only Intel PT"),
            6 => bail!("HiSilicon PTT data is not supported, only Intel PT"),
            other => bail!("AUX data of type {other} is not supported, only Intel PT"),
        }
        // Older versions of perf wrote fewer of these.
        let word =
            |index: usize| Cursor::at(info, HEADER_SIZE + 8 * (index + 1)).u64().unwrap_or(0);
        let [pmu, shift, multiplier, zero, has_zero, tsc_bit, _, _, snapshots, _, _, mtc_bits] =
            std::array::from_fn(word);
        let [tsc_ctc_numerator, tsc_ctc_denominator, _, nominal_ratio] = [12, 13, 14, 15].map(word);
        let event = header.events.iter().find(|event| u64::from(event.attr.kind) == pmu);
        let config =
            event.context("the recording has Intel PT data but no such event")?.attr.config;
        let clock = TscClock { shift: shift as u32, multiplier: multiplier as u32, zero };
        let timed = config & tsc_bit != 0 && has_zero != 0 && shift < 64 && clock.multiplier != 0;
        let processor = Processor {
            model: model(header),
            tsc_per_ctc: (tsc_ctc_numerator as u32, tsc_ctc_denominator as u32),
            mtc_frequency: (config & mtc_bits).unbounded_shr(mtc_bits.trailing_zeros()) as u8 & 15,
            nominal_ratio: nominal_ratio as u8,
        };
        Ok(Self { clock: timed.then_some(clock), snapshots: snapshots != 0, processor })
    }
}

/// Family, model and stepping, from text such as `GenuineIntel,6,78,3`.
fn model(header: &Header) -> Option<(u16, u8, u8)> {
    let text = until_nul(header.other_features.get(&feature::CPUID)?.get(4..)?);
    let mut parts = str::from_utf8(text).ok()?.strip_prefix("GenuineIntel,")?.split(',');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
