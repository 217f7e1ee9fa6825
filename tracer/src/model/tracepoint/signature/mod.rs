//! The signatures of system calls: all that is known of a call by its name. Formats give each
//! argument's name and C type, so the table has what they do not say.

mod call;
mod constants;
pub mod limit;
mod names;
mod structs;
mod table;

use std::sync::LazyLock;

pub use call::{Call, Slot};
pub use names::Names;
use rustc_hash::FxHashMap;
pub use structs::{Extent, Struct, signal_code, signal_name, socket_address};

use super::{Field, Format, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// A number, or a pointer that is not followed.
    Value,
    /// An address or the like, though its type is a number's.
    Hex,
    Descriptor,
    /// A descriptor, or `AT_FDCWD`.
    Directory,
    Named(&'static Names),
    /// A file's type and permissions.
    Mode,
    /// The same, which counts only if the flags before it create a file.
    NewMode,
    /// What it is depends on the value of the argument at this place.
    By(usize, &'static [(u64, Argument)]),
    /// A string that ends with a NUL.
    Text,
    /// The path of a program to run, relative to the argument before if there is one. Success
    /// replaces the memory that it is in.
    Program,
    /// Bytes for the kernel, whose number is the next argument. They may hold secrets.
    Input,
    /// Bytes from the kernel, whose number is the result. Likewise.
    Output,
    /// Other memory, which some kernels copy into the record as if it were a string.
    Memory,
    /// It points to what the call reads, fills in, or both.
    In(Struct),
    Out(Struct),
    Both(Struct),
    /// The same as `In`, if these bits have the one that the lowest four of that argument choose.
    InIf(Struct, usize, u16),
}

#[derive(Debug)]
pub struct Signature {
    /// As strace and the manual pages have it.
    pub name: &'static str,
    /// Tracepoints are named after the kernel's function, which is not always the call's name.
    traced_as: &'static str,
    /// Any further ones are values.
    arguments: &'static [Argument],
    result: Argument,
}

const ALL: [&[Signature]; 10] = {
    use table::*;
    [FILE, NETWORK, PROCESS, SENDING, SIGNALS, MEMORY, IPC, CREDENTIALS, CLOCKS, OTHERS]
};

/// The classes of calls, by the names that strace has for them.
pub const CLASSES: [&str; 10] =
    ["file", "desc", "net", "process", "signal", "memory", "ipc", "creds", "clock", "stat"];

impl Signature {
    /// By the call's name or its tracepoint's.
    fn find(name: &str) -> Option<&'static Self> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Signature>> = LazyLock::new(|| {
            ALL.into_iter()
                .flatten()
                .flat_map(|call| [(call.name, call), (call.traced_as, call)])
                .collect()
        });
        BY_NAME.get(name).copied()
    }
}

/// Whether the table has a call.
pub fn is_known(call: &str) -> bool {
    Signature::find(call).is_some()
}

/// Whether a call is in one of [`CLASSES`].
pub fn is_in_class(call: &str, class: &str) -> bool {
    let Some(call) = Signature::find(call) else { return false };
    let is_in = |part: &[Signature]| part.iter().any(|it| it.name == call.name);
    let has = |is_it: fn(&Argument) -> bool| call.arguments.iter().chain([&call.result]).any(is_it);
    match class {
        "file" => is_in(table::FILE) || has(|it| *it == Argument::Program),
        "desc" => {
            !is_in(table::NETWORK)
                && has(|it| {
                    use {Argument::*, Struct::*};
                    matches!(
                        it,
                        Descriptor
                            | Directory
                            | Out(Pair)
                            | Both(PollDescriptors)
                            | In(DescriptorSet)
                    )
                })
        }
        "net" => is_in(table::NETWORK),
        "process" => is_in(table::PROCESS) || is_in(table::SENDING),
        "signal" => is_in(table::SIGNALS) || is_in(table::SENDING),
        "memory" => is_in(table::MEMORY),
        "ipc" => is_in(table::IPC),
        "creds" => is_in(table::CREDENTIALS),
        "clock" => is_in(table::CLOCKS),
        _ => has(|it| matches!(it, Argument::Out(Struct::Stat | Struct::Statx))),
    }
}

