//! The names that a recording holds for its own samples. docs/recording.md specifies their form.

use std::io::Read;
use std::sync::Arc;

use prost::Message;
use rustc_hash::FxHashMap;

use super::timeline::Timeline;
use crate::binary::Symbol;
use crate::binary::debug_file::same_id;
use crate::binary::source::SourceFrame;
use crate::model::record::{FileId, Mapping};
use crate::model::wire::Cursor;

/// What a chunk starts with, before its length.
const MAGIC: &[u8] = b"PTLN";
/// The most bytes of one chunk, unpacked.
const MAX_CHUNK: u64 = 256 << 20;

/// Texts go by their place in `texts`, counted from 1.
#[derive(Message)]
pub struct Chunk {
    #[prost(string, repeated, tag = 1)]
    pub texts: Vec<String>,
    #[prost(message, repeated, tag = 2)]
    pub binaries: Vec<BinaryNames>,
    #[prost(message, repeated, tag = 3)]
    pub generated: Vec<GeneratedName>,
}

#[derive(Message)]
pub struct BinaryNames {
    #[prost(bytes, tag = 1)]
    pub path: Vec<u8>,
    #[prost(bytes, tag = 2)]
    pub build_id: Vec<u8>,
    #[prost(uint64, tag = 3)]
    pub inode: u64,
    #[prost(bool, tag = 4)]
    pub is_kernel: bool,
    #[prost(bool, tag = 5)]
    pub is_64_bit: bool,
    #[prost(message, repeated, tag = 6)]
    pub sites: Vec<SiteNames>,
}

#[derive(Message)]
pub struct SiteNames {
    /// An offset in the file, or an address in the kernel.
    #[prost(uint64, tag = 1)]
    pub offset: u64,
    #[prost(bool, tag = 2)]
    pub returned: bool,
    /// Its symbol's name, its plain name, how far into it the site is, its size, and its binding.
    #[prost(uint64, repeated, tag = 3)]
    pub symbol: Vec<u64>,
    /// For each frame of its source: the function, the file and the line.
    #[prost(uint32, repeated, tag = 4)]
    pub frames: Vec<u32>,
}

#[derive(Message)]
pub struct GeneratedName {
    #[prost(uint32, tag = 1)]
    pub pid: u32,
    #[prost(uint64, tag = 2)]
    pub time: u64,
    #[prost(uint64, tag = 3)]
    pub start: u64,
    #[prost(uint64, tag = 4)]
    pub size: u64,
    #[prost(uint32, tag = 5)]
    pub name: u32,
    #[prost(uint32, tag = 6)]
    pub source: u32,
}

impl Chunk {
    pub fn to_bytes(&self) -> std::io::Result<Vec<u8>> {
        let packed = zstd::bulk::compress(&self.encode_to_vec(), 3)?;
        Ok([MAGIC, &(packed.len() as u32).to_le_bytes(), &packed].concat())
    }
}

pub(super) struct Site {
    /// As perf has it, and as people know it.
    names: [Arc<str>; 2],
    offset: u64,
    size: u64,
    binding: u8,
    pub frames: Arc<[SourceFrame]>,
    pub owner: Arc<Owner>,
}

pub(super) struct Owner {
    pub path: Vec<u8>,
    pub build_id: Vec<u8>,
    inode: u64,
    pub is_64_bit: bool,
}

#[derive(Default)]
pub(super) struct Stored {
    /// The start of a chunk whose end is yet to come.
    rest: Vec<u8>,
    /// By offset and by whether it is returned to. Different files may have a site at one offset.
    in_files: FxHashMap<(u64, bool), Vec<Site>>,
    in_kernel: FxHashMap<u64, Site>,
    pub generated: FxHashMap<u32, Timeline>,
    pub is_present: bool,
    pub is_damaged: bool,
}

/// Old kernels give the vdso's address as its offset.
pub(super) fn offset_in(map: &Mapping, ip: u64) -> u64 {
    ip.wrapping_sub(map.start).wrapping_add(if *map.path == *b"[vdso]" { 0 } else { map.pgoff })
}

