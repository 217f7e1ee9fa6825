//! `PERF_RECORD_SAMPLE`. Fields at fixed offsets cost one read; the others are found by walking.

use super::attr::{branch, flag, read, sample};
use super::{Attr, Event, HEADER_SIZE, SampleId, UNKNOWN, misc};
use crate::model::wire::{Cursor, Words};

/// Markers in a call chain that say whose addresses follow.
pub mod context {
    pub const KERNEL: u64 = -128_i64 as u64;
    pub const USER: u64 = -512_i64 as u64;
    /// The user's part comes later, in a record of its own.
    pub const USER_DEFERRED: u64 = -640_i64 as u64;
    pub const GUEST_USER: u64 = -2560_i64 as u64;
    /// Every value from here up is a marker.
    pub const FIRST: u64 = -4095_i64 as u64;
}

/// Offsets of the fixed fields; 0 for those that the event does not sample.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    ip: u8,
    task: u8,
    time: u8,
    addr: u8,
    id: u8,
    stream_id: u8,
    cpu: u8,
    period: u8,
    end: u8,
}

impl Layout {
    pub(super) fn of(attr: &Attr) -> Self {
        let mut end = HEADER_SIZE as u8;
        let mut place = |bit| {
            if !attr.samples(bit) {
                return 0;
            }
            end += 8;
            end - 8
        };
        let identifier = place(sample::IDENTIFIER);
        Self {
            ip: place(sample::IP),
            task: place(sample::TID),
            time: place(sample::TIME),
            addr: place(sample::ADDR),
            id: place(sample::ID).max(identifier),
            stream_id: place(sample::STREAM_ID),
            cpu: place(sample::CPU),
            period: place(sample::PERIOD),
            end,
        }
    }
}

/// A sample. A field that the event does not sample, or that lies past the record's end, is `None`.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    bytes: &'a [u8],
    event: &'a Event,
}

/// The fields that follow the fixed ones.
#[derive(Clone, Copy, Debug, Default)]
pub struct SampleRest<'a> {
    pub read: Option<ReadValues<'a>>,
    pub callchain: Option<Words<'a>>,
    pub raw: Option<&'a [u8]>,
    pub branches: Option<BranchStack<'a>>,
    pub user_regs: Option<Registers<'a>>,
    /// Only the part that the kernel filled.
    pub user_stack: Option<&'a [u8]>,
    pub weight: Option<u64>,
    /// With `WEIGHT_STRUCT`, these share the weight's word.
    pub latencies: Option<[u16; 2]>,
    pub data_src: Option<u64>,
    pub transaction: Option<u64>,
    pub intr_regs: Option<Registers<'a>>,
    pub phys_addr: Option<u64>,
    pub cgroup: Option<u64>,
    pub data_page_size: Option<u64>,
    pub code_page_size: Option<u64>,
    pub aux: Option<&'a [u8]>,
    /// False if the record ended before its last field.
    pub complete: bool,
}

