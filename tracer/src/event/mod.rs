//! perf's event syntax: from what follows `-e` to events that can be opened.

mod breakpoint;
mod catalog;
mod explain;
pub mod fetch;
pub mod generic;
pub mod listing;
mod modifiers;
mod open;
pub mod pmu;
pub mod privilege;
mod probe;
mod resolve;
mod running;
mod spec;
mod syntax;
mod terms;
mod tracefs;

pub use catalog::Catalog;
pub use explain::{explain_open_error, is_unsupported, open_error, refusal_cause};
pub use generic::attr_name;
pub use open::DEFAULT_FREQUENCY;
pub use probe::{Probe, ProbePoint, ProbeSite};
pub use spec::{EventSpec, Tool};
pub use syntax::{is_probe, split_items, split_list};
pub use tracefs::Tracefs;
