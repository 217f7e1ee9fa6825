//! Metrics, in the expression language of perf.
