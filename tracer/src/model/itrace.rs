//! What the Intel PT decoder adds to a stream. These layouts are never written to a file.

use super::perfdata::feature;
use super::record::attr::kind::HARDWARE;
use super::record::attr::{self, sample};
use super::record::{Attr, Event, Header, Record, Sample};
use super::wire::{Cursor, Words, until_nul};

/// What kind of branch a sample is. The values are perf's.
pub mod flag {
    pub const BRANCH: u32 = 1;
    pub const CALL: u32 = 1 << 1;
    pub const RETURN: u32 = 1 << 2;
    pub const CONDITIONAL: u32 = 1 << 3;
    pub const SYSCALL: u32 = 1 << 4;
    pub const ASYNC: u32 = 1 << 5;
    pub const INTERRUPT: u32 = 1 << 6;
    pub const TX_ABORT: u32 = 1 << 7;
    pub const TRACE_BEGIN: u32 = 1 << 8;
    pub const TRACE_END: u32 = 1 << 9;
    pub const IN_TX: u32 = 1 << 10;
    pub const VM_ENTRY: u32 = 1 << 11;
}

/// How a call was less than a `call` and its `ret`. The values are perf's.
pub mod call_flag {
    pub const NO_CALL: u32 = 1;
    pub const NO_RETURN: u32 = 2;
    /// Entered by a jump, as in a tail call.
    pub const NON_CALL: u32 = 4;
}

/// Record kinds from the top of the kernel's range, so that they have a trailer to be selected by.
pub(crate) const ERROR_KIND: u32 = 62;
pub(crate) const CALL_KIND: u32 = 63;
/// In `config2`, which hardware events leave alone.
const MARK: u64 = u64::from_le_bytes(*b"itrace\0\0");

/// The event whose data is an instruction trace, by its name or by that of its PMU.
pub fn traced_event(header: &Header) -> Option<&Event> {
    const PMUS: [&str; 5] = ["intel_pt", "intel_bts", "cs_etm", "cs-etm", "arm_spe"];
    let traces = |name: &[u8]| PMUS.iter().any(|pmu| name.starts_with(pmu.as_bytes()));
    let section = header.other_features.get(&feature::PMU_MAPPINGS);
    // After their count, each PMU has its number, and its name with the length first.
    let mut pmus = Cursor::at(section.map_or(&[][..], |section| section), 4);
    let pmus = std::iter::from_fn(|| {
        let (kind, length) = (pmus.u32()?, pmus.u32()?);
        Some((kind, pmus.take(length as usize)?))
    });
    let kinds: Vec<u32> = pmus.filter(|(_, name)| traces(name)).map(|(kind, _)| kind).collect();
    let mut events = header.events.iter().map(|event| &**event);
    events.find(|event| kinds.contains(&event.attr.kind) || traces(event.name.as_bytes()))
}

/// The event `branches`, or `instructions` with its period in instructions or ticks.
pub(crate) fn event(index: usize, branches: bool, period: u64, timed: bool, chains: bool) -> Event {
    let (name, config, own) =
        if branches { ("branches", 4, sample::ADDR) } else { ("instructions", 1, 0) };
    let optional =
        if timed { sample::TIME } else { 0 } | if chains { sample::CALLCHAIN } else { 0 };
    let attr = Attr {
        kind: HARDWARE,
        config,
        config2: MARK,
        sample_period: if branches { 1 } else { period },
        sample_type: sample::IP
            | sample::TID
            | sample::CPU
            | sample::PERIOD
            | sample::RAW
            | own
            | optional,
        flags: attr::flag::SAMPLE_ID_ALL,
        ..Attr::default()
    };
    Event::new(index, name.into(), attr)
}

/// What a decoded sample has beyond the usual fields. A branch's target is its `addr`.
#[derive(Clone, Copy, Debug)]
pub struct Synthesized<'a> {
    pub flags: u32,
    /// The instructions since the last sample of its event in the same buffer.
    pub insn_count: u64,
    /// Empty for an interrupt and for the start of a trace.
    pub insn: &'a [u8],
}

impl<'a> Synthesized<'a> {
    #[inline]
    pub fn is_event(event: &Event) -> bool {
        event.attr.config2 == MARK && event.attr.kind == HARDWARE
    }

    #[inline]
    pub fn of(sample: &Sample<'a>) -> Option<Self> {
        let mut raw = Cursor::new(Self::is_event(sample.event()).then(|| sample.raw())??);
        let (flags, insn_count, [len]) = (raw.u32()?, raw.u64()?, raw.array()?);
        Some(Self { flags, insn_count, insn: raw.take(len.into())? })
    }

    /// The attr that perf gives such a sample's event, which it derives from that of the trace.
    pub fn perfs_attr(decoded: &Sample<'_>, header: &Header) -> Attr {
        use attr::flag::{
            EXCLUDE_GUEST, EXCLUDE_HOST, EXCLUDE_HV, EXCLUDE_KERNEL, EXCLUDE_USER, SAMPLE_ID_ALL,
        };
        const FLAGS: u64 = EXCLUDE_USER
            | EXCLUDE_KERNEL
            | EXCLUDE_HV
            | EXCLUDE_HOST
            | EXCLUDE_GUEST
            | SAMPLE_ID_ALL;
        const SAMPLED: u64 = sample::ID | sample::STREAM_ID | sample::IDENTIFIER;
        let event = decoded.event();
        let no_cpu = if decoded.cpu().is_none() { sample::CPU } else { 0 };
        let traced = traced_event(header).map_or(&event.attr, |traced| &traced.attr);
        let own = event.attr.sample_type & !(sample::RAW | no_cpu);
        Attr {
            config2: 0,
            sample_type: own | traced.sample_type & SAMPLED,
            read_format: traced.read_format,
            flags: traced.flags & FLAGS,
            ..event.attr.clone()
        }
    }

