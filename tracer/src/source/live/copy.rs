//! From the records of the kernel's own events to those of the stream.

mod duplicates;

use std::sync::Arc;

use duplicates::{Duplicates, SampleKey};

use super::native::NativeEvents;
use super::plan::TracePlan;
use super::request::Request;
use super::route::Route;
use crate::model::record::{Body, Event, Record, Sample, UNKNOWN, kind, misc};
use crate::model::tracepoint::{Field, Role};
use crate::model::wire::Cursor;
use crate::stream::{Batch, Key, checked};

/// Offsets in a sample, and from the end of any other record. All live events agree on them.
const SAMPLE_ID: usize = 8;
const SAMPLE_TASK: usize = 24;
const SAMPLE_TIME: usize = 32;
const THROTTLE_ID: usize = 16;
const TRAILER_ID: usize = 8;
const TRAILER_TIME: usize = 24;

struct CopyRule {
    event: Arc<Event>,
    checked: u8,
    /// Fields whose data is wiped.
    buffers: Vec<Field>,
}

pub struct Copier {
    rules: Vec<CopyRule>,
    nested: bool,
    duplicates: Duplicates,
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    Cursor::at(bytes, offset).u64().unwrap_or(0)
}

#[inline]
pub fn time(bytes: &[u8]) -> u64 {
    let is_sample = Cursor::new(bytes).u32() == Some(kind::SAMPLE);
    word(bytes, if is_sample { SAMPLE_TIME } else { bytes.len().saturating_sub(TRAILER_TIME) })
}

impl Copier {
    pub fn new(request: &Request, plan: &TracePlan, nested: bool) -> Self {
        let selection = &request.selection;
        // Children of a thread's event include its new threads, which `--follow` does not select.
        let follows = selection.follow && selection.has_ids() && selection.tids.is_empty();
        let rule = |event: &Arc<Event>| {
            let planned = plan.events.get(event.index);
            let fields = event.format.iter().flat_map(|format| &format.fields);
            CopyRule {
                event: Arc::clone(event),
                checked: match planned {
                    Some(planned) if planned.any_task => 0,
                    Some(planned) if planned.route == Route::Gated => checked::TASK,
                    _ => checked::OWNER | if follows { checked::IDS } else { 0 },
                },
                buffers: fields
                    .filter(|field| field.role == Role::Buffer && !request.buffers)
                    .cloned()
                    .collect(),
            }
        };
        Self {
            rules: plan.header.events.iter().map(rule).collect(),
            nested,
            duplicates: Duplicates::default(),
        }
    }

    /// Adds a record of the ring of `cpu` to `out`.
    #[inline]
    pub fn copy(
        &mut self,
        bytes: &[u8],
        cpu: u32,
        natives: &mut NativeEvents,
        out: &mut Batch,
    ) -> Option<()> {
        let is_sample = Cursor::new(bytes).u32()? == kind::SAMPLE;
        let id_at = if is_sample { SAMPLE_ID } else { bytes.len().checked_sub(TRAILER_ID)? };
        let id = word(bytes, id_at);
        let index = *natives.events.get(&id)?;
        let rule = &self.rules[usize::from(index)];
        let time = time(bytes);
        let record = Record::new(bytes, &rule.event, time);
        if natives.may_repeat && is_sample {
            let task = word(bytes, SAMPLE_TASK);
            let seen = SampleKey { pid: task as u32, tid: (task >> 32) as u32, time, id };
            if self.duplicates.repeats((cpu, index), seen, natives) {
                return None;
            }
        }
        // The kernel gives 0 for a task outside our pid namespace.
        let hidden = self.nested && record.task().0 == Some(0);
        if hidden && !is_sample && record.kind() != kind::THROTTLE {
            return None;
        }
        out.push_with(Key { time, event: index, checked: rule.checked }, |out| {
            let start = out.len();
            out.extend_from_slice(bytes);
            let copy = &mut out[start..];
            copy[id_at..id_at + 8].copy_from_slice(&rule.event.ids[0].to_le_bytes());
            match record.body() {
                Body::Sample(sample) => {
                    if hidden {
                        copy[SAMPLE_TASK..SAMPLE_TASK + 8]
                            .copy_from_slice([UNKNOWN.to_le_bytes(); 2].as_flattened());
                    }
                    for field in &rule.buffers {
                        wipe(&sample, field, copy);
                    }
                }
                _ if matches!(record.kind(), kind::THROTTLE | kind::UNTHROTTLE) => {
                    copy.copy_within(id_at..id_at + 8, THROTTLE_ID)
                }
                // We never ask for build ids, but the kernel sets the bit if another user did.
                Body::Mmap(_) => copy[4..6]
                    .copy_from_slice(&(record.misc() & !misc::MMAP_BUILD_ID).to_le_bytes()),
                _ => {}
            }
        });
        Some(())
    }
}

/// Empties a dynamic field in the copy of a sample.
fn wipe(sample: &Sample<'_>, field: &Field, copy: &mut [u8]) -> Option<()> {
    let (raw, target) = (sample.raw()?, sample.event().format.as_ref()?.target);
    for part in [raw.get(field.offset..field.offset + field.size)?, field.bytes(raw, target)?] {
        let start = part.as_ptr().addr() - sample.bytes().as_ptr().addr();
        copy[start..start + part.len()].fill(0);
    }
    Some(())
}
