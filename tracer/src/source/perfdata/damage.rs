//! What can be wrong with a recording.

use std::fmt;

/// Something wrong with a recording. A reader gives it after all that it could read.
#[derive(Clone, Debug)]
pub struct Damage {
    pub file: String,
    pub offset: u64,
    pub fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its writer never closed it.
    Unfinished,
    /// It is shorter than it says.
    CutOff,
    Invalid(String),
}

impl Fault {
    /// `why` may quote the file, so it is escaped and kept short.
    pub(super) fn invalid(why: impl fmt::Display) -> Self {
        let shown =
            |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
        Self::Invalid(format!("{why:#}").chars().take(300).map(shown).collect())
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, offset, fault } = self;
        match fault {
            Fault::Unfinished => write!(
                formatter,
                "{file} is unfinished: it was cut off at offset {offset}, or is still being \
                 written; `ptrace-live filter` makes a whole file of what it holds"
            ),
            Fault::CutOff => write!(formatter, "{file} is cut off at offset {offset}"),
            Fault::Invalid(why) => write!(formatter, "{file} is damaged at offset {offset}: {why}"),
        }
    }
}

impl std::error::Error for Damage {}
