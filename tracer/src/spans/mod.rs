//! `--spans`: an enter joined with its exit.
//!
//! A span is a sample of a made-up event, so nothing downstream treats it apart. It has its exit's
//! time and CPU, and its enter's address, call chain and registers.

mod gaps;
mod join;
mod layout;
mod names;
mod open;
mod pairs;
mod refused;

pub use join::{annotate, join};
pub use layout::{DURATION, Layout, Move, duration_field, is_span};
pub use names::{Names, partner};

#[cfg(test)]
mod tests;
