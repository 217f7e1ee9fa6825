//! A system call as text: `name(arguments) = result  <duration>`.

use super::buffer::Buffer;
use super::escape;
use crate::model::span;
use crate::model::tracepoint::signature::{Argument, Slot, Struct, call_name, limit};
use crate::model::tracepoint::{Field, Format, Kind, syscall};
use crate::resolve::SampleView;
use crate::text::units;

/// Whether [`write`] can show its samples: it is a system call's span, or its enter.
pub fn is_call(format: &Format) -> bool {
    format.is_syscall() && !format.name.starts_with("sys_exit_")
        || format.system == "raw_syscalls" && format.field("args").is_some()
}

/// `is_partial`: the call began before its span did.
pub fn write(sample: &mut SampleView<'_>, is_partial: bool, out: &mut Buffer) {
    let Some((format, raw)) = sample.tracepoint() else { return };
    let mut call = Call { format, raw, sample, out };
    match format.syscall() {
        Some(name) => call.named(call_name(name)),
        None => call.numbered(),
    }
    let Call { sample, out, .. } = call;
    let time = sample.span().map(|(_, duration)| (duration, units::readable_time(duration.into())));
    let least = if is_partial { "at least " } else { "" };
    match time {
        Some((0, _)) if span::is_unfinished(sample.event()) => {
            out.push(b"  <unfinished, already blocked>")
        }
        Some((_, time)) if span::is_unfinished(sample.event()) => {
            write!(out, "  <unfinished after {least}{time}>")
        }
        Some((_, time)) => write!(out, "  <{least}{time}>"),
        None => out.push(b" = ?"),
    }
    super::text::fetched(sample, out);
}

struct Call<'a, 'b> {
    format: &'a Format,
    raw: &'a [u8],
    sample: &'a mut SampleView<'b>,
    out: &'a mut Buffer,
}

impl Call<'_, '_> {
    fn number(&self, field: &Field) -> Option<u64> {
        field.number(self.raw, self.format.target)
    }

    /// Shows the decoded string of this name, if the record has it.
    fn decoded(&mut self, name: &str, write: impl FnOnce(&[u8], &mut Buffer)) -> Option<()> {
        let decoded = self.format.decoded().iter().find(|it| it.name == name)?;
        self.sample.decode(decoded).map(|text| write(text, self.out))
    }

    fn named(&mut self, name: &str) {
        let Some(call) = self.format.call() else { return };
        escape::text(name.as_bytes(), self.out);
        self.out.push(b"(");
        for (place, slot) in call
            .arguments
            .iter()
            .enumerate()
            .filter(|(place, _)| self.format.is_used(*place, self.raw))
        {
            self.out.push(if place == 0 { b"" } else { b", " });
            // The whole length of its data is the result, or else the next argument.
            let length = if slot.kind == Argument::Output {
                call.result.as_ref()
            } else {
                call.arguments.get(place + 1)
            };
            self.slot(slot, length.and_then(|it| self.number(&self.format.fields[it.field])));
        }
        self.out.push(b")");
        if let Some(result) = &call.result
            && self.error(&self.format.fields[result.field]).is_none()
        {
            self.slot(result, None);
        }
    }

    /// A call of `raw_syscalls`, of which only the registers are known.
    fn numbered(&mut self) {
        if self.decoded("syscall", escape::text).is_none() {
            let id = self.format.field("id").and_then(|it| self.number(it));
            write!(self.out, "syscall_{}", id.unwrap_or(0) as i64);
        }
        self.out.push(b"(");
        let arguments =
            self.format.field("args").into_iter().flat_map(|it| (0..6).filter_map(|at| it.at(at)));
        for (place, value) in
            arguments.filter_map(|it| it.number(self.raw, self.format.target)).enumerate()
        {
            self.out.push(if place == 0 { b"" } else { b", " });
            hexadecimal(value, self.out);
        }
        self.out.push(b")");
        if let Some(result) = self.format.field("ret")
            && self.error(result).is_none()
            && let Some(value) = self.number(result)
        {
            write!(self.out, "{}", value as i64);
        }
    }

