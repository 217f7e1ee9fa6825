//! The files, lines and inlined functions of addresses.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::binary::Binary;
use super::later::Spot;
use super::{CallSite, Frame, Scope, Symbolizer, jit};
use crate::binary::debug_file::Rooted;
use crate::binary::dwarf::Dwarf;
use crate::binary::elf::Elf;
use crate::binary::go::GoTable;
use crate::binary::source::SourceFrame;
use crate::binary::{SourceLine, Symbol};
use crate::model::record::{Mapping, misc};

/// Stands for the kernel among the binaries' serial numbers, which start at 1.
const KERNEL_SERIAL: u64 = 0;
/// How many files are kept open, and how many answers are kept.
const MAX_FILES: usize = 32;
const MAX_ANSWERS: usize = 1 << 16;

enum Describer {
    Dwarf(Box<Dwarf>),
    Go(Box<(GoTable, Elf)>),
}

#[derive(Default)]
pub(super) struct Sources {
    /// By serial number. The most recent comes last.
    files: Vec<(u64, Describer)>,
    /// Those of the binaries that have nothing.
    bare: rustc_hash::FxHashSet<u64>,
    answers: FxHashMap<(u64, u64), Arc<[SourceFrame]>>,
}

impl Sources {
    fn has(&self, serial: u64) -> bool {
        self.bare.contains(&serial) || self.files.iter().any(|it| it.0 == serial)
    }

    pub fn close(&mut self, serial: Option<u64>) {
        self.files.retain(|it| Some(it.0) != serial);
    }

    fn find(
        &mut self,
        serial: u64,
        address: u64,
        open: impl FnOnce() -> Option<Describer>,
    ) -> Arc<[SourceFrame]> {
        if self.answers.len().max(self.bare.len()) >= MAX_ANSWERS {
            (self.answers, self.bare) = Default::default();
        }
        let ask = || {
            let known =
                self.files.iter().position(|it| it.0 == serial).map(|at| self.files.remove(at).1);
            let Some(describer) = known.or_else(|| (!self.bare.contains(&serial)).then(open)?)
            else {
                self.bare.insert(serial);
                return Arc::default();
            };
            let frames = match &describer {
                Describer::Dwarf(dwarf) => dwarf.frames(address),
                Describer::Go(go) => go.0.frames(&go.1, address),
            };
            self.files.drain(..self.files.len().saturating_sub(MAX_FILES - 1));
            self.files.push((serial, describer));
            frames.into()
        };
        Arc::clone(self.answers.entry((serial, address)).or_insert_with(ask))
    }
}

fn dwarf(file: &Elf, place: &Rooted) -> Option<Describer> {
    Some(Describer::Dwarf(Dwarf::open(file, place).ok()??.into()))
}

impl Symbolizer {
    /// The site's mode must be known.
    pub(super) fn sources(
        &mut self,
        pid: Option<u32>,
        map: Option<&Mapping>,
        site: CallSite,
    ) -> Arc<[SourceFrame]> {
        let (is_kernel, ip) =
            (site.mode == misc::KERNEL, site.ip.wrapping_sub(site.returned.into()));
        if let Some(stored) = self
            .stored
            .find(is_kernel, map, site.ip, site.returned)
            .filter(|it| !it.frames.is_empty())
        {
            return Arc::clone(&stored.frames);
        }
        let Self { kernel, binaries, sources, .. } = self;
        let mut find = || {
            if is_kernel {
                let (image, slide) = kernel.image(&binaries.locator)?;
                return Some(sources.find(KERNEL_SERIAL, ip.wrapping_sub(slide), || {
                    dwarf(image, &Rooted::new("/".as_ref()))
                }));
            }
            let map = map.filter(|map| !jit::is_anonymous(map))?;
            let is_ready = |binary: &Binary| sources.has(binary.serial);
            let (binary, locator) =
                binaries.get(map, pid, is_ready, |it, locator| _ = it.open(locator));
            let open = || {
                let (file, place) = (binary.file.as_ref()?, locator.beside(&binary.wanted));
                let of_go = || {
                    Some(Describer::Go(
                        (GoTable::of(file)?, Elf::new(file.image.try_clone()?)?).into(),
                    ))
                };
                dwarf(file, &place)
                    .or_else(|| dwarf(&binary.debug_file(locator)?, &place))
                    .or_else(of_go)
            };
            Some(sources.find(binary.serial, binary.layout()?.address(map, ip)?, open))
        };
        find().unwrap_or_default()
    }

    pub fn source_line(&mut self, scope: Scope<'_>, mode: u16, ip: u64) -> Option<SourceLine> {
        let (mode, map) = scope.locate(mode, ip);
        let frames = self.sources(scope.pid, map, CallSite { mode, ip, returned: false });
        let innermost = frames.first().filter(|it| it.line > 0)?;
        Some(SourceLine { file: innermost.file.as_deref()?.into(), line: innermost.line })
    }

    /// Shows a site's frames to `visit`: as the options say, with lines, and the inlined ones first.
    #[inline]
    pub fn expand(&mut self, scope: Scope<'_>, site: CallSite, visit: impl FnMut(&Frame<'_>)) {
        let (mode, map) = scope.locate(site.mode, site.ip.wrapping_sub(site.returned.into()));
        self.expand_at((scope.pid, scope.time), map, CallSite { mode, ..site }, visit);
    }

    pub fn expand_spot(&mut self, spot: &Spot, visit: impl FnMut(&Frame<'_>)) {
        self.expand_at((spot.pid, spot.time), spot.map.as_ref(), spot.site, visit);
    }

    #[inline]
    fn expand_at(
        &mut self,
        task: (Option<u32>, u64),
        map: Option<&Mapping>,
        site: CallSite,
        mut visit: impl FnMut(&Frame<'_>),
    ) {
        let (inline, lines) = (self.inline, self.lines);
        let sources = (inline || lines).then(|| self.sources(task.0, map, site));
        let frame = self.frame(task, site.mode, map, (site.ip, site.returned), 1);
        let Some(sources) = sources.as_deref().filter(|it| !it.is_empty()) else {
            return visit(&frame);
        };
        let shown = if inline { sources } else { &sources[..1] };
        for (at, source) in shown.iter().enumerate() {
            let mut own = Frame { is_inlined: at + 1 < shown.len(), ..frame };
            own.source = source.file.as_deref().filter(|_| lines).map(|file| (file, source.line));
            if own.is_inlined {
                let like = frame.symbol.unwrap_or(Symbol {
                    name: "",
                    start: frame.ip,
                    end: frame.ip,
                    offset: 0,
                    binding: 0,
                });
                own.symbol = source.function.as_deref().map(|name| Symbol { name, ..like });
            }
            visit(&own);
        }
    }
}
