"""Starts ptrace-live and its peers on a workload, and waits until they trace."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from support import LSEEK, PerfRecord, Process, Tracer, Workload

LOSS = 3
"""The status of --fail-on-loss."""

Start = Callable[..., Process]


def ours(target: Workload, *flags: str, **options: Any) -> Process:
    options.setdefault("stdout", subprocess.DEVNULL)
    return Tracer("--fail-on-loss", "--pid", target.pid, "-e", LSEEK, *flags, **options)


def perf_record(target: Workload, **options: Any) -> Process:
    return PerfRecord(Path("/dev/null"), "-m", "16M", "-p", target.pid, "-e", LSEEK, **options)


def strace(target: Workload, **options: Any) -> Process:
    tool = Process("strace", "-fTZ", "-o", "/dev/null", "-p", target.pid, **options)
    tool.expect(lambda: "attached" in tool.stderr, "its target")
    return tool


def bpftrace(program: str) -> Start:
    """`PID` in the program stands for the target's."""

    def start(target: Workload, **options: Any) -> Process:
        options.setdefault("stdout", subprocess.DEVNULL)
        text = program.replace("PID", str(target.pid))
        tool = Process("bpftrace", "-f", "json", "-p", target.pid, "-e", text, **options)
        waiting = Path(f"/proc/{tool.pid}/wchan")
        tool.expect(lambda: re.search("epoll|ep_poll", waiting.read_text()), "its main loop")
        return tool

    return start


bpftrace_printing = bpftrace(f"""tracepoint:{LSEEK} /pid == PID/ {{
    printf("%lu %d %d %d %s %d %ld %d\\n",
           nsecs, cpu, pid, tid, comm, args.fd, args.offset, args.whence);
}}""")
