"""`soak.py SECONDS`, in a guest: churn, CPU hotplug and a reader that stalls, under eBPF.

A plain trace, the flight recorder, `summarize -I` and `top` all watch one workload. At the end,
samples plus lost must equal the calls made, and memory and descriptors be flat.
"""

import contextlib
import json
import os
import random
import re
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median_high

from support import IN_GUEST, LSEEK, Tracer, Workload, lost, of_type, ptrace_live
from support.environment import prepare_process
from support.terminal import Terminal

CHURN = "repeat 10 threads 3 seek 1000 300 fork seek 1010 100 exec self thread seek 1020 100"
CALLS, TASKS = 10 * 3 * 500, 10 * 3 * 3
MEMORY_SLACK = 4 << 20


def hotplug(done: threading.Event) -> int:
    chance, cycles = random.Random(1), 0
    while not done.wait(chance.uniform(1, 5)):
        online = Path(f"/sys/devices/system/cpu/cpu{chance.randint(1, 3)}/online")
        online.write_text("0")
        done.wait(chance.choice([0, 0.1, 2]))
        online.write_text("1")
        cycles += 1
    return cycles


def read(pipe: int, done: threading.Event) -> Counter[str]:
    """Counts samples, and lost ones by reason. The first stall comes at once, and is long."""
    chance, totals = random.Random(2), Counter[str]()
    done.wait(20)
    next_stall = time.monotonic() + 20
    with open(pipe, "rb", buffering=1 << 20) as lines:
        for line in lines:
            if line.startswith(b'{"type":"sample"'):
                totals["samples"] += 1
                totals["samples of the twin"] += b'"fd":2000,' in line
            else:
                gap = json.loads(line)
                totals[gap["reason"]] += gap.get("count", 0)
            if time.monotonic() > next_stall:
                done.wait(chance.uniform(1, 20))
                next_stall = time.monotonic() + chance.uniform(10, 30)
    return totals


def check_flatness(name: str, readings: list[tuple[int, int]]) -> None:
    """The first quarter is for warming up. A reading may or may not fall in a dump or a stall, so
    memory is compared by its medians."""
    quarter = len(readings) // 4
    checks: list[tuple[str, Callable[[Sequence[int]], int], int]] = [
        ("median memory", median_high, MEMORY_SLACK),
        ("peak descriptors", max, 2),
    ]
    for (what, measure, slack), series in zip(checks, zip(*readings)):
        early, late = measure(series[quarter : 2 * quarter]), measure(series[-quarter:])
        print(f"{name}: {what} {early:,} in the second quarter, {late:,} in the last")
        assert late <= early + slack, f"{what} grew"
    print(f"{name}: peak memory {max(readings)[0]:,}")


def check_total(name: str, seen: int, missed: int, calls: int) -> None:
    print(f"{name}: {seen:,} seen and {missed:,} lost, of {calls:,} calls")
    assert seen + missed == calls, f"samples plus lost is off by {seen + missed - calls}"


def main() -> None:
    assert IN_GUEST, "this takes CPUs offline: run it with `cargo xtask soak`"
    length = int(sys.argv[1])
    prepare_process()
    done, rounds = threading.Event(), 0
    reader, writer = os.pipe()
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        own = stack.enter_context
        target, twin, folder = own(Workload()), own(Workload()), own(tempfile.TemporaryDirectory())
        twin.do("background sleep 50 fork seek 2000 100")
        tasks = ["--follow", "--pid", target.pid]
        same = ["--engine", "bpf", *tasks, "-e", LSEEK]
        plain = own(Tracer(*same, "-m", "256K", stdout=writer))
        os.close(writer)
        flight = own(Tracer("record", "--last=5s", "--max-size=4M", "-g", *same, cwd=folder))
        summary = own(Tracer("summarize", "--format=json", "-I", "1s", "--by", "tid,fd", *same))
        # Its totals have a row for each thread up to that limit, which must come in the first half.
        top = own(Terminal("top", "--max-groups=1000", *tasks))
        top.see("syscall")
        tools = {"trace": plain, "flight recorder": flight, "summarize": summary, "top": top}
        readings: dict[str, list[tuple[int, int]]] = {name: [] for name in tools}
        cycles, counts = pool.submit(hotplug, done), pool.submit(read, reader, done)
        try:
            start = report = time.monotonic()
            while (now := time.monotonic()) < start + length or rounds < 4:
                target.do(CHURN)
                rounds += 1
                top.read()
                for name, tool in tools.items():
                    readings[name].append((tool.memory(), tool.descriptors()))
                if now >= report:
                    report += 30
                    flight.signal(signal.SIGUSR2)
                    top.press("\t")
                    sizes = (f"{name} {it[-1][0] / 1e6:.1f} MB" for name, it in readings.items())
                    print(f"{now - start:4.0f} s:", ", ".join(sizes), flush=True)
        finally:
            done.set()
        print(f"{cycles.result()} CPU cycles, {rounds * TASKS:,} threads and processes")
        top.press("q")
        top.finish()
        for tracer in plain, flight, summary:
            tracer.interrupt()
        files = list(Path(folder).glob("perf.data.*"))
        assert files and all(ptrace_live("script", "-i", path).output for path in files)

    calls, totals = rounds * CALLS, counts.result()
    check_total("trace", totals["samples"], totals["ring_full"] + totals["cpu_offline"], calls)
    assert totals["samples of the twin"] == 0
    groups = of_type(summary.lines, "group")
    check_total("summarize", sum(it["count"] for it in groups), lost(summary.lines), calls)
    seen, missed = re.findall(r"(?m)^(\d+) samples, (\d+) lost", flight.stderr)[-1]
    check_total("flight recorder", int(seen), int(missed), calls)
    for name, series in readings.items():
        check_flatness(name, series)


if __name__ == "__main__":
    main()
