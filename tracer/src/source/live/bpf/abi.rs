//! The layouts that the eBPF programs and user space share. Both compile this file, so it uses
//! only `core`. No struct has padding.

/// The kernel's limit on pids, and so the number of bytes in the `MARKS` map.
pub const PID_LIMIT: u32 = 1 << 22;
pub const MAX_CPUS: usize = 8192;
/// The most values of `--comms`, of `--uid` and of `--cgroup`.
pub const MAX_VALUES: usize = 16;
pub const MAX_SYSCALLS: usize = 1024;
/// The most dynamic fields of a relayed tracepoint.
pub const MAX_SLOTS: usize = 16;
/// The most strings and buffers of a system call.
pub const MAX_STRINGS: usize = 4;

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
    #[allow(dead_code, reason = "only the programs use it")]
    pub const WATCHED: u8 = 32;
}

/// Constants of one load. The verifier removes the code that they turn off.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Config {
    pub by_id: u32,
    pub by_tid: u32,
    pub by_cpu: u32,
    pub follow: u32,
    pub involving: u32,
    pub comm_count: u32,
    pub uid_count: u32,
    pub cgroup_count: u32,
    /// The tracer is not in the first pid namespace.
    pub nested: u32,
    pub has_filters: u32,
    pub has_spans: u32,
    /// Count runs of the tracepoint relay, to compare with those of a raw tracepoint program.
    pub counts_runs: u32,
    /// Records go through a [`Stage`].
    pub staged: u32,
    /// The number of `COUNTERS` that each CPU has.
    pub counters_per_cpu: u32,
    /// Events of `raw_syscalls`, as in [`Syscall`].
    pub raw_enter: u32,
    pub raw_exit: u32,
    pub raw_span: u32,
    pub offsets: Offsets,
    pub uids: [u32; MAX_VALUES],
    pub comms: [[u64; 2]; MAX_VALUES],
    pub cpus: [u64; MAX_CPUS / 64],
    pub syscalls: [Syscall; MAX_SYSCALLS],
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
    pub task_mm: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    /// These two are 0 where the kernel has no such member.
    pub task_seccomp_mode: u32,
    pub task_migration_disabled: u32,
    pub mm_env_end: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_size: u32,
    pub upid_ns: u32,
    pub regs_ip: u32,
    pub regs_syscall: u32,
    pub regs_result: u32,
    pub regs_sp: u32,
    /// Where Go keeps the running goroutine.
    pub regs_goroutine: u32,
    /// The return address, on arm64.
    pub regs_link: u32,
    /// How much higher the stack pointer is after a function's return than at its entry.
    pub return_pop: u32,
    pub syscall_args: [u32; 6],
    pub compat_args: [u32; 6],
    pub function_args: [u32; 6],
}

/// What to do for one system call number. Events are given as index + 1, and 0 is none.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Syscall {
    pub enter: u16,
    pub exit: u16,
    pub span: u16,
    /// The enter has strings, which the exit may have to read again.
    pub has_strings: u16,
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
}

/// The cookie of a probe: its event in the low 16 bits, and these.
pub mod site {
    // The roles of an instruction that is probed for a function's return: see `returns::Site`.
    pub const RETURNS: u64 = 1 << 16;
    pub const OPENS: u64 = 1 << 17;
    pub const ARRIVES: u64 = 1 << 18;
    pub const PASSES: u64 = 1 << 19;
    pub const CLOSES: u64 = 1 << 20;
    #[allow(dead_code, reason = "only the programs use it")]
    pub const ROLES: u64 = RETURNS | OPENS | ARRIVES | PASSES | CLOSES;
    /// The function is Go's.
    pub const GO: u64 = 1 << 21;
    /// From this bit up, the only process that the probe is for, or 0.
    pub const PID_SHIFT: u32 = 32;
}

/// Indices into a CPU's part of `COUNTERS`.
pub mod counter {
    pub const RING_FULL: u32 = 0;
    pub const CPU_OFFLINE: u32 = 1;
    /// Calls that found no room in `CALLS` or `TAIL_CALLS`.
    pub const NO_ROOM: u32 = 2;
    pub const RELAY_RUNS: u32 = 3;
    pub const RAW_RUNS: u32 = 4;
    /// Not a count, but the time of the last record that found no room or no ring.
    pub const LAST_LOSS: u32 = 5;
    /// From here on, the loss of each event.
    pub const FIRST_EVENT: u32 = 6;
}

/// How to build the record of one event. An offset of 0 means that it has no such field.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Plan {
    /// An index into `STEPS`, or [`next::KEEP`].
    pub first_step: u32,
    pub common_type: u16,
    pub fixed_size: u16,
    /// The id of the task that the event happens to, for `--involving`.
    pub subject: u16,
    pub number: u16,
    /// 4 or 8.
    pub number_size: u16,
    pub args: u16,
    pub result: u16,
    pub duration: u16,
    /// Success replaces the address space that the arguments point into.
    pub is_exec: u16,
    /// The event is selected on every CPU, as it is half of a span.
    pub any_cpu: u16,
    pub slot_count: u16,
    pub reserved: u16,
    pub slots: [Slot; MAX_SLOTS],
}

/// A dynamic field.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Slot {
    pub offset: u16,
    /// For a tracepoint, what its location counts from. For a system call, the offset of the
    /// argument that points to the data, or 0 to leave the field empty.
    pub base: u16,
    /// For a system call's buffer, the offset of the argument that has its length.
    pub length: u16,
}

/// Where a filter's step may lead, besides another step.
pub mod next {
    pub const KEEP: u32 = u32::MAX;
    pub const DROP: u32 = u32::MAX - 1;
}

pub mod subject {
    pub const FIELD: u8 = 0;
    pub const CPU: u8 = 1;
    pub const ARRAY: u8 = 2;
    pub const DATA_LOC: u8 = 3;
    pub const REL_LOC: u8 = 4;
    pub const COMM: u8 = 5;
}

pub mod comparison {
    pub const EQUAL: u8 = 0;
    pub const LESS: u8 = 1;
    pub const GREATER: u8 = 2;
    pub const SHARES_BITS: u8 = 3;
}

/// One step of a filter.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Step {
    pub value: u64,
    pub on_true: u32,
    pub on_false: u32,
    /// The pattern of a text, as a range of `TOKENS`.
    pub first_token: u32,
    pub end_token: u32,
    pub offset: u16,
    pub size: u16,
    pub subject: u8,
    pub comparison: u8,
    pub signed: u16,
}

/// The bytes that one position of a pattern accepts.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Token {
    pub set: [u64; 4],
    pub is_star: u64,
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
}

/// What a relayed record starts with. The tracepoint's own record follows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Head {
    pub time: u64,
    pub ip: u64,
    /// Its CPU's `RING_FULL` counter, which thus tells where each gap ends.
    pub lost: u64,
    /// `u32::MAX` for a task that has no id in the tracer's pid namespace.
    pub pid: u32,
    pub tid: u32,
    pub event: u16,
    pub flags: u16,
    /// The length of what follows.
    pub len: u32,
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
