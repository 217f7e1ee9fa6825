//! What a filter is told about a sample. As in perf, names stay valid until the filter is stopped,
//! and all else until its call returns.

use std::ffi::c_char;
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use rustc_hash::FxHashMap;

use super::abi::{self, Location};
use crate::model::itrace::Synthesized;
use crate::model::record::attr::{self, flag, sample, software::PAGE_FAULTS};
use crate::model::record::{Attr, Sample, UNKNOWN, misc};
use crate::resolve::symbols::{Scope, Symbolizer};
use crate::stream::Item;

/// `data_src` with "not available" for its operation, level, snoop, lock and TLB.
const NO_DATA_SOURCE: u64 = 0x0508_0021;

/// Texts with a NUL after them, each at one address for good.
#[derive(Default)]
struct CStrings(FxHashMap<Vec<u8>, Vec<u8>>);

impl CStrings {
    fn get(&mut self, name: &[u8]) -> *const c_char {
        match self.0.get(name) {
            Some(kept) => kept.as_ptr().cast(),
            None => self.0.entry(name.into()).or_insert([name, &[0]].concat()).as_ptr().cast(),
        }
    }
}

pub(super) struct Answers {
    pub symbolizer: Symbolizer,
    names: CStrings,
    /// Copies, which unlike the record are aligned.
    callchain: Vec<u64>,
    branches: Vec<[u64; 3]>,
    /// With room for the larger struct of a later kernel.
    attr: [u64; 32],
    ip: Location,
    addr: Location,
    instruction: Vec<u8>,
}

impl Answers {
    pub(super) fn new(symbolizer: Symbolizer) -> Self {
        let (names, callchain, branches, attr, ip, addr, instruction) = Default::default();
        Self { symbolizer, names, callchain, branches, attr, ip, addr, instruction }
    }

    /// What the event does not sample has the value that perf gives it.
    pub(super) fn sample(&mut self, item: &Item<'_>, sample: &Sample<'_>) -> abi::Sample {
        let (event, id, mut rest) = (sample.event(), sample.sample_id(), sample.rest());
        let decoded = Synthesized::of(sample);
        rest.raw.take_if(|_| decoded.is_some());
        let guest = id.id.and_then(|id| item.header.guests.get(&id));
        let (machine_pid, vcpu) = guest.copied().unwrap_or((0, UNKNOWN));
        self.callchain.clear();
        self.callchain.extend(rest.callchain.iter().flat_map(|chain| chain.iter()));
        self.branches.clear();
        self.branches.extend(rest.branches.iter().flat_map(|branches| branches.iter()));
        let [instruction_latency, pipeline_cycles] = rest.latencies.unwrap_or_default();
        abi::Sample {
            size: size_of::<abi::Sample>() as u32,
            instruction_latency,
            pipeline_cycles,
            ip: sample.ip().unwrap_or(0),
            pid: id.pid.unwrap_or(UNKNOWN) as i32,
            tid: id.tid.unwrap_or(UNKNOWN) as i32,
            time: id.time.unwrap_or(u64::MAX),
            addr: sample.addr().unwrap_or(0),
            id: id.id.unwrap_or(u64::MAX),
            stream_id: id.stream_id.unwrap_or(u64::MAX),
            period: sample.period().unwrap_or(event.attr.sample_period),
            weight: rest.weight.unwrap_or(0),
            transaction: rest.transaction.unwrap_or(0),
            cpu: id.cpu.unwrap_or(UNKNOWN) as i32,
            data_src: rest.data_src.unwrap_or(NO_DATA_SOURCE),
            phys_addr: rest.phys_addr.unwrap_or(0),
            data_page_size: rest.data_page_size.unwrap_or(0),
            code_page_size: rest.code_page_size.unwrap_or(0),
            cgroup: rest.cgroup.unwrap_or(0),
            mode: sample.mode() as u8,
            addr_has_symbol: addr_has_symbol(&event.attr).into(),
            misc: item.record.misc(),
            raw_size: rest.raw.map_or(0, |raw| raw.len() as u32),
            raw: rest.raw.map_or(ptr::null(), <[u8]>::as_ptr),
            branch_count: self.branches.len() as u64,
            branches: rest.branches.map_or(ptr::null(), |_| self.branches.as_ptr()),
            callchain_length: self.callchain.len() as u64,
            callchain: rest.callchain.map_or(ptr::null(), |_| self.callchain.as_ptr()),
            event: self.names.get(event.name.as_bytes()),
            flags: decoded.map_or(0, |decoded| decoded.flags),
            instructions: decoded.map_or(0, |decoded| decoded.insn_count),
            cycles: 0,
            machine_pid: machine_pid as i32,
            vcpu: vcpu as i32,
        }
    }

