//! One field of a format: where it lies, and what type its value has.

use super::c_type::{is_char, is_pointer};
use super::{Int, Target};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    pub name: String,
    /// The C type, less `__data_loc` and any array brackets.
    pub c_type: String,
    pub offset: usize,
    pub size: usize,
    /// As the format states it. [`Field::kind`] has the sign that the value is read with.
    pub signed: bool,
    pub shape: Shape,
    /// True for the fields that every tracepoint starts with.
    pub common: bool,
    /// Settled by the format that holds the field.
    pub kind: Kind,
    /// Settled by the format that holds the field.
    pub role: Role,
    /// For a field that may be left out, the offset of the byte that is 0 if it is. Likewise settled.
    pub presence: Option<usize>,
    /// How many elements a fixed array has, where the format gives a number.
    count: Option<usize>,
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

/// The type of a field's [`Value`](super::Value).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// For a syscall's argument it is the declared type, which may be narrower than the field.
    Integer(Int),
    /// A pointer, or a number that the print format shows with `%p`.
    Pointer(Int),
    /// Characters up to the first NUL.
    Text,
    Integers(Int),
    Pointers(Int),
    /// A `cpumask_t`, as the list of its CPUs' numbers.
    Cpus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One of the fields that users see.
    Value,
    /// `common_type`, `common_pid` and the like, which repeat what is known of the sample.
    Header,
    /// `__X_val`: the NUL-terminated string that a syscall's argument `X` points to.
    String,
    /// `__X_val`: other memory that a syscall's argument `X` points to. It may hold secrets.
    Buffer,
    /// `__X_mem`: the struct or the list that `X` points to.
    Struct,
    /// `__X_path`: what the descriptor `X` is, as text.
    Descriptor,
    /// `__X_known`: whether the fetched field `X` could be read.
    Presence,
}

impl Field {
    /// What eBPF adds to the records of a summary: the task's name and its cgroup's id.
    pub const COMM: &str = "common_task_comm";
    pub const CGROUP: &str = "common_cgroup";
    /// What it adds to the end of a task, for a list of calls.
    pub const EXIT_CODE: &str = "exit_code";

    pub fn new(
        c_type: &str,
        name: &str,
        offset: usize,
        size: usize,
        signed: bool,
        shape: Shape,
    ) -> Self {
        let mut field = Self {
            name: name.into(),
            c_type: c_type.into(),
            offset,
            size,
            signed,
            shape,
            common: name.starts_with("common_"),
            kind: Kind::Text,
            role: if matches!(name, "common_type" | "common_pid" | Self::COMM | Self::CGROUP) {
                Role::Header
            } else {
                Role::Value
            },
            presence: None,
            count: None,
        };
        field.kind = field.declared_kind(false, Target::HOST);
        field
    }

    /// Parses what follows `field:` in a format.
    pub(super) fn parse(line: &str, target: Target) -> Option<Self> {
        let (declaration, numbers) = line.split_once(';')?;
        let number = |key| {
            let text = numbers.split(';').find_map(|part| part.trim().strip_prefix(key))?;
            text.trim().parse::<u16>().ok().map(usize::from)
        };
        let (offset, size) = (number("offset:")?, number("size:")?);
        let declaration = declaration.trim();
        let dynamic = |prefix, relative| {
            Some((declaration.strip_prefix(prefix)?, Shape::Dynamic { relative }, ""))
        };
        let (declaration, shape, count) =
            match dynamic("__data_loc ", false).or(dynamic("__rel_loc ", true)) {
                Some(dynamic) => dynamic,
                None => match declaration.strip_suffix(']') {
                    Some(array) => array
                        .split_once('[')
                        .map(|(head, count)| (head.trim(), Shape::Array, count))?,
                    None => (declaration, Shape::Scalar, ""),
                },
            };
        // The oldest kernels give a dynamic field no type.
        let (c_type, name) =
            declaration.split_at(declaration.rfind([' ', '*']).map_or(0, |at| at + 1));
        let (c_type, shape) = match (c_type.trim().strip_suffix("[]"), shape) {
            (Some(element), Shape::Scalar) => (element.trim(), Shape::Array),
            (Some(element), _) => (element.trim(), shape),
            (None, Shape::Dynamic { .. }) if c_type.is_empty() => ("char", shape),
            (None, _) => (c_type.trim(), shape),
        };
        let by_type = || Int::named(c_type, target).is_some_and(|int| int.signed);
        let signed = number("signed:").map_or_else(by_type, |signed| signed == 1);
        let count = count.parse().ok().filter(|&count| count > 0);
        let sound = !name.is_empty() && !c_type.is_empty();
        sound.then(|| Self { count, ..Self::new(c_type, name, offset, size, signed, shape) })
    }

    /// Its line in a format.
    pub(super) fn line(&self, target: Target) -> String {
        let Self { name, c_type, offset, size, .. } = self;
        let declaration = match self.shape {
            Shape::Scalar => format!("{c_type} {name}"),
            Shape::Array if *size == 0 => format!("{c_type} {name}[]"),
            Shape::Array => {
                format!("{c_type} {name}[{}]", size / usize::from(self.element(target).size))
            }
            Shape::Dynamic { relative } => {
                let location = if relative { "__rel_loc" } else { "__data_loc" };
                let brackets = if c_type == "cpumask_t" { "" } else { "[]" };
                format!("{location} {c_type}{brackets} {name}")
            }
        };
        let signed = u8::from(self.signed);
        format!("\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{signed};\n")
    }

