//! Builds what the benchmarks need, and starts them. They are in xtask/python.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use crate::cross::Arch;
use crate::install;
use crate::python::Venv;
use crate::shell::{Run, build_tracer, cargo, path, profile_folder, target};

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
    /// Time added to a syscall that a filter rejects
    Reject,
    /// Time added to a syscall whose span is too short to keep
    Span,
    /// Time added to a traced syscall with its call chain
    Stack,
    /// Time added to an event that is summarised
    Sums,
    /// A summary, from start to exit
    Answer,
    /// A summary of a file
    Report,
    /// Resident memory of a summary
    Groups,
    /// Time that `trace` adds to a job
    Trace,
    /// Time added to a probe that fetches
    Probes,
    /// Attaching to a large binary, and to many functions
    Attach,
    /// A flame graph from a DWARF recording
    Flame,
    /// Time that `profile` adds to its target
    Profile,
    /// The memory of `profile`, and the size of stored names, over a minute
    Minute,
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
    install::packages(&["g++", "linux-perf", "systemtap-sdt-dev", "time"])?;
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
        .env("PATH", format!("{}:{}", newest_peers()?.display(), path()))
        .arg("--scratch")
        .arg(target())
        .arg("--merge")
        .arg(profile_folder(release).join("examples/merge"))
        .args(options.quick.then_some("--quick"))
        .args(rows.iter().map(|row| format!("{row:?}").to_lowercase()))
        .privileged()
        .run()
}

/// A folder with the peers from Debian's sid, which its own loader starts with its own libraries.
fn newest_peers() -> Result<PathBuf> {
    const SCRIPT: &str = r#"#!/bin/sh
usr=${0%/*}/usr
set -- "$usr/bin/${0##*/}" "$@"
for loader in "$usr"/lib/*-linux-gnu/ld-linux-*.so.?; do
    export PYTHONHOME="$usr"
    exec "$loader" --library-path "${loader%/*}" "$@"
done
"#;
    install::unpacked_from(
        ("sid", Arch::HOST),
        "peers",
        |suite| suite.with_libraries(&["bpftrace", "linux-perf", "strace"]),
        |tree, folder| {
            fs::rename(tree.join("usr"), folder.join("usr"))?;
            for peer in ["bpftrace", "perf", "strace"].map(|name| folder.join(name)) {
                fs::write(&peer, SCRIPT)?;
                fs::set_permissions(peer, fs::Permissions::from_mode(0o755))?;
            }
            Ok(())
        },
    )
}
