//! QEMU guests, for other kernels and for what must not be done to the host.
//!
//! A guest sees the host's root read-only, so it has the same perf, Python and checkout. One of another
//! architecture has its own /usr. It has loopback and no other network.

mod guest;
mod kernel;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::guest::Guest;
use self::kernel::Series;
use crate::cross::{self, Arch};
use crate::python::Venv;
use crate::shell::{Run, build_tracer, lock, say};
use crate::test::Product;

const TIME_LIMIT: Duration = Duration::from_secs(80 * 60);
const SIDE_BY_SIDE: usize = 2;

#[derive(Default, clap::Args)]
pub struct VmOptions {
    /// The kernels to boot [default: all]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Series>,
    /// Run the whole live suite in each guest
    #[arg(long)]
    whole: bool,
    /// Test the static release build, which is also much faster under emulation
    #[arg(long)]
    release: bool,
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
    let binary =
        if options.debug { build_tracer(false)? } else { cross::build_static(Arch::HOST, true)? };
    let mut soak = Venv::open()?.program("soak", &binary);
    soak.arg(length.as_secs().to_string());
    let _turn = lock("guest")?;
    Guest::prepare(options.kernel)?.run(&soak, length + TIME_LIMIT)
}

pub fn run(options: &VmOptions) -> Result<()> {
    let Some(line) = &options.run else {
        return test(&Product::build()?, options);
    };
    let own = build_tracer(false)?;
    in_each(&options.kernel, |series| {
        let mut shell = crate::shell::command("sh");
        let binary = options.static_binary(series)?.unwrap_or(own.clone());
        shell.args(["-c", line]).env("PTRACE_LIVE", binary);
        Ok(shell)
    })
}

impl VmOptions {
    pub fn of_pytest(arguments: &[String]) -> Self {
        Self { pytest: arguments.into(), ..Self::default() }
    }

    fn static_binary(&self, series: Series) -> Result<Option<PathBuf>> {
        if let Some(given) = env::var_os("PTRACE_LIVE_STATIC") {
            return Ok(Some(std::path::absolute(given)?));
        }
        let is_wanted = self.release || series.arch() != Arch::HOST;
        is_wanted.then(|| cross::build_static(series.arch(), self.release)).transpose()
    }
}

/// Runs the tests that are marked `live` or `guest`: all if `whole` is set or tests are named, and
/// else those with each guest's own markers.
pub fn test(product: &Product, options: &VmOptions) -> Result<()> {
    let (prepared, arguments) = (Mutex::new(Vec::new()), &options.pytest);
    in_each(&options.kernel, |series| {
        let is_foreign = series.arch() != Arch::HOST;
        let mut pytest = if is_foreign { product.venv.foreign_pytest()? } else { product.pytest() };
        let mut collect = product.pytest();
        if let Some(binary) = options.static_binary(series)? {
            pytest.envs(["PTRACE_LIVE", "PTRACE_LIVE_STATIC"].map(|name| (name, &binary)));
            collect.env("PTRACE_LIVE_STATIC", binary);
        }
        // Emulation is slow, so Python's bytecode and the workloads are made here.
        let mut prepared = prepared.lock().expect("preparing does not panic");
        if !prepared.contains(&series.arch()) {
            collect.args(["--collect-only", "-qqq", "--prepare-guest"]).args(arguments);
            collect.env("PTRACE_LIVE_ARCH", series.arch().name()).privileged().read()?;
            prepared.push(series.arch());
        }
        pytest.args(["--color=no", "--durations=10"]).args(arguments);
        if !options.whole && arguments.is_empty() {
            pytest.args(["-m", series.markers()]);
        }
        for name in ["PTRACE_LIVE_CORPUS", "PTRACE_LIVE_REFERENCE"] {
            pytest.envs(env::var_os(name).map(|folder| (name, folder)));
        }
        Ok(pytest)
    })
}

/// Downloads what the guests need.
pub fn fetch() -> Result<()> {
    Series::value_variants().iter().try_for_each(|&series| Guest::prepare(series).map(drop))
}

fn in_each(kernels: &[Series], job: impl Fn(Series) -> Result<Command> + Sync) -> Result<()> {
    let kernels = if kernels.is_empty() { Series::value_variants() } else { kernels };
    let _turn = lock("guest")?;
    let (waiting, failures) = (Mutex::new(kernels.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next().copied();
    let run = |series| {
        let mut guest = Guest::prepare(series)?;
        guest.quiet = kernels.len() > 1;
        guest.run(&job(series)?, TIME_LIMIT)
    };
    let work = || {
        for series in std::iter::from_fn(next) {
            if let Err(error) = run(series) {
                say(format_args!("{error:#}"));
                failures.lock().expect("nothing panics with it").push(series.name());
            }
        }
    };
    thread::scope(|scope| (0..SIDE_BY_SIDE).for_each(|_| drop(scope.spawn(work))));
    let failures = failures.into_inner()?;
    ensure!(failures.is_empty(), "failed on Linux {}", failures.join(" and "));
    Ok(())
}
