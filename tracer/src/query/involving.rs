//! `--involving`: the events that one task causes to another.

use crate::model::tracepoint::{Field, Format};

/// The field that holds the kernel's id of the thread that the event happens to.
pub fn subject(format: &Format) -> Option<&Field> {
    match (format.system.as_str(), format.name.as_str()) {
        ("sched", "sched_switch") => format.field("next_pid"),
        ("sched", "sched_waking" | "sched_wakeup" | "sched_wakeup_new" | "sched_migrate_task")
        | ("signal", "signal_generate") => format.field("pid"),
        ("sched", name) if name.starts_with("sched_stat_") => format.field("pid"),
        _ => None,
    }
}
