//! The one line that says what is being traced.

use std::collections::BTreeSet;

use super::setup::Setup;
use crate::model::record::Engine;
use crate::model::span::Side;
use crate::query::Selection;
use crate::query::pair::Pair;

/// With more events than this, the line gives their number.
const MAX_NAMES: usize = 4;

fn list<T>(noun: &str, values: &[T], show: impl Fn(&T) -> String) -> Option<String> {
    let shown: Vec<String> = values.iter().take(8).map(show).collect();
    let more = if values.len() > shown.len() { ",…" } else { "" };
    (!values.is_empty()).then(|| format!("{noun} {}{more}", shown.join(",")))
}

/// An event that is opened for a pair goes by the pair's name.
fn shown<'a>(selection: &'a Selection, event: &'a str) -> &'a str {
    let suffix =
        |name: &'a str| name.rsplit_once('@').filter(|_| Side::of(name).is_some()).map(|it| it.1);
    let has_it = |pair: &&'a Pair| pair.sides().any(|side| suffix(side) == suffix(event));
    selection.pairs.iter().find(has_it).map_or(event, |pair| &pair.name)
}

pub fn of(setup: &Setup) -> String {
    let selection = &setup.request.selection;
    let by_engine = [Engine::Bpf, Engine::Perf].into_iter().filter_map(|engine| {
        let events = setup.plan.wanted().filter(|planned| planned.route.engine() == engine);
        let mut names: Vec<_> =
            events.map(|it| shown(selection, &it.event.name).escape_debug().to_string()).collect();
        names.dedup();
        let what = if selection.calls.is_some() && names.len() > MAX_NAMES {
            "system calls".into()
        } else if names.len() > MAX_NAMES {
            format!("{} events", names.len())
        } else {
            names.join(", ")
        };
        (!names.is_empty()).then(|| format!("{what} ({} engine)", engine.name()))
    });
    let mut what: Vec<String> = by_engine.collect();
    if what.is_empty() {
        what.push("task records".into());
    }
    let whom = [
        list("pid", &selection.pids, u32::to_string),
        list("tid", &selection.tids, u32::to_string),
        (selection.follow && selection.has_ids()).then(|| "with children".into()),
        list("comm", &selection.comms, |name| format!("{:?}", String::from_utf8_lossy(name))),
        list("cgroup", &selection.cgroups, |path| format!("{path:?}")),
        list("uid", &selection.uids, u32::to_string),
        (!selection.has_tasks()).then(|| "the whole machine".into()),
        list("on CPU", &selection.cpus, u32::to_string),
        list(
            "but for the readers of this pipe, pid",
            setup.targets.excluded.get(1..).unwrap_or_default(),
            u32::to_string,
        ),
    ];
    let whom: Vec<String> = whom.into_iter().flatten().collect();
    let left_out = match setup.targets.children_left_out() {
        0 => None,
        1 => {
            Some("1 child that is already running is left out, and --tree would take it in".into())
        }
        count => Some(format!(
            "{count} children that are already running are left out, and --tree would take them in"
        )),
    };
    // Without ids, a short name may not mean the file that a container has.
    let files = setup.plan.specs().filter(|_| !selection.has_ids()).filter_map(|spec| {
        let path = spec
            .probe
            .as_ref()?
            .path()
            .filter(|_| !spec.name.split(':').nth(1).unwrap_or_default().contains('/'))?;
        Some(format!("probing {}", path.display()))
    });
    let files: BTreeSet<String> = files.collect();
    let notes: String = setup
        .notes
        .iter()
        .chain(&left_out)
        .chain(&files)
        .chain(setup.programs.iter().flat_map(|programs| &programs.links.probes.notes))
        .map(|note| format!("; {}", note.replace('\n', " ")))
        .collect();
    let sums = if setup.plan.sums.is_some() { ", adding up in the kernel" } else { "" };
    format!("tracing {} for {}{sums}{notes}", what.join(" and "), whom.join(" "))
}
