"""Helpers for the end-to-end tests and the benchmarks.

def test_calls_are_traced(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    target.do("thread seek 1000 5")
    assert numbers(tracer.stop(), 1000) == [0, 1, 2, 3, 4]
"""

from .build import build
from .environment import BINARY, CPUS, IN_GUEST, PARANOID, ROOT, TIMEOUT, kernel_at_least, scaled
from .perf import PerfRecord, PerfStat, perf
from .process import Process, run, wait_in_kernel, wait_until
from .tracer import Line, Tracer, json_lines, lost, of_type, ptrace_live, samples
from .workload import LSEEK, RENAME, Workload, numbers, word

__all__ = [
    "BINARY",
    "CPUS",
    "IN_GUEST",
    "LSEEK",
    "PARANOID",
    "RENAME",
    "ROOT",
    "TIMEOUT",
    "Line",
    "PerfRecord",
    "PerfStat",
    "Process",
    "Tracer",
    "Workload",
    "build",
    "json_lines",
    "kernel_at_least",
    "lost",
    "numbers",
    "of_type",
    "perf",
    "ptrace_live",
    "run",
    "samples",
    "scaled",
    "wait_in_kernel",
    "wait_until",
    "word",
]
