//! The kernel's helpers. The verifier proves every access here before a program may run, and
//! addresses that are passed as numbers are checked when they are read.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_xadd, atomic_xchg};
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray};

use crate::maps::RINGS;

/// What the kernel passes to a program.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Context(*mut c_void);

impl Context {
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    /// The same, for aya's logging.
    #[inline(always)]
    pub fn for_log(self) -> aya_ebpf::programs::RawTracePointContext {
        aya_ebpf::programs::RawTracePointContext::new(self.0)
    }

    /// An argument of a raw tracepoint, or a word of a tracepoint's record.
    #[inline(always)]
    pub fn argument<const N: usize>(self) -> u64 {
        // SAFETY: the kernel refuses to attach a program that reads past the arguments.
        unsafe { self.0.cast::<u64>().add(N).read() }
    }

    /// The number that user space gave when it attached the program.
    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: this is the program's own context.
        unsafe { helper::bpf_get_attach_cookie(self.0) }
    }

    /// Writes a sample to this CPU's ring. Gives a negative errno if it cannot.
    #[inline(always)]
    pub fn output<T>(self, data: &T, len: usize) -> i64 {
        let (rings, data) = (ptr::from_ref(&RINGS).cast_mut(), ptr::from_ref(data).cast_mut());
        // SAFETY: the verifier checks that `data` has `len` bytes.
        unsafe {
            helper::bpf_perf_event_output(
                self.0,
                rings.cast(),
                BPF_F_CURRENT_CPU,
                data.cast(),
                len as u64,
            )
        }
    }
}

/// A kernel struct whose type the verifier knows, so that it can be read without a helper.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper takes nothing.
        Self(unsafe { helper::bpf_get_current_task_btf() }.cast())
    }

    /// The registers that a task had in user space.
    #[inline(always)]
    pub fn user_registers(self) -> Self {
        // SAFETY: the verifier checks that this is a task.
        Self(unsafe { helper::bpf_task_pt_regs(self.0.cast_mut().cast()) } as *const u8)
    }

    /// `offset` must come from the constants.
    #[inline(always)]
    pub fn get<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the offset against the kernel's BTF.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }
}

macro_rules! getters {
    ($($name:ident = $helper:ident -> $type:ty;)*) => {$(
        #[inline(always)]
        pub fn $name() -> $type {
            // SAFETY: the helper takes nothing.
            unsafe { helper::$helper() }
        }
    )*};
}

getters! {
    now = bpf_ktime_get_ns -> u64;
    cpu = bpf_get_smp_processor_id -> u32;
    pid_and_tid = bpf_get_current_pid_tgid -> u64;
    gid_and_uid = bpf_get_current_uid_gid -> u64;
    current_task = bpf_get_current_task -> u64;
}

/// The current task's name, padded with NULs.
#[inline(always)]
pub fn comm() -> [u64; 2] {
    let mut comm = [0; 2];
    // SAFETY: the buffer has 16 bytes.
    unsafe { helper::bpf_get_current_comm(comm.as_mut_ptr().cast(), 16) };
    comm
}

/// A read that the compiler may not drop or merge. The verifier knows nothing of what it gives,
/// unless it is one of the constants, so it can check paths that differ only in this as one.
#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { ptr::read_volatile(place) }
}

#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a reference is valid to write.
    unsafe { ptr::write_volatile(place, value) }
}

/// Reads kernel memory as `T`, which holds only integers. A bad address gives zeroes.
#[inline(always)]
pub fn read<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills the whole buffer, whether or not it succeeds.
    unsafe {
        helper::bpf_probe_read_kernel(
            value.as_mut_ptr().cast(),
            size_of::<T>() as u32,
            address as _,
        );
        value.assume_init()
    }
}

/// The same for the current task's memory.
#[inline(always)]
pub fn read_user<T: Copy>(address: u64) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills the whole buffer, whether or not it succeeds.
    unsafe {
        helper::bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        value.assume_init()
    }
}

