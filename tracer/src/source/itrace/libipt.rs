//! Intel's decoder library, version 2. It is loaded at run time, so no build needs it.
//!
//! The structs are those of `intel-pt.h`. The library takes the size of each from its caller, so
//! later releases, in which they are longer, work as well.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use anyhow::{Result, anyhow};

pub(super) mod status {
    pub const EVENT_PENDING: i32 = 1;
    pub const IP_SUPPRESSED: i32 = 2;
    /// Every packet has been used.
    pub const AT_END: i32 = 4;
}

pub(super) mod error {
    pub const END: i32 = -7;
    pub const NO_CODE: i32 = -13;
}

/// What decoding depends on.
#[derive(Clone, Copy)]
pub(super) struct Processor {
    /// Family, model and stepping, for their errata.
    pub model: Option<(u16, u8, u8)>,
    pub tsc_per_ctc: (u32, u32),
    pub mtc_frequency: u8,
    pub nominal_ratio: u8,
}

#[repr(C)]
#[derive(Default)]
struct Cpu {
    vendor: u32,
    family: u16,
    model: u8,
    stepping: u8,
}

/// `pt_config`, up to the last field that is used here.
#[repr(C)]
#[derive(Default)]
struct Config {
    size: usize,
    begin: *const u8,
    end: *const u8,
    unknown_packet_callback: [usize; 2],
    cpu: Cpu,
    errata: [u32; 16],
    cpuid_0x15_eax: u32,
    cpuid_0x15_ebx: u32,
    mtc_freq: u8,
    nom_freq: u8,
    flags: [u32; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(super) struct Instruction {
    pub ip: u64,
    section: c_int,
    mode: u32,
    pub class: u32,
    pub bytes: [u8; 15],
    pub size: u8,
    /// Bit 0: it ran inside a transaction.
    pub bits: u32,
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Event {
    pub kind: u32,
    /// Bit 0: no address is known. Bit 1: it only restates the state. Bit 2: `tsc` is set.
    pub bits: u32,
    pub tsc: u64,
    lost: [u32; 2],
    reserved: [u64; 2],
    pub words: [u64; 3],
}

#[repr(C)]
#[derive(Default)]
pub(super) struct Packet {
    pub kind: u32,
    pub size: u8,
    /// In a packet with an address: how that is compressed, in the low half, and its bits.
    pub words: [u64; 2],
}

/// Fills the start of a buffer with the code at an address, and says how much there was.
pub(super) type Memory<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Option<usize>;
type Callback = unsafe extern "C" fn(*mut u8, usize, *const c_void, u64, *mut c_void) -> c_int;
type Handle = *mut c_void;

macro_rules! library {
    ($($name:ident: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        impl Library {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: libipt runs nothing when it is loaded, and the soname fixes these
                // signatures. The pointers are kept together with the library.
                unsafe {
                    let loaded = libloading::Library::new("libipt.so.2")?;
                    Ok(Self { $($name: *loaded.get(stringify!($name))?,)* _loaded: loaded })
                }
            }
        }
    };
}

library! {
    pt_errstr: fn(c_int) -> *const c_char;
    pt_cpu_errata: fn(*mut [u32; 16], *const Cpu) -> c_int;
    pt_image_set_callback: fn(Handle, Callback, *mut c_void) -> c_int;
    pt_insn_alloc_decoder: fn(*const Config) -> Handle;
    pt_insn_free_decoder: fn(Handle);
    pt_insn_get_image: fn(Handle) -> Handle;
    pt_insn_get_offset: fn(Handle, *mut u64) -> c_int;
    pt_insn_sync_forward: fn(Handle) -> c_int;
    pt_insn_next: fn(Handle, *mut Instruction, usize) -> c_int;
    pt_insn_event: fn(Handle, *mut Event, usize) -> c_int;
    pt_insn_time: fn(Handle, *mut u64, *mut u32, *mut u32) -> c_int;
    pt_pkt_alloc_decoder: fn(*const Config) -> Handle;
    pt_pkt_free_decoder: fn(Handle);
    pt_pkt_sync_set: fn(Handle, u64) -> c_int;
    pt_pkt_next: fn(Handle, *mut Packet, usize) -> c_int;
}

impl Library {
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, libloading::Error>> = OnceLock::new();
        crate::sys::ensure_dynamic("decoding Intel PT, which libipt does,")?;
        LIBRARY.get_or_init(Self::load).as_ref().map_err(|error| {
            let cause = std::error::Error::source(error).unwrap_or(error);
            anyhow!(
                "Intel PT is decoded by libipt, which did not load ({cause}); install the package \
                 libipt2 (Debian, Ubuntu) or libipt (Fedora, Arch)"
            )
        })
    }

    pub fn describe(&self, error: i32) -> String {
        // SAFETY: for any number, it returns a static string.
        unsafe { CStr::from_ptr((self.pt_errstr)(error.saturating_neg())) }.to_string_lossy().into()
    }

    fn config(&self, bytes: &[u8], processor: &Processor) -> Config {
        let mut config = Config {
            size: size_of::<Config>(),
            begin: bytes.as_ptr_range().start,
            end: bytes.as_ptr_range().end,
            cpuid_0x15_ebx: processor.tsc_per_ctc.0,
            cpuid_0x15_eax: processor.tsc_per_ctc.1,
            mtc_freq: processor.mtc_frequency,
            nom_freq: processor.nominal_ratio,
            ..Config::default()
        };
        if let Some((family, model, stepping)) = processor.model {
            config.cpu = Cpu { vendor: 1, family, model, stepping };
            // SAFETY: both point to values of the right type. An unknown model has no errata.
            unsafe { (self.pt_cpu_errata)(&raw mut config.errata, &raw const config.cpu) };
        }
        config
    }

    /// Shows `visit` the packets of `bytes`, which start with a PSB, until it has an answer.
    pub fn find_in_packets<T>(
        &self,
        bytes: &[u8],
        processor: &Processor,
        mut visit: impl FnMut(&Packet) -> Option<T>,
    ) -> Option<T> {
        let (config, mut packet, mut found) =
            (self.config(bytes, processor), Packet::default(), None);
        // SAFETY: the decoder only reads `bytes`, which outlive it, and writes one packet at a time.
        unsafe {
            let decoder = NonNull::new((self.pt_pkt_alloc_decoder)(&raw const config))?.as_ptr();
            (self.pt_pkt_sync_set)(decoder, 0);
            while found.is_none()
                && (self.pt_pkt_next)(decoder, &raw mut packet, size_of::<Packet>()) > 0
            {
                found = visit(&packet);
            }
            (self.pt_pkt_free_decoder)(decoder);
        }
        found
    }
}

/// Follows a trace from instruction to instruction. Its calls return bits of [`status`], or a
/// negative error.
pub(super) struct Decoder {
    library: &'static Library,
    handle: NonNull<c_void>,
    bytes: Vec<u8>,
}

// SAFETY: a decoder has no state that is tied to a thread, and only its owner reaches it.
unsafe impl Send for Decoder {}

unsafe extern "C" fn read_memory(
    buffer: *mut u8,
    size: usize,
    _address_space: *const c_void,
    ip: u64,
    context: *mut c_void,
) -> c_int {
    let mut code = [0; 15];
    let code = &mut code[..size.min(15)];
    // SAFETY: `with_memory` has just set the context, and holds what it points to.
    let memory = unsafe { &mut *context.cast::<Memory<'_>>() };
    let Some(len) = memory(ip, code).filter(|len| (1..=code.len()).contains(len)) else {
        return error::NO_CODE;
    };
    // SAFETY: the library's buffer has room for `size` bytes.
    unsafe { ptr::copy_nonoverlapping(code.as_ptr(), buffer, len) };
    len as c_int
}

impl Decoder {
    pub fn new(library: &'static Library, bytes: Vec<u8>, processor: &Processor) -> Option<Self> {
        let config = library.config(&bytes, processor);
        // SAFETY: the config is copied. The bytes stay where they are, unchanged, until the drop.
        let handle = NonNull::new(unsafe { (library.pt_insn_alloc_decoder)(&raw const config) })?;
        Some(Self { library, handle, bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Every call that may read code goes through here, so none meets an old context.
    #[inline]
    fn with_memory(
        &mut self,
        mut memory: Memory<'_>,
        call: impl FnOnce(&Library, Handle) -> i32,
    ) -> i32 {
        let (library, handle) = (self.library, self.handle.as_ptr());
        // SAFETY: the handle is live, and the image is its own.
        unsafe {
            let image = (library.pt_insn_get_image)(handle);
            (library.pt_image_set_callback)(image, read_memory, (&raw mut memory).cast());
        }
        call(library, handle)
    }

    /// Goes to the next PSB packet.
    pub fn synchronize(&mut self, memory: Memory<'_>) -> i32 {
        // SAFETY: the handle is live.
        self.with_memory(memory, |library, handle| unsafe {
            (library.pt_insn_sync_forward)(handle)
        })
    }

    /// After most errors, `out` still has the address.
    #[inline]
    pub fn instruction(&mut self, memory: Memory<'_>, out: &mut Instruction) -> i32 {
        // SAFETY: the handle is live, and no more than the stated size is written.
        self.with_memory(memory, |library, handle| unsafe {
            (library.pt_insn_next)(handle, out, size_of::<Instruction>())
        })
    }

    pub fn event(&mut self, memory: Memory<'_>, out: &mut Event) -> i32 {
        // SAFETY: the handle is live, and no more than the stated size is written.
        self.with_memory(memory, |library, handle| unsafe {
            (library.pt_insn_event)(handle, out, size_of::<Event>())
        })
    }

    /// The low 56 bits of the time stamp counter, as of the packets that were used.
    #[inline]
    pub fn tsc(&self) -> Option<u64> {
        let (mut tsc, unwanted) = (0, ptr::null_mut());
        // SAFETY: the handle is live, and the counts of lost packets are optional.
        let status = unsafe {
            (self.library.pt_insn_time)(self.handle.as_ptr(), &raw mut tsc, unwanted, unwanted)
        };
        (status >= 0).then_some(tsc)
    }

    /// How many bytes have been read.
    pub fn offset(&self) -> Option<usize> {
        let mut offset = 0;
        // SAFETY: the handle is live.
        let status =
            unsafe { (self.library.pt_insn_get_offset)(self.handle.as_ptr(), &raw mut offset) };
        (status >= 0).then_some(offset as usize)
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        // SAFETY: the handle is live, and is not used again.
        unsafe { (self.library.pt_insn_free_decoder)(self.handle.as_ptr()) };
    }
}
