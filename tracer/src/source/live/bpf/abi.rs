//! The layouts that the eBPF programs and user space share. Both compile this file, so it uses
//! only `core`. No struct has padding.

/// The kernel's limit on pids, and so the number of bytes in the `MARKS` map.
pub const PID_LIMIT: u32 = 1 << 22;
/// The most values of `--comms`, of `--uid` and of `--cgroup`.
pub const MAX_VALUES: usize = 16;
/// The longest path, with its NUL.
pub const PATH_MAX: usize = 4096;
/// The bytes of a buffer of `SCRATCH`, of `PROBE_BUFFERS`, and of the zeroes in `BLANK`.
pub const SCRATCH_SIZE: usize = 22 << 10;
pub const PROBE_BUFFER_SIZE: usize = 3072;
pub const BLANK_SIZE: usize = 8 << 10;
/// The most words of a call chain, with its markers.
pub const MAX_CHAIN: usize = 258;
/// How many tasks can be preempted inside a uprobe's program on one CPU, and one more.
pub const PROBE_BUFFERS: u32 = 32;
/// The same for the probes that fetch strings, whose buffers are as large as those of `SCRATCH`.
pub const TEXT_BUFFERS: u32 = 16;
/// The most bytes of a fetched string, and what it can take with its mark and its NUL.
pub const MAX_TEXT: u64 = 1024;
pub const TEXT_ROOM: u64 = MAX_TEXT + 4;
/// How many pairs of one trace the programs can join.
pub const MAX_PAIRS: usize = 8;
/// How many entries of spans stay in their map between spans, which is cheaper.
pub const LASTING_SPANS: u32 = 4096;

/// Bits of the byte that `MARKS` has for each id of the tracer's pid namespace. A new task's byte
/// is always set anew, so a reused id is not traced.
pub mod mark {
    pub const PROCESS: u8 = 1;
    pub const THREAD: u8 = 2;
    /// A thread of a selected process; kept for `--involving` only.
    pub const MEMBER: u8 = 4;
    /// Becomes `PROCESS` at its exec.
    pub const ARMED: u8 = 8;
    /// Left out of a whole-machine trace.
    pub const EXCLUDED: u8 = 16;
    /// The thread has left a system call since the trace began, so each later enter is seen.
    pub const WATCHED: u8 = 32;
}

/// Constants of one load. The verifier removes the code that they turn off.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    pub by_id: u32,
    pub by_tid: u32,
    pub follow: u32,
    pub involving: u32,
    /// The tracer is not in the first pid namespace.
    pub nested: u32,
    /// Records go through a [`Stage`].
    pub staged: u32,
    /// The number of `COUNTERS` that each CPU has.
    pub counters_per_cpu: u32,
    pub sums: SumLimits,
    pub offsets: Offsets,
    pub files: FileOffsets,
}

/// The room for a summary. `CELLS` and `GROUPS` each have two halves of these sizes, which are
/// powers of two: user space reads one while the programs use the other.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SumLimits {
    pub cells: u32,
    pub slots: u32,
    pub max_groups: u32,
    /// Each group is one of the user's, so the events of any further one count as `other`. If not,
    /// those go through the rings.
    pub is_exact: u32,
}

