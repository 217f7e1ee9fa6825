#!/usr/bin/env python3
"""System calls by name, and how many of them failed.

ptrace-live -e raw_syscalls:sys_exit -- ls | scripts/syscall_counts.py
"""

import json
import signal
import sys
from collections import Counter

signal.signal(signal.SIGINT, signal.SIG_IGN)  # read on until the tracer has stopped

calls: Counter[str] = Counter()
errors: Counter[str] = Counter()
lost = 0
for line in map(json.loads, sys.stdin):
    if line["type"] == "lost" and line["reason"] != "side_band":
        lost += line.get("count", 0)
    elif line.get("event") == "raw_syscalls:sys_exit" and line["type"] == "sample":
        decoded = line.get("decoded", {})
        name = decoded.get("syscall", f"#{line['fields']['id']}")
        calls[name] += 1
        errors[name] += "errno" in decoded

print(f"{'syscall':<24} {'calls':>10} {'errors':>10}")
for name, count in calls.most_common():
    print(f"{name:<24} {count:>10} {errors[name]:>10}")
if lost:
    print(f"warning: {lost} events were lost", file=sys.stderr)
