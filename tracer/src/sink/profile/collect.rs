//! Adds up the samples of streams by their stacks.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::{Function, Kind as FrameKind, OTHER, Profile, Shape, Stack};
use crate::error::usage;
use crate::model::record::attr::{flag, software};
use crate::model::record::{Event, Header, Sample, misc};
use crate::model::span;
use crate::model::tracepoint::{Field, Kind, Value};
use crate::query::summary::Unit;
use crate::resolve::symbols::{CUT_MARK, CallSite, Later, Spot, Symbolizer};
use crate::resolve::{ResolveOptions, Resolver};
use crate::stream::{Item, Sink, Totals};

/// The most frames of all distinct stacks together. Further stacks count as one.
const MAX_FRAMES: usize = 64 << 20;
/// What `perf record --off-cpu` calls its samples, whose period is their time.
pub const PERF_OFF_CPU: &str = "offcpu-time";

/// What a sample adds to its stack.
#[derive(Clone, Debug, Default)]
pub enum Weight {
    #[default]
    Count,
    /// A span's duration, and else 1. Of several events, it takes the first.
    Natural,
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

pub struct Profiler<W> {
    out: W,
    name: String,
    shape: Shape,
    resolver: Resolver,
    weight: Weight,
    /// The event of the last sample, and its field that is the weight.
    event: Option<(Arc<Event>, Option<Field>)>,
    later: Later,
    places: Places,
    /// By the numbers of their places, leaf first: the count and the weight.
    stacks: FxHashMap<Box<[u32]>, (u64, u128)>,
    size: usize,
    key: Vec<u32>,
    unweighed: u64,
    /// The first event that is left out.
    ignored: Option<String>,
}

/// The frames of each numbered place, once it has been named.
#[derive(Default)]
struct Places {
    profile: Profile,
    frames: FxHashMap<u32, Vec<u32>>,
    /// The numbers of this stream's places, with those that have no name.
    recent: FxHashMap<u32, Option<Box<Spot>>>,
    /// The numbers of the marks, and of the threads' names.
    names: [FxHashMap<Vec<u8>, u32>; 2],
}

impl Places {
    /// That of a frame that is no place in the code.
    fn number(&mut self, name: &[u8], kind: FrameKind, later: &mut Later) -> u32 {
        let names = &mut self.names[usize::from(kind == FrameKind::Root)];
        names.get(name).copied().unwrap_or_else(|| {
            let number = later.reserve();
            let frame = self.profile.named(&String::from_utf8_lossy(name), kind);
            self.frames.insert(number, vec![frame]);
            names.insert(name.into(), number);
            number
        })
    }

    fn name(&mut self, symbolizer: &mut Symbolizer, spot: &Spot) {
        let (mut frames, text) =
            (Vec::new(), |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        symbolizer.expand_spot(spot, |frame| {
            self.recent.insert(spot.number, frame.symbol.is_none().then(|| spot.clone().into()));
            let kind = match frame.mode {
                _ if frame.is_inlined => FrameKind::Inlined,
                misc::KERNEL | misc::GUEST_KERNEL => FrameKind::Kernel,
                _ => FrameKind::User,
            };
            let (file, line) =
                frame.source.map_or((None, 0), |(file, line)| (Some(file.into()), line));
            frames.push(self.profile.place(Function {
                name: text(frame.label(&mut Vec::new())),
                dso: frame.dso.map(text),
                file,
                line,
                kind,
            }));
        });
        self.frames.insert(spot.number, frames);
    }
}

/// `cycles` for `cpu_core/cycles/P` too, as each kind of core has an event of its own.
fn family(name: &str) -> &str {
    name.strip_prefix("cpu_").and_then(|rest| Some(rest.split_once('/')?.1)).unwrap_or(name)
}

impl<W: Write> Profiler<W> {
    /// Errors call `out` by `name`. Nothing is written until it is closed.
    pub fn new(
        out: W,
        name: String,
        shape: Shape,
        options: ResolveOptions,
        weight: Weight,
    ) -> Self {
        let resolver = Resolver::new(ResolveOptions { symbolizes: true, ..options });
        let (event, later, places, stacks, size, key, unweighed, ignored) = Default::default();
        Self {
            out,
            name,
            shape,
            resolver,
            weight,
            event,
            later,
            places,
            stacks,
            size,
            key,
            unweighed,
            ignored,
        }
    }

    /// False if its samples are left out.
    #[cold]
    fn set_event(&mut self, event: &Arc<Event>) -> Result<bool> {
        let name = event.name.escape_debug();
        match (
            self.event.as_ref().filter(|(first, _)| family(&first.name) != family(&event.name)),
            &self.weight,
        ) {
            (Some(_), Weight::Natural) => {
                self.ignored.get_or_insert_with(|| name.to_string());
                return Ok(false);
            }
            (Some((first, _)), _) => {
                return Err(usage(format!(
                    "stacks are added up for one event at a time, and there are samples of both {} and \
                     {name}; choose one with -e",
                    first.name.escape_debug()
                )));
            }
            (None, _) => {}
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
            Weight::Natural => event.format.as_deref().and_then(span::duration_field).cloned(),
            _ => None,
        };
        let (profile, attr) = (&mut self.places.profile, &event.attr);
        let is_clock =
            attr.is_software(software::CPU_CLOCK) || attr.is_software(software::TASK_CLOCK);
        profile.title.clone_from(&event.name);
        profile.period = is_clock.then(|| {
            if attr.has(flag::FREQ) {
                1_000_000_000 / attr.sample_period.max(1)
            } else {
                attr.sample_period
            }
        });
        profile.measure = match (&self.weight, field.as_ref().zip(event.format.as_deref())) {
            (_, Some((field, format))) => Some((field.name.clone(), Unit::of(field, format))),
            (Weight::Natural | Weight::Period, _) if event.name == PERF_OFF_CPU => {
                Some((span::DURATION.into(), Unit::Nanoseconds))
            }
            (Weight::Period, _) => {
                Some(("events".into(), if is_clock { Unit::Nanoseconds } else { Unit::Plain }))
            }
            _ => None,
        };
        self.event = Some((Arc::clone(event), field));
        Ok(true)
    }

