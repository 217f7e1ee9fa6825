//! Names for addresses. A name comes only from a file that is known to be the traced one.

mod binaries;
mod binary;
mod chain;
mod code;
mod jit;
mod jitdump;
mod kallsyms;
mod kernel;
mod later;
mod locate;
mod modules;
mod namer;
pub mod running;
mod sources;
mod stored;
mod timeline;
mod unwind;
mod unwound;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use binaries::Binaries;
use binary::Binary;
use chain::Cut;
pub use chain::{CUT_MARK, CallSite};
use jit::Jit;
use kernel::Kernel;
pub use later::{Later, Spot};
use locate::{Locator, Problem};
pub use namer::Namer;
use sources::Sources;
use stored::Stored;
use unwind::{Unwinder, UnwoundFrame};
use warnings::Tally;

use crate::binary::Symbol;
use crate::model::perfdata::{feature, tool};
use crate::model::record::{Body, Header, Mapping, kind, misc};
use crate::model::tracepoint::KernelSymbols;
use crate::stream::Item;
use crate::stream::machine::{Machine, Space};

/// How often a live run lets go of what exited processes needed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Where to look for symbols besides the usual places, and what frames have. Set its fields on the default one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SymbolOptions {
    /// The kernel image to take kernel symbols from.
    pub vmlinux: Option<PathBuf>,
    /// The copy of /proc/kallsyms to take them from.
    pub kallsyms: Option<PathBuf>,
    /// The directory to look for binaries under, instead of /.
    pub symfs: Option<PathBuf>,
    /// Inlined functions are frames of their own.
    pub inline: bool,
    /// Frames have their file and line.
    pub lines: bool,
    /// Functions go by their usual names, with no versions, and not as perf shows them.
    pub plain_names: bool,
}

/// The address spaces of a task at one moment.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub pid: Option<u32>,
    pub user: Option<&'a Space>,
    pub kernel: &'a Space,
    /// Generated code has other names at other times.
    pub time: u64,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn of(machine: &'a Machine, pid: Option<u32>) -> Self {
        let user = pid.and_then(|pid| machine.maps.process(pid)).map(|space| &**space);
        Self { pid, user, kernel: machine.maps.kernel(), time: u64::MAX }
    }

    /// The mode of an address, which is worked out if `mode` is 0, and its map.
    #[inline]
    fn locate(&self, mode: u16, ip: u64) -> (u16, Option<&'a Mapping>) {
        let user = || self.user?.find(ip);
        match mode {
            misc::KERNEL => (mode, self.kernel.find(ip)),
            misc::USER => (mode, user()),
            0 => match user() {
                None if ip > i64::MAX as u64 || self.kernel.find(ip).is_some() => {
                    (misc::KERNEL, self.kernel.find(ip))
                }
                map => (misc::USER, map),
            },
            _ => (mode, None),
        }
    }
}

/// An address, with what is known about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Frame<'a> {
    pub ip: u64,
    /// One of the modes of [`misc`].
    pub mode: u16,
    pub symbol: Option<Symbol<'a>>,
    /// A path, or a name such as `[kernel.kallsyms]`.
    pub dso: Option<&'a [u8]>,
    pub map: Option<&'a Mapping>,
    pub build_id: Option<&'a [u8]>,
    /// The class of its binary, where that was found.
    pub is_64_bit: Option<bool>,
    /// Its symbol holds for as long as its map does, unlike one of a module or of generated code.
    pub is_lasting: bool,
    /// It has no frame of its own, but runs in the next. Only its symbol's name is its own.
    pub is_inlined: bool,
    /// Its file, and its line or 0.
    pub source: Option<(&'a str, u32)>,
}

