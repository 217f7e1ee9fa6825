//! The constants of the eBPF library. Unsafe only to vouch that they have no padding.
#![allow(unsafe_code)]

use anyhow::{Result, ensure};

use super::abi::{Config, FileOffsets, MAX_VALUES, Offsets, counter};
use super::abilities::abilities;
use super::features::Features;
use super::sums;
use crate::source::live::groups;
use crate::source::live::plan::TracePlan;
use crate::source::live::request::Request;
use crate::sys::bpf::Plain;
use crate::tracee::Targets;

const _: () = assert!(
    align_of::<Config>() == 4
        && size_of::<Config>() == 11 * 4 + size_of::<Offsets>() + size_of::<FileOffsets>()
);
// SAFETY: it holds only integers of 32 bits.
unsafe impl Plain for Config {}

pub fn of_trace(
    request: &Request,
    plan: &TracePlan,
    targets: &Targets,
    features: &Features,
) -> Result<Config> {
    let selection = &request.selection;
    let counts = [selection.comms.len(), selection.uids.len(), targets.cgroups.len()];
    ensure!(
        counts.iter().all(|&count| count <= MAX_VALUES),
        "eBPF takes at most {MAX_VALUES} values for each of --comms, --uid and --cgroup"
    );
    Ok(Config {
        by_id: selection.has_ids().into(),
        by_tid: (!selection.tids.is_empty()).into(),
        follow: (selection.follow && selection.has_ids()).into(),
        involving: selection.involving.into(),
        nested: targets.nested.into(),
        staged: (!groups::kernel_adds_chains(request) && abilities().atomics).into(),
        counters_per_cpu: counter::FIRST_EVENT + plan.header.events.len() as u32,
        sums: plan.sums.map(|sums| sums::limits(&sums)).unwrap_or_default(),
        offsets: features.offsets,
        files: features.files,
    })
}
