"""A silent trace sleeps, and its next sample wakes it."""

import time

import pytest

from support import LSEEK, numbers, samples, wait_until

WAKING = "sched:sched_waking"
SILENCE = 0.7


@pytest.mark.live
@pytest.mark.versioned
def test_a_sample_after_a_silence_wakes_the_tracer_each_time(workload, trace):
    target = workload()
    tracer = trace("--engine", "bpf", "--pid", target.pid, "-e", LSEEK)
    observer = trace("--engine", "perf", "--pid", target.pid, "-e", WAKING)
    made = []

    def has_rung_thrice():
        time.sleep(SILENCE)
        made.append(len(made))
        target.do(f"mark 1000 {made[-1]}")
        tracer.wait_for(lambda lines: numbers(lines, 1000) == made)
        woken = [line["fields"]["comm"] for line in samples(observer.lines)]
        # The RT kernel leaves the wake-up to a thread.
        return sum(name.startswith(("ptrace-drain", "irq_work/")) for name in woken) >= 3

    wait_until(has_rung_thrice, "the target to wake the tracer")
    assert numbers(tracer.stop(), 1000) == made


def test_a_silent_trace_loses_nothing_of_a_burst_and_ends_with_its_target(workload, trace):
    target = workload()
    tracer = trace("--engine", "bpf", "--fail-on-loss", "--pid", target.pid, "-e", LSEEK)
    time.sleep(SILENCE)
    target.do("threads 3 seek 1000 10000")
    time.sleep(SILENCE)
    target.finish()
    lines = tracer.finish()
    assert [numbers(lines, tag) for tag in (1000, 1001, 1002)] == [list(range(10000))] * 3
