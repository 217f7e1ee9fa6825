//! Names in the kernel, its modules and its eBPF programs.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::kallsyms::{Kallsyms, Module};
use super::locate::{Locator, Origin};
use super::{SymbolOptions, running};
use crate::binary::Symbol;
use crate::binary::debug_file::{has_id, same_id};
use crate::binary::elf::Elf;
use crate::binary::image::{Image, MAX_READ};
use crate::binary::symtab::Symbols;
use crate::binary::table::{Generated, Table};
use crate::model::record::{Mapping, Mmap};
use crate::model::wire::{Cursor, until_nul};
use crate::stream::machine::Space;

pub(super) const NAME: &[u8] = b"[kernel.kallsyms]";
const MODULE_POLL: Duration = Duration::from_millis(250);

/// A symbol list, and what it takes to apply it to the traced kernel.
#[derive(Default)]
struct Loaded {
    list: Kallsyms,
    /// What to add to its addresses: the kernel is placed anew at each boot.
    slide: u64,
    /// For each of its modules, the build id if the list is the running kernel's.
    module_ids: Vec<Option<Vec<u8>>>,
    /// Live: the modules that it was read with, and when they were last seen unchanged.
    watch: Option<(Vec<running::Module>, Instant)>,
}

#[derive(Default)]
pub(super) struct Kernel {
    vmlinux_path: Option<PathBuf>,
    kallsyms: Option<Vec<u8>>,
    /// A symbol's name and its address in the traced kernel.
    anchor: Option<(Vec<u8>, u64)>,
    /// The kernel's maps as of the last one, for addresses that come with no task.
    pub maps: std::sync::Arc<Space>,
    pub build_id: Option<Vec<u8>>,
    loaded: Option<Loaded>,
    /// The running kernel's list, while it is being read ahead.
    reading: Option<JoinHandle<Option<Kallsyms>>>,
    /// The image and its slide, once it has been looked for.
    vmlinux: Option<Option<(Elf, u64)>>,
    pub programs: Generated,
    /// By the start of each one's map.
    module_files: rustc_hash::FxHashMap<u64, Option<Table>>,
    /// Why it has no symbols.
    pub problem: Option<String>,
}

impl Kernel {
    pub fn new(options: &SymbolOptions) -> Result<Self> {
        if let Some(path) = &options.vmlinux {
            let shown = path.display();
            fs::File::open(path).with_context(|| format!("cannot read --vmlinux {shown}"))?;
            Elf::open(path).with_context(|| {
                format!("--vmlinux {shown} is not an ELF file; it must be the uncompressed kernel")
            })?;
        }
        let kallsyms = options.kallsyms.as_ref().map(|path| {
            let shown = path.display();
            let text =
                read_list(path).with_context(|| format!("cannot read --kallsyms {shown}"))?;
            Kallsyms::parse(&text, b"").map(|_| text).with_context(|| {
                format!("--kallsyms {shown} has no kernel addresses; copy /proc/kallsyms as root")
            })
        });
        let (vmlinux_path, kallsyms) = (options.vmlinux.clone(), kallsyms.transpose()?);
        Ok(Self { vmlinux_path, kallsyms, ..Self::default() })
    }

    /// Takes note of a map of the kernel or of a module.
    pub fn mapped(&mut self, map: &Mmap<'_>) {
        self.module_files.remove(&map.start);
        let Some(symbol) = map.path.strip_prefix(NAME) else { return };
        let anchor = (!symbol.is_empty() && map.pgoff != 0).then(|| (symbol.to_vec(), map.pgoff));
        if anchor != self.anchor {
            (self.anchor, self.loaded, self.vmlinux, self.problem) = (anchor, None, None, None);
            self.reading = None;
        }
        if let Some(id) = map.file.build_id().filter(|id| !id.is_empty()) {
            self.build_id = Some(id.to_vec());
        }
    }

    /// Takes note of a `KSYMBOL` record.
    pub fn program(&mut self, payload: &[u8]) -> Option<()> {
        const UNREGISTER: u16 = 1;
        let mut cursor = Cursor::new(payload);
        let (start, len, _kind, flags) =
            (cursor.u64()?, cursor.u32()?, cursor.u16()?, cursor.u16()?);
        let end = start.checked_add(len.into())?;
        if flags & UNREGISTER == 0 {
            self.programs.insert(start, end, until_nul(cursor.rest()));
        } else {
            self.programs.remove(start, end);
        }
        Some(())
    }

