//! The spans of enters that still wait: at the end, and for the calls that hang.

use super::gaps::Gaps;
use super::open::{Enter, Moment, Open};
use super::pairs::Pairs;
use super::write::{End, Start, write_span};
use crate::model::record::Sample;
use crate::query::Selection;
use crate::stream::Batch;

/// The open calls are searched at most once in this long.
const SEARCH_NS: u64 = 10_000_000;

/// Writes nothing if that kind is not wanted, or if its exit may have been lost.
pub(super) fn write(
    enter: &Enter,
    time: u64,
    (pairs, gaps): (&Pairs, &Gaps),
    out: &mut Batch,
) -> Option<()> {
    let ((span, layout, event), events) =
        (pairs.unfinished.get(&enter.identity.span)?, &pairs.header.events);
    let start = Start {
        sample: Sample::new(&enter.record, &events[*event]),
        time: enter.at.time,
        checked: enter.checked,
    };
    let end = End { at: Moment { time, ..enter.at }, raw: &[], task: None };
    let is_open = time >= start.time && !gaps.between(enter.at, end.at, enter.identity.rule.kind);
    is_open.then(|| write_span((&events[*span], layout), start, end, &mut Vec::new(), out))?
}

pub(super) struct Hangs {
    least_ns: u64,
    /// A call that was already blocked is given at once.
    pub is_prompt: bool,
    /// No call hangs before this.
    next: u64,
    /// The time that the stream has reached.
    reached: u64,
}

impl Hangs {
    pub fn new(selection: &Selection) -> Option<Self> {
        selection.hang_ns().map(|(least_ns, is_prompt)| Self {
            least_ns,
            is_prompt,
            next: 0,
            reached: 0,
        })
    }

    /// Gives the calls that have come to hang by `time`, before which no record is left.
    pub fn advance(&mut self, time: u64, open: &mut Open, known: (&Pairs, &Gaps), out: &mut Batch) {
        if time >= self.next {
            let due = |enter: &Enter| enter.at.time.saturating_add(self.least_ns);
            let (mut hung, rest): (Vec<_>, Vec<_>) =
                open.calls().filter(|it| !it.has_hung).partition(|it| due(it) <= time);
            hung.sort_by_key(|enter| enter.at.time);
            for enter in hung {
                write(enter, due(enter).max(self.reached), known, out);
                enter.has_hung = true;
            }
            let next =
                rest.iter().map(|it| due(it)).min().unwrap_or(time.saturating_add(self.least_ns));
            self.next = next.max(time.saturating_add(SEARCH_NS));
        }
        self.reached = self.reached.max(time);
    }
}
