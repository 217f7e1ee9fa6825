//! Counting events, as `perf stat` does.
