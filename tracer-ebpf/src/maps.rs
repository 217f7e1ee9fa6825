//! The maps and constants. User space sets the sizes that are 1 here.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, PerCpuArray, PerfEventByteArray, RingBuf};

use crate::abi::{Config, Control, MAX_VALUES, PID_LIMIT, Plan, Stage, Step, Token};
use crate::record::{Call, Scratch};
use crate::tail_call::{Frame, TailCall};

#[unsafe(no_mangle)]
// SAFETY: it holds only integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a part of [`CONFIG`], whose value the compiler must not assume.
macro_rules! config {
    ($($path:tt)+) => { $crate::kernel::load(&$crate::maps::CONFIG.$($path)+) };
}
pub(crate) use config;

// User space maps these four into its memory. A look-up by system call would make the kernel
// drop tracepoints that fire meanwhile.
#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static MARKS: Array<[u8; 8]> = Array::with_max_entries(PID_LIMIT / 8, BPF_F_MMAPABLE);
#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static STAGES: Array<Stage> = Array::with_max_entries(1, BPF_F_MMAPABLE);

#[map]
pub static PLANS: Array<Plan> = Array::with_max_entries(1, 0);
#[map]
pub static STEPS: Array<Step> = Array::with_max_entries(1, 0);
#[map]
pub static TOKENS: Array<Token> = Array::with_max_entries(1, 0);
#[map]
pub static CGROUPS: CgroupArray = CgroupArray::with_max_entries(MAX_VALUES as u32, 0);

/// System calls in progress, by the address of their task, which an exec does not change.
#[map]
pub static CALLS: HashMap<u64, Call> = HashMap::with_max_entries(1, 0);

#[map]
pub static TAIL_CALLS: HashMap<Frame, TailCall> = HashMap::with_max_entries(1, 0);
/// When that map was last searched for calls that will never return.
#[map]
pub static LAST_SWEEP: Array<u64> = Array::with_max_entries(1, 0);

/// One for each program, as one program can interrupt another but never itself.
#[map]
pub static SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(3, 0);

#[map]
pub static RINGS: PerfEventByteArray = PerfEventByteArray::new(0);

/// Only wakes user space; what it holds means nothing.
#[map]
pub static WAKEUP: RingBuf = RingBuf::with_byte_size(4096, 0);
