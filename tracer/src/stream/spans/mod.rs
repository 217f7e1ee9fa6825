//! `--spans`: an enter joined with its exit.

mod gaps;
mod join;
mod open;
mod pairs;
mod refused;

pub use join::{annotate, join};

#[cfg(test)]
mod tests;
