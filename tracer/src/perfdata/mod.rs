//! perf.data, read and written.
