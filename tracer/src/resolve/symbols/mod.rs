//! Names for addresses. A name comes only from a file that is known to be the traced one.

mod binaries;
mod binary;
mod chain;
mod code;
mod jit;
mod kallsyms;
mod kernel;
mod locate;
pub mod running;
mod unwind;
mod warnings;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use binaries::Binaries;
use binary::Binary;
pub use chain::CallSite;
use code::Lines;
use jit::Jit;
use kernel::Kernel;
use locate::{Locator, Problem};
use unwind::{Unwinder, UnwoundFrame};
use warnings::Tally;

use crate::binary::Symbol;
use crate::model::record::{Body, Header, Mapping, kind, misc};
use crate::model::tracepoint::KernelSymbols;
use crate::stream::Item;
use crate::stream::machine::{Machine, Space};

/// How often a live run lets go of what exited processes needed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// Where to look for symbols besides the usual places. Set its fields on the default one.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SymbolOptions {
    /// The kernel image to take kernel symbols from.
    pub vmlinux: Option<PathBuf>,
    /// The copy of /proc/kallsyms to take them from.
    pub kallsyms: Option<PathBuf>,
    /// The directory to look for binaries under, instead of /.
    pub symfs: Option<PathBuf>,
}

/// The address spaces of a task at one moment.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub pid: Option<u32>,
    pub user: Option<&'a Space>,
    pub kernel: &'a Space,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn of(machine: &'a Machine, pid: Option<u32>) -> Self {
        let user = pid.and_then(|pid| machine.maps.process(pid)).map(|space| &**space);
        Self { pid, user, kernel: machine.maps.kernel() }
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
    lines: Lines,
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
        Ok(Self {
            binaries: Binaries::new(Locator::new(options, header)),
            kernel: Kernel::new(options)?,
            jit: Jit::new(),
            unwinder: None,
            unwound: Vec::new(),
            lines: Lines::default(),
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
                }
            }
            Body::Fork(task) if task.pid != task.ppid => self.jit.forget(task.pid),
            Body::Comm(comm) if comm.exec => self.jit.forget(comm.pid),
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

    /// `mode` is the sample's. With 0, for a data address or a branch's target, the address decides
    /// between kernel and user, and it does not count towards the [`warnings`](Self::warnings).
    #[inline]
    pub fn resolve<'a>(&'a mut self, scope: Scope<'a>, mode: u16, ip: u64) -> Frame<'a> {
        let (found_mode, map) = scope.locate(mode, ip);
        self.frame(scope.pid, found_mode, map, (ip, false), u64::from(mode != 0))
    }

    #[inline]
    fn frame<'a>(
        &'a mut self,
        pid: Option<u32>,
        mode: u16,
        map: Option<&'a Mapping>,
        (ip, returned): UnwoundFrame,
        weight: u64,
    ) -> Frame<'a> {
        let mut frame = Frame { ip, mode, map, dso: map.map(|map| &*map.path), ..Frame::default() };
        // A call that never returns may be the last instruction of its function.
        let back = u64::from(returned);
        let inside = ip.wrapping_sub(back);
        let tally = &mut self.tally;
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
                let found = pid.and_then(|pid| self.jit.find(pid, inside, &self.binaries.locator));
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
                        Some(next.flatten().unwrap_or(symbol).moved(inside.wrapping_sub(address)))
                    });
                    frame.is_lasting = frame.symbol.is_some();
                } else {
                    let replaced = matches!(found, Some(Err(Problem::Replaced)));
                    frame.build_id = locator.recorded_id(map).filter(|_| !replaced);
                    // Some runtimes map their code from a file that is no binary.
                    let pid = pid.filter(|_| map.path.starts_with(b"/memfd:"));
                    if let Some((symbol, dso)) =
                        pid.and_then(|pid| self.jit.find(pid, inside, locator))
                    {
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
        self.lines = Lines::default();
    }

    /// What to tell the user at the end, a line each.
    pub fn warnings(&mut self) -> Vec<String> {
        self.tally.warnings(self.kernel.problem.as_deref(), self.binaries.iter())
    }
}

impl KernelSymbols for Symbolizer {
    fn find(&mut self, address: u64) -> Option<(&str, u64)> {
        let locator = &self.binaries.locator;
        self.kernel.prepare(address, locator);
        let (symbol, _) = self.kernel.find(address, self.kernel.maps.find(address), locator)?;
        Some((symbol.name, symbol.offset))
    }
}

const _: fn(Symbolizer) -> Box<dyn Send> = |symbolizer| Box::new(symbolizer);
