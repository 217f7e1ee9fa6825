//! Which processes a trace's uses of the kernel's return probe are in.

use anyhow::Result;

use super::plan::TracePlan;
use super::request::Request;
use crate::event::{EventSpec, Probe};
use crate::model::record::CallGraph;
use crate::model::record::attr::sample;
use crate::tracee::{Exposure, Targets};

/// Whether the probe goes into the named processes only. Children do not inherit it, so `--follow`
/// puts it into every process; but not for a command, which is followed by default.
fn confines(request: &Request) -> bool {
    let selection = &request.selection;
    selection.has_ids() && (!selection.follow || request.traces_command())
}

/// Whether a probe must be in the selected processes alone. That holds for the function's entry
/// too: older kernels apply a return probe wherever its instruction traps, for whichever probe.
pub fn is_confined(request: &Request, with_hidden_returns: &[&Probe], probe: &Probe) -> bool {
    confines(request) && with_hidden_returns.iter().any(|other| other.shares_a_point(probe))
}

fn exposure<'a>(request: &'a Request, targets: &Targets, specs: &[&EventSpec]) -> Exposure<'a> {
    let copies_stacks = matches!(request.call_graph, Some(CallGraph::Dwarf { .. }))
        || specs.iter().any(|spec| spec.attr.samples(sample::STACK_USER));
    match &request.command {
        _ if request.force_uretprobe => Exposure::Accepted,
        _ if copies_stacks => Exposure::Unsafe("DWARF call graphs would end there"),
        Some(command) if command.is_target => Exposure::Command(&command.words[0]),
        _ if confines(request) => Exposure::Processes(targets.processes()),
        _ if request.selection.has_ids() => {
            Exposure::Unsafe("with --follow it would be in every process")
        }
        _ => Exposure::Unsafe("without --pid or a command it would be in every process"),
    }
}

/// Refuses those that could do harm, and gives notes on what the others can miss.
pub fn vet(request: &Request, plan: &TracePlan, targets: &Targets) -> Result<Vec<String>> {
    let specs: Vec<&EventSpec> = plan.specs().collect();
    let mut notes = Vec::new();
    for spec in &specs {
        let Some((path, why)) = spec.probe.as_ref().and_then(Probe::hidden_returns) else {
            continue;
        };
        let reach = match (confines(request), request.selection.follow) {
            (true, true) => " and misses the function's calls in the command's children",
            (true, false) => "",
            (false, _) => " and is in every process",
        };
        notes.push(exposure(request, targets, &specs).vet(&spec.name, path, why)? + reach);
    }
    let is_go = |spec: &&EventSpec| spec.probe.as_ref().is_some_and(|probe| probe.is_go);
    if request.selection.has_spans()
        && !request.selection.tids.is_empty()
        && specs.iter().any(is_go)
    {
        notes.push(
            "goroutines change threads, so with --tid a span of a Go function may join two calls"
                .into(),
        );
    }
    Ok(notes)
}
