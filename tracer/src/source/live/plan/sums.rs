//! Which events of a summary the programs add up themselves.

use super::TracePlan;
use crate::model::record::Engine;
use crate::model::record::attr::sample;
use crate::query::capture::{CapturePlan, Hook, Part, Then};
use crate::source::live::request::Request;
use crate::source::live::route::Route;
use crate::source::live::{bpf, groups};

#[derive(Clone, Copy)]
pub struct SumPlan {
    pub max_groups: usize,
    /// The programs tell groups apart just as the user does, and no finer.
    pub is_exact: bool,
    /// About how many bytes a group's first sample has.
    pub sample_size: usize,
}

/// What a call chain or a string is taken to add to a sample.
const USUAL_DATA: usize = 400;

impl TracePlan {
    pub(super) fn add_up(&mut self, request: &Request) -> Option<SumPlan> {
        let summary = request.summary.as_ref()?;
        let has_programs = self.wanted().any(|planned| planned.route.engine() == Engine::Bpf);
        if request.counts_samples
            || groups::kernel_adds_chains(request)
            || !has_programs
            || !bpf::abilities().atomics
        {
            return None;
        }
        for planned in self.events.iter_mut().filter(|it| it.route == Route::Gated) {
            if planned.spec.group_position.is_none() && !planned.spec.attr.samples(sample::READ) {
                planned
                    .captures
                    .push(CapturePlan { test: planned.rule.test(), ..CapturePlan::of_sampling() });
            }
        }
        let (mut additions, mut sample_size) = (Vec::new(), 0);
        for (event, plan) in self.outputs().filter(|(_, plan)| plan.then == Then::Send) {
            let tables = summary.groupings.iter().enumerate();
            let tables: Vec<_> =
                tables.filter_map(|(at, it)| Some((at, it.bind(event)?))).collect();
            if let [(table, bound)] = &tables[..]
                && plan.add_up(*table, bound, event.format.as_deref())
                && let Then::Add(addition) = &plan.then
            {
                let has_data = plan.has_data() || addition.parts.contains(&Part::Chain);
                sample_size =
                    sample_size.max(usize::from(plan.size) + USUAL_DATA * usize::from(has_data));
                additions.push(addition.clone());
            }
        }
        self.share_frames();
        for planned in &mut self.events {
            planned.captures.retain(|plan| plan.hook != Hook::Sample || plan.then != Then::Send);
        }
        let first = additions.first()?;
        let is_shared =
            additions.iter().all(|it| it.salt == first.salt && !it.parts.contains(&Part::Event));
        let is_exact = additions.iter().all(|it| it.is_exact())
            && (additions.len() == 1
                || is_shared
                || summary.groupings.len() == 1 && request.has_key("event"));
        Some(SumPlan { max_groups: summary.max_groups, is_exact, sample_size })
    }
}
