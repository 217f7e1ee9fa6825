"""Times, statistics and the names of syscalls and errors, for handler-style scripts."""

from __future__ import annotations

from typing import Any

import perf as _perf
from perf._handlers import context as _context

NSECS_PER_SEC = 1_000_000_000

FUTEX_WAIT = 0
FUTEX_WAKE = 1
FUTEX_PRIVATE_FLAG = 128
FUTEX_CLOCK_REALTIME = 256
FUTEX_CMD_MASK = ~(FUTEX_PRIVATE_FLAG | FUTEX_CLOCK_REALTIME)


def avg(total: float, n: int) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    """Seconds and nanoseconds together."""
    return secs * NSECS_PER_SEC + nsecs


def nsecs_secs(nsecs: int) -> int:
    return nsecs // NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    return f"{nsecs_secs(nsecs):5}.{nsecs_nsecs(nsecs):09}"


def add_stats(dict: dict[Any, Any], key: Any, value: float) -> None:
    """Keeps (min, max, avg, count) under `key`. As in perf, avg halves the weight of the past."""
    least, most, average, count = dict.get(key) or (value, value, value, 0)
    average = (average + value) / 2 if count else value
    dict[key] = (min(least, value), max(most, value), average, count + 1)


def clear_term() -> None:
    print("\x1b[H\x1b[2J")


def syscall_name(id: int) -> str:
    """On the recorded machine; the number itself if it has no name."""
    return _perf.syscall_name(id, _context.machine) or str(id)


def strerror(nr: int) -> str:
    """The name of an error number of either sign, such as "ENOENT"."""
    return _perf.arch_strerrno(nr, _context.machine) or f"Unknown {nr} errno"
