//! The signals that would end a run. Unsafe because asking for and setting their actions is.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::readiness::Readiness;

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// Makes a write past `ulimit -f` fail like any other. Unlike `SIG_IGN`, a handler is not passed
/// on to the traced command.
pub fn survive_file_size_limit() {
    extern "C" fn nothing(_: libc::c_int) {}
    let handler: extern "C" fn(libc::c_int) = nothing;
    // SAFETY: a handler that does nothing is async-signal-safe.
    unsafe { libc::signal(libc::SIGXFSZ, handler as libc::sighandler_t) };
}

fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only writes to `action`, for which zeroes are valid.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// SIGINT, SIGTERM and SIGHUP. Once this is made, they no longer end the process.
///
/// A SIGHUP that is ignored, as under `nohup`, stays so. An ignored SIGINT does not: a shell ignores
/// it for each background job of a script, which still stops its tracer with it.
pub struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
}

impl StopSignals {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            hangup: (!is_ignored(libc::SIGHUP))
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
        })
    }

    /// Waits for the next, and gives its number.
    pub async fn next(&mut self) -> i32 {
        let Self { interrupt, terminate, hangup } = self;
        tokio::select! {
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
            Some(()) = async { hangup.as_mut()?.recv().await } => libc::SIGHUP,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Woken {
    Signal,
    Readable,
    Timeout,
}

/// [`StopSignals`] for code that blocks.
pub struct Waiter {
    signals: StopSignals,
    runtime: Runtime,
}

impl Waiter {
    pub fn new() -> io::Result<Self> {
        let runtime = runtime()?;
        let signals = runtime.block_on(async { StopSignals::new() })?;
        Ok(Self { signals, runtime })
    }

    /// Waits for a stop signal, for `fd` to be readable, or for the time to pass.
    pub fn wait(&mut self, timeout: Duration, fd: Option<BorrowedFd<'_>>) -> io::Result<Woken> {
        self.runtime.block_on(async {
            let watched = fd.map(Readiness::new).transpose()?;
            tokio::select! {
                biased;
                _ = self.signals.next() => Ok(Woken::Signal),
                () = Readiness::woken(watched.as_ref()) => Ok(Woken::Readable),
                () = tokio::time::sleep(timeout) => Ok(Woken::Timeout),
            }
        })
    }
}
