//! Events that a thread has twice.
//!
//! A thread that starts while we attach may inherit an event and then be given it too. It writes
//! each sample under both ids. The later event is then of no use to any thread, as all that have it
//! have the earlier one too, so it is shut off and what it lost is not counted.

use rustc_hash::FxHashMap;

use crate::source::live::native::NativeEvents;

/// Two samples that are further apart may be of two threads that had the same id.
const SAME_THREAD_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy)]
pub struct SampleKey {
    pub pid: u32,
    pub tid: u32,
    pub time: u64,
    /// The kernel's id of the event.
    pub id: u64,
}

/// For each CPU and event, the last sample, and the id that its thread wrote under before.
#[derive(Default)]
pub struct Duplicates(FxHashMap<(u32, u16), (SampleKey, u64)>);

impl Duplicates {
    /// Whether this sample repeats another.
    pub fn repeats(
        &mut self,
        place: (u32, u16),
        seen: SampleKey,
        natives: &mut NativeEvents,
    ) -> bool {
        if natives.is_duplicate(seen.id) {
            return true;
        }
        let (last, earlier_id) = self.0.entry(place).or_insert((seen, 0));
        let before = std::mem::replace(last, seen);
        if (before.pid, before.tid) != (seen.pid, seen.tid) || natives.is_duplicate(before.id) {
            *earlier_id = 0;
            return false;
        }
        if before.id == seen.id {
            return false;
        }
        let goes_back = std::mem::replace(earlier_id, before.id) == seen.id;
        // An exec gives a first thread's id to another thread, which has events of its own.
        let is_one_thread = !natives.first_threads.contains(&seen.tid)
            && seen.time.abs_diff(before.time) < SAME_THREAD_NS;
        if goes_back || is_one_thread {
            natives.shut_duplicate(seen.id.max(before.id));
        }
        if goes_back { natives.is_duplicate(seen.id) } else { is_one_thread }
    }
}
