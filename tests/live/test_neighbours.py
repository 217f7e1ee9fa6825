"""We see what perf sees, and take nothing from other users of the same events."""

import re
from pathlib import Path

import pytest

from support import LSEEK, RENAME, PerfStat, lost, numbers, perf, samples, scaled
from support.mounts import TRACEFS

SOFTIRQ = "irq:softirq_entry"


@pytest.mark.live
def test_softirqs_agree_with_perf_record(workload, trace, perf_record, tmp_path, engine):
    target = workload()
    target.settle()
    recording = perf_record(tmp_path / "perf.data", "-e", SOFTIRQ, "-p", target.pid)
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", SOFTIRQ)
    target.do("udp 300 spin 20 udp 200")
    target.settle()
    ours = [
        (line["tid"], line["cpu"], line["fields"]["vec"], line["decoded"]["vec"])
        for line in samples(tracer.stop())
    ]

    text = perf("script", "-i", recording.stop(), "-F", "tid,cpu,trace").stdout
    rows = re.findall(r"(\d+) \[(\d+)\] +vec=(\d+) \[action=(\w+)\]", text)
    assert ours == [(int(tid), int(cpu), int(vec), name) for tid, cpu, vec, name in rows]
    assert sum(row[2:] == (3, "NET_RX") for row in ours) >= 400


@pytest.mark.live
@pytest.mark.versioned
def test_perf_counts_and_records_exactly_while_we_filter(workload, trace, perf_record, tmp_path):
    events = f"{LSEEK},{RENAME},page-faults/period=1/"
    target, other = workload(), workload()
    steps = "repeat 1000 mark 1000 0 name driven fault 1"
    other.do(steps)  # so that its code and stack cause no more faults
    tracer = trace("--engine", "bpf", "--pid", target.pid, "-e", events)
    recording = perf_record(tmp_path / "perf.data", "-e", events, "-p", other.pid)
    with PerfStat("-e", f"{LSEEK},{RENAME},page-faults", "-p", other.pid) as counter:
        for process in other, target:
            process.do(steps)
        assert counter.stop() == {LSEEK: 1000, RENAME: 1000, "page-faults": 1000}

    recorded = perf("script", "-i", recording.stop(), "-F", "event").stdout
    assert [recorded.count(name) for name in (LSEEK, RENAME, "page-faults")] == [1000] * 3
    lines = tracer.stop()
    assert (len(samples(lines, LSEEK)), len(samples(lines, RENAME))) == (1000, 1000)


def test_tracers_with_other_selections_each_get_their_own(workload, trace):
    targets = [workload() for _ in range(3)]
    tracers = [
        trace("--engine", engine, "--pid", target.pid, "-e", f"{LSEEK},{RENAME}")
        for engine, target in zip(["bpf", "bpf", "perf"], targets)
    ]
    for target in targets:
        target.do("seek 1000 500 repeat 500 name driven")
    for target, tracer in zip(targets, tracers):
        lines = tracer.stop()
        assert numbers(lines, 1000) == list(range(500))
        assert [line["pid"] for line in samples(lines)] == [target.pid] * 1000


@pytest.mark.guest
@pytest.mark.versioned
@pytest.mark.preemption
def test_events_that_interrupt_a_program_are_seen_or_reported(workload, trace, cleanup, engine):
    """ftrace runs no program, so it misses nothing."""
    tick = "timer:hrtimer_expire_entry"
    target = workload()
    target.settle()
    instance = Path(TRACEFS, "instances", f"test-{target.pid}")
    instance.mkdir()
    cleanup.callback(instance.rmdir)
    event = instance / "events" / tick.replace(":", "/")
    (event / "filter").write_text(f"common_pid == {target.pid}")
    (event / "enable").write_text("1")

    tracer = trace("--engine", engine, "--pid", target.pid, "-e", RENAME, "-e", tick)
    tracer.pause()
    target.do(f"repeat {scaled(1_500_000)} name driven")
    target.settle()
    lines = tracer.stop()

    happened = (instance / "trace").read_text().count("hrtimer_expire_entry:")
    seen, missed = len(samples(lines, tick)), lost(lines, ["recursion"])
    assert happened > 10
    assert lost(lines) == 0
    assert seen <= happened <= seen + missed
    assert engine == "bpf" or (seen, missed) == (happened, 0)
