//! The main job, on a workload of our own.

use anyhow::Result;

use crate::shell::{Run, build_tracer, command, say, target};

pub fn run() -> Result<()> {
    let tracer = build_tracer(false)?;
    let program = target().join("driven");
    command("cc").args(["-pthread", "tests/workloads/driven.c", "-o"]).arg(&program).run()?;

    // Ten datagrams a second on loopback, for long enough to type a password for sudo.
    let mut workload = command(program).args("repeat 3000 udp 1 sleep 100".split(' ')).spawn()?;
    let arguments = format!("--pid {} -e irq:softirq_entry --duration 1s", workload.id());
    say(format_args!("ptrace-live {arguments}"));
    let traced = command(tracer).args(arguments.split(' ')).privileged().run();
    workload.kill()?;
    workload.wait()?;
    traced
}
