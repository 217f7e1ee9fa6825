#!/usr/bin/env python3
"""Says when a system call of a process becomes much slower than it has been.

scripts/latency_alarm.py PID
"""

import argparse
import contextlib
import statistics
from collections import defaultdict, deque

import perf

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("pid", type=int)
parser.add_argument("--interval", type=float, default=1, help="in seconds")
parser.add_argument("--factor", type=float, default=5, help="how many times slower is much")
options = parser.parse_args()

# Each call's median in the last intervals that had it.
history: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=60))
rows = perf.summarize(
    "raw_syscalls:syscall", pid=options.pid, by="syscall", interval=options.interval
)
with rows, contextlib.suppress(KeyboardInterrupt):
    print(rows.banner, flush=True)
    for row in rows:
        name, median = row.get("by", {}).get("syscall"), row["p50"]
        if len(history[name]) >= 3 and median > options.factor * (
            usual := statistics.median(history[name])
        ):
            print(f"{name} takes {median / 1e3:.0f} us, after {usual / 1e3:.0f} us", flush=True)
        history[name].append(median)
