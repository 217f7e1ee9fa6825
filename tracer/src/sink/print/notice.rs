//! What `trace` tells besides calls: signals, and how threads end.

use rustc_hash::FxHashMap;

use crate::model::record::{Body, Header};
use crate::model::tracepoint::Field;
use crate::query::calls::{EXIT, SIGNAL};
use crate::stream::Item;

#[derive(Clone, Copy)]
pub enum Notice {
    /// With its `si_code`, if that is known.
    Signal(i32, Option<i32>),
    Exit(Ending),
}

#[derive(Clone, Copy)]
pub enum Ending {
    Status(u8),
    Signal { number: i32, dumped: bool },
    Unknown,
}

pub struct Notices {
    /// Without it exits come from the side band, as a task's own events may end before the tracepoint.
    has_exit_code: bool,
    /// By process: the signal that was last shown, and the status that it gave to `exit_group`.
    signals: FxHashMap<u32, i32>,
    statuses: FxHashMap<u32, u8>,
}

impl Notices {
    pub fn new(header: &Header) -> Self {
        let has_exit_code = header.events.iter().any(|event| {
            event.name == EXIT
                && event.format.as_ref().is_some_and(|it| it.field(Field::EXIT_CODE).is_some())
        });
        Self { has_exit_code, signals: FxHashMap::default(), statuses: FxHashMap::default() }
    }

    /// What is to be shown in place of a selected record, if anything is.
    pub fn of(&mut self, item: &Item<'_>) -> Option<[Option<Notice>; 2]> {
        let (pid, tid) = item.record.task();
        let (pid, is_leader) = (pid?, pid == tid);
        let sample = match item.record.body() {
            Body::Sample(sample) => sample,
            Body::Exit(_) if self.has_exit_code => return Some([None; 2]),
            Body::Exit(_) => return Some(self.exit(pid, is_leader, None)),
            _ => return None,
        };
        let number = |name: &str| {
            let (format, raw) = sample.tracepoint()?;
            format.field(name)?.number(raw, format.target).map(|it| it as i32)
        };
        match &*sample.event().name {
            SIGNAL => {
                let signal = number("sig")?;
                self.signals.insert(pid, signal);
                Some([Some(Notice::Signal(signal, number("code"))), None])
            }
            EXIT if !self.has_exit_code => Some([None; 2]),
            EXIT => Some(self.exit(pid, is_leader, number(Field::EXIT_CODE))),
            "syscalls:sys_enter_exit_group" => {
                self.statuses.insert(pid, number("error_code")? as u8);
                None
            }
            _ => None,
        }
    }

    fn exit(&mut self, pid: u32, is_leader: bool, code: Option<i32>) -> [Option<Notice>; 2] {
        let ending = match code {
            Some(code) if code & 0x7f == 0 => Ending::Status((code >> 8) as u8),
            Some(code) => Ending::Signal { number: code & 0x7f, dumped: code & 0x80 != 0 },
            None => {
                self.statuses.get(&pid).map_or(Ending::Unknown, |&status| Ending::Status(status))
            }
        };
        if !is_leader {
            return [None, Some(Notice::Exit(ending))];
        }
        self.statuses.remove(&pid);
        // The kernel delivers most fatal signals as a SIGKILL, so only the exit tells of them.
        let unseen = match (ending, self.signals.remove(&pid)) {
            (Ending::Signal { number, .. }, shown) if shown != Some(number) => {
                Some(Notice::Signal(number, None))
            }
            _ => None,
        };
        [unseen, Some(Notice::Exit(ending))]
    }
}
