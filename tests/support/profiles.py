"""Runs `profile`, and looks at its stacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .build import build
from .tracer import Line, json_lines, ptrace_live

OPTIMISED = ("-O2", "-fomit-frame-pointer")
HOT = ["mix", "inner", "middle", "outer", "main"]
"""Where workloads/hot.c spends its time, leaf first."""


def hot(*flags: str, compiler: str = "") -> Path:
    return build("hot", *OPTIMISED, *flags, compiler=compiler)


def profile(*args: object, **options: Any) -> list[Line]:
    return json_lines(ptrace_live("profile", "--format=json", *args, **options).output)


def has(stack: Sequence[str], chain: Sequence[str]) -> bool:
    return any(stack[at : at + len(chain)] == chain for at in range(len(stack)))


def share(groups: list[Line], chain: Sequence[str]) -> float:
    """Which part of the samples has those frames in a row."""
    found = sum(group["count"] for group in groups if has(group["by"]["stack"], chain))
    return float(found / sum(group["count"] for group in groups))


def heaviest(groups: list[Line]) -> list[str]:
    """The names of the stack that has most samples."""
    counts: Counter[tuple[str, ...]] = Counter()
    for group in groups:
        counts[tuple(group["by"]["stack"])] += group["count"]
    return list(counts.most_common(1)[0][0])
