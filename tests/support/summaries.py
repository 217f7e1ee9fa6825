"""Runs `ptrace-live summarize`, and reads its rows."""

from __future__ import annotations

from typing import Any

from .environment import kernel_at_least
from .tracer import Line, json_lines, of_type, ptrace_live

JSON = ("summarize", "--format", "json")
IN_KERNEL = "adding up in the kernel"
KERNEL_ADDS = kernel_at_least(5, 12)
"""Before that, a summary's samples go through the rings."""


def rows(lines: list[Line]) -> list[Line]:
    """The rows of a run that lost nothing. Each must agree with its own histogram."""
    assert not of_type(lines, "lost")
    groups = of_type(lines, "group")
    for row in groups:
        assert ("by" in row) != row.get("other", False)
        if "sum" in row:
            buckets = row["histogram"]
            assert sum(bucket["count"] for bucket in buckets) == row["count"]
            assert buckets[0]["from"] <= row["min"] < buckets[0]["to"]
            assert buckets[-1]["from"] <= row["max"] < buckets[-1]["to"]
            assert row["min"] <= row["p50"] <= row["p90"] <= row["p99"] <= row["max"]
    return groups


def summary(*args: object, **options: Any) -> list[Line]:
    return rows(json_lines(ptrace_live(*JSON, *args, **options).output))


def counts(groups: list[Line]) -> dict[Any, int]:
    """Each row's count, by the value of its key or by those of its keys; None for `other`."""
    found: dict[Any, int] = {}
    for row in groups:
        values = [tuple(it) if isinstance(it, list) else it for it in row.get("by", {}).values()]
        key = None if "other" in row else values[0] if len(values) == 1 else tuple(values)
        found[key] = found.get(key, 0) + row["count"]
    return found
