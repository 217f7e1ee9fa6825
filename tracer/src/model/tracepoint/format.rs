//! A tracefs `format` file. A format that we make up is written as such a text too.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::print::{self, Print};
use super::signature::{Argument, Call, is_in_class};
use super::{Decoded, Field, Int, KernelStrings, Kind, Role};

/// The longest format file. The kernel's longest have about 20 kB.
const MAX_TEXT: usize = 1 << 20;
const MAX_FIELDS: usize = 512;

/// The machine whose records a format describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub big_endian: bool,
    pub long_size: u8,
}

impl Target {
    pub const HOST: Self = Self { big_endian: false, long_size: 8 };

    pub(super) fn long(self, signed: bool) -> Int {
        Int { size: if self.long_size == 4 { 4 } else { 8 }, signed }
    }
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
    /// Whoever reads the format sets these, if it [`needs_strings`](Self::needs_strings).
    pub strings: Arc<KernelStrings>,
    pub(super) print: Print,
    pub(super) decoded: Vec<Decoded>,
    pub(super) call: Option<Call>,
    shows_symbols: bool,
    /// Places in `fields`.
    visible: Vec<usize>,
}

impl Format {
    /// A print format that makes no sense is no error: it costs only what it would have decoded.
    pub fn parse(system: &str, text: &str, target: Target) -> Result<Self> {
        ensure!(text.len() <= MAX_TEXT, "the format is longer than {MAX_TEXT} bytes");
        let (head, print_fmt) = text.split_once("\nprint fmt: ").unwrap_or((text, ""));
        let value = |key| head.lines().find_map(|line| line.strip_prefix(key)).map(str::trim);
        let mut fields = Vec::new();
        for line in head.lines().map(str::trim) {
            if let Some(line) = line.strip_prefix("field:").or(line.strip_prefix("field special:"))
            {
                ensure!(fields.len() < MAX_FIELDS, "the format has more than {MAX_FIELDS} fields");
                let excerpt = || line.chars().take(120).collect::<String>();
                fields.push(
                    Field::parse(line, target)
                        .with_context(|| format!("bad field {:?}", excerpt()))?,
                );
            }
        }
        let mut format = Self {
            system: system.into(),
            name: value("name:").context("the format has no name")?.into(),
            id: value("ID:").and_then(|id| id.parse().ok()).context("the format has no ID")?,
            fields,
            print_fmt: print_fmt.trim().into(),
            text: text.into(),
            target,
            strings: Arc::default(),
            print: Print::default(),
            decoded: Vec::new(),
            call: None,
            shows_symbols: ["%ps", "%pS", "%pf", "%pF"].iter().any(|it| print_fmt.contains(it)),
            visible: Vec::new(),
        };
        format.settle_fields();
        format.print = Print::compile(&format);
        for at in format.print.pointers() {
            let kind = &mut format.fields[at].kind;
            *kind = match *kind {
                Kind::Integer(int) => Kind::Pointer(Int::unsigned(int.size)),
                Kind::Integers(int) => Kind::Pointers(Int::unsigned(int.size)),
                other => other,
            };
        }
        format.call = Call::of(&format);
        format.decoded = Decoded::all(&format);
        Ok(format)
    }

    fn settle_fields(&mut self) {
        let in_syscall = self.is_syscall();
        for at in 0..self.fields.len() {
            let (name, offset) = (self.fields[at].presence_of(), self.fields[at].offset);
            let own = name.and_then(|name| self.fields.iter().position(|it| it.name == name));
            if let Some(own) = own {
                (self.fields[own].presence, self.fields[at].role) = (Some(offset), Role::Presence);
            }
        }
        for at in 0..self.fields.len() {
            let field = &self.fields[at];
            // An enter has room for what its span will say of the result.
            let role = match field
                .argument()
                .filter(|&name| name == "ret" || self.field(name).is_some())
            {
                Some(_) if field.name.ends_with("_mem") => Role::Struct,
                Some(_) if field.name.ends_with("_path") => Role::Descriptor,
                Some(argument) if self.is_buffer(field, argument) => Role::Buffer,
                Some(_) => Role::String,
                None => field.role,
            };
            self.fields[at].kind = field.declared_kind(in_syscall, self.target);
            self.fields[at].role = role;
            let is_first = self.fields[..at].iter().all(|other| other.name != self.fields[at].name);
            self.visible.extend((role == Role::Value && is_first).then_some(at));
        }
    }

    /// The kernel declares all memory that it copies for a syscall as `char[]`. The usual name
    /// also counts, so that a call newer than our table gives nothing away.
    fn is_buffer(&self, field: &Field, argument: &str) -> bool {
        let is_memory =
            |kind| matches!(kind, Argument::Input | Argument::Output | Argument::Memory);
        argument == "buf"
            || self.arguments().any(|(own, kind)| own.name == argument && is_memory(kind))
            || ["__print_dynamic_array(", "__print_array(__get_dynamic_array("]
                .iter()
                .any(|helper| self.print_fmt.contains(&format!("{helper}{}", field.name)))
    }

