"""Benchmarks of live tracing."""

from __future__ import annotations

import functools
import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import Bench, Row, figure, seconds
from support import BINARY, LSEEK, PerfRecord, Process, Workload, build
from tools import LOSS, Start, bpftrace_printing, ours


def flat_out(bench: Bench) -> Iterator[Row]:
    calls = bench.size(5_000_000)
    delivered: dict[object, list[float]] = {}

    def perf_pipeline(target: Workload, stdout: Any) -> Process:
        script = Process("perf", "script", "-i", "-", stdout=stdout)
        record = PerfRecord(Path("-"), "-p", target.pid, "-e", LSEEK, stdout=script.popen.stdin)
        script.close_stdin()
        return record

    def rate(start: Start, calls: int) -> float:
        with Workload() as target, Process(build("count_lines")) as reader:
            with start(target, stdout=reader.popen.stdin) as tool:
                reader.close_stdin()
                begin = time.monotonic_ns()
                target.do(f"seek 1000 {calls}")
                target.finish()
                status = tool.wait(status=None)
            reader.wait()
        lines, end = map(int, reader.stdout.split())
        share = min(lines, calls - (status == LOSS)) / calls
        delivered.setdefault(start, []).append(share)
        return 1000 * lines / (end - begin)

    # bpftrace slows the workload so much that a tenth of the calls shows its rate.
    our, piped, scripted = bench.medians(
        3,
        lambda: rate(ours, calls),
        lambda: rate(perf_pipeline, calls),
        lambda: rate(bpftrace_printing, calls // 10),
    )
    worst = min(delivered[ours])
    fault = f"lost {figure(100 * (1 - worst))}%" if worst < 1 else ""
    for name, start, theirs in [
        ("`perf record -o - | perf script`", perf_pipeline, piped),
        ("`bpftrace -f json`", bpftrace_printing, scripted),
    ]:
        peer = (f"{name}, losing {1 - statistics.median(delivered[start]):.0%}", theirs)
        title = f"Live JSON, {calls:,} events, none lost"
        yield Row(title, "M/s", our, peer, at_least=3, fault=fault)


def start_and_stop(bench: Bench) -> Iterator[Row]:
    record = ["perf", "record", "--no-buildid-cache", "-o", bench.scratch / "empty.data"]
    for title, event, threads in [
        ("one event", LSEEK, 0),
        ("`syscalls:*`", "syscalls:*", 0),
        ("2,000 threads", LSEEK, 2000),
    ]:
        with Workload() as target:
            target.do(f"park {threads}")
            arguments = ["-p", target.pid, "-e", event, "--", "true"]
            our, their = bench.medians(
                3,
                functools.partial(seconds, BINARY, *arguments),
                functools.partial(seconds, *record, *arguments),
            )
        peer = ("`perf record`", 1000 * their)
        yield Row(f"Start and stop, {title}", "ms", 1000 * our, peer, at_most=0.2)


def latency(bench: Bench) -> Iterator[Row]:
    def delays(steps: str) -> list[float]:
        reader, writer = os.pipe()
        with Workload() as target, ours(target, stdout=writer), open(reader, "rb") as pipe:
            os.close(writer)
            target.start(steps)
            target.close_stdin()
            stamps = (json.loads(line)["fields"]["offset"] for line in pipe)
            return [(time.monotonic_ns() - stamp) / 1e6 for stamp in stamps]

    # Gaps of several lengths, so that events fall at every phase of the tracer's timers.
    steps = "sleep 3 stamp 1000 sleep 7 stamp 1000 sleep 31 stamp 1000"
    steady = delays(f"repeat {bench.size(200)} {steps}")
    slowest = statistics.quantiles(steady, n=100, method="inclusive")[98]
    yield Row("Event to pipe, 99th percentile", "ms", slowest, under=20)
    rare = delays(f"repeat {bench.size(20)} sleep 707 stamp 1000 sleep 30")
    yield Row("Event to pipe after a silence, slowest", "ms", max(rare), under=20)


def idle(bench: Bench) -> Iterator[Row]:
    def busy(tool: Process) -> int:
        threads = Path(f"/proc/{tool.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    length = bench.size(5000) / 1000
    for title, engine in ("Idle, attached", "auto"), ("Idle, with `--engine perf`", "perf"):
        with Workload() as target, ours(target, "--engine", engine) as tool:
            time.sleep(1)
            before = busy(tool)
            time.sleep(length)
            share = (busy(tool) - before) / 1e9 / length
        yield Row(title, "% of a CPU", 100 * share, under=0.5)


def memory(bench: Bench) -> Iterator[Row]:
    for calls in bench.size(1_000_000), bench.size(10_000_000):
        with Workload() as target, ours(target, stdout=subprocess.PIPE, stalled=True) as tool:
            target.do(f"seek 1000 {calls} sleep 300")
            mappings = Path(f"/proc/{tool.pid}/smaps").read_text()
            rings = re.findall(r"(?s)\[perf_event\].*?\nRss: +(\d+)", mappings)
            resident = tool.memory("VmHWM") - 1024 * sum(map(int, rings))
        title = f"Resident memory, rings aside, reader stalled for {calls:,} events"
        yield Row(title, "MB", resident / 1e6, under=64)
