//! Samples made from instruction traces.
