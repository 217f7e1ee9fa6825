//! The one line that says what is being traced.

use super::setup::Setup;
use crate::model::record::Engine;

/// With more events than this, the line gives their number.
const MAX_NAMES: usize = 4;

fn list<T>(noun: &str, values: &[T], show: impl Fn(&T) -> String) -> Option<String> {
    let shown: Vec<String> = values.iter().take(8).map(show).collect();
    let more = if values.len() > shown.len() { ",…" } else { "" };
    (!values.is_empty()).then(|| format!("{noun} {}{more}", shown.join(",")))
}

pub fn of(setup: &Setup) -> String {
    let selection = &setup.request.selection;
    let by_engine = [Engine::Bpf, Engine::Perf].into_iter().filter_map(|engine| {
        let events = setup.plan.wanted().filter(|planned| planned.route.engine() == engine);
        let names: Vec<_> =
            events.map(|planned| planned.event.name.escape_debug().to_string()).collect();
        let what = if names.len() > MAX_NAMES {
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
    let notes: String =
        setup.notes.iter().map(|note| format!("; {}", note.replace('\n', " "))).collect();
    format!("tracing {} for {}{notes}", what.join(" and "), whom.join(" "))
}
