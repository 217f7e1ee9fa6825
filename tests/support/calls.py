"""Reads the text of `trace`, and that of strace, which is alike."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .process import run
from .tracer import Line, json_lines, ptrace_live

TRACE = ("trace", "--format", "json")

_CALL = re.compile(r"(\w+)\((.*)\) += (.*?)(?:  <[^<>]*>)?")
_OUR_LINE = re.compile(r"[ -]\d+\.\d{6} .*?/(\d+)  (.*)")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: str
    result: str


def _calls(lines: list[str]) -> list[Call]:
    return [Call(*found.groups()) for found in map(_CALL.fullmatch, lines) if found]


def bodies(text: str) -> list[str]:
    """The lines of `trace`, less their times, threads and durations."""
    found = filter(None, map(_OUR_LINE.fullmatch, text.splitlines()))
    return [re.sub(r"  <[\d.,]+ \S+>$", "", line[2]) for line in found]


def traced(*args: object, **options: Any) -> list[str]:
    """The `bodies` of a run, which must lose nothing."""
    return bodies(ptrace_live("trace", "--fail-on-loss", *args, **options).stderr)


def traced_json(*args: object, **options: Any) -> list[Line]:
    return json_lines(ptrace_live(*TRACE, "--fail-on-loss", *args, **options).output)


def by_trace(folder: Path, *command: object) -> list[list[Call]]:
    """The calls of each thread of a command, whose addresses are the same in every run."""
    output = folder / "trace.txt"
    ptrace_live("trace", "--fail-on-loss", "-o", output, "--", *command, prefix=["setarch", "-R"])
    threads: dict[int, list[str]] = {}
    for found in map(_OUR_LINE.fullmatch, output.read_text().splitlines()):
        assert found
        threads.setdefault(int(found[1]), []).append(found[2])
    return [_calls(lines) for _, lines in sorted(threads.items())]


def by_strace(folder: Path, *command: object) -> list[list[Call]]:
    run("setarch", "-R", "strace", "-ff", "-y", "-s", 999, "-o", folder / "strace", *command)
    paths = sorted(folder.glob("strace.*"), key=lambda path: int(path.suffix[1:]))
    return [_calls(path.read_text().splitlines()) for path in paths]
