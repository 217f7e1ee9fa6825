//! A tracefs `format` file. A format that we make up is written as such a text too.

use anyhow::{Context, Result};

/// The machine whose records a format describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub big_endian: bool,
    pub long_size: u8,
}

impl Target {
    pub const HOST: Self = Self { big_endian: false, long_size: 8 };
}

#[derive(Clone, Debug)]
pub struct Format {
    pub system: String,
    pub name: String,
    pub id: u64,
    /// In the file's order, common fields first.
    pub fields: Vec<Field>,
    /// What follows `print fmt: `.
    pub print_fmt: String,
    /// The whole file.
    pub text: String,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// The C type, less `__data_loc` and any array brackets.
    pub c_type: String,
    pub offset: usize,
    pub size: usize,
    pub signed: bool,
    pub shape: Shape,
    /// True for the fields that every tracepoint starts with.
    pub common: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Scalar,
    /// With size 0, it runs to the end of the record.
    Array,
    /// The field holds a 16-bit offset and length: from the record's start (`__data_loc`), or
    /// from the field's own end (`__rel_loc`).
    Dynamic {
        relative: bool,
    },
}

impl Format {
    pub fn parse(system: &str, text: &str, target: Target) -> Result<Self> {
        let (head, print_fmt) = text.split_once("\nprint fmt: ").unwrap_or((text, ""));
        let value = |key| head.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let fields = head.lines().filter_map(|line| line.trim().strip_prefix("field:"));
        let fields =
            fields.map(|line| Field::parse(line).with_context(|| format!("bad field: {line}")));
        Ok(Self {
            system: system.into(),
            name: value("name:").context("the format has no name")?.into(),
            id: value("ID:").and_then(|id| id.parse().ok()).context("the format has no ID")?,
            fields: fields.collect::<Result<_>>()?,
            print_fmt: print_fmt.trim().into(),
            text: text.into(),
            target,
        })
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// Where the last field ends; the data of dynamic fields follows.
    pub fn fixed_size(&self) -> usize {
        self.fields.iter().map(|field| field.offset + field.size).max().unwrap_or(0)
    }

    /// The same event with other fields and another print format.
    pub fn with_fields(&self, fields: &[Field], print_fmt: &str) -> Result<Self> {
        Self::made_up(&self.system, &self.name, self.id, fields, print_fmt, self.target)
    }

    /// A format that no kernel has, with a text that perf can parse.
    pub fn made_up(
        system: &str,
        name: &str,
        id: u64,
        fields: &[Field],
        print_fmt: &str,
        target: Target,
    ) -> Result<Self> {
        let lines = |common| -> String {
            fields.iter().filter(|field| field.common == common).map(Field::line).collect()
        };
        let (common, own) = (lines(true), lines(false));
        let text =
            format!("name: {name}\nID: {id}\nformat:\n{common}\n{own}\nprint fmt: {print_fmt}\n");
        Self::parse(system, &text, target)
    }
}

impl Field {
    pub fn new(
        c_type: &str,
        name: &str,
        offset: usize,
        size: usize,
        signed: bool,
        shape: Shape,
    ) -> Self {
        let common = name.starts_with("common_");
        Self { name: name.into(), c_type: c_type.into(), offset, size, signed, shape, common }
    }

    fn parse(line: &str) -> Option<Self> {
        let mut parts = line.split(';').map(str::trim);
        let declaration = parts.next()?;
        let mut number =
            |key| parts.next()?.strip_prefix(key)?.parse::<u16>().ok().map(usize::from);
        let (offset, size, signed) = (number("offset:")?, number("size:")?, number("signed:"));
        let dynamic = |prefix, relative| {
            Some((declaration.strip_prefix(prefix)?, Shape::Dynamic { relative }))
        };
        let (declaration, shape) = match dynamic("__data_loc ", false)
            .or(dynamic("__rel_loc ", true))
        {
            Some(dynamic) => dynamic,
            None if declaration.ends_with(']') => (declaration.split_once('[')?.0, Shape::Array),
            None => (declaration, Shape::Scalar),
        };
        let (c_type, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        Some(Self::new(
            c_type.trim().trim_end_matches("[]"),
            name,
            offset,
            size,
            signed == Some(1),
            shape,
        ))
    }

    fn line(&self) -> String {
        let Self { name, c_type, offset, size, .. } = self;
        let declaration = match self.shape {
            Shape::Scalar => format!("{c_type} {name}"),
            Shape::Array if c_type.ends_with("long") => format!("{c_type} {name}[{}]", size / 8),
            Shape::Array => format!("{c_type} {name}[{size}]"),
            Shape::Dynamic { relative: false } => format!("__data_loc {c_type}[] {name}"),
            Shape::Dynamic { relative: true } => format!("__rel_loc {c_type}[] {name}"),
        };
        let signed = u8::from(self.signed);
        format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    }

    /// Its bytes in a record; for a dynamic field, those that it points to.
    #[inline]
    pub fn bytes<'a>(&self, raw: &'a [u8], target: Target) -> Option<&'a [u8]> {
        let end = self.offset + self.size;
        match self.shape {
            Shape::Array if self.size == 0 => raw.get(self.offset..),
            Shape::Scalar | Shape::Array => raw.get(self.offset..end),
            Shape::Dynamic { relative } => {
                let location = self.unsigned(raw, target)? as usize;
                let start = (location & 0xffff) + if relative { end } else { 0 };
                raw.get(start..start + (location >> 16))
            }
        }
    }

    /// Its whole slot, as a number.
    #[inline]
    pub fn unsigned(&self, raw: &[u8], target: Target) -> Option<u64> {
        let bytes = raw.get(self.offset..self.offset + self.size).filter(|_| self.size <= 8)?;
        let append = |value: u64, byte: &u8| value << 8 | u64::from(*byte);
        Some(if target.big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rev().fold(0, append)
        })
    }
}
