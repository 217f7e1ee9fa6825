//! `--time`, in the syntax of perf.
