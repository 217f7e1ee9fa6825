//! What a script that `ptrace-live script` runs has to do with that command.

use std::sync::atomic::{AtomicBool, Ordering};

use ptrace_live::internal::session::evlist::Restriction;
use ptrace_live::internal::{python, to_stderr};
use pyo3::prelude::*;

static HAS_OWN_SOURCE: AtomicBool = AtomicBool::new(false);

pub fn note_source() {
    HAS_OWN_SOURCE.store(true, Ordering::Relaxed);
}

/// Whether this process gets records by itself, which tells a standalone script from handlers.
#[pyfunction]
pub fn _has_own_source() -> bool {
    HAS_OWN_SOURCE.load(Ordering::Relaxed)
}

/// The command's selection, for the events that the script opens.
pub fn restriction() -> anyhow::Result<Restriction> {
    Restriction::new(python::live_selection()?, to_stderr())
}
