//! Waiting for a descriptor in tokio. Unsafe because tokio must trust that it stays open.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Whether its other end is gone: a pipe's readers, or a perf event's tasks.
pub fn is_hung_up(fd: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

pub struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    /// Watches a duplicate of `fd`. Must be called inside a tokio runtime.
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        Self::of(fd.as_fd().try_clone_to_owned()?)
    }

    fn of(owned: OwnedFd) -> io::Result<Self> {
        // SAFETY: the `AsyncFd` owns the descriptor, and nothing can replace it.
        Ok(Self(unsafe { AsyncFd::register_with_interest(owned, Interest::READABLE) }?))
    }

    /// Waits until the descriptor is next woken for reading. With none, it waits for ever.
    pub async fn woken(watched: Option<&Self>) {
        match watched {
            Some(Self(fd)) if let Ok(mut guard) = fd.readable().await => guard.clear_ready(),
            _ => std::future::pending().await,
        }
    }
}

/// A timer that wakes its thread once. tokio's also wakes it at each multiple of 64 ms on the way.
pub struct Alarm(Readiness);

impl Alarm {
    /// Must be called inside a tokio runtime.
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        Readiness::of(timerfd_create(TimerfdClockId::Monotonic, flags)?).map(Self)
    }

    /// Waits that long, or less if an earlier wait was abandoned and has run out.
    pub async fn after(&self, delay: Duration) -> io::Result<()> {
        let it_value = Timespec::try_from(delay).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(self.0.0.get_ref(), TimerfdTimerFlags::empty(), &once)?;
        Readiness::woken(Some(&self.0)).await;
        Ok(())
    }
}
