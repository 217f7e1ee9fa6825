//! What eBPF has gained since Linux 5.10. Each is tried once, and the programs do without what fails.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::asm::{Helper, instruction};
use super::link;
use crate::sys::bpf::{self, ProgramType};
use crate::sys::perf_event::PerfEvent;

pub const RETURN_0: [u64; 2] = [instruction(0xb7, 0, 0, 0, 0), instruction(0x95, 0, 0, 0, 0)];
/// Exchanges a register with a word of the stack.
const EXCHANGE: [u64; 3] = [
    instruction(0xb7, 0, 0, 0, 0),
    instruction(0x7b, 10, 0, -8, 0),
    instruction(0xdb, 10, 0, -8, 0xe1),
];
/// Calls the function that follows its own return, with two null pointers.
const CALL_WITH_NULLS: [u64; 3] =
    [instruction(0xb7, 1, 0, 0, 0), instruction(0xb7, 2, 0, 0, 0), instruction(0x85, 0, 1, 0, 2)];

pub struct Abilities {
    /// A program can load from the current task directly.
    pub typed_task: bool,
    /// There are more atomic operations than an addition. On arm64 those came with 5.18.
    pub atomics: bool,
    /// A function that takes pointers can be checked once, whoever calls it.
    pub pointer_arguments: bool,
    /// A program can go over the entries of a map.
    pub for_each: bool,
    /// A program can tell which of its attachments has run it.
    pub cookies: bool,
    /// A program can find a task's registers.
    pub task_registers: bool,
}

pub fn try_program(code: &[u64]) -> std::io::Result<()> {
    bpf::load(ProgramType::Tracepoint, "trial", code, None, None).map(drop)
}

/// The call has no arguments, so the verifier refuses most helpers, but only unknown ones as invalid.
fn has_helper(helper: Helper) -> bool {
    let program = [&[instruction(0x85, 0, 0, 0, helper as i32)][..], &RETURN_0].concat();
    try_program(&program).err().is_none_or(|error| error.raw_os_error() == Some(libc::EACCES))
}

fn has_pointer_arguments() -> std::io::Result<OwnedFd> {
    let code = [&CALL_WITH_NULLS[..], &RETURN_0, &RETURN_0].concat();
    let (btf, ids) = link::describe(&["trial", "match_name"], true);
    let (btf, functions) = (bpf::load_btf(&btf)?, [[0, ids[0]], [5, ids[1]]]);
    bpf::load(ProgramType::Tracepoint, "trial", &code, Some((btf.as_fd(), &functions)), None)
}

/// Until 5.11, which that helper came with, maps and programs count as locked memory.
fn allow_memory() {
    if !has_helper(Helper::Task) {
        let most = getrlimit(Resource::Memlock).maximum;
        let set = |limit| setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
        let _ = set(None).or_else(|_| set(most));
    }
}

/// Without the right to load eBPF, it has none.
pub fn abilities() -> &'static Abilities {
    static FOUND: LazyLock<Abilities> = LazyLock::new(|| {
        allow_memory();
        Abilities {
            typed_task: has_helper(Helper::Task),
            atomics: try_program(&[&EXCHANGE[..], &RETURN_0].concat()).is_ok(),
            pointer_arguments: has_pointer_arguments().is_ok(),
            for_each: has_helper(Helper::ForEach),
            cookies: has_helper(Helper::Cookie),
            task_registers: has_helper(Helper::UserRegisters),
        }
    });
    &FOUND
}

/// For an error in making the first maps or programs.
pub fn cannot_load() -> &'static str {
    match abilities().typed_task || getrlimit(Resource::Memlock).current.is_none() {
        true => "eBPF could not be loaded",
        false => "eBPF could not be loaded (before Linux 5.11 it needs a high `ulimit -l`)",
    }
}

/// Gives what keeps the program attached. Without cookies, the program must have been made for this one.
pub fn attach_to_event(
    program: BorrowedFd<'_>,
    event: &PerfEvent,
    cookie: u64,
) -> std::io::Result<OwnedFd> {
    if abilities().cookies {
        return bpf::attach_to_event(program, event.as_fd(), cookie);
    }
    event.set_program(program).and_then(|()| event.as_fd().try_clone_to_owned())
}