/// Byte offsets in the kernel's structs, from its BTF.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Offsets {
    pub task_pid: u32,
    pub task_tgid: u32,
    pub task_thread_pid: u32,
    pub task_group_leader: u32,
    /// Of the 32 bits in which `compat_mask` tells a 32-bit system call.
    pub task_compat: u32,
    pub compat_mask: u32,
    pub task_comm: u32,
    pub task_mm: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    /// These two are 0 where the kernel has no such member.
    pub task_seccomp_mode: u32,
    pub task_migration_disabled: u32,
    pub task_exec_id: u32,
    pub task_state: u32,
    pub task_exit_code: u32,
    /// 0 on a kernel for one CPU.
    pub task_on_cpu: u32,
    /// The pointers from a task to its cgroup's id, and that; all 0 on a kernel without cgroups.
    pub cgroup_id: [u32; 4],
    /// `arg_start`, which `arg_end`, `env_start` and `env_end` follow.
    pub mm_arg_start: u32,
    pub mm_env_end: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub regs_ip: u32,
    pub regs_syscall: u32,
    pub regs_result: u32,
    pub regs_sp: u32,
    pub regs_fp: u32,
    /// Where Go keeps the running goroutine.
    pub regs_goroutine: u32,
    /// The return address, on arm64.
    pub regs_link: u32,
    /// How much higher the stack pointer is after a function's return than at its entry.
    pub return_pop: u32,
    pub syscall_args: [u32; 6],
    pub compat_args: [u32; 6],
    pub function_args: [u32; 6],
    pub go_args: [u32; 6],
    /// By their numbers in DWARF.
    pub registers: [u32; 32],
    /// The base of x86's `%fs`.
    pub task_tls: u32,
}

/// The same for the way from a descriptor to its name. All are 0 unless the trace takes those, and
/// those of IPv6 and of Unix sockets also where the kernel lacks them.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FileOffsets {
    pub task_files: u32,
    pub task_fs: u32,
    pub fs_root: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_path: u32,
    pub file_inode: u32,
    pub file_private: u32,
    pub inode_number: u32,
    pub inode_system: u32,
    pub system_magic: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_hash: u32,
    /// The `vfsmount` in a `mount`, whose first member is its root.
    pub mount_own: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub socket_sock: u32,
    pub sock_family: u32,
    pub sock_protocol: u32,
    /// Each of these is the local end's, and then the peer's.
    pub sock_ports: [u32; 2],
    pub sock_ipv4: [u32; 2],
    pub sock_ipv6: [u32; 2],
    pub unix_address: u32,
    pub unix_peer: u32,
    pub address_len: u32,
    pub address_name: u32,
}

/// How many [`Recipe`]s a system call has.
pub const RECIPES: usize = 4;

/// How to fill a dynamic field of a system call's record. Places are offsets in its raw data.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Recipe {
    /// One of [`detail`], the bytes of an element, and the most bytes: at bits 0, 8 and 16.
    pub what: u32,
    pub field: u8,
    /// The place of its argument, or 0 for the result; and that of the argument with its size.
    pub argument: u8,
    pub count: u8,
    /// Bits of [`phase`].
    pub when: u8,
    /// It is followed only if this has the bit that the lowest four of the count choose.
    pub guard: u32,
}

/// What a [`Recipe`] reads: see `signature::Extent`.
pub mod detail {
    pub const DESCRIPTOR: u32 = 1;
    pub const FIXED: u32 = 2;
    pub const COUNTED: u32 = 3;
    pub const POINTED: u32 = 4;
    pub const RETURNED: u32 = 5;
    pub const BITS: u32 = 6;
    /// Its size is 1 for the environment.
    pub const STRINGS: u32 = 7;
    /// For these two it is 1 if their data is wanted, and 2 if that is what the call gives.
    pub const VECTORS: u32 = 8;
    pub const MESSAGE: u32 = 9;
}

/// When a [`Recipe`] is followed.
pub mod phase {
    pub const ENTER: u8 = 1;
    /// At the exit, if the call succeeded.
    pub const SUCCESS: u8 = 2;
    /// At the exit, if its field is still empty.
    pub const RETRY: u8 = 4;
    /// Not for recipes: it says that the call is over.
    pub const OVER: u8 = 8;
}

