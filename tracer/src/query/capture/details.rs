//! What is fetched of a system call besides its numbers and its strings: structs, data, and what its
//! descriptors are. It all follows from the call's signature.

use anyhow::Result;

use crate::model::tracepoint::signature::{Argument, Extent, Struct, limit};
use crate::model::tracepoint::{Arch, Field, Format, Shape};

/// How many a call may have.
const MAX_DETAILS: u16 = 4;

#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted {
    pub structs: bool,
    pub paths: bool,
    pub buffers: bool,
    /// The call's exit adds to the same record.
    pub is_span: bool,
}

/// One dynamic field. Numbers are offsets in the record.
#[derive(Clone, Copy, Debug)]
pub struct Detail {
    pub field: u16,
    /// `None` for the result.
    pub argument: Option<u16>,
    /// The argument that its size comes from, or that its guard is about.
    pub count: u16,
    pub guard: Option<u16>,
    pub reading: Reading,
    pub moment: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    Descriptor,
    Memory(Extent),
    Strings {
        is_environment: bool,
    },
    /// [`Extent::Vectors`] or [`Extent::Message`], with the data.
    Data(Extent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Enter,
    Success,
    Both,
}

/// The programs read the list from a table, so plans that differ only in that are equal, and share
/// their code.
#[derive(Clone, Debug, Default)]
pub struct Details {
    /// The offset of the room for their fields, if there is any.
    pub fields: Option<u16>,
    pub list: Vec<Detail>,
}

impl PartialEq for Details {
    fn eq(&self, other: &Self) -> bool {
        (self.fields, self.longest()) == (other.fields, other.longest())
    }
}

impl Eq for Details {}

impl Details {
    /// The bytes of the room for their fields.
    pub const SIZE: u16 = 4 * MAX_DETAILS;

    /// No field has more bytes than this.
    pub fn longest(&self) -> u16 {
        let longest = |detail: &Detail| match detail.reading {
            Reading::Descriptor | Reading::Strings { .. } => limit::LONG,
            Reading::Memory(Extent::Returned { max: limit::LONG, .. }) => limit::LONG,
            _ => 512,
        };
        self.list.iter().map(longest).max().unwrap_or(0) as u16
    }

    /// Those of the call whose enter has this format, and the format with their fields.
    pub(super) fn add_to(format: Format, wanted: Wanted) -> Result<(Self, Format)> {
        let (Some(call), Some(arch)) =
            (format.call().filter(|it| it.result.is_none()), Arch::host())
        else {
            return Ok((Self::default(), format));
        };
        let start = format.fixed_size().next_multiple_of(8) as u16;
        let (mut fields, mut list) = (format.fields.clone(), Vec::new());
        let offset = |place: usize| {
            call.arguments.get(place).map_or(0, |it| format.fields[it.field].offset as u16)
        };
        let arguments = call.arguments.iter().enumerate().filter(|(_, it)| it.data.is_none());
        let arguments =
            arguments.map(|(place, it)| (Some(place), &*format.fields[it.field].name, it.kind));
        for (place, name, kind) in arguments.chain([(None, "ret", call.gives)]) {
            let Some((suffix, reading, moment)) = reading_of(kind, wanted, arch) else { continue };
            let moment = if place.is_none() { Moment::Success } else { moment };
            if moment == Moment::Success && !wanted.is_span
                || list.len() == usize::from(MAX_DETAILS)
            {
                continue;
            }
            let (count, guard) = match (kind, reading) {
                (Argument::InIf(_, other, guard), _) => (offset(other), Some(guard)),
                (Argument::By(other, cases), _) => {
                    (offset(other), Some(cases.iter().fold(0, |bits, it| bits | 1 << (it.0 % 16))))
                }
                (_, Reading::Memory(Extent::Bits)) => (offset(0), None),
                _ => (place.map_or(0, |place| offset(place + 1)), None),
            };
            // From the end of their room, so that records have one size however many there are.
            let field = start + Self::SIZE - 4 * (list.len() as u16 + 1);
            let (c_type, shape) =
                (if suffix == "mem" { "u8" } else { "char" }, Shape::Dynamic { relative: false });
            fields.push(Field::new(
                c_type,
                &format!("__{name}_{suffix}"),
                field.into(),
                4,
                false,
                shape,
            ));
            list.push(Detail { field, argument: place.map(offset), count, guard, reading, moment });
        }
        if list.is_empty() {
            return Ok((Self::default(), format));
        }
        Ok((Self { fields: Some(start), list }, format.with_fields(&fields, &format.print_fmt)?))
    }
}

/// With the ending of its field's name.
fn reading_of(
    kind: Argument,
    wanted: Wanted,
    arch: Arch,
) -> Option<(&'static str, Reading, Moment)> {
    let (size, max) = (1, limit::DATA);
    let (it, moment) = match kind {
        Argument::Descriptor
        | Argument::Directory
        | Argument::By(_, [(_, Argument::Descriptor), ..])
            if wanted.paths =>
        {
            return Some(("path", Reading::Descriptor, Moment::Enter));
        }
        _ if !wanted.structs => return None,
        Argument::Input if wanted.buffers => {
            return Some(("val", Reading::Memory(Extent::Next { size, max }), Moment::Enter));
        }
        Argument::Output if wanted.buffers => {
            return Some(("val", Reading::Memory(Extent::Returned { size, max }), Moment::Success));
        }
        Argument::In(Struct::Environment) if !wanted.buffers => return None,
        Argument::In(it) | Argument::InIf(it, ..) => (it, Moment::Enter),
        Argument::Out(it) => (it, Moment::Success),
        Argument::Both(it) => (it, Moment::Both),
        _ => return None,
    };
    let reading = match it.extent(moment == Moment::Success, arch) {
        Extent::Strings => Reading::Strings { is_environment: it == Struct::Environment },
        extent @ (Extent::Vectors | Extent::Message) if wanted.buffers => Reading::Data(extent),
        extent => Reading::Memory(extent),
    };
    Some(("mem", reading, moment))
}
