//! Finds the very file that a map was made from, and its debug file.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustc_hash::FxHashMap;

use super::{SymbolOptions, running};
use crate::binary::debug_file::{self, Rooted, has_id, hex, under};
use crate::binary::debuginfod::Debuginfod;
use crate::binary::elf::Elf;
use crate::binary::image::{self, Image};
use crate::model::record::{FileId, Header, Mapping};

/// Where the records come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    Live,
    ThisHost,
    OtherHost,
    UnnamedHost,
}

/// Why a map has no file. Later ones say more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Problem {
    Missing,
    /// A file is there, but nothing shows that it is the right one.
    Unproven,
    Replaced,
    OtherBuild,
}

/// A map whose file is looked for.
pub(super) struct Wanted {
    pub map: Mapping,
    pub pid: Option<u32>,
    /// When it was made, in nanoseconds since 1970.
    pub time: Option<i64>,
}

impl Wanted {
    fn path(&self) -> &Path {
        let path = &self.map.path;
        Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
    }

    /// The file as the process itself has it, if that still runs.
    pub fn through_process(&self) -> Vec<PathBuf> {
        let Some(pid) = self.pid else { return Vec::new() };
        let (process, Mapping { start, end, .. }) =
            (PathBuf::from(format!("/proc/{pid}")), &self.map);
        let mapped = process.join(format!("map_files/{start:x}-{end:x}"));
        vec![mapped, under(&process.join("root"), self.path()), process.join("exe")]
    }

    /// Whether this is the mapped inode, as it was then. `None` if the record does not say.
    pub fn is_inode(&self, image: &Image) -> Option<bool> {
        // stat gives other device numbers on these than records have.
        const OVERLAYFS: u32 = 0x794c_7630;
        const BTRFS: u32 = 0x9123_683e;
        let FileId::Inode { major, minor, inode: inode @ 1.., generation } = self.map.file else {
            return None;
        };
        let Image::File(file, metadata) = image else { return None };
        let same_device = || {
            metadata.dev() == rustix::fs::makedev(major, minor)
                || rustix::fs::fstatfs(file)
                    .is_ok_and(|fs| matches!(fs.f_type as u32, OVERLAYFS | BTRFS))
        };
        let reused = || {
            generation != 0 && image::generation(file).is_some_and(|now| now != generation as u32)
        };
        let rewritten = |time| (time..running::now()).contains(&image::modified(metadata));
        Some(
            metadata.ino() == inode
                && same_device()
                && !reused()
                && !self.time.is_some_and(rewritten),
        )
    }
}

pub(super) struct Locator {
    pub origin: Origin,
    pub header: Arc<Header>,
    pub symfs: Option<PathBuf>,
    pub debuginfod: Debuginfod,
    /// perf's build-id caches.
    caches: Vec<PathBuf>,
    ids: FxHashMap<Vec<u8>, Vec<Vec<u8>>>,
}

