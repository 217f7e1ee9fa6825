//! Sinks for the formats of other tools: Perfetto and Parquet. Each merges any number
//! of streams.

mod parquet;
mod perfetto;
#[cfg(test)]
mod tests;

pub use perfetto::Perfetto;

pub use self::parquet::Parquet;
