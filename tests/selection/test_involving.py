"""--involving: what other tasks cause to the target."""

import os
import signal

import pytest

from support import samples, wait_until
from support.recordings import script
from support.summaries import summary

SCHEDULER = "sched:sched_wakeup*,sched:sched_switch"


def latencies(path, pid):
    """How often each thread of a recording waited for a CPU, and for how long in all."""
    rows = summary("-i", path, "--pid", pid, "-e", "span:run-queue", "--by", "tid")
    return {row["by"]["tid"]: (row["count"], row["sum"]) for row in rows}


@pytest.mark.live
@pytest.mark.parametrize("command", ["live", "record"])
@pytest.mark.versioned
def test_signals_wake_ups_and_moves_that_others_cause_are_kept(workload, trace, tmp_path, command):
    target, sender, bystander = workload(), workload(), workload()
    target.do("pin 0")
    selection = ["--pid", target.pid, "-e", "signal:signal_generate,sched:sched_migrate_task"]
    selection += ["-e", "sched:sched_waking,sched:sched_switch"]
    record = ["record", "-o", tmp_path / "perf.data"] * (command == "record")
    tracer, plain = trace(*record, *selection, "--involving"), trace(*selection)

    sender.do(f"signal {bystander.pid} {signal.SIGURG:d} signal {target.pid} {signal.SIGWINCH:d}")
    os.sched_setaffinity(target.pid, {1})
    (thread,) = target.do("thread repeat 10 sleep 20")
    lines = tracer.stop()
    if record:
        lines = script(record[-1])

    def subjects(event, field="pid"):
        return [sample["fields"][field] for sample in samples(lines, event)]

    (sent,) = samples(lines, "signal:signal_generate")
    assert (sent["pid"], sent["comm"], sent["fields"]["sig"]) == (
        sender.pid,
        "driven",
        signal.SIGWINCH,
    )
    assert target.pid in subjects("sched:sched_migrate_task")
    assert subjects("sched:sched_waking").count(thread) >= 9
    assert subjects("sched:sched_switch", "next_pid").count(thread) >= 10
    for sample in samples(lines):
        subject = sample["fields"].get("next_pid", sample["fields"].get("pid"))
        assert (
            sample.get("pid") == target.pid
            or subject in (target.pid, thread)
            or "tid" not in sample
        )
    assert not samples(plain.stop(), "signal:signal_generate")


def test_run_queue_latency_shows_a_crowded_cpu(workload, trace, tmp_path):
    target, rival = workload(), workload()
    path = tmp_path / "involving.data"
    tracer = trace("record", "-o", path, "--pid", target.pid, "--involving", "-e", SCHEDULER)
    rival.do("pin 0 background spin 1")
    (thread,) = target.do("pin 0 thread spin 100")
    rival.do("quiet")
    tracer.interrupt()
    rows = latencies(path, target.pid)
    assert rows.keys() == {target.pid, thread}
    assert 20e6 < rows[thread][1] < target.nanoseconds - 100e6


@pytest.mark.guest
def test_run_queue_latency_agrees_with_a_trace_of_the_whole_machine(
    workload, trace, perf_record, tmp_path
):
    target, rival = workload(), workload()
    rival.do("pin 3")
    target.do("pin 3")
    whole = perf_record(tmp_path / "perf.data", "-a", "-m", "8M", "-e", SCHEDULER)
    path = tmp_path / "involving.data"
    tracer = trace("record", "-o", path, "--pid", target.pid, "--involving", "-e", SCHEDULER)
    rival.do("background spin 1")
    threads = target.do("threads 2 repeat 30 sleep 5 spin 10")
    rival.do("quiet")
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 1, "the threads' end")
    tracer.interrupt()
    everything = whole.stop()

    found, expected = latencies(path, target.pid), latencies(everything, target.pid)
    for thread in threads:
        assert (
            found[thread][0] == pytest.approx(expected[thread][0], abs=1) and found[thread][0] >= 30
        )
        assert found[thread][1] == pytest.approx(expected[thread][1], rel=0.05)
    assert len(script(path)) < len(script(everything))
