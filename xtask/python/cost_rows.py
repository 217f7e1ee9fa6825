"""Benchmarks of the time that tracing adds to a call."""

from __future__ import annotations

import functools
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from measure import Bench, Row
from support import CPUS, LSEEK, Process, Tracer, Workload, build
from tools import LOSS, Start, bpftrace, bpftrace_printing, ours, perf_record, strace

OPENAT = "syscalls:sys_enter_openat"
SEEKS = "seek 1000 {}"
FLOOR = "a program that only returns"

# The workload has a CPU to itself, and tracers have the others.
ALONE = f"pin {CPUS[-1]}"
ASIDE: dict[str, Any] = {"preexec_fn": lambda: os.sched_setaffinity(0, CPUS[:-1] or CPUS)}


@dataclass(frozen=True)
class Bursts:
    count: int
    calls: int
    pause: float
    choose: Callable[[list[float]], float]


# Tens of nanoseconds show only in a burst that nothing else has disturbed. Output takes longer
# ones, so that it includes the writes to the ring, and its reader.
SHORT = Bursts(80, 1000, 0, min)
LONG = Bursts(5, 100_000, 0.05, statistics.median)


def empty_program(*tracepoints: str) -> Start:
    def start(_: Workload, **options: Any) -> Process:
        tool = Process(build("empty_program"), *tracepoints, **options)
        tool.expect(lambda: "attached" in tool.stderr, "its program")
        return tool

    return start


def ours_with(*flags: str) -> Start:
    def start(target: Workload, **options: Any) -> Process:
        selection = ["--fail-on-loss", "--pid", target.pid, *flags]
        return Tracer(*selection, stdout=subprocess.DEVNULL, **options)

    return start


def added_cost(
    bench: Bench,
    *tools: Start,
    steps: str = SEEKS,
    bursts: Bursts = SHORT,
    is_target: bool = True,
) -> tuple[list[float], str]:
    """The nanoseconds that each tool adds to one of the calls of `steps`; and our loss."""
    calls = bench.size(bursts.calls)
    statuses: list[int] = []

    def cost() -> float:
        times = []
        for _ in range(bursts.count):
            time.sleep(bursts.pause)
            caller.do(steps.format(calls))
            times.append(caller.nanoseconds / calls)
        return bursts.choose(times)

    def added(start: Start) -> float:
        untraced = cost()
        with start(caller if is_target else other, **ASIDE) as tool:
            traced = cost()
            tool.signal(signal.SIGINT)
            statuses.append(tool.wait(status=None))
        return traced - untraced

    with Workload() as caller, Workload() as other:
        caller.do(ALONE)
        costs = bench.medians(9, *(functools.partial(added, tool) for tool in tools))
    return costs, "samples were lost" * (LOSS in statuses)


def traced(bench: Bench) -> Iterator[Row]:
    (our, their), fault = added_cost(bench, ours, perf_record, bursts=LONG)
    peer = ("`perf record -p`", their)
    yield Row("Added to each traced syscall", "ns", our, peer, at_most=0.6, fault=fault)


def bystander(bench: Bench) -> Iterator[Row]:
    tools = ours, bpftrace_printing, perf_record, empty_program("sys_enter")
    (our, predicate, per_task, floor), _ = added_cost(bench, *tools, is_target=False)
    title = "Added to another process's syscall"
    yield Row(title, "ns", our, ("bpftrace, pid predicate", predicate), at_most=0.6)
    yield Row(title, "ns", our, ("`perf record -p`", per_task))
    yield Row(title, "ns", our, (FLOOR, floor))


def reject(bench: Bench) -> Iterator[Row]:
    def rejecting(event: str, where: str, predicate: str) -> tuple[Start, Start]:
        program = f'tracepoint:{event} /pid == PID && ({predicate})/ {{ printf("%d\\n", tid); }}'
        return ours_with("-e", event, "--where", where), bpftrace(program)

    four = "{0}offset == -1 || {0}fd == 1 || {0}whence == 2 || {0}offset > 1000000000"
    tools = [
        *rejecting(LSEEK, "offset == -1", "args.offset == -1"),
        *rejecting(LSEEK, four.format(""), four.format("args.")),
        *rejecting(LSEEK, 'COMM ~ "nginx*"', 'strncmp(comm, "nginx", 5) == 0'),
    ]
    (*costs, floor), _ = added_cost(bench, *tools, empty_program("sys_enter"))
    prefix = rejecting(
        OPENAT, 'filename ~ "/etc/*"', 'strncmp(str(args.filename), "/etc/", 5) == 0'
    )
    costs += added_cost(bench, *prefix, steps="repeat {} open /no-such-file")[0]
    rows = {"one number": 0.7, "four numbers": 0.8, "a task's name": 1, "a path's prefix": 1}
    for (title, target), our, their in zip(rows.items(), costs[::2], costs[1::2]):
        yield Row(f"Reject by {title}", "ns", our, ("bpftrace", their), at_most=target)
    yield Row("Reject by one number", "ns", costs[0], (FLOOR, floor))


def span(bench: Bench) -> Iterator[Row]:
    program = f"""
        tracepoint:{LSEEK} /pid == PID/ {{ @start[tid] = nsecs; }}
        tracepoint:syscalls:sys_exit_lseek /pid == PID/ {{
            $start = @start[tid];
            if ($start != 0 && nsecs - $start >= 1000000000) {{ printf("%d\\n", tid); }}
            $_ = delete(@start, tid);
        }}"""
    tools = ours_with("-e", LSEEK, "--spans", "--min-duration", "1s"), bpftrace(program)
    (our, their, floor), _ = added_cost(bench, *tools, empty_program("sys_enter", "sys_exit"))
    title = "A span under `--min-duration`"
    yield Row(title, "ns", our, ("bpftrace, the same work", their), at_most=0.8)
    yield Row(title, "ns", our, ("two programs that only return", floor))

    failures = ours_with("-e", "syscalls:*", "--spans", "--where", "ret < 0")
    (our, their), fault = added_cost(bench, failures, strace, bursts=replace(SHORT, count=3))
    yield Row("A failing call, printed", "ns", our, ("`strace -fTZ`", their), fault=fault)


def stack(bench: Bench) -> Iterator[Row]:
    counting = bpftrace(f"tracepoint:{LSEEK} /pid == PID/ {{ @[ustack] = count(); }}")
    steps = "repeat 1 " * 16 + SEEKS
    tools = ours_with("-e", LSEEK, "-g"), counting
    (our, their), fault = added_cost(bench, *tools, steps=steps, bursts=replace(LONG, calls=20_000))
    peer = ("bpftrace, count by stack", their)
    yield Row("Emit with a user stack", "ns", our, peer, at_most=1.2, fault=fault)
