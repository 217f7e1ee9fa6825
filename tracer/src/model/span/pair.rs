//! The layout of a span between any two events.

use anyhow::{Context, Result, ensure};
use regex_lite::{Captures, Regex};

use super::layout::{Part, print_plainly, split_print_format};
use super::{DURATION, Layout, Move};
use crate::model::record::Header;
use crate::model::tracepoint::{Field, Format, Role, Shape};

/// The system of a pair's format.
pub const PAIR_SYSTEM: &str = "span";
/// Between the ids of other spans' formats.
const FORMAT_IDS: std::ops::Range<u64> = 0xa000..0xb000;
/// The bytes of the fields that every tracepoint starts with.
const COMMON: usize = 8;

/// Which fields of its two events a pair has.
#[derive(Clone, Copy)]
pub enum PairFields {
    /// The start's, and the end's as `end_NAME`.
    All,
    /// Some of each event's, with their new names; and a print format for the start's.
    Some([&'static [(&'static str, &'static str)]; 2], &'static str),
}

impl PairFields {
    fn name(self, side: usize, field: &Field) -> Option<String> {
        match (self, side, field.argument()) {
            (_, 0, _) if field.common => Some(field.name.clone()),
            _ if field.common
                || matches!(field.role, Role::Buffer | Role::Struct | Role::Descriptor)
                || field.size == 0 =>
            {
                None
            }
            (Self::Some(sides, _), ..) => {
                sides[side].iter().find(|it| it.0 == field.name).map(|it| it.1.into())
            }
            (Self::All, 0, _) if field.name == DURATION => Some(format!("start_{DURATION}")),
            (Self::All, 0, _) => Some(field.name.clone()),
            (Self::All, _, Some(argument)) => Some(format!("__end_{argument}_val")),
            (Self::All, _, None) => Some(match field.presence_of() {
                Some(own) => Field::presence_name(&format!("end_{own}")),
                None => format!("end_{}", field.name),
            }),
        }
    }

    /// The event's own, so that its numbers keep their names, unless that cannot be had.
    fn print(self, side: usize, half: &Format, fields: &[Field]) -> Result<(String, String)> {
        let is_plain = half.is_syscall()
            || half.print_problem().is_some()
            || half.fields.iter().any(|it| it.size == 0);
        let (text, arguments) = match (self, side) {
            (Self::Some(_, print_fmt), 0) => return Ok(split_print_format(print_fmt)),
            (Self::Some(..), _) => return Ok(print_plainly(fields)),
            (Self::All, _) if is_plain => return Ok(print_plainly(fields)),
            (Self::All, _) => split_print_format(&half.print_fmt),
        };
        let rename = |found: &Captures<'_>| {
            let name = half.field(&found[2]).and_then(|field| self.name(side, field));
            format!("{}{}", &found[1], name.as_deref().unwrap_or(&found[2]))
        };
        let arguments =
            Regex::new(r"(REC\)?->|__get_\w+\()(\w+)")?.replace_all(&arguments, rename).into();
        let text = match side {
            0 => text.replace(&format!("{DURATION}="), &format!("start_{DURATION}=")),
            _ => format!("-> {text}"),
        };
        Ok((text, arguments))
    }
}

impl Layout {
    /// Its format gets an id that no event of `header` has.
    pub fn of_pair(
        name: &str,
        halves: [&Format; 2],
        chosen: PairFields,
        header: &Header,
    ) -> Result<Self> {
        ensure!(halves[0].fixed_size() >= COMMON, "the start of {name} has no fields");
        let (mut parts, mut end) = (<[Part; 2]>::default(), COMMON);
        for (side, (part, half)) in parts.iter_mut().zip(halves).enumerate() {
            for own in &half.fields {
                let Some(name) = chosen.name(side, own) else { continue };
                let mut field = own.clone();
                // The argument of a system call has a wider slot than its type.
                if let Some((offset, int)) = own.number_at(half.target) {
                    (field.offset, field.size, field.signed) =
                        (offset, int.size.into(), int.signed);
                }
                let from = field.offset;
                if !own.common || from + field.size > COMMON {
                    field.offset = end.next_multiple_of(1 << field.size.trailing_zeros().min(3));
                    end = field.offset + field.size;
                }
                field.name = name;
                match field.shape {
                    Shape::Dynamic { .. } => part.dynamic.push((own.clone(), field.clone())),
                    _ => part.moves.push(Move { from, to: field.offset, size: field.size }),
                }
                part.fields.push(field);
            }
            part.print = chosen.print(side, half, &part.fields)?;
        }
        let formats = || header.events.iter().filter_map(|event| event.format.as_deref());
        let id = { FORMAT_IDS }.find(|&id| formats().all(|format| format.id != id));
        let own_name = name.split_once(':').map_or(name, |(_, own)| own);
        let short_name = own_name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let identity = (PAIR_SYSTEM, &*short_name, id.context("there are too many pairs")?);
        Self::of_parts(name.into(), identity, halves[0], parts, Self::finished(end))
    }
}
