//! Static builds, for either architecture. zig brings musl, and compiles and links for it.

use std::path::PathBuf;

use anyhow::Result;

use crate::ebpf;
use crate::python::Venv;
use crate::shell::{Run, target};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64", alias = "amd64")]
    X86_64,
    #[value(name = "aarch64", alias = "arm64")]
    Arm64,
}

impl Arch {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::X86_64 };

    /// As `uname -m` has it.
    pub fn name(self) -> &'static str {
        if self == Self::Arm64 { "aarch64" } else { "x86_64" }
    }

    pub fn in_debian(self) -> &'static str {
        if self == Self::Arm64 { "arm64" } else { "amd64" }
    }
}

/// Builds ptrace-live and gives its path. The standard library is built too, so rustup needs no target.
pub fn build_static(arch: Arch, release: bool) -> Result<PathBuf> {
    let (triple, folder) = (format!("{}-unknown-linux-musl", arch.name()), target().join("cross"));
    Venv::open()?
        .tool("cargo-zigbuild")
        .args("rustc --locked -Zbuild-std=std,panic_unwind --package ptrace-live".split(' '))
        .args(["--bin", "ptrace-live", "--target", &triple])
        .args(release.then_some("--release"))
        .args(["--", "-Clink-self-contained=no", "-Cstrip=debuginfo"])
        .env("RUSTC_BOOTSTRAP", "1")
        // The allocator is not to ask for huge pages, which would multiply our resident size.
        .env("MIMALLOC_DEFINES", "MI_NO_THP=1,MI_DEFAULT_ALLOW_THP=1")
        .env("CARGO_TARGET_DIR", &folder)
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", ebpf::usual_library()?)
        .run()?;
    Ok(folder.join(triple).join(if release { "release" } else { "debug" }).join("ptrace-live"))
}
