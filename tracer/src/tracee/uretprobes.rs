//! Where the kernel's return probe may go, for the functions that leave no other way.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Result, anyhow};

use crate::binary::returns::hazard;

/// Which code could meet the return addresses that the probe puts on the stack.
pub enum Exposure<'a> {
    /// A command that has not started.
    Command(&'a OsStr),
    Processes(Vec<u32>),
    /// It would do harm in any process, or be in all of them, for this reason.
    Unsafe(&'static str),
    /// The user takes the risk.
    Accepted,
}

impl Exposure<'_> {
    /// Refuses a probe in the file at `path` if it could do harm, and otherwise gives a note on what
    /// it can miss. `why` says why the function needs the kernel's return probe.
    pub fn vet(&self, event: &str, path: &Path, why: &str) -> Result<String> {
        let checked = match self {
            Self::Command(program) => hazard::check_command(program, path),
            Self::Processes(all) => all.iter().try_for_each(|&it| hazard::check_process(it, path)),
            Self::Unsafe(reason) => Err(anyhow!(*reason)),
            Self::Accepted => Ok(()),
        };
        checked.map_err(|hazard| {
            anyhow!(
                "cannot probe {event} safely: {why}, so it needs the kernel's return probe, which \
                 replaces return addresses on the stack, and {hazard:#}; give --force-uretprobe to \
                 take the risk of crashing programs that run the function"
            )
        })?;
        Ok(format!(
            "{} uses the kernel's return probe, as {why}, and that drops returns nested over 64 \
             deep uncounted",
            event.escape_debug()
        ))
    }
}
