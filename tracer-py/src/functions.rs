//! The module's functions for events, syscalls and errors.

use ptrace_live::internal::event::Catalog;
use ptrace_live::internal::model::tracepoint::{Arch, syscall};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::convert::invalid;
use crate::evlist::Evlist;
use crate::sequence::{CpuMap, ThreadMap, ids};

/// An evlist of the events in `s`, which is in the syntax of `-e`.
///
/// They are for `threads`, by default all, on `cpus`, by default the online ones. Raises OSError
/// if an event is not known.
#[pyfunction]
#[pyo3(signature = (s, cpus=None, threads=None))]
pub fn parse_events(
    py: Python<'_>,
    s: &str,
    cpus: Option<&Bound<'_, CpuMap>>,
    threads: Option<&Bound<'_, ThreadMap>>,
) -> PyResult<Evlist> {
    let specs = py.detach(|| Catalog::new().parse_counters(s));
    let specs = specs.map_err(|error| invalid(format!("{error:#}")))?;
    for spec in &specs {
        if let Some(reason) = &spec.unavailable {
            return Err(invalid(format!("event '{}': {reason}", spec.name)));
        }
    }
    Evlist::from_specs(specs, ids(cpus)?, ids(threads)?)
}

/// The id of a tracepoint, for the `config` of an evsel. It is negative if there is no such one.
#[pyfunction]
pub fn tracepoint(sys: &str, name: &str) -> i64 {
    let format = Catalog::new().tracefs().and_then(|tracefs| tracefs.format(sys, name));
    format.map_or(-i64::from(libc::ENOENT), |format| format.id as i64)
}

fn arch(elf_machine: Option<i64>) -> Option<Arch> {
    match elf_machine.and_then(|number| u16::try_from(number).ok()) {
        None | Some(0) => Arch::host(),
        Some(number) => Arch::of_elf_machine(number, true),
    }
}

/// The name of a syscall, or None. `elf_machine` is an EM_* number; by default, this machine's.
#[pyfunction]
#[pyo3(signature = (id, elf_machine=None))]
pub fn syscall_name(id: i128, elf_machine: Option<i64>) -> Option<&'static str> {
    arch(elf_machine)?.syscall_name(id.try_into().ok()?)
}

/// The number of a syscall. `elf_machine` is an EM_* number; by default, this machine's.
#[pyfunction]
#[pyo3(signature = (name, elf_machine=None))]
pub fn syscall_id(name: &str, elf_machine: Option<i64>) -> PyResult<u64> {
    let number = arch(elf_machine).and_then(|arch| arch.syscall_number(name));
    number.ok_or_else(|| PyValueError::new_err(format!("Failed to find syscall {name}")))
}

/// The name of an error number of either sign, such as "ENOENT", or None.
#[pyfunction]
#[pyo3(signature = (err, elf_machine=None))]
pub fn arch_strerrno(err: i128, elf_machine: Option<i64>) -> Option<&'static str> {
    syscall::errno_name(arch(elf_machine), err.unsigned_abs().try_into().ok()?)
}
