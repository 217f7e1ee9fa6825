//! A number as names: one of several, a set of flags, or both.

use std::io::Write;

use crate::model::tracepoint::Arch;

pub type Table = &'static [(u64, &'static str)];

/// A [`Table`], from runs of names that each follow the module that has their values.
macro_rules! named {
    ($($module:ident: $($name:ident $(= $value:literal)?)*);*) => {
        &[$($((named!(@value $module $name $($value)?), stringify!($name)),)*)*]
    };
    (@value own $name:ident $value:literal) => { i64::cast_unsigned($value) };
    (@value $module:ident $name:ident) => { $module::$name as i64 as u64 };
}
pub(super) use named;

#[derive(Debug, PartialEq, Eq)]
pub struct Names {
    /// Bits that together hold one of several values.
    pub choices: &'static [(u64, Table)],
    /// A flag of several bits comes before its parts. One that is 0 stands for no flag at all.
    pub flags: Table,
    /// More flags, on x86-64 and on arm64.
    pub own: [Table; 2],
    /// The lowest nine bits are permissions.
    pub has_mode: bool,
    /// If this is not empty, the whole number is one of these.
    pub values: Table,
}

pub const fn mixed(choices: &'static [(u64, Table)], flags: Table) -> Names {
    Names { choices, flags, own: [&[]; 2], has_mode: false, values: &[] }
}

pub const fn flags(flags: Table) -> Names {
    mixed(&[], flags)
}

pub const fn one_of(values: Table) -> Names {
    Names { values, ..flags(&[]) }
}

/// Values of 32 bits are compared as such, as a register's upper half may be anything.
fn find(table: Table, number: u64) -> Option<&'static str> {
    table.iter().find(|(value, _)| *value as u32 == number as u32).map(|(_, name)| *name)
}

impl Names {
    pub const fn with_own(self, x86_64: Table, arm64: Table) -> Self {
        Self { own: [x86_64, arm64], ..self }
    }

    pub const fn with_mode(self) -> Self {
        Self { has_mode: true, ..self }
    }

    fn all_flags(&self, arch: Arch) -> impl Iterator<Item = &(u64, &'static str)> {
        self.flags.iter().chain(self.own[usize::from(arch == Arch::Aarch64)])
    }

    pub fn all(&self, arch: Arch) -> impl Iterator<Item = &(u64, &'static str)> {
        self.choices
            .iter()
            .flat_map(|(_, table)| *table)
            .chain(self.values)
            .chain(self.all_flags(arch))
    }

    /// Bits that have no name are shown in hexadecimal. `None` if nothing has one.
    pub fn write(&self, mut number: u64, arch: Arch, out: &mut Vec<u8>) -> Option<()> {
        if !self.values.is_empty() || number == 0 && self.choices.is_empty() {
            out.extend(
                find(self.values, number).or(find(self.flags, 0).filter(|_| number == 0))?.bytes(),
            );
            return Some(());
        }
        let start = out.len();
        let add = |name: &str, out: &mut Vec<u8>| {
            out.extend((out.len() > start).then_some(b'|').into_iter().chain(name.bytes()));
        };
        for &(mask, table) in self.choices {
            if let Some(name) = find(table, number & mask) {
                add(name, out);
                number &= !mask;
            }
        }
        for &(bits, name) in self.all_flags(arch) {
            if bits != 0 && number & bits == bits {
                add(name, out);
                number &= !bits;
            }
        }
        if self.has_mode {
            add(&octal(number & 0o777), out);
            number &= !0o777;
        }
        (out.len() > start).then(|| (number != 0).then(|| write!(out, "|{number:#x}"))).map(drop)
    }
}

pub fn octal(number: u64) -> String {
    if number == 0 { "000".into() } else { format!("0{number:02o}") }
}