impl<'a> Frame<'a> {
    /// That of its symbol.
    pub fn name(&self) -> Option<&'a [u8]> {
        self.symbol.map(|symbol| symbol.name.as_bytes())
    }

    /// Its function, or else its binary in brackets, as flame graphs have it.
    pub fn label<'b>(&self, room: &'b mut Vec<u8>) -> &'b [u8]
    where
        'a: 'b,
    {
        match (self.name(), self.dso) {
            (Some(name), _) | (None, Some(name @ [b'[', ..])) => name,
            (None, Some(dso)) => {
                let name = dso.rsplit(|&byte| byte == b'/').next().unwrap_or(dso);
                room.clear();
                room.extend(b"[".iter().chain(name).chain(b"]"));
                room
            }
            (None, None) => b"[unknown]",
        }
    }

    /// How far into its symbol it lies.
    pub fn offset(&self) -> Option<u64> {
        self.symbol.map(|symbol| symbol.offset)
    }
}

pub struct Symbolizer {
    binaries: Binaries,
    kernel: Kernel,
    jit: Jit,
    unwinder: Option<Unwinder>,
    unwound: Vec<UnwoundFrame>,
    /// That of the last chain, and whether that was unwound from a stack just now.
    cut: Option<Cut>,
    is_unwound: bool,
    sources: Sources,
    stored: Stored,
    /// The kernel's symbols were given, and so come before the stored ones.
    has_kernel: bool,
    inline: bool,
    lines: bool,
    is_plain: bool,
    tally: Tally,
    swept: Instant,
    watches_binaries: bool,
}

impl Symbolizer {
    /// Reads no binary until it is asked for a name. Fails if an option names what is not there.
    pub fn new(options: &SymbolOptions, header: &Arc<Header>) -> Result<Self> {
        if let Some(root) = &options.symfs {
            ensure!(root.is_dir(), "--symfs {} is not a directory", root.display());
        }
        let mut stored = Stored::default();
        header.other_features.get(&feature::NAMES).into_iter().for_each(|bytes| stored.add(bytes));
        Ok(Self {
            binaries: Binaries::new(Locator::new(options, header)),
            kernel: Kernel::new(options)?,
            jit: Jit::new(),
            unwinder: None,
            unwound: Vec::new(),
            cut: None,
            is_unwound: false,
            sources: Sources::default(),
            stored,
            has_kernel: options.kallsyms.is_some() || options.vmlinux.is_some(),
            inline: options.inline,
            lines: options.lines,
            is_plain: options.plain_names,
            tally: Tally::default(),
            swept: Instant::now(),
            watches_binaries: true,
        })
    }

    /// With false, binaries are not opened as they are mapped: only the kernel's names are wanted.
    pub fn watching_binaries(self, watches_binaries: bool) -> Self {
        Self { watches_binaries, ..self }
    }

    /// Takes note of a record that is not a sample, selected or not.
    pub fn observe(&mut self, item: &Item<'_>) {
        let Item { record, header, machine, .. } = item;
        if !Arc::ptr_eq(header, &self.binaries.locator.header) {
            self.binaries.locator.read_header(header);
        }
        match record.body() {
            Body::Mmap(map) if record.misc() & misc::MODE_MASK == misc::KERNEL => {
                self.kernel.mapped(&map);
                self.kernel.maps = Arc::clone(machine.maps.kernel());
            }
            Body::Mmap(new) if self.watches_binaries && (item.selected || !header.live) => {
                let map = machine.maps.process(new.pid).and_then(|space| space.find(new.start));
                if let Some(map) = map.filter(|map| map.is_executable() && !jit::is_anonymous(map))
                {
                    // A map that was found at the start was made no later than that.
                    let time = header.clock.map(|clock| match record.time() {
                        0 => clock.wall_ns as i64,
                        time => clock.wall_offset().wrapping_add(time as i64),
                    });
                    let time = time.or_else(|| self.binaries.locator.written());
                    self.binaries.mapped(map, new.pid, time);
                    self.jit.mapped(new.pid, map, &self.binaries.locator);
                }
            }
            Body::Fork(task) if task.pid != task.ppid => self.forget(task.pid),
            Body::Comm(comm) if comm.exec => self.forget(comm.pid),
            Body::Other if record.kind() == tool::NAMES => self.stored.add(record.payload()),
            Body::Other if record.kind() == kind::KSYMBOL => {
                _ = self.kernel.program(record.payload())
            }
            _ => {}
        }
        if header.live && self.swept.elapsed() > SWEEP_INTERVAL {
            self.swept = Instant::now();
            self.binaries.sweep();
            self.jit.sweep();
        }
    }

