"""Benchmarks that read recordings, which perf makes, and the simulation of merging."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from measure import Bench, Row, peak_memory, seconds
from support import BINARY, build, perf, run

OUR_CALLBACK = """
import sys
import perf

def handle(sample):
    sample.sample_time, sample.sample_pid, sample.id

perf.session(perf.data(sys.argv[1]), sample=handle).process_events()
"""

PERF_CALLBACK = """
def raw_syscalls__sys_enter(name, context, cpu, secs, nsecs, pid, comm, callchain, id, args):
    nsecs, pid, id
"""


@functools.cache
def recording(bench: Bench, options: str, steps: str) -> tuple[Path, int]:
    """A recording of the workload, and how many samples it has."""
    path = bench.scratch / f"{recording.cache_info().misses}.data"
    command = [build("driven"), *steps.split()]
    perf("record", "--no-buildid-cache", "-m", "64M", "-o", path, *options.split(), "--", *command)
    statistics = perf("report", "--stats", "-i", path).stdout
    return path, int(re.findall(r"SAMPLE events: +(\d+)", statistics)[0])


def calls(bench: Bench, count: int) -> tuple[Path, int]:
    return recording(bench, "-e raw_syscalls:sys_enter", f"seek 1000 {bench.size(count)}")


def with_chains(bench: Bench) -> tuple[Path, int]:
    events = "syscalls:sys_enter_sendto,net:net_dev_queue,irq:softirq_entry,skb:consume_skb"
    return recording(bench, f"-g -e {events}", f"udp {bench.size(100_000)}")


def race(
    bench: Bench, title: str, samples: int, ours: list[object], theirs: list[object], goal: float
) -> Row:
    times = bench.medians(11, lambda: seconds(*ours), lambda: seconds("perf", "script", *theirs))
    our_rate, their_rate = (samples / time / 1e6 for time in times)
    peer = "`perf script -s`" if "-s" in theirs else "`perf script`"
    return Row(f"{title}, {samples:,} samples", "M/s", our_rate, (peer, their_rate), at_least=goal)


def to_json(bench: Bench) -> Iterator[Row]:
    path, samples = calls(bench, 2_000_000)
    yield race(bench, "File to JSON", samples, [BINARY, "script", "-i", path], ["-i", path], 10)


def chains(bench: Bench) -> Iterator[Row]:
    path, samples = with_chains(bench)
    ours: list[object] = [BINARY, "script", "-g", "-i", path]
    yield race(bench, "File with call chains", samples, ours, ["--no-inline", "-i", path], 5)


def callback(bench: Bench) -> Iterator[Row]:
    path, samples = calls(bench, 2_000_000)
    script = bench.scratch / "handler.py"
    script.write_text(PERF_CALLBACK)
    ours: list[object] = [sys.executable, "-c", OUR_CALLBACK, path]
    yield race(bench, "Python callback", samples, ours, ["-i", path, "-s", script], 8)


def memory(bench: Bench) -> Iterator[Row]:
    for count in 2_000_000, 17_000_000:
        path, _ = calls(bench, count)
        ours, theirs = (peak_memory(bench, tool, "script", "-i", path) for tool in (BINARY, "perf"))
        title = f"Resident memory, {path.stat().st_size / 1e6:,.0f} MB file"
        yield Row(title, "MB", ours, ("`perf script`", theirs), under=64)


def merge(bench: Bench) -> Iterator[Row]:
    """Squaring the number of rings doubles its logarithm."""

    def cost(rings: int) -> float:
        return float(run(bench.merge, rings, bench.size(4_000_000)).stdout)

    costs = bench.medians(5, *(functools.partial(cost, rings) for rings in (4, 16, 256)))
    yield Row("Merging 16 rings, each record", "ns", costs[1], ("4 rings", costs[0]), at_most=2)
    yield Row("Merging 256 rings, each record", "ns", costs[2], ("16 rings", costs[1]), at_most=2)
