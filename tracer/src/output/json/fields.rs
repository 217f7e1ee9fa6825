//! A sample's `fields` and `decoded`.

use std::sync::Arc;

use super::object::Originals;
use crate::output::buffer::{Buffer, NUMBER, Pen};
use crate::output::decode::Resolver;
use crate::output::escape;
use crate::tracepoint::{Arch, Decoded, Field, Format, Value};

pub struct Fields {
    format: Arc<Format>,
    fields: Vec<(Key, Field)>,
    decoded: Vec<Key>,
    pub needs_task_arch: bool,
    scratch: Vec<u8>,
}

struct Key {
    /// `,"name":`
    text: Buffer,
    /// Its name in `bytes`.
    original: String,
}

impl Key {
    fn new(object: &str, name: &str) -> Self {
        let mut text = Buffer::default();
        text.push(b",");
        escape::json(name.as_bytes(), &mut text);
        text.push(b":");
        let taken = matches!(name, "comm" | "dso");
        Self { text, original: if taken { format!("{object}.{name}") } else { name.into() } }
    }
}

impl Fields {
    pub fn new(format: &Arc<Format>) -> Self {
        Self {
            format: Arc::clone(format),
            fields: format
                .visible_fields()
                .map(|field| (Key::new("fields", &field.name), field.clone()))
                .collect(),
            decoded: format
                .decoded()
                .iter()
                .map(|decoded| Key::new("decoded", &decoded.name))
                .collect(),
            needs_task_arch: format.decoded().iter().any(Decoded::needs_task_arch),
            scratch: Vec::new(),
        }
    }

    #[inline]
    pub fn write(
        &mut self,
        raw: &[u8],
        arch: Option<Arch>,
        resolver: &mut Resolver,
        out: &mut Buffer,
        originals: &mut Originals,
    ) {
        out.key("fields");
        let start = out.len();
        for (key, field) in &self.fields {
            let Some(value) = field.value(raw, self.format.target) else { continue };
            out.append(&key.text);
            match value {
                Value::Text(text) => originals.string(&key.original, text, out),
                Value::List(list) => {
                    let start = out.len();
                    for element in list {
                        out.push(b",");
                        number(&element, &mut out.pen(NUMBER));
                    }
                    out.close(start, *b"[]");
                }
                _ => number(&value, &mut out.pen(NUMBER)),
            }
        }
        out.close(start, *b"{}");

        let before = out.len();
        out.key("decoded");
        let start = out.len();
        for (key, decoded) in self.decoded.iter().zip(self.format.decoded()) {
            self.scratch.clear();
            if self.format.decode(decoded, raw, &mut resolver.context(arch), &mut self.scratch) {
                out.append(&key.text);
                originals.string(&key.original, &self.scratch, out);
            }
        }
        if out.len() > start { out.close(start, *b"{}") } else { out.truncate(before) }
    }
}

#[inline(always)]
fn number(value: &Value<'_>, pen: &mut Pen<'_>) {
    match *value {
        Value::Signed(number) => pen.signed(number),
        Value::Unsigned(number) => pen.unsigned(number),
        Value::Pointer(address) => pen.address(address),
        Value::Text(_) | Value::List(_) => {}
    }
}
