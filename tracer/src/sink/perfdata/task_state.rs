//! What has been written of each task's state, as against what is so now.

use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Holds,
    /// It holds by way of a fork, but the task has no record of its own in the output, and may
    /// never be selected.
    Inherited,
    Stale,
}

/// One kind of fact, such as the name, by pid or tid. The reader knows nothing of other ids.
#[derive(Default)]
pub struct WrittenState(FxHashMap<u32, State>);

impl WrittenState {
    #[inline]
    pub fn holds(&self, id: u32) -> bool {
        self.0.get(&id) == Some(&State::Holds)
    }

    /// The task is selected. Returns true if what it inherited still holds.
    pub fn claim(&mut self, id: u32) -> bool {
        self.0.get(&id) == Some(&State::Inherited) && self.change(id, true)
    }

    /// Takes note of a change, which the reader sees if it is `written`. Returns whether
    /// anything was written of the id before.
    pub fn change(&mut self, id: u32, written: bool) -> bool {
        let state = if written { State::Holds } else { State::Stale };
        (written || self.0.contains_key(&id)) && self.0.insert(id, state).is_some()
    }

    /// Takes note of a fork. If it is written, the reader copies what it has for the `parent`.
    pub fn inherit(&mut self, child: u32, parent: Option<u32>) {
        match parent.map(|parent| self.0.get(&parent)) {
            None => drop(self.change(child, false)),
            Some(None) => drop(self.0.remove(&child)),
            Some(Some(State::Stale)) => drop(self.0.insert(child, State::Stale)),
            Some(Some(_)) => drop(self.0.insert(child, State::Inherited)),
        }
    }

    /// The stream has forgotten every task, and so does the reader if that is `written`.
    pub fn forget(&mut self, written: bool) {
        self.0.retain(|_, state| {
            *state = State::Stale;
            !written
        });
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn retain(&mut self, keep: impl Fn(u32) -> bool) {
        self.0.retain(|&id, _| keep(id));
    }
}
