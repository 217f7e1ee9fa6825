//! The `meta` and `summary` lines. A stream has one of each, so they are built as trees.

use serde_json::{Map, Value, json};

use crate::model::record::attr::flag;
use crate::model::record::{Event, Header, LossReason};
use crate::model::span::{self, Side};
use crate::stream::Totals;

const SCHEMA: u32 = 1;

pub struct Line(pub Map<String, Value>);

impl Line {
    pub fn meta(header: &Header, time: u64) -> Self {
        let event = |event: &Event| {
            known(json!({
                "name": event.name,
                "unfinished": span::is_unfinished(event).then_some(true),
                "engine": event.engine.map(|engine| engine.name()),
            }))
        };
        Self(known(json!({
            "type": "meta",
            "time": (time != 0).then_some(time),
            "schema": SCHEMA,
            "host": header.host.name,
            "kernel": header.host.kernel,
            "arch": header.host.arch,
            "clock": clock(header),
            "wall_offset": header.clock.map(|clock| clock.wall_offset()),
            "events": sampled(header).map(event).collect::<Vec<_>>(),
        })))
    }

    pub fn summary(header: &Header, totals: &Totals, time: u64) -> Self {
        let event = |event: &Event| {
            known(json!({
                "name": event.name,
                "unfinished": span::is_unfinished(event).then_some(true),
                "samples": totals.samples_by_event.get(event.index),
                "lost": totals.lost_by_event.as_ref().and_then(|lost| lost.get(event.index)),
            }))
        };
        let losses = LossReason::ALL.into_iter().filter(|&reason| totals.lost_to(reason) > 0);
        let losses = losses.map(|reason| (reason.name().into(), totals.lost_to(reason).into()));
        Self(known(json!({
            "type": "summary",
            "time": (time != 0).then_some(time),
            "samples": totals.samples(),
            "lost": totals.lost(),
            "late": totals.late,
            "lost_by_reason": losses.collect::<Map<_, _>>(),
            "uncounted_gaps": totals.uncounted_gaps,
            "events": sampled(header).map(event).collect::<Vec<_>>(),
        })))
    }
}

/// An object's members, less those that are null.
fn known(object: Value) -> Map<String, Value> {
    let Value::Object(mut members) = object else { return Map::new() };
    members.retain(|_, value| !value.is_null());
    members
}

pub fn sampled(header: &Header) -> impl Iterator<Item = &Event> {
    header
        .events
        .iter()
        .map(|event| &**event)
        .filter(|event| !event.is_side_band() && Side::of(&event.name).is_none())
}

fn clock(header: &Header) -> Option<&'static str> {
    let attr = &header.events.first()?.attr;
    let id = header
        .clock
        .map(|clock| clock.id as i32)
        .or(attr.has(flag::USE_CLOCKID).then_some(attr.clockid));
    Some(match id {
        None => "perf",
        Some(libc::CLOCK_REALTIME) => "realtime",
        Some(libc::CLOCK_MONOTONIC) => "monotonic",
        Some(libc::CLOCK_MONOTONIC_RAW) => "monotonic_raw",
        Some(libc::CLOCK_BOOTTIME) => "boottime",
        Some(libc::CLOCK_TAI) => "tai",
        Some(_) => return None,
    })
}
