//! Spans: an enter joined with its exit.
