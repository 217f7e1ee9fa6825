//! The events of a trace as its header shows them, and how each is to be captured.

mod pairs;
mod sums;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
pub use sums::SumPlan;

use super::request::Request;
use super::route::Route;
use super::{events, groups};
use crate::event::EventSpec;
use crate::event::pmu::vendor::cpuinfo;
use crate::model::record::attr::{kind, sample};
use crate::model::record::{Clock, Event, Header, Host};
use crate::model::span::{self, Kind, Layout, Names, Side};
use crate::model::tracepoint::Format;
use crate::query::capture::{CapturePlan, Frames, Source, Then, Wanted};
use crate::query::{EventRule, Unfinished, calls};
use crate::stream::{Batch, Replay, spans};
use crate::sys::{cpus, kernel};

/// Every record of an event carries this plus the event's index as its id, however many of the
/// kernel's events stand behind it. It is far above the kernel's own ids.
const FIRST_ID: u64 = 1 << 40;

pub struct Planned {
    pub event: Arc<Event>,
    /// For a span that eBPF joins, its enter.
    pub spec: EventSpec,
    /// The exit of such a span, and its layout.
    exit: Option<(EventSpec, Layout)>,
    pub route: Route,
    /// For an event that is relayed, a plan for each of its [`specs`](Self::specs). A system
    /// call's enter may have a second one, for its exit. A sampling event has one if it is added up.
    pub captures: Vec<CapturePlan>,
    /// What can be decided from its own samples.
    pub rule: EventRule,
    /// It is joined with its partner in user space, so none of its samples may be missing.
    pub is_half: bool,
    /// It ends a pair, and is needed from tasks that are not selected too.
    pub any_task: bool,
}

/// An event that is made of the programs' open spans: a pair, or any span that is unfinished.
pub struct Made {
    pub event: Arc<Event>,
    /// The place of the planned event that it starts with.
    pub start: usize,
    pub unfinished: Option<OpenRecords>,
}

/// What the programs' maps have of spans that are open.
pub struct OpenRecords {
    /// The event of those records.
    pub event: usize,
    /// They are a pair's starts, and not yet in the layout of its span.
    pub are_starts: bool,
    pub layout: Layout,
}

pub struct TracePlan {
    /// In the order of the header, which has the side-band event after them, and then the `made`.
    pub events: Vec<Planned>,
    pub made: Vec<Made>,
    /// If the programs add up any event.
    pub sums: Option<SumPlan>,
    pub header: Header,
    /// What the selection leaves out that its author may not expect.
    pub notes: Vec<String>,
}

impl Planned {
    pub fn specs(&self) -> impl Iterator<Item = &EventSpec> {
        [&self.spec].into_iter().chain(self.exit.as_ref().map(|(exit, _)| exit))
    }

    /// `is_half`: it is half of a span that user space joins.
    fn new(
        index: usize,
        spec: &EventSpec,
        route: Route,
        is_half: bool,
        request: &Request,
    ) -> Result<Self> {
        let (mut spec, side) = (spec.clone(), Side::of(&spec.name));
        let is_span =
            !is_half && Names::of_half(&spec.name).is_some_and(|it| request.selection.joins(&it));
        let (mut capture, mut format) = match (&spec.probe, spec.format.as_deref(), route) {
            (Some(probe), ..) => Some(CapturePlan::of_probe(probe, &spec.fetched, index)?),
            (_, Some(own), Route::Syscall(_)) => {
                // A pair has neither structs nor descriptors.
                let wanted = Wanted {
                    buffers: request.buffers,
                    structs: side.is_none(),
                    paths: request.selection.paths && side.is_none(),
                    is_span,
                };
                Some(CapturePlan::of_syscall(own, wanted)?)
            }
            (_, Some(own), Route::Tracepoint | Route::Scheduler) => {
                Some(CapturePlan::of_tracepoint(own, request.buffers)?)
            }
            _ => None,
        }
        .unzip();
        if let Some((capture, format)) =
            capture.as_mut().zip(format.as_mut()).filter(|_| !spec.fetched.is_empty())
        {
            let is_unknown_exit =
                route == Route::Tracepoint && format.name.starts_with("sys_exit_");
            ensure!(
                !is_unknown_exit,
                "nothing can be fetched at {}, as its number is not known",
                spec.name
            );
            *format = capture
                .add_fetched(format, &spec.fetched)
                .with_context(|| format!("--fetch for {}", spec.name))?;
        }
        match capture.as_mut().zip(format.as_mut()) {
            Some((capture, _)) if side == Some(Side::End) && route != Route::Scheduler => {
                capture.frames = Frames::NONE
            }
            Some((capture, format)) => {
                // User space gives a span the name at its exit.
                let name = (request.has_key("comm") && !is_half).then_some(Source::Comm);
                let cgroup = request.has_key("cgroup").then_some(Source::Cgroup);
                let status = (request.selection.calls.is_some() && spec.name == calls::EXIT)
                    .then_some(Source::ExitCode);
                let wanted = Vec::from_iter([name, cgroup, status].into_iter().flatten());
                if !wanted.is_empty() {
                    *format = capture.add_task_fields(format, &wanted)?;
                }
            }
            None if request.has_key("cgroup") => spec.attr.sample_type |= sample::CGROUP,
            None => {}
        }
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
        let (event, captures) = (Arc::new(event), Vec::from_iter(capture));
        let (rule, is_half) = (EventRule::Keep, is_half || side.is_some());
        Ok(Self { event, spec, exit: None, route, captures, rule, is_half, any_task: false })
    }

