//! Which events to open for a set of metrics, and in which groups.

use anyhow::Result;

use super::formula::Compiler;
use super::{Definition, Formula, Metrics, Setting, literals};
use crate::event::pmu::Pmu;
use crate::event::{Catalog, EventSpec};
use crate::model::record::attr::kind;
use crate::sys::kernel;

/// A metric whose events have their places in a list.
#[derive(Clone, Debug)]
pub struct Metric {
    pub definition: Definition,
    /// Or why this machine cannot compute it.
    pub formula: Result<Formula, String>,
    pub threshold: Option<Formula>,
}

/// Plans the metrics that the lists name, and appends to `events` what they need and do not find
/// there. A metric that this machine cannot compute is no error.
pub fn plan(
    catalog: &Catalog,
    lists: &[String],
    setting: &Setting,
    events: &mut Vec<EventSpec>,
) -> Result<Vec<Metric>> {
    if lists.is_empty() {
        return Ok(Vec::new());
    }
    let metrics = Metrics::of(catalog)?;
    let planner = Planner { catalog, metrics: &metrics, setting };
    let chosen = metrics.select(&lists.join(","), setting.pmu.as_deref())?;
    chosen.into_iter().map(|definition| planner.plan(definition, events)).collect()
}

struct Planner<'a> {
    catalog: &'a Catalog,
    metrics: &'a Metrics,
    setting: &'a Setting,
}

/// Intel's top-down events are shares of its `slots` event, and open only in a group that it leads.
const SLOTS_CONFIG: u64 = 0x400;

fn is_share_of_slots(spec: &EventSpec) -> bool {
    spec.attr.config & !0x7f00 == 0x8000
}

impl Planner<'_> {
    fn plan(&self, definition: &Definition, events: &mut Vec<EventSpec>) -> Result<Metric> {
        definition.check_syntax()?;
        let pmu = definition.pmu.clone().or(self.setting.pmu.clone());
        let setting = Setting { pmu, ..self.setting.clone() };
        let mut compiler = Compiler::new(self.catalog, self.metrics, setting);
        let mut formula = compiler.value(definition).map_err(|error| format!("{error:#}"));
        let mut threshold = None;
        if let Ok(formula) = &mut formula {
            let wanted = definition.parse_threshold()?.filter(|_| self.setting.thresholds);
            threshold = wanted.and_then(|expression| compiler.threshold(&expression));
            let places = self.place(&compiler.events, self.may_group(definition), events)?;
            threshold.iter_mut().chain([formula]).for_each(|formula| formula.relocate(&places));
        }
        Ok(Metric { definition: definition.clone(), formula, threshold })
    }

    fn may_group(&self, definition: &Definition) -> bool {
        match definition.constraint.as_deref() {
            Some("NO_GROUP_EVENTS") => false,
            Some("NO_GROUP_EVENTS_NMI" | "NO_NMI_WATCHDOG") => {
                kernel::sysctl("nmi_watchdog").is_none_or(|on| on == 0)
            }
            Some("NO_GROUP_EVENTS_SMT") => {
                literals::value("smt_on", self.catalog, self.setting).is_ok_and(|on| on == 0.0)
            }
            _ => true,
        }
    }

    /// Gives the place in `events` of each needed event. Those of one core PMU form a weak group, so
    /// that when counters are short, the parts of a ratio are counted at the same times.
    fn place(
        &self,
        needed: &[EventSpec],
        may_group: bool,
        events: &mut Vec<EventSpec>,
    ) -> Result<Vec<usize>> {
        let pmus = self.catalog.pmus()?;
        let core_of = |spec: &EventSpec| -> Option<&Pmu> {
            let is_generic = matches!(spec.attr.kind, kind::HARDWARE | kind::HW_CACHE | kind::RAW);
            let mut cores = pmus.iter().filter(|pmu| pmu.is_core);
            cores.find(|pmu| spec.pmu.as_ref().map_or(is_generic, |name| *name == pmu.name))
        };
        let mut places = vec![None; needed.len()];
        let mut place_together = |members: &[usize], leader: Option<EventSpec>, weak| {
            let members_specs = members.iter().map(|&member| needed[member].clone());
            let mut group: Vec<_> = leader.into_iter().collect();
            for spec in members_specs {
                if !group.iter().any(|known| known.counts_as(&spec)) {
                    group.push(spec);
                }
            }
            let start = find_or_append(group, weak, events);
            for &member in members {
                let found = events[start..].iter().position(|it| it.counts_as(&needed[member]));
                places[member] = found.map(|offset| start + offset);
            }
        };
        let mut left: Vec<usize> = (0..needed.len()).collect();
        for core in pmus.iter().filter(|pmu| pmu.is_core) {
            let on_core = |at: usize| core_of(&needed[at]).is_some_and(|pmu| pmu.name == core.name);
            let is_share = |at: usize| on_core(at) && is_share_of_slots(&needed[at]);
            if core.alias("slots").is_some() && left.iter().any(|&at| is_share(at)) {
                let is_slots = |at: usize| on_core(at) && needed[at].attr.config == SLOTS_CONFIG;
                let shares: Vec<_> =
                    left.extract_if(.., |at| is_share(*at) || is_slots(*at)).collect();
                let slots = self.catalog.parse(&format!("{}/slots/", core.name))?.pop();
                place_together(&shares, slots, false);
            }
            let members: Vec<_> = left.extract_if(.., |at| may_group && on_core(*at)).collect();
            if !members.is_empty() {
                place_together(&members, None, true);
            }
        }
        left.iter().for_each(|&alone| place_together(&[alone], None, false));
        Ok(places.into_iter().flatten().collect())
    }
}

/// Where in `events` a group starts that has all of these.
fn find_or_append(mut group: Vec<EventSpec>, weak: bool, events: &mut Vec<EventSpec>) -> usize {
    let mut start = 0;
    for known in EventSpec::groups(events) {
        if group.iter().all(|spec| known.iter().any(|it| it.counts_as(spec))) {
            return start;
        }
        start += known.len();
    }
    if group.len() > 1 {
        for (position, spec) in group.iter_mut().enumerate() {
            (spec.group_position, spec.weak_group) = (Some(position), weak);
        }
    }
    events.extend(group);
    start
}
