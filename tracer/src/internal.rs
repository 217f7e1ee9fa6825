//! What this project's Python bindings, fuzzers and tests need beyond the public API. It changes
//! without notice.

macro_rules! layers {
    ($($layer:ident)*) => { $(pub mod $layer { pub use crate::$layer::*; })* };
}

layers!(binary count error event model query resolve session sink source stream sys text tracee warning);

#[cfg(feature = "cli")]
pub use crate::cli::{python, to_stderr};
#[cfg(feature = "cli")]
pub use crate::note;
