#!/usr/bin/env python3
"""Time in softirqs, by vector.

ptrace-live -e irq:softirq_entry,irq:softirq_exit -d 5s | scripts/softirq_time.py
"""

import json
import signal
import sys
from collections import defaultdict

# Ctrl-C stops the tracer, and the end of its output stops us.
signal.signal(signal.SIGINT, signal.SIG_IGN)

entered: dict[int, tuple[int, int]] = {}  # for each CPU, the running vector and its start
runs: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])  # count, total, longest
for line in map(json.loads, sys.stdin):
    if line["type"] == "lost":
        print(f"warning: some events were lost ({line['reason']})", file=sys.stderr)
        entered.clear()  # an entry from before the gap must not meet an exit from after it
    elif line.get("event") == "irq:softirq_entry":
        entered[line["cpu"]] = line["fields"]["vec"], line["time"]
    elif line.get("event") == "irq:softirq_exit" and line["cpu"] in entered:
        vector, start = entered.pop(line["cpu"])
        if vector == line["fields"]["vec"]:
            run = runs[line.get("decoded", {}).get("vec", str(vector))]
            took = line["time"] - start
            run[:] = run[0] + 1, run[1] + took, max(run[2], took)

print(f"{'vector':<10} {'count':>9} {'total us':>12} {'longest us':>12}")
for name, (count, total, longest) in sorted(runs.items(), key=lambda item: -item[1][1]):
    print(f"{name:<10} {count:>9} {total / 1000:>12.1f} {longest / 1000:>12.1f}")
