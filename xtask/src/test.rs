//! Every check and every test, in stages.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Instant;
use std::{env, io, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::python::Venv;
use crate::shell::{Run, build_tracer, cargo, command, fresh_folder, root, say, target};
use crate::{ebpf, fuzz, install, vm};

/// What the end-to-end tests run or compile against.
const PACKAGES: &[&str] = &[
    "binutils",
    "binutils-aarch64-linux-gnu",
    "chromium",
    "clang",
    "g++",
    "g++-aarch64-linux-gnu",
    "gcc-aarch64-linux-gnu",
    "golang-go",
    "libc6-dev",
    #[cfg(target_arch = "x86_64")]
    "libipt-dev",
    "libc6-dev-arm64-cross",
    "linux-perf",
    "lld",
    "mold",
    "nodejs",
    "openjdk-17-jdk-headless",
    "strace",
    "systemtap-sdt-dev",
    "util-linux",
    "xz-utils",
    "zstd",
];

/// Python source that is not a test. Each folder is checked by itself, as names may repeat.
const TYPED: &[&str] = &["tests/support", "scripts", "tracer-py/python/perf", "xtask/python"];

/// Tests that read recordings and trace nothing with eBPF, so that they can run beside the others.
const READERS: &[&str] = &[
    "tests/counting/test_counters_vendor.py",
    "tests/python/test_call_return.py",
    "tests/python/test_handler_arguments.py",
    "tests/python/test_handlers.py",
    "tests/python/test_scripts.py",
    "tests/python/test_session.py",
    "tests/reading",
    "tests/selection/test_dlfilter.py",
    "tests/symbols/test_symbols.py",
    "tests/symbols/test_symbols_made_up.py",
    "tests/writing/test_filter.py",
];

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
    Ruff,
    Mypy,
    /// The committed eBPF object matches its source
    Ebpf,
    /// clippy, with warnings denied
    Clippy,
    /// The public items match their listing, and the library builds without clap
    Api,
    /// A brief run of each fuzz target
    Fuzz,
    /// cargo test
    Unit,
    /// The packaged crate installs by itself, with stable Rust, and traces with eBPF
    Package,
    /// The end-to-end tests, on this machine's kernel
    Pytest,
    /// The live tests, in the guests
    Vm,
}

/// Goes on past a stage that fails, so that one run shows every fault.
pub fn run(options: &TestOptions) -> Result<()> {
    let mut stages = Stage::value_variants().to_vec();
    stages.retain(|stage| options.stages.is_empty() || options.stages.contains(stage));
    stages.retain(|stage| !options.skip.contains(stage));
    if !stages.contains(&Stage::Vm) {
        return in_turn(&stages, &options.pytest);
    }

    // These can replace the linker, so nothing may be building.
    install::packages(PACKAGES)?;
    // A guest leaves a core mostly idle, and the checks take up what time the tests leave.
    let (tests, checks): (Vec<_>, Vec<_>) = stages.into_iter().partition(|stage| stage.traces());
    let mut xtask = command("nice");
    xtask.arg("-19").arg(env::current_exe()?).arg("test").args(checks.iter().map(Stage::name));
    xtask.env("CARGO_MANIFEST_DIR", root().join("xtask"));
    let checks = (!checks.is_empty()).then(|| Aside::start(xtask, "checks")).transpose()?;
    thread::scope(|scope| {
        // Whatever fails here is reported by the stage that needs it.
        scope.spawn(|| {
            (
                Venv::open().ok(),
                newer_perf().ok(),
                python_3_12().ok(),
                pmu_events().ok(),
                nginx().ok(),
                postgres().ok(),
                vm::fetch().ok(),
            )
        });
        let tests = in_turn(&tests, &options.pytest);
        let checks = checks.map_or(Ok(()), Aside::finish);
        tests.and(checks)
    })
}

fn in_turn(stages: &[Stage], pytest: &[String]) -> Result<()> {
    let (mut report, mut failed, product) = (Vec::new(), Vec::new(), OnceCell::new());
    for stage in stages {
        let name = stage.name();
        say(format_args!("==== {name} ===="));
        let start = Instant::now();
        let result = stage.run(pytest, || match product.get() {
            Some(built) => Ok(built),
            None => Product::build().map(|built| product.get_or_init(|| built)),
        });
        failed.extend(result.is_err().then(|| stage.name()));
        let verdict = result.map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        report.push(format!("{name:<8}{:>5} s  {verdict}", start.elapsed().as_secs()));
    }
    report.iter().for_each(say);
    ensure!(failed.is_empty(), "to see what failed: `cargo xtask test {}`", failed.join(" "));
    Ok(())
}

