#!/usr/bin/env python3
"""How long each thread of one process waited for a CPU, once it was woken or preempted.

ptrace-live --pid PID --involving -e 'sched:sched_wakeup*,sched:sched_switch' -d 5s |
    scripts/run_queue_latency.py PID
"""

import argparse
import json
import signal
import sys
from collections import defaultdict

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("pid", type=int)
pid = parser.parse_args().pid
signal.signal(signal.SIGINT, signal.SIG_IGN)  # read on until the tracer has stopped

# Fields hold the kernel's own thread ids, which differ from ours inside a container.
tids: dict[int, int] = {}
ready_since: dict[int, int] = {}
waits: defaultdict[int, list[int]] = defaultdict(list)
for line in map(json.loads, sys.stdin):
    event, fields = line.get("event", ""), line.get("fields")
    if line["type"] == "lost":
        ready_since.clear()
        print(f"warning: some events were lost ({line['reason']})", file=sys.stderr)
    elif event.startswith("sched:sched_wakeup"):
        ready_since[fields["pid"]] = line["time"]
    elif event == "sched:sched_switch":
        leaving, coming = fields["prev_pid"], fields["next_pid"]
        if line.get("pid") == pid and "tid" in line:
            tids[leaving] = line["tid"]
        if line["decoded"]["prev_state"].startswith("R"):
            ready_since[leaving] = line["time"]
        else:
            ready_since.pop(leaving, None)
        if coming in ready_since:
            waits[coming].append(line["time"] - ready_since.pop(coming))

print(f"{'tid':>8} {'waits':>8} {'total us':>12} {'median us':>12} {'longest us':>12}")
for thread in sorted(tids.keys() & waits.keys(), key=lambda thread: -sum(waits[thread])):
    times = sorted(wait / 1e3 for wait in waits[thread])
    figures = (f"{figure:>12.1f}" for figure in (sum(times), times[len(times) // 2], times[-1]))
    print(f"{tids[thread]:>8} {len(times):>8}", *figures)
