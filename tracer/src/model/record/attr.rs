//! `perf_event_attr` as plain data, in every size that it has had.

use crate::model::wire::Cursor;

/// Values of `type`. Other PMUs get theirs from sysfs.
pub mod kind {
    pub const HARDWARE: u32 = 0;
    pub const SOFTWARE: u32 = 1;
    pub const TRACEPOINT: u32 = 2;
    pub const HW_CACHE: u32 = 3;
    pub const RAW: u32 = 4;
    pub const BREAKPOINT: u32 = 5;
}

/// Values of `config` for software events.
pub mod software {
    pub const CPU_CLOCK: u64 = 0;
    pub const TASK_CLOCK: u64 = 1;
    /// All, minor and major.
    pub const PAGE_FAULTS: [u64; 3] = [2, 5, 6];
    pub const DUMMY: u64 = 9;
    pub const BPF_OUTPUT: u64 = 10;
}

macro_rules! bits {
    ($($name:ident = $bit:literal),* $(,)?) => { $(pub const $name: u64 = 1 << $bit;)* };
}

/// Bits of `sample_type`.
pub mod sample {
    bits! {
        IP = 0, TID = 1, TIME = 2, ADDR = 3, READ = 4, CALLCHAIN = 5, ID = 6, CPU = 7, PERIOD = 8,
        STREAM_ID = 9, RAW = 10, BRANCH_STACK = 11, REGS_USER = 12, STACK_USER = 13, WEIGHT = 14,
        DATA_SRC = 15, IDENTIFIER = 16, TRANSACTION = 17, REGS_INTR = 18, PHYS_ADDR = 19, AUX = 20,
        CGROUP = 21, DATA_PAGE_SIZE = 22, CODE_PAGE_SIZE = 23, WEIGHT_STRUCT = 24,
    }
}

/// Bits of `read_format`.
pub mod read {
    bits! { TIME_ENABLED = 0, TIME_RUNNING = 1, ID = 2, GROUP = 3, LOST = 4 }
}

/// Bits of `branch_sample_type` that change a sample's layout.
pub mod branch {
    bits! { HW_INDEX = 17, COUNTERS = 19 }
}

/// Bits of the bit-field that follows `read_format`.
pub mod flag {
    bits! {
        DISABLED = 0, INHERIT = 1, PINNED = 2, EXCLUSIVE = 3, EXCLUDE_USER = 4, EXCLUDE_KERNEL = 5,
        EXCLUDE_HV = 6, EXCLUDE_IDLE = 7, MMAP = 8, COMM = 9, FREQ = 10, INHERIT_STAT = 11,
        ENABLE_ON_EXEC = 12, TASK = 13, WATERMARK = 14, MMAP_DATA = 17, SAMPLE_ID_ALL = 18,
        EXCLUDE_HOST = 19, EXCLUDE_GUEST = 20, EXCLUDE_CALLCHAIN_KERNEL = 21,
        EXCLUDE_CALLCHAIN_USER = 22, MMAP2 = 23, COMM_EXEC = 24, USE_CLOCKID = 25,
        CONTEXT_SWITCH = 26, KSYMBOL = 29, CGROUP = 32, INHERIT_THREAD = 35,
        DEFER_CALLCHAIN = 38,
    }
    pub const PRECISE_IP_SHIFT: u32 = 15;
    pub const PRECISE_IP_MASK: u64 = 3 << PRECISE_IP_SHIFT;
}

/// Every size that the struct has had, oldest first.
const SIZES: [usize; 10] = [64, 72, 80, 96, 104, 112, 120, 128, 136, Attr::MAX_SIZE];

macro_rules! attr {
    ($($(#[$doc:meta])* $name:ident: $type:ty = $offset:literal,)*) => {
        /// What an event counts and what its records hold.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Attr { $($(#[$doc])* pub $name: $type,)* }

        impl Attr {
            /// The offset and size of each field, for swapping a big-endian attr.
            pub const FIELDS: &[(usize, usize)] = &[$(($offset, size_of::<$type>())),*];

            /// Reads an attr of any size. Fields that it is too old to have are zero, and fields
            /// that are newer than ours are ignored.
            pub fn from_bytes(bytes: &[u8]) -> Self {
                Self {
                    $($name: Cursor::at(bytes, $offset).array().map_or(0, <$type>::from_le_bytes),)*
                }
            }

            /// The attr with `size` as its stated size. Only that many bytes are meant to be used.
            pub fn to_bytes(&self, size: usize) -> [u8; Self::MAX_SIZE] {
                let mut bytes = [0; Self::MAX_SIZE];
                $(bytes[$offset..$offset + size_of::<$type>()]
                    .copy_from_slice(&self.$name.to_le_bytes());)*
                bytes[4..8].copy_from_slice(&(size as u32).to_le_bytes());
                bytes
            }
        }
    };
}

attr! {
    /// The kernel's `type`.
    kind: u32 = 0,
    config: u64 = 8,
    /// A frequency if [`flag::FREQ`] is set.
    sample_period: u64 = 16,
    sample_type: u64 = 24,
    read_format: u64 = 32,
    flags: u64 = 40,
    /// Bytes if [`flag::WATERMARK`] is set, else samples.
    wakeup: u32 = 48,
    bp_type: u32 = 52,
    config1: u64 = 56,
    config2: u64 = 64,
    branch_sample_type: u64 = 72,
    sample_regs_user: u64 = 80,
    sample_stack_user: u32 = 88,
    clockid: i32 = 92,
    sample_regs_intr: u64 = 96,
    aux_watermark: u32 = 104,
    sample_max_stack: u16 = 108,
    aux_sample_size: u32 = 112,
    aux_action: u32 = 116,
    sig_data: u64 = 120,
    config3: u64 = 128,
    config4: u64 = 136,
}

impl Attr {
    pub const MAX_SIZE: usize = 144;

    /// The smallest size that holds every field in use. Older kernels and perfs refuse larger ones.
    pub fn smallest_size(&self) -> usize {
        let used = self.to_bytes(0).iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
        SIZES.into_iter().find(|&size| size >= used).unwrap_or(Self::MAX_SIZE)
    }

    /// Whether any of these [`flag`] bits is set.
    #[inline]
    pub fn has(&self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    pub fn set(&mut self, flags: u64, on: bool) {
        self.flags = if on { self.flags | flags } else { self.flags & !flags };
    }

    /// Whether any of these [`sample`] bits is set.
    #[inline]
    pub fn samples(&self, bits: u64) -> bool {
        self.sample_type & bits != 0
    }

    pub fn is_software(&self, config: u64) -> bool {
        self.kind == kind::SOFTWARE && self.config == config
    }

    /// The size of what `sample_id_all` appends to each record that is not a sample.
    pub fn trailer_size(&self) -> usize {
        use sample::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
        let words = self.sample_type & (TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER);
        if self.has(flag::SAMPLE_ID_ALL) { 8 * words.count_ones() as usize } else { 0 }
    }
}
