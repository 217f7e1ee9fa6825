"""perf, the second opinion."""

from __future__ import annotations

import os
import select
import signal
from pathlib import Path
from typing import Any

from .environment import TIMEOUT
from .process import Process, run


def perf(*args: object, **options: Any) -> Process:
    """Runs perf to its end. The options are those of `run`."""
    return run("perf", *args, **options)


class Attached(Process):
    """A perf command whose events are live by the time that it is made."""

    def __init__(self, tool: str, *args: object, **options: Any) -> None:
        commands, ours = os.pipe()
        answers, theirs = os.pipe()
        self._control = [os.fdopen(ours, "wb", 0), os.fdopen(answers, "rb", 0)]
        control = ["--delay=-1", f"--control=fd:{commands},{theirs}"]
        super().__init__("perf", tool, *control, *args, pass_fds=(commands, theirs), **options)
        os.close(commands)
        os.close(theirs)
        os.write(ours, b"enable\n")
        if not (select.select([answers], [], [], TIMEOUT)[0] and os.read(answers, 16)):
            self.kill()
            raise AssertionError(f"no events were enabled by {self}")

    def kill(self) -> None:
        super().kill()
        for pipe in self._control:
            pipe.close()

    def interrupt(self) -> None:
        self.signal(signal.SIGINT)
        assert self.wait(status=None) in (0, -signal.SIGINT), f"failure of {self}"


class PerfRecord(Attached):
    """`perf record -o PATH ARGS`, for `-p` or `-t`. It leaves perf's build-id cache alone."""

    def __init__(self, path: Path, *args: object, **options: Any) -> None:
        self.path = path
        super().__init__(
            "record", "--no-buildid-cache", "--no-bpf-event", "-o", path, *args, **options
        )

    def stop(self) -> Path:
        self.interrupt()
        return self.path


class PerfStat(Attached):
    """`perf stat ARGS`, for `-p` or `-t`."""

    def __init__(self, *args: object, **options: Any) -> None:
        super().__init__("stat", "--field-separator=\t", *args, **options)

    def stop(self) -> dict[str, float]:
        """The count of each event that could be counted."""
        self.interrupt()
        rows = [line.split("\t") for line in self.stderr.splitlines()]
        return {row[2]: float(row[0]) for row in rows if len(row) > 2 and row[0][:1].isdigit()}
