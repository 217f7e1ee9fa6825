//! A small reader of the running kernel's BTF, and of its modules'.

use std::ops::Range;
use std::sync::OnceLock;

use anyhow::{Context, Result};

use crate::model::wire::{Cursor, until_nul};

const DIRECTORY: &str = "/sys/kernel/btf";
const MAGIC: u16 = 0xeb9f;
const TYPE_SIZE: usize = 12;

/// Values of [`Type::kind`].
pub mod kind {
    pub const INT: u8 = 1;
    pub const POINTER: u8 = 2;
    pub const ARRAY: u8 = 3;
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const FORWARD: u8 = 7;
    pub const TYPEDEF: u8 = 8;
    pub const VOLATILE: u8 = 9;
    pub const CONST: u8 = 10;
    pub const RESTRICT: u8 = 11;
    pub const FUNCTION: u8 = 12;
    pub const PROTOTYPE: u8 = 13;
    pub const FLOAT: u8 = 16;
    pub const TYPE_TAG: u8 = 18;
    pub const ENUM64: u8 = 19;
}

pub struct Btf {
    file: Vec<u8>,
    types: Range<usize>,
    strings: Range<usize>,
    /// The id and place of each struct, union, enum and typedef: a tenth of the kernel's types.
    index: Vec<(u32, usize)>,
    /// The place of every type, which few runs need.
    places: OnceLock<Vec<usize>>,
}

/// One `btf_type`.
#[derive(Clone, Copy)]
pub struct Type<'a> {
    /// For [`Btf::is_named`].
    pub name: u32,
    pub kind: u8,
    pub kind_flag: bool,
    pub size_or_type: u32,
    /// Its members, enumerators or the like.
    pub items: &'a [u8],
}

impl Btf {
    /// `name` is `vmlinux` or a module's.
    pub fn read(name: &str) -> Result<Self> {
        let path = format!("{DIRECTORY}/{name}");
        let file = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
        Self::parse(file).with_context(|| format!("{path} is not BTF"))
    }

    fn parse(file: Vec<u8>) -> Option<Self> {
        Cursor::new(&file).u16().filter(|&magic| magic == MAGIC)?;
        let mut header = Cursor::at(&file, 4);
        let header_len = header.u32()? as usize;
        let mut section = || {
            let start = header_len + header.u32()? as usize;
            Some(start..start + header.u32()? as usize).filter(|section| section.end <= file.len())
        };
        let (types, strings) = (section()?, section()?);
        let mut btf = Self { file, types, strings, index: Vec::new(), places: OnceLock::new() };
        let is_indexed = |kind| {
            matches!(kind, kind::STRUCT | kind::UNION | kind::ENUM | kind::ENUM64 | kind::TYPEDEF)
        };
        btf.index = btf.walk().filter(|it| is_indexed(it.2)).map(|(id, at, _)| (id, at)).collect();
        Some(btf)
    }

    /// The id, place and kind of each type. It ends early at a kind that is newer than we are.
    fn walk(&self) -> impl Iterator<Item = (u32, usize, u8)> {
        let mut next = self.types.start;
        (1..).map_while(move |id| {
            let at = Some(next).filter(|at| at + TYPE_SIZE <= self.types.end)?;
            let (kind, len) = kind_and_length(&self.file, at);
            next = at + TYPE_SIZE + len?;
            Some((id, at, kind))
        })
    }

    /// The id of each, and the offset of its name.
    pub fn functions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.walk()
            .filter(|it| it.2 == kind::FUNCTION)
            .map(|(id, at, _)| (id, word(&self.file, at)))
    }

    pub fn id_of_function(&self, name: &str) -> Option<u32> {
        Some(self.functions().find(|it| self.is_named(it.1, name))?.0)
    }

    fn places(&self) -> &[usize] {
        self.places.get_or_init(|| self.walk().map(|it| it.1).collect())
    }

    pub fn count(&self) -> usize {
        self.places().len()
    }

    /// A type of any kind.
    pub fn any(&self, id: usize) -> Option<Type<'_>> {
        self.type_at(*self.places().get(id.checked_sub(1)?)?)
    }

    pub fn types(&self) -> impl Iterator<Item = Type<'_>> {
        self.index.iter().filter_map(|&(_, at)| self.type_at(at))
    }

    /// One of [`Self::types`].
    pub fn by_id(&self, id: u32) -> Option<Type<'_>> {
        self.type_at(self.index[self.index.binary_search_by_key(&id, |entry| entry.0).ok()?].1)
    }

    pub fn id_of(&self, name: &str) -> Option<u32> {
        Some(self.index.iter().find(|&&(_, at)| self.is_named(word(&self.file, at), name))?.0)
    }

    fn type_at(&self, at: usize) -> Option<Type<'_>> {
        let (kind, len) = kind_and_length(&self.file, at);
        Some(Type {
            name: word(&self.file, at),
            kind,
            kind_flag: word(&self.file, at + 4) >> 31 == 1,
            size_or_type: word(&self.file, at + 8),
            items: self.file.get(at + TYPE_SIZE..at + TYPE_SIZE + len?)?,
        })
    }

    /// Whether the string at `offset` is `name`. Most differ in their first byte.
    pub fn is_named(&self, offset: u32, name: &str) -> bool {
        let at = self.strings.start + offset as usize;
        at < self.strings.end
            && self.file[at] == name.as_bytes()[0]
            && self.string(offset) == name.as_bytes()
    }

    pub fn string(&self, offset: u32) -> &[u8] {
        until_nul(self.file[self.strings.clone()].get(offset as usize..).unwrap_or_default())
    }

    /// A module's strings continue those of its `base`.
    pub fn split_string<'a>(&'a self, base: &'a Self, offset: u32) -> &'a [u8] {
        match offset.checked_sub(base.strings.len() as u32) {
            Some(own) => self.string(own),
            None => base.string(offset),
        }
    }

    /// The name and value of each enumerator. `base` is for a module.
    pub(crate) fn enumerators<'a>(
        &'a self,
        base: Option<&'a Self>,
    ) -> impl Iterator<Item = (&'a [u8], i64)> {
        let string = move |offset: u32| match base {
            Some(base) => self.split_string(base, offset),
            None => self.string(offset),
        };
        self.types().filter(|ty| matches!(ty.kind, kind::ENUM | kind::ENUM64)).flat_map(move |ty| {
            let mut items = Cursor::new(ty.items);
            std::iter::from_fn(move || {
                let name = string(items.u32()?);
                Some(match (ty.kind, ty.kind_flag) {
                    (kind::ENUM64, _) => (name, items.u64()? as i64),
                    (_, true) => (name, (items.u32()? as i32).into()),
                    (_, false) => (name, items.u32()?.into()),
                })
            })
        })
    }
}

/// Of the type at `at`. The length is that of its items, if its kind is known.
fn kind_and_length(file: &[u8], at: usize) -> (u8, Option<usize>) {
    let info = word(file, at + 4);
    let (kind, count) = ((info >> 24) as u8 & 0x7f, info as usize & 0xff_ffff);
    let len = match kind {
        1 | 14 | 17 => Some(4),
        3 => Some(12),
        kind::STRUCT | kind::UNION | 15 | kind::ENUM64 => Some(12 * count),
        kind::ENUM | 13 => Some(8 * count),
        2 | 7..=12 | 16 | 18 => Some(0),
        _ => None,
    };
    (kind, len)
}

/// Unlike a [`Cursor`], this is quick in a debug build, which the emulated guests start often.
pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_ne_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}