    /// Starts to read the symbols of a recording's kernel, if that runs here. True until they are in use.
    pub fn read_ahead(&mut self, locator: &Locator) -> bool {
        let is_given = self.kallsyms.is_some() || self.vmlinux_path.is_some();
        if self.loaded.is_none() && self.reading.is_none() && !is_given {
            self.identify(locator);
            if let Some((name, _)) = self.anchor.clone().filter(|_| self.is_running(locator)) {
                self.reading = thread::Builder::new().spawn(move || running_list(&name)).ok();
            }
        }
        self.reading.is_some()
    }

    fn is_running(&self, locator: &Locator) -> bool {
        match self.build_id.as_ref().zip(running::kernel_build_id()) {
            Some((recorded, running)) => same_id(recorded, &running),
            None => locator.same_release(),
        }
    }

    #[inline]
    pub fn prepare(&mut self, address: u64, locator: &Locator) {
        let stale = |loaded: &mut Loaded| {
            let Some((modules, checked)) = &mut loaded.watch else { return false };
            if loaded.list.core.find(address).is_some() || checked.elapsed() < MODULE_POLL {
                return false;
            }
            *checked = Instant::now();
            *modules != running::modules()
        };
        if self.loaded.as_mut().is_none_or(stale) {
            let loaded = self.load(locator).map_err(|problem| self.problem = Some(problem));
            self.loaded = Some(loaded.unwrap_or_default());
        }
        if locator.origin != Origin::Live
            && let Some(map) = self.maps.find(address).filter(|map| !map.path.starts_with(NAME))
            && !self.module_files.contains_key(&map.start)
            && self.find(address, Some(map), locator).is_none()
        {
            self.module_files.insert(map.start, super::modules::symbols(map, locator));
        }
    }

