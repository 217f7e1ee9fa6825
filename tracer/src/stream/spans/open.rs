//! The enters that wait for their exits, in bounded memory.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::span::{Kind, Rule};

/// With this many open in one place, an enter pushes out the outermost, unless it is a function's.
const MAX_DEPTH: usize = 1024;
/// The most memory for all of them. Past it, the older half is forgotten.
const MAX_BYTES: usize = 32 << 20;
/// What an enter or a place is reckoned to cost besides its record.
const OVERHEAD: usize = 128;
/// How many buffers are kept for later enters.
const SPARE_BUFFERS: usize = 64;

#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub time: u64,
    pub cpu: Option<u32>,
}

/// What an enter and its exit have in common.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    pub pid: u32,
    pub tid: u32,
    /// 0 if there is none.
    pub goroutine: u64,
    /// The index of the span's event.
    pub span: usize,
    pub rule: &'static Rule,
    /// The value of the rule's key field, if the halves have one.
    pub key: Option<u64>,
}

pub(super) struct Enter {
    pub identity: Identity,
    pub at: Moment,
    pub checked: u8,
    pub record: Vec<u8>,
    /// It was given as a hang.
    pub has_hung: bool,
}

/// A thread, or a goroutine of a process. Each CPU has an idle thread of its own, all with the id 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum EnterPlace {
    Thread(u32),
    Idle(Option<u32>),
    Goroutine(u32, u64),
}

impl EnterPlace {
    fn of(half: &Identity, cpu: Option<u32>) -> Self {
        match (half.goroutine, half.tid) {
            (0, 0) => Self::Idle(cpu),
            (0, tid) => Self::Thread(tid),
            (goroutine, _) => Self::Goroutine(half.pid, goroutine),
        }
    }
}

#[derive(Default)]
pub(super) struct Open {
    /// Outermost first.
    places: FxHashMap<EnterPlace, Vec<Enter>>,
    /// The processes that have goroutines among those places.
    go_processes: FxHashSet<u32>,
    /// At least what the enters take.
    bytes: usize,
    spare: Vec<Vec<u8>>,
}

fn cost(enter: &Enter) -> usize {
    enter.record.capacity() + OVERHEAD
}

impl Open {
    pub(super) fn enter(&mut self, identity: Identity, at: Moment, checked: u8, bytes: &[u8]) {
        // An open enter that is just like this one never got its exit.
        if self.may_repeat(&identity, at)
            && let Some(stale) = self.exit(identity, at)
        {
            self.recycle(stale);
        }
        let mut record = self.spare.pop().unwrap_or_default();
        record.clear();
        record.extend_from_slice(bytes);
        let enter = Enter { identity, at, checked, record, has_hung: false };
        self.bytes += cost(&enter);
        let stack = self.places.entry(EnterPlace::of(&identity, at.cpu)).or_default();
        if stack.len() >= MAX_DEPTH && identity.rule.kind != Kind::Call {
            self.bytes -= cost(&stack.remove(0));
        }
        stack.push(enter);
        if identity.goroutine != 0 {
            self.go_processes.insert(identity.pid);
        }
        if self.bytes + self.places.len() * OVERHEAD > MAX_BYTES {
            self.forget_older_half();
        }
    }

    /// False for a call from within the innermost open one, so that a recursion is not searched.
    fn may_repeat(&self, enter: &Identity, at: Moment) -> bool {
        let innermost = || self.places.get(&EnterPlace::of(enter, at.cpu))?.last();
        let is_outer =
            |open: &Enter| open.identity.rule.kind == Kind::Call && open.identity.key > enter.key;
        match enter.rule.kind {
            Kind::Syscall => true,
            Kind::Interrupt => enter.key.is_some(),
            Kind::Call => enter.key.is_some() && !innermost().is_some_and(is_outer),
        }
    }

    /// Takes the enter of this exit, and forgets those that the exit shows to have ended unseen.
    pub(super) fn exit(&mut self, exit: Identity, at: Moment) -> Option<Enter> {
        let stack = self.places.get_mut(&EnterPlace::of(&exit, at.cpu))?;
        let same = |open: &Enter| open.identity.span == exit.span && open.identity.key == exit.key;
        let found = stack.iter().rposition(same).map(|depth| (depth, stack.remove(depth)));
        let ended = match (exit.rule.kind, &found) {
            (Kind::Syscall, _) => 0,
            (_, Some((depth, _))) => *depth,
            (_, None) => stack.len(),
        };
        let over = |Enter { identity, .. }: &mut Enter| match exit.rule.kind {
            Kind::Syscall => std::ptr::eq(identity.rule, exit.rule) && identity.key != exit.key,
            _ => identity.span == exit.span,
        };
        self.bytes -= stack.extract_if(ended.., over).map(|open| cost(&open)).sum::<usize>();
        let (_, enter) = found?;
        self.bytes -= cost(&enter);
        Some(enter)
    }

