//! Finding the selected tasks and cgroups on this machine.

mod cgroups;
mod subject;
mod targets;

pub use cgroups::cgroup_mount;
pub use subject::{Subject, Who};
pub use targets::Targets;
