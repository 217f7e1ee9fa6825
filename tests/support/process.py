"""Child processes that cannot hang a test or outlive it."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeVar

from .environment import TIMEOUT

T = TypeVar("T")
P = TypeVar("P", bound="Process")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Polls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result


def wait_in_kernel(task: int, function: str) -> None:
    """Waits until a thread's stack in the kernel has a name like that. Linux 5.10 has no wchan."""
    stack = Path(f"/proc/{task}/stack")
    wait_until(lambda: function in stack.read_text(), f"a wait in {function}")


class Collector(threading.Thread):
    """Reads a pipe to its end, unless it is told to stall."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        super().__init__(daemon=True)
        self.pipe = pipe
        self.data = bytearray()
        self.flowing = threading.Event()

    def run(self) -> None:
        if self.pipe is None:
            return
        with self.pipe:
            while self.flowing.wait() and (chunk := os.read(self.pipe.fileno(), 1 << 20)):
                self.data += chunk


class Process:
    """A command in a process group of its own, whose output is collected as it comes.

    Arguments may be numbers or paths. `env` adds to the environment. With `stalled`, stdout is
    not read until `read_on` or `wait`. Other options are those of `subprocess.Popen`.
    """

    def __init__(
        self,
        *command: object,
        env: dict[str, Any] | None = None,
        stalled: bool = False,
        **options: Any,
    ) -> None:
        self.command = [os.fsdecode(a) if isinstance(a, bytes) else str(a) for a in command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.popen = subprocess.Popen(
            self.command,
            env={**os.environ, **{name: str(value) for name, value in (env or {}).items()}},
            start_new_session=True,
            **{**pipes, **options},
        )
        self.pid = self.popen.pid
        self._out, self._err = Collector(self.popen.stdout), Collector(self.popen.stderr)
        self._out.start()
        self._err.start()
        self._err.flowing.set()
        if not stalled:
            self.read_on()

    def __enter__(self: P) -> P:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __str__(self) -> str:
        return f"`{shlex.join(self.command)}`, whose stderr is:\n{self.stderr[-4000:]}"

    @property
    def output(self) -> bytes:
        """What has come on stdout so far."""
        return bytes(self._out.data)

    @property
    def stdout(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self._err.data.decode(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self.popen.returncode

    @property
    def running(self) -> bool:
        """An ended process is not reaped here, so its id stays ours to signal."""
        if self.returncode is not None:
            return False
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None

    def read_on(self) -> None:
        self._out.flowing.set()

    def stall(self) -> None:
        self._out.flowing.clear()

    def send(self, data: bytes) -> None:
        assert self.popen.stdin
        self.popen.stdin.write(data)
        self.popen.stdin.flush()

    def close_stdin(self) -> None:
        if self.popen.stdin:
            with contextlib.suppress(BrokenPipeError):
                self.popen.stdin.close()

    def expect(self, condition: Callable[[], T | None], what: str) -> T:
        """Like `wait_until`, but fails at once if the process ends first."""

        def look() -> T | None:
            if self.running:
                return condition()
            status = self.wait(status=None)
            result = condition()
            assert result, f"status {status} before {what} from {self}"
            return result

        return wait_until(look, f"{what} from {self}")

    def signal(self, number: int) -> None:
        if self.running:
            os.kill(self.pid, number)

    def pause(self) -> None:
        """Sends SIGSTOP, and returns once every thread has stopped."""
        self.signal(signal.SIGSTOP)
        stopped = os.WSTOPPED | os.WNOHANG
        self.expect(lambda: os.waitid(os.P_PID, self.pid, stopped), "a stop")

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/fd"))

    def memory(self, kind: str = "RssAnon") -> int:
        """A figure of /proc/PID/status, in bytes. The default leaves out rings and files."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return 1024 * int(status.split(f"\n{kind}:")[1].split()[0])

    def wait(self, status: int | None = 0, timeout: float = TIMEOUT) -> int:
        """Waits for the end and for all output. Checks the status, unless `status` is None."""
        self.read_on()
        try:
            wait_until(lambda: not self.running, f"the end of {self}", timeout)
        finally:
            self.kill()
        ended = self.popen.wait()
        assert "panicked at" not in self.stderr, f"a panic in {self}"
        assert status in (None, ended), f"status {ended}, not {status}, from {self}"
        return ended

    def kill(self) -> None:
        """Ends the process and whatever is left of its group."""
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.popen.wait(TIMEOUT)
            self.close_stdin()
            self.read_on()
            self._out.join(TIMEOUT)
            self._err.join(TIMEOUT)


def run(
    *command: object,
    status: int | None = 0,
    input: bytes = b"",
    timeout: float = TIMEOUT,
    **options: Any,
) -> Process:
    """Runs a command to its end, and checks its status unless `status` is None."""

    def feed() -> None:
        with contextlib.suppress(BrokenPipeError, ValueError):
            if input:
                process.send(input)
        process.close_stdin()

    with Process(*command, **options) as process:
        threading.Thread(target=feed, daemon=True).start()
        process.wait(status, timeout)
        return process
