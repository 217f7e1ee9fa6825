//! Spans that user space joins: an enter with its exit, and then the two events of each pair.

mod gaps;
mod join;
mod open;
mod pairs;
mod refused;
mod run_queue;
mod unfinished;
mod until;
mod write;

pub use join::{annotate, join};

#[cfg(test)]
mod tests;
