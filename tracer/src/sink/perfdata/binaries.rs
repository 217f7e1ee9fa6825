//! The build ids of the binaries that the written maps name.

use rustc_hash::FxHashMap;

use super::{Put, clipped};
use crate::model::perfdata::{BUILD_ID_HAS_SIZE, tool};
use crate::model::record::{BuildIdEntry, FileId, Header, Mmap, UNKNOWN, misc};
use crate::resolve::symbols::running;

const PROT_EXEC: u32 = 4;

#[derive(Default)]
pub struct Binaries {
    /// The first id of each path. It is `None` until the header of a recording gives one.
    by_path: FxHashMap<Vec<u8>, Option<BuildIdEntry>>,
    /// For live maps: what was read from each file.
    by_file: FxHashMap<FileId, Option<Vec<u8>>>,
}

impl Binaries {
    /// Appends a `BUILD_ID` record, so that a pipe or a cut-off file has the id too.
    pub fn add(&mut self, entry: BuildIdEntry, out: &mut Vec<u8>) {
        put_entry(out, tool::BUILD_ID, &entry);
        self.by_path.insert(entry.path.clone(), Some(entry));
    }

    /// Takes note of a process's map that is about to be written. The table has one id for each
    /// path, so for another file of the same path this returns what the map itself must state.
    pub fn note(&mut self, map: &Mmap<'_>, header: &Header, out: &mut Vec<u8>) -> Option<FileId> {
        if !header.live {
            if !self.by_path.contains_key(map.path) {
                self.by_path.insert(map.path.into(), None);
                if let Some(entry) = header.build_ids.iter().find(|entry| entry.path == map.path) {
                    self.add(entry.clone(), out);
                }
            }
            return None;
        }
        let id = self.live_id(map)?;
        match self.by_path.get(map.path) {
            Some(Some(first)) if first.id == id => None,
            Some(Some(_)) => {
                let (len, bytes) = fixed(&id);
                Some(FileId::BuildId { len, bytes })
            }
            _ => {
                self.add(BuildIdEntry { path: map.path.into(), id, mode: misc::USER }, out);
                None
            }
        }
    }

    fn live_id(&mut self, map: &Mmap<'_>) -> Option<Vec<u8>> {
        match map.file {
            FileId::BuildId { .. } => map.file.build_id().map(<[u8]>::to_vec),
            _ if map.prot & PROT_EXEC == 0 => None,
            FileId::Inode { inode: 1.., .. } => {
                self.by_file.entry(map.file).or_insert_with(|| running::build_id(map)).clone()
            }
            _ if map.path == b"[vdso]" => running::build_id(map),
            _ => None,
        }
    }

    /// The table: the kernel's entries, and those of the written maps.
    pub fn entries(&self, header: &Header) -> Vec<BuildIdEntry> {
        let is_needed = |entry: &&BuildIdEntry| match self.by_path.get(&entry.path) {
            Some(known) => known.is_none(),
            None => is_kernels(entry),
        };
        let late = header.build_ids.iter().filter(is_needed);
        let mut entries: Vec<_> = self.by_path.values().flatten().chain(late).cloned().collect();
        entries.sort_by(|one, other| one.path.cmp(&other.path));
        entries
    }
}

pub fn is_kernels(entry: &BuildIdEntry) -> bool {
    matches!(entry.mode, misc::KERNEL | misc::GUEST_KERNEL)
}

/// An entry of the table has the form of a record, with 0 for its `kind`.
pub fn put_entry(out: &mut Vec<u8>, kind: u32, entry: &BuildIdEntry) {
    let (len, id) = fixed(&entry.id);
    // The machine is -1 for the host, and 0 for its guest.
    let in_guest = matches!(entry.mode, misc::GUEST_KERNEL | misc::GUEST_USER);
    let machine = if in_guest { 0 } else { UNKNOWN }.to_le_bytes();
    let parts = [&machine[..], &id, &[len, 0, 0, 0], clipped(&entry.path), &[0]];
    out.tool_record(kind, entry.mode | BUILD_ID_HAS_SIZE, &parts);
}

/// perf keeps the first 20 bytes of a longer id.
fn fixed(id: &[u8]) -> (u8, [u8; 20]) {
    let mut bytes = [0; 20];
    let len = id.len().min(bytes.len());
    bytes[..len].copy_from_slice(&id[..len]);
    (len as u8, bytes)
}
