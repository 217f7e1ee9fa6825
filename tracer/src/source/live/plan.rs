//! The events of a trace as its header shows them, and how each is to be captured.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::request::Request;
use super::route::Route;
use super::{events, groups};
use crate::event::EventSpec;
use crate::event::pmu::vendor::cpuinfo;
use crate::model::record::attr::kind;
use crate::model::record::{Clock, Event, Header, Host};
use crate::model::span::{self, Kind, Names, Side};
use crate::model::tracepoint::Format;
use crate::query::EventRule;
use crate::query::capture::CapturePlan;
use crate::stream::{Batch, Replay, spans};
use crate::sys::{cpus, kernel};

/// Every record of an event carries this plus the event's index as its id, however many of the
/// kernel's events stand behind it. It is far above the kernel's own ids.
const FIRST_ID: u64 = 1 << 40;

pub struct Planned {
    pub event: Arc<Event>,
    /// For a span that eBPF joins, its enter.
    pub spec: EventSpec,
    /// The exit of such a span.
    exit: Option<EventSpec>,
    pub route: Route,
    /// For an event that is relayed, a plan for each of its [`specs`](Self::specs). A system
    /// call's enter may have a second one, for its exit.
    pub captures: Vec<CapturePlan>,
    /// What can be decided from its own samples.
    pub rule: EventRule,
    /// It is joined with its partner in user space, so none of its samples may be missing.
    pub is_half: bool,
    /// It ends a pair, and is needed from tasks that are not selected too.
    pub any_task: bool,
}

pub struct TracePlan {
    /// In the order of the header, which has the side-band event after them.
    pub events: Vec<Planned>,
    pub header: Header,
    /// What the selection leaves out that its author may not expect.
    pub notes: Vec<String>,
}

impl Planned {
    pub fn specs(&self) -> impl Iterator<Item = &EventSpec> {
        [&self.spec].into_iter().chain(&self.exit)
    }

    fn new(index: usize, spec: &EventSpec, route: Route, request: &Request) -> Result<Self> {
        let (capture, format) = match (&spec.probe, spec.format.as_deref(), route) {
            (Some(probe), ..) => Some(CapturePlan::of_probe(probe, index)?),
            (_, Some(own), Route::Syscall(_)) => {
                Some(CapturePlan::of_syscall(own, request.buffers)?)
            }
            (_, Some(own), Route::Tracepoint) => {
                Some(CapturePlan::of_tracepoint(own, request.buffers)?)
            }
            _ => None,
        }
        .unzip();
        let mut event = Event::new(index, spec.name.clone(), spec.attr.clone());
        event.ids.push(FIRST_ID + index as u64);
        event.engine = Some(route.engine());
        event.format = format.map(Arc::new).or_else(|| spec.format.clone());
        if let Some(format) = &event.format {
            (event.attr.kind, event.attr.config) = (kind::TRACEPOINT, format.id);
        }
        if !route.is_relayed() {
            event.leader = spec.group_position.map(|position| index - position);
        }
        let (event, spec, captures) = (Arc::new(event), spec.clone(), Vec::from_iter(capture));
        let is_half = Side::of(&spec.name).is_some();
        let rule = EventRule::Keep;
        Ok(Self { event, spec, exit: None, route, captures, rule, is_half, any_task: false })
    }

    /// Turns an enter into the span that eBPF makes of it and of `exit`.
    fn join(&mut self, exit: Self, names: &Names) -> Result<()> {
        let [first, last] =
            [&*self, &exit].map(|it| it.captures.first().zip(it.event.format.as_deref()));
        let halves = first.zip(last).context("a half of a span has no fields")?;
        let layout = span::Layout::new(&self.spec.name, halves.0.1, halves.1.1)?;
        let captures = CapturePlan::join(halves.into(), names.rule, &layout);
        self.captures = captures.context("the exit of a span lacks one of its fields")?.into();
        self.event = Arc::new(layout.event(self.event.index, &self.event));
        self.exit = Some(exit.spec);
        Ok(())
    }

    fn set_rule(&mut self, rule: EventRule) {
        for capture in &mut self.captures {
            (capture.any_cpu, capture.any_task) = (self.is_half, self.any_task);
            capture.test =
                if let EventRule::Filter(test) = &rule { Some(test.clone()) } else { None };
        }
        self.captures.extend(self.captures.first().and_then(CapturePlan::reread));
        self.rule = rule;
    }
}

/// A span has its enter's call chain, which eBPF can keep only if it takes that itself. The frames
/// of a system call are the same at its exit, but for an exec's.
fn is_joined_in_kernel(
    request: &Request,
    kind: Kind,
    enter: &EventSpec,
    routes: [Route; 2],
) -> bool {
    let is_exec = enter.format.as_deref().is_some_and(Format::is_exec);
    let ends_pair = matches!(Side::of(&enter.name), Some(Side::End | Side::Both));
    !ends_pair
        && routes.iter().all(|route| match (kind, route) {
            (Kind::Syscall, Route::Syscall(Some(_))) => !is_exec || request.call_graph.is_none(),
            (Kind::Syscall, Route::Tracepoint) => false,
            _ => route.is_relayed() && !groups::kernel_adds_chains(request),
        })
}

impl TracePlan {
    pub fn new(request: &Request, specs: &[EventSpec], routes: &[Route]) -> Result<Self> {
        let mut planned: Vec<Planned> = Vec::new();
        let position = |name: &str| specs.iter().position(|spec| spec.name == name);
        for (spec, &route) in specs.iter().zip(routes) {
            let index = planned.len();
            let mut own = Planned::new(index, spec, route, request)?;
            if let Some(names) = Names::of_half(&spec.name).filter(|it| request.selection.joins(it))
                && let Some((enter, exit)) = position(&names.enter).zip(position(&names.exit))
            {
                if !is_joined_in_kernel(
                    request,
                    names.rule.kind,
                    &specs[enter],
                    [routes[enter], routes[exit]],
                ) {
                    own.is_half = true;
                } else if spec.name == names.exit {
                    continue;
                } else {
                    own.join(Planned::new(index, &specs[exit], routes[exit], request)?, &names)?;
                }
            }
            planned.push(own);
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
        let selection = &request.selection;
        if selection.has_spans() {
            let source = Box::new(Replay::new(joined, Batch::default()));
            joined = Arc::clone(spans::join(source, selection, &request.warnings)?.header());
        }
        for (number, pair) in selection.pairs.iter().enumerate() {
            if pair.ends_anywhere(&pair.bind(&joined)?, selection) {
                let suffixes = [Side::End, Side::Both].map(|side| side.name("", number));
                let is_end =
                    |it: &&mut Planned| suffixes.iter().any(|end| it.event.name.ends_with(end));
                planned.iter_mut().filter(is_end).for_each(|end| end.any_task = true);
            }
        }
        for (planned, rule) in
            planned.iter_mut().zip(EventRule::for_each(&request.selection, &joined)?)
        {
            planned.set_rule(rule);
        }
        Ok(Self { events: planned, header, notes: request.selection.notes(&joined) })
    }

    /// The events that can have a selected sample.
    pub fn wanted(&self) -> impl Iterator<Item = &Planned> {
        self.events.iter().filter(|planned| planned.rule != EventRule::Drop)
    }

    /// What is opened for those.
    pub fn specs(&self) -> impl Iterator<Item = &EventSpec> {
        self.wanted().flat_map(Planned::specs)
    }

    pub fn has_halves(&self) -> bool {
        self.events.iter().any(|planned| planned.is_half)
    }

    pub fn side_band(&self) -> &Arc<Event> {
        &self.header.events[self.events.len()]
    }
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
