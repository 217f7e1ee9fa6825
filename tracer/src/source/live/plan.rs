//! The events of a trace as its header shows them, and how each is to be captured.

use std::sync::Arc;

use anyhow::Result;

use super::request::Request;
use super::route::Route;
use super::{events, formats};
use crate::event::EventSpec;
use crate::event::pmu::vendor::cpuinfo;
use crate::model::record::attr::kind;
use crate::model::record::{Clock, Event, Header, Host};
use crate::model::span::{self, Names};
use crate::query::EventRule;
use crate::stream::{Batch, Replay, spans};
use crate::sys::{cpus, kernel};

/// Every record of an event carries this plus the event's index as its id, however many of the
/// kernel's events stand behind it. It is far above the kernel's own ids.
const FIRST_ID: u64 = 1 << 40;

pub struct Planned {
    pub event: Arc<Event>,
    /// For a span that eBPF joins, its enter.
    pub spec: EventSpec,
    pub route: Route,
    /// What can be decided from its own samples.
    pub rule: EventRule,
    /// It is joined with its partner in user space, so none of its samples may be missing.
    pub is_half: bool,
}

pub struct TracePlan {
    /// In the order of the header, which has the side-band event after them.
    pub events: Vec<Planned>,
    pub header: Header,
    /// What the selection leaves out that its author may not expect.
    pub notes: Vec<String>,
}

impl TracePlan {
    pub fn new(request: &Request, specs: &[EventSpec], routes: &[Route]) -> Result<Self> {
        let mut planned: Vec<Planned> = Vec::new();
        let position = |name: &str| specs.iter().position(|spec| spec.name == name);
        for (spec, &route) in specs.iter().zip(routes) {
            let index = planned.len();
            let mut event = event(index, spec, route)?;
            let names = Names::of_half(&spec.name).filter(|_| request.selection.spans);
            let halves = names.and_then(|names| position(&names.enter).zip(position(&names.exit)));
            let in_kernel = halves.filter(|&(enter, exit)| {
                matches!((routes[enter], routes[exit]), (Route::Syscall(_), Route::Syscall(_)))
            });
            if let Some((_, exit)) = in_kernel {
                let (Some(enter_format), Some(exit_format)) = (&event.format, &specs[exit].format)
                else {
                    continue;
                };
                if spec.name == specs[exit].name {
                    continue;
                }
                event =
                    span::Layout::new(&spec.name, enter_format, exit_format)?.event(index, &event);
            }
            let is_half = halves.is_some() && in_kernel.is_none();
            planned.push(Planned {
                event: Arc::new(event),
                spec: spec.clone(),
                route,
                rule: EventRule::Keep,
                is_half,
            });
        }

        let attr = events::side_band_attr(request, &events::common_attr(specs));
        let mut side_band = Event::new(planned.len(), "dummy".into(), attr);
        side_band.ids.push(FIRST_ID + planned.len() as u64);
        let events =
            planned.iter().map(|planned| Arc::clone(&planned.event)).chain([Arc::new(side_band)]);
        let clock = Clock {
            id: libc::CLOCK_MONOTONIC as u32,
            stream_ns: kernel::now(),
            wall_ns: kernel::wall_clock(),
        };
        let header = Header {
            events: events.collect(),
            host: host(),
            clock: Some(clock),
            live: true,
            ..Header::default()
        };

        // Filters are about the spans, so they are bound to the header that has those.
        let mut joined = Arc::new(header.clone());
        if request.selection.spans {
            joined = Arc::clone(
                spans::join(Box::new(Replay::new(joined, Batch::default())), &request.warnings)?
                    .header(),
            );
        }
        for (planned, rule) in
            planned.iter_mut().zip(EventRule::for_each(&request.selection, &joined)?)
        {
            planned.rule = rule;
        }
        Ok(Self { events: planned, header, notes: request.selection.notes(&joined) })
    }

    /// The events that can have a selected sample.
    pub fn wanted(&self) -> impl Iterator<Item = &Planned> {
        self.events.iter().filter(|planned| planned.rule != EventRule::Drop)
    }

    pub fn has_halves(&self) -> bool {
        self.events.iter().any(|planned| planned.is_half)
    }

    pub fn side_band(&self) -> &Arc<Event> {
        &self.header.events[self.events.len()]
    }
}

fn event(index: usize, spec: &EventSpec, route: Route) -> Result<Event> {
    let mut event = Event::new(index, spec.name.clone(), spec.attr.clone());
    event.ids.push(FIRST_ID + index as u64);
    event.engine = Some(route.engine());
    event.format = match (&spec.probe, &spec.format) {
        (Some(probe), _) => Some(Arc::new(formats::of_probe(probe, index)?)),
        (None, Some(format)) if route.is_relayed() => Some(Arc::new(formats::relayed(format)?)),
        (None, format) => format.clone(),
    };
    if let Some(format) = &event.format {
        (event.attr.kind, event.attr.config) = (kind::TRACEPOINT, format.id);
    }
    if !route.is_relayed() {
        event.leader = spec.group_position.map(|position| index - position);
    }
    Ok(event)
}

fn host() -> Host {
    let names = rustix::system::uname();
    let text = |name: &std::ffi::CStr| Some(name.to_string_lossy().into_owned());
    let memory = rustix::system::sysinfo();
    Host {
        name: text(names.nodename()),
        kernel: text(names.release()),
        arch: text(names.machine()),
        cpus_online: cpus::online().ok().map(|cpus| cpus.len() as u32),
        cpus_possible: cpus::possible().ok().and_then(|cpus| Some(cpus.last()? + 1)),
        cpu_model: cpuinfo("model name"),
        memory_kb: Some(memory.totalram * u64::from(memory.mem_unit) / 1024),
        command_line: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
    }
}
