//! System calls that seccomp refused, which have an exit and no enter.
//!
//! So has a call that was under way when the trace began, or whose enter was lost. An exit counts
//! as a refusal only if it fails, in a thread whose enter would have been seen.

use rustc_hash::{FxHashMap, FxHashSet};

use super::gaps::Gaps;
use super::open::{Identity, Moment};
use crate::model::span::Kind;

/// Past this many threads or kinds of failure, they are learnt anew.
const MAX_KNOWN: usize = 1 << 18;
const ERRORS: std::ops::Range<i64> = -4095..0;

#[derive(Default)]
pub(super) struct Refusals {
    /// When each thread was last known to be in no call: for `syscalls`, and for `raw_syscalls`.
    outside: FxHashMap<u32, [Option<Moment>; 2]>,
    /// The errors that each call gave when it did run. A recorder disables its events one by one,
    /// so its last exits lack their enters, and these tell them from refusals.
    own_errors: FxHashSet<(Option<u64>, i64)>,
}

impl Refusals {
    /// The thread has just started, or runs a new program.
    pub(super) fn start_thread(&mut self, tid: u32, at: Moment) {
        *self.thread(tid) = [Some(at); 2];
    }

    pub(super) fn forget_thread(&mut self, tid: u32) {
        self.outside.remove(&tid);
    }

    fn thread(&mut self, tid: u32) -> &mut [Option<Moment>; 2] {
        if self.outside.len() > MAX_KNOWN {
            self.outside.clear();
        }
        self.outside.entry(tid).or_default()
    }

    /// Takes note of an exit, and says whether it is a refusal.
    #[inline]
    pub(super) fn exit(
        &mut self,
        (exit, at): (Identity, Moment),
        result: i64,
        has_enter: bool,
        gaps: &Gaps,
    ) -> bool {
        let before = self.thread(exit.tid)[usize::from(exit.rule.keys == ["id"])].replace(at);
        // The exit of `rt_sigreturn` has the number -1.
        if !ERRORS.contains(&result) || exit.key.is_some_and(|number| (number as i32) < 0) {
            return false;
        }
        if has_enter && self.own_errors.len() < MAX_KNOWN {
            self.own_errors.insert((exit.key, result));
        }
        !has_enter
            && !self.own_errors.contains(&(exit.key, result))
            && before.is_some_and(|before| {
                before.time <= at.time && !gaps.between(before, at, Kind::Syscall)
            })
    }
}
