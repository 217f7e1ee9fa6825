//! A span is a sample of a made-up event, so nothing downstream treats it apart. It has its exit's
//! time and CPU, and its enter's address, call chain and registers.

mod layout;
mod names;
mod pair;

pub use layout::{DURATION, Layout, Move, duration_field, is_span, is_unfinished};
pub(crate) use layout::{print_plainly, split_print_format};
pub(crate) use names::{Kind, Rule};
pub use names::{Names, Side, partner};
pub use pair::{PAIR_SYSTEM, PairFields};
