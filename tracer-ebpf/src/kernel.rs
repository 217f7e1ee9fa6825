//! The kernel's helpers. The verifier proves every access here before a program may run, and
//! addresses that are passed as numbers are checked when they are read.

use core::ffi::c_void;
use core::intrinsics::{AtomicOrdering, atomic_cxchg, atomic_xadd, atomic_xchg};
use core::mem::MaybeUninit;
use core::ptr;

use aya_ebpf::bindings::{BPF_F_CURRENT_CPU, BPF_F_USER_STACK, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};

use crate::abi::{BLANK_SIZE, Head, OpenSpan, SpanKey};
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

    /// An argument of a raw tracepoint.
    #[inline(always)]
    pub fn argument<const N: usize>(self) -> u64 {
        // SAFETY: the kernel refuses to attach a program that reads past the arguments.
        unsafe { self.0.cast::<u64>().add(N).read() }
    }

    /// Writes the addresses of the kernel's or the user's frames, and gives their size.
    #[inline(always)]
    pub fn stack(self, to: *mut u8, room: u64, of_user: bool) -> u64 {
        let flags = if of_user { BPF_F_USER_STACK.into() } else { 0 };
        // SAFETY: the verifier checks that `to` has that room.
        unsafe { helper::bpf_get_stack(self.0, to.cast(), room as u32, flags) }.max(0) as u64
    }

    /// Writes a sample to this CPU's ring. Gives a negative errno if it cannot.
    #[inline(always)]
    pub fn output(self, data: &Head, len: u64) -> i64 {
        let (rings, data) = (ptr::from_ref(&RINGS).cast_mut(), ptr::from_ref(data).cast_mut());
        // SAFETY: the verifier checks that `data` has `len` bytes.
        unsafe {
            helper::bpf_perf_event_output(self.0, rings.cast(), BPF_F_CURRENT_CPU, data.cast(), len)
        }
    }
}

/// A [`Head`] and what follows it, in a buffer whose size only the verifier knows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Record(*mut Head);

impl Record {
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 as u64
    }

    /// The record from its head on, as `T`, which holds only integers.
    #[inline(always)]
    pub fn start<T>(self) -> &'static mut T {
        // SAFETY: the verifier checks each access, and the buffer is this program's alone.
        unsafe { &mut *self.0.cast() }
    }

    #[inline(always)]
    pub fn head(self) -> &'static mut Head {
        self.start()
    }

    #[inline(always)]
    pub fn len(self) -> u64 {
        load(&self.head().len).into()
    }

    /// A place in the raw data.
    #[inline(always)]
    pub fn at(self, offset: u64) -> *mut u8 {
        self.0.wrapping_add(1).cast::<u8>().wrapping_add(offset as usize)
    }

    /// The raw data from an offset on, as `T`, which holds only integers.
    #[inline(always)]
    pub fn part<T>(self, offset: u64) -> &'static T {
        // SAFETY: the verifier checks each access, and the buffer is this program's alone.
        unsafe { &*self.at(offset).cast() }
    }

    /// The dynamic field at an offset of the raw data.
    #[inline(always)]
    pub fn field(self, offset: u8) -> &'static mut u32 {
        // SAFETY: the verifier checks each access, and the buffer is this program's alone.
        unsafe { &mut *self.at(offset.into()).cast() }
    }

    /// Writes its first `size` bytes and then `last`, and wakes no one. False if there is no room.
    #[inline(always)]
    pub fn queue(self, ring: &RingBuf, size: u64, last: u64) -> bool {
        let ring = ptr::from_ref(ring).cast_mut().cast();
        // SAFETY: the verifier checks that the buffer has that room.
        unsafe {
            self.0.byte_add(size as usize).cast::<u64>().write(last);
            helper::bpf_ringbuf_output(ring, self.0.cast(), size + 8, BPF_RB_NO_WAKEUP.into()) == 0
        }
    }

    #[inline(always)]
    pub fn put(self, offset: u64, word: u64) {
        // SAFETY: the verifier checks the bounds, and both architectures allow any alignment.
        unsafe { self.at(offset).cast::<u64>().write(word) }
    }
}

/// A hash map from [`SpanKey`] to an [`OpenSpan`] with its record; for a pair, to the record alone.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct SpanMap(*mut c_void);

