//! Folded stacks: `comm;root;...;leaf weight`, one line for each distinct stack.

use std::io::{BufWriter, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use crate::error::usage;
use crate::model::record::{Event, Header, Sample};
use crate::model::tracepoint::{Field, Kind, Value};
use crate::resolve::symbols::Frame;
use crate::resolve::{ResolveOptions, Resolver};
use crate::sink::print::escape::is_unsafe;
use crate::stream::{Item, Sink, Totals};

/// What a sample adds to its stack.
#[derive(Clone, Debug, Default)]
pub enum Weight {
    #[default]
    Count,
    Period,
    Field(String),
}

impl From<&str> for Weight {
    fn from(text: &str) -> Self {
        match text {
            "count" => Self::Count,
            "period" => Self::Period,
            // The prefix is for a field that is itself called `count` or `period`.
            field => Self::Field(field.strip_prefix("fields.").unwrap_or(field).into()),
        }
    }
}

pub struct Folded<W> {
    out: W,
    name: String,
    resolver: Resolver,
    weight: Weight,
    /// The event of the last sample, and its field that is the weight.
    event: Option<(Arc<Event>, Option<Field>)>,
    stacks: FxHashMap<Box<[u8]>, u128>,
    unweighed: u64,
    /// The sample's labels, leaf first and each after a `;`, and where each starts.
    labels: Vec<u8>,
    starts: Vec<usize>,
    line: Vec<u8>,
}

impl<W: Write> Folded<W> {
    /// Errors call `out` by `name`. Nothing is written until it is closed.
    pub fn new(out: W, name: String, options: ResolveOptions, weight: Weight) -> Self {
        let resolver = Resolver::new(ResolveOptions { symbolizes: true, ..options });
        let (event, stacks, labels, starts, line) = Default::default();
        Self { out, name, resolver, weight, event, stacks, unweighed: 0, labels, starts, line }
    }

    #[cold]
    fn set_event(&mut self, event: &Arc<Event>) -> Result<()> {
        let name = event.name.escape_debug();
        if let Some((first, _)) = self.event.as_ref().filter(|(first, _)| first.name != event.name)
        {
            return Err(usage(format!(
                "folded stacks are for one event at a time, and there are samples of both {} and \
                 {name}; choose one with -e",
                first.name.escape_debug()
            )));
        }
        let field = match &self.weight {
            Weight::Field(wanted) => {
                let fields = event.format.iter().flat_map(|format| format.visible_fields());
                let numbers: Vec<_> =
                    fields.filter(|field| matches!(field.kind, Kind::Integer(_))).collect();
                let Some(&field) = numbers.iter().find(|field| field.name == *wanted) else {
                    let names =
                        numbers.iter().map(|field| format!(", {}", field.name.escape_debug()));
                    return Err(usage(format!(
                        "--weight: {name} has no number called {wanted:?}; give count, period{}",
                        names.collect::<String>()
                    )));
                };
                Some(field.clone())
            }
            _ => None,
        };
        self.event = Some((Arc::clone(event), field));
        Ok(())
    }

    fn weigh(&self, sample: &Sample<'_>) -> Option<u64> {
        match (&self.weight, self.event.as_ref()?) {
            (Weight::Count, _) => Some(1),
            (Weight::Period, _) => sample.period(),
            (Weight::Field(_), (event, field)) => {
                match field.as_ref()?.value(sample.raw()?, event.format.as_ref()?.target)? {
                    Value::Unsigned(number) => Some(number),
                    Value::Signed(number) => number.try_into().ok(),
                    _ => None,
                }
            }
        }
    }
}

impl<W: Write> Sink for Folded<W> {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.resolver.begin(header)
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        let Some(sample) = item.record.sample() else {
            self.resolver.observe(item);
            return Ok(());
        };
        let event = item.record.event();
        if self.event.as_ref().is_none_or(|(last, _)| !Arc::ptr_eq(last, event)) {
            self.set_event(event)?;
        }
        let Some(weight) = self.weigh(&sample) else {
            self.unweighed += 1;
            return Ok(());
        };
        let Self { resolver, labels, starts, line, .. } = self;
        let mut sample = resolver.view(sample, item.machine);
        let mut add = |frame: &Frame<'_>, labels: &mut Vec<u8>| {
            starts.push(labels.len());
            labels.push(b';');
            escape(frame.label(line), labels);
        };
        sample.callchain(|frame| add(frame, labels));
        if labels.is_empty()
            && let Some(leaf) = sample.frame()
        {
            add(&leaf, labels);
        }
        line.clear();
        escape(sample.comm().filter(|name| !name.is_empty()).unwrap_or(b"[unknown]"), line);
        for start in starts.drain(..).rev() {
            line.extend_from_slice(&labels[start..]);
            labels.truncate(start);
        }
        match self.stacks.get_mut(&line[..]) {
            Some(sum) => *sum += u128::from(weight),
            None => drop(self.stacks.insert(line[..].into(), weight.into())),
        }
        Ok(())
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        self.resolver.finish();
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if self.unweighed > 0 {
            let why = "samples were left out, as their weight is negative or unknown";
            self.resolver.options.warnings.warn(format!("{} {why}", self.unweighed));
        }
        let mut stacks: Vec<_> = self.stacks.drain().filter(|&(_, weight)| weight > 0).collect();
        stacks.sort_unstable();
        let mut out = BufWriter::new(&mut self.out);
        let written = stacks.iter().try_for_each(|(stack, weight)| {
            out.write_all(stack)?;
            writeln!(out, " {weight}")
        });
        written.and_then(|()| out.flush()).with_context(|| format!("cannot write {}", self.name))
    }
}

/// The format has no quoting, so a name's `;` becomes `:`, as with perf's own script. So that a name
/// cannot make its line a comment, a leading `#` is escaped like all that could end a line or
/// steer a terminal.
fn escape(name: &[u8], out: &mut Vec<u8>) {
    let is_plain = |&byte: &u8| byte != b';' && (b' '..=b'~').contains(&byte);
    if name.iter().all(is_plain) && !name.starts_with(b"#") {
        return out.extend_from_slice(name);
    }
    for (at, letter) in String::from_utf8_lossy(name).char_indices() {
        let _ = match letter {
            ';' => write!(out, ":"),
            '#' if at == 0 => write!(out, "\\#"),
            _ if is_unsafe(letter) => write!(out, "{}", letter.escape_default()),
            _ => write!(out, "{letter}"),
        };
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_one_frame_of_one_line() {
        let mut out = Vec::new();
        super::escape(b"#a;b\n\x1b[0m \xff\xc3\xa9#", &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), "\\#a:b\\n\\u{1b}[0m \u{fffd}é#");
        let mut out = Vec::new();
        super::escape("a\u{2028}b\u{202e}".as_bytes(), &mut out);
        assert_eq!(out, br"a\u{2028}b\u{202e}");
    }
}
