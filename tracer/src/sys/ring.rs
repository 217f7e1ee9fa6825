//! A perf ring. Unsafe because it is memory that the kernel writes while we read it.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering;

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::shared::SharedMemory;
use crate::model::record::HEADER_SIZE;

const HEAD: usize = offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail) / 8;

pub struct Ring {
    memory: SharedMemory,
    data_offset: usize,
    size: usize,
    /// A record that wraps around the end, in one piece.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps an event's ring. `pages` is a power of two.
    pub fn map(event: impl AsFd, pages: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let size = pages.checked_mul(page).filter(|size| size.is_power_of_two());
        let size = size.ok_or(io::Error::from_raw_os_error(libc::EINVAL))?;
        let memory = SharedMemory::map(event, page + size)?;
        Ok(Self { memory, data_offset: page, size, joined: Vec::new() })
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many bytes the kernel has ever written.
    pub fn head(&self) -> u64 {
        // Pairs with the write barrier before `data_head` in the kernel's `perf_output_put_handle`.
        self.memory.words()[HEAD].load(Ordering::Acquire)
    }

    /// How many bytes have ever been read.
    pub fn tail(&self) -> u64 {
        self.memory.words()[TAIL].load(Ordering::Relaxed)
    }

    /// Shows `visit` each record that is there now, until it breaks, and frees those it was shown.
    #[inline]
    pub fn read(&mut self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) {
        let (head, mut tail) = (self.head(), self.tail());
        let data = self.memory.as_ptr().wrapping_add(self.data_offset);
        let size = self.size;
        let unread = |start: usize, len: usize| {
            assert!(start + len <= size);
            // SAFETY: the range is inside the mapping, and callers keep it between tail and head,
            // which the kernel has finished writing and will not touch until the tail passes it.
            unsafe { std::slice::from_raw_parts(data.add(start), len) }
        };
        while tail < head {
            let start = tail as usize & (size - 1);
            // Records are multiples of 8 bytes, so a header never wraps.
            let header = unread(start, HEADER_SIZE);
            let len = usize::from(u16::from_le_bytes([header[6], header[7]]));
            assert!(len >= HEADER_SIZE && len as u64 <= head - tail, "the kernel broke a ring");
            let record = if start + len <= size {
                unread(start, len)
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(unread(start, size - start));
                self.joined.extend_from_slice(unread(0, start + len - size));
                &self.joined
            };
            tail += len as u64;
            if visit(record).is_break() {
                break;
            }
        }
        // Our reads must be done before the kernel's `__perf_output_begin` sees the space as free.
        self.memory.words()[TAIL].store(tail, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_record_that_wraps_is_joined() {
        let page = rustix::param::page_size() as u64;
        let file = tempfile::tempfile().unwrap();
        file.set_len(2 * page).unwrap();
        let first = [9, 0, 0, 0, 0, 0, 16, 0, 1, 2, 3, 4, 5, 6, 7, 8];
        let second = [2, 0, 0, 0, 0, 0, 8, 0];
        file.write_all_at(&first[..8], 2 * page - 8).unwrap();
        file.write_all_at(&[&first[8..], &second[..]].concat(), page).unwrap();
        let mut ring = Ring::map(&file, 1).unwrap();
        ring.memory.words()[TAIL].store(3 * page - 8, Ordering::Relaxed);
        ring.memory.words()[HEAD].store(3 * page + 16, Ordering::Relaxed);

        let mut seen = Vec::new();
        for _ in 0..3 {
            ring.read(|record| {
                seen.push(record.to_vec());
                ControlFlow::Break(())
            });
        }
        assert_eq!(seen, [&first[..], &second[..]]);
        assert_eq!(ring.tail(), ring.head());
    }
}