impl Locator {
    pub fn new(options: &SymbolOptions, header: &Arc<Header>) -> Self {
        let cache = std::env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".debug")));
        let symfs = options.symfs.clone();
        let caches = symfs.iter().map(|root| root.join(".debug")).chain(cache).collect();
        let (origin, ids) = (Origin::UnnamedHost, FxHashMap::default());
        let mut locator = Self {
            origin,
            header: Arc::clone(header),
            symfs,
            debuginfod: Debuginfod::from_environment(),
            caches,
            ids,
        };
        locator.read_header(header);
        locator
    }

    pub fn read_header(&mut self, header: &Arc<Header>) {
        self.header = Arc::clone(header);
        self.origin = match &header.host.name {
            _ if header.live => Origin::Live,
            Some(name) if name.as_bytes() == rustix::system::uname().nodename().to_bytes() => {
                Origin::ThisHost
            }
            Some(_) => Origin::OtherHost,
            None => Origin::UnnamedHost,
        };
        for entry in header.build_ids.iter().filter(|entry| entry.id.iter().any(|&byte| byte != 0))
        {
            let ids = self.ids.entry(entry.path.clone()).or_default();
            if ids.len() < 256 && !ids.contains(&entry.id) {
                ids.push(entry.id.clone());
            }
        }
    }

    /// The build id that the recording states for a map, if it states just one.
    pub fn recorded_id<'a>(&'a self, map: &'a Mapping) -> Option<&'a [u8]> {
        map.file.build_id().filter(|id| !id.is_empty()).or_else(|| self.id_of(&map.path))
    }

    pub fn id_of(&self, path: &[u8]) -> Option<&[u8]> {
        if let [id] = &self.ids.get(path)?[..] { Some(id) } else { None }
    }

    /// Whether the records are of the kernel release that runs on this host.
    pub fn same_release(&self) -> bool {
        let release = self.header.host.kernel.as_deref().map(str::as_bytes);
        self.origin == Origin::Live
            || self.origin == Origin::ThisHost
                && release == Some(rustix::system::uname().release().to_bytes())
    }

    /// Where a path of the traced machine is to be found.
    pub fn rooted(&self, path: &Path) -> PathBuf {
        self.symfs.as_ref().map_or_else(|| path.into(), |root| under(root, path))
    }

    /// The files with one of these names in perf's caches, then the system's debug files.
    pub fn by_id(&self, id: &[u8], names: &[&str]) -> Vec<PathBuf> {
        let Some((first, rest)) = id.split_first() else { return Vec::new() };
        let link = format!(".build-id/{first:02x}/{}", hex(rest));
        let mut paths = Vec::new();
        for entry in self.caches.iter().map(|cache| cache.join(&link)) {
            paths.extend(names.iter().map(|name| entry.join(name)));
            // Before 4.8 the entry was the file itself.
            paths.push(entry);
        }
        let system = PathBuf::from(format!("/usr/lib/debug/{link}.debug"));
        paths.extend([self.rooted(&system), system]);
        paths
    }

    pub fn binary(&self, wanted: &Wanted) -> Result<Elf, Problem> {
        if *wanted.map.path == *b"[vdso]" {
            return self.vdso(&wanted.map);
        }
        let (id, path) = (self.recorded_id(&wanted.map), wanted.path());
        if !path.is_absolute() {
            return Err(Problem::Missing);
        }
        let process = match self.origin {
            Origin::Live | Origin::ThisHost => wanted.through_process(),
            _ => Vec::new(),
        };
        // Hosts that were made from one image have the same inode numbers.
        let unique = matches!(wanted.map.file, FileId::Inode { generation: 1.., .. });
        let proven = |elf: &Elf| match id {
            Some(id) => has_id(elf, id),
            None if self.origin == Origin::OtherHost && !unique => false,
            None => wanted.is_inode(&elf.image) == Some(true) && self.allows(wanted, elf),
        };
        let mut problem = Problem::Missing;
        let mut debug_only = None;
        if let Some(elf) = Elf::open(&self.rooted(path)) {
            if self.came_meanwhile(wanted, &elf.image) {
                let mut mapped = process.iter().filter_map(|path| Elf::open(path));
                let is_mapped = |elf: &Elf| wanted.is_inode(&elf.image) == Some(true);
                return mapped.find(is_mapped).ok_or(Problem::Replaced);
            }
            match if proven(&elf) { None } else { self.doubt(wanted, &elf) } {
                None if elf.layout.debug_only => debug_only = Some(elf),
                None => return Ok(elf),
                Some(doubt) => problem = doubt,
            }
        }
        let cached = id.map(|id| self.by_id(id, &["elf", "debug"])).unwrap_or_default();
        let mut others = process.iter().chain(&cached).filter_map(|path| Elf::open(path));
        let download =
            || self.debuginfod.find(id.filter(|_| self.origin != Origin::Live)?, "executable");
        others.find(proven).or_else(download).or(debug_only).ok_or(problem)
    }

    /// Whether a file took the mapped one's place while perf was recording. perf reads build ids by
    /// path when it ends, so the one that it stored is then the newcomer's.
    fn came_meanwhile(&self, wanted: &Wanted, image: &Image) -> bool {
        const SLACK: u64 = 5_000_000_000;
        let by_perf_here = self.origin == Origin::ThisHost && self.header.clock.is_none();
        let (Image::File(_, file), FileId::Inode { major, minor, .. }) = (image, wanted.map.file)
        else {
            return false;
        };
        let Some(((first, last), end)) = self.header.time_range.zip(self.written()) else {
            return false;
        };
        let start = end.saturating_sub_unsigned(last.saturating_sub(first).saturating_add(SLACK));
        let arrived = file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec());
        by_perf_here
            && self.symfs.is_none()
            && file.dev() == rustix::fs::makedev(major, minor)
            && (start..=end).contains(&arrived)
            && wanted.is_inode(image) == Some(false)
    }

    /// When the recording ended at the latest, in nanoseconds since 1970.
    pub fn written(&self) -> Option<i64> {
        self.header.written?.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
    }

    /// Whether a file is among the builds that the recording lists for the path, if it lists any.
    fn allows(&self, wanted: &Wanted, elf: &Elf) -> bool {
        self.ids.get(&*wanted.map.path).is_none_or(|ids| ids.iter().any(|id| has_id(elf, id)))
    }

    /// What speaks against the file at a map's path, when nothing proves it right.
    fn doubt(&self, wanted: &Wanted, elf: &Elf) -> Option<Problem> {
        if self.recorded_id(&wanted.map).is_some() || !self.allows(wanted, elf) {
            return Some(Problem::OtherBuild);
        }
        let trusted = match (self.origin, wanted.is_inode(&elf.image)) {
            _ if self.ids.contains_key(&*wanted.map.path) => false,
            _ if self.symfs.is_some() => true,
            (Origin::Live | Origin::ThisHost, Some(_)) => return Some(Problem::Replaced),
            (Origin::OtherHost, _) | (_, Some(_)) => false,
            _ => elf.layout.fits(&wanted.map, elf.image.len()),
        };
        (!trusted).then_some(Problem::Unproven)
    }

    fn vdso(&self, map: &Mapping) -> Result<Elf, Problem> {
        // A 32-bit process has a vdso of its own, under the same name.
        let is_64 = map.start > u64::from(u32::MAX);
        let ours = running::vdso().and_then(|image| Elf::new(Image::Memory(image.into())));
        let found = match self.recorded_id(map) {
            None => ours.filter(|_| self.same_release()),
            Some(id) => {
                let cached =
                    self.by_id(id, &["vdso"]).into_iter().filter_map(|path| Elf::open(&path));
                ours.into_iter().chain(cached).find(|elf| has_id(elf, id))
            }
        };
        found.filter(|elf| elf.layout.is_64 == is_64).ok_or(Problem::Missing)
    }

    /// That of a process that may still be running here.
    pub fn root_of(&self, pid: Option<u32>) -> Option<PathBuf> {
        let pid = pid.filter(|_| matches!(self.origin, Origin::Live | Origin::ThisHost))?;
        Some(PathBuf::from(format!("/proc/{pid}/root"))).filter(|root| root.exists())
    }

    /// Where the files are that a binary's DWARF refers to.
    pub fn beside(&self, wanted: &Wanted) -> Rooted {
        let root = self.symfs.clone().or_else(|| self.root_of(wanted.pid));
        Rooted { root: root.unwrap_or_else(|| "/".into()), path: wanted.path().into() }
    }

    /// The separate file on this machine that has a binary's symbols and line numbers.
    pub fn debug_file(&self, wanted: &Wanted, binary: &Elf) -> Option<Elf> {
        let (paths, id) =
            (debug_file::places(wanted.path(), binary), binary.layout.build_id.as_deref());
        let root = self.root_of(wanted.pid);
        let in_process = root.iter().flat_map(|root| paths.iter().map(|path| under(root, path)));
        let cached = id.map(|id| self.by_id(id, &["debug", "elf"])).unwrap_or_default();
        let all = paths.iter().map(|path| self.rooted(path)).chain(cached).chain(in_process);
        debug_file::among(all, binary)
    }
}
