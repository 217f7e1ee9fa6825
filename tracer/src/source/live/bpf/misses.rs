//! The runs of our programs that the kernel skipped, as another program was busy on their CPU.

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Weak;

use super::counters::Counters;
use crate::sys::{bpf, kernel};

/// Whose runs were skipped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Skipped {
    Syscall,
    Tracepoint,
    Kprobe,
    /// Also because it was already following as many calls as it can.
    Kretprobe,
}

impl Skipped {
    pub const ALL: [Self; 4] = [Self::Syscall, Self::Tracepoint, Self::Kprobe, Self::Kretprobe];
}

#[derive(Default)]
pub struct Misses {
    /// The programs whose misses are lost samples.
    relays: Vec<(Skipped, OwnedFd)>,
    /// The links of kprobes, which are closed with the other probes.
    pub(super) kprobes: Vec<Weak<OwnedFd>>,
    /// The copies of each program that keeps track of tasks, with their misses at the last look.
    copies: Vec<Vec<(OwnedFd, u64)>>,
    /// The misses before the trace started.
    early: [i64; Skipped::ALL.len()],
    growth: [Growth; Skipped::ALL.len()],
}

/// What is known of the misses of one kind of program, to judge spans by.
#[derive(Clone, Copy, Default)]
struct Growth {
    /// Their number, when that was last read, and when it had last grown.
    misses: u64,
    read_at: u64,
    grown_at: u64,
    /// Spans that were left out because of them.
    doubted: u64,
}

fn of_program(program: &OwnedFd) -> u64 {
    bpf::recursion_misses(program.as_fd()).unwrap_or(0)
}

impl Misses {
    /// Gives its place, for [`relay`](Self::relay).
    pub(super) fn watch_relay(&mut self, kind: Skipped, program: OwnedFd) -> usize {
        self.relays.push((kind, program));
        self.relays.len() - 1
    }

    pub(super) fn relay(&self, place: usize) -> BorrowedFd<'_> {
        self.relays[place].1.as_fd()
    }

    pub(super) fn watch_copies(&mut self, copies: Vec<OwnedFd>) {
        self.copies.push(copies.into_iter().map(|copy| (copy, 0)).collect());
    }

    pub(super) fn start(&mut self, counters: &Counters) {
        self.early = Skipped::ALL.map(|kind| self.all(kind, counters));
        for kind in Skipped::ALL {
            self.read(kind).grown_at = 0;
        }
    }

    fn of_relays(&self, wanted: Skipped) -> u64 {
        let relays = self.relays.iter().filter(|(kind, _)| *kind == wanted);
        relays.map(|(_, program)| of_program(program)).sum()
    }

    fn all(&self, kind: Skipped, counters: &Counters) -> i64 {
        let of_link = |link: &Weak<OwnedFd>| {
            link.upgrade().and_then(|it| bpf::kprobe_misses(it.as_fd()).ok()).unwrap_or(0) as i64
        };
        match kind {
            Skipped::Tracepoint => self.of_relays(kind) as i64 + counters.unrelayed(),
            Skipped::Kretprobe => self.kprobes.iter().map(of_link).sum(),
            Skipped::Syscall | Skipped::Kprobe => self.of_relays(kind) as i64,
        }
    }

    /// At most this many samples were lost so far.
    pub fn samples(&mut self, kind: Skipped, counters: &Counters) -> u64 {
        let (misses, doubted) = match kind {
            Skipped::Syscall | Skipped::Kprobe => {
                let growth = self.read(kind);
                (growth.misses as i64, growth.doubted)
            }
            Skipped::Tracepoint | Skipped::Kretprobe => (self.all(kind, counters), 0),
        };
        (misses - self.early[kind as usize]).max(0) as u64 + doubted
    }

    /// Whether a fork, an exec or an exit may have gone unseen since the last call.
    pub fn take_tasks(&mut self) -> bool {
        let grew = |(copy, known): &mut (OwnedFd, u64)| {
            let misses = of_program(copy);
            misses > std::mem::replace(known, misses)
        };
        let all_grew = |copies: &mut Vec<_>| copies.iter_mut().map(grew).min() == Some(true);
        self.copies.iter_mut().map(all_grew).max() == Some(true)
    }

    fn read(&mut self, kind: Skipped) -> &mut Growth {
        let (read_at, misses) = (kernel::now(), self.of_relays(kind));
        let growth = &mut self.growth[kind as usize];
        growth.read_at = read_at;
        if std::mem::replace(&mut growth.misses, misses) != misses {
            growth.grown_at = kernel::now();
        }
        growth
    }

    /// Whether no program of this kind was skipped during a span. If one may have been, the span
    /// may be made of two calls, and is counted as lost.
    pub(super) fn admit(&mut self, kind: Skipped, span: Range<u64>) -> bool {
        if self.growth[kind as usize].read_at < span.end {
            self.read(kind);
        }
        let growth = &mut self.growth[kind as usize];
        // A refused call has no start, so its enter may have been skipped at any time.
        let is_true = growth.grown_at <= if span.is_empty() { 0 } else { span.start };
        growth.doubted += u64::from(!is_true);
        is_true
    }
}
