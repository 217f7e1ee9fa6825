//! The `perf` Python module: bindings only.
