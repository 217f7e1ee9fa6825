//! Where each key and the value come from, in the samples of one event.

use super::Grouping;
use crate::model::record::Event;
use crate::model::record::attr::sample;
use crate::model::span;
use crate::model::tracepoint::{Field, Format, Kind, Role, Shape};

/// The most bytes of an array that is a key.
const MAX_ARRAY: usize = 256;

/// Numbers are places among the format's decoded strings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeySource {
    /// The event does not have it.
    Missing,
    Event,
    /// With the string that names its numbers, if there is one.
    Field(Field, Option<usize>),
    /// A string, and the field that it is made from unless it is constant.
    Decoded(usize, Option<Field>),
    /// The name of the error in this result.
    Errno(usize, Field),
    Comm,
    Pid,
    Tid,
    Cpu,
    Cgroup,
    Host,
    Symbol,
    Dso,
    Stack {
        has_user: bool,
        has_kernel: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bound {
    pub keys: Vec<KeySource>,
    /// An integer.
    pub value: Option<Field>,
}

/// Why an event cannot give a key or a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Unfit {
    Absent,
    TooLarge,
    NoNumber,
}

impl Grouping {
    /// `None` for an event that is not in its table.
    pub fn bind(&self, event: &Event) -> Option<Bound> {
        self.takes(event).then(|| Bound {
            keys: self.keys.iter().map(|it| key(it, event).unwrap_or(KeySource::Missing)).collect(),
            value: value(self.value.as_deref(), event).ok(),
        })
    }
}

pub(super) fn key(name: &str, event: &Event) -> Result<KeySource, Unfit> {
    let sampled = |bit, source| event.attr.samples(bit).then_some(source).ok_or(Unfit::Absent);
    let stack =
        |has_user, has_kernel| sampled(sample::IP, KeySource::Stack { has_user, has_kernel });
    let format = event.format.as_deref().ok_or(Unfit::Absent);
    match name {
        "event" => Ok(KeySource::Event),
        "host" => Ok(KeySource::Host),
        "comm" => sampled(sample::TID, KeySource::Comm),
        "pid" => sampled(sample::TID, KeySource::Pid),
        "tid" => sampled(sample::TID, KeySource::Tid),
        "cpu" => sampled(sample::CPU, KeySource::Cpu),
        "cgroup" if format.is_ok_and(|it| it.field(Field::CGROUP).is_some()) => {
            Ok(KeySource::Cgroup)
        }
        "cgroup" => sampled(sample::CGROUP, KeySource::Cgroup),
        "symbol" => sampled(sample::IP, KeySource::Symbol),
        "dso" => sampled(sample::IP, KeySource::Dso),
        "stack" => stack(true, true),
        "ustack" => stack(true, false),
        "kstack" => stack(false, true),
        _ => of_format(name, format?),
    }
}

fn of_format(name: &str, format: &Format) -> Result<KeySource, Unfit> {
    let decoded = |name: &str| format.decoded().iter().position(|it| it.name == name);
    let mut strings =
        format.fields.iter().filter(|field| matches!(field.role, Role::String | Role::Struct));
    let string = match name {
        "path" if format.field(name).is_none() => format.path(),
        _ => strings.find(|field| field.argument() == Some(name)),
    };
    if let Some((at, string)) = string.and_then(|it| Some((decoded(it.argument()?)?, it))) {
        return Ok(KeySource::Decoded(at, Some(string.clone())));
    }
    match (name, decoded(name), format.field("ret")) {
        ("errno", Some(at), Some(result)) => return Ok(KeySource::Errno(at, result.clone())),
        ("syscall", Some(at), _) => {
            let number = format.field("id").filter(|_| format.syscall().is_none());
            return Ok(KeySource::Decoded(at, number.cloned()));
        }
        _ => {}
    }
    let field = format.lookup(name).ok_or(Unfit::Absent)?;
    let is_bounded = field.shape == Shape::Scalar || field.shape == Shape::Array && field.size > 0;
    if field.kind != Kind::Text && !(is_bounded && field.size <= MAX_ARRAY) {
        return Err(Unfit::TooLarge);
    }
    let names_it = |&at: &usize| format.decoded()[at].explains(&field, format);
    let names = match field.name.as_str() {
        "ret" if decoded("errno").is_some() => decoded("errno"),
        "id" if format.system == "raw_syscalls" => decoded("syscall"),
        own => decoded(own).filter(names_it),
    };
    Ok(KeySource::Field(field, names))
}

pub(super) fn value(name: Option<&str>, event: &Event) -> Result<Field, Unfit> {
    let format = event.format.as_deref().ok_or(Unfit::Absent)?;
    let field = match name {
        Some(name) => format.lookup(name),
        None => span::duration_field(format).cloned(),
    };
    match field.ok_or(Unfit::Absent)? {
        field @ Field { kind: Kind::Integer(_), .. } => Ok(field),
        _ => Err(Unfit::NoNumber),
    }
}
