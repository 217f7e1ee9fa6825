//! A sample's `fields`.

use super::object::{Key, Originals};
use crate::model::span::duration_field;
use crate::model::tracepoint::{Field, Format, Kind, Shape, Target, Value};
use crate::sink::print::MAX_BUFFERED;
use crate::sink::print::buffer::{Buffer, NUMBER, Pen, Short};

/// Longer arrays are not worth a [`NumberSlot`] for each element.
const MAX_UNROLLED: usize = 16;
/// The room for the text of a [`Run`], and how many numbers certainly fit in it.
const RUN_ROOM: usize = 2048;
const MAX_SLOTS: usize = RUN_ROOM / (Short::MAX + NUMBER) - 1;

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
    slots: Vec<NumberSlot>,
    ends_in_list: bool,
    /// A place in [`Fields::fields`].
    other: Option<usize>,
}

struct NumberSlot {
    /// All the text between the number before and this one.
    lead: Short,
    /// The offset of eight bytes that hold the number.
    word: u32,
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
    /// `None` if the field is not of numbers at fixed places, or does not fit.
    fn add(&mut self, key: &Key, field: &Field) -> Option<()> {
        let (int, count) = match field.kind {
            _ if field.presence.is_some() => return None,
            Kind::Integer(int) | Kind::Pointer(int) => (int, None),
            Kind::Integers(int) | Kind::Pointers(int) if field.shape == Shape::Array => {
                (int, Some(field.size / usize::from(int.size)))
            }
            _ => return None,
        };
        let numbers = count.unwrap_or(1);
        if !(1..=MAX_UNROLLED).contains(&numbers) || self.slots.len() + numbers > MAX_SLOTS {
            return None;
        }
        let notation = match field.kind {
            Kind::Pointer(_) | Kind::Pointers(_) => Notation::Address,
            _ if int.signed => Notation::Signed,
            _ => Notation::Unsigned,
        };
        let offset = u32::from(u16::try_from(field.offset).ok()?);
        let (close, open) = (usize::from(self.ends_in_list), usize::from(count.is_some()));
        let first = Short::of(&[&b"]"[..close], key.text.bytes(), &b"["[..open]])?;
        let (comma, size) = (Short::of(&[b","])?, u32::from(int.size));
        for at in 0..numbers as u32 {
            let end = offset + (at + 1) * size;
            self.slots.push(NumberSlot {
                lead: if at == 0 { first } else { comma },
                word: end.saturating_sub(8),
                shifts: (8 * 8_u32.saturating_sub(end), 64 - 8 * size),
                notation,
            });
        }
        self.ends_in_list = count.is_some();
        Some(())
    }

    #[inline]
    fn write(&self, raw: &[u8], out: &mut Buffer) {
        let mut pen = out.pen::<RUN_ROOM>();
        for NumberSlot { lead, word, shifts: (up, down), notation } in &self.slots {
            let word = raw.get(*word as usize..*word as usize + 8).and_then(<[u8]>::as_array);
            let word = word.map_or(0, |word| u64::from_le_bytes(*word)) << up;
            pen.short(lead);
            match notation {
                Notation::Signed => pen.signed(word as i64 >> down),
                Notation::Unsigned => pen.unsigned(word >> down),
                Notation::Address => pen.address(word >> down),
            }
        }
        if self.ends_in_list {
            pen.push(b"]");
        }
    }
}

impl Fields {
    /// A span's duration is left out, as the line shows it elsewhere.
    pub fn new(format: &Format) -> Self {
        let shown = format.visible_fields().filter(|&field| Some(field) != duration_field(format));
        let fields: Vec<_> =
            shown.map(|field| (Key::new("fields", &field.name), field.clone())).collect();
        let (mut runs, mut run) = (Vec::new(), Run::default());
        for (at, (key, field)) in fields.iter().enumerate() {
            if format.target.big_endian || run.add(key, field).is_none() {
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
                    number(&element, &mut out.pen::<NUMBER>());
                }
                out.close(start, *b"[]");
            }
            Some(value) => {
                out.append(&key.text);
                number(&value, &mut out.pen::<NUMBER>());
            }
        }
    }
}

#[inline(always)]
fn number(value: &Value<'_>, pen: &mut Pen<'_, NUMBER>) {
    match *value {
        Value::Signed(number) => pen.signed(number),
        Value::Unsigned(number) => pen.unsigned(number),
        Value::Pointer(address) => pen.address(address),
        Value::Text(_) | Value::List(_) => {}
    }
}
