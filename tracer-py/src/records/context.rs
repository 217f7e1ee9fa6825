//! What a sample needs of its stream, kept so that it can be resolved long after.

use std::sync::Arc;

use ptrace_live::model::record::Header;
use ptrace_live::model::tracepoint::{Arch, DecodeContext};
use ptrace_live::resolve::symbols::{Frame, Scope, Symbolizer};
use ptrace_live::resolve::syscall_arch;
use ptrace_live::stream::machine::{Machine, Space};
use pyo3::prelude::*;
use pyo3::types::PyString;

use super::Held;
use crate::convert::text;
use crate::raw::GilCell;

/// What all the records of a stream share.
pub struct Resolver {
    pub header: Arc<Header>,
    pub arch: Option<Arch>,
    pub symbolizer: GilCell<Symbolizer>,
    /// Whether `decoded` has the data of `write` and the like.
    pub buffers: bool,
}

/// A thread, between one change of the machine and the next.
pub struct ThreadContext {
    pub resolver: Arc<Resolver>,
    pub comm: Option<Py<PyString>>,
    pid: Option<u32>,
    user: Option<Arc<Space>>,
    kernel: Arc<Space>,
}

impl ThreadContext {
    pub fn new(
        py: Python<'_>,
        resolver: &Arc<Resolver>,
        machine: &Machine,
        (pid, tid): (Option<u32>, Option<u32>),
    ) -> Self {
        Self {
            resolver: Arc::clone(resolver),
            comm: tid.and_then(|tid| machine.tasks.comm(tid)).map(|comm| text(py, comm.bytes())),
            pid,
            user: pid.and_then(|pid| machine.maps.process(pid)).cloned(),
            kernel: Arc::clone(machine.maps.kernel()),
        }
    }
}

impl Held {
    /// Asks the symbolizer, if there is one. `ask` must not run Python code.
    pub fn symbols<T>(
        &self,
        py: Python<'_>,
        ask: impl FnOnce(&mut Symbolizer, Scope<'_>) -> Option<T>,
    ) -> PyResult<Option<T>> {
        let Some(context) = &self.context else { return Ok(None) };
        let scope =
            Scope { pid: context.pid, user: context.user.as_deref(), kernel: &context.kernel };
        Ok(ask(&mut *context.resolver.symbolizer.write(py)?, scope))
    }

    /// Something about the sampled instruction.
    pub fn at_ip<T>(
        &self,
        py: Python<'_>,
        take: impl FnOnce(Frame<'_>) -> Option<T>,
    ) -> PyResult<Option<T>> {
        let sample = self.sample();
        self.symbols(py, |symbols, scope| take(symbols.resolve(scope, sample.mode(), sample.ip()?)))
    }

    /// Something about an address that may be the kernel's or the task's.
    pub fn at<T>(
        &self,
        py: Python<'_>,
        address: Option<u64>,
        take: impl FnOnce(Frame<'_>) -> Option<T>,
    ) -> PyResult<Option<T>> {
        self.symbols(py, |symbols, scope| take(symbols.resolve(scope, 0, address?)))
    }

    /// Runs `decode` with what the decoding of fields needs. It must not run Python code.
    pub fn decoding<T>(
        &self,
        py: Python<'_>,
        decode: impl FnOnce(&mut DecodeContext<'_>) -> T,
    ) -> PyResult<T> {
        let Some(ThreadContext { resolver, user, .. }) = self.context.as_deref() else {
            return Ok(decode(&mut DecodeContext { arch: Arch::host(), ..Default::default() }));
        };
        let arch = syscall_arch(resolver.arch, &self.sample(), user.as_deref());
        let symbols = &mut *resolver.symbolizer.write(py)?;
        Ok(decode(&mut DecodeContext { arch, buffers: resolver.buffers, symbols: Some(symbols) }))
    }

    pub fn comm(&self, py: Python<'_>) -> Option<Py<PyString>> {
        Some(self.context.as_ref()?.comm.as_ref()?.clone_ref(py))
    }
}
