"""Runs ptrace-live and reads its JSON lines."""

from __future__ import annotations

import json
import re
import signal
from collections.abc import Callable, Sequence
from typing import Any

from .environment import BINARY
from .process import Process, run

Line = dict[str, Any]


def _no_repeated_keys(pairs: list[tuple[str, Any]]) -> Line:
    result = dict(pairs)
    assert len(result) == len(pairs), f"a key is repeated in {pairs}"
    return result


def _no_constant(name: str) -> None:
    raise AssertionError(f"{name} is not JSON")


_STRICT = json.JSONDecoder(object_pairs_hook=_no_repeated_keys, parse_constant=_no_constant)


def json_lines(output: bytes | str) -> list[Line]:
    """Parses strictly: UTF-8, whole lines, no repeated keys, and a `type` on every line."""
    *rows, rest = (output if isinstance(output, str) else output.decode()).split("\n")
    assert not rest, f"the last line is unfinished: {rest!r}"
    lines = [_STRICT.decode(row) for row in rows]
    assert all("type" in line for line in lines)
    return lines


def of_type(lines: list[Line], kind: str) -> list[Line]:
    return [line for line in lines if line["type"] == kind]


def samples(lines: list[Line], event: str | None = None) -> list[Line]:
    return [line for line in of_type(lines, "sample") if event in (None, line["event"])]


def lost(lines: list[Line], reasons: Sequence[str] = ("ring_full", "cpu_offline")) -> int:
    """How many samples were reported lost; by default, for the reasons whose counts are exact."""
    return sum(line.get("count", 0) for line in of_type(lines, "lost") if line["reason"] in reasons)


def ptrace_live(*args: object, prefix: Sequence[object] = (), **options: Any) -> Process:
    """Runs ptrace-live to its end. The options are those of `run`."""
    return run(*prefix, BINARY, *args, **options)


class Tracer(Process):
    """A running ptrace-live (or `ptrace-live record`) whose events are all live.

    `prefix` is a command that execs it, such as `["prlimit", "--nofile=256"]`.
    """

    def __init__(self, *args: object, prefix: Sequence[object] = (), **options: Any) -> None:
        super().__init__(*prefix, BINARY, *args, **options)
        self._lines: list[Line] = []
        self._parsed = 0
        try:
            ready = self.expect(lambda: re.search(r"(?m)^tracing.*\n", self.stderr), "`tracing`")
        except BaseException:
            self.kill()
            raise
        self.banner = ready.group()

    @property
    def lines(self) -> list[Line]:
        """The lines so far."""
        data = self._out.data
        end = data.rfind(b"\n") + 1 if self.returncode is None else len(data)
        self._lines += json_lines(bytes(data[self._parsed : end]))
        self._parsed = end
        return self._lines

    def wait_for(self, condition: Callable[[list[Line]], object]) -> list[Line]:
        """Waits until `condition` holds for the lines so far, and returns them."""
        self.expect(lambda: condition(self.lines), "the expected lines")
        return self.lines

    def finish(self, status: int | None = 0) -> list[Line]:
        """Waits for the tracer to stop by itself, and returns every line."""
        self.wait(status)
        return self.lines

    def interrupt(self, number: int = signal.SIGINT, status: int | None = 0) -> None:
        """Stops the tracer by a signal, even a paused one, and leaves its output unparsed."""
        self.signal(number)
        self.resume()
        self.wait(status)

    def stop(self, number: int = signal.SIGINT, status: int | None = 0) -> list[Line]:
        """Stops the tracer by a signal, and returns every line."""
        self.interrupt(number, status)
        return self.lines
