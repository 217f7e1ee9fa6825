"""Drives workloads/driven.c, whose first comment lists the steps that it knows."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .build import build
from .process import Process
from .tracer import Line, samples

LSEEK = "syscalls:sys_enter_lseek"
RENAME = "task:task_rename"
"""A plain tracepoint that `name` hits once: the bpf engine takes syscalls another way."""


def word(text: str | bytes | Path) -> str:
    """Any name or path, as one word of a step."""
    return quote(os.fsencode(text))


def numbers(lines: list[Line], tag: int) -> list[int]:
    """The numbers of the calls that `seek TAG` made, in the order of the output."""
    calls = (sample["fields"] for sample in samples(lines, LSEEK))
    return [call["offset"] for call in calls if call["fd"] == tag]


class Workload(Process):
    """A process that does nothing until it is told to. `prefix` is a command that runs it."""

    def __init__(
        self, prefix: Sequence[object] = (), program: Path | None = None, **options: Any
    ) -> None:
        super().__init__(*prefix, program or build("driven"), **options)
        self._read = 0
        self.nanoseconds = 0
        """How long the last steps took."""
        self.inner_pid = self.result()[0]
        """Its pid in its own pid namespace."""

    def start(self, steps: str) -> None:
        self.send(steps.encode() + b"\n")

    def result(self) -> list[int]:
        """Waits for the steps that were started, and gives the ids of the tasks that they made."""
        end = self.expect(lambda: self._out.data.find(b"\n", self._read) + 1, "an answer")
        self.nanoseconds, *ids = map(int, self._out.data[self._read : end].split())
        self._read = end
        return ids

    def do(self, steps: str) -> list[int]:
        self.start(steps)
        return self.result()

    def settle(self) -> None:
        """Waits until the main thread sleeps, so that it causes no more events."""
        self.expect(lambda: "\nState:\tS" in Path(f"/proc/{self.pid}/status").read_text(), "sleep")

    def finish(self) -> None:
        """Lets the process exit."""
        self.close_stdin()
        self.wait()