    pub(super) fn locate(&mut self, item: &Item<'_>, mode: u16, address: u64) -> Location {
        let frame = self.symbolizer.resolve(scope(item), mode, address);
        let in_kernel = address >> 63 != 0 || item.machine.maps.kernel().find(address).is_some();
        let in_file = frame.map.filter(|_| !in_kernel);
        let shift = in_file.map_or(0, |map| map.pgoff.wrapping_sub(map.start));
        let mut location = Location {
            size: size_of::<Location>() as u32,
            address: address.wrapping_add(shift),
            dso: frame.dso.map_or(ptr::null(), |dso| self.names.get(dso)),
            is_64_bit: frame.is_64_bit.unwrap_or(address >> 32 != 0).into(),
            in_kernel: in_kernel.into(),
            build_id_size: frame.build_id.map_or(0, |id| id.len() as u32),
            build_id: frame.build_id.map_or(ptr::null(), |id| self.names.get(id).cast()),
            ..Default::default()
        };
        if let Some(symbol) = frame.symbol {
            location.symbol = self.names.get(symbol.name.as_bytes());
            location.symbol_offset = symbol.offset as u32;
            location.symbol_start = symbol.start.wrapping_add(shift);
            location.symbol_end = symbol.end.wrapping_add(shift);
            location.binding = symbol.binding;
        }
        location
    }

    pub(super) fn ip(&mut self, item: &Item<'_>) -> Option<*const Location> {
        let sample = item.record.sample()?;
        self.ip = self.locate(item, sample.mode(), sample.ip().unwrap_or(0));
        self.ip.filtered = (!item.selected).into();
        let tid = sample.tid().unwrap_or(UNKNOWN);
        self.ip.comm = match item.machine.tasks.comm(tid) {
            Some(comm) => self.names.get(comm.bytes()),
            None => self.names.get(format!(":{}", tid as i32).as_bytes()),
        };
        Some(&raw const self.ip)
    }

    pub(super) fn addr(&mut self, item: &Item<'_>) -> Option<*const Location> {
        let sample = item.record.sample().filter(|sample| addr_has_symbol(&sample.event().attr))?;
        self.addr = self.locate(item, any_mode(&sample), sample.addr()?);
        Some(&raw const self.addr)
    }

    pub(super) fn instruction(&mut self, item: &Item<'_>) -> Option<&[u8]> {
        let sample = item.record.sample()?;
        self.instruction = match Synthesized::of(&sample).filter(|decoded| !decoded.insn.is_empty())
        {
            Some(decoded) => decoded.insn.into(),
            None => self.symbolizer.instruction(scope(item), sample.mode(), sample.ip()?)?,
        };
        Some(&self.instruction)
    }

    pub(super) fn source_line(&mut self, item: &Item<'_>) -> Option<(*const c_char, u32)> {
        let sample = item.record.sample()?;
        let found = self.symbolizer.source_line(scope(item), sample.mode(), sample.ip()?)?;
        Some((self.names.get(found.file.as_os_str().as_bytes()), found.line))
    }

    pub(super) fn attr(&mut self, item: &Item<'_>) -> *const u64 {
        let bytes = item.record.event().attr.to_bytes(Attr::MAX_SIZE);
        for (word, bytes) in self.attr.iter_mut().zip(bytes.as_chunks().0) {
            *word = u64::from_le_bytes(*bytes);
        }
        self.attr.as_ptr()
    }

    pub(super) fn code(&mut self, item: &Item<'_>, address: u64, out: &mut [u8]) -> Option<usize> {
        self.symbolizer.code(scope(item), any_mode(&item.record.sample()?), address, out)
    }
}

fn scope<'a>(item: &Item<'a>) -> Scope<'a> {
    Scope::of(item.machine, item.record.sample_id().pid)
}

/// The mode for an address that may be the user's or the kernel's, whichever the sample is in.
pub(super) fn any_mode(sample: &Sample<'_>) -> u16 {
    if matches!(sample.mode(), misc::KERNEL | misc::USER) { 0 } else { sample.mode() }
}

/// True for page faults, and for a trace of every branch.
fn addr_has_symbol(attr: &Attr) -> bool {
    const BRANCHES: u64 = 4;
    let every_branch = (attr.kind, attr.config, attr.sample_period)
        == (attr::kind::HARDWARE, BRANCHES, 1)
        && !attr.has(flag::FREQ);
    attr.samples(sample::ADDR)
        && (every_branch || PAGE_FAULTS.iter().any(|&config| attr.is_software(config)))
}
