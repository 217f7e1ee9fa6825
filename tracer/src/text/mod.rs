//! Text as users type it.

pub mod glob;
pub mod list;
pub mod nearest;
pub mod units;
