//! What a stream delivered and what it lost.

use crate::record::{Loss, LossReason};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Selected samples, by event.
    pub samples_by_event: Vec<u64>,
    /// Lost samples by event, where the source can tell them apart.
    pub lost_by_event: Option<Vec<u64>>,
    /// Samples that were written out of order.
    pub late: u64,
    /// Gaps for which the kernel gave no count.
    pub uncounted_gaps: u64,
    /// Enters and exits that were left out because user space could not join them into a span.
    pub unpaired: u64,
    lost: [u64; LossReason::ALL.len()],
}

impl Totals {
    pub fn samples(&self) -> u64 {
        self.samples_by_event.iter().sum()
    }

    /// Lost samples. Side-band records are not among them; the upper bound for recursion is.
    pub fn lost(&self) -> u64 {
        let reasons = LossReason::ALL.into_iter().filter(|&reason| reason != LossReason::SideBand);
        reasons.map(|reason| self.lost_to(reason)).fold(0, u64::saturating_add)
    }

    pub fn lost_to(&self, reason: LossReason) -> u64 {
        self.lost[reason as usize]
    }

    pub fn lost_anything(&self) -> bool {
        self.uncounted_gaps > 0 || self.lost.iter().any(|&count| count > 0)
    }

    pub(super) fn count_loss(&mut self, loss: Loss) {
        let lost = &mut self.lost[loss.reason as usize];
        match loss.count {
            Some(count) => *lost = lost.saturating_add(count),
            None => self.uncounted_gaps += 1,
        }
    }
}
