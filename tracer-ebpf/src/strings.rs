//! The data of dynamic fields. Each function puts it at the record's end, which is at most
//! `max_len`, and its place and length in `field`. What cannot be had is left out.

use crate::abi::{MAX_TEXT, PATH_MAX, flag, text};
use crate::kernel::{self, Record, integer};
use crate::maps::config;

const AT_FDCWD: i32 = -100;

/// `copy` gives how many bytes it wrote.
#[inline(always)]
pub fn append(record: Record, field: &mut u32, max_len: u64, copy: impl FnOnce(*mut u8) -> u64) {
    let start = record.len();
    let len = if start <= max_len { copy(record.at(start)) } else { 0 };
    *field = if len == 0 { 0 } else { (start | len << 16) as u32 };
    record.head().len = (start + len) as u16;
}

/// A string that cannot be read now, or that needs more room than this, may be read again later.
/// One that is longer than any path cannot be right.
#[unsafe(no_mangle)]
extern "C" fn append_string(record: Record, field: &mut u32, from: u64, room: u64, max_len: u64) {
    append(record, field, max_len, |to| {
        let len = if from == 0 { 0 } else { kernel::copy_user_string(to, room, from) as u64 };
        if len < room {
            return len;
        }
        if len != PATH_MAX as u64 + 1 {
            record.head().flags |= flag::INCOMPLETE;
        }
        0
    });
}

#[unsafe(no_mangle)]
extern "C" fn append_buffer(record: Record, field: &mut u32, from: u64, len: u64, max_len: u64) {
    append(record, field, max_len, |to| {
        if from == 0 {
            return 0;
        } else if !kernel::copy_user(to, len, from) {
            record.head().flags |= flag::INCOMPLETE;
            return 0;
        }
        len
    });
}

/// A fetched string: of `most` bytes, or of at most that many. `how` has the bits of [`text`].
#[unsafe(no_mangle)]
extern "C" fn append_text(record: Record, field: &mut u32, from: u64, most: u64, how: u64) {
    append(record, field, how >> text::MAX_LEN_SHIFT, |to| {
        let in_kernel = how & text::ANY_SPACE != 0 && (from as i64) < 0;
        let most = if most > MAX_TEXT { MAX_TEXT + 1 } else { most };
        let len = if how & text::COUNTED == 0 {
            let copy = if in_kernel {
                kernel::copy_string(to, most + 1, from)
            } else {
                kernel::copy_user_string(to, most + 1, from)
            };
            // Before Linux 6.16, an empty one has no length at all.
            copy as u64 - u64::from(copy != 0)
        } else if most == 0
            || if in_kernel {
                kernel::copy(to, most, from)
            } else {
                kernel::copy_user(to, most, from)
            }
        {
            most
        } else {
            return 0;
        };
        match kernel::load(&len) {
            len @ ..=MAX_TEXT => {
                kernel::put_bytes(to, len, *b"\0");
                len + 1
            }
            len if len == MAX_TEXT + 1 => {
                kernel::put_bytes(to, MAX_TEXT, *b"...\0");
                MAX_TEXT + 4
            }
            _ => 0,
        }
    });
}

/// From the kernel's memory.
#[unsafe(no_mangle)]
extern "C" fn append_data(record: Record, field: &mut u32, from: u64, len: u64, max_len: u64) {
    append(record, field, max_len, |to| if kernel::copy(to, len, from) { len } else { 0 });
}

/// Where the path is that an exec was given, now that it has succeeded. The kernel has copied it to
/// the new stack, just after the environment, as `AT_EXECFN`.
#[unsafe(no_mangle)]
extern "C" fn executed_path(directory: i32) -> u64 {
    let memory: u64 = kernel::read(kernel::current_task() + u64::from(config!(offsets.task_mm)));
    let path: u64 = kernel::read(memory + u64::from(config!(offsets.mm_env_end)));
    if directory == AT_FDCWD {
        return path;
    }
    // `execveat` puts /dev/fd/N/ before a relative path, and /dev/fd/N for an empty one.
    let mut text = [0; 20];
    kernel::copy_user_string(text.as_mut_ptr(), 20, path);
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
