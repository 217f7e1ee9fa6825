//! Groups samples, and takes in what the kernel has added up.

mod grouper;
mod key;
mod report;
mod stacks;
mod table;

pub use grouper::Grouper;
pub use key::KeyValue;
pub use report::{Column, Key, Report, Row, Summed};
pub use table::Table;
