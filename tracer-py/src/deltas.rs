//! What each counter that a sample reads has added since its last sample, selected or not.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ptrace_live::internal::model::record::attr::{flag, sample};
use ptrace_live::internal::stream::{Item, Stream};
use rustc_hash::FxHashMap;

/// An event's index, and what it has added.
pub type Delta = (usize, u64);

#[derive(Default)]
struct Counts {
    /// By id and, for an inherited event, by thread.
    so_far: FxHashMap<(u64, Option<u32>), u64>,
    /// `None` if the latest sample read nothing, or does not say whose the counts are.
    latest: Option<Vec<Delta>>,
}

impl Counts {
    fn take_in(&mut self, item: &Item<'_>) -> Option<Vec<Delta>> {
        let sample = item.record.sample()?;
        let thread = sample.tid().filter(|_| sample.event().attr.has(flag::INHERIT));
        let deltas = sample.rest().read?.iter().map(|count| {
            let id = count.id?;
            let event = item.header.events.iter().find(|event| event.ids.contains(&id))?;
            let before = self.so_far.insert((id, thread), count.value).unwrap_or(0);
            Some((event.index, count.value.saturating_sub(before)))
        });
        deltas.collect()
    }
}

#[derive(Clone, Default)]
pub struct Deltas(Arc<Mutex<Counts>>);

impl Deltas {
    pub fn follow(stream: &mut Stream) -> Self {
        let deltas = Self::default();
        if stream.header().events.iter().any(|event| event.attr.samples(sample::READ)) {
            let deltas = deltas.clone();
            stream.add_user_filter(Box::new(move |item| {
                let mut counts = deltas.counts();
                counts.latest = counts.take_in(item);
                Ok(true)
            }));
        }
        deltas
    }

    /// Those of the stream's current record.
    pub fn latest(&self) -> Option<Vec<Delta>> {
        self.counts().latest.clone()
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
