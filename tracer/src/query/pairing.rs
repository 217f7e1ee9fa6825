//! A pair, for the events of one header.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::pair::{Pair, Preset};
use crate::error::usage;
use crate::model::record::attr::sample;
use crate::model::record::{Event, Header};
use crate::model::span::{self, Layout, PairFields};
use crate::model::tracepoint::{Arch, Field, Format, Kind, Role, Shape};
use crate::query::filter::{Condition, Filter};
use crate::query::{EventRule, Selection};
use crate::text::nearest::did_you_mean;

const OFF_CPU: PairFields = PairFields::Some(
    [&[("prev_state", "state")], &[]],
    r#""state=%s", __print_symbolic(REC->state, { 0, "R" }, { 1, "S" }, { 2, "D" }, { 4, "T" }, { 8, "t" }, { 64, "P" }, { 128, "I" }, { 256, "R+" })"#,
);
const RUN_QUEUE: PairFields =
    PairFields::Some([&[("preempted", "preempted")], &[]], r#""preempted=%u", REC->preempted"#);
const BLOCK_IO: PairFields = PairFields::Some(
    [
        &[("dev", "dev"), ("sector", "sector"), ("bytes", "bytes"), ("rwbs", "rwbs")],
        &[("error", "error")],
    ],
    r#""%d,%d %s bytes=%u sector=%llu", REC->dev >> 20, REC->dev & 0xfffff, REC->rwbs, REC->bytes, REC->sector"#,
);

/// One part of what a start and its end have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MatchKey {
    /// It tells the idle tasks of the CPUs apart, unlike their id.
    Thread,
    Pid,
    Tid,
    Cpu,
    Field(Field),
    /// A request with no sector has 0 at its issue, and all ones at its end.
    Sector(Field),
}

#[derive(Clone, Debug)]
pub struct BoundPair {
    /// The places of the start's event and of the end's.
    pub events: [usize; 2],
    pub rules: [EventRule; 2],
    pub keys: [Vec<MatchKey>; 2],
    /// Both are in one process, as the addresses that two uprobes see mean nothing in another.
    pub is_in_process: bool,
    pub layout: Layout,
}

