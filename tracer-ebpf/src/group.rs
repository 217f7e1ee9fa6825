//! Adding an event to its group. Any number of CPUs may do so at once, and no one waits for another.
//!
//! A group is known here by the hash of its keys alone. Its first sample tells user space the keys.

use crate::abi::{Cell, Control, added, epoch, value};
use crate::bucket;
use crate::hash::mix;
use crate::kernel::{self, Record};
use crate::maps::{CELLS, CONTROL, FIRST_SAMPLES, GROUPS, config};

/// How many places of a table are tried. User space keeps both mostly empty.
const PROBES: u32 = 16;
/// How often an extreme is tried, while other CPUs keep changing it.
const TRIES: u32 = 4;
/// CPUs whose numbers agree in these bits share cells. A histogram takes many cells for each.
const COUNT_SHARDS: u64 = 63;
const VALUE_SHARDS: u64 = 15;
const OTHER: u64 = 0;

#[inline(always)]
fn place(hash: u64, probe: u32, size: u32, is_second: bool) -> u32 {
    let index = ((hash >> 32) as u32).wrapping_add(probe) & size.wrapping_sub(1);
    if is_second { index + size } else { index }
}

#[inline(always)]
fn cell_at(key: u64, probe: u32, epoch: u64) -> Option<&'static mut Cell> {
    kernel::element(&CELLS, place(key, probe, config!(sums.cells), epoch & epoch::CELLS != 0))
}

#[inline(always)]
fn slot_at(group: u64, probe: u32, epoch: u64) -> Option<&'static mut u64> {
    kernel::element(&GROUPS, place(group, probe, config!(sums.slots), epoch & epoch::GROUPS != 0))
}

#[inline(always)]
fn half(epoch: u64, bit: u64) -> usize {
    (epoch / bit % 2) as usize
}

#[inline(always)]
fn control() -> Option<&'static mut Control> {
    kernel::element(&CONTROL, 0)
}

/// `kind` has the event's index and bits of [`value`]. Gives one of [`added`].
///
/// The verifier checks this once, whoever calls it, and so it does the next three.
#[unsafe(no_mangle)]
extern "C" fn add_to_group(group: u64, number: u64, kind: u64, epoch: u64) -> u64 {
    let sign = ((number & kind << (63 - value::SIGNED.ilog2())) as i64 >> 63) as u64;
    let (kind, magnitude) = (kind & !value::SIGNED | sign & value::NEGATIVE, number ^ sign);
    let cpu = u64::from(kernel::cpu());
    let variety = match kind & value::PRESENT {
        0 => kind | (cpu & COUNT_SHARDS) << 48,
        _ => kind | bucket::of_magnitude(magnitude) << 32 | (cpu & VALUE_SHARDS) << 48,
    };
    let key = mix(group | 1, variety) | 1;
    match cell_at(key, 0, epoch) {
        Some(cell) if kernel::load(&cell.key) == key => add(cell, magnitude, kind),
        _ => add_elsewhere(group | 1, magnitude, variety, epoch),
    }
}

/// For a cell that is not in its first place, or not there yet.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_elsewhere(group: u64, magnitude: u64, variety: u64, epoch: u64) -> u64 {
    let Some(control) = control() else { return added::NO_ROOM };
    // Read first: once there is no room, no group comes in any more.
    let groups = kernel::load(&control.groups[half(epoch, epoch::GROUPS)]);
    let group = match groups < config!(sums.max_groups).into() {
        _ if has_group(group, epoch) != 0 => group,
        true => return added::UNKNOWN_GROUP,
        false if config!(sums.is_exact) != 0 => OTHER,
        false => return added::NO_ROOM,
    };
    let (key, kind) = (mix(group, variety) | 1, variety & u64::from(u32::MAX));
    for probe in 0..PROBES {
        let Some(cell) = cell_at(key, probe, epoch) else { break };
        let mut found = kernel::load(&cell.key);
        if found == 0 {
            found = kernel::compare_exchange(&mut cell.key, 0, key);
        }
        if found == 0 {
            (cell.group, cell.kind) = (group, kind);
            kernel::add(&mut control.cells[half(epoch, epoch::CELLS)], 1);
        } else if found != key {
            continue;
        }
        return add(cell, magnitude, kind);
    }
    added::NO_ROOM
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn has_group(group: u64, epoch: u64) -> u64 {
    for probe in 0..PROBES {
        match slot_at(group, probe, epoch).map_or(0, |slot| kernel::load(slot)) {
            0 => break,
            found if found == group => return 1,
            _ => {}
        }
    }
    0
}

/// Gives 1 if it was not there, and now is.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn insert_group(group: u64, epoch: u64) -> u64 {
    for probe in 0..PROBES {
        match slot_at(group, probe, epoch).map(|slot| kernel::compare_exchange(slot, 0, group)) {
            Some(0) => return 1,
            Some(found) if found != group => {}
            _ => break,
        }
    }
    0
}

#[inline(always)]
fn add(cell: &mut Cell, magnitude: u64, kind: u64) -> u64 {
    if kind & value::PRESENT != 0 {
        if !(raise(&mut cell.max, magnitude) && raise(&mut cell.min, !magnitude)) {
            return added::NO_ROOM;
        }
        kernel::add(&mut cell.low, (magnitude as u32).into());
        if magnitude >> 32 != 0 {
            kernel::add(&mut cell.high, (magnitude >> 32) as i64);
        }
    }
    kernel::add(&mut cell.count, 1);
    added::YES
}

#[inline(always)]
fn raise(place: &mut u64, least: u64) -> bool {
    for _ in 0..TRIES {
        let old = kernel::load(place);
        if old >= least || kernel::compare_exchange(place, old, least) == old {
            return true;
        }
    }
    false
}

/// Takes in a group if there is room, with this record of `size` bytes as its first sample.
#[unsafe(no_mangle)]
extern "C" fn admit_group(record: Record, size: u64, group: u64, epoch: u64) {
    let (Some(control), half) = (control(), half(epoch, epoch::GROUPS)) else { return };
    record.head().lost = group | 1;
    if kernel::fetch_add(&mut control.reserved[half], 1) < config!(sums.max_groups).into()
        && record.queue(&FIRST_SAMPLES, size, u64::from(kernel::cpu()) | epoch << 32)
        && insert_group(group | 1, epoch) != 0
    {
        kernel::add(&mut control.groups[half], 1);
    } else {
        kernel::add(&mut control.reserved[half], -1);
    }
}
