//! What a record's numbers mean: the strings under `decoded`, and the numbers behind their names.

use super::print::Naming;
use super::signature::call_name;
use super::syscall::{self, Arch};
use super::{Field, Format, Role, Shape};
use crate::model::wire::until_nul;

pub trait KernelSymbols {
    /// The function or variable at an address, and how far into it the address lies.
    fn find(&mut self, address: u64) -> Option<(&str, u64)>;
}

/// What decoding needs besides the record.
#[derive(Default)]
pub struct DecodeContext<'a> {
    /// The numbering of the sample's syscalls.
    pub arch: Option<Arch>,
    /// Whether to show the data of [`Role::Buffer`] fields.
    pub buffers: bool,
    pub symbols: Option<&'a mut dyn KernelSymbols>,
}

/// One string that an event's records may have.
#[derive(Clone, Debug)]
pub struct Decoded {
    pub name: String,
    source: Source,
}

/// Numbers are places in [`Format::fields`].
#[derive(Clone, Debug)]
enum Source {
    Constant(String),
    Syscall(usize),
    Errno(usize),
    UserMemory(usize),
    Print(Naming),
    /// A place among [`Call::slots`](super::signature::Call::slots), and its field if that alone says it.
    Argument(usize, Option<usize>),
}

/// What a decoded string depends on, for those who cache it. The context always has a say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depends<'a> {
    OnNothing,
    /// On the whole slot of this field, which holds few different values.
    On(&'a Field),
    OnRecord,
}

/// The table of one `__print_symbolic` or `__print_flags`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub field: String,
    /// `None` for `__print_symbolic`.
    pub delimiter: Option<String>,
    pub entries: Vec<(u64, String)>,
}

impl Decoded {
    pub(super) fn all(format: &Format) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        let mut add = |name: &str, source| {
            if all.iter().all(|other| other.name != name) {
                all.push(Self { name: name.into(), source });
            }
        };
        let place = |name| format.fields.iter().position(|field| field.name == name);
        let raw_syscall = format.system == "raw_syscalls";
        if let Some(call) = format.syscall() {
            add("syscall", Source::Constant(call_name(call).into()));
        } else if let Some(id) = place("id").filter(|_| raw_syscall) {
            add("syscall", Source::Syscall(id));
        }
        for (at, field) in format.fields.iter().enumerate() {
            if let Some(argument) =
                field.argument().filter(|_| matches!(field.role, Role::String | Role::Buffer))
            {
                add(argument, Source::UserMemory(at));
            }
        }
        if let Some(ret) = place("ret").filter(|_| raw_syscall || format.is_syscall()) {
            add("errno", Source::Errno(ret));
        }
        for naming in format.print.namings(format) {
            let field = &format.fields[naming.field];
            if field.role == Role::Value && !field.common {
                add(&field.name, Source::Print(naming));
            }
        }
        for (place, slot) in format.call().into_iter().flat_map(|call| call.slots()).enumerate() {
            if let Some(is_alone) = slot.is_described() {
                add(
                    &format.fields[slot.field].name,
                    Source::Argument(place, is_alone.then_some(slot.field)),
                );
            }
        }
        all
    }

    pub fn depends<'a>(&self, format: &'a Format) -> Depends<'a> {
        let on = |at: usize| {
            format
                .fields
                .get(at)
                .filter(|field| field.slot().is_some())
                .map_or(Depends::OnRecord, Depends::On)
        };
        match &self.source {
            Source::Constant(_) => Depends::OnNothing,
            Source::Syscall(at) | Source::Argument(_, Some(at)) => on(*at),
            Source::Print(naming) if naming.depends_only_on_field() => on(naming.field),
            _ => Depends::OnRecord,
        }
    }

    /// True if this field alone says it, be that a number or an array such as an address.
    pub fn explains(&self, field: &Field, format: &Format) -> bool {
        match &self.source {
            Source::Print(naming) if field.shape == Shape::Array => {
                naming.depends_only_on_field() && format.fields[naming.field] == *field
            }
            _ => self.depends(format) == Depends::On(field),
        }
    }

    /// True if the event's name or [`Format::print`] already says it, if only as a number.
    pub fn is_printed(&self, format: &Format) -> bool {
        match self.source {
            Source::Constant(_) | Source::Print(_) | Source::Argument(_, Some(_)) => true,
            Source::Syscall(_) | Source::Errno(_) | Source::Argument(..) => false,
            Source::UserMemory(at) => {
                format.fields.get(at).is_some_and(|field| format.print_fmt.contains(&field.name))
            }
        }
    }

    /// True if [`DecodeContext::arch`] must be the sample's own, and not just the machine's.
    pub fn needs_task_arch(&self) -> bool {
        matches!(self.source, Source::Syscall(_))
    }
}

impl Format {
    /// The strings that its records may have, each name once.
    pub fn decoded(&self) -> &[Decoded] {
        &self.decoded
    }

