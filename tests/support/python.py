"""What the tests of the `perf` module share."""

from __future__ import annotations

import os
import struct
import sys
from pathlib import Path
from textwrap import dedent
from typing import Any

import perf

import support

from . import Process

PIPE_HEADER = b"PERFILE2" + struct.pack("Q", 16)


def script(*args: object, env: dict[str, str] | None = None, **options: Any) -> Process:
    """`ptrace-live script ARGS`, with the interpreter that runs the tests."""
    env = {"PTRACE_LIVE_PYTHON": sys.executable, **(env or {})}
    return support.ptrace_live("script", *args, env=env, **options)


def write(path: Path, source: str) -> Path:
    path.write_text(dedent(source))
    return path


def record(path: Path, *args: object) -> Path:
    support.perf("record", "--no-buildid-cache", "--no-bpf-event", "-m", "4M", "-o", path, *args)
    return path


def read(path: Path, **keywords: Any) -> list[perf.sample_event]:
    """The samples of a recording, which outlive their session."""
    kept: list[perf.sample_event] = []
    with perf.session(perf.data(path), sample=kept.append, **keywords) as session:
        session.process_events()
    return kept


def resources() -> tuple[list[str], list[str]]:
    """This process's descriptors but for pipes, and its mappings of rings and recordings."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    ours = [line for line in maps if "anon_inode" in line or line.endswith(".data")]
    links = [os.readlink(entry) for entry in os.scandir("/proc/self/fd")]
    return sorted(link for link in links if not link.startswith("pipe:")), ours


def packed(kind: int, layout: str, *values: object, misc: int = 0) -> bytes:
    body = struct.pack("=" + layout, *values)
    return struct.pack("IHH", kind, misc, 8 + len(body)) + body


def made_up_header(sample_type: int, *ids: int) -> bytes:
    """The start of a pipe-mode recording of cpu-clock."""
    attr = (perf.TYPE_SOFTWARE, 64, perf.COUNT_SW_CPU_CLOCK, 1, sample_type)
    return PIPE_HEADER + packed(64, f"IIQQQ32x{len(ids)}Q", *attr, *ids)