    pub(crate) fn to_bytes(self) -> [u8; 28] {
        let mut bytes = [0; 28];
        bytes[..4].copy_from_slice(&self.flags.to_le_bytes());
        bytes[4..12].copy_from_slice(&self.insn_count.to_le_bytes());
        bytes[12] = self.insn.len() as u8;
        bytes[13..][..self.insn.len()].copy_from_slice(self.insn);
        bytes
    }

    /// The flags that say what kind of branch it is.
    pub fn branch_type(&self) -> u32 {
        self.flags & !flag::IN_TX
    }

    pub fn in_tx(&self) -> bool {
        self.flags & flag::IN_TX != 0
    }

    /// The kind of branch in perf's words; `None` for an instruction that is no branch.
    pub fn branch(&self) -> Option<&'static str> {
        use flag::{ASYNC, CALL, CONDITIONAL, INTERRUPT, RETURN, SYSCALL, TX_ABORT, VM_ENTRY};
        const NAMES: [(u32, &str); 12] = [
            (flag::TRACE_BEGIN, "tr strt"),
            (flag::TRACE_END, "tr end"),
            (TX_ABORT, "tx abrt"),
            (VM_ENTRY, "vmentry"),
            (ASYNC, "hw int"),
            (CALL | INTERRUPT, "int"),
            (RETURN | INTERRUPT, "iret"),
            (CALL | SYSCALL, "syscall"),
            (RETURN | SYSCALL, "sysret"),
            (CALL, "call"),
            (RETURN, "return"),
            (CONDITIONAL, "jcc"),
        ];
        let named = NAMES.iter().find(|(bits, _)| self.flags & bits == *bits);
        named.map(|&(_, name)| name).or((self.flags & flag::BRANCH != 0).then_some("jmp"))
    }
}

/// Why a stretch of a trace is missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NoCode,
    Overflow,
    Lost,
    Loop,
    /// An error of libipt.
    Decoder(i32),
    /// The start of a buffer's data, or of a snapshot. It is not reported.
    Gap,
}

/// A stretch of a trace that could not be decoded. The record's `sample_id` says whose it was.
#[derive(Clone, Copy, Debug)]
pub struct TraceError<'a> {
    pub ip: Option<u64>,
    /// Whether `e` and its flags take it in.
    pub asked_for: bool,
    /// `missing_binary`, `overflow`, `lost` or `bad_trace`.
    pub reason: &'a str,
    /// It may hold a traced program's path: escape it.
    pub message: &'a str,
}

impl<'a> TraceError<'a> {
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let mut payload = own_payload(record, ERROR_KIND)?;
        let ip = Some(payload.u64()?).filter(|&ip| ip != 0);
        let asked_for = payload.array()? != [0];
        let (reason, message) = str::from_utf8(until_nul(payload.rest())).ok()?.split_once(' ')?;
        Some(Self { ip, asked_for, reason, message })
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let message = &self.message[..self.message.floor_char_boundary(8192)];
        let (ip, asked_for) = (self.ip.unwrap_or(0).to_le_bytes(), [self.asked_for.into()]);
        [&ip[..], &asked_for, self.reason.as_bytes(), b" ", message.as_bytes()].concat()
    }
}

/// A call that has ended. The record's `sample_id` says whose it was.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallReturn<'a> {
    /// From 1, in the order of the calls.
    pub id: u64,
    /// 0 for the outermost call that is known.
    pub parent_id: u64,
    /// Both are 0 in a trace without timestamps.
    pub call_time: u64,
    pub return_time: u64,
    /// The branches that made the call and ended it, numbered from 1; 0 if there was none.
    pub call_ref: u64,
    pub return_ref: u64,
    pub branch_count: u64,
    pub insn_count: u64,
    /// Bits of [`call_flag`].
    pub flags: u32,
    /// Where each function on the stack was entered, outermost first and this one last.
    pub path: Words<'a>,
}

impl<'a> CallReturn<'a> {
    pub fn of(record: &Record<'a>) -> Option<Self> {
        let mut payload = own_payload(record, CALL_KIND)?;
        let mut word = || payload.u64();
        Some(Self {
            id: word()?,
            parent_id: word()?,
            call_time: word()?,
            return_time: word()?,
            call_ref: word()?,
            return_ref: word()?,
            branch_count: word()?,
            insn_count: word()?,
            flags: word()? as u32,
            path: payload.words(payload.rest().len() as u64 / 8)?,
        })
    }

    /// Appends the payload, with `path` in place of its own.
    pub(crate) fn write(&self, path: impl Iterator<Item = u64>, out: &mut Vec<u8>) {
        let Self { id, parent_id, call_time, return_time, call_ref, return_ref, .. } = *self;
        let counts = [self.branch_count, self.insn_count, self.flags.into()];
        let words = [id, parent_id, call_time, return_time, call_ref, return_ref];
        out.extend(words.into_iter().chain(counts).chain(path).flat_map(u64::to_le_bytes));
    }
}

fn own_payload<'a>(record: &Record<'a>, kind: u32) -> Option<Cursor<'a>> {
    (record.kind() == kind && Synthesized::is_event(record.event()))
        .then(|| Cursor::new(record.payload()))
}
