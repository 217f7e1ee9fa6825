//! The way from a record to its CPU's ring, through that CPU's [`Stage`].

use crate::abi::{Head, STAGE_SIZE, Stage, flag};
use crate::kernel::{self, Context, Record, integer};
use crate::maps::{STAGES, config};

/// Records up to this size, such as those of system calls, are copied without a helper.
const SMALL_WORDS: usize = size_of::<Head>() / 8 + 8;

/// Hands over the first `len` bytes of `record`. Gives a negative errno if they are lost.
#[inline(always)]
pub fn send(context: Context, record: Record, len: u64) -> i64 {
    // A program that has interrupted another's use of the stage goes past it.
    if config!(staged) != 0
        && let Some(stage) = kernel::element(&STAGES, kernel::cpu())
        && kernel::exchange(&mut stage.busy, 1) == 0
    {
        let status = add(context, stage, record, len);
        kernel::store(&mut stage.busy, 0);
        if let Some(status) = status {
            return status;
        }
    }
    context.output(record.head(), len)
}

/// `None` if the record is too large for the stage, which is then empty.
#[inline(always)]
fn add(context: Context, stage: &mut Stage, record: Record, len: u64) -> Option<i64> {
    let (size, capacity) = (len.next_multiple_of(8), kernel::load(&stage.capacity));
    let end = kernel::load(&stage.end);
    let mut used = end - kernel::load(&stage.head.time);
    if used != 0 && used + size > capacity {
        let used = core::mem::take(&mut used) as usize % STAGE_SIZE;
        (stage.head.flags, stage.head.len) = (flag::BUNDLE, used as u16);
        let status = context.output(&stage.head, (size_of::<Head>() + used) as u64);
        if status < 0 {
            // User space may have read some of the staged records, so it is the new one that goes.
            return Some(status);
        }
        kernel::exchange(&mut stage.head.time, end);
    }
    if size > capacity {
        return None;
    }
    let place = &mut stage.bytes[kernel::load(&used) as usize % STAGE_SIZE..];
    if len <= 8 * SMALL_WORDS as u64 {
        let from: &[u64; SMALL_WORDS] = record.start();
        let to: &mut [u64; SMALL_WORDS] = integer(place);
        (0..SMALL_WORDS).for_each(|at| kernel::store(&mut to[at], kernel::load(&from[at])));
    } else {
        kernel::copy(place.as_mut_ptr(), kernel::load(&len) % STAGE_SIZE as u64, record.address());
    }
    kernel::exchange(&mut stage.end, end + size);
    Some(0)
}
