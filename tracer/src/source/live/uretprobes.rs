//! Where the kernel's return probe may go, for the functions that leave no other way.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::plan::TracePlan;
use super::request::Request;
use crate::binary::returns::hazard;
use crate::event::{EventSpec, Probe};
use crate::model::record::CallGraph;
use crate::model::record::attr::sample;
use crate::tracee::Targets;

/// The kernel cannot hand a probe on to a child, so it is in named processes or in all. A command
/// is followed without being asked to, and so keeps to the first.
fn confines(request: &Request) -> bool {
    let selection = &request.selection;
    selection.has_ids() && (!selection.follow || request.traces_command())
}

/// Whether a probe must be in the selected processes alone. That holds for the function's entry
/// too: older kernels apply a return probe wherever its instruction traps, for whichever probe.
pub fn is_confined(request: &Request, plan: &TracePlan, probe: &Probe) -> bool {
    let mut others = plan.wanted().filter_map(|planned| planned.spec.probe.as_ref());
    confines(request)
        && others.any(|other| other.hidden_returns().is_some() && other.is_at_same_place(probe))
}

fn check(request: &Request, targets: &Targets, specs: &[&EventSpec], path: &Path) -> Result<()> {
    ensure!(
        !matches!(request.call_graph, Some(CallGraph::Dwarf { .. }))
            && !specs.iter().any(|spec| spec.attr.samples(sample::STACK_USER)),
        "DWARF call graphs would end there"
    );
    match &request.command {
        Some(command) if command.is_target => hazard::check_command(&command.words[0], path),
        _ if confines(request) => {
            targets.processes().into_iter().try_for_each(|pid| hazard::check_process(pid, path))
        }
        _ if request.selection.has_ids() => bail!("with --follow it would be in every process"),
        _ => bail!("without --pid or a command it would be in every process"),
    }
}

/// Refuses those that could do harm, and gives notes on what the others can miss.
pub fn vet(request: &Request, plan: &TracePlan, targets: &Targets) -> Result<Vec<String>> {
    let specs: Vec<&EventSpec> = plan.wanted().map(|planned| &planned.spec).collect();
    let mut notes = Vec::new();
    for spec in &specs {
        let Some((path, why)) = spec.probe.as_ref().and_then(Probe::hidden_returns) else {
            continue;
        };
        if !request.force_uretprobe {
            check(request, targets, &specs, path)
                .map_err(|hazard| hazard::refusal(&spec.name, why, &hazard))?;
        }
        let reach = match (confines(request), request.selection.follow) {
            (true, true) => " and misses the function's calls in the command's children",
            (true, false) => "",
            (false, _) => " and is in every process",
        };
        notes.push(hazard::note(&spec.name, why) + reach);
    }
    let is_go = |spec: &&EventSpec| spec.probe.as_ref().is_some_and(|probe| probe.is_go);
    if request.selection.spans && !request.selection.tids.is_empty() && specs.iter().any(is_go) {
        notes.push(
            "goroutines change threads, so with --tid a span of a Go function may join two calls"
                .into(),
        );
    }
    Ok(notes)
}
