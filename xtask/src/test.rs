//! Every check and every test, in stages.

use std::env;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::python::Venv;
use crate::shell::{Run, build_tracer, cargo, command, fresh_folder, root, say, target};
use crate::{ebpf, install, vm};

/// What the end-to-end tests run or compile against.
pub const PACKAGES: &[&str] = &[
    "binutils",
    "binutils-aarch64-linux-gnu",
    "g++",
    "golang-go",
    "libc6-dev",
    #[cfg(target_arch = "x86_64")]
    "libipt-dev",
    "linux-perf",
    "strace",
    "util-linux",
    "xz-utils",
];

/// Python source that is not a test. Each folder is checked by itself, as names may repeat.
const TYPED: &[&str] = &["tests/support", "scripts", "tracer-py/python/perf", "xtask/python"];

/// Lets a build outside the workspace reuse the dependencies that were built inside it.
const WORKSPACE_PROFILE: (&str, &str) = ("CARGO_PROFILE_DEV_DEBUG", "false");

#[derive(clap::Args)]
pub struct TestOptions {
    /// The stages to run [default: all]
    stages: Vec<Stage>,
    /// Stages to leave out
    #[arg(long, value_delimiter = ',')]
    skip: Vec<Stage>,
    /// Arguments for pytest, on the host and in the guests
    #[arg(last = true)]
    pytest: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Stage {
    /// rustfmt
    Format,
    /// clippy, with warnings denied
    Clippy,
    Ruff,
    Mypy,
    /// The committed eBPF object matches its source
    Ebpf,
    /// cargo test
    Unit,
    /// The end-to-end tests, on this machine's kernel
    Pytest,
    /// The packaged crate installs by itself, with stable Rust, and traces with eBPF
    Package,
    /// The live tests, in the guests
    Vm,
}

/// Goes on past a stage that fails, so that one run shows every fault.
pub fn run(options: &TestOptions) -> Result<()> {
    let mut report = Vec::new();
    let mut failed = false;
    for &stage in Stage::value_variants() {
        let chosen = options.stages.is_empty() || options.stages.contains(&stage);
        if !chosen || options.skip.contains(&stage) {
            continue;
        }
        let name = format!("{stage:?}").to_lowercase();
        say(format_args!("==== {name} ===="));
        let start = Instant::now();
        let result = stage.run(&options.pytest);
        failed |= result.is_err();
        let verdict = result.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        report.push(format!("{name:<8}{:>5} s  {verdict}", start.elapsed().as_secs()));
    }
    report.iter().for_each(say);
    ensure!(!failed, "a stage failed; `cargo xtask test STAGE` runs one alone");
    Ok(())
}

impl Stage {
    fn run(self, pytest: &[String]) -> Result<()> {
        match self {
            Self::Format => [".", "tracer-ebpf", "fuzz"].iter().try_for_each(|folder| {
                cargo("fmt --all --check").current_dir(root().join(folder)).run()
            }),
            Self::Clippy => {
                cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
                cargo("clippy --locked --manifest-path fuzz/Cargo.toml -- -D warnings")
                    .env("CARGO_TARGET_DIR", target())
                    .envs([WORKSPACE_PROFILE])
                    .run()?;
                ebpf::clippy()
            }
            Self::Ruff => {
                let venv = Venv::open()?;
                venv.tool("ruff").arg("check").run()?;
                venv.tool("ruff").args(["format", "--check"]).run()
            }
            Self::Mypy => {
                let venv = Venv::open()?;
                TYPED.iter().try_for_each(|folder| venv.tool("mypy").arg(folder).run())
            }
            Self::Ebpf => ebpf::build(true),
            Self::Unit => cargo("test --locked").run(),
            Self::Pytest => {
                install::packages(PACKAGES)?;
                let binary = build_tracer(false)?;
                let venv = Venv::open()?;
                venv.install_module(false)?;
                venv.pytest(&binary)
                    .env("PTRACE_LIVE_PMU_EVENTS_SOURCE", pmu_events()?)
                    .envs(newer_perf()?.map(|perf| ("PTRACE_LIVE_NEWER_PERF", perf)))
                    .args(["--durations=10", "--second-try"])
                    .args(pytest)
                    .privileged()
                    .run()
            }
            Self::Package => {
                let test = "tests/live/test_selection.py::test_a_command_is_traced_from_its_exec";
                Venv::open()?.pytest(&install_package()?).arg(test).privileged().run()
            }
            Self::Vm => vm::test(&[], false, pytest),
        }
    }
}

/// Installs the packaged crate as its users would, and gives the path of the binary.
fn install_package() -> Result<PathBuf> {
    let (folder, name) =
        (target().join("package"), concat!("ptrace-live-", env!("CARGO_PKG_VERSION")));
    fresh_folder(&folder)?;
    cargo("package --locked --allow-dirty --no-verify --package ptrace-live").run()?;
    command("tar").args(["-xf", &format!("{name}.crate")]).current_dir(&folder).run()?;
    cargo("install --locked --debug --root . --path")
        .args([name, "--target-dir"])
        .arg(target())
        .current_dir(&folder)
        .env_remove("RUSTC_BOOTSTRAP")
        .envs([WORKSPACE_PROFILE])
        .run()?;
    Ok(folder.join("bin/ptrace-live"))
}

/// perf's tables of vendor events and metrics, from Debian's kernel source.
fn pmu_events() -> Result<PathBuf> {
    const SOURCE: &str = "linux-source-6.12";
    install::unpacked(
        "pmu-events",
        || Ok(SOURCE.into()),
        |tree, folder| {
            command("tar")
                .args(["--extract", "--strip-components=5", "--file"])
                .arg(tree.join(format!("usr/src/{SOURCE}.tar.xz")))
                .args(["--wildcards", "*/tools/perf/pmu-events/arch"])
                .current_dir(folder)
                .run()
        },
    )
}

/// The second opinion on those files of the corpus that Debian's perf cannot read.
fn newer_perf() -> Result<Option<PathBuf>> {
    if env::var_os("PTRACE_LIVE_CORPUS").is_none() {
        return Ok(None);
    }
    let folder = install::from_conda_forge("newer-perf", &["linux-perf>=6.3"])?;
    Ok(folder.map(|folder| folder.join("bin/perf")))
}
