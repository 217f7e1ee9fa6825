//! A span's event and raw data, from those of its halves.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Kind, Names};
use crate::model::record::Event;
use crate::model::record::attr::{self, sample};
use crate::model::tracepoint::{Field, Format, Shape, Target};

/// The name of the field that holds a span's length, in nanoseconds.
pub const DURATION: &str = "duration";
/// That field's C type. No kernel has it, so it marks a span in any file.
const DURATION_TYPE: &str = "span_ns";
/// Set in a span's format id, which must fit `common_type`. Kernels count theirs up from 1.
const FORMAT_ID_BIT: u64 = 1 << 15;
/// Set in a span's event id.
const EVENT_ID_BIT: u64 = 1 << 48;

/// A span's `duration`; `None` for any other format.
pub fn duration_field(format: &Format) -> Option<&Field> {
    format.fields.last().filter(|field| field.name == DURATION && field.c_type == DURATION_TYPE)
}

pub fn is_span(event: &Event) -> bool {
    event.format.as_deref().and_then(duration_field).is_some()
}

/// Bytes of the exit's raw data, and their place in the span's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub size: usize,
}

/// A span's raw data: the enter's fixed fields at their own offsets, the scalars that only the exit
/// has, `duration`, and then the data of the enter's dynamic fields.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The name of the span's event.
    pub name: String,
    pub format: Arc<Format>,
    pub moves: Vec<Move>,
    pub duration_offset: usize,
    enter_size: usize,
    dynamic: Vec<Field>,
}

impl Layout {
    /// `name` is the enter event's.
    pub fn new(name: &str, enter: &Format, exit: &Format) -> Result<Self> {
        let names = Names::of_half(name).with_context(|| format!("{name} starts no span"))?;
        ensure!(enter.field(DURATION).is_none(), "{name} has a `{DURATION}` of its own");
        ensure!(enter.fixed_size() >= 2, "the format of {name} has no fields");
        let mut fields = enter.fields.clone();
        let mut moves = Vec::new();
        let mut end = enter.fixed_size();
        let only_in_exit = |field: &&Field| {
            !field.common && field.shape == Shape::Scalar && enter.field(&field.name).is_none()
        };
        for field in exit.fields.iter().filter(only_in_exit) {
            let offset = end.next_multiple_of(field.size.clamp(1, 8));
            moves.push(Move { from: field.offset, to: offset, size: field.size });
            let Field { c_type, name, size, signed, .. } = field;
            fields.push(Field::new(c_type, name, offset, *size, *signed, Shape::Scalar));
            end = offset + field.size;
        }
        let print_fmt = print_format(enter, exit, &fields[enter.fields.len()..]);
        let duration_offset = end.next_multiple_of(8);
        fields.push(Field::new(DURATION_TYPE, DURATION, duration_offset, 8, false, Shape::Scalar));
        let short_name = match names.rule.kind {
            Kind::Call => format!("{}_span", enter.name),
            _ => names.span.split([':', '/']).nth(1).unwrap_or_default().into(),
        };
        let id = enter.id | FORMAT_ID_BIT;
        let mut format =
            Format::made_up(&enter.system, &short_name, id, &fields, &print_fmt, enter.target)?;
        format.strings = Arc::clone(&enter.strings);
        fields.retain(|field| matches!(field.shape, Shape::Dynamic { .. }));
        Ok(Self {
            name: names.span,
            format: Arc::new(format),
            moves,
            duration_offset,
            enter_size: enter.fixed_size(),
            dynamic: fields,
        })
    }

    /// The span's event, which samples what its enter does, but for counter values.
    pub fn event(&self, index: usize, enter: &Event) -> Event {
        let mut attr = enter.attr.clone();
        (attr.kind, attr.config) = (attr::kind::TRACEPOINT, self.format.id);
        (attr.config1, attr.config2) = (0, 0);
        attr.sample_type &= !sample::READ;
        let mut event = Event::new(index, self.name.clone(), attr);
        event.ids = vec![EVENT_ID_BIT | enter.ids.first().copied().unwrap_or(index as u64)];
        event.format = Some(Arc::clone(&self.format));
        event.engine = enter.engine;
        event
    }

    /// Replaces `out` with a span's raw data. `None` if a half is too short for its format.
    pub(crate) fn write(
        &self,
        enter: &[u8],
        exit: &[u8],
        duration: u64,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        let target = self.format.target;
        out.clear();
        out.extend_from_slice(enter.get(..self.enter_size)?);
        out.resize(self.duration_offset + 8, 0);
        store(&mut out[..2], self.format.id, target);
        for &Move { from, to, size } in &self.moves {
            out[to..to + size].copy_from_slice(exit.get(from..from + size)?);
        }
        store(&mut out[self.duration_offset..], duration, target);
        for field in self.dynamic.iter().filter(|field| field.size == 4) {
            let end = field.offset + field.size;
            let base = if field.shape == (Shape::Dynamic { relative: true }) { end } else { 0 };
            let data = field.bytes(enter, target).unwrap_or_default();
            let start = u16::try_from(out.len() - base).ok()?;
            store(
                &mut out[field.offset..end],
                (data.len() as u64) << 16 | u64::from(start),
                target,
            );
            out.extend_from_slice(data);
        }
        Some(())
    }
}

fn store(slot: &mut [u8], value: u64, target: Target) {
    slot.copy_from_slice(&value.to_le_bytes()[..slot.len()]);
    if target.big_endian {
        slot.reverse();
    }
}

/// The enter's print format, then the exit's where it names a value, else the exit's plain fields.
fn print_format(enter: &Format, exit: &Format, exit_fields: &[Field]) -> String {
    let mut parts = vec![split_print_format(&enter.print_fmt)];
    let (text, arguments) = split_print_format(&exit.print_fmt);
    if !exit_fields.is_empty() && (arguments.contains('?') || arguments.contains("__print")) {
        parts.push((format!("-> {text}"), arguments));
    } else {
        parts.extend(exit_fields.iter().map(|Field { name, size, signed, c_type, .. }| {
            let conversion = match (size, signed) {
                _ if c_type.ends_with('*') => "p",
                (8, true) => "lld",
                (8, false) => "llu",
                (_, true) => "d",
                (_, false) => "u",
            };
            (format!("{name}=%{conversion}"), format!(", REC->{name}"))
        }));
    }
    parts.push((format!("{DURATION}=%llu"), format!(", REC->{DURATION}")));
    parts.retain(|(text, _)| !text.is_empty());
    let (texts, arguments): (Vec<_>, String) = parts.into_iter().unzip();
    format!("\"{}\"{arguments}", texts.join(" "))
}

/// The text between the first quotes, and the arguments with their leading comma.
fn split_print_format(print_fmt: &str) -> (String, String) {
    let rest = print_fmt.strip_prefix('"').unwrap_or_default();
    let mut quoted = false;
    let end = rest.find(|c| {
        let ends = c == '"' && !quoted;
        quoted = c == '\\' && !quoted;
        ends
    });
    end.map(|end| (rest[..end].into(), rest[end + 1..].into())).unwrap_or_default()
}
