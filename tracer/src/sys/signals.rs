//! The signals that ask for a clean stop.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::readiness::Readiness;

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// SIGINT, SIGTERM and SIGHUP. Once this is made, they no longer end the process.
pub struct StopSignals([Signal; 3]);

impl StopSignals {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hangup] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    /// Waits for the next, and gives its number.
    pub async fn next(&mut self) -> i32 {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => libc::SIGINT,
            _ = terminate.recv() => libc::SIGTERM,
            _ = hangup.recv() => libc::SIGHUP,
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
