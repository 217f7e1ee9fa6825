"""Reads a recording, with ptrace-live and with perf."""

from __future__ import annotations

import re
from typing import Any

from .perf import perf
from .tracer import Line, json_lines, ptrace_live


def script(path: object, *args: object, **options: Any) -> list[Line]:
    return json_lines(ptrace_live("script", "-i", path, *args, **options).output)


def perf_lines(path: object, *args: object, **options: Any) -> list[str]:
    """What `perf script` prints, which it must do without a warning."""
    result = perf("script", "--ns", "-i", path, *args, **options)
    assert not result.stderr
    return [" ".join(line.split()) for line in result.stdout.splitlines() if line.strip()]


def tasks_in(path: object) -> set[int]:
    """The processes that wrote a record, or that have a name or a map, as perf sees them."""
    shown = ["--show-task-events", "--show-mmap-events", "--hide-call-graph"]
    text = "\n".join(perf_lines(path, "-F", "pid", *shown))
    pids = re.findall(r"(?m)(?:^|_MMAP2? |_COMM.*:|_EXIT\()(\d+)\b", text)
    return set(map(int, pids)) - {0}
