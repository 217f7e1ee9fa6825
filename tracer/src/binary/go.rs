//! The table of functions that even a stripped Go program has, in its forms since Go 1.16.

use std::cell::OnceCell;
use std::ops::Range;

use object::read::elf::Rela as _;

use super::elf::Elf;
use super::source::{MAX_INLINED, SourceFrame};
use crate::model::wire::{Cursor, until_nul};

/// The first byte of its magic number, which the others follow.
const GO_1_16: u8 = 0xfa;
const GO_1_18: u8 = 0xf0;
const GO_1_20: u8 = 0xf1;
const MAGIC: &[u8] = &[0xff, 0xff, 0xff, 0, 0];

/// Flags of a function: nothing calls it, and it changes stacks.
const ENDS_CHAIN: u8 = 1 | 2;
/// Where a function's description has the offsets of its tables, and how many further ones it has.
const STACK_TABLE: usize = 12;
const FILE_TABLE: usize = 16;
const LINE_TABLE: usize = 20;
const TABLE_COUNT: usize = 24;
const UNIT: usize = 28;
/// Which of the further tables tells inlined calls, and which of the function's data lists them.
const INLINE_TABLE: usize = 2;
const INLINE_DATA: usize = 3;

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
    /// And those of the units' files, of the files' names, and of the tables of values by address.
    parts: [usize; 3],
    address: u64,
    /// What the offsets of the functions' data count from.
    data: OnceCell<Option<u64>>,
}

/// How a Go function's frame is left.
pub enum GoFrame {
    /// The bytes that it has taken of the stack.
    Size(u64),
    Last,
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
        let (parts, data) =
            ([part(4)?, part(5)?, part(6)?].map(|it| it.min(bytes.len())), OnceCell::new());
        (count < bytes.len() && functions < bytes.len() && names < bytes.len()).then_some(Self {
            bytes,
            version,
            count,
            text,
            names,
            functions,
            parts,
            address,
            data,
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

    /// The start of the function that holds an address, and its description.
    fn function(&self, address: u64) -> Option<(u64, usize)> {
        let (mut low, mut high) = (0, self.count);
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if self.row(middle)?.0 <= address { &mut low } else { &mut high } = middle;
        }
        self.row(low)
            .filter(|it| it.0 <= address && self.row(low + 1).is_some_and(|next| address < next.0))
    }

    /// A table is pairs of numbers: how its value changes, and for how many instructions it then holds.
    fn value(&self, table: usize, start: u64, address: u64) -> Option<i64> {
        let table = self.word(table).filter(|&offset| offset != 0)?;
        let mut bytes =
            gimli::EndianSlice::new(self.bytes.get(self.parts[2] + table..)?, gimli::LittleEndian);
        let mut next = || gimli::leb128::read::unsigned(&mut bytes).ok();
        let (mut value, mut end) = (-1_i64, start);
        while end <= address {
            let change = next().filter(|&change| change != 0 || end == start)?;
            value = value.wrapping_add((change >> 1) as i64 ^ -((change & 1) as i64));
            end = end.saturating_add(next()?.saturating_mul(self.bytes[6].into()));
        }
        Some(value)
    }

    /// Where a description has its flags, which the count of its data and its further tables follow.
    fn flags(&self, function: usize) -> usize {
        function + if self.version == GO_1_20 { 37 } else { 33 }
    }

    pub fn frame(&self, address: u64) -> Option<GoFrame> {
        let (start, function) = self.function(address)?;
        Some(match self.bytes.get(self.flags(function))? & ENDS_CHAIN {
            0 => {
                GoFrame::Size(self.value(function + STACK_TABLE, start, address)?.try_into().ok()?)
            }
            _ => GoFrame::Last,
        })
    }

    /// From the runtime's description of the program, which starts with this table's address.
    fn data_start(&self, file: &Elf) -> Option<u64> {
        let section = file.section(b".go.module").or(file.section(b".noptrdata"))?;
        let mut words: Vec<u64> =
            file.data(section)?.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)).collect();
        for it in file.dynamic_relocations() {
            let at = it.r_offset(file.endian).wrapping_sub(section.address) / 8;
            words
                .get_mut(at as usize)
                .into_iter()
                .for_each(|word| *word = it.r_addend(file.endian) as u64);
        }
        let start = words
            .windows(2)
            .position(|it| it == [self.address, self.address.wrapping_add(self.names as u64)])?;
        words
            .get(start + if self.version == GO_1_20 { 40 } else { 38 })
            .copied()
            .filter(|_| self.version != GO_1_16)
    }

    /// The name of the function that is inlined at an address, and the address that stands for its call.
    fn inlined(
        &self,
        file: &Elf,
        (start, function): (u64, usize),
        address: u64,
    ) -> Option<(&[u8], u64)> {
        let (tables, count) = (self.flags(function) + 3, self.word(function + TABLE_COUNT)?);
        let index = self
            .value(tables + 4 * INLINE_TABLE, start, address)
            .filter(|_| count > INLINE_TABLE)?;
        let list = self
            .word(tables + 4 * (count + INLINE_DATA))
            .filter(|_| usize::from(self.bytes[tables - 1]) > INLINE_DATA)?;
        let (size, name) = if self.version == GO_1_20 { (16, 4) } else { (20, 12) };
        let entry = (*self.data.get_or_init(|| self.data_start(file)))?
            .checked_add(list as u64 + size * u64::from(u32::try_from(index).ok()?))?;
        let mut words = [0; 8];
        file.code(entry.checked_add(name)?, &mut words)?;
        let call = start.wrapping_add(Cursor::at(&words, 4).u32()?.into());
        Some((self.name(Cursor::new(&words).u32()? as usize)?, call))
            .filter(|_| self.function(call) == Some((start, function)))
    }

    pub fn frames(&self, file: &Elf, mut address: u64) -> Vec<SourceFrame> {
        let Some((start, function)) = self.function(address) else { return Vec::new() };
        let (text, mut frames) = (|bytes: &[u8]| String::from_utf8_lossy(bytes).into(), Vec::new());
        while frames.len() < MAX_INLINED {
            let path = || {
                let own = u32::try_from(self.value(function + FILE_TABLE, start, address)?).ok()?
                    as usize;
                let offset = self.word(self.parts[0] + 4 * (self.word(function + UNIT)? + own))?;
                Some(text(until_nul(self.bytes.get(self.parts[1] + offset..)?)))
            };
            let line =
                self.value(function + LINE_TABLE, start, address).and_then(|it| it.try_into().ok());
            let inlined = self.inlined(file, (start, function), address);
            frames.push(SourceFrame {
                function: inlined.map(|it| text(it.0)),
                file: path(),
                line: line.unwrap_or(0),
            });
            let Some((_, call)) = inlined else { break };
            address = call;
        }
        frames
    }
}