    /// Turns an enter into the span that eBPF makes of it and of `exit`.
    fn join(&mut self, exit: Self, names: &Names) -> Result<()> {
        let [first, last] =
            [&*self, &exit].map(|it| it.captures.first().zip(it.event.format.as_deref()));
        let halves = first.zip(last).context("a half of a span has no fields")?;
        let layout = span::Layout::new(&self.spec.name, halves.0.1, halves.1.1)?;
        let captures = CapturePlan::join(halves.into(), names.rule, &layout);
        self.captures = vec![captures.context("the exit of a span lacks one of its fields")?];
        self.event = Arc::new(layout.event(self.event.index, &self.event));
        self.exit = Some((exit.spec, layout));
        Ok(())
    }

    /// What the programs know its event by: its index, and above that its `common_type`.
    pub fn tag(&self) -> u32 {
        tag(&self.event)
    }

    fn set_rule(&mut self, rule: &EventRule) {
        let (any_cpu, any_task) = (self.is_half, self.any_task);
        for capture in &mut self.captures {
            capture
                .edit(&|it| (it.any_cpu, it.any_task, it.test) = (any_cpu, any_task, rule.test()));
        }
        self.rule = rule.clone();
    }
}

pub fn tag(event: &Event) -> u32 {
    let common_type = event.format.as_ref().map_or(0, |format| format.id as u16);
    event.index as u32 | u32::from(common_type) << 16
}

/// A span has its enter's call chain, which eBPF can keep only if it takes that itself. The frames
/// of a system call are the same at its exit, but for an exec's.
fn is_joined_in_kernel(
    request: &Request,
    kind: Kind,
    [enter, exit]: [&EventSpec; 2],
    routes: [Route; 2],
) -> bool {
    let is_exec = enter.format.as_deref().is_some_and(Format::is_exec);
    let ends_pair = matches!(Side::of(&enter.name), Some(Side::End | Side::Both));
    !ends_pair
        && CapturePlan::can_keep([&enter.fetched, &exit.fetched], kind == Kind::Call)
        && routes.iter().all(|route| match (kind, route) {
            (Kind::Syscall, Route::Syscall(Some(_))) => !is_exec || request.call_graph.is_none(),
            (Kind::Syscall, Route::Tracepoint) => false,
            _ => route.is_relayed() && !groups::kernel_adds_chains(request),
        })
}

