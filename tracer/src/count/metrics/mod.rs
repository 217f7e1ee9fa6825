//! Metrics: formulas over counts, in perf's language.

mod definition;
mod expression;
mod formula;
mod literals;
mod plan;

pub use definition::{Definition, Metrics};
pub use formula::{Formula, Input};
pub use literals::Setting;
pub use plan::{Metric, plan};
