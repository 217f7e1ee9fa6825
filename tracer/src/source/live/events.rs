//! From the `-e` lists to the events to trace, each with the attr that its samples will have.

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::fetches;
use super::request::{Request, Sampling};
use crate::error::usage;
use crate::event::{Catalog, DEFAULT_FREQUENCY, EventSpec, is_probe};
use crate::model::record::attr::{flag, kind, read, sample, software};
use crate::model::record::{Attr, CallGraph};
use crate::model::span::{self, Names, Side};
use crate::model::tracepoint::{Arch, signature};
use crate::query::Selection;
use crate::query::calls::{self, Calls, Offer};
use crate::query::pair::{Pair, Preset};
use crate::sys::{kernel, procs};
use crate::text::nearest::did_you_mean;
use crate::tracee::Cgroups;

/// The most events of one trace.
const MAX_EVENTS: usize = 4000;
const USUAL_MAX_STACK: i64 = 127;

/// The numbers of `perf_regs.h`: the instruction pointer, and all that the kernel can sample.
const IP_REGISTER: u64 = if cfg!(target_arch = "x86_64") { 1 << 8 } else { 1 << 32 };
pub const ALL_REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0xff_0fff } else { (1 << 33) - 1 };

/// Parses the request's event lists, and leaves the exact names in their place.
pub fn resolve(request: &mut Request) -> Result<Vec<EventSpec>> {
    request.selection.paths |= request.selection.calls == Some(Calls::Listed)
        || request.has_key("path")
        || request.selection.filters_by("path");
    let (catalog, selection) = (Catalog::new(), &mut request.selection);
    catalog.probes().processes =
        [&selection.pids[..], &selection.tids, &members(selection)].concat();
    catalog.probes().command =
        request.command.as_ref().and_then(|command| command.words.first().cloned());
    if selection.calls.is_some() {
        selection.take_calls(offer(&catalog)?, &[])?;
    }
    let mut specs: Vec<EventSpec> = Vec::new();
    let mut seen = FxHashSet::default();
    let given = selection.events.len();
    selection.events.append(&mut request.more_events);
    selection.take_pairs(|_| false)?;
    for (at, choice) in selection.events.iter_mut().enumerate() {
        for item in std::mem::take(&mut choice.patterns) {
            if selection.pairs.iter().any(|pair| pair.name == item) {
                choice.patterns.push(item);
                continue;
            }
            for found in find(&catalog, &item)? {
                let is_new = !seen.contains(&found.specs[0].name);
                choice.patterns.extend((is_new || at < given).then(|| found.name()));
                selection.named_spans.extend(found.span());
                let is_kept =
                    |it: &EventSpec| seen.insert(it.name.clone()) || it.group_position.is_some();
                specs.extend(found.specs.into_iter().filter(is_kept));
            }
        }
    }
    selection.events.retain(|choice| !choice.patterns.is_empty());
    if selection.spans {
        let partners: Vec<String> =
            specs.iter().filter_map(|spec| span::partner(&spec.name)).collect();
        // An enter whose exit this kernel lacks stays an ordinary event.
        let missing = partners.iter().filter(|name| !seen.contains(*name));
        specs.extend(missing.flat_map(|name| catalog.parse_one(name).unwrap_or_default()));
    }
    for (number, pair) in selection.pairs.iter_mut().enumerate() {
        for found in sides(&catalog, pair, number)? {
            selection.named_spans.extend(found.span());
            specs.extend(found.specs);
        }
    }
    if specs.len() > MAX_EVENTS {
        return Err(usage(format!(
            "that is {} events, and one trace takes at most {MAX_EVENTS}",
            specs.len()
        )));
    }
    let left_out = fetches::bind(&catalog, selection, &mut specs)?;
    catalog.probes().notes.drain(..).chain(left_out).for_each(|note| request.warnings.warn(note));
    configure(request, &mut specs)?;
    Ok(specs)
}

/// The processes in the selected cgroups, if a probe may name their files.
fn members(selection: &Selection) -> Vec<u32> {
    let has_probe = selection
        .events
        .iter()
        .flat_map(|it| &it.patterns)
        .any(|it| it.starts_with('u') || it.contains(",u"));
    let cgroups = (has_probe && !selection.cgroups.is_empty())
        .then(|| Cgroups::find(&selection.cgroups).ok())
        .flatten();
    cgroups.map_or(Vec::new(), |it| {
        procs::all().into_iter().filter(|&pid| it.hold(pid) == Some(true)).collect()
    })
}

/// The system calls of this kernel. Those whose numbers we do not know are left to `raw_syscalls`.
fn offer(catalog: &Catalog) -> Result<Offer> {
    let numbered: FxHashSet<&str> =
        Arch::host().into_iter().flat_map(Arch::syscalls).map(|it| it.0).collect();
    let event = |(_, enter): (String, String)| {
        let own = enter.strip_prefix("sys_enter_")?;
        let (call, is_span) = (signature::call_name(own), signature::returns(own));
        let event = format!("syscalls:{}", if is_span { own } else { &enter });
        (numbered.contains(call) || numbered.contains(own)).then(|| (call.into(), event, is_span))
    };
    let enters = catalog.tracefs()?.matching("syscalls", "sys_enter_*")?;
    Ok(Offer {
        calls: enters.into_iter().filter_map(event).collect(),
        others: vec![calls::SIGNAL, calls::EXIT, calls::OTHERS],
    })
}

