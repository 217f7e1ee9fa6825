use std::process::ExitCode;

fn main() -> ExitCode {
    ptrace_live::run(std::env::args_os()).into()
}
