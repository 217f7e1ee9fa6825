//! `--where`: ftrace's filter syntax, compiled for one event.

mod program;

pub use program::{Comparison, Next, Number, Program, Step, Test, Text};
