//! The fields that a static probe's note, `--fetch` and `--args` add to a record.

use anyhow::{Result, ensure};

use super::{Act, CapturePlan, Hook, ProbePlace};
use crate::binary::returns::Returns;
use crate::event::ProbePoint;
use crate::model::access::{Fetched, FetchedKind, Reading, Root};
use crate::model::span::{print_plainly, split_print_format};
use crate::model::tracepoint::{Field, Format, Shape};
use crate::query::filter::{Number, Test, Text};

/// The most strings that an open span has room for.
const KEPT_TEXTS: usize = 2;

/// Fills a field by following pointers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub offset: u16,
    /// `None` for a string.
    pub size: Option<u8>,
    /// The offset of the byte that says whether it could be read.
    pub presence: Option<u16>,
    /// For each point of a probe. A program is made for one, and takes the first.
    pub readings: Vec<Option<Reading>>,
}

impl Read {
    fn has_text(&self) -> bool {
        self.size.is_none() && self.readings.iter().any(Option::is_some)
    }
}

impl CapturePlan {
    /// Adds them to the record, whose format this is.
    pub fn add_fetched(&mut self, format: &Format, fetched: &[Fetched]) -> Result<Format> {
        ensure!(
            format.fields.iter().all(|it| it.size > 0),
            "its record ends in an array, so no field can be added"
        );
        let mut added = Vec::new();
        for Fetched { name, kind, is_asked, readings } in fetched {
            let (size, signed, shape) = match *kind {
                FetchedKind::Integer(int) => (int.size, int.signed, Shape::Scalar),
                FetchedKind::Pointer => (8, false, Shape::Scalar),
                FetchedKind::Text => (4, false, Shape::Dynamic { relative: false }),
            };
            let offset = self.size.next_multiple_of(size.into());
            added.push(Field::new(&kind.c_type(), name, offset.into(), size.into(), signed, shape));
            self.size = offset + u16::from(size);
            // That also tells readers which fields were asked for.
            let may_lack =
                *is_asked || readings.iter().any(|it| it.as_ref().is_none_or(Reading::can_fail));
            let presence = may_lack.then_some(self.size);
            if may_lack {
                added.push(Field::new(
                    "u8",
                    &Field::presence_name(name),
                    self.size.into(),
                    1,
                    false,
                    Shape::Scalar,
                ));
                self.size += 1;
            }
            let size = (shape == Shape::Scalar).then_some(size);
            self.reads.push(Read { offset, size, presence, readings: readings.clone() });
        }
        let ((text, arguments), (more, values)) =
            (split_print_format(&format.print_fmt), print_plainly(&added));
        let print_fmt = format!("\"{}\"{arguments}{values}", format!("{text} {more}").trim_start());
        format.with_fields(&[&format.fields[..], &added].concat(), &print_fmt)
    }

    /// How many strings it fetches, also at its span's enter.
    pub fn texts(&self) -> usize {
        let kept = if let Act::Close { open, .. } = &self.act { open.texts() } else { 0 };
        kept + self.reads.iter().filter(|read| read.has_text()).count()
    }

    pub fn tests_read(&self, read: &Read) -> bool {
        self.test.iter().flat_map(|program| program.tests()).any(|test| match test {
            Test::Number { subject: Number::Field { offset, .. }, .. } => *offset == read.offset,
            Test::Text { subject: Text::Field(field), .. } => {
                field.offset == usize::from(read.offset)
            }
            Test::Present(offset) => Some(*offset) == read.presence,
            _ => false,
        })
    }

    /// Whether a program can join a span whose halves fetch these.
    pub fn can_keep([enter, exit]: [&[Fetched]; 2], is_call: bool) -> bool {
        let texts = |all: &[Fetched]| all.iter().filter(|it| it.kind == FetchedKind::Text).count();
        let mut at_exit = exit.iter().flat_map(|it| it.readings.iter().flatten());
        texts(enter) <= if is_call { KEPT_TEXTS } else { 0 }
            && texts(exit) == 0
            && at_exit.all(|it| !matches!(it.first().root, Root::Field { .. }))
    }

    /// The plan for one point of its probe.
    pub fn at_point(&self, index: usize, point: &ProbePoint) -> Self {
        let mut plan = self.clone();
        for read in &mut plan.reads {
            read.readings = vec![read.readings.get(index).cloned().flatten()];
        }
        if let Hook::Probe { hides_caller, place, .. } = &mut plan.hook {
            *hides_caller = point.hides_caller;
            *place = if let Some(Returns::At(_)) = point.returns {
                ProbePlace::Returning
            } else {
                *place
            };
        }
        plan
    }
}