/// The one element of `CONTROL`, which both sides write.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Control {
    /// Starts and stops every event at once.
    pub running: u64,
    /// The next sample is to clear this and write to `WAKEUP`.
    pub wakeup_armed: u64,
    /// The depth and the address of the tracer's pid namespace.
    pub level: u64,
    pub namespace: u64,
    /// Not 0 if the last new task before the start showed that raw programs may be preempted.
    pub preemptible: u64,
    /// How many entries count against [`LASTING_SPANS`].
    pub lasting_spans: u64,
    /// How many system calls have a string that is to be read again at their exit.
    pub rereads: u64,
    /// Bits of [`epoch`].
    pub epoch: u64,
    /// For each half: how many cells are taken, how many groups are in or coming in, and how many
    /// are in.
    pub cells: [u64; 2],
    pub reserved: [u64; 2],
    pub groups: [u64; 2],
}

/// Which halves of a summary's maps are in use.
pub mod epoch {
    pub const CELLS: u64 = 1;
    pub const GROUPS: u64 = 2;
}

/// The events of one group whose values are in one bucket, as some of the CPUs have seen them.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Cell {
    /// A hash of all that; 0 while the cell is free.
    pub key: u64,
    /// The hash of the group's keys, which is odd; or 0 for `other`.
    pub group: u64,
    /// The event's index, and bits of [`value`].
    pub kind: u64,
    pub count: u64,
    /// The sums of the values' lower and upper 32 bits, neither of which can overflow.
    pub low: u64,
    pub high: u64,
    /// The complement of the least value, so that a free cell is all zeroes.
    pub min: u64,
    pub max: u64,
}

/// What an event's value is like.
pub mod value {
    pub const PRESENT: u64 = 1 << 16;
    /// A cell then has the complements of its values.
    pub const NEGATIVE: u64 = 1 << 17;
    pub const SIGNED: u64 = 1 << 18;
}

/// What `add_to_group` gives.
pub mod added {
    pub const YES: u64 = 0;
    /// Its group must be admitted first.
    pub const UNKNOWN_GROUP: u64 = 1;
    pub const NO_ROOM: u64 = 2;
}

/// A hash takes in a word by an exclusive or, and then for each of these, by multiplying with it and
/// folding its upper half into the lower.
pub const HASH_FACTORS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];

/// How to read a fetched string. Above these bits is the most that the record may have before it.
pub mod text {
    pub const COUNTED: u64 = 1;
    /// Otherwise even an address of the kernel's is taken to be the task's.
    pub const ANY_SPACE: u64 = 2;
    pub const MAX_LEN_SHIFT: u32 = 8;
}

/// Which frames a call chain has.
pub mod frames {
    pub const KERNEL: u64 = 1;
    pub const USER: u64 = 2;
    /// The function has no frame, so its return address is put in after it.
    pub const CALLER: u64 = 4;
}

/// What a program is told by the link that runs it. The low 32 bits are the event's tag: its
/// index, and above that its `common_type`.
pub mod cookie {
    // The roles of an instruction that is probed for a function's return: see `returns::Site`.
    pub const RETURNS: u64 = 1 << 32;
    pub const OPENS: u64 = 1 << 33;
    pub const ARRIVES: u64 = 1 << 34;
    pub const PASSES: u64 = 1 << 35;
    pub const CLOSES: u64 = 1 << 36;
    /// From this bit up, the only process that a probe is for, or 0.
    pub const PID_SHIFT: u32 = 40;
}

/// Indices into a CPU's part of `COUNTERS`.
pub mod counter {
    pub const RING_FULL: u32 = 0;
    pub const CPU_OFFLINE: u32 = 1;
    /// Events that found no room in a map of spans, in `TAIL_CALLS` or in `PROBE_BUFFERS`.
    pub const NO_ROOM: u32 = 2;
    pub const RELAY_RUNS: u32 = 3;
    pub const RAW_RUNS: u32 = 4;
    /// Not a count, but the time of the last record that found no room or no ring.
    pub const LAST_LOSS: u32 = 5;
    /// Starts of pairs that a later one with the same key replaced.
    pub const UNPAIRED: u32 = 6;
    /// From here on, the loss of each event.
    pub const FIRST_EVENT: u32 = 7;
}

