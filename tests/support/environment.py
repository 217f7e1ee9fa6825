"""Where things are, and what kind of machine this is."""

import os
import platform
import re
import signal
from pathlib import Path

from .mounts import mount_tracefs_privately

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("PTRACE_LIVE") or ROOT / "target/debug/ptrace-live").resolve()

IN_GUEST = "PTRACE_LIVE_GUEST" in os.environ

ARCH = os.environ.get("PTRACE_LIVE_ARCH", platform.machine())
"""What workloads are built for."""

IS_FOREIGN = "PTRACE_LIVE_FOREIGN" in os.environ or platform.machine() != ARCH
"""The tests are for a guest of another architecture, which has no `perf` module and no Rust."""

PARANOID = Path("/proc/sys/kernel/perf_event_paranoid")

CPUS = sorted(os.sched_getaffinity(0))

TIMEOUT = 180 if IN_GUEST else 90
"""Seconds after which any one wait counts as a hang, however loaded the machine is."""


def prepare_process() -> None:
    """Sets up what every tool that this process starts will inherit."""
    mount_tracefs_privately()
    # No tool asks a server but a test's own.
    os.environ.pop("DEBUGINFOD_URLS", None)
    # A background job ignores SIGINT, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def scaled(count: int) -> int:
    """How many of `count` repetitions to make here: an emulated guest makes a fiftieth."""
    return max(count // 50, 1) if IN_GUEST else count


def kernel_at_least(major: int, minor: int) -> bool:
    running = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
    return running >= (major, minor)


HAS_FENTRY = ARCH == "x86_64" and kernel_at_least(5, 19)
"""Whether the kernel's functions are probed by fentry and fexit, where those are allowed."""
