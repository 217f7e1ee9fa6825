//! The layouts that a filter and perf share.

use std::ffi::{c_char, c_int, c_void};

/// `struct perf_dlfilter_sample`.
#[repr(C)]
pub(super) struct Sample {
    pub size: u32,
    pub instruction_latency: u16,
    pub pipeline_cycles: u16,
    pub ip: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
    pub addr: u64,
    pub id: u64,
    pub stream_id: u64,
    pub period: u64,
    pub weight: u64,
    pub transaction: u64,
    pub instructions: u64,
    pub cycles: u64,
    pub cpu: i32,
    pub flags: u32,
    pub data_src: u64,
    pub phys_addr: u64,
    pub data_page_size: u64,
    pub code_page_size: u64,
    pub cgroup: u64,
    pub mode: u8,
    pub addr_has_symbol: u8,
    pub misc: u16,
    pub raw_size: u32,
    pub raw: *const u8,
    pub branch_count: u64,
    pub branches: *const [u64; 3],
    pub callchain_length: u64,
    pub callchain: *const u64,
    pub event: *const c_char,
    pub machine_pid: i32,
    pub vcpu: i32,
}

/// `struct perf_dlfilter_al`. Filters that were built before `private` was added state a smaller size.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Location {
    pub size: u32,
    pub symbol_offset: u32,
    pub symbol: *const c_char,
    /// This and the symbol's bounds are offsets in the file, but for the kernel.
    pub address: u64,
    pub symbol_start: u64,
    pub symbol_end: u64,
    pub dso: *const c_char,
    pub binding: u8,
    pub is_64_bit: u8,
    pub in_kernel: u8,
    pub build_id_size: u32,
    pub build_id: *const u8,
    pub filtered: u8,
    pub comm: *const c_char,
    pub private: *const c_void,
}

/// The start of `struct perf_dlfilter_fns`. Reserved slots follow.
#[repr(C)]
pub(super) struct Callbacks {
    pub resolve_ip: unsafe extern "C" fn(*mut c_void) -> *const Location,
    pub resolve_addr: unsafe extern "C" fn(*mut c_void) -> *const Location,
    pub args: unsafe extern "C" fn(*mut c_void, *mut c_int) -> *const *const c_char,
    pub resolve_address: unsafe extern "C" fn(*mut c_void, u64, *mut Location) -> i32,
    pub insn: unsafe extern "C" fn(*mut c_void, *mut u32) -> *const u8,
    pub srcline: unsafe extern "C" fn(*mut c_void, *mut u32) -> *const c_char,
    pub attr: unsafe extern "C" fn(*mut c_void) -> *const u64,
    pub object_code: unsafe extern "C" fn(*mut c_void, u64, *mut u8, u32) -> i32,
    pub al_cleanup: extern "C" fn(*mut c_void, *mut Location),
}

pub(super) type Start = unsafe extern "C" fn(*mut *mut c_void, *mut c_void) -> c_int;
pub(super) type Stop = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
pub(super) type FilterEvent =
    unsafe extern "C" fn(*mut c_void, *const Sample, *mut c_void) -> c_int;