/// Whether a call has an exit of its own.
pub fn returns(call: &str) -> bool {
    !matches!(call, "exit" | "exit_group" | "rt_sigreturn")
}

/// The call behind `sys_enter_NAME` on a 64-bit kernel.
pub fn call_name(tracepoint: &str) -> &str {
    Signature::find(tracepoint).map_or(tracepoint, |call| call.name)
}

/// The names of the calls that run a new program.
pub fn execs() -> impl Iterator<Item = &'static str> {
    table::PROCESS
        .iter()
        .filter(|call| call.arguments.contains(&Argument::Program))
        .map(|call| call.name)
}

impl Format {
    /// For the enter, the exit or the span of one system call, that call's name in its tracepoints.
    pub fn syscall(&self) -> Option<&str> {
        let half = ["sys_enter_", "sys_exit_"].iter().find_map(|half| self.name.strip_prefix(half));
        self.is_syscall().then(|| half.unwrap_or(&self.name))
    }

    /// Whether it is of one system call, and that runs a new program.
    pub fn is_exec(&self) -> bool {
        self.syscall().is_some_and(|call| execs().any(|exec| exec == call))
    }

    /// The fields that follow a system call's number, each with what it is if it is an argument.
    pub fn arguments(&self) -> impl Iterator<Item = (&Field, Argument)> {
        let known = self.syscall().and_then(Signature::find).map_or(&[][..], |call| call.arguments);
        let own = self
            .fields
            .iter()
            .filter(|it| !it.common && !matches!(it.shape, Shape::Dynamic { .. }))
            .filter(|it| it.presence.is_none() && it.presence_of().is_none());
        own.skip(1).scan(known.iter(), |kinds, field| {
            if field.name == "ret" {
                *kinds = [].iter();
            }
            Some((field, kinds.next().copied().unwrap_or(Argument::Value)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tracepoint::Arch;

    #[test]
    fn each_signature_is_of_one_call() {
        // These are newer than the table of numbers may be.
        let newest =
            ["fchroot", "file_getattr", "file_setattr", "listns", "rseq_slice_yield", "uprobe"];
        for call in ALL.into_iter().flatten() {
            let is_same = |it: &&Signature| it.name == call.name || it.traced_as == call.name;
            assert_eq!(ALL.into_iter().flatten().filter(is_same).count(), 1, "{}", call.name);
            let is_numbered = Arch::X86_64.syscall_number(call.traced_as).is_some();
            assert!(is_numbered || newest.contains(&call.name), "{}", call.name);
        }
    }

    #[test]
    fn flags_have_their_names_on_each_architecture() {
        let name = |names: &Names, number, arch| {
            let mut text = Vec::new();
            names.write(number, arch, &mut text).map(|()| String::from_utf8(text).unwrap())
        };
        assert_eq!(
            name(constants::OPEN, 0x8_4001, Arch::X86_64).unwrap(),
            "O_WRONLY|O_CLOEXEC|O_DIRECT"
        );
        assert_eq!(name(constants::OPEN, 0x4000, Arch::Aarch64).unwrap(), "O_RDONLY|O_DIRECTORY");
        assert_eq!(name(constants::PROT, 0x43, Arch::X86_64).unwrap(), "PROT_READ|PROT_WRITE|0x40");
        assert_eq!(name(constants::PROT, 0, Arch::X86_64).unwrap(), "PROT_NONE");
        assert_eq!(name(constants::IPC_GET, 0o1600, Arch::X86_64).unwrap(), "IPC_CREAT|0600");
        assert_eq!(
            name(constants::USAGE, u32::MAX.into(), Arch::X86_64).unwrap(),
            "RUSAGE_CHILDREN"
        );
        assert_eq!([0, 0x40].map(|it| name(constants::MSYNC, it, Arch::X86_64)), [None, None]);
        assert_eq!(name(constants::WHENCE, 9, Arch::X86_64), None);
    }
}
