//! Where records come from.

pub mod dlfilter;
pub mod itrace;
pub mod live;
pub mod perfdata;
