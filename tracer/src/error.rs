//! Errors are [`anyhow`] chains whose text names the cause and the remedy. Bad usage is marked, as
//! it has its own exit status.

use std::{fmt, io};

/// The user asked for something that makes no sense, whatever the machine.
#[derive(Debug)]
pub struct Usage(pub String);

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// A [`Usage`] error.
pub fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

/// The errno of the failed call behind an error, if there is one.
pub fn errno(error: &anyhow::Error) -> Option<i32> {
    error.chain().find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}
