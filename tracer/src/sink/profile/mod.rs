//! Stacks with their weights, and the forms that show them.

mod collect;
mod flame;
mod folded;
mod functions;
mod json;
mod pprof;

use std::io::{self, BufWriter, Write};

pub use collect::{PERF_OFF_CPU, Profiler, Weight};
use rustc_hash::FxHashMap;

use crate::query::summary::Unit;
use crate::sink::print::escape::is_unsafe;
use crate::sink::summary::{Key, KeyValue, Summed};
use crate::text::units;

/// Stands for the stacks that were past a limit.
const OTHER: &str = "[other]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// With the most rows.
    Functions(usize),
    Json,
    Folded,
    FlameGraph,
    Pprof,
}

/// A frame of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub dso: Option<String>,
    pub file: Option<String>,
    pub line: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Kind {
    #[default]
    User,
    Kernel,
    Inlined,
    /// No function, but what parts the stacks first, such as the thread's name.
    Root,
}

pub struct Stack {
    /// Places among the profile's frames, leaf first.
    pub frames: Vec<u32>,
    pub count: u64,
    pub weight: u128,
}

#[derive(Default)]
pub struct Profile {
    /// The event.
    pub title: String,
    /// What the weights are, unless they are counts.
    pub measure: Option<(String, Unit)>,
    /// The nanoseconds that a sample stands for, if it is of a clock.
    pub period: Option<u64>,
    pub frames: Vec<Function>,
    places: FxHashMap<Function, u32>,
    pub stacks: Vec<Stack>,
}

/// With nothing in it that ends a line, steers a terminal or is no character to XML.
fn printable(text: &str) -> String {
    let is_odd = |letter| is_unsafe(letter) || matches!(letter, '\u{fffe}' | '\u{ffff}');
    let mut out = String::with_capacity(text.len());
    text.chars()
        .for_each(|it| if is_odd(it) { out.extend(it.escape_default()) } else { out.push(it) });
    out
}

impl Profile {
    fn place(&mut self, function: Function) -> u32 {
        *self.places.entry(function).or_insert_with_key(|function| {
            self.frames.push(function.clone());
            self.frames.len() as u32 - 1
        })
    }

    fn named(&mut self, name: &str, kind: Kind) -> u32 {
        self.place(Function { name: name.into(), kind, ..Function::default() })
    }

    /// A summary's rows. Its stacks lie on its other keys, and a negative sum weighs nothing.
    pub fn of_summary(table: &Summed) -> Self {
        let measure = table.value.as_ref().map(|column| (column.name.clone(), column.unit));
        let mut profile = Self {
            title: Vec::from_iter(table.keys.iter().map(|it| &*it.name)).join(", "),
            measure,
            ..Self::default()
        };
        fn text(value: Option<&KeyValue>) -> String {
            match value {
                None => "[unknown]".into(),
                Some(KeyValue::Number(number)) => number.to_string(),
                Some(KeyValue::Pointer(address)) => format!("{address:#x}"),
                Some(KeyValue::Text(bytes)) => String::from_utf8_lossy(bytes).into(),
                Some(KeyValue::List(items)) => {
                    Vec::from_iter(items.iter().map(|it| text(Some(it)))).join(",")
                }
            }
        }
        for row in &table.rows {
            let (mut stacks, mut roots) = (Vec::new(), Vec::new());
            for (column, Key { value, decoded }) in table.keys.iter().zip(row.keys.iter().flatten())
            {
                match (&*column.name, value) {
                    ("kstack", Some(KeyValue::List(names))) => drop(stacks.splice(
                        ..0,
                        names.iter().map(|it| profile.named(&text(Some(it)), Kind::Kernel)),
                    )),
                    ("stack" | "ustack", Some(KeyValue::List(names))) => stacks
                        .extend(names.iter().map(|it| profile.named(&text(Some(it)), Kind::User))),
                    _ => roots.insert(
                        0,
                        profile.named(
                            &text(decoded.clone().map(KeyValue::Text).as_ref().or(value.as_ref())),
                            Kind::Root,
                        ),
                    ),
                }
            }
            stacks.append(&mut roots);
            if stacks.is_empty() {
                stacks.push(
                    profile.named(if row.keys.is_none() { OTHER } else { "[unknown]" }, Kind::User),
                );
            }
            let weight = if table.value.is_some() {
                row.values.sum.max(0) as u128
            } else {
                row.values.count.into()
            };
            profile.stacks.push(Stack { frames: stacks, count: row.values.count, weight });
        }
        profile
    }

    fn total(&self) -> u128 {
        self.stacks.iter().map(|stack| stack.weight).sum()
    }

    /// A weight with its unit.
    fn amount(&self, weight: u128) -> String {
        match &self.measure {
            None => format!("{weight} samples"),
            Some((_, Unit::Nanoseconds)) => units::readable_time(weight as i128),
            Some((name, _)) => format!("{weight} {name}"),
        }
    }

    pub fn write(&self, shape: Shape, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::new(out);
        match shape {
            Shape::Functions(limit) => functions::write(self, limit, &mut out),
            Shape::Json => json::write(self, &mut out),
            Shape::Folded => folded::write(self, &mut out),
            Shape::FlameGraph => flame::write(self, &mut out),
            Shape::Pprof => pprof::write(self, &mut out),
        }?;
        out.flush()
    }
}