    /// The pid now stands for another program.
    fn forget(&mut self, pid: u32) {
        self.jit.forget(pid);
        self.stored
            .generated
            .entry(pid)
            .and_modify(|timeline| timeline.symbols = Default::default());
    }

    /// Whether frames have more than [`resolve`](Self::resolve) gives.
    pub fn expands(&self) -> bool {
        self.inline || self.lines
    }

    fn spot<'a>(&'a mut self, spot: &'a Spot, weight: u64) -> Frame<'a> {
        let CallSite { mode, ip, returned } = spot.site;
        self.frame((spot.pid, spot.time), mode, spot.map.as_ref(), (ip, returned), weight)
    }

    /// `mode` is the sample's. With 0, for a data address or a branch's target, the address decides
    /// between kernel and user, and it does not count towards the [`warnings`](Self::warnings).
    #[inline]
    pub fn resolve<'a>(&'a mut self, scope: Scope<'a>, mode: u16, ip: u64) -> Frame<'a> {
        let (found_mode, map) = scope.locate(mode, ip);
        self.frame((scope.pid, scope.time), found_mode, map, (ip, false), u64::from(mode != 0))
    }

    #[inline]
    fn frame<'a>(
        &'a mut self,
        (pid, time): (Option<u32>, u64),
        mode: u16,
        map: Option<&'a Mapping>,
        (ip, returned): UnwoundFrame,
        weight: u64,
    ) -> Frame<'a> {
        let mut frame = Frame { ip, mode, map, dso: map.map(|map| &*map.path), ..Frame::default() };
        // A call that never returns may be the last instruction of its function.
        let back = u64::from(returned);
        let inside = ip.wrapping_sub(back);
        let (tally, is_kernel) = (&mut self.tally, mode == misc::KERNEL);
        let logged = pid.filter(|_| self.stored.is_present && !is_kernel);
        logged
            .and_then(|pid| self.stored.generated.get_mut(&pid))
            .into_iter()
            .for_each(|it| it.advance(time));
        let stored = self
            .stored
            .find(is_kernel, map, ip, returned)
            .filter(|_| !(is_kernel && self.has_kernel));
        if let Some((site, symbol)) =
            stored.and_then(|it| Some((it, it.symbol(ip, self.is_plain)?)))
        {
            (frame.symbol, frame.dso, frame.is_lasting) =
                (Some(symbol), Some(&site.owner.path[..]), true);
            frame.build_id = Some(&*site.owner.build_id).filter(|id| !id.is_empty());
            frame.is_64_bit = (!is_kernel).then_some(site.owner.is_64_bit);
            tally.asked += weight;
            return frame;
        }
        let logged = logged.and_then(|pid| self.stored.generated.get(&pid)?.find(inside));
        let unnamed = match map {
            _ if mode == misc::KERNEL => {
                let locator = &self.binaries.locator;
                self.kernel.prepare(inside, locator);
                let found = self.kernel.find(inside, map, locator);
                frame.symbol = found.map(|(symbol, _)| symbol);
                frame.dso = found.map(|(_, dso)| dso).or(frame.dso);
                frame.is_lasting = found.is_some_and(|(_, dso)| dso == kernel::NAME);
                if frame.dso.is_some_and(|dso| dso.starts_with(kernel::NAME)) {
                    (frame.dso, frame.build_id) =
                        (Some(kernel::NAME), self.kernel.build_id.as_deref());
                } else {
                    frame.build_id = map.and_then(|map| locator.recorded_id(map));
                }
                &mut tally.in_kernel
            }
            None => &mut tally.in_no_map,
            Some(map) if jit::is_anonymous(map) => {
                let pid = pid.filter(|_| map.is_executable());
                let advice = pid.and_then(|pid| self.jit.advice_for(pid, &self.binaries.locator));
                let advice = advice.filter(|_| self.stored.generated.is_empty() && weight > 0);
                let found =
                    logged.or_else(|| self.jit.find(pid?, (inside, time), &self.binaries.locator));
                tally.runtimes.extend(advice);
                frame.symbol = found.map(|(symbol, _)| symbol);
                frame.dso = found.map(|(_, dso)| dso).or(frame.dso);
                if pid.is_some() { &mut tally.in_generated_code } else { &mut tally.in_no_map }
            }
            Some(map) => {
                let ready = |binary: &Binary| binary.table.is_some();
                let (binary, locator) = self.binaries.get(map, pid, ready, Binary::read_symbols);
                if binary.unnamed == 0 && binary.layout().is_none() && weight > 0 {
                    tally.examine(binary);
                }
                let Binary { found, table, unnamed, .. } = binary;
                if let (Some(Ok(layout)), Some(table)) = (&*found, &*table) {
                    frame.build_id = layout.build_id.as_deref();
                    frame.is_64_bit = Some(layout.is_64);
                    frame.symbol = layout.address(map, inside).and_then(|address| {
                        let symbol = table.find(address)?;
                        let next = (address + back == symbol.end).then(|| table.run_into(&symbol));
                        let symbol = next.flatten().unwrap_or(symbol);
                        Some(
                            if self.is_plain { table.plain(symbol) } else { symbol }
                                .moved(inside.wrapping_sub(address)),
                        )
                    });
                    frame.is_lasting = frame.symbol.is_some();
                } else {
                    let replaced = matches!(found, Some(Err(Problem::Replaced)));
                    frame.build_id = locator.recorded_id(map).filter(|_| !replaced);
                    // Some runtimes map their code from a file that is no binary.
                    let pid = pid.filter(|_| map.path.starts_with(b"/memfd:"));
                    if let Some((symbol, dso)) = pid.and_then(|pid| {
                        logged.or_else(|| self.jit.find(pid, (inside, time), locator))
                    }) {
                        (frame.symbol, frame.dso) = (Some(symbol), Some(dso));
                    }
                }
                unnamed
            }
        };
        tally.asked += weight;
        if let Some(symbol) = &mut frame.symbol {
            symbol.offset = ip.wrapping_sub(symbol.start);
        } else {
            *unnamed += weight;
            tally.unnamed += weight;
        }
        frame
    }

    /// Lets go of every file and thread. What a later call needs is looked for again.
    pub fn close_files(&mut self) {
        self.binaries.close_files();
        self.kernel.close_image();
        self.sources = Sources::default();
    }

    /// What to tell the user at the end, a line each.
    pub fn warnings(&mut self) -> Vec<String> {
        let mut lines = self.binaries.locator.debuginfod.problems.take();
        lines.extend(
            self.stored.is_damaged.then(|| "the names that the recording holds are damaged".into()),
        );
        lines.extend(self.tally.warnings(self.kernel.problem.as_deref(), self.binaries.iter()));
        lines
    }
}

impl KernelSymbols for Symbolizer {
    fn find(&mut self, address: u64) -> Option<(&str, u64)> {
        if let Some(site) =
            self.stored.find(true, None, address, false).filter(|_| !self.has_kernel)
        {
            return site.symbol(address, false).map(|symbol| (symbol.name, symbol.offset));
        }
        let locator = &self.binaries.locator;
        self.kernel.prepare(address, locator);
        let (symbol, _) = self.kernel.find(address, self.kernel.maps.find(address), locator)?;
        Some((symbol.name, symbol.offset))
    }
}

const _: fn(Symbolizer) -> Box<dyn Send> = |symbolizer| Box::new(symbolizer);
