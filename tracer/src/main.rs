use std::process::ExitCode;

/// The static build's own `malloc` never gives small blocks back, and keeps them apart for each CPU.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // A delayed purge waits for a later allocation, which a quiet trace may never make.
    #[cfg(target_env = "musl")]
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    ptrace_live::run(std::env::args_os()).into()
}