impl TracePlan {
    pub fn new(request: &Request, specs: &[EventSpec], routes: &[Route]) -> Result<Self> {
        let mut planned: Vec<Planned> = Vec::new();
        let places: FxHashMap<&str, usize> =
            specs.iter().enumerate().rev().map(|(at, it)| (&*it.name, at)).collect();
        let position = |name: &str| places.get(name).copied();
        for (at, spec) in specs.iter().enumerate() {
            let index = planned.len();
            let new =
                |at: usize, is_half| Planned::new(index, &specs[at], routes[at], is_half, request);
            let names = Names::of_half(&spec.name).filter(|it| request.selection.joins(it));
            let halves = names.and_then(|it| Some((position(&it.enter)?, position(&it.exit)?, it)));
            planned.push(match halves {
                None => new(at, false)?,
                Some((enter, exit, names)) => {
                    if !is_joined_in_kernel(
                        request,
                        names.rule.kind,
                        [&specs[enter], &specs[exit]],
                        [routes[enter], routes[exit]],
                    ) {
                        new(at, true)?
                    } else if at == exit {
                        continue;
                    } else {
                        let mut own = new(at, false)?;
                        own.join(new(exit, false)?, &names)?;
                        own
                    }
                }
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

        let mut plan =
            Self { events: planned, made: Vec::new(), sums: None, header, notes: Vec::new() };
        if request.selection.unfinished.is_some() {
            plan.add_unfinished()?;
        }
        let pairs = plan.add_pairs(request)?;
        let joined = plan.joined_header(request)?;
        let rules = EventRule::for_each(&request.selection, &joined)?;
        plan.events.iter_mut().zip(&rules).for_each(|(planned, rule)| planned.set_rule(rule));
        pairs.into_iter().try_for_each(|pair| plan.join_in_kernel(pair, &rules, request))?;
        if request.selection.named_spans.iter().any(|name| name == calls::OTHERS)
            && request.selection.calls.is_some()
        {
            plan.leave_named_calls();
        }
        if request.selection.unfinished == Some(Unfinished::Only) {
            plan.outputs()
                .filter(|(event, _)| span::is_span(event))
                .for_each(|(_, it)| it.then = Then::Discard);
        }
        plan.sums = plan.add_up(request);
        for planned in &mut plan.events {
            planned.captures = planned.captures.pop().map_or(Vec::new(), CapturePlan::with_partner);
        }
        Ok(Self { notes: request.selection.notes(&joined), ..plan })
    }

    /// Filters are about the spans, so they are bound to the header that has all of those.
    fn joined_header(&self, request: &Request) -> Result<Arc<Header>> {
        let header = Arc::new(self.header.clone());
        if !request.selection.has_spans() {
            return Ok(header);
        }
        let source = Box::new(Replay::new(header, Batch::default()));
        Ok(Arc::clone(spans::join(source, &request.selection, &request.warnings)?.header()))
    }

    /// Has `raw_syscalls` take only the calls that have no event of their own, which only eBPF can.
    fn leave_named_calls(&mut self) {
        let number = |planned: &Planned| {
            if let Route::Syscall(number) = planned.route { number } else { None }
        };
        let named: Vec<u16> = self.events.iter().filter_map(number).collect();
        let has_others = self.events.iter().any(|it| it.event.name.starts_with("syscalls:"));
        for raw in self
            .events
            .iter_mut()
            .filter(|it| has_others && it.event.name.starts_with("raw_syscalls:"))
        {
            match raw.captures.first_mut().filter(|_| !raw.is_half) {
                Some(capture) => capture.edit(&|it| it.skipped_calls.clone_from(&named)),
                None => raw.rule = EventRule::Drop,
            }
        }
    }

    fn add_made(&mut self, event: Event, start: usize, unfinished: Option<OpenRecords>) {
        let event = Arc::new(event);
        self.header.events.push(Arc::clone(&event));
        self.made.push(Made { event, start, unfinished });
    }

    /// Adds the unfinished form of each span that the programs join from an enter and its exit.
    fn add_unfinished(&mut self) -> Result<()> {
        for start in 0..self.events.len() {
            let Planned { exit: Some((_, layout)), event, is_half: false, .. } =
                &self.events[start]
            else {
                continue;
            };
            let layout = layout.unfinished()?;
            let unfinished = layout.event(self.header.events.len(), event);
            self.add_made(
                unfinished,
                start,
                Some(OpenRecords { event: start, are_starts: false, layout }),
            );
        }
        Ok(())
    }

    /// The plans whose records are samples as they are, each with its event.
    fn outputs(&mut self) -> impl Iterator<Item = (&Event, &mut CapturePlan)> {
        let Self { events, made, header, .. } = self;
        let whole =
            events.iter_mut().filter(|planned| !planned.is_half && planned.rule != EventRule::Drop);
        whole.filter_map(|planned| {
            let capture = planned.captures.last_mut()?;
            let own = match planned.route {
                Route::Scheduler => &made.iter().find(|it| it.start == planned.event.index)?.event,
                _ => &planned.event,
            };
            if capture.then == Then::Send {
                return Some((&**own, capture));
            }
            let Then::Finish(finishing) = &mut capture.then else { return None };
            Some((&*header.events[finishing.kept.tag as usize & 0xffff], &mut finishing.span))
        })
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
