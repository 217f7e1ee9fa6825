//! Events with more ids than a pipe can declare, as per-thread events on a big machine have. Such
//! an event is declared with its first id alone, and its records are given that one.

use super::MAX_PAYLOAD;
use crate::model::record::attr::sample::{
    ADDR, CPU, ID, IDENTIFIER, IP, READ, STREAM_ID, TID, TIME,
};
use crate::model::record::{Attr, Event, HEADER_SIZE, Record, kind};

/// As many as fit in an `ATTR` record.
pub const MAX_IDS: usize = (MAX_PAYLOAD - Attr::MAX_SIZE) / 8;

/// Counter values are told apart by their ids, so the events of a group that is read keep theirs.
#[inline]
pub fn are_merged(event: &Event) -> bool {
    event.ids.len() > MAX_IDS && event.leader.is_none() && !event.attr.samples(READ)
}

pub fn declared(event: &Event) -> &[u64] {
    if are_merged(event) { &event.ids[..1] } else { &event.ids }
}

/// Puts the event's first id in `copy`, which holds the record's bytes.
#[cold]
pub fn merge(record: &Record<'_>, copy: &mut [u8]) {
    let Event { attr, ids, .. } = &**record.event();
    let size = |bits: u64| 8 * (attr.sample_type & bits).count_ones() as usize;
    let (identifier, id) = match record.kind() {
        kind::SAMPLE => (HEADER_SIZE, HEADER_SIZE + size(IDENTIFIER | IP | TID | TIME | ADDR)),
        kind::FIRST_TOOL_KIND.. => return,
        _ if attr.trailer_size() == 0 || copy.len() < HEADER_SIZE + attr.trailer_size() => return,
        _ => (copy.len() - 8, copy.len() - size(ID | STREAM_ID | CPU | IDENTIFIER)),
    };
    for (bit, at) in [(IDENTIFIER, identifier), (ID, id)] {
        if let Some(word) = copy.get_mut(at..at + 8).filter(|_| attr.samples(bit)) {
            word.copy_from_slice(&ids[0].to_le_bytes());
        }
    }
}
