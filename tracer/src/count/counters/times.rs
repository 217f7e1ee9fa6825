//! `user_time` and `system_time`, from the scheduler's own accounts.

use std::fs;
use std::time::Duration;

use procfs::process::Stat;
use procfs::{CurrentSI, FromRead, KernelStats};

use super::Subject;

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTimes {
    pub user: Duration,
    pub system: Duration,
}

fn stat(path: &str) -> Option<Stat> {
    Stat::from_file(format!("/proc/{path}/stat")).ok()
}

impl CpuTimes {
    fn in_ticks(user: u64, system: u64) -> Self {
        let time = |ticks| Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        Self { user: time(user), system: time(system) }
    }

    fn own(stat: &Stat) -> Self {
        Self::in_ticks(stat.utime, stat.stime)
    }

    /// Of the children that it has waited for.
    fn children(stat: &Stat) -> Self {
        Self::in_ticks(stat.cutime as u64, stat.cstime as u64)
    }

    fn sum(parts: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        parts.into_iter().try_fold(Self::default(), |sum, part| {
            Some(Self { user: sum.user + part?.user, system: sum.system + part?.system })
        })
    }

    /// The times so far. `None` where the accounts do not match the subject, or are gone with it.
    pub fn of(subject: &Subject) -> Option<Self> {
        let Subject { selection, targets, .. } = subject;
        if !selection.cpus.is_empty() {
            return None;
        }
        let task = |path: String| {
            let stat = stat(&path)?;
            let children = if selection.follow { Self::children(&stat) } else { Self::default() };
            Self::sum([Self::own(&stat), children].map(Some))
        };
        if let Some(pid) = subject.command {
            // Once the command is reaped, its times and its children's are among our children's.
            return task(pid.to_string())
                .or_else(|| Some(Self::children(&stat("self").filter(|_| selection.follow)?)));
        }
        if !selection.has_tasks() {
            let total = KernelStats::current().ok()?.total;
            let interrupts = total.irq.unwrap_or(0) + total.softirq.unwrap_or(0);
            return Some(Self::in_ticks(total.user + total.nice, total.system + interrupts));
        }
        let cgroups = targets.cgroup_paths().iter().map(|directory| {
            let text = fs::read_to_string(directory.join("cpu.stat")).ok()?;
            let time = |key| {
                let value = text.lines().find_map(|line| line.strip_prefix(key))?;
                value.parse().ok().map(Duration::from_micros)
            };
            Some(Self { user: time("user_usec ")?, system: time("system_usec ")? })
        });
        Self::sum(cgroups.chain(targets.tasks.iter().map(|target| match target.tid {
            Some(tid) => task(format!("{}/task/{tid}", target.pid)),
            None => task(target.pid.to_string()),
        })))
    }

    pub fn since(self, earlier: Self) -> Option<Self> {
        let user = self.user.checked_sub(earlier.user)?;
        Some(Self { user, system: self.system.checked_sub(earlier.system)? })
    }
}