    fn weigh(&self, sample: &Sample<'_>) -> Option<u64> {
        match self.event.as_ref()? {
            _ if self.places.profile.measure.is_none() => Some(1),
            (_, None) => sample.period(),
            (event, Some(field)) => {
                match field.value(sample.raw()?, event.format.as_ref()?.target)? {
                    Value::Unsigned(number) => Some(number),
                    Value::Signed(number) => number.try_into().ok(),
                    _ => None,
                }
            }
        }
    }

    /// Python has no frames of its own unless it is told to make them.
    fn lacks_python(&self) -> bool {
        let has =
            |start: &str| self.places.profile.frames.iter().any(|it| it.name.starts_with(start));
        has("_PyEval_EvalFrame") && !has("py::")
    }
}

impl<W: Write> Sink for Profiler<W> {
    fn begin(&mut self, header: &Arc<Header>) -> Result<()> {
        self.later.reset();
        self.resolver.begin(header)
    }

    fn record(&mut self, item: &Item<'_>) -> Result<()> {
        let Some(sample) = item.record.sample() else {
            self.resolver.observe(item);
            return Ok(());
        };
        let event = item.record.event();
        if self.event.as_ref().is_none_or(|(last, _)| !Arc::ptr_eq(last, event))
            && !self.set_event(event)?
        {
            return Ok(());
        }
        let Some(weight) = self.weigh(&sample) else {
            self.unweighed += 1;
            return Ok(());
        };
        let Self { resolver, later, places, key, .. } = self;
        let mut view = resolver.view(sample, item.machine);
        let comm = view.comm().filter(|name| !name.is_empty()).unwrap_or(b"[unknown]");
        let (root, epochs) = (places.number(comm, FrameKind::Root, later), view.epochs());
        key.clear();
        let is_cut = view.symbolizer().is_some_and(|(symbolizer, scope)| {
            let mut note = |symbolizer: &mut Symbolizer, site| {
                later.note(symbolizer, scope, site, epochs, &mut |it, spot| places.name(it, spot))
            };
            symbolizer.walk(scope, &sample, |symbolizer, site| key.push(note(symbolizer, site)));
            let leaf = sample.ip().filter(|_| key.is_empty());
            key.extend(
                leaf.map(|ip| {
                    note(symbolizer, CallSite { mode: sample.mode(), ip, returned: false })
                }),
            );
            symbolizer.is_cut()
        });
        key.extend(is_cut.then(|| places.number(CUT_MARK.as_bytes(), FrameKind::User, later)));
        key.push(root);
        if self.size > MAX_FRAMES && !self.stacks.contains_key(&key[..]) {
            *key = vec![places.number(OTHER.as_bytes(), FrameKind::User, later)];
        }
        match self.stacks.get_mut(&self.key[..]) {
            Some((count, sum)) => (*count, *sum) = (*count + 1, *sum + u128::from(weight)),
            None => {
                self.size += self.key.len();
                self.stacks.insert(self.key[..].into(), (1, weight.into()));
            }
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<()> {
        if let Some(symbolizer) = self.resolver.symbolizer() {
            self.later.settle_ended(symbolizer, &mut |it, spot| self.places.name(it, spot));
        }
        Ok(())
    }

    fn finish(&mut self, _: &Arc<Header>, _: &Totals) -> Result<()> {
        if let Some(symbolizer) = self.resolver.symbolizer() {
            self.later.settle(symbolizer, true, &mut |it, spot| self.places.name(it, spot));
            // Each place was named once, and the warnings are about frames.
            let mut uses = FxHashMap::<u32, u64>::default();
            for (key, (count, _)) in &self.stacks {
                key.iter().for_each(|&number| *uses.entry(number).or_default() += count);
            }
            for (number, unnamed) in self.places.recent.drain() {
                symbolizer
                    .count_again(unnamed.as_deref(), uses.get(&number).map_or(0, |it| it - 1));
            }
        }
        self.resolver.finish();
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        let warnings = &self.resolver.options.warnings;
        if self.unweighed > 0 {
            warnings.warn(format!(
                "{} samples were left out, as their weight is negative or unknown",
                self.unweighed
            ));
        }
        if let Some(ignored) = &self.ignored {
            warnings.warn(format!(
                "this is a profile of {}; choose another event, such as {ignored}, with -e",
                self.places.profile.title.escape_debug()
            ));
        }
        if self.lacks_python() {
            warnings.warn("Python's frames have no names: start Python 3.12 or later with -X perf");
        }
        let Places { mut profile, frames, .. } = std::mem::take(&mut self.places);
        // Places that differ may be one line.
        let mut stacks = std::collections::BTreeMap::<Vec<u32>, (u64, u128)>::new();
        for (key, (count, weight)) in self.stacks.drain() {
            let sums = stacks
                .entry(key.iter().filter_map(|it| frames.get(it)).flatten().copied().collect())
                .or_default();
            *sums = (sums.0 + count, sums.1 + weight);
        }
        profile.stacks = stacks
            .into_iter()
            .map(|(frames, (count, weight))| Stack { frames, count, weight })
            .collect();
        profile.stacks.sort_by_key(|stack| std::cmp::Reverse(stack.weight));
        profile
            .write(self.shape, &mut self.out)
            .with_context(|| format!("cannot write {}", self.name))
    }
}
