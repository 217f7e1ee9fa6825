//! An eBPF-assisted live tracer for Linux whose samples are perf's own.
//!
//! A [`Selection`] says what is wanted. A [`Trace`] of the running machine or a [`Recording`] makes a
//! [`Session`] of it, whose [`Record`]s you go through or write to an [`Output`]. A [`Summary`]
//! groups them instead, and [`Stat`] counts.
//!
//! ```
//! use ptrace_live::{Record, Recording, Selection, SymbolOptions};
//!
//! # let path = "../tests/fixtures/written/spans.data";
//! let failures = Selection::new().events("syscalls:openat").filter("ret < 0");
//! let recording = Recording::new(path).select(failures).symbols(SymbolOptions::default());
//! let mut session = recording.open()?;
//! while let Some(record) = session.next_record()? {
//!     if let Record::Sample(mut call) = record {
//!         println!("{:?} failed with {:?}", call.decoded("filename"), call.decoded("ret"));
//!         for frame in call.callchain() {
//!             println!("    {:#x} {:?}", frame.ip, frame.symbol);
//!         }
//!     }
//! }
//! assert_eq!(session.totals().samples(), 1);
//! # Ok::<(), ptrace_live::Error>(())
//! ```
//!
//! Failures are [`Error`]s, and what the results lack comes as [`Warning`]s. Nothing here prints,
//! exits or installs a signal handler, but for `run`, which is the command itself and needs the
//! default feature `cli`. Traces and counters may raise the soft limit on open files to the hard one.

#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the command uses the rest"))]

#[cfg(not(all(target_os = "linux", target_endian = "little", target_pointer_width = "64")))]
compile_error!("ptrace-live runs on 64-bit little-endian Linux");

mod binary;
#[cfg(feature = "cli")]
mod cli;
mod count;
mod error;
mod event;
#[doc(hidden)]
pub mod internal;
mod model;
mod query;
mod resolve;
mod session;
mod sink;
mod source;
mod stream;
mod sys;
mod text;
mod tracee;
mod warning;

#[cfg(feature = "cli")]
pub use cli::run;
pub use model::record::{CallGraph, Engine, LossReason};
pub use model::tracepoint::{List, Value};
pub use resolve::symbols::SymbolOptions;
pub use session::{
    Count, Counters, Error, ErrorKind, Format, Frame, Group, Groups, Output, Record, Recording,
    Result, Sample, Selection, Session, Sink, Stat, Summary, Trace,
};
pub use sink::summary::KeyValue;
pub use source::live::Stopper;
pub use stream::Totals;
pub use warning::Warning;
