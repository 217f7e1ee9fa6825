//! An ELF file's headers and symbol tables, and the way from a mapped address to one of its own.

use std::io::Read;
use std::ops::Range;
use std::path::Path;

use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{Endianness, ReadCache, ReadRef, elf, pod};

use super::image::{Image, MAX_READ};
use crate::model::record::Mapping;

const PAGE: u64 = 4096;

pub(crate) struct Section {
    pub name: Vec<u8>,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }

    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// A section's data as it is in the file.
pub(crate) struct Compressed {
    is_zstd: bool,
    /// Its offset and its size there.
    stored: (u64, u64),
    pub size: u64,
}

impl Compressed {
    pub fn inflate(&self, image: &Image) -> Option<Vec<u8>> {
        let stored = image.read(self.stored.0, self.stored.1).filter(|_| self.size <= MAX_READ)?;
        let reader: Box<dyn Read> = match self.is_zstd {
            true => Box::new(zstd::Decoder::with_buffer(&stored[..]).ok()?),
            false => Box::new(flate2::bufread::ZlibDecoder::new(&stored[..])),
        };
        let mut bytes = Vec::new();
        reader.take(self.size).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 == self.size).then_some(bytes)
    }
}

/// An entry of a symbol table, in a file of either word size.
pub(crate) struct RawSymbol {
    /// Where it starts among the table's names.
    pub name: u32,
    pub kind: u8,
    pub binding: u8,
    pub section: u16,
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, PartialEq, Eq)]
struct Segment {
    address: u64,
    memory_size: u64,
    offset: u64,
    file_size: u64,
    executable: bool,
}

/// What is kept of a file after it is closed.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Layout {
    pub build_id: Option<Vec<u8>>,
    pub machine: u16,
    pub is_64: bool,
    /// A separate debug file, which has addresses but no code, and so no true file offsets.
    pub debug_only: bool,
    /// The bytes of its thread-local variables, with their padding.
    pub tls_size: u64,
    segments: Vec<Segment>,
}

impl Layout {
    /// The address in the file's own terms of `ip` in a map of it.
    #[inline]
    pub fn address(&self, map: &Mapping, ip: u64) -> Option<u64> {
        let into = ip.wrapping_sub(map.start);
        if self.debug_only {
            let code = self.whole_code(map)?;
            return Some((code.address & !(PAGE - 1)).wrapping_add(into));
        }
        // Old kernels give the vdso's address as its offset.
        let offset = into.wrapping_add(if *map.path == *b"[vdso]" { 0 } else { map.pgoff });
        self.segments.iter().find_map(|segment| {
            let into = offset.checked_sub(segment.offset).filter(|&at| at < segment.file_size)?;
            Some(segment.address.wrapping_add(into))
        })
    }

    /// The only executable segment, if the map has just its size.
    fn whole_code(&self, map: &Mapping) -> Option<&Segment> {
        let mut code = self.segments.iter().filter(|segment| segment.executable);
        let only = code.next().filter(|_| code.next().is_none())?;
        let pages = (only.address % PAGE).saturating_add(only.memory_size).div_ceil(PAGE);
        (map.is_executable() && pages == (map.end - map.start).div_ceil(PAGE)).then_some(only)
    }

    /// Whether the map ends where the file's code does, or the file itself.
    pub fn fits(&self, map: &Mapping, file_size: u64) -> bool {
        let last_page = map.pgoff.saturating_add(map.end - map.start).div_ceil(PAGE);
        let code = self.segments.iter().filter(|segment| segment.executable);
        let mut ends =
            code.map(|code| code.offset.saturating_add(code.file_size)).chain([file_size]);
        ends.any(|end| end.div_ceil(PAGE) == last_page)
    }

    /// Where in the file the bytes at an address are, and how many follow in their segment.
    pub fn offset(&self, address: u64, only_code: bool) -> Option<(u64, u64)> {
        self.segments.iter().filter(|it| it.executable || !only_code).find_map(|segment| {
            let into = address.checked_sub(segment.address).filter(|&at| at < segment.file_size)?;
            Some((segment.offset.checked_add(into)?, segment.file_size - into))
        })
    }

    /// The address of the code at an offset in the file.
    pub fn code_address(&self, offset: u64) -> Option<u64> {
        self.segments.iter().filter(|it| it.executable).find_map(|segment| {
            let into = offset.checked_sub(segment.offset).filter(|&at| at < segment.file_size)?;
            Some(segment.address.wrapping_add(into))
        })
    }

