//! pprof's `profile.proto`, compressed with gzip. Ids count from 1, and texts are places in a table.

use std::io::{self, Write};

use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use super::{Kind, Profile};
use crate::query::summary::Unit;

#[derive(Message)]
struct Whole {
    #[prost(message, repeated, tag = 1)]
    sample_type: Vec<TwoNumbers>,
    #[prost(message, repeated, tag = 2)]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    location: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    function: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    string_table: Vec<String>,
    #[prost(message, optional, tag = 11)]
    period_type: Option<TwoNumbers>,
    #[prost(uint64, tag = 12)]
    period: u64,
}

/// A `ValueType`'s type and unit, a `Label`'s key and text, or a `Line`'s function and line.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
struct TwoNumbers(#[prost(uint64, tag = 1)] u64, #[prost(uint64, tag = 2)] u64);

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = 1)]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = 2)]
    value: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    label: Vec<TwoNumbers>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 5)]
    filename: u64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    mapping_id: u64,
    #[prost(message, repeated, tag = 4)]
    line: Vec<TwoNumbers>,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = 1)]
    id: u64,
    #[prost(uint64, tag = 2)]
    name: u64,
    #[prost(uint64, tag = 4)]
    filename: u64,
}

/// Numbers things from 0, in the order in which they come.
struct Numbers<T>(FxHashMap<T, u64>);

impl<T: Eq + std::hash::Hash> Numbers<T> {
    fn new() -> Self {
        Self(FxHashMap::default())
    }

    fn of(&mut self, thing: T) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(thing).or_insert(next)
    }

    /// Each with its id.
    fn list(self) -> impl Iterator<Item = (T, u64)> {
        let mut all: Vec<_> = self.0.into_iter().collect();
        all.sort_by_key(|it| it.1);
        all.into_iter().map(|(thing, number)| (thing, number + 1))
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let (mut texts, mut mappings, mut functions, mut locations) =
        (Numbers::new(), Numbers::new(), Numbers::new(), Numbers::new());
    texts.of("");
    let mut kind = |name, unit| TwoNumbers(texts.of(name), texts.of(unit));
    let second = match (&profile.measure, profile.period) {
        (Some((name, Unit::Nanoseconds)), _) => Some(kind(name, "nanoseconds")),
        (Some((name, Unit::Bytes)), _) => Some(kind(name, "bytes")),
        (Some((name, _)), _) => Some(kind(name, "count")),
        (None, period) => period.map(|_| kind("cpu", "nanoseconds")),
    };
    let period = profile.period.filter(|_| profile.measure.is_none());
    let mut whole =
        Whole { period_type: period.and(second), period: period.unwrap_or(0), ..Whole::default() };
    whole.sample_type = [kind("samples", "count")].into_iter().chain(second).collect();
    for stack in &profile.stacks {
        let weight =
            stack.weight.saturating_mul(period.unwrap_or(1).into()).min(i64::MAX as u128) as u64;
        let mut sample = Sample {
            value: [stack.count].into_iter().chain(second.map(|_| weight)).collect(),
            ..Sample::default()
        };
        let mut lines = Vec::new();
        for frame in stack.frames.iter().map(|&at| &profile.frames[at as usize]) {
            if frame.kind == Kind::Root && !sample.location_id.is_empty() {
                sample.label.push(TwoNumbers(texts.of("thread"), texts.of(&frame.name)));
                continue;
            }
            let function = functions
                .of((texts.of(&frame.name), texts.of(frame.file.as_deref().unwrap_or_default())));
            lines.push(TwoNumbers(function + 1, frame.line.into()));
            if frame.kind != Kind::Inlined {
                let mapping = mappings.of(texts.of(frame.dso.as_deref().unwrap_or_default()));
                sample
                    .location_id
                    .push(locations.of((mapping + 1, std::mem::take(&mut lines))) + 1);
            }
        }
        whole.sample.push(sample);
    }
    whole.mapping.extend(mappings.list().map(|(filename, id)| Mapping {
        id,
        filename,
        has_functions: true,
    }));
    whole.location.extend(locations.list().map(|((mapping_id, line), id)| Location {
        id,
        mapping_id,
        line,
    }));
    whole.function.extend(functions.list().map(|((name, filename), id)| Function {
        id,
        name,
        filename,
    }));
    whole.string_table.extend(texts.list().map(|(text, _)| text.to_owned()));
    let mut packed = GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&whole.encode_to_vec())?;
    packed.finish().map(drop)
}