/// Where a probe was hit. For a return, as at the function's entry.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Hit {
    pub ip: u64,
    pub sp: u64,
    /// 0 off a goroutine's stack.
    pub goroutine: u64,
    /// How far `sp` is below the top of that stack, which stays so when the stack moves; else `sp`.
    pub depth: u64,
}

/// What a span's enter and exit have in common. A part that a kind of span does not use is 0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SpanKey {
    /// The address of a task or a goroutine, or a CPU's number.
    pub owner: u64,
    /// Which of its spans it is.
    pub place: u64,
    /// The kernel's id of [`OpenSpan::task`], so that a reused address is another owner.
    pub id: u32,
    pub event: u32,
}

/// The start of a value in a map of spans. The span's record follows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct OpenSpan {
    /// The task with whose end the entry is dead; 0 while it is being made.
    pub task: u64,
    /// How often that task had left a CPU at the enter.
    pub switches: u64,
    pub is_open: u32,
    /// It counts against [`LASTING_SPANS`].
    pub lasts: u32,
}

/// A glob as an automaton whose state has `W` words. Bit `n` says that the text so far matches the
/// pattern up to its `n`th byte that is no star.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Automaton<const W: usize> {
    /// The bits that a star follows, and the bit of the whole pattern.
    pub stars: [u64; W],
    pub whole: [u64; W],
    /// For each byte, the bits that it can lead to.
    pub bytes: [[u64; W]; 256],
}

/// How many bytes of a text one call of a glob's inner function takes.
pub const GLOB_CHUNK: usize = 64;

/// What a glob's functions give.
pub mod matched {
    pub const NO: u64 = 0;
    pub const YES: u64 = 1;
    /// The text goes on past what was searched.
    pub const UNDECIDED: u64 = 2;
}

/// Bits of [`Head::flags`].
pub mod flag {
    /// A string could not be read. A record with `PATCH` may follow.
    pub const INCOMPLETE: u16 = 1;
    /// Not a sample, but the complete form of the thread's `INCOMPLETE` one.
    pub const PATCH: u16 = 2;
    /// The filter was not applied.
    pub const UNFILTERED: u16 = 4;
    pub const COMPAT: u16 = 8;
    /// Not a sample, but the records of a [`Stage`](super::Stage).
    pub const BUNDLE: u16 = 16;
    /// The span is true only if the kernel skipped no program while it lasted.
    pub const UNLESS_SKIPPED: u16 = 32;
    /// The span is of a call that seccomp refused, and takes no time.
    pub const REFUSED: u16 = 64;
}

/// What a relayed record starts with. The tracepoint's own record follows, and from the next
/// multiple of 8 bytes the call chain, in perf's form.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    pub time: u64,
    pub ip: u64,
    /// Its CPU's `RING_FULL` counter, which thus tells where each gap ends. A group's first sample
    /// has the group here. An open span has its CPU if unfinished ones are wanted; else a pair's
    /// start has the task with whose end it is dead, or 0.
    pub lost: u64,
    /// `u32::MAX` for a task that has no id in the tracer's pid namespace.
    pub pid: u32,
    pub tid: u32,
    pub event: u16,
    pub flags: u16,
    /// The bytes of those two.
    pub len: u16,
    pub chain_len: u16,
}

pub const STAGE_SIZE: usize = 4096;

/// A CPU's newest records. Writing to a ring costs more than building a record, so they are
/// gathered here, and written as one bundle when the next does not fit. User space reads them here
/// too, so none waits for that. A position counts all the bytes that were ever staged.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stage {
    /// The most bytes to gather, under `STAGE_SIZE`; 0 until the CPU has a ring.
    pub capacity: u64,
    /// A program is using it.
    pub busy: u64,
    /// The position after the last whole record.
    pub end: u64,
    /// That of the bundle. Its `time` is the position of the first record.
    pub head: Head,
    /// Records, each padded to a multiple of 8 bytes. The second half is only for the verifier.
    pub bytes: [u8; 2 * STAGE_SIZE],
}
