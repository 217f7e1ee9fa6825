//! What a system call's arguments point to and what its descriptors are, by that call's recipes.

use crate::abi::{RECIPES, Recipe, detail, flag, phase};
use crate::descriptor::put_descriptor;
use crate::kernel::{self, Record, integer, read, read_user};
use crate::limit;
use crate::maps::config;
use crate::socket::put_socket;
use crate::strings::append;
use crate::work::{MIDDLE, Work, bounded, work};

/// Ends strings that were cut.
const CUT: &[u8; 1] = b"\x01";
const LAST: u64 = MIDDLE + limit::LONG as u64 - 2;
/// In [`fetch_detail`]'s first argument: the call is over.
const OVER: u64 = 1 << 32;

/// Follows the recipes that are for these bits of [`phase`]. The record has at most `max_len` bytes
/// before any of them.
#[unsafe(no_mangle)]
extern "C" fn append_details(
    record: Record,
    recipes: &[Recipe; RECIPES],
    now: u64,
    result: i64,
    max_len: u64,
) {
    let Some(work) = work() else { return };
    // With no branch, for which the verifier would check all of the rest twice.
    work.state[0] = now & !(u64::from(phase::SUCCESS) & core::hint::black_box(result >> 63) as u64);
    let now = kernel::load(&work.state[0]);
    for recipe in recipes {
        let field = record.field(recipe.field);
        let due = now & u64::from(recipe.when);
        if due == 0 || due == phase::RETRY.into() && *field != 0 {
            continue;
        }
        let word = |place: u8| *record.part::<u64>(u64::from(place & 0x78));
        let what = u64::from(recipe.what) | (now / u64::from(phase::OVER) % 2 * OVER);
        let (argument, count) = (
            if recipe.argument == 0 { result as u64 } else { word(recipe.argument) },
            word(recipe.count),
        );
        if u64::from(recipe.guard) >> (count % 16) & 1 == 0 {
            continue;
        }
        if fetch_detail(what, argument, count, result as u64) != 0 {
            let (start, len) = (work.start, bounded(work.end - work.start).min(limit::LONG as u64));
            append(record, field, max_len, |to| {
                if kernel::copy(to, len, work.at(start).as_ptr() as u64) { len } else { 0 }
            });
        } else if recipe.what & 0xff == detail::STRINGS && argument != 0 {
            record.head().flags |= flag::INCOMPLETE;
        }
    }
}

/// Gives 0 if it cannot be had. The verifier checks this once, whoever calls it, and so the others here.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn fetch_detail(what: u64, argument: u64, count: u64, result: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    (work.start, work.end) = (MIDDLE, MIDDLE);
    let (size, max, count_32) = (what >> 8 & 0xff, what >> 16 & 0xffff, u64::from(count as u32));
    // How many bytes of its vectors are the call's data.
    let data = match size {
        1 => u64::MAX,
        2 if what & OVER != 0 && result as i64 > 0 => result,
        _ => 0,
    };
    let len = match what as u32 & 0xff {
        detail::DESCRIPTOR => {
            let is_open = match put_descriptor(argument) {
                socket @ 2.. => put_socket(socket),
                is_open => is_open,
            };
            work.put(b"\0");
            return is_open;
        }
        detail::STRINGS if what & OVER != 0 && result == 0 => return put_own_strings(work, size),
        _ if argument == 0 => return 0,
        detail::STRINGS => return put_strings(argument),
        detail::VECTORS => return put_vectors(argument, count_32, data),
        detail::MESSAGE => return put_message(work, argument, data),
        detail::COUNTED => count_32 * size,
        detail::POINTED => read_user::<u32>(count).into(),
        detail::RETURNED => result * size,
        detail::BITS => count_32.div_ceil(8),
        _ => max,
    };
    work.put_user(argument, len.min(max)).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn put_strings(list: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    for at in 0..=limit::STRINGS as u64 {
        let mut string = [0; 8];
        if !kernel::copy_user(string.as_mut_ptr(), 8, list + 8 * at) {
            return 0;
        }
        let (string, room) = (*integer::<u64>(&mut string), LAST - kernel::load(&work.end));
        if string == 0 {
            return 1;
        } else if at == limit::STRINGS as u64 {
            break;
        }
        let len = kernel::copy_user_string(work.next(), bounded(room + 1), string);
        if len <= 0 {
            return 0;
        } else if len as u64 > room {
            work.end = LAST;
            break;
        }
        work.advance(len as u64);
    }
    work.put(CUT);
    1
}

/// After an exec, those that the new program has got.
#[inline(always)]
fn put_own_strings(work: &mut Work, is_environment: u64) -> u64 {
    let memory: u64 = read(kernel::current_task() + u64::from(config!(offsets.task_mm)));
    let [start, end]: [u64; 2] =
        read(memory + u64::from(config!(offsets.mm_arg_start)) + 16 * is_environment);
    let is_read = work.put_user(start, (end - start).min(LAST - MIDDLE));
    if end - start > LAST - MIDDLE {
        work.put(CUT);
    }
    is_read.into()
}

/// The first `data` bytes that they point to may be read.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn put_vectors(vectors: u64, count: u64, data: u64) -> u64 {
    let Some(work) = work() else { return 0 };
    let (start, len) = (work.end, 16 * count.min(limit::VECTORS as u64));
    if !work.put_user(vectors, len) {
        return 0;
    }
    work.put_zeroes(16 * limit::VECTORS as u64 - len);
    work.state[0] = data;
    for at in (0..limit::FILLED_VECTORS as u64).take_while(|_| data != 0) {
        let (base, len) = (work.word(start + 16 * at), work.word(start + 16 * at + 8));
        let len = len.min(kernel::load(&work.state[0]));
        work.state[0] -= len;
        let (place, kept) = (work.end, len.min(limit::DATA as u64));
        work.advance(1);
        work.at(place)[0] = if work.put_user(base, kept) { kept as u8 } else { 0 };
        work.put_zeroes(limit::DATA as u64 - kept);
    }
    1
}

#[inline(always)]
fn put_message(work: &mut Work, message: u64, data: u64) -> u64 {
    if !work.put_user(message, limit::MESSAGE_HEAD as u64) {
        return 0;
    }
    let (name, len) = (work.word(MIDDLE), u64::from(work.word(MIDDLE + 8) as u32));
    let len = if name == 0 { 0 } else { len.min(limit::ADDRESS as u64) };
    if !work.put_user(name, len) {
        return 0;
    }
    work.put_zeroes(limit::ADDRESS as u64 - len);
    put_vectors(work.word(MIDDLE + 16), work.word(MIDDLE + 24), data)
}
