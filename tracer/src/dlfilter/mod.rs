//! Filters that are built against the dlfilter C interface of perf.