#[inline(always)]
pub fn address_of<T>(value: &T) -> u64 {
    ptr::from_ref(value) as u64
}

/// Copies kernel memory over the start of `to`, which holds only integers.
#[inline(always)]
pub fn copy<T: ?Sized>(to: &mut T, len: usize, from: u64) -> bool {
    // SAFETY: the verifier checks that `to` has `len` bytes.
    unsafe { helper::bpf_probe_read_kernel(ptr::from_mut(to).cast(), len as u32, from as _) == 0 }
}

/// Fails for a page that is not resident.
#[inline(always)]
pub fn copy_user(to: &mut [u8], len: usize, from: u64) -> bool {
    // SAFETY: the verifier checks that `to` has `len` bytes.
    unsafe { helper::bpf_probe_read_user(to.as_mut_ptr().cast(), len as u32, from as _) == 0 }
}

/// Gives the length with the NUL, or a negative errno.
#[inline(always)]
pub fn copy_user_string(to: &mut [u8], len: usize, from: u64) -> i64 {
    // SAFETY: the verifier checks that `to` has `len` bytes.
    unsafe { helper::bpf_probe_read_user_str(to.as_mut_ptr().cast(), len as u32, from as _) }
}

/// The integer at the start of `bytes`.
#[inline(always)]
pub fn integer<T: Copy>(bytes: &mut [u8]) -> &mut T {
    // SAFETY: the verifier checks the bounds, and both architectures allow any alignment.
    unsafe { &mut *bytes.as_mut_ptr().cast() }
}

/// The start of `whole`, as a smaller struct. Both hold only integers.
#[inline(always)]
pub fn start_of<T, U>(whole: &T) -> &U {
    const { assert!(size_of::<U>() <= size_of::<T>() && align_of::<U>() <= align_of::<T>()) };
    // SAFETY: the size and the alignment were just checked.
    unsafe { &*ptr::from_ref(whole).cast() }
}

/// An element that other CPUs may use too. Callers change only bytes that are theirs.
#[inline(always)]
pub fn element<T>(map: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: an array's elements live as long as the program.
    map.get_ptr_mut(index).map(|element| unsafe { &mut *element })
}

#[inline(always)]
pub fn own_element<T>(map: &PerCpuArray<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: as above, and each program has its own index.
    map.get_ptr_mut(index).map(|element| unsafe { &mut *element })
}

#[inline(always)]
pub fn entry<T>(map: &HashMap<u64, T>, task: u64) -> Option<&'static T> {
    // SAFETY: only the task itself changes or removes its entry.
    map.get_ptr(task).map(|entry| unsafe { &*entry })
}

#[inline(always)]
pub fn own_entry<K, T>(map: &HashMap<K, T>, key: &K) -> Option<&'static mut T> {
    // SAFETY: the key names something that only the current task is using.
    map.get_ptr_mut(key).map(|entry| unsafe { &mut *entry })
}

/// Calls `visit` for each entry, which it may remove.
#[inline(always)]
pub fn for_each<K, T>(map: &HashMap<K, T>, visit: extern "C" fn(*mut c_void, &K, &T, u64) -> i64) {
    let map = ptr::from_ref(map).cast_mut().cast();
    // SAFETY: the kernel passes the map's own keys and values to `visit`.
    unsafe { helper::bpf_for_each_map_elem(map, visit as *mut c_void, ptr::null_mut(), 0) };
}

#[inline(always)]
pub fn increment(counter: &mut u64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, 1) };
}

/// Gives the old value. No access moves past it, for this CPU or as seen from another.
#[inline(always)]
pub fn exchange(place: &mut u64, value: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(place, value) }
}

/// Calls `step` until it returns 1, at most `limit` times. The verifier checks only one call.
#[inline(always)]
pub fn repeat<T>(limit: u32, step: extern "C" fn(u64, &mut T) -> i64, state: &mut T) {
    // SAFETY: the kernel passes `state` on to `step`, and keeps neither.
    unsafe { helper::bpf_loop(limit, step as *mut c_void, ptr::from_mut(state).cast(), 0) };
}
