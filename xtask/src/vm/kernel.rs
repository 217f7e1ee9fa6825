//! Debian's kernels, unpacked into the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::cross::Arch;
use crate::install;
use crate::shell::{Run, command};

/// What the guest needs to mount the host's root, where the kernel does not have it built in.
const MODULES: &[&str] =
    &["9p", "9pnet", "9pnet_virtio", "fscache", "netfs", "virtio", "virtio_pci*", "virtio_ring"];

/// Those with the most tests come first.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Series {
    /// The newest of Debian 13's backports: 7.2 or later, where eBPF programs can be preempted
    #[value(name = "7")]
    V7,
    #[value(name = "6.1")]
    V6_1,
    /// Debian 13's 6.12
    Arm64,
    #[value(name = "5.10")]
    V5_10,
    /// The same as 7, with PREEMPT_RT
    Rt,
    #[value(name = "6.12")]
    V6_12,
}

impl Series {
    pub fn name(self) -> &'static str {
        match self {
            Self::V5_10 => "5.10",
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7 => "7",
            Self::Rt => "rt",
            Self::Arm64 => "arm64",
        }
    }

    pub fn arch(self) -> Arch {
        if self == Self::Arm64 { Arch::Arm64 } else { Arch::HOST }
    }

    /// What it adds to the kernel's command line.
    pub fn options(self) -> &'static str {
        if self == Self::V7 { "preempt=full" } else { "" }
    }

    /// The markers of the tests that it runs, unless all are asked for.
    pub fn markers(self) -> &'static str {
        match self {
            Self::V7 => "guest or versioned or brief or preemption",
            Self::V6_1 => "versioned",
            Self::Rt => "preemption",
            Self::V5_10 | Self::V6_12 | Self::Arm64 => "brief",
        }
    }

    /// A folder with `vmlinuz` and `modules/`, downloaded the first time. It is the generic
    /// flavour: the smaller cloud one has no 9p.
    pub fn fetch(self) -> Result<PathBuf> {
        let (suite, flavour, version) = match self {
            Self::V5_10 => (Some("bullseye"), "", "5.10"),
            Self::V6_1 => (None, "", "6.1"),
            Self::V6_12 => (None, "6.12-", "6.12"),
            Self::V7 => (Some("trixie-backports"), "", "7"),
            Self::Rt => (Some("trixie-backports"), "rt-", "7"),
            Self::Arm64 => (Some("trixie"), "", "6.12"),
        };
        let folder = format!("linux-{}", self.name());
        let metapackage = format!("linux-image-{flavour}{}", self.arch().in_debian());
        let checked = |package: String| {
            let is_it = package.starts_with(&format!("linux-image-{version}."));
            ensure!(is_it, "apt offers {package}, not Linux {version}");
            Ok(package)
        };
        let Some(suite) = suite else {
            let choose = || checked(install::resolve(&metapackage)?);
            return install::unpacked(&folder, choose, keep_kernel);
        };
        let choose = |suite: &install::Suite<'_>| {
            let image = checked(suite.resolve(&metapackage)?)?;
            let parts: &[&str] = if version == "7" { &["binary", "modules"] } else { &["image"] };
            Ok(parts.iter().map(|part| image.replace("image", part)).collect())
        };
        install::unpacked_from((suite, self.arch()), &folder, choose, keep_kernel)
    }
}

fn keep_kernel(tree: &Path, folder: &Path) -> Result<()> {
    let find =
        |pattern: &str| command("find").arg(tree).args(["-type", "f", "-name", pattern]).read();
    fs::rename(find("vmlinuz*")?, folder.join("vmlinuz")).context("the package has no kernel")?;
    let modules = folder.join("modules");
    fs::create_dir(&modules)?;
    for name in MODULES {
        for module in find(&format!("{name}.ko*"))?.lines() {
            command("mv").arg(module).arg(&modules).run()?;
        }
    }
    Ok(())
}
