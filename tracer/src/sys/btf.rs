//! A small reader of the running kernel's BTF, and of its modules'.

use anyhow::{Context, Result};

use crate::model::wire::{Cursor, until_nul};

const DIRECTORY: &str = "/sys/kernel/btf";
const MAGIC: u16 = 0xeb9f;

/// Values of [`Type::kind`].
pub mod kind {
    pub const STRUCT: u8 = 4;
    pub const UNION: u8 = 5;
    pub const ENUM: u8 = 6;
    pub const ENUM64: u8 = 19;
}

pub struct Btf {
    file: Vec<u8>,
    types: std::ops::Range<usize>,
    strings: std::ops::Range<usize>,
}

/// One `btf_type`.
#[derive(Clone, Copy)]
pub struct Type<'a> {
    /// For [`Btf::string`].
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
        Some(Self { types: section()?, strings: section()?, file })
    }

    /// In the order of their ids, which start at 1. It ends early at a kind that is newer than we are.
    pub fn types(&self) -> impl Iterator<Item = Type<'_>> {
        let mut cursor = Cursor::new(&self.file[self.types.clone()]);
        std::iter::from_fn(move || {
            let (name, info, size_or_type) = (cursor.u32()?, cursor.u32()?, cursor.u32()?);
            let (kind, count) = ((info >> 24) as u8 & 0x7f, info as usize & 0xff_ffff);
            let len = match kind {
                1 | 14 | 17 => 4,
                3 => 12,
                kind::STRUCT | kind::UNION | 15 | kind::ENUM64 => 12 * count,
                kind::ENUM | 13 => 8 * count,
                2 | 7..=12 | 16 | 18 => 0,
                _ => return None,
            };
            Some(Type {
                name,
                kind,
                kind_flag: info >> 31 == 1,
                size_or_type,
                items: cursor.take(len)?,
            })
        })
    }

    pub fn string(&self, offset: u32) -> &[u8] {
        until_nul(self.file[self.strings.clone()].get(offset as usize..).unwrap_or_default())
    }

    /// The name and value of each enumerator. A module's strings continue those of its `base`.
    pub(crate) fn enumerators<'a>(
        &'a self,
        base: Option<&'a Self>,
    ) -> impl Iterator<Item = (&'a [u8], i64)> {
        let string = move |offset: u32| match base {
            Some(base) => match offset.checked_sub(base.strings.len() as u32) {
                Some(own) => self.string(own),
                None => base.string(offset),
            },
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
