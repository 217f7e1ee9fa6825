//! Making room in a full map, by a search for calls that will never return.

use crate::kernel::{self, read};
use crate::maps::{SWEEPS, config};

/// Indices into `SWEEPS`, one for each map.
pub const CALLS: u32 = 0;
pub const TAIL_CALLS: u32 = 1;
pub const FIRST_PAIR: u32 = 2;
pub const MAPS: u32 = FIRST_PAIR + crate::abi::MAX_PAIRS as u32;

/// A sweep holds up the traced thread for some milliseconds.
const PAUSE_NS: u64 = 100_000_000;

#[repr(C)]
pub struct Sweep {
    users: u64,
    last: u64,
}

/// False if the map is being searched, or just was. Two searches at once could each remove an entry
/// that has been reused meanwhile.
#[inline(always)]
pub fn run(index: u32, search: impl FnOnce()) -> bool {
    let now = kernel::now();
    let Some(sweep) = kernel::element(&SWEEPS, index) else { return false };
    if sweep.last + PAUSE_NS > now || !kernel::claim(&mut sweep.users) {
        return false;
    }
    sweep.last = now;
    search();
    kernel::add(&mut sweep.users, -1);
    true
}

/// Whether the task that had this address and this id is gone.
#[inline(always)]
pub fn has_ended(task: u64, tid: u32) -> bool {
    read::<u64>(task + u64::from(config!(offsets.task_thread_pid))) == 0
        || read::<u32>(task + u64::from(config!(offsets.task_pid))) != tid
}
