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

/// For `what`, which loads a shared library.
pub fn ensure_dynamic(what: &str) -> anyhow::Result<()> {
    anyhow::ensure!(
        !cfg!(target_feature = "crt-static"),
        "{what} needs a shared library, and this static build cannot load one; use the command \
         that the wheel or `cargo install` gives"
    );
    Ok(())
}