impl<'a> Sample<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8], event: &'a Event) -> Self {
        Self { bytes, event }
    }

    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn event(&self) -> &'a Event {
        self.event
    }

    /// [`misc::KERNEL`], [`misc::USER`] or one of the guest modes.
    #[inline]
    pub fn mode(&self) -> u16 {
        Cursor::at(self.bytes, 4).u16().unwrap_or(0) & misc::MODE_MASK
    }

    #[inline]
    fn word(&self, offset: u8) -> Option<u64> {
        let start = usize::from(offset);
        let word = self.bytes.get(start..start + 8).filter(|_| offset != 0)?;
        word.as_array().copied().map(u64::from_le_bytes)
    }

    #[inline]
    fn half(&self, offset: u8, shift: u32) -> Option<u32> {
        self.word(offset).map(|word| (word >> shift) as u32).filter(|&half| half != UNKNOWN)
    }

    #[inline]
    pub fn ip(&self) -> Option<u64> {
        self.word(self.event.layout.ip)
    }

    #[inline]
    pub fn pid(&self) -> Option<u32> {
        self.half(self.event.layout.task, 0)
    }

    #[inline]
    pub fn tid(&self) -> Option<u32> {
        self.half(self.event.layout.task, 32)
    }

    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.word(self.event.layout.time)
    }

    #[inline]
    pub fn addr(&self) -> Option<u64> {
        self.word(self.event.layout.addr)
    }

    #[inline]
    pub fn id(&self) -> Option<u64> {
        self.word(self.event.layout.id)
    }

    #[inline]
    pub fn cpu(&self) -> Option<u32> {
        self.half(self.event.layout.cpu, 0)
    }

    /// How many events it stands for: its own period, or else the event's fixed one.
    #[inline]
    pub fn period(&self) -> Option<u64> {
        let attr = &self.event.attr;
        self.word(self.event.layout.period)
            .or_else(|| (!attr.has(flag::FREQ)).then_some(attr.sample_period))
    }

    pub fn sample_id(&self) -> SampleId {
        SampleId {
            pid: self.pid(),
            tid: self.tid(),
            time: self.time(),
            id: self.id(),
            stream_id: self.word(self.event.layout.stream_id),
            cpu: self.cpu(),
        }
    }

    /// A cursor at the call chain, or where it would be.
    #[inline]
    fn after_read(&self) -> Option<Cursor<'a>> {
        let mut cursor = Cursor::at(self.bytes, self.event.layout.end.into());
        if self.event.attr.samples(sample::READ) {
            ReadValues::parse(&mut cursor, self.event.attr.read_format)?;
        }
        Some(cursor)
    }

    /// Addresses, leaf first, with [`context`] markers among them.
    #[inline]
    pub fn callchain(&self) -> Option<Words<'a>> {
        if !self.event.attr.samples(sample::CALLCHAIN) {
            return None;
        }
        counted_words(&mut self.after_read()?)
    }

    /// A tracepoint's record, common fields included, with the kernel's padding at its end.
    #[inline]
    pub fn raw(&self) -> Option<&'a [u8]> {
        if !self.event.attr.samples(sample::RAW) {
            return None;
        }
        let mut cursor = self.after_read()?;
        if self.event.attr.samples(sample::CALLCHAIN) {
            counted_words(&mut cursor)?;
        }
        let len = cursor.u32()?;
        cursor.take(len as usize)
    }

    /// The bytes that follow its raw data.
    pub fn after_raw(&self) -> Option<&'a [u8]> {
        self.bytes.get(self.raw()?.as_ptr_range().end.addr() - self.bytes.as_ptr().addr()..)
    }

    pub fn rest(&self) -> SampleRest<'a> {
        let mut rest = SampleRest::default();
        rest.complete = self.walk(&mut rest).is_some();
        rest
    }

    fn walk(&self, rest: &mut SampleRest<'a>) -> Option<()> {
        let attr = &self.event.attr;
        let cursor = &mut Cursor::new(self.bytes);
        cursor.take(self.event.layout.end.into())?;
        macro_rules! field {
            ($name:ident, $bits:expr, $parse:expr) => {
                if attr.samples($bits) {
                    rest.$name = Some($parse?);
                }
            };
        }
        field!(read, sample::READ, ReadValues::parse(cursor, attr.read_format));
        field!(callchain, sample::CALLCHAIN, counted_words(cursor));
        field!(raw, sample::RAW, cursor.u32().and_then(|len| cursor.take(len as usize)));
        field!(branches, sample::BRANCH_STACK, BranchStack::parse(cursor, attr));
        field!(user_regs, sample::REGS_USER, Registers::parse(cursor, attr.sample_regs_user));
        field!(user_stack, sample::STACK_USER, user_stack(cursor));
        field!(weight, sample::WEIGHT | sample::WEIGHT_STRUCT, cursor.u64());
        if let Some(word) = rest.weight.filter(|_| attr.samples(sample::WEIGHT_STRUCT)) {
            rest.weight = Some(word & 0xffff_ffff);
            rest.latencies = Some([(word >> 32) as u16, (word >> 48) as u16]);
        }
        field!(data_src, sample::DATA_SRC, cursor.u64());
        field!(transaction, sample::TRANSACTION, cursor.u64());
        field!(intr_regs, sample::REGS_INTR, Registers::parse(cursor, attr.sample_regs_intr));
        field!(phys_addr, sample::PHYS_ADDR, cursor.u64());
        field!(cgroup, sample::CGROUP, cursor.u64());
        field!(data_page_size, sample::DATA_PAGE_SIZE, cursor.u64());
        field!(code_page_size, sample::CODE_PAGE_SIZE, cursor.u64());
        field!(aux, sample::AUX, counted_bytes(cursor));
        Some(())
    }
}

#[inline]
fn counted_words<'a>(cursor: &mut Cursor<'a>) -> Option<Words<'a>> {
    let count = cursor.u64()?;
    cursor.words(count)
}