    /// Starts the result, and ends it too if it is an error.
    fn error(&mut self, result: &Field) -> Option<()> {
        self.out.push(b" = ");
        let value = self.number(result).filter(|&it| (it as i64) < 0)?;
        let named = self.decoded("errno", |name, out| {
            let name = String::from_utf8_lossy(name);
            match syscall::errno_text(&name) {
                _ if name.starts_with("ERESTART") => {
                    write!(out, "? {name} (interrupted, and may be restarted)")
                }
                Some(text) => write!(out, "-1 {name} ({text})"),
                None => write!(out, "-1 {name}"),
            }
        });
        named.or_else(|| {
            (value as i64 >= -4095).then(|| write!(self.out, "-1 (error {})", value.wrapping_neg()))
        })
    }

    fn slot(&mut self, slot: &Slot, length: Option<u64>) {
        use Argument::*;
        let field = &self.format.fields[slot.field];
        let Some(value) = self.number(field) else { return self.out.push(b"?") };
        let kind = self.format.kind_of(slot, self.raw);
        let is_described = match kind {
            Directory if value as i32 == libc::AT_FDCWD => return self.out.push(b"AT_FDCWD"),
            Descriptor | Directory => {
                write!(self.out, "{}", value as i32);
                self.decoded(&field.name, |text, out| between(*b"<>", text, out));
                return;
            }
            Text | Program => self.decoded(&field.name, escape::quoted).or_else(|| {
                // The kernel's own copy of a long string ends with dots, and is not among the decoded.
                let text = self.format.fields[slot.data?].bytes(self.raw, self.format.target)?;
                escape::quoted(text.strip_suffix(b"...\0")?, self.out);
                self.out.push(b"...");
                Some(())
            }),
            Input | Output => self.decoded(&field.name, |data, out| {
                // The kernel's own copy has a NUL or dots after the data.
                let data = &data[..data.len().min(length.unwrap_or(0) as usize).min(limit::DATA)];
                escape::quoted(data, out);
                out.push(if length > Some(data.len() as u64) { b"..." } else { b"" });
            }),
            Out(Struct::Link) => self.decoded(&field.name, escape::quoted),
            In(Struct::Arguments | Struct::Environment) => {
                self.decoded(&field.name, |text, out| between(*b"[]", text, out))
            }
            // Their data is escaped already.
            In(Struct::Vectors | Struct::Message)
            | Out(Struct::Vectors | Struct::Message)
            | Both(Struct::Vectors | Struct::Message) => self.decoded(&field.name, |text, out| {
                for (at, part) in text.split(|&byte| byte == b'\\').enumerate() {
                    out.push(if at == 0 { b"" } else { b"\\" });
                    escape::text(part, out);
                }
            }),
            Value | Hex | Memory => None,
            _ => self.decoded(&field.name, escape::text),
        };
        match (is_described, kind, field.kind) {
            (Some(()), ..) => {}
            (_, _, kind)
                if value == 0 && (matches!(kind, Kind::Pointer(_)) || field.name == "addr") =>
            {
                self.out.push(b"NULL")
            }
            (_, Value | Named(_), Kind::Integer(int))
                if int.signed || value == u64::MAX >> (64 - 8 * u32::from(int.size)) =>
            {
                write!(self.out, "{}", if int.signed { value as i64 } else { -1 })
            }
            // Much that is unsigned is an address at times.
            (_, Value, Kind::Integer(_)) if value < 1 << 32 => write!(self.out, "{value}"),
            _ => hexadecimal(value, self.out),
        }
    }
}

fn between([open, close]: [u8; 2], text: &[u8], out: &mut Buffer) {
    out.push(&[open]);
    escape::text(text, out);
    out.push(&[close]);
}

fn hexadecimal(value: u64, out: &mut Buffer) {
    if value < 10 { write!(out, "{value}") } else { write!(out, "{value:#x}") }
}
