//! Debian's kernels, unpacked into the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::install;
use crate::shell::{Run, command};

const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

/// What the guest needs to mount the host's root, where the kernel does not have it built in.
const MODULES: &[&str] =
    &["9p", "9pnet", "9pnet_virtio", "fscache", "netfs", "virtio", "virtio_pci*", "virtio_ring"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    /// The newest of Debian 13's backports: 7.2 or later, where eBPF programs can be preempted
    #[value(name = "7")]
    V7,
}

impl Series {
    pub const ALL: [Self; 3] = [Self::V6_1, Self::V6_12, Self::V7];

    pub fn name(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V7 => "7",
        }
    }

    /// What it adds to the kernel's command line.
    pub fn options(self) -> &'static str {
        if self == Self::V7 { "preempt=full" } else { "" }
    }

    /// A folder with `vmlinuz` and `modules/`, downloaded the first time. It is the generic
    /// flavour: the smaller cloud one has no 9p.
    pub fn fetch(self) -> Result<PathBuf> {
        let folder = format!("linux-{}", self.name());
        let series = if self == Self::V6_12 { "6.12-" } else { "" };
        let metapackage = format!("linux-image-{series}{ARCHITECTURE}");
        let checked = |package: String| {
            ensure!(
                package.starts_with(&format!("linux-image-{}.", self.name())),
                "apt offers {package}, not Linux {}",
                self.name()
            );
            Ok(package)
        };
        if self != Self::V7 {
            let choose = || checked(install::resolve(&metapackage)?);
            return install::unpacked(&folder, choose, keep_kernel);
        }
        let choose = |suite: &install::Suite<'_>| {
            let image = checked(suite.resolve(&metapackage)?)?;
            Ok(["binary", "modules"].map(|part| image.replace("image", part)).into())
        };
        install::unpacked_from("trixie-backports", &folder, choose, keep_kernel)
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
