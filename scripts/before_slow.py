#!/usr/bin/env python3
"""Each slow system call, after the calls that its thread made just before it.

ptrace-live --pid PID -e 'syscalls:*' --spans | scripts/before_slow.py 10
"""

import argparse
import json
import signal
import sys
from collections import defaultdict, deque

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("milliseconds", type=float, help="a call that takes this long is slow")
parser.add_argument("--calls", type=int, default=5, help="how many earlier calls to show")
options = parser.parse_args()
# Ctrl-C stops the tracer, and the end of its output stops us.
signal.signal(signal.SIGINT, signal.SIG_IGN)

recent: defaultdict[int, deque[str]] = defaultdict(lambda: deque(maxlen=options.calls + 1))
for line in map(json.loads, sys.stdin):
    if line["type"] == "lost":
        print(f"warning: some events were lost ({line['reason']})", file=sys.stderr)
        recent.clear()  # what came before the gap was not just before
    elif line["type"] == "span" and "tid" in line:
        calls, took = recent[line["tid"]], line["duration"] / 1e6
        calls.append(f"{took:12.3f} ms  {line['event']} {line.get('decoded', {})}")
        if took >= options.milliseconds:
            print(f"thread {line['tid']}:", *calls, sep="\n", flush=True)
            calls.clear()
