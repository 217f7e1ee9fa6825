//! The numbers of the perf.data format, for reading and for writing.
//!
//! A file starts with [`MAGIC`] and the header's size. In pipe mode records follow at once. In file
//! mode the header goes on with the size of one attr entry, the sections of the attrs, the data and
//! the (unused) event types, and a bitmap of features. A section is an offset and a size. An attr
//! entry is an attr and the section of its ids. After the data comes one section for each feature.

/// A big-endian file has these bytes in reverse.
pub const MAGIC: [u8; 8] = *b"PERFILE2";
pub const PIPE_HEADER_SIZE: usize = 16;
pub const FILE_HEADER_SIZE: usize = 104;
pub const SECTION_SIZE: usize = 16;
pub const FEATURE_BITS: u32 = 256;
/// What tracing data starts with.
pub const TRACING_MAGIC: [u8; 10] = *b"\x17\x08\x44tracing";
/// On a build id entry's `misc`: the byte after the 20 of the id is its length.
pub const BUILD_ID_HAS_SIZE: u16 = 1 << 15;
/// The method that [`feature::COMPRESSED`] names for zstd.
pub const COMPRESSION_ZSTD: u32 = 1;
/// What [`feature::VERSION`] says in a file of ours until it is finished.
pub const UNFINISHED: &str = "ptrace-live: unfinished";

/// The kinds of record that the perf tool writes. The kernel's are in [`crate::model::record::kind`].
pub mod tool {
    pub use crate::model::record::kind::{STAT, STAT_ROUND};

    pub const ATTR: u32 = 64;
    /// perf's old `EVENT_TYPE`, which it skips. In a pipe of ours it has a piece of the names.
    pub const NAMES: u32 = 65;
    pub const NAMES_MISC: u16 = 0x4e00;
    /// Its data follows it, outside the size in its header.
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const FINISHED_ROUND: u32 = 68;
    pub const ID_INDEX: u32 = 69;
    pub const AUXTRACE_INFO: u32 = 70;
    /// Its data follows it, outside the size in its header.
    pub const AUXTRACE: u32 = 71;
    pub const THREAD_MAP: u32 = 73;
    pub const CPU_MAP: u32 = 74;
    pub const EVENT_UPDATE: u32 = 78;
    pub const TIME_CONV: u32 = 79;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const FINISHED_INIT: u32 = 82;
    pub const COMPRESSED2: u32 = 83;
}

/// What an [`EVENT_UPDATE`](tool::EVENT_UPDATE) record sets.
pub mod update {
    pub const SCALE: u64 = 1;
    pub const NAME: u64 = 2;
    pub const CPUS: u64 = 3;
}

/// The records and features of Android's simpleperf.
pub mod simpleperf {
    /// From this kind up, a record header's `misc` is the high half of its size.
    pub const FIRST_KIND: u32 = 32768;
    /// A piece of a record that is longer than 64 kB.
    pub const SPLIT: u32 = 32772;
    pub const SPLIT_END: u32 = 32773;
    pub const EVENT_ID: u32 = 32774;
    pub const TRACING_DATA: u32 = 32777;
    /// From this feature up, none is perf's.
    pub const FIRST_FEATURE: u32 = 128;
    pub const META_INFO: u32 = 129;
}

/// The numbers of feature sections.
pub mod feature {
    pub const TRACING_DATA: u32 = 1;
    pub const BUILD_ID: u32 = 2;
    pub const HOSTNAME: u32 = 3;
    pub const OSRELEASE: u32 = 4;
    pub const VERSION: u32 = 5;
    pub const ARCH: u32 = 6;
    pub const NRCPUS: u32 = 7;
    pub const CPUDESC: u32 = 8;
    pub const CPUID: u32 = 9;
    pub const TOTAL_MEM: u32 = 10;
    pub const CMDLINE: u32 = 11;
    pub const EVENT_DESC: u32 = 12;
    pub const BRANCH_STACK: u32 = 15;
    pub const PMU_MAPPINGS: u32 = 16;
    pub const GROUP_DESC: u32 = 17;
    pub const AUXTRACE: u32 = 18;
    pub const STAT: u32 = 19;
    pub const SAMPLE_TIME: u32 = 21;
    pub const DIR_FORMAT: u32 = 24;
    pub const COMPRESSED: u32 = 27;
    pub const CLOCK_DATA: u32 = 29;
    /// Ours, far above those of perf and of simpleperf: the names that the samples need.
    pub const NAMES: u32 = 240;
}
