//! What a stream delivered and what it lost.

use crate::model::record::{Loss, LossReason};

/// What a session delivered and what it lost.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Selected samples, by event.
    pub(crate) samples_by_event: Vec<u64>,
    /// Lost samples by event, where the source can tell them apart.
    pub(crate) lost_by_event: Option<Vec<u64>>,
    /// Samples that were written out of order.
    pub late: u64,
    /// Gaps for which the kernel gave no count.
    pub uncounted_gaps: u64,
    /// Enters and exits that were left out because user space could not join them into a span.
    pub unpaired: u64,
    /// Samples that were left out because their task's name or parent was in records that were lost.
    pub of_unknown_tasks: u64,
    /// Samples in which a filter could not read what it tests, whether it kept them or not.
    pub unreadable: u64,
    /// When a live trace stopped.
    pub(crate) ended: Option<u64>,
    lost: [u64; LossReason::ALL.len()],
    gaps: [u64; LossReason::ALL.len()],
}

impl Totals {
    /// Selected samples.
    pub fn samples(&self) -> u64 {
        self.samples_by_event.iter().sum()
    }

    /// Lost samples. Side-band records are not among them; the upper bound for recursion is.
    pub fn lost(&self) -> u64 {
        let reasons = LossReason::ALL.into_iter().filter(|&reason| reason != LossReason::SideBand);
        reasons.map(|reason| self.lost_to(reason)).fold(0, u64::saturating_add)
    }

    /// The records that were lost for this reason.
    pub fn lost_to(&self, reason: LossReason) -> u64 {
        self.lost[reason as usize]
    }

    /// How many of the uncounted gaps have this reason.
    pub fn gaps_from(&self, reason: LossReason) -> u64 {
        self.gaps[reason as usize]
    }

    /// Every kind of loss with its count, in words; `None` if there was none.
    pub fn losses_in_words(&self) -> Option<String> {
        let counts = [
            (self.lost(), "samples lost".into()),
            (self.lost_to(LossReason::SideBand), "task and map records lost".into()),
            (self.of_unknown_tasks, "samples left out as their task was unknown".into()),
            (self.unreadable, "samples in which a filter could not read what it tests".into()),
            (self.unpaired, "enters or exits left out for want of a partner".into()),
        ];
        let gaps = LossReason::ALL.map(|reason| {
            (self.gaps_from(reason), format!("gaps of unknown size ({})", reason.name()))
        });
        let some = counts.into_iter().chain(gaps).filter(|(count, _)| *count > 0);
        let parts: Vec<String> = some.map(|(count, what)| format!("{what}: {count}")).collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// Whether any record was lost, counted or not.
    pub fn lost_anything(&self) -> bool {
        self.uncounted_gaps > 0 || self.lost.iter().any(|&count| count > 0)
    }

    /// Takes in those of another stream, whose events then follow its own.
    pub(crate) fn append(&mut self, other: &Self) {
        self.samples_by_event.extend(&other.samples_by_event);
        self.late += other.late;
        self.uncounted_gaps += other.uncounted_gaps;
        self.unpaired += other.unpaired;
        self.of_unknown_tasks += other.of_unknown_tasks;
        self.unreadable += other.unreadable;
        let (own, more) =
            (self.lost.iter_mut().chain(&mut self.gaps), other.lost.iter().chain(&other.gaps));
        own.zip(more).for_each(|(own, more)| *own = own.saturating_add(*more));
    }

    pub(crate) fn count_loss(&mut self, loss: Loss) {
        let lost = &mut self.lost[loss.reason as usize];
        match loss.count {
            Some(count) => *lost = lost.saturating_add(count),
            None => {
                self.uncounted_gaps += 1;
                self.gaps[loss.reason as usize] += 1;
            }
        }
    }
}
