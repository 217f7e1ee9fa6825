"""Runs ptrace-live on a pseudo-terminal, and reads its screen as a terminal would show it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import struct
import termios
from typing import Any

import pyte

from .environment import BINARY
from .process import Process

OTHER_SCREEN = re.compile(rb"\x1b\[\?1049([hl])")


class Terminal(Process):
    """`screen` is the one that a program takes over, and `scrolled` the one that it leaves."""

    def __init__(self, *args: object, columns: int = 110, rows: int = 30) -> None:
        self._master, self._slave = os.openpty()
        os.set_blocking(self._master, False)
        self.screen, self.scrolled = pyte.Screen(columns, rows), pyte.Screen(columns, 500)
        self._streams = {False: pyte.ByteStream(self.scrolled), True: pyte.ByteStream(self.screen)}
        self.is_taken_over = False
        self.resize(columns, rows)
        self._modes = termios.tcgetattr(self._slave)
        own: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), self._slave)
        super().__init__(
            BINARY,
            *args,
            env={"TERM": "xterm"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **own,
        )

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.hang_up()
        os.close(self._slave)

    def hang_up(self) -> None:
        if self._master >= 0:
            os.close(self._master)
        self._master = -1

    def resize(self, columns: int, rows: int) -> None:
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(self, keys: str) -> None:
        os.write(self._master, keys.encode())

    def read(self) -> str:
        """The text of the screen that is up."""
        data = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                data += os.read(self._master, 1 << 16)
        for place, part in enumerate(OTHER_SCREEN.split(data)):
            if place % 2:
                self.is_taken_over = part == b"h"
            else:
                self._streams[self.is_taken_over].feed(part)
        shown = self.screen if self.is_taken_over else self.scrolled
        return "\n".join(line.rstrip() for line in shown.display)

    def see(self, pattern: str) -> re.Match[str]:
        return self.expect(lambda: re.search(pattern, self.read()), repr(pattern))

    def finish(self, status: int = 0) -> str:
        """Waits for its end, checks that the terminal is as it was, and gives what is on it."""
        self.expect(lambda: self.read() and not self.running, "its end")
        self.wait(status)
        text = self.read()
        assert not self.is_taken_over and not self.screen.cursor.hidden
        assert termios.tcgetattr(self._slave) == self._modes
        return text