    /// The system calls that are open.
    pub(super) fn calls(&mut self) -> impl Iterator<Item = &mut Enter> {
        self.places.values_mut().flatten().filter(|open| open.identity.rule.kind == Kind::Syscall)
    }

    pub(super) fn call_of(&mut self, tid: u32) -> Option<&mut Enter> {
        let mut open = self.places.get_mut(&EnterPlace::Thread(tid))?.iter_mut();
        open.find(|open| open.identity.rule.kind == Kind::Syscall)
    }

    /// Takes all that is open, oldest first.
    pub(super) fn take_all(&mut self) -> Vec<Enter> {
        let mut all: Vec<Enter> = std::mem::take(self).places.into_values().flatten().collect();
        all.sort_by_key(|enter| enter.at.time);
        all
    }

    pub(super) fn recycle(&mut self, enter: Enter) {
        if self.spare.len() < SPARE_BUFFERS {
            self.spare.push(enter.record);
        }
    }

    /// The thread has ended, or its id is now another's.
    pub(super) fn forget_thread(&mut self, tid: u32) {
        let stack = self.places.remove(&EnterPlace::Thread(tid)).unwrap_or_default();
        self.bytes -= stack.iter().map(cost).sum::<usize>();
        self.forget_goroutines(tid);
    }

    /// Go's first thread ends only with its process.
    fn forget_goroutines(&mut self, pid: u32) {
        if self.go_processes.remove(&pid) {
            let is_its =
                |place: &EnterPlace| matches!(place, EnterPlace::Goroutine(own, _) if *own == pid);
            let stacks = self.places.extract_if(|place, _| is_its(place));
            self.bytes -=
                stacks.flat_map(|(_, stack)| stack).map(|open| cost(&open)).sum::<usize>();
        }
    }

    /// The thread runs a new program, so only its `execve` will still return.
    pub(super) fn forget_calls(&mut self, tid: u32) {
        self.forget_goroutines(tid);
        if let Some(stack) = self.places.get_mut(&EnterPlace::Thread(tid)) {
            let calls = stack.extract_if(.., |open| open.identity.rule.kind == Kind::Call);
            self.bytes -= calls.map(|open| cost(&open)).sum::<usize>();
        }
    }

    /// A process has run a new program. If another thread than its first made the call, that
    /// thread is the only one left, and has taken the first's id.
    pub(super) fn pass_to_leader(&mut self, pid: u32) {
        let in_call = |stack: &Vec<Enter>| {
            let mut open = stack.iter().map(|open| open.identity);
            open.any(|open| open.pid == pid && open.rule.kind == Kind::Syscall)
        };
        if self.places.get(&EnterPlace::Thread(pid)).is_some_and(in_call) {
            return;
        }
        let found = self.places.extract_if(|_, stack| in_call(stack)).next();
        if let Some((_, mut stack)) = found {
            stack.iter_mut().for_each(|open| open.identity.tid = pid);
            self.forget_thread(pid);
            self.places.insert(EnterPlace::Thread(pid), stack);
        }
    }

    #[cold]
    fn forget_older_half(&mut self) {
        let mut times: Vec<u64> = self.places.values().flatten().map(|open| open.at.time).collect();
        // Most of the memory may be in places where nothing is open.
        let middle = times.len() / 2;
        let cut = (self.bytes > MAX_BYTES / 2).then(|| *times.select_nth_unstable(middle).1);
        self.places.retain(|_, stack| {
            stack.retain(|open| Some(open.at.time) > cut);
            stack.shrink_to_fit();
            !stack.is_empty()
        });
        self.bytes = self.places.values().flatten().map(cost).sum();
    }

    #[cfg(test)]
    pub(super) fn size(&self) -> usize {
        self.places.values().flatten().map(cost).sum::<usize>() + self.places.len() * OVERHEAD
    }
}
