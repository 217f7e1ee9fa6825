//! What only probes need: goroutines, return instructions, and room for a record.

use crate::abi::{Hit, PROBE_BUFFER_SIZE, cookie};
use crate::kernel;
use crate::maps::{PROBE_BUFFERS, config};
use crate::tail_call::{self, Frame};

/// A uprobe's program can be preempted, so it cannot have a CPU's scratch space to itself.
#[repr(C)]
pub struct Buffer {
    record: [u8; PROBE_BUFFER_SIZE],
    users: u64,
}

#[unsafe(no_mangle)]
extern "C" fn claim_buffer() -> Option<&'static mut Buffer> {
    (0..crate::abi::PROBE_BUFFERS).find_map(|index| {
        let buffer = kernel::own_element(&PROBE_BUFFERS, index)?;
        kernel::claim(&mut buffer.users).then_some(buffer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn release_buffer(buffer: &mut Buffer) {
    kernel::add(&mut buffer.users, -1);
}

/// `goroutine` is the register that has it, if the thread is running one.
#[unsafe(no_mangle)]
extern "C" fn find_goroutine(hit: &mut Hit, goroutine: u64) {
    // Go's `g` starts with the bounds of its stack.
    let [low, high] = kernel::read_user::<[u64; 2]>(goroutine);
    if low <= hit.sp && hit.sp < high {
        (hit.goroutine, hit.depth) = (goroutine, high - hit.sp);
    }
}

/// For an instruction that is probed for a function's return. Gives 1 if a call ends there.
#[unsafe(no_mangle)]
extern "C" fn follow_return(hit: &mut Hit, cookie: u64, link: u64, is_wanted: u64) -> u64 {
    let on_stack = config!(offsets.return_pop) != 0;
    let caller = if on_stack { kernel::read_user(hit.sp) } else { link };
    let frame = Frame {
        pid: kernel::pid_and_tid() >> 32,
        event: cookie & 0xffff,
        goroutine: hit.goroutine,
        depth: hit.depth,
    };
    let ends_tail_call = tail_call::follow(cookie, &frame, caller, is_wanted != 0);
    // As with the kernel's return probe, the sample is of the place that is returned to.
    if caller != 0 {
        hit.ip = caller;
    }
    u64::from(ends_tail_call || cookie & cookie::RETURNS != 0)
}
