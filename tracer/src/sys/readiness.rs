//! Waiting for a descriptor in tokio. Unsafe because tokio must trust that it stays open.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub struct Readiness(AsyncFd<OwnedFd>);

impl Readiness {
    /// Watches a duplicate of `fd`. Must be called inside a tokio runtime.
    pub fn new(fd: impl AsFd) -> io::Result<Self> {
        let owned = fd.as_fd().try_clone_to_owned()?;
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
