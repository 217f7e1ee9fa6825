"""Probes a command that runs by itself."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .environment import kernel_at_least
from .tracer import Line, json_lines, of_type, ptrace_live

FAR = "far" if kernel_at_least(6, 0) else None
"""What is read of a string of workloads/shop.c, whose page is not resident."""


def arguments(program: Path, flags: tuple[object, ...], mode: str = "") -> list[object]:
    """`@` in a flag stands for the program's path. `mode` is its argument."""
    return [*(str(flag).replace("@", str(program)) for flag in flags), "--", program, mode]


def hits(program: Path, *flags: object, mode: str = "") -> list[Line]:
    """The samples and spans of a run that lost nothing."""
    lines = json_lines(ptrace_live(*arguments(program, flags, mode)).output)
    assert not of_type(lines, "lost")
    return [line for line in lines if line["type"] in ("sample", "span")]


def column(lines: list[Line], name: str) -> list[Any]:
    """A field of each line; None where it is left out."""
    return [line["fields"].get(name) for line in lines]


def refusal(program: Path, *flags: object) -> str:
    refused = ptrace_live(*arguments(program, flags), status=None)
    assert refused.returncode != 0 and "tracing" not in refused.stderr.split(" ")[0]
    return refused.stderr
