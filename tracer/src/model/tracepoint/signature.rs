//! The signatures of system calls: all that is known of a call by its name. Formats give each
//! argument's name and C type, so the table has what they do not say.

use Argument::{Input, Memory, Program, Text, Value};

use super::{Field, Format};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// A number, or a pointer that is not followed.
    Value,
    /// A string that ends with a NUL.
    Text,
    /// The path of a program to run, relative to the argument before if there is one. Success
    /// replaces the memory that it is in.
    Program,
    /// Bytes for the kernel, whose number is the next argument. They may hold secrets.
    Input,
    /// Other memory, which some kernels copy into the record as if it were a string.
    Memory,
}

#[derive(Debug)]
pub struct Signature {
    /// As strace and the manual pages have it.
    pub name: &'static str,
    /// Tracepoints are named after the kernel's function, which is not always the call's name.
    traced_as: &'static str,
    /// Any further ones are values.
    arguments: &'static [Argument],
}

const fn call(name: &'static str, arguments: &'static [Argument]) -> Signature {
    Signature { name, traced_as: name, arguments }
}

/// A call that is not listed has only values.
const SIGNATURES: &[Signature] = &[
    call("_sysctl", &[]).traced_as("sysctl"),
    call("access", &[Text]),
    call("acct", &[Text]),
    call("add_key", &[Text, Text]),
    call("chdir", &[Text]),
    call("chmod", &[Text]),
    call("chown", &[Text]),
    call("chroot", &[Text]),
    call("creat", &[Text]),
    call("delete_module", &[Text]),
    call("execve", &[Program]),
    call("execveat", &[Value, Program]),
    call("faccessat", &[Value, Text]),
    call("faccessat2", &[Value, Text]),
    call("fadvise64", &[]).traced_as("fadvise64_64"),
    call("fanotify_mark", &[Value, Value, Value, Value, Text]),
    call("fchmodat", &[Value, Text]),
    call("fchmodat2", &[Value, Text]),
    call("fchownat", &[Value, Text]),
    call("fgetxattr", &[Value, Text]),
    call("file_getattr", &[Value, Text]),
    call("file_setattr", &[Value, Text]),
    call("finit_module", &[Value, Text]),
    call("flistxattr", &[Value, Memory]),
    call("fremovexattr", &[Value, Text]),
    call("fsconfig", &[Value, Value, Text]),
    call("fsetxattr", &[Value, Text]),
    call("fsopen", &[Text]),
    call("fspick", &[Value, Text]),
    call("fstat", &[]).traced_as("newfstat"),
    call("futimesat", &[Value, Text]),
    call("getxattr", &[Text, Text]),
    call("getxattrat", &[Value, Text, Value, Text]),
    call("init_module", &[Value, Value, Text]),
    call("inotify_add_watch", &[Value, Text]),
    call("kexec_file_load", &[Value, Value, Value, Memory]),
    call("lchown", &[Text]),
    call("lgetxattr", &[Text, Text]),
    call("link", &[Text, Text]),
    call("linkat", &[Value, Text, Value, Text]),
    call("listxattr", &[Text, Memory]),
    call("listxattrat", &[Value, Text, Value, Memory]),
    call("llistxattr", &[Text, Memory]),
    call("lremovexattr", &[Text, Text]),
    call("lsetxattr", &[Text, Text]),
    call("lstat", &[Text]).traced_as("newlstat"),
    call("memfd_create", &[Text]),
    call("mkdir", &[Text]),
    call("mkdirat", &[Value, Text]),
    call("mknod", &[Text]),
    call("mknodat", &[Value, Text]),
    call("mount", &[Text, Text, Text]),
    call("mount_setattr", &[Value, Text]),
    call("move_mount", &[Value, Text, Value, Text]),
    call("mq_open", &[Text]),
    call("mq_timedsend", &[Value, Input]),
    call("mq_unlink", &[Text]),
    call("name_to_handle_at", &[Value, Text]),
    call("newfstatat", &[Value, Text]),
    call("open", &[Text]),
    call("open_tree", &[Value, Text]),
    call("open_tree_attr", &[Value, Text]),
    call("openat", &[Value, Text]),
    call("openat2", &[Value, Text]),
    call("personality", &[]).traced_as("arm64_personality"),
    call("pivot_root", &[Text, Text]),
    call("pwrite64", &[Value, Input]),
    call("quotactl", &[Value, Text]),
    call("readlink", &[Text]),
    call("readlinkat", &[Value, Text]),
    call("removexattr", &[Text, Text]),
    call("removexattrat", &[Value, Text, Value, Text]),
    call("rename", &[Text, Text]),
    call("renameat", &[Value, Text, Value, Text]),
    call("renameat2", &[Value, Text, Value, Text]),
    call("request_key", &[Text, Text]),
    call("rmdir", &[Text]),
    call("sendfile", &[]).traced_as("sendfile64"),
    call("setdomainname", &[Input]),
    call("sethostname", &[Input]),
    call("setxattr", &[Text, Text]),
    call("setxattrat", &[Value, Text, Value, Text]),
    call("shmat", &[Value, Memory]),
    call("shmdt", &[Memory]),
    call("stat", &[Text]).traced_as("newstat"),
    call("statfs", &[Text]),
    call("statx", &[Value, Text]),
    call("swapoff", &[Text]),
    call("swapon", &[Text]),
    call("symlink", &[Text, Text]),
    call("symlinkat", &[Text, Value, Text]),
    call("syslog", &[Value, Memory]),
    call("truncate", &[Text]),
    call("umount2", &[Text]).traced_as("umount"),
    call("uname", &[]).traced_as("newuname"),
    call("unlink", &[Text]),
    call("unlinkat", &[Value, Text]),
    call("uselib", &[Text]),
    call("utime", &[Text]),
    call("utimensat", &[Value, Text]),
    call("utimes", &[Text]),
    call("write", &[Value, Input]),
];

impl Signature {
    const fn traced_as(self, traced_as: &'static str) -> Self {
        Self { traced_as, ..self }
    }

    /// By the call's name or its tracepoint's.
    fn find(name: &str) -> Option<&'static Self> {
        SIGNATURES.iter().find(|call| call.traced_as == name || call.name == name)
    }
}

/// The call behind `sys_enter_NAME` on a 64-bit kernel.
pub fn call_name(tracepoint: &str) -> &str {
    Signature::find(tracepoint).map_or(tracepoint, |call| call.name)
}

/// The names of the calls that run a new program.
pub fn execs() -> impl Iterator<Item = &'static str> {
    SIGNATURES.iter().filter(|call| call.arguments.contains(&Program)).map(|call| call.name)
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
        let call = self.syscall().filter(|_| !self.name.starts_with("sys_exit_"));
        let known = call.and_then(Signature::find).map_or(&[][..], |call| call.arguments);
        let own = self.fields.iter().filter(|field| !field.common && field.argument().is_none());
        own.skip(1).zip(known.iter().copied().chain(std::iter::repeat(Value)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::tracepoint::Arch;

    #[test]
    fn each_signature_is_of_one_call() {
        assert!(SIGNATURES.is_sorted_by(|one, next| one.name < next.name));
        // These are newer than the table of numbers may be, and are then relayed as tracepoints.
        let newest = ["file_getattr", "file_setattr"];
        for call in SIGNATURES.iter().filter(|call| !newest.contains(&call.name)) {
            assert!(Arch::X86_64.syscall_number(call.traced_as).is_some(), "{}", call.name);
        }
    }
}
