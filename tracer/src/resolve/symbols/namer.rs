//! Gathers what a recording must hold in order to stand alone: names, and the unwinding of stacks.

use rustc_hash::FxHashMap;

use super::later::{Later, Spot};
use super::stored::{BinaryNames, Chunk, GeneratedName, SiteNames, inode_of, offset_in};
use super::{CallSite, Scope, Symbolizer, unwound};
use crate::model::record::{Sample, misc};
use crate::model::tracepoint::Value;

/// A chunk is ended at this many sites.
const CHUNK_SITES: usize = 1 << 18;

#[derive(Default)]
pub struct Namer {
    later: Later,
    names: Names,
    /// The last sample, with its unwinding.
    sample: Vec<u8>,
}

#[derive(Default)]
struct Names {
    chunk: Chunk,
    texts: FxHashMap<String, u32>,
    /// The place of each binary in the chunk, by its path, its build id and its inode.
    binaries: FxHashMap<(Vec<u8>, Vec<u8>, u64), usize>,
    sites: usize,
    /// The chunks that have ended.
    bytes: Vec<u8>,
}

impl Names {
    fn text(&mut self, text: Option<&str>) -> u32 {
        let Some(text) = text else { return 0 };
        if let Some(&known) = self.texts.get(text) {
            return known;
        }
        self.chunk.texts.push(text.into());
        *self.texts.entry(text.into()).or_insert(self.chunk.texts.len() as u32)
    }

    fn add(&mut self, symbolizer: &mut Symbolizer, spot: &Spot) {
        let (CallSite { mode, ip, returned }, map) = (spot.site, spot.map.as_ref());
        let sources = symbolizer.sources(spot.pid, map, spot.site);
        symbolizer.is_plain = true;
        let plain = self.text(symbolizer.spot(spot, 0).symbol.map(|it| it.name));
        symbolizer.is_plain = false;
        let frame = symbolizer.spot(spot, 0);
        let (name, path) =
            (self.text(frame.symbol.map(|it| it.name)), frame.dso.unwrap_or_default());
        let (start, size, binding) = frame
            .symbol
            .map_or((ip, 0, 0), |it| (it.start, it.end.wrapping_sub(it.start), it.binding));
        let is_kernel = mode == misc::KERNEL;
        if name == 0 && sources.is_empty() {
            return;
        }
        match (spot.pid, map.filter(|_| !is_kernel)) {
            (Some(pid), Some(_)) if frame.is_64_bit.is_none() => {
                let source = self.text(Some(&String::from_utf8_lossy(path)));
                self.chunk.generated.push(GeneratedName {
                    pid,
                    time: spot.time,
                    start,
                    size,
                    name,
                    source,
                });
            }
            (_, map) => {
                let (build_id, inode) =
                    (frame.build_id.unwrap_or_default().to_vec(), map.map_or(0, inode_of));
                let at = *self
                    .binaries
                    .entry((path.into(), build_id.clone(), inode))
                    .or_insert_with(|| {
                        let is_64_bit = frame.is_64_bit == Some(true);
                        self.chunk.binaries.push(BinaryNames {
                            path: path.into(),
                            build_id,
                            inode,
                            is_kernel,
                            is_64_bit,
                            sites: Vec::new(),
                        });
                        self.chunk.binaries.len() - 1
                    });
                let symbol =
                    vec![name.into(), plain.into(), ip.wrapping_sub(start), size, binding.into()];
                let frames = sources.iter().flat_map(|it| {
                    [self.text(it.function.as_deref()), self.text(it.file.as_deref()), it.line]
                });
                let site = SiteNames {
                    offset: map.map_or(ip, |map| offset_in(map, ip)),
                    returned,
                    symbol,
                    frames: frames.collect(),
                };
                self.chunk.binaries[at].sites.push(site);
            }
        }
        self.sites += 1;
        if self.sites == CHUNK_SITES {
            self.end_chunk();
        }
    }

    fn end_chunk(&mut self) {
        let Self { mut chunk, sites, mut bytes, .. } = std::mem::take(self);
        chunk.binaries.iter_mut().for_each(|binary| binary.sites.sort_by_key(|site| site.offset));
        // Packing in memory cannot fail.
        bytes.extend((sites > 0).then(|| chunk.to_bytes().ok()).flatten().unwrap_or_default());
        self.bytes = bytes;
    }
}

impl Namer {
    /// Takes note of a sample's addresses. Gives the sample anew if its stack has been unwound.
    #[inline]
    pub fn sample(
        &mut self,
        sample: Sample<'_>,
        (symbolizer, scope): (&mut Symbolizer, Scope<'_>),
        epochs: (u64, u64),
    ) -> Option<&[u8]> {
        let Self { later, names, .. } = self;
        let mut note = |symbolizer: &mut Symbolizer, site| {
            later.note(symbolizer, scope, site, epochs, &mut |symbolizer, spot| {
                names.add(symbolizer, spot)
            });
        };
        if let Some(ip) = sample.ip() {
            note(symbolizer, CallSite { mode: sample.mode(), ip, returned: false });
        }
        if sample.event().format.as_ref().is_some_and(|format| format.shows_kernel_symbols()) {
            let is_code = |ip: u64| scope.kernel.find(ip).is_some() || ip >> 32 == 0xffff_ffff;
            for (_, value) in sample.fields() {
                if let Some(Value::Pointer(ip)) = value
                    && is_code(ip)
                {
                    note(symbolizer, CallSite { mode: misc::KERNEL, ip, returned: false });
                }
            }
        }
        symbolizer.walk(scope, &sample, note);
        let (frames, cut) = symbolizer.last_unwinding()?;
        unwound::store(&sample, frames, cut, &mut self.sample).map(|()| &self.sample[..])
    }

    /// Names what can wait no longer.
    pub fn pause(&mut self, symbolizer: &mut Symbolizer) {
        self.later
            .settle_ended(symbolizer, &mut |symbolizer, spot| self.names.add(symbolizer, spot));
    }

    /// The chunks for all samples since the last call. Unless `is_last`, generated code may yet get names.
    pub fn take(&mut self, symbolizer: &mut Symbolizer, is_last: bool) -> Vec<u8> {
        self.later
            .settle(symbolizer, is_last, &mut |symbolizer, spot| self.names.add(symbolizer, spot));
        self.names.end_chunk();
        std::mem::take(&mut self.names.bytes)
    }
}
