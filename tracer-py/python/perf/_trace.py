"""`perf.trace`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ._perf import live


def trace(events: str | Iterable[str] | None = None, **options: Any) -> live:
    """Traces system calls, as `ptrace-live trace` does. It takes the keywords of `live`.

    `events` has the names or classes of calls, and all are traced without it. Signals and exits
    come as samples of `signal:signal_deliver` and `sched:sched_process_exit`.
    """
    return live(events, calls=True, **options)
