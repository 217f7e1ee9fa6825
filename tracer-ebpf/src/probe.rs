//! What only probes need: goroutines, return instructions, and room for a record.

use aya_ebpf::maps::PerCpuArray;

use crate::abi::{self, Hit, PROBE_BUFFER_SIZE, SCRATCH_SIZE, cookie};
use crate::kernel;
use crate::maps::{PROBE_BUFFERS, TEXT_BUFFERS, config};
use crate::tail_call::{self, Frame};

/// A uprobe's program can be preempted, so it cannot have a CPU's scratch space to itself.
#[repr(C)]
pub struct Buffer<const SIZE: usize> {
    users: u64,
    record: [u8; SIZE],
}

#[inline(always)]
fn claim<const SIZE: usize>(
    all: &PerCpuArray<Buffer<SIZE>>,
    count: u32,
) -> Option<&'static mut Buffer<SIZE>> {
    (0..count).find_map(|index| {
        let buffer = kernel::own_element(all, index)?;
        kernel::claim(&mut buffer.users).then_some(buffer)
    })
}

#[unsafe(no_mangle)]
extern "C" fn claim_buffer() -> Option<&'static mut Buffer<PROBE_BUFFER_SIZE>> {
    claim(&PROBE_BUFFERS, abi::PROBE_BUFFERS)
}

#[unsafe(no_mangle)]
extern "C" fn claim_text_buffer() -> Option<&'static mut Buffer<SCRATCH_SIZE>> {
    claim(&TEXT_BUFFERS, abi::TEXT_BUFFERS)
}

#[unsafe(no_mangle)]
extern "C" fn release_buffer(users: &mut u64) {
    kernel::add(users, -1);
}

/// For fentry and fexit on x86-64, given the function's address. Above its copy of the arguments, the
/// trampoline has any result, a frame pointer, an address in the function unless it was jumped to,
/// and the caller's.
#[unsafe(no_mangle)]
extern "C" fn find_traced_call(hit: &mut Hit, above: u64, is_exit: u64) {
    // Read back, it is a number to the verifier.
    let above: u64 = kernel::read(&raw const above as u64);
    let is_inside = |at: u64| kernel::read::<u64>(at).wrapping_sub(hit.ip + 1) < 15;
    let sp = if !is_inside(above + 8) && is_inside(above + 16) { above + 24 } else { above + 16 };
    (hit.sp, hit.depth, hit.goroutine) = (sp, sp, 0);
    if is_exit != 0 {
        hit.ip = kernel::read(sp);
    }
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
