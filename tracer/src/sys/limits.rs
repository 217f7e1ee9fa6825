//! The limit on open descriptors, of which perf events need many.

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors that are left for files, pipes and timers.
const RESERVE: u64 = 16;

fn in_use() -> u64 {
    std::fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count() as u64)
}

/// How many more perf events the hard limit allows.
pub fn spare_descriptors() -> u64 {
    getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).saturating_sub(in_use() + RESERVE)
}

/// Raises the soft limit so that `count` more events can be opened, or says what is needed.
pub fn reserve_descriptors(count: u64) -> Result<()> {
    let needed = count + in_use() + RESERVE;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if let Some(limit) = maximum.filter(|&limit| limit < needed) {
        // The later steps of a start need more, so the advice leaves room.
        let ample = (needed + 512).next_multiple_of(1024);
        bail!(
            "this needs {needed} open files or more, and the limit (RLIMIT_NOFILE) is {limit}; \
             raise it with `ulimit -n {ample}`"
        );
    }
    if current.is_some_and(|limit| limit < needed + 1024) {
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    }
    Ok(())
}
