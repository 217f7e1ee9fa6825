//! The members of JSON objects. Each is written with a comma in front, and the first comma of an
//! object or list becomes its opening bracket, so no member needs to know what came before it.

use std::fmt::Display;

use crate::sink::print::buffer::{Buffer, NUMBER};
use crate::sink::print::escape;

impl Buffer {
    /// `name` is short, and needs no escaping.
    #[inline(always)]
    pub(super) fn key(&mut self, name: &str) {
        let mut pen = self.pen::<64>();
        pen.push(b",\"");
        pen.push(name.as_bytes());
        pen.push(b"\":");
    }

    #[inline]
    pub(super) fn number(&mut self, name: &str, number: Option<impl Into<u64>>) {
        if let Some(number) = number {
            self.key(name);
            self.pen::<NUMBER>().unsigned(number.into());
        }
    }

    #[inline]
    pub(super) fn address(&mut self, name: &str, address: Option<u64>) {
        if let Some(address) = address {
            self.key(name);
            self.pen::<NUMBER>().address(address);
        }
    }

    /// For text whose original is not kept if it is not UTF-8.
    #[inline]
    pub(super) fn string(&mut self, name: &str, text: Option<&[u8]>) {
        if let Some(text) = text {
            self.key(name);
            escape::json(text, self);
        }
    }

    pub(super) fn flag(&mut self, name: &str, flag: bool) {
        self.key(name);
        self.push(if flag { b"true" } else { b"false" });
    }

    /// Ends the object or list whose members were written from `start` on.
    #[inline(always)]
    pub(super) fn close(&mut self, start: usize, [open, close]: [u8; 2]) {
        if self.len() == start {
            self.push(&[open, close]);
        } else {
            self.replace(start, open);
            self.push(&[close]);
        }
    }
}

/// The members of a line's `bytes` object: the originals of its strings that are not UTF-8.
#[derive(Default)]
pub struct Originals(Buffer);

impl Originals {
    /// Writes a string to `out`. If that differs from `text`, it keeps the original and returns
    /// false. `name` needs no escaping.
    #[inline]
    pub fn string(&mut self, name: impl Display, text: &[u8], out: &mut Buffer) -> bool {
        let exact = escape::json(text, out);
        if !exact {
            self.keep(&name, text);
        }
        exact
    }

    #[cold]
    fn keep(&mut self, name: &dyn Display, text: &[u8]) {
        write!(self.0, ",\"{name}\":\"");
        text.iter().for_each(|byte| write!(self.0, "{byte:02x}"));
        self.0.push(b"\"");
    }

    #[inline(always)]
    pub fn extend(&mut self, more: &Self) {
        if more.0.len() > 0 {
            self.0.append(&more.0);
        }
    }

    #[inline(always)]
    pub fn end_line(&mut self, out: &mut Buffer) {
        if self.0.len() > 0 {
            out.key("bytes");
            let start = out.len();
            out.append(&self.0);
            out.close(start, *b"{}");
            self.0.truncate(0);
        }
        out.push(b"}\n");
    }
}

/// Members that were rendered ahead of their line.
#[derive(Default)]
pub struct Members {
    pub text: Buffer,
    pub originals: Originals,
}

impl Members {
    pub fn clear(&mut self) {
        self.text.truncate(0);
        self.originals.0.truncate(0);
    }
}

/// A name from a format, as the key of a member of `fields` or `decoded`.
pub struct Key {
    /// `,"name":`
    pub text: Buffer,
    /// Its name in `bytes`, escaped.
    pub original: String,
}

impl Key {
    pub fn new(object: &str, name: &str) -> Self {
        let mut text = Buffer::default();
        text.push(b",");
        escape::json(name.as_bytes(), &mut text);
        text.push(b":");
        let escaped = String::from_utf8_lossy(&text.bytes()[2..text.len() - 2]).into_owned();
        let taken = matches!(name, "comm" | "dso");
        Self { text, original: if taken { format!("{object}.{escaped}") } else { escaped } }
    }

    #[inline]
    pub fn string(&self, text: &[u8], out: &mut Buffer, originals: &mut Originals) {
        out.append(&self.text);
        originals.string(&self.original, text, out);
    }
}
