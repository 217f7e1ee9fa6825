//! Sinks for other tools: Perfetto, folded stacks and Parquet.
