//! Call chains by frame pointers, as perf's own samples have them.

use crate::abi::frames;
use crate::kernel::{self, Context, Record};
use crate::maps::config;

/// `PERF_CONTEXT_KERNEL` and `PERF_CONTEXT_USER`.
const KERNEL: u64 = -128_i64 as u64;
const USER: u64 = -512_i64 as u64;

/// Ends a record of at most `max_len` bytes with a chain of at most `max_frames`. Each of its two
/// parts needs room for that many and a marker.
#[unsafe(no_mangle)]
extern "C" fn append_chain(
    context: Context,
    record: Record,
    max_len: u64,
    max_frames: u64,
    parts: u64,
) {
    let has_kernel = parts & frames::KERNEL;
    let start = (record.len() + 7) & !7;
    if start > max_len {
        return;
    }
    let room = 8 * max_frames;
    let part = |at: u64, marker: u64| {
        record.put(at, marker);
        context.stack(record.at(at + 8), room, marker == USER)
    };
    let with_marker = |frames: u64| if frames == 0 { 0 } else { 8 + frames };
    let in_kernel = if has_kernel != 0 { part(start, KERNEL) } else { 0 };
    record.head().chain_len = with_marker(in_kernel) as u16;
    // Read again, so that the verifier sees one way on with the bounds that are tested here.
    let used = if has_kernel != 0 { kernel::load(&record.head().chain_len).into() } else { 0 };
    if used <= room && parts & frames::USER != 0 {
        // Only a uprobe has this, and so there is no kernel part.
        if parts & frames::CALLER != 0 && put_with_caller(context, record, start, room) {
            return;
        }
        let in_user_space = part(start + used, USER).min(room - in_kernel);
        record.head().chain_len = (used + with_marker(in_user_space)) as u16;
    }
}

/// For a function that has no frame. False if the kernel's own chain has its caller, as some do.
#[inline(always)]
fn put_with_caller(context: Context, record: Record, start: u64, room: u64) -> bool {
    let register = |offset: u32| kernel::read::<u64>(context.address() + u64::from(offset));
    let caller = match config!(offsets.return_pop) {
        0 => register(config!(offsets.regs_link)),
        _ => kernel::read_user(register(config!(offsets.regs_sp))),
    };
    let len = context.stack(record.at(start + 16), room - 8, true);
    // A recursion repeats the caller. The kernel has added it if it has more of it than the frames do.
    let mut frame = register(config!(offsets.regs_fp));
    for at in (8..room).step_by(8) {
        if at >= len || kernel::read::<u64>(record.at(start + 16) as u64 + at) != caller {
            break;
        }
        let [next, address]: [u64; 2] = kernel::read_user(frame);
        if address != caller {
            return false;
        }
        frame = next;
    }
    record.put(start, USER);
    record.put(start + 8, register(config!(offsets.regs_ip)));
    record.put(start + 16, caller);
    record.head().chain_len = if len == 0 { 0 } else { len as u16 + 16 };
    true
}