/// An event, or the enter and the exit of a span.
#[derive(Clone)]
struct Found {
    specs: Vec<EventSpec>,
}

impl Found {
    fn span(&self) -> Option<String> {
        Some(Names::of_half(&self.specs.get(1)?.name)?.span)
    }

    fn name(&self) -> String {
        self.span().unwrap_or_else(|| self.specs[0].name.clone())
    }
}

/// The events that one item of a list names, or else the spans.
fn find(catalog: &Catalog, item: &str) -> Result<Vec<Found>> {
    if item
        .split_once(':')
        .is_some_and(|(system, _)| system.eq_ignore_ascii_case(span::PAIR_SYSTEM))
    {
        let names = Preset::ALL.map(Preset::name);
        let hint = did_you_mean(item, names);
        return Err(usage(format!(
            "there is no span {item:?}{hint}\nthere are: {}",
            names.join(", ")
        )));
    }
    let events =
        || Ok(catalog.parse(item)?.into_iter().map(|spec| Found { specs: vec![spec] }).collect());
    // The message for a missing event takes long to make, and `trace` names hundreds of spans.
    let is_call =
        item == calls::OTHERS || item.strip_prefix("syscalls:").is_some_and(signature::is_known);
    if is_probe(item) {
        return events();
    }
    let is_span = is_call || item.starts_with("uspan:") || item.starts_with("kspan:");
    if !is_span && let Ok(events) = events() {
        return Ok(events);
    }
    let Some(names) = Names::of_span(item) else { return events() };
    let is_probe = names.rule.kind == span::Kind::Call;
    let enters = match catalog.parse_one(&names.enter) {
        Ok(enters) => enters,
        Err(own) if is_probe => return Err(own),
        Err(_) => return events(),
    };
    let (mut spans, is_glob) = (Vec::new(), enters.len() > 1);
    for enter in enters {
        match span::partner(&enter.name).map(|exit| catalog.parse_one(&exit)) {
            Some(Ok(exit)) if exit.len() == 1 => {
                spans.push(Found { specs: [vec![enter], exit].concat() })
            }
            Some(Err(own)) if is_probe && is_glob => {
                catalog.probes().notes.push(format!("{own:#}"))
            }
            Some(Err(own)) if is_probe => return Err(own),
            _ => {}
        }
    }
    if spans.is_empty() { events() } else { Ok(spans) }
}

/// The events that are opened for a pair alone. It gets their names.
fn sides(catalog: &Catalog, pair: &mut Pair, number: usize) -> Result<Vec<Found>> {
    let one = |item: &String| match <[Found; 1]>::try_from(find(catalog, item)?) {
        Ok([found]) => Ok(found),
        Err(all) => {
            Err(usage(format!("a pair is made of single events, and {item:?} names {}", all.len())))
        }
    };
    let mut all: Vec<Found> = pair.sides().map(one).collect::<Result<_>>()?;
    let roles: &[Side] = match &all[..] {
        [start, end] if start.name() == end.name() && pair.preset.is_none() => &[Side::Both; 2],
        [_, _] => &[Side::Start, Side::End],
        // What makes a thread runnable happens in another, and has no call chain of its own.
        _ => &[Side::End; 4],
    };
    let names = pair.starts.iter_mut().chain([&mut pair.end]);
    for ((found, role), name) in all.iter_mut().zip(roles).zip(names) {
        found.specs.iter_mut().for_each(|spec| spec.name = role.name(&spec.name, number));
        *name = found.name();
    }
    all.dedup_by_key(|found| found.name());
    Ok(all)
}

/// Whether it is a tracepoint or a probe: an event with fields, of which each one matters.
pub fn has_fields(spec: &EventSpec) -> bool {
    spec.format.is_some() || spec.probe.is_some()
}

/// The attr's part that all events of a trace share, the side-band one too.
pub fn common_attr(specs: &[EventSpec]) -> Attr {
    let lost = if kernel::supports(0, read::LOST) { read::LOST } else { 0 };
    let reads_group =
        |spec: &EventSpec| spec.attr.samples(sample::READ) && spec.group_position.is_some();
    Attr {
        sample_type: sample::IDENTIFIER | sample::IP | sample::TID | sample::TIME | sample::CPU,
        read_format: read::ID | lost | if specs.iter().any(reads_group) { read::GROUP } else { 0 },
        flags: flag::DISABLED | flag::SAMPLE_ID_ALL | flag::USE_CLOCKID,
        clockid: libc::CLOCK_MONOTONIC,
        ..Attr::default()
    }
}

