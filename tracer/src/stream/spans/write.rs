//! Writing a span's record.

use std::borrow::Cow;

use super::open::Moment;
use crate::model::record::{Event, Origin, RecordWriter, Sample, SampleParts, UNKNOWN};
use crate::model::span::Layout;
use crate::model::wire::Cursor;
use crate::stream::{Batch, Key, checked};

/// The largest size that a record can state.
const MAX_RECORD: usize = 0xfff8;

/// What a span has of its first half.
#[derive(Clone, Copy)]
pub(super) struct Start<'a> {
    pub sample: Sample<'a>,
    pub time: u64,
    /// Bits of [`checked`].
    pub checked: u8,
}

/// What it has of its last.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub at: Moment,
    pub raw: &'a [u8],
    /// The span's pid and tid, if those are not the start's.
    pub task: Option<(u32, u32)>,
}

/// Writes nothing, and gives `None`, if a half is cut short. `raw` is room to work in.
pub(super) fn write_span(
    (span, layout): (&Event, &Layout),
    Start { sample: first, time, checked }: Start<'_>,
    end: End<'_>,
    raw: &mut Vec<u8>,
    out: &mut Batch,
) -> Option<()> {
    let (record, first_raw, rest) = (first.bytes(), first.raw()?, first.after_raw()?);
    layout.write(first_raw, end.raw, end.at.time.checked_sub(time)?, raw)?;
    let size = (record.len() - first_raw.len() + raw.len()).next_multiple_of(8);
    let rest = match size.saturating_sub(MAX_RECORD) {
        0 => Cow::Borrowed(rest),
        excess => Cow::Owned(shorten_stack(rest, first.rest().user_stack?, excess)?),
    };
    let parts = SampleParts {
        ip: first.ip().unwrap_or(0),
        addr: first.addr().unwrap_or(0),
        period: 1,
        callchain: first.callchain().unwrap_or_default().bytes(),
        raw,
        rest: &rest,
    };
    let (pid, tid) =
        end.task.unwrap_or((first.pid().unwrap_or(UNKNOWN), first.tid().unwrap_or(UNKNOWN)));
    let Moment { time, cpu } = end.at;
    let origin = Origin { pid, tid, time, cpu: cpu.unwrap_or(UNKNOWN), misc: first.mode() };
    out.push_with(
        Key { checked: checked & checked::TASK, ..Key::new(time, span.index) },
        |bytes| {
            RecordWriter::new(bytes, span, origin).sample(&parts);
        },
    );
    Some(())
}

fn offset_in(whole: &[u8], part: &[u8]) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

/// The kernel fills a record to its limit with the user's stack, so a span must give up some of it.
/// The stack's room is stated before it, and how much of that was filled after it.
#[cold]
fn shorten_stack(rest: &[u8], filled: &[u8], excess: usize) -> Option<Vec<u8>> {
    let start = offset_in(rest, filled);
    let room = Cursor::at(rest, start - 8).u64()? as usize;
    let kept = room.checked_sub(excess).filter(|&kept| kept > 0)?;
    let word = |size: usize| (size as u64).to_le_bytes();
    let (stack, after) = (&rest[start..start + kept], &rest[start + room + 8..]);
    Some([&rest[..start - 8], &word(kept), stack, &word(filled.len().min(kept)), after].concat())
}
