//! A counter's value, and the estimate for the time that it had to leave its PMU to others.

use std::ops::Add;

use crate::sys::perf_event::Reading;

/// The sum of any number of readings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    /// What was really counted.
    pub raw: u64,
    pub enabled: u64,
    pub running: u64,
    /// What the counters that ran for part of their time would have added in the rest.
    missed: f64,
    /// The part of `enabled` that belongs to counters that never ran.
    never_ran: u64,
    /// Whether one of the counters could not be read.
    broken: bool,
}

impl From<Option<Reading>> for Count {
    fn from(reading: Option<Reading>) -> Self {
        let Some(Reading { value: raw, enabled, running, .. }) = reading else {
            return Self { broken: true, ..Self::default() };
        };
        let count = Self { raw, enabled, running, ..Self::default() };
        match enabled.saturating_sub(running) {
            off if running == 0 => Self { never_ran: off, ..count },
            off => Self { missed: raw as f64 * off as f64 / running as f64, ..count },
        }
    }
}

impl Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            raw: self.raw.saturating_add(other.raw),
            enabled: self.enabled.saturating_add(other.enabled),
            running: self.running.saturating_add(other.running),
            missed: self.missed + other.missed,
            never_ran: self.never_ran.saturating_add(other.never_ran),
            broken: self.broken || other.broken,
        }
    }
}

impl Count {
    pub fn is_estimate(&self) -> bool {
        self.running < self.enabled
    }

    /// The count for the whole of `enabled`. Each counter is scaled by its own times, and one that
    /// never ran is taken to be like the others. `None` if none ran although one should have.
    pub fn value(&self) -> Option<u64> {
        if self.broken || self.running == 0 && self.enabled > 0 {
            return None;
        }
        let share_unseen = self.never_ran as f64 / (self.enabled - self.never_ran).max(1) as f64;
        let added = self.missed + (self.raw as f64 + self.missed) * share_unseen;
        Some(self.raw.saturating_add(added.round() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(value: u64, enabled: u64, running: u64) -> Count {
        Some(Reading { value, enabled, running, ..Reading::default() }).into()
    }

    #[test]
    fn a_whole_count_is_exact() {
        assert_eq!(count(u64::MAX - 1, 7, 7).value(), Some(u64::MAX - 1));
        assert_eq!(count(0, 0, 0).value(), Some(0), "a task that slept did nothing");
    }

    #[test]
    fn each_counter_is_scaled_by_its_own_times() {
        assert_eq!(count(100, 1000, 250).value(), Some(400));
        assert_eq!((count(100, 1000, 250) + count(10, 1000, 1000)).value(), Some(410));
        assert_eq!((count(100, 1000, 500) + count(0, 500, 0)).value(), Some(300));
    }

    #[test]
    fn a_counter_that_never_ran_has_no_value() {
        assert_eq!(count(0, 1000, 0).value(), None);
        assert_eq!((count(5, 1, 1) + None.into()).value(), None);
    }
}
