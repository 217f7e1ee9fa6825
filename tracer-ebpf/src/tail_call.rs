//! The calls of probed functions that have gone on in another function, by a tail call.
//!
//! An exception, a `longjmp` or an exit leaves such a call behind. It is never taken for a later
//! one, as a function that is called afresh first forgets the call that was in its frame.

use core::ffi::c_void;

use crate::abi::{cookie, counter};
use crate::maps::{TAIL_CALLS, config};
use crate::{kernel, record, sweep};

/// Where a call is. A tail call takes over its caller's place.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    pub pid: u64,
    pub event: u64,
    pub goroutine: u64,
    /// The stack pointer, unless there is a goroutine.
    pub depth: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct TailCall {
    /// The return address.
    caller: u64,
    /// The address of the task that made it, and that task's id.
    task: u64,
    tid: u32,
    /// It is about to reach the entry of the next function.
    is_jumping: u32,
}

/// Does what the cookie's roles say. True if a call of the probed function ends here.
#[inline(always)]
pub fn follow(cookie: u64, frame: &Frame, caller: u64, is_wanted: bool) -> bool {
    if cookie & cookie::OPENS != 0 {
        let (task, tid) = (kernel::current_task(), kernel::pid_and_tid() as u32);
        let call = TailCall { caller, task, tid, is_jumping: 1 };
        let insert = || TAIL_CALLS.insert(frame, call, 0).is_ok();
        let make_room =
            || sweep::run(sweep::TAIL_CALLS, || kernel::for_each(&TAIL_CALLS, forget_if_left));
        if is_wanted && !insert() && !(make_room() && insert()) {
            record::count_loss(counter::NO_ROOM, frame.event as u16);
        }
        return false;
    }
    if cookie & (cookie::ARRIVES | cookie::PASSES | cookie::CLOSES) == 0 {
        return false;
    }
    let Some(call) = kernel::own_entry(&TAIL_CALLS, frame) else { return false };
    let is_same = call.caller == caller && (cookie & cookie::ARRIVES == 0 || call.is_jumping != 0);
    if is_same && cookie & cookie::CLOSES == 0 {
        call.is_jumping = u32::from(cookie & cookie::PASSES != 0);
        return false;
    }
    let _ = TAIL_CALLS.remove(frame);
    is_same
}

extern "C" fn forget_if_left(_: *mut c_void, frame: &Frame, call: &TailCall, _: u64) -> i64 {
    let is_readable = frame.pid == kernel::pid_and_tid() >> 32
        && frame.goroutine == 0
        && config!(offsets.return_pop) != 0;
    let word = if is_readable { kernel::read_user::<u64>(frame.depth) } else { 0 };
    if sweep::has_ended(call.task, call.tid) || word != 0 && word != call.caller {
        let _ = TAIL_CALLS.remove(frame);
    }
    0
}
