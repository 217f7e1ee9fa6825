//! Takes the records of one stream to the rows of tables.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::Table;
use super::key::KeyBytes;
use super::stacks::Stacks;
use crate::model::record::{Event, Header, Sample};
use crate::model::summary::{GroupSum, SummaryRecord};
use crate::model::tracepoint::{Field, Format, Value};
use crate::model::wire::until_nul;
use crate::query::summary::{Bound, KeySource, Unit};
use crate::resolve::{ResolveOptions, Resolver, SampleView};
use crate::stream::Item;

pub struct Grouper {
    resolver: Resolver,
    host: Option<String>,
    /// By event, once it has had a sample.
    events: Vec<Option<BoundEvent>>,
    /// The table and the row of each group that the kernel has.
    in_kernel: FxHashMap<u64, (usize, Option<usize>)>,
    key: KeyBytes,
    stacks: Stacks,
}

struct BoundEvent {
    /// With the place of each table that has the event.
    tables: Vec<(usize, Bound)>,
    comm: Option<Field>,
}

impl BoundEvent {
    #[cold]
    fn new(event: &Event, tables: &mut [Table]) -> Self {
        let format = event.format.as_deref();
        let bind = |(at, table): (usize, &mut Table)| {
            let bound = table.grouping.bind(event)?;
            let fields = bound.keys.iter().map(|source| match source {
                KeySource::Field(field, _) => Some(field),
                _ => None,
            });
            let units = fields.chain([bound.value.as_ref()]).map(|it| Some(Unit::of(it?, format?)));
            table.describe(units, bound.value.as_ref().map(|field| field.name.as_str()));
            Some((at, bound))
        };
        let tables = tables.iter_mut().enumerate().filter_map(bind).collect();
        Self { tables, comm: format.and_then(|format| format.field(Field::COMM)).cloned() }
    }
}

impl Grouper {
    pub fn new(options: ResolveOptions, header: &Arc<Header>) -> Result<Self> {
        let mut resolver = Resolver::new(options);
        resolver.begin(header)?;
        let (events, in_kernel, key, stacks) = Default::default();
        let host = header.host.name.clone();
        Ok(Self { resolver, host, events, in_kernel, key, stacks })
    }

    #[inline]
    pub fn record(&mut self, item: &Item<'_>, tables: &mut [Table]) {
        if let Some(sample) = item.record.sample() {
            return self.sample(sample, None, item, tables);
        }
        match SummaryRecord::of(&item.record) {
            Some(SummaryRecord::FirstSample { group, sample }) => {
                self.sample(sample, Some(group), item, tables);
            }
            Some(SummaryRecord::Sum(sum)) => self.sum(sum, item.record.event(), tables),
            Some(SummaryRecord::Reset | SummaryRecord::Interval) => self.in_kernel.clear(),
            None => self.resolver.observe(item),
        }
    }

    /// Says why addresses got no names.
    pub fn finish(&mut self) {
        self.resolver.finish();
    }

