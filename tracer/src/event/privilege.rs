//! What is left of the events for a user who may not look into the kernel.

use super::EventSpec;
use crate::model::record::attr::flag;
use crate::sys::kernel;
use crate::sys::perf_event::{PerfEvent, Scope};

/// Why only user space is seen.
pub const KERNEL_FORBIDDEN: &str = "kernel.perf_event_paranoid forbids more without CAP_PERFMON";

/// The software events for context switches, migrations and cgroup switches.
const SCHEDULING: [u64; 3] = [3, 4, 11];

/// Whether this process is refused the kernel's side even of its own threads.
pub fn kernel_is_forbidden() -> bool {
    let mut attr = kernel::dummy_event();
    attr.set(flag::EXCLUDE_KERNEL, false);
    let refusal = PerfEvent::open(&attr, Scope::Thread(0), None, None).err();
    refusal.is_some_and(|error| error.raw_os_error() == Some(libc::EACCES))
}

impl EventSpec {
    fn names_no_mode(&self) -> bool {
        !self.attr.has(flag::EXCLUDE_KERNEL | flag::EXCLUDE_USER)
    }

    /// Whether leaving out the kernel could make it read as 0, whatever happened.
    pub fn needs_kernel(&self) -> bool {
        let is_scheduling = SCHEDULING.into_iter().any(|it| self.attr.is_software(it));
        self.names_no_mode() && (is_scheduling || self.format.is_some() || self.probe.is_some())
    }
}

/// Where the kernel's side is forbidden, leaves it out of the events that have another, as perf
/// does. Returns whether any now sees less than was asked for.
pub fn confine_to_user_space(specs: &mut [EventSpec]) -> bool {
    if !kernel_is_forbidden() {
        return false;
    }
    let mut confined = false;
    for spec in specs.iter_mut().filter(|spec| spec.is_counter() && !spec.needs_kernel()) {
        if spec.names_no_mode() {
            spec.attr.set(flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV, true);
            confined = true;
        }
        // Recent kernels refuse kernel frames even to an event that would never have any.
        spec.attr.set(flag::EXCLUDE_CALLCHAIN_KERNEL, true);
    }
    confined
}
