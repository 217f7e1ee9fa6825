#!/usr/bin/env python3
"""How long each thread was off the CPU: after it blocked, and after it was preempted.

ptrace-live --pid PID --switch-events -d 5s | scripts/off_cpu.py
"""

import json
import signal
import sys
from collections import Counter

signal.signal(signal.SIGINT, signal.SIG_IGN)  # read on until the tracer has stopped

left: dict[int, tuple[int, bool]] = {}  # when each thread left its CPU, and if it was preempted
switches: Counter[int] = Counter()
away: Counter[tuple[int, bool]] = Counter()
for line in map(json.loads, sys.stdin):
    if line["type"] == "lost":
        left.clear()
        print(f"warning: some events were lost ({line['reason']})", file=sys.stderr)
    elif line["type"] != "switch" or not line.get("tid"):
        continue  # the idle task, 0, is on every CPU at once
    elif line["out"]:
        left[line["tid"]] = line["time"], line["preempted"]
    elif line["tid"] in left:
        since, preempted = left.pop(line["tid"])
        switches[line["tid"]] += 1
        away[line["tid"], preempted] += line["time"] - since

print(f"{'tid':>8} {'switches':>10} {'blocked ms':>12} {'preempted ms':>14}")
for tid in sorted(switches, key=lambda tid: -away[tid, False] - away[tid, True]):
    blocked_ms, preempted_ms = away[tid, False] / 1e6, away[tid, True] / 1e6
    print(f"{tid:>8} {switches[tid]:>10} {blocked_ms:>12.3f} {preempted_ms:>14.3f}")
