#!/usr/bin/env python3
"""The processes that a command started, as a tree, with how long each one lived.

ptrace-live --task-events -- make | scripts/process_tree.py
"""

import json
import signal
import sys
from dataclasses import dataclass, field


@dataclass
class Process:
    name: str
    start: int
    end: int | None = None
    children: list["Process"] = field(default_factory=list)


def show(process: Process, depth: int) -> None:
    life = f"{(process.end - process.start) / 1e6:.1f} ms" if process.end else "running"
    print(f"{life:>12}  {'  ' * depth}{process.name!r}")
    for child in process.children:
        show(child, depth + 1)


signal.signal(signal.SIGINT, signal.SIG_IGN)  # read on until the tracer has stopped

roots: list[Process] = []
living: dict[int, Process] = {}
for line in map(json.loads, sys.stdin):
    if line["type"] == "lost":
        print(f"warning: some events were lost ({line['reason']})", file=sys.stderr)
    elif "pid" not in line or line["pid"] != line["tid"]:
        continue  # a thread
    elif line["type"] == "exit" and line["pid"] in living:
        living.pop(line["pid"]).end = line["time"]
    elif line["type"] == "comm" and line["pid"] in living:
        living[line["pid"]].name = line["comm"]
    elif line["type"] in ("fork", "comm"):
        parent = living.get(line.get("ppid", 0))
        living[line["pid"]] = Process(line.get("comm", "?"), line["time"])
        (parent.children if parent else roots).append(living[line["pid"]])

for root in roots:
    show(root, 0)