impl Pair {
    fn event<'a>(name: &str, events: &'a [Arc<Event>]) -> Result<&'a Event> {
        let found = events.iter().find(|event| event.name == name && !span::is_unfinished(event));
        found.map(|event| &**event).with_context(|| format!("there is no event {name}"))
    }

    /// What is asked of the start and of the end, and the filters that are left for the span.
    pub(super) fn conditions(
        &self,
        events: &[Arc<Event>],
        arch: Option<Arch>,
    ) -> Result<([Condition; 2], Vec<&str>)> {
        let (mut conditions, mut left) = ([const { Condition::Always(true) }; 2], Vec::new());
        for (side, name) in [&self.starts[0], &self.end].into_iter().enumerate() {
            let Some(text) = &self.filters[side] else { continue };
            let bound = Filter::parse(text)?.bind(&[Self::event(name, events)?], arch);
            match bound.ok().and_then(|mut bound| bound.pop()?.ok()) {
                Some(condition) => conditions[side] = condition,
                None => left.push(text.as_str()),
            }
        }
        Ok((conditions, left))
    }

    pub fn bind(&self, header: &Header) -> Result<BoundPair> {
        let events = [
            Self::event(&self.starts[0], &header.events)?,
            Self::event(&self.end, &header.events)?,
        ];
        let [start, end] = events.map(|event| {
            let why = || {
                usage(format!(
                    "{} has no fields, and a pair is made of tracepoints and probes",
                    event.name
                ))
            };
            event.format.as_deref().ok_or_else(why)
        });
        let formats = [start?, end?];
        let is_in_process = formats.iter().all(|it| it.is_user_probe());
        let mut keys: [Vec<MatchKey>; 2] = Default::default();
        let is_go = formats.iter().all(|format| format.field("goroutine").is_some());
        let goroutine = [[(); 2].map(|()| "goroutine".to_owned())];
        let on =
            if self.on.is_empty() && is_in_process && is_go { &goroutine } else { &self.on[..] };
        for (side, keys) in keys.iter_mut().enumerate() {
            keys.extend(match on {
                [] => Some(MatchKey::Thread),
                _ => is_in_process.then_some(MatchKey::Pid),
            });
            for names in on {
                keys.push(self.key(&names[side], events[side], formats[side])?);
            }
        }
        let is_text =
            |key: &MatchKey| matches!(key, MatchKey::Field(field) if field.kind == Kind::Text);
        if keys[0].iter().zip(&keys[1]).any(|(first, last)| is_text(first) != is_text(last)) {
            return Err(usage("--on compares a string with a number"));
        }
        let [first, last] = self.conditions(&header.events, header.arch())?.0;
        let rules = [EventRule::new(&first, events[0])?, EventRule::new(&last, events[1])?];
        let layout = match self.preset {
            None => Layout::of_pair(&self.name, formats, PairFields::All, header),
            Some(Preset::OffCpu) => Layout::of_pair(&self.name, formats, OFF_CPU, header),
            Some(Preset::BlockIo) => Layout::of_pair(&self.name, formats, BLOCK_IO, header),
            Some(Preset::RunQueue) => {
                Layout::of_pair(&self.name, [&runnable(formats[1])?, formats[1]], RUN_QUEUE, header)
            }
        }?;
        Ok(BoundPair {
            events: events.map(|event| event.index),
            rules,
            keys,
            is_in_process,
            layout,
        })
    }

    /// The event's own fields hide `pid`, `tid` and `cpu`, as in a filter.
    fn key(&self, name: &str, event: &Event, format: &Format) -> Result<MatchKey> {
        let string =
            format.fields.iter().find(|it| it.role == Role::String && it.argument() == Some(name));
        let is_fit =
            |field: &Field| matches!(field.kind, Kind::Text | Kind::Integer(_) | Kind::Pointer(_));
        match (string.cloned().or_else(|| format.lookup(name)), &*name.to_lowercase()) {
            (Some(field), "sector") if self.preset.is_some() => Ok(MatchKey::Sector(field)),
            (Some(field), _) if is_fit(&field) => Ok(MatchKey::Field(field)),
            (None, "pid") => Ok(MatchKey::Pid),
            (None, "tid") => Ok(MatchKey::Tid),
            (None, "cpu") if event.attr.samples(sample::CPU) => Ok(MatchKey::Cpu),
            _ => {
                let fields = format.visible_fields().filter(|field| !field.common && is_fit(field));
                let names: Vec<&str> = fields.map(|field| &*field.name).collect();
                let event = event.name.rsplit_once('@').map_or(&*event.name, |(own, _)| own);
                Err(usage(format!(
                    "--on: {} has no number or string called {name:?}{}\nit has: {}",
                    event.escape_debug(),
                    did_you_mean(name, &names),
                    [&names[..], &["pid", "tid", "cpu"]].concat().join(", ").escape_debug()
                )))
            }
        }
    }

    /// Whether its end must be seen in tasks that are not selected.
    pub fn ends_anywhere(&self, bound: &BoundPair, selection: &Selection) -> bool {
        let by_ids_alone = !selection.has_owner() && selection.comms.is_empty();
        let stays =
            bound.keys[0] == [MatchKey::Thread] || bound.is_in_process && selection.tids.is_empty();
        self.preset.is_some() || !(by_ids_alone && stays)
    }

    /// Its span's event. A thread that is waiting for a CPU is at no address that is known.
    pub fn event_of(&self, layout: &Layout, index: usize, start: &Event) -> Event {
        let mut start = start.clone();
        if self.preset == Some(Preset::RunQueue) {
            // In a file without identifiers, a sample's id must stay in its place.
            let ip = if start.attr.samples(sample::IDENTIFIER) { 0 } else { sample::IP };
            let kept = sample::IDENTIFIER | sample::TID | sample::TIME | sample::ID | sample::CPU;
            start.attr.sample_type &= kept | ip | sample::ADDR | sample::PERIOD | sample::RAW;
        }
        layout.event(index, &start)
    }
}

/// A thread's becoming runnable: the common fields that `switch` has for a summary, and `preempted`.
fn runnable(switch: &Format) -> Result<Format> {
    let mut fields: Vec<Field> =
        switch.fields.iter().filter(|it| it.role == Role::Header).cloned().collect();
    fields.push(Field::new("bool", "preempted", 2, 1, false, Shape::Scalar));
    switch.with_fields(&fields, "\"\"")
}
