//! An eBPF-assisted live tracer for Linux whose samples are perf's own.
//!
//! [`run`] is the whole public interface. The hidden modules are shared with this project's Python
//! bindings and fuzzers, and change without notice.

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("ptrace-live runs on 64-bit little-endian Linux");

mod cli;
#[doc(hidden)]
pub mod counters;
#[doc(hidden)]
pub mod dlfilter;
#[doc(hidden)]
pub mod error;
#[doc(hidden)]
pub mod event;
#[doc(hidden)]
pub mod export;
#[doc(hidden)]
pub mod glob;
#[doc(hidden)]
pub mod itrace;
mod list;
#[doc(hidden)]
pub mod live;
#[doc(hidden)]
pub mod machine;
#[doc(hidden)]
pub mod metrics;
#[doc(hidden)]
pub mod output;
#[doc(hidden)]
pub mod perfdata;
#[doc(hidden)]
pub mod pmu;
#[doc(hidden)]
pub mod record;
#[doc(hidden)]
pub mod select;
#[doc(hidden)]
pub mod spans;
#[doc(hidden)]
pub mod stream;
#[doc(hidden)]
pub mod symbols;
#[doc(hidden)]
pub mod sys;
#[doc(hidden)]
pub mod tracepoint;
#[doc(hidden)]
pub mod units;

#[doc(hidden)]
pub use cli::python;
pub use cli::run;
