//! Builds tracer-ebpf into the object that the tracer embeds.
//!
//! The bytes depend on the source, the compiler and the linker, and on no path.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install;
use crate::shell::{Run, cache, cargo, command, lock, root, say, target};

const OBJECT: &str = "tracer/src/source/live/bpf/programs.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
/// The major version of the LLVM inside that rustc, whose bitcode the linker must read.
const LLVM: &str = "22";

pub fn build(check: bool) -> Result<()> {
    let toolchain = Toolchain::install()?;
    toolchain.cargo("build")?.run()?;

    let linked = target().join("ebpf").join(TARGET).join("release/ptrace-live-ebpf");
    let built = strip(&linked)?;
    for (folder, _) in toolchain.renamed_folders()? {
        let inside = format!("{}/", folder.display());
        let leaks = built.split(|&byte| byte == 0).any(|text| text.starts_with(inside.as_bytes()));
        ensure!(!leaks, "the eBPF object names {inside}, so no other machine can reproduce it");
    }

    let object = root().join(OBJECT);
    if fs::read(&object).is_ok_and(|committed| committed == built) {
        say(format_args!("{OBJECT} matches its source"));
        return Ok(());
    }
    ensure!(!check, "{OBJECT} differs from its source: run `cargo xtask ebpf` and commit it");
    fs::write(&object, &built).with_context(|| format!("cannot write {OBJECT}"))?;
    say(format_args!("wrote {OBJECT} ({} bytes)", built.len()));
    Ok(())
}

/// Drops DWARF, and keeps .BTF and .BTF.ext. Mangled names hold a hash that depends on where
/// rust-src is and on the host's architecture, so each becomes a number.
fn strip(linked: &Path) -> Result<Vec<u8>> {
    let tool = |name| command(llvm().join("bin").join(name));
    let symbols = tool("llvm-nm").args(["--no-sort", "--just-symbol-name"]).arg(linked).read()?;
    let mangled = symbols.lines().filter(|name| name.starts_with("_R") || name.starts_with("_ZN"));
    let stripped = linked.with_extension("o");
    tool("llvm-objcopy")
        .arg("--strip-debug")
        .args(mangled.enumerate().map(|(n, name)| format!("--redefine-sym={name}=local{n}")))
        .args([linked, &stripped])
        .run()?;
    Ok(fs::read(stripped)?)
}

pub fn clippy() -> Result<()> {
    Toolchain::install()?.cargo("clippy")?.args(["--", "-D", "warnings"]).run()
}

struct Toolchain {
    /// Whether the usual compiler is another version, so that rustup must choose ours.
    from_rustup: bool,
    /// The source of `core`.
    library: PathBuf,
    linker: PathBuf,
}

impl Toolchain {
    fn install() -> Result<Self> {
        let _lock = lock("eBPF tools")?;
        install::packages(&[&format!("llvm-{LLVM}"), &format!("llvm-{LLVM}-dev")])?;
        let usual = command("rustc").arg("--version").read()?;
        let from_rustup = !usual.starts_with(&format!("rustc {RUST} "));
        let mut rustc = command("rustc");
        if from_rustup {
            say(format_args!("the eBPF object is built with Rust {RUST}: asking rustup for it"));
            command("rustup")
                .args(["toolchain", "install", RUST, "--profile=minimal"])
                .arg("--component=rust-src,clippy")
                .run()?;
            rustc.env("RUSTUP_TOOLCHAIN", RUST);
        }
        let sysroot = rustc.arg("--print=sysroot").read()?;
        Ok(Self { from_rustup, library: library(Path::new(&sysroot))?, linker: linker()? })
    }

    /// Each folder that holds source, and its name in the object. The last match wins.
    fn renamed_folders(&self) -> Result<Vec<(PathBuf, &'static str)>> {
        // The linker runs in tracer-ebpf. It still finds our files by this name, and so puts their
        // lines in BTF for the verifier's log.
        let mut folders = vec![(root().canonicalize()?, "..")];
        // A registry's folder is named for its address, which differs behind a mirror.
        let tree = command("cargo")
            .args(["metadata", "--locked", "--format-version=1"])
            .current_dir(root().join("tracer-ebpf"))
            .read()?;
        let manifest = tree
            .split('"')
            .find(|text| text.contains("/aya-ebpf-") && text.ends_with("/Cargo.toml"));
        let crates = manifest.and_then(|manifest| Path::new(manifest).ancestors().nth(2));
        folders.push((crates.context("cargo did not say where aya-ebpf is")?.into(), "/crates"));
        folders.push((self.library.clone(), "/rust-library"));
        Ok(folders)
    }

    fn cargo(&self, subcommand: &str) -> Result<Command> {
        let mut flags = vec![
            "-Ctarget-cpu=v3".to_owned(),
            "-Cdebuginfo=2".to_owned(),
            "-Clink-arg=--btf".to_owned(),
            // aya-ebpf wants one. Register offsets come from user space, so it serves arm64 too.
            "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        ];
        for (folder, name) in self.renamed_folders()? {
            flags.push(format!("--remap-path-prefix={}={name}", folder.display()));
        }
        let mut cargo = cargo(subcommand);
        cargo
            .args(["--release", "--locked", "--target", TARGET, "-Zbuild-std=core"])
            .current_dir(root().join("tracer-ebpf"))
            .env("RUSTC_BOOTSTRAP", "1")
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_TARGET_DIR", target().join("ebpf"))
            .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", &self.linker)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        if self.from_rustup {
            cargo.env("RUSTUP_TOOLCHAIN", RUST);
        }
        Ok(cargo)
    }
}

fn llvm() -> PathBuf {
    env::var_os("LLVM_PREFIX").map_or(format!("/usr/lib/llvm-{LLVM}").into(), PathBuf::from)
}

/// The source of the usual compiler's standard library.
pub fn usual_library() -> Result<PathBuf> {
    library(Path::new(&command("rustc").arg("--print=sysroot").read()?))
}

fn library(sysroot: &Path) -> Result<PathBuf> {
    const PLACE: &str = "lib/rustlib/src/rust/library";
    let mut library = sysroot.join(PLACE);
    if !library.exists() {
        let package = [&format!("rust-src={RUST}"), "--no-deps"];
        if let Some(folder) = install::from_conda_forge(&format!("rust-src-{RUST}"), &package)? {
            library = folder.join(PLACE);
        } else {
            say("installing rust-src with rustup");
            command("rustup").args(["component", "add", "rust-src"]).run()?;
        }
    }
    library.canonicalize().context("cannot find the source of `core`")
}

fn linker() -> Result<PathBuf> {
    let prefix = cache()?.join(format!("bpf-linker-{LINKER}"));
    let linker = prefix.join("bin/bpf-linker");
    if !linker.exists() {
        say(format_args!("installing bpf-linker {LINKER} in {}", prefix.display()));
        cargo(&format!("install bpf-linker@{LINKER} --locked --debug --no-default-features"))
            .arg(format!("--features=llvm-{LLVM}"))
            .arg("--root")
            .arg(&prefix)
            .env("LLVM_PREFIX", llvm())
            .run()?;
    }
    Ok(linker)
}
