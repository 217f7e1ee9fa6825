"""Benchmarks of `summarize`."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cost_rows import LONG, SEEKS, SHORT, added_cost
from file_rows import calls, with_chains
from measure import Bench, Row, seconds
from support import BINARY, LSEEK, Process, Tracer, Workload
from tools import Start, bpftrace

COUNTING = f"tracepoint:{LSEEK} /pid == PID/ {{ @[args.fd] = count(); }}"

LATENCY = f"""
    tracepoint:{LSEEK} /pid == PID/ {{ @start[tid] = nsecs; }}
    tracepoint:syscalls:sys_exit_lseek /pid == PID/ {{
        $start = @start[tid];
        if ($start != 0) {{ @ns = hist(nsecs - $start); }}
        $_ = delete(@start, tid);
    }}"""

# It has no cheap way to tell whose thread is woken, and so takes every one, as its runqlat does.
RUN_QUEUE = """
    tracepoint:sched:sched_wakeup, tracepoint:sched:sched_wakeup_new { @since[args.pid] = nsecs; }
    tracepoint:sched:sched_switch {
        if (args.prev_state == 0) { @since[args.prev_pid] = nsecs; }
        $since = @since[args.next_pid];
        if ($since != 0) { @ns = hist(nsecs - $since); }
        $_ = delete(@since, args.next_pid);
    }"""


def summarize(*flags: str) -> Start:
    def start(target: Workload, **options: Any) -> Process:
        selection = ["--fail-on-loss", "--pid", target.pid, *flags]
        return Tracer("summarize", *selection, stdout=subprocess.DEVNULL, **options)

    return start


def costs(bench: Bench) -> Iterator[Row]:
    def row(title: str, flags: str, program: str, goal: float, **options: Any) -> Row:
        tools = summarize(*flags.split()), bpftrace(program)
        (our, their), fault = added_cost(bench, *tools, **options)
        return Row(title, "ns", our, ("bpftrace", their), at_most=goal, fault=fault)

    yield row("Count by a field", f"-e {LSEEK} --by fd", COUNTING, 0.6)
    yield row("A latency histogram", "-e syscalls:lseek", LATENCY, 0.7)
    by_stack = COUNTING.replace("args.fd", "ustack")
    deep = {"steps": "repeat 1 " * 16 + SEEKS, "bursts": replace(SHORT, count=20)}
    yield row("Count by user stack", f"-e {LSEEK} --by ustack", by_stack, 1, **deep)
    rounds = {"steps": "pingpong {}", "bursts": replace(LONG, calls=20_000)}
    yield row("Run-queue latency, each round trip", "-e span:run-queue", RUN_QUEUE, 0.9, **rounds)


def first_answer(bench: Bench) -> Iterator[Row]:
    with Workload() as target:
        ours = [BINARY, "summarize", "-p", target.pid, "-e", LSEEK, "--by", "fd", "-d", "1ms"]
        program = COUNTING.replace("PID", str(target.pid)) + " interval:ms:1 { exit(); }"
        our, their = bench.medians(
            7, lambda: seconds(*ours), lambda: seconds("bpftrace", "-e", program)
        )
    peer = ("bpftrace", 1000 * their)
    yield Row("A summary, from start to exit", "ms", 1000 * our, peer, at_most=0.3)


def of_file(bench: Bench) -> Iterator[Row]:
    def row(title: str, path: Path, samples: int, keys: str, *sort: str) -> Row:
        times = bench.medians(
            7,
            lambda: seconds(BINARY, "summarize", "-i", path, "--by", keys),
            lambda: seconds("perf", "report", "--stdio", "--no-inline", *sort, "-i", path),
        )
        our, their = (samples / time / 1e6 for time in times)
        peer = (f"`{' '.join(['perf report --stdio', *sort])}`", their)
        return Row(f"{title}, {samples:,} samples", "M/s", our, peer, at_least=10)

    title, keys = "A file summarised by function", "comm,dso,symbol"
    yield row(title, *calls(bench, 2_000_000), keys)
    yield row(title, *calls(bench, 2_000_000), keys, "--sort", keys)
    yield row("A file summarised by stack", *with_chains(bench), "event,comm,stack")


def memory(bench: Bench) -> Iterator[Row]:
    def peak(events: int) -> float:
        start = summarize("-e", LSEEK, "--by", "offset", "--value", "fd")
        with Workload() as target, start(target) as tool:
            target.do(f"seek 1000 {events} sleep 300")
            return tool.memory("VmHWM") / 1e6

    few, many = bench.size(1_000_000), bench.size(10_000_000)
    title = f"Resident memory of a summary, {many:,} events with different keys"
    yield Row(title, "MB", peak(many), (f"{few:,} events", peak(few)), at_most=1.1)
