//! Finding the selected tasks and cgroups on this machine.

mod cgroups;
mod targets;
mod uretprobes;

pub use cgroups::{Cgroups, cgroup_mount, cgroup_of, perf_sees_cgroups};
pub use targets::Targets;
pub use uretprobes::Exposure;