fn counted_bytes<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let len = usize::try_from(cursor.u64()?).ok()?;
    cursor.take(len)
}

fn user_stack<'a>(cursor: &mut Cursor<'a>) -> Option<&'a [u8]> {
    let stack = counted_bytes(cursor)?;
    if stack.is_empty() { Some(stack) } else { stack.get(..usize::try_from(cursor.u64()?).ok()?) }
}

/// Counter values, as in a sample, a `READ` record or a `read` of the event.
#[derive(Clone, Copy, Debug)]
pub struct ReadValues<'a> {
    pub enabled: Option<u64>,
    pub running: Option<u64>,
    format: u64,
    words: Words<'a>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReadValue {
    pub value: u64,
    pub id: Option<u64>,
    pub lost: Option<u64>,
}

impl<'a> ReadValues<'a> {
    pub fn parse(cursor: &mut Cursor<'a>, format: u64) -> Option<Self> {
        let times = (format & (read::TIME_ENABLED | read::TIME_RUNNING)).count_ones();
        let stride = Self::stride(format) as u64;
        let (head, words) = if format & read::GROUP != 0 {
            let head = cursor.words(u64::from(times) + 1)?;
            (head, cursor.words(head.get(0)?.checked_mul(stride)?)?)
        } else {
            let words = cursor.words(u64::from(times) + stride)?;
            (words, words)
        };
        let mut times = head.iter().skip(1);
        let mut time = |bit| (format & bit != 0).then(|| times.next()).flatten();
        let (enabled, running) = (time(read::TIME_ENABLED), time(read::TIME_RUNNING));
        Some(Self { enabled, running, format, words })
    }

    fn stride(format: u64) -> usize {
        1 + (format & (read::ID | read::LOST)).count_ones() as usize
    }

    /// One value, or one for each member of the group.
    pub fn iter(&self) -> impl Iterator<Item = ReadValue> + use<'a> {
        let Self { format, words, .. } = *self;
        let stride = Self::stride(format);
        // Alone, a counter has its times between its value and its id.
        let width = if format & read::GROUP != 0 { stride } else { words.len() };
        (0..words.len()).step_by(width).filter_map(move |at| {
            let mut extras = words.iter().skip(at + width - stride + 1);
            let mut extra = |bit| (format & bit != 0).then(|| extras.next()).flatten();
            Some(ReadValue { value: words.get(at)?, id: extra(read::ID), lost: extra(read::LOST) })
        })
    }
}

/// The last branches taken, newest first.
#[derive(Clone, Copy, Debug)]
pub struct BranchStack<'a> {
    words: Words<'a>,
}

impl<'a> BranchStack<'a> {
    fn parse(cursor: &mut Cursor<'a>, attr: &Attr) -> Option<Self> {
        let count = cursor.u64()?;
        cursor.words((attr.branch_sample_type & branch::HW_INDEX != 0).into())?;
        let words = cursor.words(count.checked_mul(3)?)?;
        if attr.branch_sample_type & branch::COUNTERS != 0 {
            cursor.words(count)?;
        }
        Some(Self { words })
    }

    /// `[from, to, flags]`, the last being the bit-field of `perf_branch_entry`.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = [u64; 3]> + use<'a> {
        let words = self.words;
        (0..words.len() / 3).map(move |at| [0, 1, 2].map(|i| words.get(3 * at + i).unwrap_or(0)))
    }
}

/// Registers, numbered as in the architecture's `perf_regs.h`.
#[derive(Clone, Copy, Debug)]
pub struct Registers<'a> {
    /// 0 if there were none to take, 1 for a 32-bit task, 2 for a 64-bit one.
    pub abi: u64,
    pub mask: u64,
    pub values: Words<'a>,
}

impl<'a> Registers<'a> {
    fn parse(cursor: &mut Cursor<'a>, mask: u64) -> Option<Self> {
        let abi = cursor.u64()?;
        let mask = if abi == 0 { 0 } else { mask };
        Some(Self { abi, mask, values: cursor.words(mask.count_ones().into())? })
    }

    /// Each register's number and value.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> {
        (0..64).filter_map(|number| Some((number, self.get(number)?)))
    }

    pub fn get(&self, number: u32) -> Option<u64> {
        let bit = 1_u64.checked_shl(number).filter(|bit| self.mask & bit != 0)?;
        self.values.get((self.mask & (bit - 1)).count_ones() as usize)
    }
}
