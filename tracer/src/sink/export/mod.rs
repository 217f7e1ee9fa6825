//! Sinks for the formats of other tools: Perfetto, folded stacks and Parquet. Each merges any number
//! of streams.

mod folded;
mod parquet;
mod perfetto;
#[cfg(test)]
mod tests;

pub use folded::{Folded, Weight};
pub use perfetto::Perfetto;

pub use self::parquet::Parquet;
