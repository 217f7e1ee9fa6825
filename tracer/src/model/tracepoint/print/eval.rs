//! The value of an expression in a record. `None` means that it is not known.

use super::expr::{Expr, Node, Type};
use crate::model::tracepoint::value::{bit, element};
use crate::model::tracepoint::{Format, Role, Target};
use crate::model::wire::until_nul;

#[derive(Clone, Copy)]
pub struct Evaluator<'a> {
    pub format: &'a Format,
    pub raw: &'a [u8],
    pub buffers: bool,
    /// If set, a number that has no name is not known. Otherwise it is shown as a number.
    pub names_only: bool,
}

/// Appends formatted text to a `Vec`, which cannot fail.
macro_rules! put {
    ($out:expr, $($argument:tt)*) => {{ let _ = std::io::Write::write_fmt($out, format_args!($($argument)*)); }};
}
pub(super) use put;

impl<'a> Evaluator<'a> {
    pub fn number(&self, expr: &'a Expr) -> Option<u64> {
        let target = self.format.target;
        let int = expr.int(target).ok()?;
        Some(int.wrap(match &*expr.node {
            Node::Number(number) => *number,
            Node::Field(at) => self.format.fields.get(*at)?.unsigned(self.raw, target)?,
            Node::Length(at) => self.field(*at)?.len() as u64,
            Node::First(array) => int.read(self.bytes(array)?, target)?,
            Node::Cast(value) => self.number(value)?,
            Node::SwapBytes(value) => self.number(value)?.swap_bytes() >> (64 - 8 * int.size),
            Node::Binary(operator, int, left, right) => {
                operator.apply(*int, self.number(left)?, self.number(right)?)?
            }
            Node::Choice(condition, yes, no) => self.number(self.chosen(condition, yes, no)?)?,
            _ => return None,
        }))
    }

    fn chosen(&self, condition: &'a Expr, yes: &'a Expr, no: &'a Expr) -> Option<&'a Expr> {
        Some(if self.number(condition)? != 0 { yes } else { no })
    }

    fn field(&self, at: usize) -> Option<&'a [u8]> {
        let field = self.format.fields.get(at)?;
        let hidden = field.role == Role::Buffer && !self.buffers;
        if hidden { Some(&[]) } else { field.bytes(self.raw, self.format.target) }
    }

    pub fn bytes(&self, expr: &'a Expr) -> Option<&'a [u8]> {
        match &*expr.node {
            Node::Literal(bytes) => Some(bytes),
            Node::Field(at) => self.field(*at).filter(|_| matches!(expr.ty, Type::Array(_))),
            Node::Skip(array, count) => {
                let size = array.element().ok()?.size;
                self.bytes(array)?.get(self.number(count)?.checked_mul(size.into())? as usize..)
            }
            Node::Choice(condition, yes, no) => self.bytes(self.chosen(condition, yes, no)?),
            _ => None,
        }
    }

    /// What `%s` shows.
    pub fn text(&self, expr: &'a Expr, out: &mut Vec<u8>) -> Option<()> {
        let target = self.format.target;
        match (&*expr.node, expr.ty) {
            (Node::Choice(condition, yes, no), _) => {
                self.text(self.chosen(condition, yes, no)?, out)?
            }
            (Node::Symbolic(value, entries), _) => {
                let value = self.number(value)?;
                self.name(
                    entries.iter().find(|entry| entry.0 == value).map(|entry| &*entry.1),
                    value,
                    out,
                )?;
            }
            (Node::Flags(value, delimiter, entries), _) => {
                flags(self.number(value)?, delimiter, entries, out)
            }
            (Node::Hex(bytes, len, separator), _) => {
                hex(self.bytes(bytes)?.get(..self.count(len)?)?, separator, out)
            }
            (Node::Elements(array, count), _) => {
                let (bytes, int) = (self.bytes(array)?, array.element().ok()?);
                out.push(b'{');
                for at in 0..self.count(count)? {
                    put!(
                        out,
                        "{}{:#x}",
                        if at == 0 { "" } else { "," },
                        element(bytes, int, at, target)?
                    );
                }
                out.push(b'}');
            }
            (Node::Bitmask(mask), _) => {
                self.bytes(mask).and_then(|mask| bitmask(mask, 8 * mask.len(), target, out))?
            }
            (_, Type::Array(_)) => out.extend_from_slice(until_nul(self.bytes(expr)?)),
            _ => match self.number(expr)? {
                0 if !self.names_only => out.extend_from_slice(b"(null)"),
                address => self.name(self.format.strings.get(address), address, out)?,
            },
        }
        Some(())
    }

    pub fn count(&self, expr: &'a Expr) -> Option<usize> {
        Some((self.number(expr)? as i32).max(0) as usize)
    }

    pub fn name(&self, name: Option<&[u8]>, number: u64, out: &mut Vec<u8>) -> Option<()> {
        match name {
            Some(name) => out.extend_from_slice(name),
            None if self.names_only => return None,
            None => put!(out, "{number:#x}"),
        }
        Some(())
    }
}

/// Each entry whose bits are all set takes them, in the table's order. The rest follow as a number.
fn flags(mut bits: u64, delimiter: &[u8], entries: &[(u64, Vec<u8>)], out: &mut Vec<u8>) {
    let mut separator = &[][..];
    // Entries of no bits always match, so the number of names needs a bound of its own.
    let mut names = 0;
    for (mask, name) in entries {
        if bits != 0 && bits & mask == *mask && names < 128 {
            bits &= !mask;
            names += 1;
            out.extend_from_slice(std::mem::replace(&mut separator, delimiter));
            out.extend_from_slice(name);
        }
    }
    if bits != 0 {
        out.extend_from_slice(separator);
        put!(out, "{bits:#x}");
    }
}

pub fn hex(bytes: &[u8], separator: &str, out: &mut Vec<u8>) {
    for (at, byte) in bytes.iter().enumerate() {
        put!(out, "{}{byte:02x}", if at == 0 { "" } else { separator });
    }
}

/// The first `bits` of a bitmap in groups of 32, the highest first.
pub fn bitmask(bitmap: &[u8], bits: usize, target: Target, out: &mut Vec<u8>) -> Option<()> {
    for digit in (0..bits.div_ceil(4)).rev() {
        let mut value = 0;
        for at in 4 * digit..bits.min(4 * digit + 4) {
            value |= u8::from(bit(bitmap, at, target)?) << (at % 4);
        }
        put!(out, "{value:x}{}", if digit % 8 == 0 && digit > 0 { "," } else { "" });
    }
    Some(())
}
