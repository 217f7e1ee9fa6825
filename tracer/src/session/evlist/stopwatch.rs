//! `duration_time`, `user_time` and `system_time`, which no PMU counts.

use std::time::Instant;
use std::{fs, io};

use super::ANY;
use crate::event::Tool;

/// A tick of the times in /proc, in nanoseconds.
const TICK: u64 = 10_000_000;

enum Clock {
    /// Another descriptor of the event has the time, so that their sum is right.
    Stopped,
    Wall(Instant),
    /// A column of /proc/stat, in the line of this name.
    Cpu(String, usize),
    /// A column after the name in a thread's `stat`.
    Thread(i32, usize),
}

impl Clock {
    /// `None` once its thread or CPU is gone.
    fn now(&self) -> Option<u64> {
        let ticks = |line: &str, column| {
            Some(line.split_whitespace().nth(column)?.parse::<u64>().ok()? * TICK)
        };
        match self {
            Self::Stopped => Some(0),
            Self::Wall(start) => Some(start.elapsed().as_nanos() as u64),
            Self::Cpu(name, column) => {
                let text = fs::read_to_string("/proc/stat").ok()?;
                ticks(text.lines().find_map(|line| line.strip_prefix(name))?, *column)
            }
            Self::Thread(tid, column) => {
                let bytes = fs::read(format!("/proc/{tid}/task/{tid}/stat")).ok()?;
                ticks(String::from_utf8_lossy(&bytes).rsplit_once(')')?.1, *column)
            }
        }
    }
}

/// One such time, for one CPU and thread, while its event is enabled.
pub struct Stopwatch {
    clock: Clock,
    /// `None` if the clock could not be read at a start or a stop.
    banked: Option<u64>,
    started: Option<u64>,
}

impl Stopwatch {
    pub fn wall(running: bool) -> Self {
        Self::of(Tool::Duration, (ANY, ANY), (true, true), running)
    }

    /// `is_first` says whether the CPU, and whether the thread, is the first of its event.
    pub fn of(tool: Tool, (cpu, tid): (i32, i32), is_first: (bool, bool), running: bool) -> Self {
        let system = usize::from(tool == Tool::System);
        let clock = match (tool, is_first) {
            (Tool::Duration, (true, true)) => Clock::Wall(Instant::now()),
            (Tool::Duration, _) => Clock::Stopped,
            _ if tid == ANY => Clock::Cpu(format!("cpu{cpu} "), 2 * system),
            (_, (true, _)) => Clock::Thread(tid, 11 + system),
            _ => Clock::Stopped,
        };
        let mut stopwatch = Self { clock, banked: Some(0), started: None };
        stopwatch.set_running(running);
        stopwatch
    }

    pub fn set_running(&mut self, running: bool) {
        self.banked = self.nanoseconds().ok();
        self.started = running.then(|| self.clock.now()).flatten();
        self.banked.take_if(|_| running && self.started.is_none());
    }

    pub fn reset(&mut self) {
        (self.banked, self.started) = (Some(0), self.started.and(self.clock.now()));
    }

    pub fn nanoseconds(&self) -> io::Result<u64> {
        let lap =
            self.started.map_or(Some(0), |start| Some(self.clock.now()?.saturating_sub(start)));
        let total = self.banked.zip(lap).map(|(banked, lap)| banked + lap);
        total.ok_or_else(|| io::Error::from_raw_os_error(libc::ESRCH))
    }
}