impl SpanMap {
    #[inline(always)]
    pub fn get(self, key: &SpanKey) -> Option<&'static mut OpenSpan> {
        // SAFETY: the key names something that only the current task is using.
        unsafe {
            helper::bpf_map_lookup_elem(self.0, ptr::from_ref(key).cast())
                .cast::<OpenSpan>()
                .as_mut()
        }
    }

    #[inline(always)]
    pub fn insert(self, key: &SpanKey, value: &[u8; BLANK_SIZE]) {
        let (key, value) = (ptr::from_ref(key).cast(), value.as_ptr().cast());
        // SAFETY: the verifier checks that `value` is large enough.
        unsafe { helper::bpf_map_update_elem(self.0, key, value, BPF_NOEXIST.into()) };
    }

    /// Gives a negative errno if it cannot.
    #[inline(always)]
    pub fn put(self, key: &SpanKey, record: Record, replaces: bool) -> i32 {
        let (key, flags) = (ptr::from_ref(key).cast(), if replaces { 0 } else { BPF_NOEXIST });
        // SAFETY: the verifier checks that the record's buffer is large enough.
        unsafe { helper::bpf_map_update_elem(self.0, key, record.0.cast(), flags.into()) as i32 }
    }

    #[inline(always)]
    pub fn remove(self, key: &SpanKey) {
        // SAFETY: the kernel only reads the key.
        unsafe { helper::bpf_map_delete_elem(self.0, ptr::from_ref(key).cast()) };
    }

    /// Calls `visit` for each entry, which it may remove.
    #[inline(always)]
    pub fn for_each<T>(self, visit: extern "C" fn(Self, &SpanKey, &T, *mut c_void) -> i64) {
        // SAFETY: the kernel passes the map's own keys and values to `visit`.
        unsafe { helper::bpf_for_each_map_elem(self.0, visit as *mut c_void, ptr::null_mut(), 0) };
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
    current_task = bpf_get_current_task -> u64;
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
pub fn copy(to: *mut u8, len: u64, from: u64) -> bool {
    // SAFETY: the verifier checks that `to` has `len` bytes.
    unsafe { helper::bpf_probe_read_kernel(to.cast(), len as u32, from as _) == 0 }
}

/// Fails for a page that is not resident.
#[inline(always)]
pub fn copy_user(to: *mut u8, len: u64, from: u64) -> bool {
    // SAFETY: the verifier checks that `to` has `len` bytes.
    unsafe { helper::bpf_probe_read_user(to.cast(), len as u32, from as _) == 0 }
}

/// From the kernel's memory. Gives the length with the NUL, or a negative errno.
#[inline(always)]
pub fn copy_string(to: *mut u8, room: u64, from: u64) -> i64 {
    // SAFETY: the verifier checks that `to` has that room.
    unsafe { helper::bpf_probe_read_kernel_str(to.cast(), room as u32, from as _) }
}

/// Gives the length with the NUL, or a negative errno.
#[inline(always)]
pub fn copy_user_string(to: *mut u8, room: u64, from: u64) -> i64 {
    // SAFETY: the verifier checks that `to` has that room.
    unsafe { helper::bpf_probe_read_user_str(to.cast(), room as u32, from as _) }
}

#[inline(always)]
pub fn put_bytes<const N: usize>(to: *mut u8, offset: u64, bytes: [u8; N]) {
    // SAFETY: the verifier checks that `to` has that room.
    (0..N).for_each(|at| unsafe { to.add(offset as usize + at).write_volatile(bytes[at]) });
}

/// The integer at the start of `bytes`.
#[inline(always)]
pub fn integer<T: Copy>(bytes: &mut [u8]) -> &mut T {
    // SAFETY: the verifier checks the bounds, and both architectures allow any alignment.
    unsafe { &mut *bytes.as_mut_ptr().cast() }
}

/// An element that other CPUs may use too. Callers change only bytes that are theirs.
#[inline(always)]
pub fn element<T>(map: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: an array's elements live as long as the program.
    map.get_ptr_mut(index).map(|element| unsafe { &mut *element })
}

#[inline(always)]
pub fn own_element<T>(map: &PerCpuArray<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: as above, and a caller claims an element before it uses the rest.
    map.get_ptr_mut(index).map(|element| unsafe { &mut *element })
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
pub fn add(counter: &mut u64, amount: i64) {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(counter, amount as u64) };
}

/// Makes the caller the only one of `users`, if there is no other. It ends that by adding -1.
#[inline(always)]
pub fn claim(users: &mut u64) -> bool {
    add(users, 1);
    let is_alone = load(users) == 1;
    if !is_alone {
        add(users, -1);
    }
    is_alone
}

/// Gives the old value. No access moves past it, for this CPU or as seen from another.
#[inline(always)]
pub fn exchange(place: &mut u64, value: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xchg::<u64, { AtomicOrdering::SeqCst }>(place, value) }
}

/// Gives the old value.
#[inline(always)]
pub fn fetch_add(counter: &mut u64, amount: u64) -> u64 {
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(counter, amount) }
}

/// Writes `new` if the place has `old`, and gives what it had.
#[inline(always)]
pub fn compare_exchange(place: &mut u64, old: u64, new: u64) -> u64 {
    const ORDER: AtomicOrdering = AtomicOrdering::SeqCst;
    // SAFETY: a reference is valid and aligned.
    unsafe { atomic_cxchg::<u64, ORDER, ORDER>(place, old, new).0 }
}
