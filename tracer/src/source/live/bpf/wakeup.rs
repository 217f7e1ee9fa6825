//! Lets a silent trace sleep until its next sample.
//!
//! A ring wakes its reader only as it fills, so rings are also read on a timer, and those wake-ups
//! are all that an idle trace costs. After a silence the programs are asked to wake the reader for
//! one sample, and the timer can be slow.

use std::os::fd::{AsFd, BorrowedFd};

use aya::maps::{MapData, RingBuf};

use super::Programs;
use crate::source::live::plan::{Planned, TracePlan};
use crate::source::live::request::Request;
use crate::sys::kernel;

/// A wake-up costs the traced task an interrupt, so it is done at most this often.
const SILENCE_NS: u64 = 500_000_000;
/// A program that was running as the wake-up was armed has written its sample after this long.
const ARMING_NS: u64 = 10_000_000;
/// The tracepoints of these systems would show the wake-up itself, as an event of the traced task.
const FIRED_BY_A_WAKE_UP: [&str; 4] = ["sched", "ipi", "csd", "irq_vectors"];

pub struct Wakeup {
    ring: RingBuf<MapData>,
    armed_at: Option<u64>,
    fired_at: u64,
}

impl Wakeup {
    /// Whether every line of the trace comes through the programs, and at once.
    pub fn suits(request: &Request, plan: &TracePlan) -> bool {
        let wakes = |planned: &Planned| {
            let system = planned.event.format.as_ref().map(|format| format.system.as_str());
            planned.route.is_relayed()
                && !system.is_some_and(|system| FIRED_BY_A_WAKE_UP.contains(&system))
        };
        !(request.task_events
            || request.switch_events
            || plan.has_halves()
            || request.summary.is_some())
            && plan.wanted().all(wakes)
    }

    pub(super) fn new(ring: RingBuf<MapData>) -> Self {
        Self { ring, armed_at: None, fired_at: 0 }
    }

    /// Whether the next sample will wake the reader, given that the rings were read after `now` and
    /// that their last sample was at `latest`.
    pub fn is_reliable(&mut self, programs: &Programs, latest: u64, now: u64) -> bool {
        while self.ring.next().is_some() {}
        let is_silent = now > latest.max(self.fired_at) + SILENCE_NS;
        match self.armed_at {
            Some(armed_at) if programs.wakeup_is_armed() => {
                return is_silent && now > armed_at + ARMING_NS;
            }
            Some(_) => (self.armed_at, self.fired_at) = (None, now),
            None if is_silent => {
                programs.arm_wakeup();
                self.armed_at = Some(kernel::now());
            }
            None => {}
        }
        false
    }
}

impl AsFd for Wakeup {
    /// Readable when it has fired.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}
