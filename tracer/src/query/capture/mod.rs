//! The capture plan: what to fetch where an event fires, how to test that, and what to do then.
//!
//! A plan has two back ends. Under the bpf engine it becomes a program. Otherwise the kernel or a
//! file has done the fetching, the stream runs the test, and `stream::spans` does the joining.

mod details;
mod fields;
mod pair;
mod reads;
mod sum;

pub use details::{Detail, Details, Moment, Reading, Wanted};
pub use fields::points_to_memory;
pub use pair::{Finishing, Keeping, KeyPart, Owner};
pub use reads::Read;
pub use sum::{Addition, Part};

use super::filter::{Program, Test, Text};
use crate::model::span::{Kind, Layout, Rule};
use crate::model::tracepoint::Format;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CapturePlan {
    pub hook: Hook,
    /// The bytes of the record's fixed fields, of which the first 8 are the common ones.
    pub size: u16,
    pub fetches: Vec<Fetch>,
    pub appends: Vec<Append>,
    pub details: Details,
    pub reads: Vec<Read>,
    /// For `raw_syscalls`: the numbers of the 64-bit calls that it leaves out.
    pub skipped_calls: Vec<u16>,
    /// About the record. For a span both plans have the same, and the enter runs what it can of it.
    pub test: Option<Program>,
    pub act: Act,
    pub then: Then,
    /// The parts of a call chain that it takes, in a trace that has those.
    pub frames: Frames,
    /// It is half of a span that is joined later, so `-C` does not apply yet.
    pub any_cpu: bool,
    /// It ends a span that another task may have started, so no task is left out.
    pub any_task: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frames {
    pub kernel: bool,
    pub user: bool,
}

impl Frames {
    pub const ALL: Self = Self { kernel: true, user: true };
    pub const NONE: Self = Self { kernel: false, user: false };
}

/// What becomes of a record that is whole and wanted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Then {
    Send,
    Discard,
    /// It is added to its group, or sent if that cannot be done.
    Add(Addition),
    /// It starts a pair.
    Keep(Keeping),
    /// It ends one.
    Finish(Box<Finishing>),
}

/// Where a plan runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hook {
    /// `subject` is the offset of the id of the thread that the event happens to.
    Tracepoint {
        subject: Option<u16>,
    },
    SyscallEnter,
    SyscallExit,
    /// The scheduler's raw tracepoints. The task is the one that is woken or switched.
    Scheduler,
    /// A sampling event's overflow.
    Sample,
    Probe {
        is_user: bool,
        is_go: bool,
        /// Its call chain needs the return address put in.
        hides_caller: bool,
        place: ProbePlace,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProbePlace {
    Entry,
    /// The kernel's return probe, which runs after the return.
    Returned,
    /// The instructions that return, and those of tail calls.
    Returning,
    /// fentry or fexit, with the bytes of each argument that the function has.
    Trampoline {
        sizes: [u8; 6],
        is_exit: bool,
    },
}

/// Fills fixed fields of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fetch {
    pub offset: u16,
    pub size: u16,
    pub source: Source,
}

/// But for the first two, each is a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The tracepoint's own record, from this offset.
    Record(u16),
    /// The task's name, and the id of its cgroup.
    Comm,
    Cgroup,
    /// What a task that is ending will give to `wait`.
    ExitCode,
    SyscallNumber,
    Argument(u8),
    Result,
    /// As it is at the function's entry.
    StackPointer,
    Goroutine,
    StackDepth,
    /// Whether a thread waits for a CPU that it has just had.
    Preempted,
}

/// Fills the dynamic field at `offset`, whose data goes to the record's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Append {
    pub offset: u16,
    pub data: Data,
}

/// `pointer`, `length` and `directory` are the offsets of fields that were fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// What the same field of the tracepoint's own record has.
    Record {
        relative: bool,
    },
    Text {
        pointer: u16,
    },
    /// Text that an exec moves.
    Program {
        pointer: u16,
        directory: Option<u16>,
    },
    Bytes {
        pointer: u16,
        length: u16,
    },
    /// The field stays empty.
    Nothing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Act {
    Emit,
    /// Keeps the record for the span's exit.
    Open(Pairing),
    /// Adds to the record that `open` kept, with the duration as its last field, and emits that.
    Close {
        pairing: Pairing,
        open: Box<CapturePlan>,
    },
    /// Reads again what was not resident at a system call's enter, and sends that as a patch.
    Reread,
    /// The end of a pair has made the record already.
    Joined,
}

/// What tells a span from the others that are open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    /// A thread is in one system call at a time. `raw_syscalls` has its own span of that.
    Syscall { is_raw: bool },
    /// The CPU, and this field of the tracepoint's own record, by its offset and size.
    Interrupt(Option<(u16, u16)>),
    /// The thread or goroutine, and the depth in its stack.
    Call,
    /// A thread waits for one CPU at a time.
    RunQueue,
}

impl CapturePlan {
    /// Where some bytes of the record come from, if from one fetch.
    pub fn source_of(&self, offset: u16, size: u16) -> Option<Source> {
        let covers = |fetch: &&Fetch| {
            offset.checked_sub(fetch.offset).is_some_and(|skip| skip + size <= fetch.size)
        };
        let fetch = self.fetches.iter().find(covers)?;
        match (fetch.source, offset - fetch.offset) {
            (Source::Record(start), skip) => Some(Source::Record(start + skip)),
            (word, skip) => (skip == 0).then_some(word),
        }
    }

