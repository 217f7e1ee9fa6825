//! An eBPF-assisted live tracer for Linux whose samples are perf's own.
//!
//! [`run`] is the whole public interface. The hidden module is shared with this project's Python
//! bindings and fuzzers, and changes without notice.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("ptrace-live runs on 64-bit little-endian Linux");

#[doc(hidden)]
pub mod binary;
mod cli;
#[doc(hidden)]
pub mod count;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod event;
#[doc(hidden)]
pub mod internal;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod query;
#[doc(hidden)]
pub mod resolve;
#[doc(hidden)]
pub mod session;
#[doc(hidden)]
pub mod sink;
#[doc(hidden)]
pub mod source;
#[doc(hidden)]
pub mod stream;
#[doc(hidden)]
pub mod sys;
#[doc(hidden)]
pub mod text;
#[doc(hidden)]
pub mod tracee;
mod warning;

pub use cli::run;
pub use warning::Warning;
