//! A line on the terminal that says how far reading has come.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

const QUIET_START: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(200);

/// The line is erased when this is dropped.
pub(super) struct Progress {
    due: Instant,
    shown: bool,
}

impl Progress {
    /// `None` unless stderr is a terminal.
    pub fn new() -> Option<Self> {
        let due = Instant::now() + QUIET_START;
        io::stderr().is_terminal().then(|| Self { due, shown: false })
    }

    /// `state` gives the share that is done, and the size of the whole in bytes.
    pub fn update(&mut self, state: impl FnOnce() -> (f64, u64)) {
        let now = Instant::now();
        if now >= self.due {
            let (share, size) = state();
            (self.due, self.shown) = (now + INTERVAL, true);
            show(&format!("reading: {:.0}% of {} MB", 100.0 * share, size / 1_000_000));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.shown {
            show("");
        }
    }
}

/// The cursor goes back to the start, so that any other message replaces the line.
fn show(text: &str) {
    let _ = io::stderr().write_all(format!("{text}\x1b[K\r").as_bytes());
}
