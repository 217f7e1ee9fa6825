//! The runs of our programs that the kernel skipped, as another program was busy on their CPU.

use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};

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
    /// The programs whose misses are lost samples, by name.
    relays: Vec<(&'static str, Skipped, OwnedFd)>,
    /// The links of kprobes.
    pub(super) kprobes: Vec<OwnedFd>,
    /// The copies of each program that keeps track of tasks, with their misses at the last look.
    copies: Vec<Vec<(OwnedFd, u64)>>,
    /// The misses before the trace started.
    early: [i64; Skipped::ALL.len()],
    /// Those of the system call programs, when they were last read, and when they had last grown.
    of_syscalls: u64,
    read_at: u64,
    grown_at: u64,
    /// Spans that were left out because of them.
    doubted: u64,
}

fn of_program(program: &OwnedFd) -> u64 {
    bpf::recursion_misses(program.as_fd()).unwrap_or(0)
}

impl Misses {
    /// False if it is watched already.
    pub(super) fn watch_relay(&mut self, name: &'static str, kind: Skipped, fd: OwnedFd) -> bool {
        let is_new = self.relays.iter().all(|(known, ..)| *known != name);
        self.relays.extend(is_new.then_some((name, kind, fd)));
        is_new
    }

    pub(super) fn watch_copies(&mut self, copies: Vec<OwnedFd>) {
        self.copies.push(copies.into_iter().map(|copy| (copy, 0)).collect());
    }

    pub(super) fn start(&mut self, counters: &Counters) {
        self.early = Skipped::ALL.map(|kind| self.all(kind, counters));
        self.read_syscalls();
        self.grown_at = 0;
    }

    fn of_relays(&self, wanted: Skipped) -> u64 {
        let relays = self.relays.iter().filter(|(_, kind, _)| *kind == wanted);
        relays.map(|(.., program)| of_program(program)).sum()
    }

    fn all(&self, kind: Skipped, counters: &Counters) -> i64 {
        let of_link = |link: &OwnedFd| bpf::kprobe_misses(link.as_fd()).unwrap_or(0) as i64;
        match kind {
            Skipped::Tracepoint => self.of_relays(kind) as i64 + counters.unrelayed(),
            Skipped::Kretprobe => self.kprobes.iter().map(of_link).sum(),
            Skipped::Syscall | Skipped::Kprobe => self.of_relays(kind) as i64,
        }
    }

    /// At most this many samples were lost so far.
    pub fn samples(&mut self, kind: Skipped, counters: &Counters) -> u64 {
        if kind == Skipped::Syscall {
            self.read_syscalls();
            return self.of_syscalls - self.early[kind as usize] as u64 + self.doubted;
        }
        (self.all(kind, counters) - self.early[kind as usize]).max(0) as u64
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

    fn read_syscalls(&mut self) {
        self.read_at = kernel::now();
        let misses = self.of_relays(Skipped::Syscall);
        if std::mem::replace(&mut self.of_syscalls, misses) != misses {
            self.grown_at = kernel::now();
        }
    }

    /// Whether no half of a system call was skipped during a span. If one may have been, the span
    /// may be made of two calls, and is counted as lost.
    pub(super) fn admit(&mut self, span: Range<u64>) -> bool {
        if self.read_at < span.end {
            self.read_syscalls();
        }
        // A refused call has no start, so its enter may have been skipped at any time.
        let is_true = self.grown_at <= if span.is_empty() { 0 } else { span.start };
        self.doubted += u64::from(!is_true);
        is_true
    }
}
