//! Turns big-endian records and attrs into little-endian ones, in place.
//!
//! What is too short is swapped as far as it goes. A tracepoint's raw data, a copy of a stack and
//! AUX data keep their bytes.

use crate::model::perfdata::{tool, update};
use crate::model::record::attr::{branch, read, sample};
use crate::model::record::{Attr, kind, misc};

/// Where `flags` is in an attr, and the widths of its first bit-fields.
const ATTR_FLAGS: (usize, &[u32]) = (40, &[1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2]);
/// The widths of the bit-fields of `perf_branch_entry`.
const BRANCH_FLAGS: &[u32] = &[1, 1, 1, 1, 16, 4, 2, 4, 3];

struct Swapper<'a>(&'a mut [u8]);

impl<'a> Swapper<'a> {
    fn skip(&mut self, len: u64) -> Option<&'a mut [u8]> {
        let len = usize::try_from(len).ok()?;
        let (taken, rest) = std::mem::take(&mut self.0).split_at_mut_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    /// Swaps an integer of this many bytes, and returns it.
    fn integer(&mut self, size: u64) -> Option<u64> {
        let bytes = self.skip(size)?;
        let value = bytes.iter().fold(0, |value, &byte| value << 8 | u64::from(byte));
        bytes.reverse();
        Some(value)
    }

    fn integers(&mut self, sizes: &[u64]) -> Option<()> {
        sizes.iter().try_for_each(|&size| self.integer(size).map(drop))
    }

    fn words(&mut self, count: u64) -> Option<()> {
        (0..count).try_for_each(|_| self.integer(8).map(drop))
    }

    /// Swaps all that is left as integers of one size.
    fn rest(&mut self, size: u64) -> Option<()> {
        while self.integer(size).is_some() {}
        Some(())
    }

    /// Swaps a word of bit-fields, which a big-endian compiler lays out from the top. Those after
    /// `widths` have one bit each.
    fn bit_fields(&mut self, widths: &[u32]) -> Option<()> {
        let bytes = self.skip(8)?;
        let big = u64::from_be_bytes((&*bytes).try_into().ok()?);
        let (mut little, mut at) = (big.reverse_bits(), 0);
        for &width in widths {
            let mask = (1 << width) - 1;
            little = little & !(mask << at) | (big >> (64 - at - width) & mask) << at;
            at += width;
        }
        bytes.copy_from_slice(&little.to_le_bytes());
        Some(())
    }

    /// Swaps those of `fields` that the event samples.
    fn sampled(&mut self, attr: &Attr, fields: &[u64]) -> Option<()> {
        fields.iter().filter(|&&bit| attr.samples(bit)).try_for_each(|&bit| match bit {
            sample::TID | sample::CPU => self.integers(&[4, 4]),
            _ => self.words(1),
        })
    }

    fn registers(&mut self, mask: u64) -> Option<()> {
        let abi = self.integer(8)?;
        self.words(if abi == 0 { 0 } else { mask.count_ones().into() })
    }

    fn sample(&mut self, attr: &Attr) -> Option<()> {
        use sample::*;
        self.sampled(attr, &[IDENTIFIER, IP, TID, TIME, ADDR, ID, STREAM_ID, CPU, PERIOD])?;
        if attr.samples(READ) {
            let count = |bits: u64| u64::from((attr.read_format & bits).count_ones());
            let values = if count(read::GROUP) == 1 { self.integer(8)? } else { 1 };
            self.words(count(read::TIME_ENABLED | read::TIME_RUNNING))?;
            self.words(values.checked_mul(1 + count(read::ID | read::LOST))?)?;
        }
        if attr.samples(CALLCHAIN) {
            let count = self.integer(8)?;
            self.words(count)?;
        }
        if attr.samples(RAW) {
            let len = self.integer(4)?;
            self.skip(len)?;
        }
        if attr.samples(BRANCH_STACK) {
            let count = self.integer(8)?;
            self.words((attr.branch_sample_type & branch::HW_INDEX != 0).into())?;
            (0..count)
                .try_for_each(|_| self.words(2).and_then(|()| self.bit_fields(BRANCH_FLAGS)))?;
            self.words(if attr.branch_sample_type & branch::COUNTERS != 0 { count } else { 0 })?;
        }
        if attr.samples(REGS_USER) {
            self.registers(attr.sample_regs_user)?;
        }
        if attr.samples(STACK_USER) {
            let len = self.integer(8)?;
            self.skip(len)?;
            self.words((len != 0).into())?;
        }
        self.sampled(attr, &[WEIGHT | WEIGHT_STRUCT, DATA_SRC, TRANSACTION])?;
        if attr.samples(REGS_INTR) {
            self.registers(attr.sample_regs_intr)?;
        }
        self.sampled(attr, &[PHYS_ADDR, CGROUP, DATA_PAGE_SIZE, CODE_PAGE_SIZE, AUX])
    }

