//! Builds what the benchmarks need, and starts them. They are in xtask/python.

use anyhow::Result;
use clap::ValueEnum;

use crate::install;
use crate::python::Venv;
use crate::shell::{Run, build_tracer, cargo, profile_folder, target};

#[derive(clap::Args)]
pub struct BenchOptions {
    /// The rows to measure [default: all]
    rows: Vec<Row>,
    /// One round at a twentieth of the size, to see that it runs
    #[arg(long)]
    quick: bool,
    /// Use the debug build
    #[arg(long)]
    debug: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Row {
    /// Time added to a traced syscall
    Traced,
    /// Time added to another process's syscall
    Bystander,
    /// Live JSON from a thread that calls flat out
    Live,
    /// File to JSON
    File,
    /// File with call chains to JSON
    Chains,
    /// Python callback
    Python,
    /// Start and stop
    Start,
    /// Event to pipe
    Latency,
    /// CPU used while attached and idle
    Idle,
    /// Resident memory
    Memory,
    /// Merging many rings, simulated
    Merge,
}

pub fn run(options: &BenchOptions) -> Result<()> {
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    let release = !options.debug;
    install::packages(&["bpftrace", "linux-perf", "time"])?;
    let binary = build_tracer(release)?;
    let venv = Venv::open()?;
    if rows.contains(&Row::Python) {
        venv.install_module(release)?;
    }
    if rows.contains(&Row::Merge) {
        let mut build = cargo("build --locked --package xtask --example merge");
        build.args(release.then_some("--release")).run()?;
    }
    venv.program("bench", &binary)
        .arg("--scratch")
        .arg(target())
        .arg("--merge")
        .arg(profile_folder(release).join("examples/merge"))
        .args(options.quick.then_some("--quick"))
        .args(rows.iter().map(|row| format!("{row:?}").to_lowercase()))
        .privileged()
        .run()
}
