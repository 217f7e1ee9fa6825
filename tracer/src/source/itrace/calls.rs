//! One thread's stack, rebuilt from its branches.
//!
//! A return is matched by its address. Any other way into a function is judged by symbols: a jump to
//! a function's start is a tail call, and a jump into one that is on the stack unwinds to it, as
//! `longjmp` and exceptions do.

use std::collections::VecDeque;
use std::ops::Range;

use crate::model::itrace::call_flag::{NO_CALL, NO_RETURN, NON_CALL};
use crate::model::itrace::{CallReturn, flag};

/// Beyond this depth, the outermost call is ended for each new one. A path fits in a record.
const MAX_DEPTH: usize = 4096;

pub(super) struct Branch {
    pub from: u64,
    pub to: u64,
    /// Of the instruction; 0 for an interrupt.
    pub size: u8,
    pub flags: u32,
    pub time: u64,
    /// Its number among all branches, from 1.
    pub number: u64,
    /// The instructions since the thread's last branch.
    pub instructions: u64,
}

/// What a stack needs from its owner.
pub(super) trait StackOwner {
    fn function(&mut self, ip: u64) -> Option<Range<u64>>;
    fn new_id(&mut self) -> u64;
    fn ended(&mut self, call: &CallReturn<'_>, path: &mut dyn Iterator<Item = u64>);
}

struct OpenCall {
    /// Its counts are the thread's totals at its start.
    call: CallReturn<'static>,
    entry: u64,
    function: Option<Range<u64>>,
    returns_to: Option<u64>,
}

impl OpenCall {
    fn holds(&self, ip: u64) -> bool {
        self.function.as_ref().is_some_and(|function| function.contains(&ip))
    }
}

#[derive(Default)]
pub(super) struct CallStack {
    frames: VecDeque<OpenCall>,
    time: u64,
    number: u64,
    branches: u64,
    instructions: u64,
}

impl CallStack {
    /// Return addresses, innermost first.
    pub fn callers(&self) -> impl Iterator<Item = u64> {
        self.frames.iter().rev().filter_map(|frame| frame.returns_to)
    }

    pub fn branch(&mut self, branch: &Branch, context: &mut impl StackOwner) {
        let Branch { from, to, flags, .. } = *branch;
        (self.time, self.number) = (branch.time, branch.number);
        if self.frames.is_empty() && from != 0 {
            self.arrive(from, NO_CALL, context);
        }
        self.branches += 1;
        self.instructions += branch.instructions;
        let after = from.wrapping_add(branch.size.into());
        if flags & flag::RETURN != 0 {
            self.leave(to, context);
        } else if flags & flag::TRACE_END != 0 || to == 0 {
            // What runs until the trace starts again is not known.
        } else if flags & flag::CALL == 0 {
            self.arrive(
                to,
                if flags & flag::TRACE_BEGIN == 0 { NON_CALL } else { NO_CALL },
                context,
            );
        } else if to != after {
            // A call of the next instruction only reads the program counter.
            let function = context.function(to);
            self.push((to, function), Some(after), 0, context);
        }
    }

    /// Ends every call: the thread has, or its trace.
    pub fn flush(&mut self, context: &mut impl StackOwner) {
        self.unwind(0, NO_RETURN, context);
    }

    fn leave(&mut self, to: u64, context: &mut impl StackOwner) {
        let matched = self.frames.iter().rposition(|frame| frame.returns_to == Some(to));
        // One return ends a function together with those that jumped to it.
        let base = self.base();
        if let Some(depth) = matched.filter(|&depth| depth < base) {
            self.unwind(base, 0, context);
            return self.unwind(depth, NO_RETURN, context);
        }
        self.unwind(base, 0, context);
        if matched.is_none() && to != 0 {
            // A retpoline jumps by returning to the start of a function.
            let jumps =
                base > 0 && context.function(to).is_some_and(|function| function.start == to);
            self.arrive(to, if jumps { NON_CALL } else { NO_CALL }, context);
        }
    }

    /// The depth of the innermost frame that was not entered by a jump.
    fn base(&self) -> usize {
        self.frames.iter().rposition(|frame| frame.call.flags & NON_CALL == 0).unwrap_or(0)
    }

    /// Control has come to `ip` by neither a call nor a matching return.
    fn arrive(&mut self, ip: u64, how: u32, context: &mut impl StackOwner) {
        if self.frames.back().is_some_and(|frame| frame.holds(ip)) {
            return;
        }
        let function = context.function(ip);
        if function.is_none() && !self.frames.is_empty() {
            return;
        }
        // Functions that call each other in tail position take no more stack with each round.
        let at_start = function.as_ref().is_some_and(|function| function.start == ip);
        let floor = if at_start && how == NON_CALL { self.base() } else { 0 };
        match self.frames.range(floor..).rposition(|frame| frame.holds(ip)) {
            Some(depth) => self.unwind(floor + depth + 1, NO_RETURN, context),
            None => {
                let how = if self.frames.is_empty() { NO_CALL } else { how };
                self.push((ip, function), None, how, context);
            }
        }
    }