pub(super) fn inode_of(map: &Mapping) -> u64 {
    if let FileId::Inode { inode, generation, .. } = map.file {
        inode ^ generation << 32
    } else {
        0
    }
}

impl Site {
    /// For the address that it has in a process.
    pub fn symbol(&self, ip: u64, is_plain: bool) -> Option<Symbol<'_>> {
        let (&Self { offset, binding, .. }, start) = (self, ip.wrapping_sub(self.offset));
        let name = &*self.names[usize::from(is_plain)];
        Some(Symbol { name, start, end: start.wrapping_add(self.size), offset, binding })
            .filter(|_| !name.is_empty())
    }
}

impl Stored {
    /// Takes the next bytes of the chunks. A record pads the last with zeroes.
    pub fn add(&mut self, bytes: &[u8]) {
        self.is_present = true;
        let (all, mut at) = ([&std::mem::take(&mut self.rest), bytes].concat(), 0);
        loop {
            at += all[at..].iter().take_while(|&&byte| byte == 0).count();
            let mut cursor = Cursor::at(&all, at);
            let Some((magic, len)) = cursor.take(MAGIC.len()).zip(cursor.u32()) else { break };
            if magic != MAGIC || u64::from(len) > MAX_CHUNK {
                self.is_damaged = true;
                return;
            }
            let Some(packed) = cursor.take(len as usize) else { break };
            self.is_damaged |= self.take(packed).is_none();
            at += 8 + packed.len();
        }
        self.rest = all[at..].into();
    }

    fn take(&mut self, packed: &[u8]) -> Option<()> {
        let mut bytes = Vec::new();
        zstd::Decoder::with_buffer(packed).ok()?.take(MAX_CHUNK).read_to_end(&mut bytes).ok()?;
        let Chunk { texts, binaries, generated } = Chunk::decode(&bytes[..]).ok()?;
        let texts: Vec<Arc<str>> = texts.into_iter().map(Into::into).collect();
        let text = |number: u64| texts.get((number as usize).checked_sub(1)?).cloned();
        for BinaryNames { path, build_id, inode, is_kernel, is_64_bit, sites } in binaries {
            let owner = Arc::new(Owner { path, build_id, inode, is_64_bit });
            for SiteNames { offset: at, returned, symbol, frames } in sites {
                let frame = |&[function, file, line]: &[u32; 3]| SourceFrame {
                    function: text(function.into()),
                    file: text(file.into()),
                    line,
                };
                let &[name, plain, offset, size, binding] = symbol.first_chunk()?;
                let (names, frames) = (
                    [name, plain].map(|it| text(it).unwrap_or_default()),
                    frames.as_chunks().0.iter().map(frame).collect(),
                );
                let site = Site {
                    names,
                    offset,
                    size,
                    binding: binding as u8,
                    frames,
                    owner: Arc::clone(&owner),
                };
                match is_kernel {
                    true => drop(self.in_kernel.insert(at, site)),
                    false => self.in_files.entry((at, returned)).or_default().push(site),
                }
            }
        }
        for GeneratedName { pid, time, start, size, name, source } in generated {
            let timeline = self.generated.entry(pid).or_default();
            timeline.source = text(source.into())?.as_bytes().into();
            timeline.add(time, start, size, text(name.into())?.as_bytes());
        }
        Some(())
    }

    #[inline]
    pub fn find(
        &self,
        is_kernel: bool,
        map: Option<&Mapping>,
        ip: u64,
        returned: bool,
    ) -> Option<&Site> {
        if !self.is_present || is_kernel {
            return self.in_kernel.get(&ip);
        }
        let map = map?;
        let is_its = |site: &&Site| {
            let Owner { path, build_id, inode, .. } = &*site.owner;
            **path == *map.path
                && map.file.build_id().map_or(*inode == inode_of(map), |id| same_id(id, build_id))
        };
        self.in_files.get(&(offset_in(map, ip), returned))?.iter().find(is_its)
    }
}
