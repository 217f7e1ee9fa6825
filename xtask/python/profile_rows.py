"""Benchmarks of `profile`, and of the names that a recording stores."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Iterator
from pathlib import Path

from measure import Bench, Row, peak_memory, seconds
from support import BINARY, CPUS, Process, Tracer, Workload, build, perf


def flame_graph(bench: Bench) -> Iterator[Row]:
    path = bench.scratch / "dwarf.data"
    flags = ["-N", "-o", path, "-e", "cpu-clock", "-F", 4000, "--call-graph", "dwarf", "-m", "64M"]
    perf("record", *flags, "--", build("words", "-O2"), bench.size(5000))
    ours = [BINARY, "profile", "-i", path, "--format", "flamegraph"]
    theirs = ["perf", "script", "--inline", "-i", path]
    count = len(perf("script", "-i", path, "-F", "tid", "-G").stdout.split())
    times = bench.medians(3, lambda: seconds(*ours), lambda: seconds(*theirs))
    title, peer = f"A flame graph of {count:,} DWARF samples", "`perf script --inline`"
    our_rate, their_rate = (count / time / 1e3 for time in times)
    yield Row(title, "k/s", our_rate, (peer, their_rate), at_least=10)
    sizes = [peak_memory(bench, *command) for command in (ours, theirs)]
    yield Row(f"{title}: memory", "MB", sizes[0], (peer, sizes[1]), at_most=1)


def cost(bench: Bench) -> Iterator[Row]:
    with Workload() as target:
        target.do(f"pin {CPUS[-1]}")
        elsewhere = ["taskset", "-c", ",".join(map(str, CPUS[:-1] or CPUS))]

        def burst() -> float:
            """Each is long enough for a few samples."""
            times = []
            for _ in range(15):
                target.do("seek 1000 300000")
                times.append(target.nanoseconds)
            return statistics.median(times)

        def added() -> float:
            before = burst()
            with Tracer("profile", "-p", target.pid, prefix=elsewhere) as tracer:
                during = burst()
                tracer.interrupt()
            return 100 * (2 * during / (before + burst()) - 1)

        (percent,) = bench.medians(15, added)
    yield Row("`profile` at 99 Hz, added to its target", "%", percent, under=1)


def long_runs(bench: Bench) -> Iterator[Row]:
    """The runs share one target and one minute."""
    minute = max(bench.size(60), 10)
    with Process(build("words", "-O2"), 10**9) as target, contextlib.ExitStack() as stack:

        def record(kind: str, *flags: str) -> tuple[Process, Path]:
            path = bench.scratch / f"minute-{kind}{len(flags)}.data"
            command = ["-o", path, "-p", target.pid, "-d", f"{minute}s", "--call-graph", kind]
            return stack.enter_context(Process(BINARY, "record", *command, *flags)), path

        def size(process: Process, path: Path) -> float:
            process.wait()
            return path.stat().st_size / 1e6

        runs = {kind: (record(kind), record(kind, "--no-names")) for kind in ("fp", "dwarf")}
        profile = [BINARY, "profile", "-p", target.pid, "-d"]
        long, short = (peak_memory(bench, *profile, f"{it}s") for it in (minute, minute // 10))
        title = f"Resident memory of `profile`, {minute} s"
        yield Row(title, "MB", long, (f"{minute // 10} s", short), at_most=1.1)
        for kind, (named, bare) in runs.items():
            title = f"A recording of {minute} s with its names, `--call-graph {kind}`"
            yield Row(title, "MB", size(*named), ("`--no-names`", size(*bare)), at_most=1.1)
