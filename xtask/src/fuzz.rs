//! A brief run of each fuzz target, the same each time.
//!
//! The targets are built as the workspace is, and share its dependencies. Only the tracer is
//! compiled again, with libFuzzer's counters.

use std::path::Path;

use anyhow::Result;

use crate::install;
use crate::shell::{Run, cargo, command, fresh_folder, root, say, target};

/// Each target, its number of runs and its seeds.
const TARGETS: [(&str, u32, &str); 7] = [
    ("event_syntax", 20_000, "fuzz/seeds/event_syntax"),
    ("metric", 5_000, "fuzz/seeds/metric"),
    ("perf_data", 2_000, "tests/fixtures/written"),
    ("probe_file", 3_000, "fuzz/seeds/probe_file"),
    ("symbol_file", 300, "fuzz/seeds/symbol_file"),
    ("tracepoint_format", 10_000, "fuzz/seeds/tracepoint_format"),
    ("where_expression", 20_000, "fuzz/seeds/where_expression"),
];

pub fn clippy() -> Result<()> {
    cargo("clippy --locked --manifest-path fuzz/Cargo.toml -- -D warnings")
        .env("CARGO_TARGET_DIR", target())
        .run()
}

pub fn run() -> Result<()> {
    install::packages(&["systemtap-sdt-dev"])?;
    cargo("build --locked --manifest-path fuzz/Cargo.toml")
        .env("CARGO_TARGET_DIR", target())
        .env("RUSTC_WRAPPER", root().join("fuzz/instrument"))
        .run()?;
    for (name, runs, seeds) in TARGETS {
        // libFuzzer adds what it finds to the first folder, and only reads the second.
        let found = target().join("fuzz").join(name);
        fresh_folder(&found)?;
        match name {
            "symbol_file" => add_a_binary(&found, "tests/workloads/one_thread.c", &[])?,
            "probe_file" => {
                add_a_binary(&found, "fuzz/seeds/probe_file/source.c", &["-g", "-O1", "-nostdlib"])?
            }
            _ => {}
        }
        say(format_args!("fuzzing {name}, {runs} times"));
        command(target().join("debug").join(name))
            .args(["-seed=1", "-reload=0", "-verbosity=0", "-print_final_stats=1"])
            .arg(format!("-runs={runs}"))
            .arg(format!("-artifact_prefix={}-", found.display()))
            .args([found, root().join(seeds)])
            .run()?;
    }
    Ok(())
}

fn add_a_binary(folder: &Path, source: &str, flags: &[&str]) -> Result<()> {
    command("cc")
        .args(flags)
        .args(["-shared", "-fPIC", "-Wl,-z,noseparate-code", source, "-o"])
        .arg(folder.join("elf"))
        .run()
}
