"""Runs the chosen benchmarks and prints their table. `cargo xtask bench` starts it."""

import argparse
import os
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

import cost_rows
import file_rows
import live_rows
import probe_rows
import profile_rows
import summary_rows
import trace_rows
from measure import HEADING, Bench
from support import run
from support.environment import prepare_process

ROWS = {
    "traced": cost_rows.traced,
    "bystander": cost_rows.bystander,
    "reject": cost_rows.reject,
    "span": cost_rows.span,
    "stack": cost_rows.stack,
    "sums": summary_rows.costs,
    "answer": summary_rows.first_answer,
    "report": summary_rows.of_file,
    "groups": summary_rows.memory,
    "trace": trace_rows.costs,
    "probes": probe_rows.costs,
    "attach": probe_rows.attaching,
    "flame": profile_rows.flame_graphs,
    "profile": profile_rows.cost,
    "minute": profile_rows.long_runs,
    "live": live_rows.flat_out,
    "file": file_rows.to_json,
    "chains": file_rows.chains,
    "python": file_rows.callback,
    "start": live_rows.start_and_stop,
    "latency": live_rows.latency,
    "idle": live_rows.idle,
    "memory": lambda bench: [*file_rows.memory(bench), *live_rows.memory(bench)],
    "merge": file_rows.merge,
}


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cpus = f"{os.cpu_count()} CPUs ({model[1] if model else os.uname().machine})"
    peers = [run(it, "--version").stdout.splitlines()[0] for it in ("perf", "bpftrace", "strace")]
    return ", ".join([cpus, f"Linux {os.uname().release.split('-')[0]}", *peers]) + "."


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--scratch", required=True)
    parser.add_argument("--merge", type=Path, required=True)
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("rows", nargs="+", choices=ROWS)
    options = parser.parse_args()

    prepare_process()
    # perf needs a descriptor for each thread on each CPU.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    table = []
    with tempfile.TemporaryDirectory(prefix="bench-", dir=options.scratch) as scratch:
        bench = Bench(Path(scratch), options.merge, options.quick)
        for name in options.rows:
            start = time.monotonic()
            rows = [str(row) for row in ROWS[name](bench)]
            print(f"{name}: {time.monotonic() - start:.0f} s", *rows, sep="\n", file=sys.stderr)
            table += rows
    print("", machine(), "", HEADING, *table, sep="\n")


if __name__ == "__main__":
    main()
