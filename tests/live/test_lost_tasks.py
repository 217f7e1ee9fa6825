"""What is left of a trace after task records were lost, or told the same thread twice."""

import os
import re
import sys
from pathlib import Path

import pytest

from support import CPUS, LSEEK, lost, numbers, of_type, samples, wait_until

FLOOD = f"pin {CPUS[0]} repeat 30000 name driven"


def lose_a_fork(target, tracer):
    """Gives the pid of a child whose fork found the ring full. It takes the steps from then on."""
    tracer.pause()
    target.do(FLOOD)
    return target.do("fork exec self")[0]


@pytest.mark.live
def test_an_orphan_whose_fork_was_lost_is_followed_to_its_end(spawn, trace, engine, tmp_path):
    fifo = tmp_path / "go"
    os.mkfifo(fifo)
    script = f"""
import os, sys
os.sched_setaffinity(0, [{CPUS[0]}])
print(flush=True)
sys.stdin.readline()
name = os.open("/proc/self/comm", os.O_WRONLY)
for _ in range(30000): os.write(name, b"parent")
if os.fork() == 0:
    open({str(fifo)!r}).read()
    for number in range(5):
        try: os.lseek(1000, number, 0)
        except OSError: pass
"""
    parent = spawn(sys.executable, "-Sc", script)
    parent.expect(lambda: parent.output, "its start")
    tracer = trace("--engine", engine, "--follow", "--pid", parent.pid, "-e", LSEEK)
    tracer.pause()
    parent.send(b"\n")
    with fifo.open("w"):
        wait_until(lambda: not parent.running, "the parent's end")
        # A trace that does not know of the child ends as soon as it has read its rings.
        tracer.resume()
        tracer.wait_for(lambda lines: lost(lines, ["side_band"]))
        reads = wakeups(tracer.pid)
        tracer.expect(lambda: wakeups(tracer.pid) > reads + 30, "more rounds")
    assert numbers(tracer.finish(), 1000) == list(range(5))


def wakeups(pid):
    statuses = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status")]
    return sum(int(re.search(r"(?m)^voluntary\S+\s+(\d+)", text).group(1)) for text in statuses)


@pytest.mark.parametrize("flag", ["--pid", "--tid"])
def test_a_child_whose_fork_was_lost_is_found_again(workload, trace, engine, flag):
    target = workload()
    tracer = trace("--engine", engine, "--follow", "--task-events", flag, target.pid, "-e", LSEEK)
    child = lose_a_fork(target, tracer)
    tracer.resume()
    wait_until(
        lambda: (
            target.do("mark 1000 0") is not None
            and any("comm" in it for it in samples(tracer.lines))
        ),
        "a sample with a name",
    )
    target.start("exit 0")
    target.result()
    assert child in [line["pid"] for line in of_type(tracer.stop(), "exit")]


def test_samples_that_no_name_could_select_are_counted(workload, trace):
    target = workload()
    tracer = trace("--engine", "perf", "--comms", "driven", "--pid", target.pid, "-e", LSEEK)
    tracer.pause()
    target.do(FLOOD)
    target.do("seek 1000 7")
    assert not samples(tracer.stop())
    assert "7 left out as their task was unknown" in tracer.stderr


def test_a_thread_that_has_an_event_twice_loses_each_sample_once(workload, trace):
    target = workload()
    target.do(f"pin {CPUS[0]} park 100")
    target.start("repeat 400 park 1 sleep 1")
    tracer = trace("--engine", "perf", "-m", "128K", "--pid", target.pid, "-e", LSEEK)
    threads = target.result()
    tracer.pause()
    for calls in 1, 20:
        for thread in threads:
            target.do(f"on {thread} seek 1000 {calls}")
    lines = tracer.stop()
    assert lost(lines) > 0
    assert len(samples(lines)) + lost(lines) == 21 * len(threads)


def test_a_second_threads_exec_is_not_taken_for_a_repeat(workload, trace):
    target = workload()
    (second,) = target.do(f"pin {CPUS[0]} park 1")
    target.do("park 100")
    target.do("background threads 4 sleep 1")
    tracer = trace("--engine", "perf", "--pid", target.pid, "-e", LSEEK)
    target.do("seek 1000 3")
    target.do(f"on {second} exec self")
    target.do("seek 1001 3")
    lines = tracer.stop()
    assert numbers(lines, 1000) == numbers(lines, 1001) == [0, 1, 2]
