//! perf's event syntax: from what follows `-e` to events that can be opened.

mod spec;

pub use spec::{EventSpec, Probe, ProbeSite};
