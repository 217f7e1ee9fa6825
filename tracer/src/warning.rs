//! What does not stop a run is handed up as a value. Only the command line prints it.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

/// Something that the results lack, or that may make them mislead. Its text names the remedy.
#[derive(Clone, Debug)]
pub struct Warning {
    pub(crate) level: Level,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    Warn,
    /// What was asked for: the files of a flight recorder, or the eBPF log.
    Info,
    /// How far reading has come. Each replaces the last, and an empty one ends them.
    Progress,
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

/// Where a run's warnings go, from any thread: to a handler, or else into a list that clones share.
#[derive(Clone, Default)]
pub struct Warnings {
    handler: Option<Arc<dyn Fn(Warning) + Send + Sync>>,
    kept: Arc<Mutex<Vec<Warning>>>,
}

impl Warnings {
    pub fn to(handler: impl Fn(Warning) + Send + Sync + 'static) -> Self {
        Self { handler: Some(Arc::new(handler)), ..Self::default() }
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.send(Level::Warn, message.into());
    }

    pub(crate) fn info(&self, message: impl Into<String>) {
        self.send(Level::Info, message.into());
    }

    pub(crate) fn send(&self, level: Level, message: String) {
        let warning = Warning { level, message };
        match &self.handler {
            Some(handler) => handler(warning),
            None => self.kept.lock().unwrap_or_else(PoisonError::into_inner).push(warning),
        }
    }

    pub fn take(&self) -> Vec<Warning> {
        std::mem::take(&mut self.kept.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl fmt::Debug for Warnings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Warnings").finish_non_exhaustive()
    }
}
