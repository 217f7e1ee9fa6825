"""Benchmarks of `trace`."""

from __future__ import annotations

import re
from collections.abc import Iterator

from measure import Bench, Row
from support import BINARY, run
from tools import LOSS

TREES = ["/usr/share", "/usr/lib", "/usr/include"]
JOBS = {
    "`find`": ["find", *TREES, "-size", "+1G"],
    "`tar`": ["tar", "-cf", "/dev/zero", "-C", "/usr", "share", "include"],
}


def costs(bench: Bench) -> Iterator[Row]:
    output, faults = bench.scratch / "calls.txt", set()

    def took(job: list[str], *tool: object) -> float:
        """The job's own time, without the tool's start and end."""
        timed = ["bash", "-c", 'TIMEFORMAT="took %R"; time "$@"', "-", *job]
        done = run(*tool, *timed, status=None, timeout=600)
        assert done.returncode in (0, LOSS), str(done)
        faults.update(["loss"] if done.returncode else [])
        output.unlink(missing_ok=True)
        return 1000 * float(re.findall(r"took ([\d.]+)", done.stderr)[0])

    tools: list[list[object]] = [
        [],
        [BINARY, "trace", "--fail-on-loss", "-o", output, "--"],
        ["strace", "-f", "-y", "-o", output],
    ]
    peers = {"`strace -f -y`": 0.1}
    if run("perf", "trace", "-o", "/dev/null", "true", status=None).returncode == 0:
        tools.append(["perf", "trace", "-o", output, "--"])
        peers["`perf trace`"] = 1
    for title, job in JOBS.items():
        took(job)
        faults.clear()
        trials = [lambda job=job, tool=tool: took(job, *tool) for tool in tools]
        alone, ours, *others = bench.medians(3, *trials)
        for (name, goal), theirs in zip(peers.items(), others):
            peer, title_ = (name, theirs - alone), f"`trace`, added to {title} of {alone:,.0f} ms"
            yield Row(title_, "ms", ours - alone, peer, at_most=goal, fault=", ".join(faults))
