//! Finding the selected tasks and cgroups on this machine.

mod cgroups;
mod targets;
mod uretprobes;

pub use cgroups::{cgroup_mount, cgroup_of};
pub use targets::Targets;
pub use uretprobes::Exposure;