    /// Whether it reads a traced program's memory, which may not be resident.
    pub fn reads_user_memory(&self) -> bool {
        self.appends.iter().any(|it| !matches!(it.data, Data::Record { .. } | Data::Nothing))
            || self.details.list.iter().any(|it| matches!(it.reading, Reading::Strings { .. }))
    }

    /// Changes it, and its copy of the plan that opens its span.
    pub fn edit(&mut self, change: &impl Fn(&mut Self)) {
        change(self);
        if let Act::Close { open, .. } = &mut self.act {
            change(open);
        }
    }

    /// It, with the plan that must come before it or after it.
    pub fn with_partner(self) -> Vec<Self> {
        let (before, after) = match &self.act {
            Act::Close { open, .. } => (Some(Self::clone(open)), None),
            _ => (None, self.reread()),
        };
        before.into_iter().chain([self]).chain(after).collect()
    }

    /// Whether its filter reads this dynamic field.
    pub fn tests(&self, offset: u16) -> bool {
        self.test.iter().flat_map(|program| program.tests()).any(|test| match test {
            Test::Text { subject: Text::Field(field), .. } => field.offset == usize::from(offset),
            Test::Text { subject: Text::Decoded(_), .. } => {
                self.details.list.iter().any(|it| it.field == offset)
            }
            _ => false,
        })
    }

    /// Leaves the dynamic fields empty that it does not test, but for those at these offsets.
    pub fn keep_only(&mut self, offsets: &[usize]) {
        let is_kept = |offset: u16| self.tests(offset) || offsets.contains(&offset.into());
        // An exec is told from other calls by its path.
        let is_needed =
            |it: &Append| matches!(it.data, Data::Program { .. }) && self.act != Act::Emit;
        let empty = |it: &Append| Append { data: Data::Nothing, ..*it };
        let appends: Vec<Append> = self
            .appends
            .iter()
            .map(|it| if is_kept(it.offset) || is_needed(it) { *it } else { empty(it) })
            .collect();
        let details: Vec<Detail> =
            self.details.list.iter().copied().filter(|it| is_kept(it.field)).collect();
        self.edit(&|plan| {
            (plan.appends, plan.details.list) = (appends.clone(), details.clone());
            let is_idle = |it: &Read| {
                it.size.is_none() && !plan.tests_read(it) && !offsets.contains(&it.offset.into())
            };
            let idle: Vec<bool> = plan.reads.iter().map(is_idle).collect();
            plan.reads
                .iter_mut()
                .zip(idle)
                .filter(|it| it.1)
                .for_each(|(read, _)| read.readings.fill(None));
        });
    }

    /// Whether anything follows its fixed fields, but for a call chain.
    pub fn has_data(&self) -> bool {
        self.appends.iter().any(|append| append.data != Data::Nothing)
            || !self.details.list.is_empty()
            || self.texts() > 0
    }

    pub fn is_exec(&self) -> bool {
        self.appends.iter().any(|append| matches!(append.data, Data::Program { .. }))
    }

    /// The plan for the exit of a system call whose enter this emits, if that needs one.
    pub fn reread(&self) -> Option<Self> {
        (self.hook == Hook::SyscallEnter && self.act == Act::Emit && self.reads_user_memory()).then(
            || Self {
                hook: Hook::SyscallExit,
                fetches: Vec::new(),
                test: None,
                act: Act::Reread,
                then: Then::Send,
                ..self.clone()
            },
        )
    }

    /// The plan that closes a span, from those that would emit its halves.
    pub(crate) fn join(
        halves: [(&Self, &Format); 2],
        rule: &Rule,
        layout: &Layout,
    ) -> Option<Self> {
        let [(enter, enter_format), (exit, exit_format)] = halves;
        let key = rule.key(enter_format, exit_format);
        let pairing = |format: &Format| match rule.kind {
            Kind::Syscall => Pairing::Syscall { is_raw: format.syscall().is_none() },
            Kind::Interrupt => {
                let field = key.and_then(|key| format.field(key));
                Pairing::Interrupt(field.map(|field| (field.offset as u16, field.size as u16)))
            }
            Kind::Call => Pairing::Call,
        };
        let moved = |offset: u16| {
            Some(layout.moves()[1].iter().find(|it| it.from == usize::from(offset))?.to as u16)
        };
        let reads = exit.reads.iter().filter_map(|read| {
            Some(Read {
                offset: moved(read.offset)?,
                presence: read.presence.and_then(moved),
                ..read.clone()
            })
        });
        let is_read = |offset: u16| {
            exit.reads.iter().any(|it| it.offset == offset || it.presence == Some(offset))
        };
        let fetches = layout.moves()[1].iter().filter(|it| !is_read(it.from as u16)).map(|moved| {
            let (offset, size) = (moved.to as u16, moved.size as u16);
            Some(Fetch { offset, size, source: exit.source_of(moved.from as u16, size)? })
        });
        // A span goes by the name at its exit.
        let name = enter.fetches.iter().filter(|it| it.source == Source::Comm).map(|it| Some(*it));
        let (size, act) = (layout.duration_offset as u16 + 8, Act::Open(pairing(enter_format)));
        let open = Self { size, act, ..enter.clone() };
        Some(Self {
            hook: exit.hook,
            fetches: fetches.chain(name).collect::<Option<_>>()?,
            reads: reads.collect(),
            act: Act::Close { pairing: pairing(exit_format), open: Box::new(open.clone()) },
            ..open
        })
    }
}