    fn push(
        &mut self,
        (entry, function): (u64, Option<Range<u64>>),
        returns_to: Option<u64>,
        flags: u32,
        context: &mut impl StackOwner,
    ) {
        if self.frames.len() == MAX_DEPTH {
            self.end(0, NO_RETURN, context);
            self.frames.pop_front();
        }
        let call = CallReturn {
            id: context.new_id(),
            parent_id: self.frames.back().map_or(0, |frame| frame.call.id),
            call_time: self.time,
            call_ref: if flags & NO_CALL == 0 { self.number } else { 0 },
            branch_count: self.branches,
            insn_count: self.instructions,
            flags,
            ..CallReturn::default()
        };
        self.frames.push_back(OpenCall { call, entry, function, returns_to });
    }

    /// Ends calls until `depth` are left.
    fn unwind(&mut self, depth: usize, flags: u32, context: &mut impl StackOwner) {
        while self.frames.len() > depth {
            self.end(self.frames.len() - 1, flags, context);
            self.frames.pop_back();
        }
    }

    fn end(&self, depth: usize, flags: u32, context: &mut impl StackOwner) {
        let start = self.frames[depth].call;
        let call = CallReturn {
            return_time: self.time,
            return_ref: if flags & NO_RETURN == 0 { self.number } else { 0 },
            branch_count: self.branches - start.branch_count,
            insn_count: self.instructions - start.insn_count,
            flags: start.flags | flags,
            ..start
        };
        context.ended(&call, &mut self.frames.range(..=depth).map(|frame| frame.entry));
    }
}

#[cfg(test)]
mod tests {
    use super::flag::{CALL, RETURN, TRACE_BEGIN, TRACE_END};
    use super::*;

    /// Function `n` lies at `100 * n`. Each call that ended, as its path and its flags.
    #[derive(Default)]
    struct Log(Vec<(Vec<u64>, u32)>);

    impl StackOwner for Log {
        fn function(&mut self, ip: u64) -> Option<Range<u64>> {
            Some(ip / 100 * 100..ip / 100 * 100 + 100)
        }

        fn new_id(&mut self) -> u64 {
            1
        }

        fn ended(&mut self, call: &CallReturn<'_>, path: &mut dyn Iterator<Item = u64>) {
            self.0.push((path.map(|entry| entry / 100).collect(), call.flags));
        }
    }

    fn pair(branches: impl IntoIterator<Item = (u64, u64, u32)>) -> Vec<(Vec<u64>, u32)> {
        let (mut stack, mut log) = (CallStack::default(), Log::default());
        for (from, to, flags) in branches {
            let branch = Branch { from, to, size: 5, flags, time: 0, number: 1, instructions: 1 };
            stack.branch(&branch, &mut log);
        }
        stack.flush(&mut log);
        log.0
    }

    #[test]
    fn a_retpoline_is_a_jump() {
        let calls =
            pair([(110, 200, CALL), (200, 220, CALL), (225, 300, RETURN), (310, 115, RETURN)]);
        let expected = [(vec![1, 2, 2], 0), (vec![1, 2, 3], NON_CALL), (vec![1, 2], 0)];
        assert_eq!(calls[..3], expected);
    }

    #[test]
    fn a_signal_handler_comes_and_goes() {
        let calls = pair([
            (110, 200, CALL),
            (210, 0, TRACE_END),
            (0, 300, TRACE_BEGIN),
            (310, 400, RETURN),
            (405, 0, CALL | TRACE_END),
            (0, 210, TRACE_BEGIN),
            (220, 115, RETURN),
        ]);
        let expected =
            [(vec![1, 2, 3], NO_CALL), (vec![1, 2, 4], NON_CALL | NO_RETURN), (vec![1, 2], 0)];
        assert_eq!(calls[..3], expected);
    }

    #[test]
    fn the_stack_is_bounded() {
        let calls = pair([(110, 200, 0), (210, 100, 0)].repeat(1000));
        assert!(calls.iter().all(|(path, _)| path.len() <= 2));
        let calls = pair([(110, 100, CALL)].repeat(MAX_DEPTH + 10));
        assert_eq!(calls.len(), MAX_DEPTH + 11);
        assert!(calls.iter().all(|(path, _)| path.len() <= MAX_DEPTH));
    }
}
