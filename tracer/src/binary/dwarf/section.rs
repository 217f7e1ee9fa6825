//! A section of DWARF that is read page by page, as one look-up needs little of a large one.

use std::borrow::Cow;
use std::fmt;
use std::sync::{Arc, OnceLock};

use gimli::{Error, ReaderOffsetId, Result, RunTimeEndian};

use crate::binary::elf::{Compressed, Elf};
use crate::binary::image::Image;

const PAGE_BITS: u32 = 14;

struct Pages {
    image: Arc<Image>,
    offset: u64,
    size: usize,
    /// If so, it is all one page.
    compressed: Option<Compressed>,
    page_bits: u32,
    pages: Vec<OnceLock<Option<Vec<u8>>>>,
    endian: RunTimeEndian,
}

#[derive(Clone)]
pub struct Reader {
    section: Arc<Pages>,
    start: usize,
    end: usize,
}

impl Pages {
    /// From an offset to the end of its page.
    #[inline]
    fn rest(&self, at: usize) -> Result<&[u8]> {
        let (index, start) = (at >> self.page_bits, at >> self.page_bits << self.page_bits);
        let read = || match &self.compressed {
            Some(compressed) => compressed.inflate(&self.image),
            None => {
                let len = (self.size - start).min(1 << PAGE_BITS);
                self.image.read(self.offset + start as u64, len as u64)
            }
        };
        let page = self.pages.get(index).and_then(|page| page.get_or_init(read).as_deref());
        page.and_then(|page| page.get(at - start..)).ok_or(Error::Io)
    }
}

impl Reader {
    /// It is empty if the file lacks the section. `image` is the file's.
    pub fn new(file: &Elf, image: &Arc<Image>, name: Option<&str>) -> Result<Self> {
        let section = name.and_then(|name| file.debug_section(name));
        let (offset, stored) = section.map_or((0, 0), |it| (it.offset, it.size));
        offset.checked_add(stored).filter(|&end| end <= image.len()).ok_or(Error::Io)?;
        let compressed = section.and_then(|section| file.compressed(section));
        let (size, page_bits) = match &compressed {
            Some(compressed) => (compressed.size.min(u32::MAX.into()) as usize, 32),
            None => (stored as usize, PAGE_BITS),
        };
        let pages = vec![OnceLock::new(); size.div_ceil(1 << page_bits)];
        let endian = match file.endian {
            object::Endianness::Little => RunTimeEndian::Little,
            object::Endianness::Big => RunTimeEndian::Big,
        };
        let image = Arc::clone(image);
        let section = Pages { image, offset, size, compressed, page_bits, pages, endian };
        Ok(Self { section: Arc::new(section), start: 0, end: size })
    }

    #[inline]
    fn check(&self, len: usize) -> Result<()> {
        match len <= self.end - self.start {
            true => Ok(()),
            false => Err(Error::UnexpectedEof(ReaderOffsetId(self.start as u64))),
        }
    }

    /// The part from an offset in the section that is in one page.
    #[inline]
    fn chunk(&self, at: usize) -> Result<&[u8]> {
        let rest = self.section.rest(at)?;
        Ok(&rest[..rest.len().min(self.end - at)])
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}..{}", self.start, self.end)
    }
}

impl gimli::Reader for Reader {
    type Endian = RunTimeEndian;
    type Offset = usize;

    #[inline]
    fn endian(&self) -> RunTimeEndian {
        self.section.endian
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.start = self.end;
    }

    fn truncate(&mut self, len: usize) -> Result<()> {
        self.check(len).map(|()| self.end = self.start + len)
    }

    #[inline]
    fn offset_from(&self, base: &Self) -> usize {
        self.start.wrapping_sub(base.start)
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.start as u64)
    }

    fn lookup_offset_id(&self, _: ReaderOffsetId) -> Option<usize> {
        None
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut at = self.start;
        loop {
            self.check(at - self.start + 1)?;
            let chunk = self.chunk(at)?;
            match memchr::memchr(byte, chunk) {
                Some(found) => return Ok(at + found - self.start),
                None => at += chunk.len(),
            }
        }
    }

    #[inline]
    fn skip(&mut self, len: usize) -> Result<()> {
        self.check(len).map(|()| self.start += len)
    }

    fn split(&mut self, len: usize) -> Result<Self> {
        self.skip(len)?;
        Ok(Self { section: Arc::clone(&self.section), start: self.start - len, end: self.start })
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        let first = if self.is_empty() { &[] } else { self.chunk(self.start)? };
        if first.len() == self.len() {
            return Ok(first.into());
        }
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        self.to_string_lossy()
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(match self.to_slice()? {
            Cow::Borrowed(bytes) => String::from_utf8_lossy(bytes),
            Cow::Owned(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
        })
    }

    #[inline]
    fn read_slice(&mut self, mut out: &mut [u8]) -> Result<()> {
        self.check(out.len())?;
        while !out.is_empty() {
            let chunk = self.chunk(self.start)?;
            let (part, rest) = out.split_at_mut(chunk.len().min(out.len()));
            part.copy_from_slice(&chunk[..part.len()]);
            (self.start, out) = (self.start + part.len(), rest);
        }
        Ok(())
    }

    #[inline]
    fn read_u8(&mut self) -> Result<u8> {
        self.check(1)?;
        let byte = *self.section.rest(self.start)?.first().ok_or(Error::Io)?;
        self.start += 1;
        Ok(byte)
    }
}
