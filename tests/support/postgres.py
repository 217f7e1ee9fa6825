"""Debian's PostgreSQL, on a Unix socket in a folder of its own."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .process import Process, run, wait_until

PROGRAMS = Path(os.environ.get("PTRACE_LIVE_POSTGRES", "/usr/lib/postgresql/15/bin"))


class Postgres:
    """A server that runs until `cleanup` closes."""

    def __init__(self, cleanup: ExitStack) -> None:
        self.folder = folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        shutil.chown(folder, 65534, 65534)
        nobody: dict[str, Any] = {"user": 65534, "group": 65534, "cwd": folder}
        # A plain user may not reach the folder in which they were unpacked.
        self.programs = programs = PROGRAMS
        if not PROGRAMS.is_relative_to("/usr"):
            shutil.copytree(PROGRAMS.parents[3], folder / "usr")
            self.programs = programs = folder / "usr/lib/postgresql/15/bin"
        run(programs / "initdb", "--no-sync", "-U", "shop", "-D", "data", **nobody)
        server = Process(programs / "postgres", "-D", "data", "-k", folder, "-h", "", **nobody)
        self.pid = cleanup.enter_context(server).pid
        cleanup.callback(run, programs / "pg_ctl", "stop", "-mimmediate", "-D", "data", **nobody)
        wait_until(lambda: "ready to accept" in server.stderr, "PostgreSQL")

    def query(self, *queries: str) -> None:
        commands = (f"--command={query}" for query in queries)
        run(self.programs / "psql", "-h", self.folder, "-U", "shop", "postgres", *commands)
