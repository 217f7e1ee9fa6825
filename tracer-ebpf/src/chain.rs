//! Call chains by frame pointers, as perf's own samples have them.

use crate::abi::frames;
use crate::kernel::{self, Context, Record};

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
        let in_user_space = part(start + used, USER).min(room - in_kernel);
        record.head().chain_len = (used + with_marker(in_user_space)) as u16;
    }
}
