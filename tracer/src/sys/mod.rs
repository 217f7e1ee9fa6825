//! Thin, safe fronts over the kernel's interfaces. All `unsafe` of live capture is here.

pub mod cpus;
pub mod perf_event;
pub mod ring;
pub mod shared;
pub mod users;
