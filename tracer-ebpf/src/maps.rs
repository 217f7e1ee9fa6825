//! The maps and constants. User space sets the sizes that are 1 here.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, CgroupArray, HashMap, PerCpuArray, PerfEventByteArray, RingBuf};

use crate::abi::{
    BLANK_SIZE, Cell, Config, Control, MAX_VALUES, PID_LIMIT, PROBE_BUFFER_SIZE, SCRATCH_SIZE,
    Stage,
};
use crate::probe::Buffer;
use crate::sweep::Sweep;
use crate::tail_call::{Frame, TailCall};
use crate::work::Work;

#[unsafe(no_mangle)]
// SAFETY: it holds only integers.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a part of [`CONFIG`], whose value the compiler must not assume.
macro_rules! config {
    ($($path:tt)+) => { $crate::kernel::load(&$crate::maps::CONFIG.$($path)+) };
}
pub(crate) use config;

// User space maps these six into its memory. A look-up by system call would make the kernel
// drop tracepoints that fire meanwhile.
#[map]
pub static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static MARKS: Array<[u8; PID_LIMIT as usize]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static COUNTERS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static STAGES: Array<Stage> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// A summary's two hash tables, with open addressing: its sums, and the hashes of its groups.
#[map]
pub static CELLS: Array<Cell> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static GROUPS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// The first sample of each group, and after it a word with its CPU and, above that, its epoch.
#[map]
pub static FIRST_SAMPLES: RingBuf = RingBuf::with_byte_size(4096, 0);

#[map]
pub static CGROUPS: CgroupArray = CgroupArray::with_max_entries(MAX_VALUES as u32, 0);

/// What a new entry of a span starts as.
#[map]
pub static BLANK: Array<[u8; BLANK_SIZE]> = Array::with_max_entries(1, 0);
#[map]
pub static TAIL_CALLS: HashMap<Frame, TailCall> = HashMap::with_max_entries(1, 0);
#[map]
pub static SWEEPS: Array<Sweep> = Array::with_max_entries(crate::sweep::MAPS, 0);

/// Where records are built: one for system calls, and one for the programs that can interrupt those.
#[map]
pub static SCRATCH: PerCpuArray<[u8; SCRATCH_SIZE]> = PerCpuArray::with_max_entries(2, 0);
#[map]
pub static WORK: PerCpuArray<Work> = PerCpuArray::with_max_entries(1, 0);
#[map]
pub static PROBE_BUFFERS: PerCpuArray<Buffer<PROBE_BUFFER_SIZE>> =
    PerCpuArray::with_max_entries(1, 0);
#[map]
pub static TEXT_BUFFERS: PerCpuArray<Buffer<SCRATCH_SIZE>> = PerCpuArray::with_max_entries(1, 0);

#[map]
pub static RINGS: PerfEventByteArray = PerfEventByteArray::new(0);

/// Only wakes user space; what it holds means nothing.
#[map]
pub static WAKEUP: RingBuf = RingBuf::with_byte_size(4096, 0);
