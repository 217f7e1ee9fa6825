//! The starts of pairs, which wait for their ends in a map that the tracer makes.

use core::ffi::c_void;

use crate::abi::{Head, SpanKey, counter};
use crate::kernel::{Record, SpanMap};
use crate::{record, sweep};

const EEXIST: i32 = 17;

/// Keeps a start in place of any other with its key. Gives 0 if there is no room.
#[unsafe(no_mangle)]
extern "C" fn keep_start(map: SpanMap, key: &SpanKey, start: Record) -> u64 {
    let mut status = map.put(key, start, false);
    if status == -EEXIST {
        record::count(counter::UNPAIRED);
        status = map.put(key, start, true);
    }
    u64::from(status == 0)
}

/// Takes out the starts that only a task that is gone could have ended. Gives 0 if it did not look.
#[unsafe(no_mangle)]
extern "C" fn sweep_starts(map: SpanMap, pair: u32) -> u64 {
    sweep::run(sweep::FIRST_PAIR + pair, || map.for_each(forget_if_dead)).into()
}

extern "C" fn forget_if_dead(map: SpanMap, key: &SpanKey, start: &Head, _: *mut c_void) -> i64 {
    if start.lost != 0 && sweep::has_ended(start.lost, key.id) {
        map.remove(key);
    }
    0
}
