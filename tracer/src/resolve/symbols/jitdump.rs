//! The `jit-PID.dump` in which a runtime logs its code. It maps the file, so that profilers find it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustc_hash::FxHashMap;
use rustix::fs::OFlags;

use super::locate::{Locator, Origin};
use super::timeline::Timeline;
use crate::binary::debug_file::under;
use crate::binary::image::open_regular;
use crate::model::record::{FileId, Mapping};
use crate::model::wire::{Cursor, until_nul};

const MAGIC: u32 = 0x4a69_5444;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
/// How much of a record is read: its fields and its name, but not its code.
const HEAD_SIZE: usize = 2048;

pub(super) struct JitDump {
    file: File,
    read: u64,
    /// Its times are on the clock of the samples. If not, the last name of an address stands.
    has_our_clock: bool,
    /// By the runtime's number for the code, which a move gives.
    names: FxHashMap<u64, Box<[u8]>>,
    pub timeline: Timeline,
}

pub(super) fn is_dump(map: &Mapping) -> bool {
    map.path.ends_with(b".dump")
        && map.path.rsplit(|&byte| byte == b'/').next().is_some_and(|it| it.starts_with(b"jit-"))
}

impl JitDump {
    pub fn open(map: &Mapping, pid: u32, locator: &Locator) -> Option<Self> {
        let path = Path::new(OsStr::from_bytes(&map.path));
        let is_copy = locator.symfs.is_some();
        let paths =
            [locator.root_of(Some(pid)).map(|root| under(&root, path)), Some(locator.rooted(path))];
        let mut files =
            paths.iter().flatten().filter_map(|path| open_regular(path, OFlags::empty()));
        let (file, _) = files.find(|(_, metadata)| match map.file {
            FileId::Inode { inode, .. } => is_copy || metadata.ino() == inode,
            _ => is_copy || locator.origin != Origin::OtherHost,
        })?;
        let has_our_clock =
            locator.header.events.iter().any(|it| it.attr.clockid == libc::CLOCK_MONOTONIC);
        let mut timeline = Timeline::default();
        timeline.source = map.path.to_vec();
        Some(Self { file, read: 0, has_our_clock, names: FxHashMap::default(), timeline })
    }

    /// Takes in the records that are whole.
    pub fn poll(&mut self) -> Option<()> {
        let (len, mut head) = (self.file.metadata().ok()?.len(), [0; HEAD_SIZE]);
        while self.read < len {
            let got = self.file.read_at(&mut head, self.read).ok()?;
            let mut fields = Cursor::new(&head[..got]);
            if self.read == 0 {
                let (_, _version, size) =
                    (fields.u32().filter(|&it| it == MAGIC)?, fields.u32()?, fields.u32()?);
                // Its first flag says that its times are the processor's.
                self.has_our_clock &= Cursor::at(&head[..got], 32).u64()? & 1 == 0;
                self.read = size.max(40).into();
                continue;
            }
            let (kind, size, time) = (fields.u32()?, u64::from(fields.u32()?), fields.u64()?);
            self.read = Some(self.read + size).filter(|&end| size >= 16 && end <= len)?;
            let time = if self.has_our_clock { time } else { 0 };
            match (kind, std::array::from_fn(|_| fields.u64().unwrap_or(0))) {
                (LOAD, [_ids, _, start, size, index]) => {
                    self.timeline.add(time, start, size, until_nul(fields.rest()));
                    self.names.insert(index, until_nul(fields.rest()).into());
                }
                (MOVE, [_ids, _, _old, start, size])
                    if let Some(name) = self.names.get(&fields.u64()?) =>
                {
                    self.timeline.add(time, start, size, name)
                }
                _ => {}
            }
        }
        Some(())
    }
}
