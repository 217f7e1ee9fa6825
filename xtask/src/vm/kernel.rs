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

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Series {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
}

impl Series {
    pub const ALL: [Self; 2] = [Self::V6_1, Self::V6_12];

    pub fn name(self) -> &'static str {
        match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
        }
    }

    /// Debian 12's generic flavour: the smaller cloud one has no 9p.
    fn metapackage(self) -> String {
        match self {
            Self::V6_1 => format!("linux-image-{ARCHITECTURE}"),
            Self::V6_12 => format!("linux-image-6.12-{ARCHITECTURE}"),
        }
    }

    /// A folder with `vmlinuz` and `modules/`, downloaded the first time.
    pub fn fetch(self) -> Result<PathBuf> {
        let choose = || {
            let package = install::resolve(&self.metapackage())?;
            ensure!(
                package.starts_with(&format!("linux-image-{}.", self.name())),
                "apt offers {package}, not Linux {}: the guests need Debian 12's packages",
                self.name()
            );
            Ok(package)
        };
        install::unpacked(&format!("linux-{}", self.name()), choose, keep_kernel)
    }
}

fn keep_kernel(tree: &Path, folder: &Path) -> Result<()> {
    let find = |pattern: &str| command("find").arg(tree).args(["-name", pattern]).read();
    fs::rename(find("vmlinuz-*")?, folder.join("vmlinuz")).context("the package has no kernel")?;
    let modules = folder.join("modules");
    fs::create_dir(&modules)?;
    for name in MODULES {
        for module in find(&format!("{name}.ko*"))?.lines() {
            command("mv").arg(module).arg(&modules).run()?;
        }
    }
    Ok(())
}
