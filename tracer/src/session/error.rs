//! The one error of the public API.

use std::fmt;

use crate::error::{Usage, errno};
use crate::source::perfdata::Damage;

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something failed. `{:#}` shows it with its causes, which name the remedy if there is one.
///
/// ```
/// use ptrace_live::{ErrorKind, Recording};
///
/// let error = Recording::new("no-such.data").open().unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::System);
/// assert_eq!(error.errno(), Some(libc::ENOENT));
/// ```
pub struct Error(pub(crate) anyhow::Error);

/// What a caller can do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// What was asked for makes no sense. The command exits with 2 for this.
    Usage,
    /// A recording is damaged or cut off. Every record that could be read came before the error.
    Damaged,
    /// A system call failed, and [`Error::errno`] says how.
    System,
    /// Any other. An error that has this kind may get one of its own in a later release.
    Other,
}

impl Error {
    /// What kind of failure it is.
    pub fn kind(&self) -> ErrorKind {
        match self.errno() {
            _ if self.0.is::<Usage>() => ErrorKind::Usage,
            _ if self.0.is::<Damage>() => ErrorKind::Damaged,
            Some(_) => ErrorKind::System,
            None => ErrorKind::Other,
        }
    }

    /// The `errno` of the failed system call behind it, if there is one.
    pub fn errno(&self) -> Option<i32> {
        errno(&self.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}: {:#}", self.kind(), self.0)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}
