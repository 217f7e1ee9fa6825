//! A span's event and raw data, from those of its halves.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::{Kind, Names, PAIR_SYSTEM};
use crate::model::record::Event;
use crate::model::record::attr::{self, sample};
use crate::model::tracepoint::{Field, Format, Shape, Target};

/// The name of the field that holds a span's length, in nanoseconds.
pub const DURATION: &str = "duration";
/// That field's C types. No kernel has them, so they mark a span in any file.
const DURATION_TYPE: &str = "span_ns";
const UNFINISHED_TYPE: &str = "unfinished_ns";
/// Set in a span's format id, which must fit `common_type`. Kernels count theirs up from 1.
const FORMAT_ID_BIT: u64 = 1 << 15;
/// Set in a span's event id, and in a pair's.
const EVENT_ID_BIT: u64 = 1 << 48;
const PAIR_ID_BIT: u64 = 1 << 49;

/// What tells the format and the event of an unfinished span from those of a finished one.
const UNFINISHED_FORMAT_BIT: u64 = 1 << 14;
const UNFINISHED_EVENT_BIT: u64 = 1 << 50;

/// A span's `duration`; `None` for any other format.
pub fn duration_field(format: &Format) -> Option<&Field> {
    let marks = |field: &&Field| matches!(&*field.c_type, DURATION_TYPE | UNFINISHED_TYPE);
    format.fields.last().filter(|field| field.name == DURATION).filter(marks)
}

pub fn is_span(event: &Event) -> bool {
    event.format.as_deref().and_then(duration_field).is_some()
}

/// Whether it is the event of the spans that were still open at the end.
pub fn is_unfinished(event: &Event) -> bool {
    event.format.as_deref().and_then(duration_field).is_some_and(|it| it.c_type == UNFINISHED_TYPE)
}

/// Bytes of a half's raw data, and their place in the span's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    pub from: usize,
    pub to: usize,
    pub size: usize,
}

/// What one half gives to a span.
#[derive(Clone, Debug, Default)]
pub(super) struct Part {
    pub fields: Vec<Field>,
    pub moves: Vec<Move>,
    /// Each dynamic field as the half has it, and as the span does.
    pub dynamic: Vec<(Field, Field)>,
    /// The text of its print format, and the arguments with their leading comma.
    pub print: (String, String),
}

/// A span's raw data: fixed fields of the enter and of the exit, `duration`, and then the data of
/// dynamic fields.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The name of the span's event.
    pub name: String,
    pub format: Arc<Format>,
    pub duration_offset: usize,
    parts: [Part; 2],
}

impl Layout {
    /// For an enter, whose name this is, and its exit. The enter's fields keep their offsets, and
    /// the scalars and fetched strings that only the exit has follow.
    pub fn new(name: &str, enter: &Format, exit: &Format) -> Result<Self> {
        let names = Names::of_half(name).with_context(|| format!("{name} starts no span"))?;
        ensure!(enter.field(DURATION).is_none(), "{name} has a `{DURATION}` of its own");
        ensure!(enter.fixed_size() >= 2, "the format of {name} has no fields");
        let dynamic = enter.fields.iter().filter(|it| matches!(it.shape, Shape::Dynamic { .. }));
        let mut end = enter.fixed_size();
        let first = Part {
            fields: enter.fields.clone(),
            moves: vec![Move { from: 0, to: 0, size: end }],
            dynamic: dynamic.map(|field| (field.clone(), field.clone())).collect(),
            print: split_print_format(&enter.print_fmt),
        };
        let mut last = Part::default();
        let only_in_exit = |field: &&Field| {
            let is_own = field.shape == Shape::Scalar || field.presence.is_some();
            !field.common && is_own && enter.field(&field.name).is_none()
        };
        for field in exit.fields.iter().filter(only_in_exit) {
            let offset = end.next_multiple_of(field.size.clamp(1, 8));
            let Field { c_type, name, size, signed, shape, .. } = field;
            let own = Field::new(c_type, name, offset, *size, *signed, *shape);
            match shape {
                Shape::Dynamic { .. } => last.dynamic.push((field.clone(), own.clone())),
                _ => last.moves.push(Move { from: field.offset, to: offset, size: field.size }),
            }
            last.fields.push(own);
            end = offset + field.size;
        }
        let (text, arguments) = split_print_format(&exit.print_fmt);
        let names_a_value = arguments.contains('?') || arguments.contains("__print");
        last.print = match names_a_value && !last.fields.is_empty() {
            true => (format!("-> {text}"), arguments),
            false => print_plainly(&last.fields),
        };
        let short_name = match names.rule.kind {
            Kind::Call => format!("{}_span", enter.name),
            _ => names.span.split([':', '/', '@']).nth(1).unwrap_or_default().into(),
        };
        let identity = (&*enter.system, &*short_name, enter.id | FORMAT_ID_BIT);
        Self::of_parts(names.span, identity, enter, [first, last], (end, DURATION_TYPE))
    }

    /// `like` gives the machine and the kernel's strings. The duration comes at `end`, or just after.
    pub(super) fn of_parts(
        name: String,
        (system, short_name, id): (&str, &str, u64),
        like: &Format,
        parts: [Part; 2],
        (end, c_type): (usize, &str),
    ) -> Result<Self> {
        let duration_offset = end.next_multiple_of(8);
        let duration = Field::new(c_type, DURATION, duration_offset, 8, false, Shape::Scalar);
        let fields = [&parts[0].fields[..], &parts[1].fields, &[duration]].concat();
        let own = (format!("{DURATION}=%llu"), format!(", REC->{DURATION}"));
        let printed =
            [&parts[0].print, &parts[1].print, &own].into_iter().filter(|it| !it.0.is_empty());
        let (texts, arguments): (Vec<_>, String) = printed.cloned().unzip();
        let print_fmt = format!("\"{}\"{arguments}", texts.join(" "));
        let mut format = Format::made_up(system, short_name, id, &fields, &print_fmt, like.target)?;
        format.strings = Arc::clone(&like.strings);
        Ok(Self { name, format: Arc::new(format), duration_offset, parts })
    }

