//! Memory that is shared with the kernel. Unsafe because it is mapped and unmapped by hand.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU8, AtomicU64};

use rustix::mm::{self, MapFlags, ProtFlags};

pub struct SharedMemory {
    start: *mut u8,
    len: usize,
}

// SAFETY: the mapping belongs to no thread, and safe code reaches it only through atomics.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn map(fd: impl AsFd, len: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
        let start =
            unsafe { mm::mmap(std::ptr::null_mut(), len, access, MapFlags::SHARED, fd, 0) }?;
        Ok(Self { start: start.cast(), len })
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.start
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`; atomics allow for the
        // kernel's writes.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len / 8) }
    }

    pub fn bytes(&self) -> &[AtomicU8] {
        // SAFETY: as in `words`.
        unsafe { std::slice::from_raw_parts(self.start.cast(), self.len) }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made, and every borrow of it has ended.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}
