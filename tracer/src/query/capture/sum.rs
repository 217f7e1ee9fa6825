//! What a program hashes to find a record's group, and what it adds to that.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{CapturePlan, Frames, Hook, Then};
use crate::model::tracepoint::{Field, Format, Kind, Role, Target};
use crate::query::filter::Number;
use crate::query::summary::{Bound, KeySource};

/// Records whose parts are equal are in the same group. Those of one group may differ in them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Addition {
    /// It stands for the table, and for the types of the keys.
    pub salt: u64,
    pub parts: Vec<Part>,
    pub value: Option<Number>,
    /// The offset of the byte that says whether the record has that.
    pub presence: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Event,
    Number(Number),
    /// The number if it is an error, and else 0.
    Errno(Number),
    Bytes {
        offset: u16,
        size: u16,
    },
    Text(Field),
    /// The name that the record has in this field, or else the task's.
    Comm(Option<Field>),
    Pid,
    Tid,
    /// Whether it is a 32-bit system call.
    Abi,
    Ip,
    Chain,
    /// Which of its programs the process is running.
    Exec,
}

pub(super) fn number(field: &Field) -> Option<Number> {
    let (offset, int) = field.number_at(Target::HOST)?;
    Some(Number::Field { offset: offset as u16, size: int.size, signed: int.signed })
}

/// With a number for its type: a value means something else in a key of another type.
fn of_field(field: &Field) -> (Part, [u8; 3]) {
    match (number(field), field.kind) {
        (Some(number), Kind::Integer(int)) => {
            (Part::Number(number), [1, u8::from(int.size == 8 && !int.signed), 0])
        }
        (Some(number), _) => (Part::Number(number), [2, 0, 0]),
        (None, Kind::Text) => (Part::Text(field.clone()), [3, 0, 0]),
        (None, _) => {
            let of_elements = FxBuildHasher.hash_one(&field.c_type) as u8;
            (
                Part::Bytes { offset: field.offset as u16, size: field.size as u16 },
                [4, field.size as u8, of_elements],
            )
        }
    }
}

impl Addition {
    /// Whether records that differ in its parts are always in different groups, if of one event.
    pub fn is_exact(&self) -> bool {
        !self.parts.iter().any(|part| matches!(part, Part::Abi | Part::Ip | Part::Chain))
    }

    /// The offsets of the dynamic fields that it may read.
    pub fn texts(&self) -> Vec<usize> {
        let offset =
            |part: &Part| if let Part::Text(field) = part { Some(field.offset) } else { None };
        self.parts.iter().filter_map(offset).collect()
    }
}

/// The parts of a call chain that these keys show.
pub(super) fn frames_of(bound: &Bound) -> Frames {
    bound.keys.iter().fold(Frames::NONE, |all, key| match *key {
        KeySource::Stack { has_user, has_kernel } => {
            Frames { kernel: all.kernel | has_kernel, user: all.user | has_user }
        }
        _ => all,
    })
}

impl CapturePlan {
    /// Has its record added to a group of the table at this place. False if only the kernel's own
    /// sample has a key.
    pub fn add_up(&mut self, table: usize, bound: &Bound, format: Option<&Format>) -> bool {
        let field = |name| format.and_then(|format| format.field(name));
        let is_raw = format.is_some_and(|format| format.system == "raw_syscalls");
        let in_kernel =
            matches!(self.hook, Hook::Tracepoint { .. } | Hook::Probe { is_user: false, .. });
        // An address in user space has its name from the process.
        let process: &[Part] = if self.any_task { &[Part::Pid] } else { &[Part::Pid, Part::Exec] };
        let (mut parts, mut types) = (Vec::new(), Vec::new());
        for key in &bound.keys {
            let mut kind = [0; 3];
            match key {
                KeySource::Missing => kind = [u8::MAX; 3],
                KeySource::Host => {}
                // Its bytes are no text, and say more than its name does.
                KeySource::Decoded(_, Some(field)) if field.role == Role::Struct => return false,
                KeySource::Event | KeySource::Decoded(_, None) => parts.push(Part::Event),
                KeySource::Field(field, _) | KeySource::Decoded(_, Some(field)) => {
                    let part;
                    (part, kind) = of_field(field);
                    parts.push(part);
                    if let Some(at) = field.presence.filter(|_| field.kind != Kind::Text) {
                        parts.push(Part::Number(Number::Field {
                            offset: at as u16,
                            size: 1,
                            signed: false,
                        }));
                        kind[2] = 1;
                    }
                    // Its number may have another name in another event.
                    if !matches!(key, KeySource::Field(_, None)) && field.kind != Kind::Text {
                        parts.extend([Part::Event].into_iter().chain(is_raw.then_some(Part::Abi)));
                    }
                }
                KeySource::Errno(_, result) => parts.extend(number(result).map(Part::Errno)),
                KeySource::Comm => parts.push(Part::Comm(field(Field::COMM).cloned())),
                KeySource::Pid => parts.push(Part::Pid),
                KeySource::Tid => parts.push(Part::Tid),
                KeySource::Cpu => parts.push(Part::Number(Number::Cpu)),
                KeySource::Cgroup => match field(Field::CGROUP).and_then(number) {
                    Some(id) => parts.push(Part::Number(id)),
                    None => return false,
                },
                KeySource::Symbol | KeySource::Dso => {
                    parts.push(Part::Ip);
                    parts.extend_from_slice(if in_kernel { &[] } else { process });
                }
                KeySource::Stack { has_user, .. } => {
                    parts.push(Part::Chain);
                    parts.extend((!in_kernel).then_some(Part::Ip));
                    parts.extend_from_slice(if *has_user { process } else { &[] });
                }
            }
            types.push(kind);
        }
        let salt = FxBuildHasher.hash_one((table, types));
        let presence = bound.value.as_ref().and_then(|it| Some(it.presence? as u16));
        let addition =
            Addition { salt, parts, value: bound.value.as_ref().and_then(number), presence };
        self.keep_only(&addition.texts());
        self.edit(&|plan| plan.frames = frames_of(bound));
        self.then = Then::Add(addition);
        true
    }
}
