//! Thin, safe fronts over the kernel's interfaces. All `unsafe` of live capture is here.

pub mod bpf;
pub mod btf;
pub mod child;
pub mod cpus;
pub mod draft;
pub mod kernel;
pub mod limits;
pub mod perf_event;
pub mod procs;
pub mod readiness;
pub mod ring;
pub mod shared;
pub mod signals;
pub mod users;
