//! QEMU guests, for other kernels and for what must not be done to the host.
//!
//! A guest sees the host's root read-only, so it has the same perf, Python and checkout. It has
//! loopback and no other network.

mod guest;
mod kernel;

use std::env;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::guest::Guest;
use self::kernel::Series;
use crate::python::Venv;
use crate::shell::{Run, build_tracer, say};
use crate::{install, test};

const TIME_LIMIT: Duration = Duration::from_secs(30 * 60);

#[derive(clap::Args)]
pub struct Options {
    /// The kernels to boot, one after the other [default: all]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Series>,
    /// Run this shell command in place of the tests; $PTRACE_LIVE is the binary
    #[arg(long, conflicts_with = "pytest", value_name = "COMMAND")]
    run: Option<String>,
    /// Arguments for pytest
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    pytest: Vec<String>,
}

#[derive(clap::Args)]
pub struct SoakOptions {
    #[arg(long, default_value_t = 10.0)]
    minutes: f32,
    #[arg(long, default_value = "6.12")]
    kernel: Series,
    /// Use the debug build
    #[arg(long)]
    debug: bool,
}

pub fn soak(options: &SoakOptions) -> Result<()> {
    let length = Duration::try_from_secs_f32(options.minutes * 60.0)?;
    let mut soak = Venv::open()?.program("soak", &build_tracer(!options.debug)?);
    soak.arg(length.as_secs().to_string());
    Guest::prepare(options.kernel)?.run(&soak, length + TIME_LIMIT)
}

pub fn run(options: &Options) -> Result<()> {
    let Some(line) = &options.run else { return test(&options.kernel, &options.pytest) };
    let mut shell = crate::shell::command("sh");
    shell.args(["-c", line]).env("PTRACE_LIVE", build_tracer(false)?);
    in_each(&options.kernel, &shell)
}

/// Runs the tests that are marked `live` or `guest`.
pub fn test(kernels: &[Series], arguments: &[String]) -> Result<()> {
    install::packages(test::PACKAGES)?;
    let binary = build_tracer(false)?;
    let venv = Venv::open()?;
    venv.install_module(false)?;
    // Emulation is slow, so Python's bytecode and the workloads are made here.
    let mut prepare = venv.pytest(&binary);
    prepare
        .args(["--collect-only", "-qq", "--prepare-guest"])
        .args(arguments)
        .privileged()
        .run()?;

    let mut pytest = venv.pytest(&binary);
    pytest.args(["--color=no", "--durations=10"]).args(arguments);
    for name in ["PTRACE_LIVE_CORPUS", "PTRACE_LIVE_REFERENCE"] {
        pytest.envs(env::var_os(name).map(|folder| (name, folder)));
    }
    in_each(kernels, &pytest)
}

fn in_each(kernels: &[Series], command: &std::process::Command) -> Result<()> {
    let mut failures = Vec::new();
    for &series in if kernels.is_empty() { &Series::ALL } else { kernels } {
        if let Err(error) = Guest::prepare(series)?.run(command, TIME_LIMIT) {
            say(format_args!("{error:#}"));
            failures.push(series.name());
        }
    }
    ensure!(failures.is_empty(), "failed on Linux {}", failures.join(" and "));
    Ok(())
}
