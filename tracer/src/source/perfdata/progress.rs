//! A line that says how far reading has come.

use std::time::{Duration, Instant};

use crate::warning::{Level, Warnings};

const QUIET_START: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(200);

/// The line is erased when this is dropped.
pub(super) struct Progress {
    due: Instant,
    shown: bool,
    to: Warnings,
}

impl Progress {
    pub fn new(to: Warnings) -> Self {
        Self { due: Instant::now() + QUIET_START, shown: false, to }
    }

    /// `state` gives the share that is done, and the size of the whole in bytes.
    pub fn update(&mut self, state: impl FnOnce() -> (f64, u64)) {
        let now = Instant::now();
        if now >= self.due {
            let (share, size) = state();
            (self.due, self.shown) = (now + INTERVAL, true);
            let line = format!("reading: {:.0}% of {} MB", 100.0 * share, size / 1_000_000);
            self.to.send(Level::Progress, line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            self.to.send(Level::Progress, String::new());
        }
    }
}
