//! Instruction traces: Intel PT data, decoded into samples and paired into calls.
//!
//! `pieces` cuts a buffer's data into what `libipt` takes, `flow` turns that into branches, and
//! `source` merges those of all buffers with the recording's other records.

mod calls;
mod code;
mod flow;
mod libipt;
mod options;
mod pieces;
mod resume;
mod setup;
mod source;
mod synthesis;

pub use options::ItraceOptions;
pub use source::wrap;