    fn cpu_map(&mut self) -> Option<()> {
        const MASK: u64 = 1;
        const RANGE: u64 = 2;
        match self.integer(2)? {
            MASK => {
                self.integer(2)?;
                let size = self.integer(2).filter(|size| [4, 8].contains(size))?;
                self.skip(size - 4)?;
                self.rest(size)
            }
            RANGE => self.integers(&[1, 1, 2, 2]),
            _ => self.rest(2),
        }
    }

    /// Swaps what is between a record's header and its trailer.
    fn payload(&mut self, kind: u32, misc: u16) -> Option<()> {
        const BPF_EVENT: u32 = 18;
        const TEXT_POKE: u32 = 20;
        match kind {
            kind::MMAP => self.integers(&[4, 4, 8, 8, 8]),
            kind::MMAP2 => {
                self.integers(&[4, 4, 8, 8, 8])?;
                match misc & misc::MMAP_BUILD_ID {
                    0 => self.integers(&[4, 4, 8, 8])?,
                    _ => self.skip(24).map(drop)?,
                }
                self.integers(&[4, 4])
            }
            kind::COMM | kind::ITRACE_START | kind::SWITCH_CPU_WIDE => self.integers(&[4, 4]),
            kind::FORK | kind::EXIT => self.integers(&[4, 4, 4, 4, 8]),
            kind::READ | kind::NAMESPACES | tool::AUXTRACE_INFO => {
                self.integers(&[4, 4])?;
                self.rest(8)
            }
            kind::KSYMBOL => self.integers(&[8, 4, 2, 2]),
            BPF_EVENT => self.integers(&[2, 2, 4]),
            kind::CGROUP => self.words(1),
            TEXT_POKE => self.integers(&[8, 2, 2]),
            tool::AUXTRACE => self.integers(&[8, 8, 8, 4, 4, 4, 4]),
            tool::THREAD_MAP => {
                let count = self.integer(8)?;
                (0..count).try_for_each(|_| self.words(1).and_then(|()| self.skip(16).map(drop)))
            }
            tool::CPU_MAP => self.cpu_map(),
            tool::STAT => self.integers(&[8, 4, 4, 8, 8, 8]),
            tool::EVENT_UPDATE => match (self.integer(8)?, self.integer(8)?) {
                (update::SCALE, _) => self.words(1),
                (update::CPUS, _) => self.cpu_map(),
                _ => Some(()),
            },
            tool::TIME_CONV => self.words(5),
            _ => self.rest(8),
        }
    }
}

pub(super) fn attr(bytes: &mut [u8]) {
    for &(offset, size) in Attr::FIELDS {
        let mut field = Swapper(bytes.get_mut(offset..).unwrap_or_default());
        match ATTR_FLAGS {
            (at, widths) if at == offset => field.bit_fields(widths),
            _ => field.integers(&[size as u64]),
        };
    }
}

/// Swaps a whole record of an event with this attr.
pub(super) fn record(bytes: &mut [u8], attr: &Attr) -> Option<()> {
    use sample::{CPU, ID, IDENTIFIER, STREAM_ID, TID, TIME};
    let mut record = Swapper(bytes);
    let (kind, misc, _) = (record.integer(4)? as u32, record.integer(2)?, record.integer(2)?);
    let trailer = match kind {
        kind::SAMPLE => return record.sample(attr),
        kind::FIRST_TOOL_KIND.. => 0,
        _ => attr.trailer_size(),
    };
    let payload = record.skip(record.0.len().checked_sub(trailer)? as u64)?;
    Swapper(payload).payload(kind, misc as u16);
    record.sampled(attr, &[TID, TIME, ID, STREAM_ID, CPU, IDENTIFIER])
}