    /// The symbol at an address that was [`prepare`](Self::prepare)d, and what it is a part of.
    #[inline]
    pub fn find<'a>(
        &'a self,
        address: u64,
        map: Option<&'a Mapping>,
        locator: &Locator,
    ) -> Option<(Symbol<'a>, &'a [u8])> {
        let loaded = self.loaded.as_ref()?;
        if let Some(symbol) = loaded.list.core.find(address.wrapping_sub(loaded.slide)) {
            return Some((symbol.moved(loaded.slide), NAME));
        }
        if let Some(symbol) = self.programs.find(address) {
            return Some((symbol, b"[bpf]"));
        }
        let modules = &loaded.list.modules;
        if locator.origin == Origin::Live {
            return modules
                .iter()
                .find_map(|module| Some((module.table.find(address)?, &*module.name)));
        }
        let map = map?;
        if let Some(symbol) =
            self.module_files.get(&map.start).and_then(|it| it.as_ref()?.find(address))
        {
            return Some((symbol, &map.path));
        }
        let at = modules.iter().position(|module| is_map_of(map, module))?;
        let slide = (map.start & !0xfff).wrapping_sub(modules[at].base);
        // Only the same build can have been loaded elsewhere, or in another boot.
        let same = match (locator.recorded_id(map), loaded.module_ids.get(at)) {
            (Some(recorded), Some(Some(id))) => same_id(recorded, id),
            _ => slide == 0 && loaded.slide == 0,
        };
        let symbol = modules[at].table.find(address.wrapping_sub(slide)).filter(|_| same)?;
        Some((symbol.moved(slide), &map.path))
    }

    fn identify(&mut self, locator: &Locator) {
        if locator.origin == Origin::Live {
            self.build_id = running::kernel_build_id();
            let start = running::kernel_start();
            self.anchor = start.map(|(name, address)| (name.into(), address));
        } else if self.build_id.is_none() {
            self.build_id = locator.id_of(NAME).map(<[u8]>::to_vec);
        }
    }

    #[cold]
    fn load(&mut self, locator: &Locator) -> Result<Loaded, String> {
        self.identify(locator);
        let anchor = self.anchor.clone();
        let name = anchor.as_ref().map_or(&b""[..], |(name, _)| name);
        let place = |list: Kallsyms| {
            let slide = anchor.as_ref().zip(list.anchor).map(|((_, at), own)| at.wrapping_sub(own));
            Loaded { slide: slide.unwrap_or(0), list, ..Loaded::default() }
        };
        if let Some(list) = self.kallsyms.as_ref().and_then(|text| Kallsyms::parse(text, name)) {
            return Ok(place(list));
        }
        let mut problem = "the recording is of another kernel than the one that runs here; \
            give --kallsyms or --vmlinux";
        if let Some(path) = self.vmlinux_path.clone() {
            if self.image(locator).is_none() {
                return Err(format!(
                    "{} has another build id than the traced kernel",
                    path.display()
                ));
            }
        } else if anchor.is_none() && locator.origin != Origin::Live {
            let problem = "the recording does not say where the kernel was; record as root, or give \
                --kallsyms";
            return Err(problem.into());
        } else {
            if self.is_running(locator) {
                let modules = running::modules();
                let early = self.reading.take().and_then(|thread| thread.join().ok());
                if let Some(list) = early.unwrap_or_else(|| running_list(name)) {
                    let id = |module: &Module| running::module_build_id(&module.name);
                    let module_ids = list.modules.iter().map(id).collect();
                    let watch = (locator.origin == Origin::Live).then(|| (modules, Instant::now()));
                    return Ok(Loaded { module_ids, watch, ..place(list) });
                }
                problem = "/proc/kallsyms hides its addresses; run as root, with kernel.kptr_restrict \
                    below 2";
            }
            let id = self.build_id.as_deref().filter(|_| anchor.is_some()).unwrap_or_default();
            let copies = locator.by_id(id, &["kallsyms"]).into_iter().filter_map(|path| {
                let image = Image::open(&path).filter(|_| path.ends_with("kallsyms"))?;
                Kallsyms::parse(&image.read(0, image.len())?, name)
            });
            if let Some(list) = copies.into_iter().find(|list| list.anchor.is_some()) {
                return Ok(place(list));
            }
        }
        let (image, slide) = self.image(locator).ok_or(problem)?;
        let list = Kallsyms { core: Symbols::of(image, None).into_table(), ..Kallsyms::default() };
        Ok(Loaded { list, slide, ..Loaded::default() })
    }

    /// The kernel's ELF image, and what to add to its addresses.
    pub fn image(&mut self, locator: &Locator) -> Option<(&Elf, u64)> {
        if self.vmlinux.is_none() {
            self.identify(locator);
            self.vmlinux = Some(self.find_image(locator));
        }
        self.vmlinux.as_ref()?.as_ref().map(|(image, slide)| (image, *slide))
    }

    pub fn close_image(&mut self) {
        self.vmlinux = None;
    }

    fn find_image(&self, locator: &Locator) -> Option<(Elf, u64)> {
        let id = self.build_id.as_deref();
        let image = match &self.vmlinux_path {
            Some(path) => Elf::open(path).filter(|image| id.is_none_or(|id| has_id(image, id)))?,
            None => {
                let (id, release) =
                    (id?, locator.header.host.kernel.as_deref().unwrap_or_default());
                self.anchor.as_ref()?;
                let usual = [
                    format!("/usr/lib/debug/boot/vmlinux-{release}"),
                    format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                    format!("/lib/modules/{release}/build/vmlinux"),
                    format!("/boot/vmlinux-{release}"),
                ];
                let paths = usual.iter().map(|path| locator.rooted(path.as_ref()));
                let paths = paths.chain(locator.by_id(id, &["elf"]));
                paths.filter_map(|path| Elf::open(&path)).find(|image| has_id(image, id))?
            }
        };
        let slide = match &self.anchor {
            Some((name, at)) => at.wrapping_sub(Symbols::of(&image, None).address_of(name)?),
            None => 0,
        };
        Some((image, slide))
    }
}

fn running_list(anchor: &[u8]) -> Option<Kallsyms> {
    Kallsyms::parse(&read_list(Path::new("/proc/kallsyms")).ok()?, anchor)
}

/// Reads a symbol list, which may be a pipe or a file of /proc and so have no size.
fn read_list(path: &Path) -> std::io::Result<Vec<u8>> {
    use std::io::Read;
    let mut text = Vec::with_capacity(1 << 20);
    fs::File::open(path)?.take(MAX_READ / 4).read_to_end(&mut text)?;
    Ok(text)
}

/// A module's map is named `[name]`, or by its file, in which `-` stands for `_`.
fn is_map_of(map: &Mapping, module: &Module) -> bool {
    let file = map.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let bare = |name: &'_ [u8]| -> (usize, usize) {
        let start = usize::from(name.starts_with(b"["));
        (start, name.iter().position(|byte| b".]".contains(byte)).unwrap_or(name.len()).max(start))
    };
    let ((from, to), (start, end)) = (bare(file), bare(&module.name));
    let letters = file[from..to].iter().map(|&byte| if byte == b'-' { b'_' } else { byte });
    letters.eq(module.name[start..end].iter().copied())
}
