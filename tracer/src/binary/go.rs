//! The table of functions that even a stripped Go program has, in its forms since Go 1.16.

use std::ops::Range;

use object::read::elf::Rela as _;

use super::elf::Elf;
use crate::model::wire::{Cursor, until_nul};

/// The first byte of its magic number, which the others follow.
const GO_1_16: u8 = 0xfa;
const GO_1_18: u8 = 0xf0;
const GO_1_20: u8 = 0xf1;
const MAGIC: &[u8] = &[0xff, 0xff, 0xff, 0, 0];

pub fn is_go(file: &Elf) -> bool {
    [".go.buildinfo", ".gopclntab"].iter().any(|name| file.section(name.as_bytes()).is_some())
}

pub struct GoTable {
    bytes: Vec<u8>,
    version: u8,
    count: usize,
    /// What the functions' addresses count from.
    text: u64,
    /// Where its parts start: the functions' names, and the functions.
    names: usize,
    functions: usize,
}

impl GoTable {
    pub fn of(file: &Elf) -> Option<Self> {
        // A system linker merges the table's section into another.
        let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let section = names.iter().find_map(|name| file.section(name.as_bytes()));
        let section = section.filter(|_| is_go(file) && file.layout.is_64)?;
        let mut bytes = file.data(section)?;
        let is_header = |&at: &usize| {
            matches!(
                bytes.get(at..at + 8),
                Some([GO_1_16 | GO_1_18 | GO_1_20, _, _, _, _, _, 1 | 4, 8])
            )
        };
        let start = memchr::memmem::find_iter(&bytes, MAGIC)
            .filter_map(|at| at.checked_sub(1))
            .find(is_header)?;
        bytes.drain(..start);
        let (version, address) = (bytes[0], section.address.wrapping_add(start as u64));
        let word = |index: usize| Cursor::at(&bytes, 8 * index).u64();
        let part = |index: usize| Some(word(index + usize::from(version != GO_1_16))? as usize);
        let relocated = || {
            let slot =
                |it: &object::elf::Rela64<_>| it.r_offset(file.endian) == address.wrapping_add(24);
            Some(file.dynamic_relocations().into_iter().find(slot)?.r_addend(file.endian) as u64)
        };
        let text = match word(3)? {
            _ if version == GO_1_16 => 0,
            // Only Go's own linker is known to put its code first.
            0 => relocated().or_else(|| {
                file.section(b".text")
                    .filter(|_| file.section(b".eh_frame").is_none())
                    .map(|it| it.address)
            })?,
            text => text,
        };
        let (count, names, functions) = (word(1)? as usize, part(3)?, part(7)?);
        (count < bytes.len() && functions < bytes.len() && names < bytes.len()).then_some(Self {
            bytes,
            version,
            count,
            text,
            names,
            functions,
        })
    }

    /// The bytes of an address in it.
    fn width(&self) -> usize {
        if self.version == GO_1_16 { 8 } else { 4 }
    }

    /// A function's address, and where its description goes on after that. One more row ends the last.
    fn row(&self, index: usize) -> Option<(u64, usize)> {
        let mut row = Cursor::at(&self.bytes, self.functions + 2 * self.width() * index);
        let mut next =
            || if self.version == GO_1_16 { row.u64() } else { row.u32().map(u64::from) };
        let address = self.text.wrapping_add(next()?);
        Some((address, self.functions + self.width() + next().unwrap_or(0) as u32 as usize))
    }

    fn word(&self, at: usize) -> Option<usize> {
        Some(Cursor::at(&self.bytes, at).u32()? as usize)
    }

    fn name(&self, offset: usize) -> Option<&[u8]> {
        Some(until_nul(self.bytes.get(self.names + offset..)?))
    }

    pub fn functions(&self) -> impl Iterator<Item = (Range<u64>, &[u8])> {
        let function = |index| {
            let ((start, at), (end, _)) = (self.row(index)?, self.row(index + 1)?);
            Some((start..end, self.name(self.word(at)?).filter(|_| start <= end)?))
        };
        (0..self.count).map_while(function)
    }
}