    /// The type of the whole field, if it is one number.
    pub(super) fn slot(&self) -> Option<Int> {
        let whole = self.shape == Shape::Scalar && matches!(self.size, 1 | 2 | 4 | 8);
        whole.then_some(Int { size: self.size as u8, signed: self.signed })
    }

    /// The type of an array's elements: bytes, if the format does not show what they are.
    pub(super) fn element(&self, target: Target) -> Int {
        let counted = self
            .count
            .filter(|count| self.size.is_multiple_of(*count))
            .map(|count| self.size / count);
        let named = Int::named(&self.c_type, target).filter(|_| self.shape != Shape::Scalar);
        match (counted, named) {
            (Some(size @ (1 | 2 | 4 | 8)), _) => {
                let by_name = named.filter(|int| usize::from(int.size) == size);
                by_name.unwrap_or(Int { size: size as u8, signed: self.signed })
            }
            (_, named) => named.unwrap_or(Int::BYTE),
        }
    }

    /// The kernel stores each argument of a syscall as an unsigned long, whatever its type.
    pub(super) fn declared_kind(&self, in_syscall: bool, target: Target) -> Kind {
        let pointer = is_pointer(&self.c_type);
        match self.slot() {
            Some(slot) if pointer => Kind::Pointer(Int::unsigned(slot.size)),
            Some(slot) => Kind::Integer(match Int::named(&self.c_type, target) {
                Some(declared) if in_syscall && declared.size <= slot.size => declared,
                _ => slot,
            }),
            None if is_char(&self.c_type) => Kind::Text,
            None if self.c_type == "cpumask_t" => Kind::Cpus,
            None if pointer => Kind::Pointers(self.element(target)),
            None => Kind::Integers(self.element(target)),
        }
    }

    /// An element of a fixed array of numbers, as a field of its own.
    pub fn at(&self, index: usize) -> Option<Self> {
        let (kind, size) = match (self.kind, self.shape) {
            (Kind::Integers(int), Shape::Array) => (Kind::Integer(int), usize::from(int.size)),
            (Kind::Pointers(int), Shape::Array) => (Kind::Pointer(int), usize::from(int.size)),
            _ => return None,
        };
        (index < self.size / size).then(|| Self {
            name: format!("{}[{index}]", self.name),
            offset: self.offset + index * size,
            shape: Shape::Scalar,
            size,
            kind,
            ..self.clone()
        })
    }

    /// For a field that says more of a system call's argument, the name of that.
    pub fn argument(&self) -> Option<&str> {
        let (name, _) = self
            .name
            .strip_prefix("__")?
            .rsplit_once('_')
            .filter(|it| matches!(it.1, "val" | "mem" | "path"))?;
        matches!(self.shape, Shape::Dynamic { .. }).then_some(name)
    }

    /// The name of the [`Role::Presence`] field for a field of this name.
    pub fn presence_name(name: &str) -> String {
        format!("__{name}_known")
    }

    /// For such a field, the name of the other.
    pub fn presence_of(&self) -> Option<&str> {
        self.name.strip_prefix("__")?.strip_suffix("_known")
    }

    /// `None` if the record leaves it out.
    #[inline]
    pub(super) fn check_present(&self, raw: &[u8]) -> Option<()> {
        self.presence.is_none_or(|at| raw.get(at).is_some_and(|&it| it != 0)).then_some(())
    }

    /// Its bytes in a record; for a dynamic field, those that it points to.
    #[inline]
    pub fn bytes<'a>(&self, raw: &'a [u8], target: Target) -> Option<&'a [u8]> {
        let end = self.offset + self.size;
        match self.shape {
            Shape::Array if self.size == 0 => raw.get(self.offset..),
            Shape::Scalar | Shape::Array => raw.get(self.offset..end),
            Shape::Dynamic { relative } => {
                let location = self.unsigned(raw, target)? as u32 as usize;
                let start = (location & 0xffff) + if relative { end } else { 0 };
                raw.get(start..start + (location >> 16))
            }
        }
    }

    /// Its whole slot, as a number.
    #[inline]
    pub fn unsigned(&self, raw: &[u8], target: Target) -> Option<u64> {
        let size = matches!(self.size, 1 | 2 | 4 | 8).then_some(self.size as u8)?;
        Int::unsigned(size).read(raw.get(self.offset..)?, target)
    }

    /// The offset and type of its value, if that is one number.
    #[inline]
    pub fn number_at(&self, target: Target) -> Option<(usize, Int)> {
        let (Kind::Integer(int) | Kind::Pointer(int)) = self.kind else { return None };
        let unused = if target.big_endian { self.size.checked_sub(int.size.into())? } else { 0 };
        Some((self.offset + unused, int))
    }

    /// Its value if that is one number, widened by its sign.
    #[inline]
    pub fn number(&self, raw: &[u8], target: Target) -> Option<u64> {
        let (offset, int) = self.number_at(target)?;
        self.check_present(raw)?;
        int.read(raw.get(offset..)?, target)
    }
}
