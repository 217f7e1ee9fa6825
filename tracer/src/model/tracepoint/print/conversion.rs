//! One `%` conversion, as the kernel's own `printf` does it.

use super::Problem;
use super::eval::{Evaluator, put};
use super::expr::{Expr, INT, Type};
use super::pointer::Pointer;
use crate::model::tracepoint::{DecodeContext, Int, Target};

/// Wider padding is cut to this.
const MAX_WIDTH: usize = 256;

#[derive(Clone, Debug)]
pub struct Conversion {
    pub style: Style,
    flags: Flags,
    pub width: Option<Expr>,
    pub precision: Option<Expr>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// With its letter: one of `diuoxX`.
    Integer(Int, u8),
    Char,
    String,
    Pointer(Pointer),
}

#[derive(Clone, Copy, Debug, Default)]
struct Flags {
    left: bool,
    zeros: bool,
    prefix: bool,
    /// What stands before a number that is not negative.
    plus: Option<u8>,
}

fn take<'a>(text: &mut &'a [u8], wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|byte| wanted(byte)).count());
    taken
}

impl Conversion {
    /// Takes what follows a `%` off `text`. It takes all its arguments even if one is a problem,
    /// so that the conversions after it get their own.
    pub fn parse(
        text: &mut &[u8],
        target: Target,
        mut argument: impl FnMut() -> Result<Expr, Problem>,
    ) -> Result<Self, Problem> {
        let marks = take(text, |byte| b"-+ #0".contains(byte));
        let has = |mark| marks.contains(&mark);
        let plus = [b'+', b' '].into_iter().find(|&mark| has(mark));
        let flags = Flags { left: has(b'-'), zeros: has(b'0'), prefix: has(b'#'), plus };
        let mut count = |text: &mut &[u8]| {
            if let Some(rest) = text.strip_prefix(b"*") {
                *text = rest;
                return Some(argument().and_then(|count| count.cast(INT, target)));
            }
            let count: u16 = str::from_utf8(take(text, u8::is_ascii_digit)).ok()?.parse().ok()?;
            Some(Ok(Expr::number(count.into(), INT)))
        };
        let width = count(text);
        let precision = match take(text, |&byte| byte == b'.') {
            [] => None,
            _ => count(text).or(Some(Ok(Expr::number(0, INT)))),
        };
        let size = match take(text, |byte| b"hlLzZtj".contains(byte)) {
            b"" => 4,
            b"hh" => 1,
            b"h" => 2,
            b"l" | b"z" | b"Z" | b"t" => target.long(false).size,
            _ => 8,
        };
        let style = match text.split_off_first() {
            Some(&letter @ (b'd' | b'i')) => Ok(Style::Integer(Int::signed(size), letter)),
            Some(&letter @ (b'u' | b'o' | b'x' | b'X')) => {
                Ok(Style::Integer(Int::unsigned(size), letter))
            }
            Some(b'c') => Ok(Style::Char),
            Some(b's') => Ok(Style::String),
            Some(b'p') => Pointer::parse(take(text, u8::is_ascii_alphanumeric)).map(Style::Pointer),
            _ => Err("it has a conversion that the kernel's printf lacks".into()),
        };
        let value = argument()?;
        let style = style?;
        match style {
            Style::String => {}
            Style::Pointer(pointer) if pointer.reads_memory() => drop(value.element()?),
            _ => drop(value.int(target)?),
        }
        Ok(Self {
            style,
            flags,
            width: width.transpose()?,
            precision: precision.transpose()?,
            value,
        })
    }

    /// True for a `%s` of a string that lies in the kernel's memory and not in the record.
    pub fn shows_kernel_string(&self) -> bool {
        self.style == Style::String && matches!(self.value.ty, Type::Pointer | Type::Number(_))
    }

    /// On failure, it may have written a part.
    pub fn write<'a>(
        &'a self,
        evaluator: &Evaluator<'a>,
        context: &mut DecodeContext<'_>,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let count = |count: &'a Option<Expr>| match count {
            Some(count) => evaluator.number(count).map(|count| Some(count as i32)),
            None => Some(None),
        };
        let (mut width, precision) = (count(&self.width)?, count(&self.precision)?);
        let precision = precision.map(|precision| precision.max(0) as usize);
        let start = out.len();
        let mut digits_start = None;
        match self.style {
            Style::Integer(int, letter) => {
                let number = int.wrap(evaluator.number(&self.value)?);
                digits_start = Some(self.integer(number, int.signed, letter, precision, out));
            }
            Style::Char => out.push(evaluator.number(&self.value)? as u8),
            Style::String => {
                evaluator.text(&self.value, out)?;
                out.truncate(precision.map_or(out.len(), |precision| start + precision));
            }
            Style::Pointer(pointer) => {
                let count =
                    width.take_if(|_| pointer.counts_by_width()).map(|count| count.max(0) as usize);
                pointer.write(&self.value, count, evaluator, context, out)?;
            }
        }
        let width = width.unwrap_or(0);
        let missing =
            (width.unsigned_abs() as usize).min(MAX_WIDTH).saturating_sub(out.len() - start);
        match digits_start {
            _ if self.flags.left || width < 0 => pad(out.len(), missing, b' ', out),
            Some(digits_start) if self.flags.zeros => pad(digits_start, missing, b'0', out),
            _ => pad(start, missing, b' ', out),
        }
        Some(())
    }

    /// Returns where its digits start. Unlike C, the kernel gives a zero its `0x` too.
    fn integer(
        &self,
        number: u64,
        signed: bool,
        letter: u8,
        least_digits: Option<usize>,
        out: &mut Vec<u8>,
    ) -> usize {
        let negative = signed && (number as i64) < 0;
        let number = if negative { number.wrapping_neg() } else { number };
        out.extend(if negative { Some(b'-') } else { self.flags.plus.filter(|_| signed) });
        match letter {
            b'x' | b'X' if self.flags.prefix => out.extend([b'0', letter]),
            b'o' if self.flags.prefix && number != 0 => out.push(b'0'),
            _ => {}
        }
        let start = out.len();
        match letter {
            b'x' => put!(out, "{number:x}"),
            b'X' => put!(out, "{number:X}"),
            b'o' => put!(out, "{number:o}"),
            _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
        }
        pad(
            start,
            least_digits.unwrap_or(0).min(MAX_WIDTH).saturating_sub(out.len() - start),
            b'0',
            out,
        );
        start
    }
}

fn pad(at: usize, count: usize, byte: u8, out: &mut Vec<u8>) {
    if count > 0 {
        out.resize(out.len() + count, byte);
        out[at..].rotate_right(count);
    }
}
