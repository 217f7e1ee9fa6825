//! Numbers each distinct place in the code, and names it later.
//!
//! Reading symbols and DWARF can take seconds, in which a trace would lose samples. So live, a place's
//! files are only kept open, until its process or the trace has ended. That also gives names to the code
//! of runtimes that list it as they exit.

use std::hash::BuildHasher;
use std::time::Instant;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::binary::Binary;
use super::stored::offset_in;
use super::{CallSite, SWEEP_INTERVAL, Scope, Symbolizer, jit, kernel, running};
use crate::model::record::{Mapping, misc};
use crate::resolve::memo::Memo;

/// Past this many, places are forgotten, and get new numbers if they come again.
const MAX_KNOWN: usize = 1 << 20;

/// A place, with all that it takes to name it.
#[derive(Clone)]
pub struct Spot {
    pub number: u32,
    pub pid: Option<u32>,
    pub map: Option<Mapping>,
    pub site: CallSite,
    /// That of its first sample.
    pub time: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Identity {
    Nowhere,
    Kernel(u64, u64),
    /// A binary's serial number, and an offset.
    File(u64, u64, bool),
    Generated(Option<u32>, u64),
}

type Visit<'a> = &'a mut dyn FnMut(&mut Symbolizer, &Spot);

#[derive(Default)]
pub struct Later {
    /// By address. It is `None` for generated code, whose names change.
    recent: Memo<Option<u32>, (u64, u64), 12>,
    /// With a hash of the name that generated code had.
    known: FxHashMap<Identity, (u32, u64)>,
    waiting: Vec<Spot>,
    count: u32,
    /// A map of each binary that is kept open.
    pinned: Vec<Mapping>,
    checked: Option<Instant>,
}

fn is_generated(spot: &Spot) -> bool {
    spot.site.mode != misc::KERNEL
        && spot
            .map
            .as_ref()
            .is_some_and(|map| jit::is_anonymous(map) || map.path.starts_with(b"/memfd:"))
}

impl Later {
    /// A number that no place gets.
    pub fn reserve(&mut self) -> u32 {
        self.count += 1;
        self.count - 1
    }

    /// For another stream.
    pub fn reset(&mut self) {
        *self = Self { count: self.count, ..Self::default() };
    }

    /// Gives the place's number. Each new one is shown to a `visit` once, now or later.
    #[inline]
    pub fn note(
        &mut self,
        symbolizer: &mut Symbolizer,
        scope: Scope<'_>,
        site: CallSite,
        epochs: (u64, u64),
        visit: Visit<'_>,
    ) -> u32 {
        let epochs = site.epochs(scope.pid, epochs);
        if let (&mut Some(number), false) = self.recent.slot(site.ip, epochs) {
            return number;
        }
        let (mode, map) = scope.locate(site.mode, site.ip.wrapping_sub(site.returned.into()));
        let spot = Spot {
            number: self.count,
            pid: scope.pid,
            map: map.cloned(),
            site: CallSite { mode, ..site },
            time: scope.time,
        };
        let (lasts, number) = (!is_generated(&spot), self.add(symbolizer, spot, visit));
        *self.recent.slot(site.ip, epochs).0 = lasts.then_some(number);
        number
    }

    fn add(&mut self, symbolizer: &mut Symbolizer, spot: Spot, visit: Visit<'_>) -> u32 {
        let (CallSite { mode, ip, returned }, mut name) = (spot.site, 0);
        let mut waits = symbolizer.binaries.locator.header.live;
        let identity = match &spot.map {
            _ if mode == misc::KERNEL => {
                let program =
                    symbolizer.kernel.programs.find(ip).map(|it| FxBuildHasher.hash_one(it.name));
                let is_core =
                    spot.map.as_ref().is_some_and(|map| map.path.starts_with(kernel::NAME));
                let Symbolizer { kernel, binaries, stored, .. } = symbolizer;
                // The rest of a recording need not wait for the kernel's symbols.
                waits = program.is_none()
                    && (waits
                        || is_core && !stored.is_present && kernel.read_ahead(&binaries.locator));
                Identity::Kernel(ip, program.unwrap_or(0))
            }
            None => Identity::Nowhere,
            Some(_) if is_generated(&spot) => {
                let generation = symbolizer.jit.generation;
                let symbol = symbolizer.spot(&spot, 0).symbol;
                waits &= symbol.is_none();
                name = FxBuildHasher.hash_one((generation, symbol.map(|it| (it.name, it.start))));
                Identity::Generated(spot.pid, ip)
            }
            Some(map) => {
                let may_pin = waits && self.pinned.len() < symbolizer.binaries.max_pinned();
                let is_ready = |binary: &Binary| !may_pin || binary.pinned.is_some();
                let (binary, _) =
                    symbolizer.binaries.get(map, spot.pid, is_ready, |binary, locator| {
                        binary.pin(locator);
                        self.pinned.push(map.clone());
                    });
                waits &= binary.pinned.is_some();
                Identity::File(binary.serial, offset_in(map, ip), returned)
            }
        };
        if let Some(&(number, _)) = self.known.get(&identity).filter(|it| it.1 == name) {
            return number;
        }
        if self.known.len() >= MAX_KNOWN {
            self.settle(symbolizer, true, visit);
            self.known.clear();
        }
        self.known.insert(identity, (spot.number, name));
        if waits {
            self.waiting.push(spot)
        } else {
            visit(symbolizer, &spot)
        }
        self.reserve()
    }

    /// Every few seconds, names the places of processes that have ended, so that their files close.
    pub fn settle_ended(&mut self, symbolizer: &mut Symbolizer, visit: Visit<'_>) {
        if self.checked.get_or_insert_with(Instant::now).elapsed() >= SWEEP_INTERVAL {
            self.checked = None;
            let mut runs = FxHashMap::default();
            let has_ended = |spot: &Spot| {
                spot.site.mode != misc::KERNEL
                    && !*runs
                        .entry(spot.pid)
                        .or_insert_with(|| spot.pid.and_then(running::process).is_some())
            };
            self.settle_where(symbolizer, has_ended, visit);
        }
    }

    /// Names all that waits; generated code only `with_generated`.
    pub fn settle(&mut self, symbolizer: &mut Symbolizer, with_generated: bool, visit: Visit<'_>) {
        self.settle_where(symbolizer, |spot| with_generated || !is_generated(spot), visit);
    }

    fn settle_where(
        &mut self,
        symbolizer: &mut Symbolizer,
        mut is_due: impl FnMut(&Spot) -> bool,
        visit: Visit<'_>,
    ) {
        symbolizer.jit.refresh();
        self.waiting.extract_if(.., |spot| is_due(spot)).for_each(|spot| visit(symbolizer, &spot));
        let mut serial =
            |map: &Mapping| symbolizer.binaries.get(map, None, |_| true, |_, _| {}).0.serial;
        let in_files = self
            .waiting
            .iter()
            .filter(|spot| spot.site.mode != misc::KERNEL && !is_generated(spot));
        let needed: rustc_hash::FxHashSet<u64> =
            in_files.filter_map(|spot| spot.map.as_ref()).map(&mut serial).collect();
        self.pinned.retain(|map| {
            let (binary, _) = symbolizer.binaries.get(map, None, |_| true, |_, _| {});
            let is_needed = needed.contains(&binary.serial);
            binary.pinned.take_if(|_| !is_needed);
            symbolizer.sources.close(
                Some(binary.serial).filter(|_| {
                    !is_needed && binary.wanted.pid.and_then(running::process).is_none()
                }),
            );
            is_needed
        });
    }
}
