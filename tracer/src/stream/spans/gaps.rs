//! When each CPU's samples were being lost.
//!
//! The kernel reports a full ring with the first record that fits again, so a gap runs from the
//! record before a `LOST` to the `LOST` itself. An exit and the next enter may both lie in it, which
//! would join the halves of two calls.

use std::collections::VecDeque;

use super::open::Moment;
use crate::model::record::{Body, LossReason, Record, kind};
use crate::model::span::{Kind, Names};

/// Past this many gaps, the oldest are merged into one on every CPU.
const MAX_GAPS: usize = 256;
/// A CPU with a higher number counts as not known.
const MAX_CPUS: u32 = 1 << 16;
/// No thread can leave a CPU, make calls on another and be back in this many nanoseconds.
const ROUND_TRIP: u64 = 4_000;
/// Programs that the kernel skipped are reported at most this much later.
const SKIP_DELAY: u64 = 150_000_000;

struct LossGap {
    start: u64,
    end: u64,
    /// `None` for any.
    cpu: Option<u32>,
}

#[derive(Default)]
pub(super) struct Gaps {
    /// In the order of their ends.
    gaps: VecDeque<LossGap>,
    /// The times of each CPU's last two samples. Older kernels stamp a `LOST` later than the sample
    /// that follows it, so a gap is taken to start at the earlier one.
    last_samples: Vec<[u64; 2]>,
    /// The time of the last sample or loss.
    pub newest: u64,
}

/// Whether skipped programs of this event can take one call's exit and the next one's enter. An
/// interrupt loses both its halves, and a kretprobe that is full loses only returns.
fn splits_calls(event: &str) -> bool {
    Names::of_half(event).is_some_and(|names| match names.rule.kind {
        Kind::Syscall => true,
        Kind::Interrupt => false,
        Kind::Call => event.starts_with("kprobe:"),
    })
}

impl Gaps {
    #[inline]
    pub(super) fn observe(&mut self, record: &Record<'_>) {
        let known = |cpu: Option<u32>| cpu.filter(|&cpu| cpu < MAX_CPUS);
        match record.body() {
            Body::Sample(sample) => {
                self.newest = self.newest.max(record.time());
                if let Some(cpu) = known(sample.cpu()).map(|cpu| cpu as usize) {
                    if cpu >= self.last_samples.len() {
                        self.last_samples.resize(cpu + 1, [0; 2]);
                    }
                    self.last_samples[cpu] = [self.last_samples[cpu][1], record.time()];
                }
            }
            // perf ends a file with totals that have no time, and repeat what was reported.
            Body::Lost(_) if record.kind() == kind::LOST_SAMPLES => {}
            Body::Lost(loss)
                if loss.reason == LossReason::Recursion && splits_calls(&record.event().name) =>
            {
                self.add(None, record.time());
                let gap = self.gaps.back_mut();
                gap.into_iter().for_each(|gap| gap.start = gap.end.saturating_sub(SKIP_DELAY));
            }
            Body::Lost(loss)
                if matches!(loss.reason, LossReason::Recursion | LossReason::SideBand) => {}
            // An event with no fields is no half.
            Body::Lost(_) if record.kind() == kind::THROTTLE && record.event().format.is_none() => {
            }
            Body::Lost(_) => self.add(known(record.sample_id().cpu), record.time()),
            _ => {}
        }
    }

    fn add(&mut self, cpu: Option<u32>, time: u64) {
        let start = match cpu {
            Some(cpu) => self.last_samples.get(cpu as usize).map_or(0, |times| times[0]),
            None => self.newest,
        };
        self.newest = self.newest.max(time);
        self.gaps.push_back(LossGap { start, end: self.newest, cpu });
        if self.gaps.len() > MAX_GAPS
            && let Some(oldest) = self.gaps.pop_front()
        {
            let next = &mut self.gaps[0];
            (next.start, next.cpu) = (next.start.min(oldest.start), None);
        }
    }

    /// Whether halves may have been lost between these two.
    #[inline]
    pub(super) fn between(&self, enter: Moment, exit: Moment, kind: Kind) -> bool {
        let stayed = enter.cpu.is_some()
            && enter.cpu == exit.cpu
            && (kind == Kind::Interrupt || exit.time - enter.time < ROUND_TRIP);
        self.gaps.iter().rev().take_while(|gap| gap.end > enter.time).any(|gap| {
            gap.start < exit.time && (!stayed || gap.cpu.is_none() || gap.cpu == enter.cpu)
        })
    }
}