    /// Appends one of [`decoded`](Self::decoded) for a record to `out`. The text need not be UTF-8.
    /// If it is not known, this appends nothing and returns false.
    pub fn decode(
        &self,
        decoded: &Decoded,
        raw: &[u8],
        context: &mut DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> bool {
        let number = |at: usize| self.fields.get(at)?.number(raw, self.target);
        let text = match decoded.source {
            Source::Print(ref naming) => {
                return whole_or_nothing(out, |out| naming.write(self, raw, context, out));
            }
            Source::Argument(place, _) => {
                return whole_or_nothing(out, |out| self.describe(place, raw, context, out));
            }
            Source::Constant(ref text) => Some(text.as_bytes()),
            Source::Syscall(at) => {
                number(at).and_then(|id| context.arch?.syscall_name(id)).map(str::as_bytes)
            }
            Source::Errno(at) => number(at)
                .and_then(|ret| syscall::errno_name(context.arch, ret.wrapping_neg()))
                .map(str::as_bytes),
            Source::UserMemory(at) => {
                self.fields.get(at).and_then(|field| self.user_memory(field, raw, context.buffers))
            }
        };
        text.map(|text| out.extend_from_slice(text)).is_some()
    }

    /// Appends the text that the kernel would print for a record. If the print format cannot be
    /// evaluated, this appends nothing and returns false.
    pub fn print(&self, raw: &[u8], context: &mut DecodeContext<'_>, out: &mut Vec<u8>) -> bool {
        whole_or_nothing(out, |out| self.print.write(self, raw, context, out))
    }

    /// A syscall's string, unless it is unknown, cut or mangled; or its buffer, if that is wanted.
    pub fn user_memory<'a>(&self, field: &Field, raw: &'a [u8], buffers: bool) -> Option<&'a [u8]> {
        let bytes = field.bytes(raw, self.target).filter(|bytes| !bytes.is_empty())?;
        if field.role == Role::Buffer {
            return buffers.then_some(bytes);
        }
        // The kernel's own copy ends in "..." if it was too long, and has a dot in place of each
        // control byte. Those include 0x80 to 0x9f, the loss of which breaks UTF-8.
        let text = until_nul(bytes);
        let damaged =
            text.ends_with(b"...") || (text.contains(&b'.') && str::from_utf8(text).is_err());
        (!damaged || self.field("common_flags").is_none()).then_some(text)
    }

    /// The names that stand for numbers in a field, each with its number widened by its sign:
    /// symbolic names, flags, syscalls, and errors (which are negative).
    pub fn constants(&self, field: &str, arch: Option<Arch>) -> Vec<(String, u64)> {
        let mut constants = Vec::new();
        let is_it = |at: usize| self.fields[at].name == field;
        for decoded in &self.decoded {
            match decoded.source {
                Source::Syscall(at) if is_it(at) => {
                    let calls = arch.into_iter().flat_map(Arch::syscalls);
                    constants.extend(calls.map(|(name, number)| (name.into(), number)));
                }
                Source::Errno(at) if is_it(at) => {
                    let errors = syscall::errnos(arch);
                    constants
                        .extend(errors.map(|(name, errno)| (name.into(), errno.wrapping_neg())));
                }
                Source::Print(ref naming) if is_it(naming.field) => {
                    let int = self.fields[naming.field].number_at(self.target).map(|(_, int)| int);
                    let named = self.print.constants(naming.field).into_iter();
                    constants
                        .extend(named.filter_map(|(name, number)| Some((name, int?.wrap(number)))));
                    // No table names the absence of flags, as `R` is for a task's state.
                    let (zeros, mut name) = (vec![0; self.fixed_size()], Vec::new());
                    if naming.depends_only_on_field()
                        && int.is_some()
                        && self.decode(decoded, &zeros, &mut DecodeContext::default(), &mut name)
                    {
                        let zero = (String::from_utf8_lossy(&name).into_owned(), 0);
                        constants.extend((!constants.contains(&zero)).then_some(zero));
                    }
                }
                _ => {}
            }
        }
        for slot in
            self.call().into_iter().flat_map(|call| call.slots()).filter(|it| is_it(it.field))
        {
            let int = self.fields[slot.field].number_at(self.target).map(|(_, int)| int);
            for (number, name) in slot.names(arch) {
                let is_new = constants.iter().all(|(known, _)| known != name);
                constants.extend(int.filter(|_| is_new).map(|int| (name.into(), int.wrap(number))));
            }
        }
        constants
    }

    /// The tables of its print format.
    pub fn tables(&self) -> Vec<Table> {
        self.print.tables(self)
    }
}

fn whole_or_nothing(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> Option<()>) -> bool {
    let start = out.len();
    let written = write(out).is_some();
    if !written {
        out.truncate(start);
    }
    written
}
