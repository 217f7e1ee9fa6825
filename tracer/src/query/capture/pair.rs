//! The plans that join a pair in the kernel.

use super::sum::number;
use super::{Act, CapturePlan, Fetch, Frames, Hook, Pairing, Source, Then};
use crate::model::span::{Layout, Move};
use crate::model::tracepoint::Field;
use crate::query::filter::Number;
use crate::query::pair::{BoundPair, MatchKey};

/// The most numbers that a start and its end are matched by, and the most bytes of their fields.
const MAX_KEY_PARTS: usize = 2;
const MAX_FIELDS: usize = 512;

/// Where a start waits for its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keeping {
    /// Which of the maps of pairs, and how many starts that takes; fewer if they are large, unless
    /// the number was given.
    pub map: usize,
    pub max_open: (u32, bool),
    /// The tag of the span's event.
    pub tag: u32,
    pub owner: Owner,
    pub key: Vec<KeyPart>,
    /// The offsets of the bytes that say whether the record has those.
    pub presences: Vec<u16>,
}

/// Whose end a start is dead with, as no other task's can match it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Thread,
    Process,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyPart {
    Number(Number),
    /// All ones counts as 0.
    Sector(Number),
    Pid,
    Tid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finishing {
    pub kept: Keeping,
    /// The bytes of the start's fields.
    pub start_size: u16,
    /// From the start's fields, and from the end's.
    pub moves: [Vec<Move>; 2],
    /// What is tested of the span, and what becomes of it. Its hook is the start's.
    pub span: CapturePlan,
}

impl Keeping {
    /// `None` if the keys are not few numbers.
    fn keys(keys: &[MatchKey], is_in_process: bool) -> Option<(Owner, Vec<KeyPart>)> {
        let (owner, keys) = match keys {
            [MatchKey::Thread] => (Owner::Thread, &[][..]),
            [MatchKey::Pid, rest @ ..] if is_in_process => (Owner::Process, rest),
            _ => (Owner::None, keys),
        };
        let part = |key: &MatchKey| match key {
            MatchKey::Thread | MatchKey::Tid => Some(KeyPart::Tid),
            MatchKey::Pid => Some(KeyPart::Pid),
            MatchKey::Cpu => Some(KeyPart::Number(Number::Cpu)),
            MatchKey::Field(field) => number(field).map(KeyPart::Number),
            MatchKey::Sector(field) => number(field).map(KeyPart::Sector),
        };
        let parts: Vec<KeyPart> = keys.iter().map(part).collect::<Option<_>>()?;
        (parts.len() <= MAX_KEY_PARTS).then_some((owner, parts))
    }
}

impl CapturePlan {
    /// Whether a program can join a pair whose start and end these plans build.
    pub fn can_join(plans: [&Self; 2], bound: &BoundPair) -> bool {
        // User space may have to judge a record of which a tested part is not known.
        let is_fixed = |plan: &&Self| {
            !plan.appends.iter().any(|append| plan.tests(append.offset))
                && !plan.reads.iter().any(|read| read.presence.is_some() && plan.tests_read(read))
        };
        plans.iter().all(is_fixed)
            && plans[1].act == Act::Emit
            && !bound.layout.has_dynamic_fields()
            && bound.layout.duration_offset < MAX_FIELDS
            && bound.keys.iter().all(|keys| Keeping::keys(keys, bound.is_in_process).is_some())
    }

    /// What becomes of a start, and of its end. `tag` is that of the span's event.
    pub fn of_pair(
        start: &Self,
        bound: &BoundPair,
        map: usize,
        max_open: (u32, bool),
        tag: u32,
    ) -> Option<[Then; 2]> {
        let [first, last] = bound.keys.each_ref().map(|keys| {
            let (owner, key) = Keeping::keys(keys, bound.is_in_process)?;
            let presence = |key: &MatchKey| {
                if let MatchKey::Field(it) = key { Some(it.presence? as u16) } else { None }
            };
            Some(Keeping {
                map,
                max_open,
                tag,
                owner,
                key,
                presences: keys.iter().filter_map(presence).collect(),
            })
        });
        let size = bound.layout.duration_offset as u16 + 8;
        let span = Self { act: Act::Joined, ..Self::empty(start.hook, size) };
        let moves = bound.layout.moves().map(<[Move]>::to_vec);
        let finishing = Finishing { kept: last?, start_size: start.size, moves, span };
        Some([Then::Keep(first?), Then::Finish(Box::new(finishing))])
    }

    /// The plan that ends a thread's wait for a CPU.
    pub fn of_run_queue(layout: &Layout) -> Self {
        let fetch = |(name, source)| {
            let Field { offset, size, .. } = *layout.format.field(name)?;
            Some(Fetch { offset: offset as u16, size: size as u16, source })
        };
        let wanted = [
            (Field::COMM, Source::Comm),
            (Field::CGROUP, Source::Cgroup),
            ("preempted", Source::Preempted),
        ];
        let open = Self {
            fetches: wanted.into_iter().filter_map(fetch).collect(),
            act: Act::Open(Pairing::RunQueue),
            frames: Frames::NONE,
            ..Self::empty(Hook::Scheduler, layout.duration_offset as u16 + 8)
        };
        let act = Act::Close { pairing: Pairing::RunQueue, open: Box::new(open.clone()) };
        Self { act, fetches: Vec::new(), ..open }
    }
}
