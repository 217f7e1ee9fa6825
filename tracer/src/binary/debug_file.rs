//! The separate file that has a binary's symbols and DWARF: where it may be, and whether one is it.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::elf::Elf;
use super::image::{self, Image};
use crate::model::wire::until_nul;

fn link(binary: &Elf) -> Option<Vec<u8>> {
    binary.data(binary.section(b".gnu_debuglink")?)
}

/// Where that of the binary at `path` may be, under the same root.
pub fn places(path: &Path, binary: &Elf) -> Vec<PathBuf> {
    let (link, system, mut paths) = (link(binary), Path::new("/usr/lib/debug"), Vec::new());
    let name = link.as_deref().map(until_nul).filter(|name| !name.contains(&b'/'));
    if let Some((name, folder)) = name.map(OsStr::from_bytes).zip(path.parent()) {
        let folders = [folder.into(), folder.join(".debug"), under(system, folder)];
        paths.extend(folders.map(|folder| folder.join(name)));
    }
    paths.push(under(system, path).with_added_extension("debug"));
    paths.extend(binary.layout.build_id.as_deref().and_then(by_id));
    paths
}

pub fn by_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("/usr/lib/debug/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

/// The first of these files that belongs to the binary, and has something that it lacks.
pub fn among(paths: impl Iterator<Item = PathBuf>, binary: &Elf) -> Option<Elf> {
    let (id, link) = (binary.layout.build_id.as_deref(), link(binary));
    paths.filter_map(|path| Elf::open(&path)).find(|debug| {
        let belongs = || match (id, link.as_deref().and_then(<[u8]>::last_chunk)) {
            (Some(id), _) => has_id(debug, id),
            (None, Some(&sum)) => checksum(&debug.image) == Some(u32::from_le_bytes(sum)),
            (None, None) => false,
        };
        let adds =
            |name| debug.debug_section(name).is_some() && binary.debug_section(name).is_none();
        (adds(".symtab") || adds(".debug_info")) && belongs()
    })
}

/// A file on this machine, which may be under a container's `/proc/PID/root`.
#[derive(Clone)]
pub struct Rooted {
    pub root: PathBuf,
    /// From that root.
    pub path: PathBuf,
}

impl Rooted {
    pub fn new(path: &Path) -> Self {
        let is_root =
            |it: &&Path| it.starts_with("/proc") && it.ends_with("root") && it.iter().count() == 4;
        let root = path.ancestors().find(is_root).unwrap_or(Path::new("/"));
        Self {
            root: root.into(),
            path: Path::new("/").join(path.strip_prefix(root).unwrap_or(path)),
        }
    }

    /// Where a file that it names may be: in its own root first.
    pub fn places(&self, path: &Path) -> [PathBuf; 2] {
        [under(&self.root, path), path.into()]
    }

    pub fn debug_file(&self, binary: &Elf) -> Option<Elf> {
        among(places(&self.path, binary).iter().flat_map(|path| self.places(path)), binary)
    }
}

/// The small one that Fedora and RHEL put in each binary, with the symbols that are not dynamic.
pub fn embedded(binary: &Elf) -> Option<Elf> {
    const MAX_SIZE: usize = 256 << 20;
    let packed = binary.data(binary.section(b".gnu_debugdata")?)?;
    // Pages that are not written to take no memory.
    let mut out = std::io::Cursor::new(vec![0; MAX_SIZE].into_boxed_slice());
    lzma_rs::xz_decompress(&mut &packed[..], &mut out).ok()?;
    Elf::new(Image::Memory(out.get_ref()[..out.position() as usize].to_vec().into()))
}

pub fn has_id(elf: &Elf, recorded: &[u8]) -> bool {
    elf.layout.build_id.as_deref().is_some_and(|id| same_id(id, recorded))
}

/// Recordings cut build ids to 20 bytes, and old ones pad them to that with zeros.
pub fn same_id(a: &[u8], b: &[u8]) -> bool {
    (0..20).all(|at| a.get(at).unwrap_or(&0) == b.get(at).unwrap_or(&0))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

pub fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The CRC-32 by which a debug link names its file.
fn checksum(image: &Image) -> Option<u32> {
    const STEP: u64 = 1 << 20;
    let shift = |sum: u32, _| sum >> 1 ^ ((sum & 1) * 0xedb8_8320);
    let table: [u32; 256] = std::array::from_fn(|byte| (0..8).fold(byte as u32, shift));
    let mut sum = u32::MAX;
    for offset in (0..image.len().min(4 * image::MAX_READ)).step_by(STEP as usize) {
        for byte in image.read(offset, STEP.min(image.len() - offset))? {
            sum = sum >> 8 ^ table[usize::from(sum as u8 ^ byte)];
        }
    }
    Some(!sum)
}