    pub(super) fn finished(end: usize) -> (usize, &'static str) {
        (end, DURATION_TYPE)
    }

    /// The same span while it is open. It lacks the exit's fields, and the others stay in place.
    pub fn unfinished(&self) -> Result<Self> {
        let Format { system, name, id, .. } = &*self.format;
        let (parts, end) = ([self.parts[0].clone(), Part::default()], self.duration_offset);
        let identity = (&**system, &**name, id ^ UNFINISHED_FORMAT_BIT);
        Self::of_parts(self.name.clone(), identity, &self.format, parts, (end, UNFINISHED_TYPE))
    }

    /// What is copied from the enter's fixed fields, and from the exit's.
    pub fn moves(&self) -> [&[Move]; 2] {
        self.parts.each_ref().map(|part| &*part.moves)
    }

    pub fn has_dynamic_fields(&self) -> bool {
        self.parts.iter().any(|part| !part.dynamic.is_empty())
    }

    /// The span's event, which samples what its enter does, but for counter values.
    pub fn event(&self, index: usize, enter: &Event) -> Event {
        let mut attr = enter.attr.clone();
        (attr.kind, attr.config) = (attr::kind::TRACEPOINT, self.format.id);
        (attr.config1, attr.config2) = (0, 0);
        attr.sample_type &= !sample::READ;
        let mut event = Event::new(index, self.name.clone(), attr);
        event.format = Some(Arc::clone(&self.format));
        let id = match self.format.system == PAIR_SYSTEM {
            true => PAIR_ID_BIT | index as u64,
            false => EVENT_ID_BIT | enter.ids.first().copied().unwrap_or(index as u64),
        };
        event.ids = vec![id | if is_unfinished(&event) { UNFINISHED_EVENT_BIT } else { 0 }];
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
        out.resize(self.duration_offset + 8, 0);
        for (part, half) in self.parts.iter().zip([enter, exit]) {
            for &Move { from, to, size } in &part.moves {
                out[to..to + size].copy_from_slice(half.get(from..from + size)?);
            }
            for (own, field) in part.dynamic.iter().filter(|(_, field)| field.size == 4) {
                let end = field.offset + field.size;
                let base = if field.shape == (Shape::Dynamic { relative: true }) { end } else { 0 };
                let data = own.bytes(half, target).unwrap_or_default();
                let start = u16::try_from(out.len() - base).ok()?;
                store(
                    &mut out[field.offset..end],
                    (data.len() as u64) << 16 | u64::from(start),
                    target,
                );
                out.extend_from_slice(data);
            }
        }
        self.stamp(duration, out)
    }

    /// Writes its format's id and the duration into raw data that has its other fields.
    pub(crate) fn stamp(&self, duration: u64, raw: &mut [u8]) -> Option<()> {
        store(raw.get_mut(..2)?, self.format.id, self.format.target);
        store(
            raw.get_mut(self.duration_offset..self.duration_offset + 8)?,
            duration,
            self.format.target,
        );
        Some(())
    }
}

fn store(slot: &mut [u8], value: u64, target: Target) {
    slot.copy_from_slice(&value.to_le_bytes()[..slot.len()]);
    if target.big_endian {
        slot.reverse();
    }
}

/// Each field by its name. Arrays of numbers are left out. A number that could not be read is 0 in
/// the record, and gets a precision of 0, with which C prints nothing.
pub(crate) fn print_plainly(fields: &[Field]) -> (String, String) {
    let shown = fields.iter().filter(|field| !field.common && field.presence_of().is_none());
    let printed = shown.filter_map(|field| {
        let Field { name, size, signed, c_type, shape, .. } = field;
        let conversion = match (shape, size, signed) {
            (Shape::Dynamic { .. }, ..) if c_type == "char" => {
                let label = field.argument().unwrap_or(name);
                return Some((format!("{label}=%s"), format!(", __get_str({name})")));
            }
            (Shape::Array, ..) if c_type == "char" => "s",
            (Shape::Array | Shape::Dynamic { .. }, ..) => return None,
            _ if c_type.ends_with('*') => "p",
            (_, 8, true) => "lld",
            (_, 8, false) => "llu",
            (_, _, true) => "d",
            (_, _, false) => "u",
        };
        Some(match fields.iter().find(|it| it.presence_of() == Some(name)) {
            Some(presence) => {
                let conversion = format!(".*{conversion}").replace(".*p", "#.*llx");
                (format!("{name}=%{conversion}"), format!(", REC->{}, REC->{name}", presence.name))
            }
            None => (format!("{name}=%{conversion}"), format!(", REC->{name}")),
        })
    });
    let (texts, arguments): (Vec<_>, String) = printed.unzip();
    (texts.join(" "), arguments)
}

/// The text between the first quotes, and the arguments with their leading comma.
pub(crate) fn split_print_format(print_fmt: &str) -> (String, String) {
    let rest = print_fmt.strip_prefix('"').unwrap_or_default();
    let mut quoted = false;
    let end = rest.find(|c| {
        let ends = c == '"' && !quoted;
        quoted = c == '\\' && !quoted;
        ends
    });
    end.map(|end| (rest[..end].into(), rest[end + 1..].into())).unwrap_or_default()
}