    /// True for the events of one syscall, as opposed to `raw_syscalls` and all others.
    pub fn is_syscall(&self) -> bool {
        self.system == "syscalls"
    }

    /// True for the events of probes, and for their spans.
    pub fn is_probe(&self) -> bool {
        self.is_user_probe() || matches!(&*self.system, "kprobe" | "kretprobe")
    }

    pub fn is_user_probe(&self) -> bool {
        matches!(&*self.system, "uprobe" | "uretprobe" | "usdt")
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }

    /// A field as users type it: `NAME`, `fields.NAME`, or an element as in `args[0]`. Letter case
    /// counts only where it must.
    pub fn lookup(&self, text: &str) -> Option<Field> {
        let text = text.strip_prefix("fields.").unwrap_or(text);
        let named = |name: &str| {
            let exact = self.visible_fields().find(|field| field.name == name);
            exact.or_else(|| self.visible_fields().find(|it| it.name.eq_ignore_ascii_case(name)))
        };
        match text.strip_suffix(']').and_then(|text| text.split_once('[')) {
            Some((array, index)) => named(array)?.at(index.parse().ok()?),
            None => named(text).cloned(),
        }
    }

    /// The string of a system call's first file name, or else what its first descriptor is.
    pub fn path(&self) -> Option<&Field> {
        let data = |role| {
            self.call()?
                .slots()
                .find_map(|it| Some(&self.fields[it.data?]).filter(|it| it.role == role))
        };
        let has_file = self.syscall().is_some_and(|call| is_in_class(call, "file"));
        let [first, second] = if has_file {
            [Role::String, Role::Descriptor]
        } else {
            [Role::Descriptor, Role::String]
        };
        data(first)
            .or(data(second))
            .or_else(|| self.fields.iter().find(|field| field.role == Role::String))
    }

    /// The fields that users see, each name once.
    pub fn visible_fields(&self) -> impl Iterator<Item = &Field> {
        self.visible.iter().map(|&at| &self.fields[at])
    }

    /// Where the last field ends; the data of dynamic fields follows.
    pub fn fixed_size(&self) -> usize {
        self.fields.iter().map(|field| field.offset + field.size).max().unwrap_or(0)
    }

    /// Why its print format, or a part of it, cannot be evaluated.
    pub fn print_problem(&self) -> Option<&str> {
        self.print.problem.as_deref()
    }

    /// True if its text names the kernel's functions that its fields point to.
    pub fn shows_kernel_symbols(&self) -> bool {
        self.shows_symbols
    }

    /// True if its records point to strings that the kernel lists in `printk_formats`.
    pub fn needs_strings(&self) -> bool {
        self.print.shows_kernel_strings()
    }

    /// The enumerators that the kernel left in its print format without their values.
    pub(crate) fn unknown_constants(&self) -> Vec<&str> {
        let mut names = self
            .print_problem()
            .map(|_| print::constant_names(&self.print_fmt))
            .unwrap_or_default();
        names.retain(|name| self.field(name).is_none());
        names
    }

    /// The same format with values in place of those [`unknown_constants`](Self::unknown_constants)
    /// that `value` knows. They are in its text, so a recording keeps them.
    pub(crate) fn with_constants(&self, value: impl Fn(&str) -> Option<i64>) -> Result<Self> {
        let head = self.text.split_once("\nprint fmt: ").map_or(&*self.text, |(head, _)| head);
        let (mut text, mut copied) = (format!("{head}\nprint fmt: "), 0);
        for name in self.unknown_constants() {
            let Some(value) = value(name) else { continue };
            let start = name.as_ptr().addr() - self.print_fmt.as_ptr().addr();
            text += &self.print_fmt[copied..start];
            text += &if value < 0 { format!("({value})") } else { value.to_string() };
            copied = start + name.len();
        }
        text = text + &self.print_fmt[copied..] + "\n";
        Ok(Self {
            strings: Arc::clone(&self.strings),
            ..Self::parse(&self.system, &text, self.target)?
        })
    }

    /// The same event with other fields and another print format.
    pub fn with_fields(&self, fields: &[Field], print_fmt: &str) -> Result<Self> {
        let format =
            Self::made_up(&self.system, &self.name, self.id, fields, print_fmt, self.target)?;
        Ok(Self { strings: Arc::clone(&self.strings), ..format })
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
            fields
                .iter()
                .filter(|field| field.common == common)
                .map(|field| field.line(target))
                .collect()
        };
        let (common, own) = (lines(true), lines(false));
        let text =
            format!("name: {name}\nID: {id}\nformat:\n{common}\n{own}\nprint fmt: {print_fmt}\n");
        Self::parse(system, &text, target)
    }
}
