"""Benchmarks of `profile`, and of the names that a recording stores."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

from cost_rows import ASIDE
from measure import Bench, Row, peak_memory, seconds
from support import BINARY, CPUS, Process, Tracer, Workload, build, perf, run

SYSTEM_PERF = "/usr/bin/perf"


def flame_graphs(bench: Bench) -> Iterator[Row]:
    """The system's perf asks addr2line for each inlined frame, and the newest does not."""
    yield from flame_graph(bench, [], [SYSTEM_PERF, "perf"])
    yield from flame_graph(bench, ["-m", "64M"], ["perf"])


def flame_graph(bench: Bench, ring: list[str], peers: list[str]) -> Iterator[Row]:
    path = bench.scratch / "dwarf.data"
    path.unlink(missing_ok=True)
    flags = ["-N", "-o", path, "-e", "cpu-clock", "-F", 4000, "--call-graph", "dwarf", *ring]
    run(SYSTEM_PERF, "record", *flags, "--", build("words", "-O2"), bench.size(25_000))
    os.sync()
    count = len(perf("script", "-i", path, "-F", "tid", "-G").stdout.split())
    title = f"A flame graph of {count:,} DWARF samples"
    title += f", recorded with `{' '.join(ring)}`" if ring else ""
    commands = [[BINARY, "profile", "-i", path, "--format", "flamegraph"]]
    commands += [[peer, "script", "--inline", "-i", path] for peer in peers]
    times = bench.medians(3, *(functools.partial(seconds, *command) for command in commands))
    rates = [count / time / 1e3 for time in times]
    sizes = [peak_memory(bench, *command) for command in commands]
    for peer, rate, size in zip(peers, rates[1:], sizes[1:]):
        name = f"`perf script --inline` {run(peer, '--version').stdout.split()[-1]}"
        yield Row(title, "k/s", rates[0], (name, rate), at_least=10)
        yield Row(f"{title}: memory", "MB", sizes[0], (name, size), at_most=1)


def cost(bench: Bench) -> Iterator[Row]:
    with Process("taskset", "-c", CPUS[-1], build("jitter", "-O2")) as target:

        def delay() -> float:
            answers = target.stdout.count("\n")
            target.send(b"\n")
            target.expect(lambda: target.stdout.count("\n") > answers, "an answer")
            return float(target.stdout.split()[-1])

        def added() -> float:
            before = delay()
            with Tracer("profile", "-p", target.pid, **ASIDE) as tracer:
                during = delay()
                tracer.interrupt()
            return during - (before + delay()) / 2

        (percent,) = bench.medians(15, added)
    yield Row("`profile` at 99 Hz, added to its target", "%", percent, under=1)


def long_runs(bench: Bench) -> Iterator[Row]:
    """The runs share one target and one minute."""
    minute = max(bench.size(60), 10)
    with Process(build("words", "-O2"), 10**9) as target, contextlib.ExitStack() as stack:

        def record(*flags: str) -> tuple[Process, Path]:
            path = bench.scratch / "".join(flags)
            command = ["-o", path, "-p", target.pid, "-d", f"{minute}s", *flags]
            return stack.enter_context(Process(BINARY, "record", *command)), path

        def size(process: Process, path: Path) -> float:
            process.wait()
            return path.stat().st_size / 1e6

        kinds = ["-g", "-g -F 99", "--call-graph dwarf -F 99"]
        runs = {it: (record(*it.split()), record(*it.split(), "--no-names")) for it in kinds}
        # Else only the longer run might have a sample in the kernel, and read its symbols.
        caller = stack.enter_context(Workload())
        caller.do("background seek 1000 300000 sleep 100")
        profile = [BINARY, "profile", "-p", f"{target.pid},{caller.pid}", "-d"]
        long, short = (peak_memory(bench, *profile, f"{it}s") for it in (minute, minute // 10))
        title = f"Resident memory of `profile`, {minute} s"
        yield Row(title, "MB", long, (f"{minute // 10} s", short), at_most=1.1)
        for kind, (named, bare) in runs.items():
            title = f"A recording of {minute} s with its names, `{kind}`"
            yield Row(title, "MB", size(*named), ("`--no-names`", size(*bare)), at_most=1.1)
