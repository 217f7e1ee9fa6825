//! What the arguments of a system call point to.

use crate::abi::{MAX_STRINGS, Plan, flag};
use crate::kernel::{self, integer};
use crate::maps::config;
use crate::record::{self, Scratch};

/// The longest path, with its NUL.
const PATH_MAX: usize = 4096;
/// How much of a buffer is kept: as much as recent kernels keep by default.
const MAX_BUFFER: u64 = 63;
const AT_FDCWD: i32 = -100;

/// Appends the strings and buffers. Anything unreadable, or too long to be right, is left out.
/// `moved` is where the strings are now, if the arguments no longer point to them, and else 0.
#[inline(never)]
pub fn read(record: &mut Scratch, plan: &Plan, moved: u64) {
    record.set_len(plan.fixed_size.into());
    record.head.flags &= !flag::INCOMPLETE;
    for index in 0..MAX_STRINGS {
        if index >= usize::from(kernel::load(&plan.slot_count)) {
            break;
        }
        let slot = &plan.slots[index];
        let (start, address) = (record.len(), *integer::<u64>(record.at(slot.base)));
        *integer::<u32>(record.at(slot.offset)) = 0;
        let len = if slot.base == 0 || address == 0 {
            continue;
        } else if slot.length == 0 {
            let address = if moved == 0 { address } else { moved };
            kernel::copy_user_string(record.at(start), PATH_MAX + 1, address)
        } else {
            let len = kernel::load(&(*integer::<u64>(record.at(slot.length))).min(MAX_BUFFER))
                & MAX_BUFFER;
            if kernel::copy_user(record.at(start), len as usize, address) { len as i64 } else { -1 }
        };
        if len < 0 {
            record.head.flags |= flag::INCOMPLETE;
        } else if len <= PATH_MAX as i64 && start + len as usize <= record::OFFSET_MASK {
            *integer(record.at(slot.offset)) = start as u32 | (len as u32) << 16;
            record.set_len(start + len as usize);
        }
    }
}

/// Where the path is that the exec in `record` was given, now that it has succeeded. The kernel
/// has copied it to the new stack, just after the environment, as `AT_EXECFN`.
#[inline(never)]
pub fn executed_path(record: &mut Scratch, plan: &Plan) -> u64 {
    let memory: u64 = kernel::read(kernel::current_task() + u64::from(config!(offsets.task_mm)));
    let path: u64 = kernel::read(memory + u64::from(config!(offsets.mm_env_end)));
    let directory = *integer::<i32>(record.at(plan.args));
    if plan.slots[0].base == plan.args || directory == AT_FDCWD {
        return path;
    }
    // `execveat` puts /dev/fd/N/ before a relative path, and /dev/fd/N for an empty one.
    let mut text = [0; 20];
    kernel::copy_user_string(&mut text, 20, path);
    if *integer::<[u8; 8]>(&mut text) != *b"/dev/fd/" {
        return path;
    }
    let mut number = 0;
    for (at, &byte) in text.iter().enumerate().skip(8) {
        if !byte.is_ascii_digit() {
            let prefix = at as u64 + u64::from(byte == b'/');
            return if number == i64::from(directory) { path + prefix } else { path };
        }
        number = 10 * number + i64::from(byte - b'0');
    }
    path
}
