//! QEMU guests, for other kernels and for what must not be done to the host.
//!
//! A guest sees the host's root read-only, so it has the same perf, Python and checkout. It has
//! loopback and no other network.

mod guest;
mod kernel;

use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Result, ensure};

use self::guest::Guest;
use self::kernel::Series;
use crate::python::Venv;
use crate::shell::{Run, build_tracer, lock, say};
use crate::test::Product;

const TIME_LIMIT: Duration = Duration::from_secs(50 * 60);

#[derive(clap::Args)]
pub struct VmOptions {
    /// The kernels to boot [default: all]
    #[arg(long, value_delimiter = ',')]
    kernel: Vec<Series>,
    /// Run the whole live suite in each guest, not only in the newest
    #[arg(long)]
    whole: bool,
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
    let binary = build_tracer(!options.debug)?;
    let mut soak = Venv::open()?.program("soak", &binary);
    soak.arg(length.as_secs().to_string());
    let _turn = lock("guest")?;
    Guest::prepare(options.kernel)?.run(&soak, length + TIME_LIMIT)
}

pub fn run(options: &VmOptions) -> Result<()> {
    let Some(line) = &options.run else {
        let product = Product::build()?;
        return test(&product, &options.kernel, options.whole, &options.pytest);
    };
    let mut shell = crate::shell::command("sh");
    shell.args(["-c", line]).env("PTRACE_LIVE", build_tracer(false)?);
    in_each(&options.kernel, |_| &shell)
}

/// Runs the tests that are marked `live` or `guest`. Unless `whole` is set or tests are named, the
/// older kernels get only those that are marked `versioned` too.
pub fn test(
    product: &Product,
    kernels: &[Series],
    whole: bool,
    arguments: &[String],
) -> Result<()> {
    // Emulation is slow, so Python's bytecode and the workloads are made here.
    product
        .pytest()
        .args(["--collect-only", "-qq", "--prepare-guest"])
        .args(arguments)
        .privileged()
        .run()?;

    let [all, versioned] = [&[][..], &["-m", "versioned"]].map(|choice| {
        let mut pytest = product.pytest();
        pytest.args(["--color=no", "--durations=10"]).args(choice).args(arguments);
        for name in ["PTRACE_LIVE_CORPUS", "PTRACE_LIVE_REFERENCE"] {
            pytest.envs(env::var_os(name).map(|folder| (name, folder)));
        }
        pytest
    });
    let whole = whole || !arguments.is_empty();
    in_each(kernels, |series| if whole || series == Series::V7 { &all } else { &versioned })
}

/// Downloads what the guests need.
pub fn fetch() -> Result<()> {
    Series::ALL.into_iter().try_for_each(|series| Guest::prepare(series).map(drop))
}

/// The older guests run side by side. The newest, with the whole suite, runs alone.
fn in_each<'a>(kernels: &[Series], job: impl Fn(Series) -> &'a Command) -> Result<()> {
    let kernels = if kernels.is_empty() { &Series::ALL } else { kernels };
    let (newest, older): (Vec<_>, Vec<_>) = kernels.iter().partition(|&&it| it == Series::V7);
    let _turn = lock("guest")?;
    let mut failures = Vec::new();
    for group in [newest, older] {
        thread::scope(|scope| -> Result<()> {
            let mut runs = Vec::new();
            for &series in &group {
                let (mut guest, job) = (Guest::prepare(series)?, job(series));
                guest.quiet = group.len() > 1;
                runs.push((series, scope.spawn(move || guest.run(job, TIME_LIMIT))));
            }
            for (series, run) in runs {
                if let Err(error) = run.join().expect("a guest's run does not panic") {
                    say(format_args!("{error:#}"));
                    failures.push(series.name());
                }
            }
            Ok(())
        })?;
    }
    ensure!(failures.is_empty(), "failed on Linux {}", failures.join(" and "));
    Ok(())
}
