//! Builds, tests and benchmarks ptrace-live. Each task installs what it lacks, and says so.

mod bench;
mod cross;
mod demo;
mod dist;
mod ebpf;
mod fuzz;
mod install;
mod python;
mod shell;
mod test;
mod vm;

use std::process::ExitCode;

use clap::Parser;

/// Builds, tests and benchmarks ptrace-live
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Trace the softirqs of a small workload for a moment
    Demo,
    /// Run every check and every test
    Test(test::TestOptions),
    /// Rebuild the committed eBPF object from tracer-ebpf
    Ebpf {
        /// Change nothing, and fail if the object differs from its source
        #[arg(long)]
        check: bool,
    },
    /// Build the static files, the .debs and the wheel in target/dist, and try them
    Dist(dist::DistOptions),
    /// Run the live tests in QEMU guests on Debian's kernels
    Vm(vm::VmOptions),
    /// Measure ptrace-live beside perf and bpftrace, and print a Markdown table
    Bench(bench::BenchOptions),
    /// Trace churn, CPU hotplug and a stalling reader in a guest, and check the counts
    Soak(vm::SoakOptions),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test(options) => test::run(&options),
        Task::Ebpf { check } => ebpf::build(check),
        Task::Dist(options) => dist::run(&options),
        Task::Vm(options) => vm::run(&options),
        Task::Bench(options) => bench::run(&options),
        Task::Soak(options) => vm::soak(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            shell::say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}