    pub fn lowest_address(&self) -> u64 {
        self.segments.iter().map(|segment| segment.address).min().unwrap_or(0)
    }
}

pub(crate) struct Elf {
    pub image: Image,
    pub layout: Layout,
    pub endian: Endianness,
    pub sections: Vec<Section>,
}

impl Elf {
    pub fn open(path: &Path) -> Option<Self> {
        Self::new(Image::open(path)?)
    }

    pub fn new(image: Image) -> Option<Self> {
        let (layout, endian, sections) = match &image {
            Image::File(file, _) => headers(&ReadCache::new(file)),
            Image::Memory(bytes) => headers(&**bytes),
        }?;
        Some(Self { image, layout, endian, sections })
    }

    pub fn section(&self, name: &[u8]) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name && section.kind != elf::SHT_NOBITS)
    }

    pub fn section_of_kind(&self, kind: u32) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// The data of the first section of a kind, and the names that it refers to.
    pub fn with_names(&self, kind: u32) -> Option<(Vec<u8>, Vec<u8>)> {
        let section = self.section_of_kind(kind)?;
        self.data(section).zip(self.data(self.sections.get(section.link as usize)?))
    }

    /// The entries of `SHT_SYMTAB` or `SHT_DYNSYM`, and their names.
    pub fn symbols(&self, kind: u32) -> Option<(Vec<RawSymbol>, Vec<u8>)> {
        let (bytes, names) = self.with_names(kind)?;
        let read = match self.layout.is_64 {
            true => raw_symbols::<elf::Sym64<Endianness>>,
            false => raw_symbols::<elf::Sym32<Endianness>>,
        };
        Some((read(&bytes, self.endian)?, names))
    }

    pub fn data(&self, section: &Section) -> Option<Vec<u8>> {
        match self.compressed(section) {
            _ if section.kind == elf::SHT_NOBITS => None,
            Some(compressed) => compressed.inflate(&self.image),
            None if section.has(elf::SHF_COMPRESSED) => None,
            None => self.image.read(section.offset, section.size),
        }
    }

    /// `.debug_info` and the like, also under the older name for a compressed one.
    pub fn debug_section(&self, name: &str) -> Option<&Section> {
        let older = || self.section(name.replacen(".debug", ".zdebug", 1).as_bytes());
        self.section(name.as_bytes()).or_else(older)
    }

    pub fn compressed(&self, section: &Section) -> Option<Compressed> {
        let (endian, head) = (self.endian, |len| self.image.read(section.offset, len));
        let (kind, size, skip) = match (section.has(elf::SHF_COMPRESSED), self.layout.is_64) {
            (true, true) => {
                let head = head(24)?;
                let (head, _) =
                    pod::from_bytes::<elf::CompressionHeader64<Endianness>>(&head).ok()?;
                (head.ch_type.get(endian), head.ch_size.get(endian), 24)
            }
            (true, false) => {
                let head = head(12)?;
                let (head, _) =
                    pod::from_bytes::<elf::CompressionHeader32<Endianness>>(&head).ok()?;
                (head.ch_type.get(endian), head.ch_size.get(endian).into(), 12)
            }
            _ if section.name.starts_with(b".zdebug") => {
                (elf::ELFCOMPRESS_ZLIB, u64::from_be_bytes(*head(12)?.last_chunk()?), 12)
            }
            _ => return None,
        };
        let stored = (section.offset.checked_add(skip)?, section.size.checked_sub(skip)?);
        Some(Compressed { is_zstd: kind == elf::ELFCOMPRESS_ZSTD, stored, size })
    }

    /// The relocations that the loader applies.
    pub fn dynamic_relocations(&self) -> Vec<elf::Rela64<Endianness>> {
        let is_table = |it: &&Section| it.kind == elf::SHT_RELA && it.has(elf::SHF_ALLOC);
        let tables = self.sections.iter().filter(|_| self.layout.is_64).filter(is_table);
        let entries = |table| Some(pod::slice_from_all_bytes(&self.data(table)?).ok()?.to_vec());
        tables.filter_map(entries).flatten().collect()
    }

    /// Fills as much of `out` as the segment at `address` has, and says how much that is.
    pub fn code(&self, address: u64, out: &mut [u8]) -> Option<usize> {
        let (offset, left) =
            self.layout.offset(address, false).filter(|_| !self.layout.debug_only)?;
        let len = left.min(out.len() as u64) as usize;
        self.image.read_into(offset, &mut out[..len]).map(|()| len)
    }
}