impl Stage {
    fn name(&self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Two such stages must not run at once: one's eBPF programs can make the other's miss events.
    fn traces(self) -> bool {
        matches!(self, Self::Unit | Self::Package | Self::Pytest | Self::Vm)
    }

    fn run<'a>(
        self,
        pytest: &[String],
        product: impl FnOnce() -> Result<&'a Product>,
    ) -> Result<()> {
        match self {
            Self::Format => [".", "tracer-ebpf", "fuzz"].iter().try_for_each(|folder| {
                cargo("fmt --all --check").current_dir(root().join(folder)).run()
            }),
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
            Self::Clippy => {
                cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
                fuzz::clippy()?;
                ebpf::clippy()
            }
            Self::Api => {
                cargo("clippy --locked -p ptrace-live --no-default-features -- -D warnings")
                    .run()?;
                command("python3").arg("xtask/python/public_api.py").run()
            }
            Self::Fuzz => fuzz::run(),
            Self::Unit => {
                cargo("test --locked").run()?;
                // Those that trace. Only the test runs as root, not cargo.
                let runner =
                    format!("target.'cfg(unix)'.runner={:?}", command("env").privileged().words());
                cargo("test --locked --test library --config")
                    .arg(runner)
                    .args(["--", "--ignored", "--test-threads=1"])
                    .run()
            }
            Self::Package => {
                let test = "tests/live/test_selection.py::test_a_command_is_traced_from_its_exec";
                let binary = install_package()?;
                Venv::open()?.pytest(&binary).arg(test).privileged().run()
            }
            Self::Pytest => on_host(product()?, pytest),
            Self::Vm => vm::test(product()?, &vm::VmOptions::of_pytest(pytest)),
        }
    }
}

/// The binary and the installed module that the end-to-end tests try.
pub struct Product {
    binary: PathBuf,
    pub venv: Venv,
}

impl Product {
    pub fn build() -> Result<Self> {
        install::packages(PACKAGES)?;
        let (binary, venv) = (build_tracer(false)?, Venv::open()?);
        venv.install_module(false)?;
        Ok(Self { binary, venv })
    }

    pub fn pytest(&self) -> Command {
        self.venv.pytest(&self.binary)
    }
}

fn on_host(product: &Product, arguments: &[String]) -> Result<()> {
    let (tables, perf, nginx) = (pmu_events()?, newer_perf()?, nginx()?);
    let (postgres, python) = (postgres()?, python_3_12()?);
    let pytest = || {
        let mut pytest = product.pytest();
        pytest.env("PTRACE_LIVE_PMU_EVENTS_SOURCE", &tables).arg("--durations=10");
        pytest.env("PTRACE_LIVE_NGINX", &nginx).env("PTRACE_LIVE_POSTGRES", &postgres);
        pytest.envs(perf.iter().map(|perf| ("PTRACE_LIVE_NEWER_PERF", perf)));
        pytest.envs(python.iter().map(|python| ("PTRACE_LIVE_PYTHON_3_12", python)));
        pytest
    };
    if !arguments.is_empty() {
        return pytest().args(arguments).privileged().run();
    }
    let readers = Aside::start(pytest().args(READERS).privileged(), "readers")?;
    let ignored = READERS.iter().map(|path| format!("--ignore={path}"));
    pytest().args(ignored).privileged().run().and(readers.finish())
}

/// Debian's, unpacked: installing it would start a server.
fn nginx() -> Result<PathBuf> {
    let keep = |tree: &Path, folder: &Path| {
        Ok(fs::rename(tree.join("usr/sbin/nginx"), folder.join("nginx"))?)
    };
    Ok(install::unpacked("nginx", || Ok("nginx".into()), keep)?.join("nginx"))
}

/// The folder of Debian's programs. The package would start a server too, so it is only unpacked,
/// unless the machine has it anyway.
fn postgres() -> Result<PathBuf> {
    const PROGRAMS: &str = "usr/lib/postgresql/15/bin";
    if Path::new("/").join(PROGRAMS).join("postgres").exists() {
        return Ok(Path::new("/").join(PROGRAMS));
    }
    install::packages(&["postgresql-client-15", "libicu72", "libxml2"])?;
    let keep = |tree: &Path, folder: &Path| {
        command("cp").args(["-r", &format!("/{PROGRAMS}/psql")]).arg(tree.join(PROGRAMS)).run()?;
        Ok(fs::rename(tree.join("usr"), folder.join("usr"))?)
    };
    Ok(install::unpacked("postgres", || Ok("postgresql-15".into()), keep)?.join(PROGRAMS))
}

/// A command that runs beside ours. Its output waits in target/NAME.log.
struct Aside {
    child: Child,
    log: PathBuf,
}

impl Aside {
    fn start(mut command: Command, name: &str) -> Result<Self> {
        let log = target().join(format!("{name}.log"));
        say(format_args!("starting the {name}, with their output in {}", log.display()));
        fs::create_dir_all(target())?;
        let file = File::create(&log)?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        Ok(Self { child: child.with_context(|| format!("cannot start the {name}"))?, log })
    }

    fn finish(mut self) -> Result<()> {
        let status = self.child.wait()?;
        io::copy(&mut File::open(&self.log)?, &mut io::stdout())?;
        ensure!(status.success(), "see {} ({status})", self.log.display());
        Ok(())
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

fn python_3_12() -> Result<Option<PathBuf>> {
    let folder = install::from_conda_forge("python-3.12", &["python=3.12"])?;
    Ok(folder.map(|folder| folder.join("bin/python3")))
}
