"""`soak.py SECONDS`, in a guest: churn, CPU hotplug and a reader that stalls, under eBPF.

At the end, samples plus lost must equal the calls made, and memory and descriptors be flat.
"""

import json
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import IN_GUEST, LSEEK, Tracer, Workload
from support.mounts import mount_tracefs_privately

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


def main() -> None:
    assert IN_GUEST, "this takes CPUs offline: run it with `cargo xtask soak`"
    length = int(sys.argv[1])
    mount_tracefs_privately()
    done = threading.Event()
    reader, writer = os.pipe()
    memory: list[int] = []
    descriptors: list[int] = []
    with ThreadPoolExecutor() as pool, Workload() as target, Workload() as twin:
        twin.do("background sleep 50 fork seek 2000 100")
        arguments = ["--engine", "bpf", "-m", "256K", "--follow", "--pid", target.pid, "-e", LSEEK]
        with Tracer(*arguments, stdout=writer) as tracer:
            os.close(writer)
            cycles, counts = pool.submit(hotplug, done), pool.submit(read, reader, done)
            try:
                start = report = time.monotonic()
                while (now := time.monotonic()) < start + length or len(memory) < 2:
                    target.do(CHURN)
                    memory.append(tracer.memory())
                    descriptors.append(tracer.descriptors())
                    if now >= report:
                        report += 30
                        state = f"{memory[-1] / 1e6:.1f} MB, {descriptors[-1]} descriptors"
                        print(f"{now - start:4.0f} s: {state}", flush=True)
            finally:
                done.set()
            print(f"{cycles.result()} CPU cycles, {len(memory) * TASKS:,} threads and processes")
            tracer.interrupt()

    calls, totals = len(memory) * CALLS, counts.result()
    print(f"{calls:,} calls:", dict(totals))
    accounted = totals["samples"] + totals["ring_full"] + totals["cpu_offline"]
    assert accounted == calls, f"samples plus lost is off by {accounted - calls}"
    assert totals["samples of the twin"] == 0
    half = len(memory) // 2
    for name, series, slack in ("memory", memory, MEMORY_SLACK), ("descriptors", descriptors, 2):
        first, second = max(series[:half]), max(series[half:])
        print(f"peak {name}: {first:,} in the first half, {second:,} in the second")
        assert second <= first + slack, f"{name} grew"


if __name__ == "__main__":
    main()