    #[inline]
    fn sample(
        &mut self,
        sample: Sample<'_>,
        group: Option<u64>,
        item: &Item<'_>,
        tables: &mut [Table],
    ) {
        let Self { resolver, host, events, in_kernel, key, stacks, .. } = self;
        let event = sample.event();
        let BoundEvent { tables: bound, comm } = bound(events, event, tables);
        let (mut view, tracepoint) = (resolver.view(sample, item.machine), sample.tracepoint());
        let value =
            |field: &Field| tracepoint.and_then(|(format, raw)| field.value(raw, format.target));
        for (at, bound) in bound {
            key.0.clear();
            for source in &bound.keys {
                match source {
                    KeySource::Missing => key.missing(),
                    KeySource::Event => key.text(Some(event.name.as_bytes())),
                    KeySource::Host => key.text(host.as_deref().map(str::as_bytes)),
                    KeySource::Field(field, _) => key.value(value(field)),
                    KeySource::Decoded(place, from) => match decode(&mut view, *place) {
                        None => key.value(
                            from.as_ref().filter(|it| it.argument().is_none()).and_then(value),
                        ),
                        text => key.text(text),
                    },
                    KeySource::Errno(place, _) => key.text(decode(&mut view, *place)),
                    KeySource::Comm => {
                        key.text(fetched_name(&sample, comm.as_ref()).or(view.comm()))
                    }
                    KeySource::Pid => key.number(sample.pid()),
                    KeySource::Tid => key.number(sample.tid()),
                    KeySource::Cpu => key.number(sample.cpu()),
                    KeySource::Cgroup => match view.cgroup() {
                        Some((id, None)) => key.number(Some(id)),
                        known => key.text(known.and_then(|(_, path)| path)),
                    },
                    KeySource::Symbol => stacks.leaf(&mut view, key),
                    KeySource::Dso => key.text(view.frame().and_then(|frame| frame.dso)),
                    KeySource::Stack { has_user, has_kernel } => {
                        stacks.stack(&mut view, [*has_user, *has_kernel], key);
                    }
                }
            }
            let table = &mut tables[*at];
            let place = table.place(&key.0);
            let values = match place.map(|place| &mut table.groups[place]) {
                Some(row) => {
                    if row.decoded.as_ref().is_none_or(|(_, by)| *by != event.index) {
                        name_numbers(&mut row.decoded, bound, &mut view);
                    }
                    row.is_in_kernel |= group.is_some();
                    &mut row.values
                }
                None => &mut table.other,
            };
            match group {
                Some(group) => drop(in_kernel.insert(group, (*at, place))),
                None => values.add(match bound.value.as_ref().and_then(value) {
                    Some(Value::Signed(number)) => Some(number.into()),
                    Some(Value::Unsigned(number)) => Some(number.into()),
                    _ => None,
                }),
            }
        }
    }

    fn sum(
        &mut self,
        GroupSum { group, bucket, sum }: GroupSum,
        event: &Event,
        tables: &mut [Table],
    ) {
        let Some(&(own, _)) = bound(&mut self.events, event, tables).tables.first() else { return };
        let known = group.and_then(|group| self.in_kernel.get(&group)).copied();
        tables[own].is_kernel_full |= known.is_none();
        let values = match known {
            Some((table, Some(place))) => &mut tables[table].groups[place].values,
            _ => &mut tables[own].other,
        };
        match sum {
            Some(sum) => values.add_bucket(bucket, sum),
            None => values.count += bucket.count,
        }
    }
}

#[inline]
fn bound<'a>(
    events: &'a mut Vec<Option<BoundEvent>>,
    event: &Event,
    tables: &mut [Table],
) -> &'a BoundEvent {
    if events.len() <= event.index {
        events.resize_with(event.index + 1, || None);
    }
    events[event.index].get_or_insert_with(|| BoundEvent::new(event, tables))
}

fn decode<'a>(view: &'a mut SampleView<'_>, place: usize) -> Option<&'a [u8]> {
    let format: &Format = view.event().format.as_deref()?;
    view.decode(&format.decoded()[place])
}

/// The name that eBPF saw. Each CPU's idle task has its own there, and elsewhere they share one.
fn fetched_name<'a>(sample: &Sample<'a>, field: Option<&Field>) -> Option<&'a [u8]> {
    let (field, (format, raw)) = (field?, sample.tracepoint()?);
    field.bytes(raw, format.target).filter(|_| sample.tid() != Some(0)).map(until_nul)
}

/// A number keeps its name only while all of the group's events agree on it.
#[cold]
fn name_numbers(
    decoded: &mut Option<(Vec<Option<Vec<u8>>>, usize)>,
    bound: &Bound,
    view: &mut SampleView<'_>,
) {
    let mut earlier = decoded.take().map(|(names, _)| names.into_iter());
    let has_names = bound.keys.iter().any(|source| matches!(source, KeySource::Field(..)));
    let name = |source: &KeySource| {
        let own = match source {
            KeySource::Field(_, Some(place)) => decode(view, *place).map(<[u8]>::to_vec),
            KeySource::Field(field, None) if field.c_type == "dev_t" => {
                let device = view.tracepoint().and_then(|(it, raw)| field.unsigned(raw, it.target));
                device.map(|device| format!("{},{}", device >> 20, device & 0xf_ffff).into())
            }
            _ => None,
        };
        let is_agreed = earlier.as_mut().is_none_or(|names| names.next().flatten() == own);
        own.filter(|_| is_agreed)
    };
    let names = if has_names { bound.keys.iter().map(name).collect() } else { Vec::new() };
    *decoded = Some((names, view.event().index));
}
