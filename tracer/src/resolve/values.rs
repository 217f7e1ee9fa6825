//! What a sample says by itself, with no resolver.

use crate::model::record::Sample;
use crate::model::span;
use crate::model::tracepoint::{Field, Format, Value};

impl<'a> Sample<'a> {
    /// Its raw data, with their layout.
    #[inline]
    pub fn tracepoint(&self) -> Option<(&'a Format, &'a [u8])> {
        Some((self.event().format.as_deref()?, self.raw()?))
    }

    /// Each field that users see, with its value if that lies within the record.
    pub fn fields(&self) -> impl Iterator<Item = (&'a Field, Option<Value<'a>>)> + use<'a> {
        let raw = self.raw();
        self.event().format.iter().flat_map(move |format| {
            let value = move |field: &Field| field.value(raw?, format.target);
            format.visible_fields().map(move |field| (field, value(field)))
        })
    }

    /// The value of the field that has this name.
    pub fn field(&self, name: &str) -> Option<Value<'a>> {
        let (format, raw) = self.tracepoint()?;
        format.field(name)?.value(raw, format.target)
    }

    /// For a span, its start if that is known, and its duration.
    #[inline]
    pub fn span(&self) -> Option<(Option<u64>, u64)> {
        let (format, raw) = self.tracepoint()?;
        let duration = span::duration_field(format)?.number(raw, format.target)?;
        Some((self.time().and_then(|end| end.checked_sub(duration)), duration))
    }
}