fn raw_symbols<S: Sym>(bytes: &[u8], endian: S::Endian) -> Option<Vec<RawSymbol>> {
    let raw = |symbol: &S| RawSymbol {
        name: symbol.st_name(endian),
        kind: symbol.st_type(),
        binding: symbol.st_bind(),
        section: symbol.st_shndx(endian),
        address: symbol.st_value(endian).into(),
        size: symbol.st_size(endian).into(),
    };
    Some(pod::slice_from_all_bytes(bytes).ok()?.iter().map(raw).collect())
}

type Headers = (Layout, Endianness, Vec<Section>);

fn headers<'a>(data: impl ReadRef<'a>) -> Option<Headers> {
    parse::<elf::FileHeader64<Endianness>>(data)
        .or_else(|| parse::<elf::FileHeader32<Endianness>>(data))
}

fn parse<'a, H: FileHeader<Endian = Endianness>>(data: impl ReadRef<'a>) -> Option<Headers> {
    const MAX_HEADERS: usize = 1 << 16;
    const MAX_SMALL_PART: u64 = 1 << 20;
    let header = H::parse(data).ok()?;
    let endian = header.endian().ok()?;
    if header.phnum(endian, data).ok()? > MAX_HEADERS {
        return None;
    }
    let programs = header.program_headers(endian, data).ok()?;
    // A loader needs no sections, so a program runs with damaged ones.
    let section_headers = (header.shnum(endian, data).ok())
        .filter(|&count| count <= MAX_HEADERS)
        .and_then(|_| header.section_headers(endian, data).ok())
        .unwrap_or_default();
    let names = (header.shstrndx(endian, data).ok())
        .and_then(|index| section_headers.get(index as usize))
        .filter(|names| names.sh_size(endian).into() <= MAX_SMALL_PART)
        .and_then(|names| names.data(endian, data).ok())
        .unwrap_or_default();
    let sections: Vec<Section> = (section_headers.iter())
        .map(|section| {
            let name = names.get(section.sh_name(endian) as usize..).unwrap_or_default();
            Section {
                name: name.iter().copied().take_while(|&byte| byte != 0).take(32).collect(),
                kind: section.sh_type(endian),
                flags: section.sh_flags(endian).into(),
                address: section.sh_addr(endian).into(),
                offset: section.sh_offset(endian).into(),
                size: section.sh_size(endian).into(),
                link: section.sh_link(endian),
            }
        })
        .collect();

    let in_sections = (section_headers.iter())
        .filter(|section| section.sh_size(endian).into() <= MAX_SMALL_PART)
        .filter_map(|section| section.notes(endian, data).ok()?);
    let in_segments = (programs.iter())
        .filter(|program| program.p_filesz(endian).into() <= MAX_SMALL_PART)
        .filter_map(|program| program.notes(endian, data).ok()?);
    let build_id = in_sections.take(32).chain(in_segments.take(32)).find_map(|notes| {
        let mut notes = notes.map_while(Result::ok);
        notes.find(|note| note.name() == b"GNU" && note.n_type(endian) == elf::NT_GNU_BUILD_ID)
    });

    let loads = programs.iter().filter(|program| program.p_type(endian) == elf::PT_LOAD);
    let segments = loads.map(|load| Segment {
        address: load.p_vaddr(endian).into(),
        memory_size: load.p_memsz(endian).into(),
        offset: load.p_offset(endian).into(),
        file_size: load.p_filesz(endian).into(),
        executable: load.p_flags(endian) & elf::PF_X != 0,
    });
    let layout = Layout {
        build_id: build_id.map(|note| note.desc().to_vec()).filter(|id| !id.is_empty()),
        machine: header.e_machine(endian),
        is_64: header.is_type_64(),
        debug_only: sections
            .iter()
            .any(|text| text.name == b".text" && text.kind == elf::SHT_NOBITS),
        tls_size: programs.iter().find(|it| it.p_type(endian) == elf::PT_TLS).map_or(0, |tls| {
            let size: u64 = tls.p_memsz(endian).into();
            size.checked_next_multiple_of(tls.p_align(endian).into()).unwrap_or(size)
        }),
        segments: segments.collect(),
    };
    Some((layout, endian, sections))
}
