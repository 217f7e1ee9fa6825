use std::process::ExitCode;

/// The static build's own `malloc` never gives small blocks back, and keeps them apart for each CPU.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    ptrace_live::run(std::env::args_os()).into()
}
