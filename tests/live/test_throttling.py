"""Throttling is a loss of unknown size, live and in anyone's recording."""

import re

import pytest

from support import json_lines, of_type, perf, ptrace_live

# Each hit counts for its nanoseconds, so it overflows more often than a tick allows.
HOT = "sched:sched_stat_runtime/period=1000/"


def throttled(lines):
    gaps = [line for line in of_type(lines, "lost") if line["reason"] == "throttled"]
    assert all("count" not in gap for gap in gaps)
    return gaps


def test_a_trace_says_that_it_was_throttled(workload, trace):
    target = workload()
    tracer = trace("--fail-on-loss", "--meta", "--pid", target.pid, "-e", HOT)
    target.do("repeat 20 spin 15 sleep 1")
    lines = tracer.stop(status=3)

    gaps = throttled(lines)
    assert 0 < len(gaps) <= lines[-1]["uncounted_gaps"]
    for cpu in {gap["cpu"] for gap in gaps}:
        times = [gap["time"] for gap in gaps if gap["cpu"] == cpu]
        assert all(b - a >= 1e9 for a, b in zip(times, times[1:], strict=False))
    last = tracer.stderr.splitlines()[-1]
    assert "throttled" in last
    assert not re.search(r"-m\b|hotplug", last)


@pytest.mark.parametrize("recorder", ["ours", "perf"])
def test_a_recording_says_that_it_was_throttled(workload, trace, perf_record, tmp_path, recorder):
    target, path, copy = workload(), tmp_path / "perf.data", tmp_path / "copy.data"
    if recorder == "ours":
        recording = trace("record", "-o", path, "--pid", target.pid, "-e", HOT)
    else:
        recording = perf_record(
            path, "-p", target.pid, "-e", HOT.split("/")[0], "-c", 1000, "--no-period"
        )
    target.do("spin 300")
    recording.interrupt()
    stats = perf("report", "--stats", "-i", path).stdout
    count = int(re.search(r"\bTHROTTLE events: +(\d+)", stats).group(1))

    assert f"(throttled): {count}" in ptrace_live("filter", "-i", path, "-o", copy).stderr
    for file in path, copy:
        lines = json_lines(ptrace_live("script", "--meta", "-i", file).stdout)
        assert throttled(lines)
        assert lines[-1]["uncounted_gaps"] == count
    folded = ptrace_live("export", "--format", "folded", "-i", path, "-o", "-")
    assert f"(throttled): {count}" in folded.stderr