pub fn add_call_graph(attr: &mut Attr, call_graph: Option<CallGraph>) {
    attr.sample_type |= if call_graph.is_some() { sample::CALLCHAIN } else { 0 };
    if let Some(CallGraph::Dwarf { stack }) = call_graph {
        attr.sample_type |= sample::REGS_USER | sample::STACK_USER;
        (attr.sample_regs_user, attr.sample_stack_user) = (ALL_REGISTERS, stack);
        attr.set(flag::EXCLUDE_CALLCHAIN_USER, true);
    }
}

fn configure(request: &Request, specs: &mut [EventSpec]) -> Result<()> {
    let common = common_attr(specs);
    // `-F` and `-c` are meant for the sampling events, if there are any.
    let for_all = request.sampling.filter(|_| specs.iter().all(has_fields));
    let limit = kernel::sysctl("perf_event_max_sample_rate").map_or(u64::MAX, |hz| hz as u64);
    let max_stack = kernel::sysctl("perf_event_max_stack").unwrap_or(USUAL_MAX_STACK);
    let mut leader_reads = false;
    for spec in specs {
        let is_member = spec.is_member();
        if !is_member {
            leader_reads = spec.attr.samples(sample::READ);
        }
        let sampling = match has_fields(spec) {
            true => for_all.unwrap_or(Sampling::Period(1)),
            false if spec.attr.kind == kind::BREAKPOINT => {
                request.sampling.unwrap_or(Sampling::Period(1))
            }
            false if request.summary.is_some() && is_countable(&spec.attr) => {
                request.sampling.unwrap_or(Sampling::Period(1))
            }
            false => request.sampling.unwrap_or(Sampling::Frequency(
                request.usual_frequency.unwrap_or(DEFAULT_FREQUENCY).min(limit),
            )),
        };
        let raw = if has_fields(spec) { sample::RAW } else { 0 };
        let attr = &mut spec.attr;
        if is_member && leader_reads {
            // Its count comes with the leader's samples.
            attr.sample_period = 0;
            attr.set(flag::FREQ, false);
        } else if attr.sample_period == 0 {
            let (Sampling::Frequency(rate) | Sampling::Period(rate)) = sampling;
            attr.sample_period = rate;
            attr.set(flag::FREQ, matches!(sampling, Sampling::Frequency(_)));
        }
        ensure!(
            !attr.has(flag::FREQ) || attr.sample_period <= limit,
            "{} Hz is more than the kernel allows, which is {limit}; lower -F, or raise the sysctl \
             kernel.perf_event_max_sample_rate",
            attr.sample_period
        );
        // With PERIOD, the kernel samples every software event whatever its fixed period.
        let period =
            if attr.has(flag::FREQ) || attr.sample_period <= 1 { sample::PERIOD } else { 0 };
        let faults = software::PAGE_FAULTS.into_iter().any(|config| attr.is_software(config));
        let addr = if faults || attr.kind == kind::BREAKPOINT { sample::ADDR } else { 0 };
        attr.sample_type |= common.sample_type | raw | period | addr;
        attr.flags |= common.flags;
        (attr.read_format, attr.clockid) = (common.read_format, common.clockid);
        if spec.format.as_ref().is_some_and(|format| format.system == "raw_syscalls") {
            // The registers' ABI tells a 32-bit call, whose number means something else.
            attr.sample_type |= sample::REGS_USER;
            attr.sample_regs_user = IP_REGISTER;
        }
        add_call_graph(
            attr,
            request.call_graph.filter(|_| Side::of(&spec.name) != Some(Side::End)),
        );
        if request.keeps_frame_pointers && raw == 0 {
            attr.set(flag::EXCLUDE_CALLCHAIN_USER, false);
        }
        // So that readers can tell a chain that was cut.
        if attr.samples(sample::CALLCHAIN)
            && attr.sample_max_stack == 0
            && max_stack != USUAL_MAX_STACK
        {
            attr.sample_max_stack = max_stack.try_into().unwrap_or(u16::MAX);
        }
    }
    Ok(())
}

/// Whether it is rare enough for a summary to count each one, as it does page faults.
fn is_countable(attr: &Attr) -> bool {
    attr.kind == kind::SOFTWARE
        && ![software::CPU_CLOCK, software::TASK_CLOCK].contains(&attr.config)
}

/// The event that carries task, map and switch records.
pub fn side_band_attr(request: &Request, common: &Attr) -> Attr {
    let mut attr =
        Attr { kind: kind::SOFTWARE, config: software::DUMMY, sample_period: 1, ..common.clone() };
    attr.set(
        flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV | flag::TASK | flag::COMM | flag::COMM_EXEC,
        true,
    );
    // Not BUILD_ID: the kernel then marks the records of other perf users as having one too.
    attr.set(flag::MMAP | flag::MMAP2 | flag::KSYMBOL, request.maps);
    // perf finds a binary's unwinding tables through its maps that are not executable.
    let unwinds = matches!(request.call_graph, Some(CallGraph::Dwarf { .. }));
    attr.set(flag::MMAP_DATA, request.maps && unwinds);
    attr.set(flag::CONTEXT_SWITCH, request.switch_events);
    attr.set(flag::CGROUP, request.has_key("cgroup"));
    attr
}
