//! A sample's `fields`.

use super::object::{Key, Originals};
use crate::output::MAX_BUFFERED;
use crate::output::buffer::{Buffer, NUMBER, Pen};
use crate::tracepoint::{Field, Format, Kind, Shape, Target, Value};

/// Longer arrays are not worth a [`Slot`] for each element.
const MAX_UNROLLED: usize = 16;

pub struct Fields {
    fields: Vec<(Key, Field)>,
    target: Target,
    /// The same fields, for a record that has at least `full_size` bytes.
    runs: Vec<Run>,
    full_size: usize,
}

/// Little-endian numbers at fixed places, and then one field of any other kind.
#[derive(Default)]
struct Run {
    slots: Vec<Slot>,
    /// What follows the last number.
    tail: Buffer,
    /// The most that all this takes.
    room: usize,
    /// A place in [`Fields::fields`].
    other: Option<usize>,
}

struct Slot {
    /// All the text between the number before and this one.
    lead: Buffer,
    /// The offset of eight bytes that hold the number.
    word: usize,
    /// Shifting them up by the first and down by the second leaves the number.
    shifts: (u32, u32),
    notation: Notation,
}

#[derive(Clone, Copy)]
enum Notation {
    Signed,
    Unsigned,
    Address,
}

impl Run {
    /// False if the field is not of numbers at fixed places.
    fn add(&mut self, key: &Key, field: &Field) -> bool {
        let (int, count) = match field.kind {
            Kind::Integer(int) | Kind::Pointer(int) => (int, None),
            Kind::Integers(int) | Kind::Pointers(int) if field.shape == Shape::Array => {
                (int, Some(field.size / usize::from(int.size)))
            }
            _ => return false,
        };
        if !matches!(count, None | Some(1..=MAX_UNROLLED)) {
            return false;
        }
        let notation = match field.kind {
            Kind::Pointer(_) | Kind::Pointers(_) => Notation::Address,
            _ if int.signed => Notation::Signed,
            _ => Notation::Unsigned,
        };
        self.tail.append(&key.text);
        for at in 0..count.unwrap_or(1) {
            if count.is_some() {
                self.tail.push(if at == 0 { b"[" } else { b"," });
            }
            let lead = std::mem::take(&mut self.tail);
            self.room += lead.len() + NUMBER + 1;
            let end = field.offset + (at + 1) * usize::from(int.size);
            let shifts = (8 * 8_usize.saturating_sub(end) as u32, 64 - 8 * u32::from(int.size));
            self.slots.push(Slot { lead, word: end.saturating_sub(8), shifts, notation });
        }
        if count.is_some() {
            self.tail.push(b"]");
        }
        true
    }

    #[inline]
    fn write(&self, raw: &[u8], out: &mut Buffer) {
        let mut pen = out.pen(self.room);
        for Slot { lead, word, shifts: (up, down), notation } in &self.slots {
            let word = raw[*word..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word)) << up;
            pen.append(lead);
            match notation {
                Notation::Signed => pen.signed(word as i64 >> down),
                Notation::Unsigned => pen.unsigned(word >> down),
                Notation::Address => pen.address(word >> down),
            }
        }
        pen.append(&self.tail);
    }
}

impl Fields {
    /// `skipped` is a field that the line shows elsewhere.
    pub fn new(format: &Format, skipped: Option<&Field>) -> Self {
        let shown = format.visible_fields().filter(|&field| Some(field) != skipped);
        let fields: Vec<_> =
            shown.map(|field| (Key::new("fields", &field.name), field.clone())).collect();
        let (mut runs, mut run) = (Vec::new(), Run::default());
        for (at, (key, field)) in fields.iter().enumerate() {
            if format.target.big_endian || !run.add(key, field) {
                runs.push(Run { other: Some(at), ..std::mem::take(&mut run) });
            }
        }
        runs.extend((!run.slots.is_empty()).then_some(run));
        Self { fields, target: format.target, runs, full_size: format.fixed_size().max(8) }
    }

    #[inline]
    pub fn write(&self, raw: &[u8], out: &mut Buffer, originals: &mut Originals) {
        out.key("fields");
        let start = out.len();
        if raw.len() >= self.full_size {
            for run in &self.runs {
                run.write(raw, out);
                if let Some(at) = run.other {
                    self.write_field(at, raw, out, originals);
                }
            }
        } else {
            (0..self.fields.len()).for_each(|at| self.write_field(at, raw, out, originals));
        }
        out.close(start, *b"{}");
    }

    fn write_field(&self, at: usize, raw: &[u8], out: &mut Buffer, originals: &mut Originals) {
        let (key, field) = &self.fields[at];
        match field.value(raw, self.target).filter(|_| out.len() < MAX_BUFFERED) {
            None => {}
            Some(Value::Text(text)) => key.string(text, out, originals),
            Some(Value::List(list)) => {
                out.append(&key.text);
                let start = out.len();
                for element in list {
                    out.push(b",");
                    number(&element, &mut out.pen(NUMBER));
                }
                out.close(start, *b"[]");
            }
            Some(value) => {
                out.append(&key.text);
                number(&value, &mut out.pen(NUMBER));
            }
        }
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
