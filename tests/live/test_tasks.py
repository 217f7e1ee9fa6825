"""Names as of the event, task and switch lines, and time order."""

import json
import shutil
import time

import pytest

from support import CPUS, LSEEK, build, numbers, of_type, samples, word


def names(lines):
    return [(line["fields"]["fd"], line["comm"]) for line in samples(lines, LSEEK)]


@pytest.fixture
def other_program(tmp_path):
    return word(shutil.copy(build("driven"), tmp_path / "another"))


@pytest.mark.live
def test_comm_is_that_of_the_moment(workload, trace, engine, other_program):
    target = workload()
    (thread,) = target.do("name elder park 1")
    target.do(f"on {thread} name sibling")
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", "-e", LSEEK)
    # By the time that it looks, /proc has only later names, or none.
    tracer.pause()
    target.do(f"mark 1000 0 name renamed mark 1001 0 on {thread} mark 1002 0 thread mark 1003 0")
    target.do(f"fork mark 1004 0 name child mark 1005 0 exec {other_program} mark 1006 0")
    target.do("mark 1007 0 name last")
    target.finish()
    tracer.resume()
    expected = "elder renamed sibling sibling renamed child another renamed"
    assert names(tracer.finish()) == list(enumerate(expected.split(), 1000))


def test_children_that_fork_and_exec_while_changing_cpus(workload, trace, engine, other_program):
    here, there = f"pin {CPUS[0]}", f"pin {CPUS[-1]}"
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", "-e", LSEEK)
    target.do(
        f"repeat 100 {here} fork {there} mark 1000 0 {here} name child {there} mark 1001 0 "
        f"{here} exec {other_program} {there} mark 1002 0"
    )
    assert names(tracer.stop()) == [(1000, "driven"), (1001, "child"), (1002, "another")] * 100


@pytest.mark.live
@pytest.mark.versioned
def test_a_thread_that_execs_takes_over_the_process(workload, trace, engine, other_program):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    target.start(f"thread name worker mark 1000 0 exec {other_program} sleep 300 mark 1001 0")
    lines = tracer.finish()
    assert names(lines) == [(1000, "worker"), (1001, "another")]
    assert lines[0]["tid"] != lines[1]["tid"] == target.pid


def test_hostile_names_stay_text(workload, trace, engine):
    hostile = [b'"q" \\ \n\t', b"\x1b[2J\x07\x7f", "é日本\u2028".encode(), b"bad\xff\xc3"]
    target = workload()
    arguments = ["--engine", engine, "--pid", target.pid, "-e", LSEEK]
    as_json, as_text = trace(*arguments), trace(*arguments, "--format", "text")
    for name in hostile:
        target.do(f"name {word(name)} mark 1000 0")

    lines = as_json.stop()
    assert [line["comm"] for line in lines] == [name.decode(errors="replace") for name in hostile]
    assert [line.get("bytes") for line in lines] == [None] * 3 + [{"comm": hostile[3].hex()}]
    as_text.interrupt()
    rows = as_text.output.decode().split("\n")[:-1]
    assert len(rows) == len(hostile)
    assert not any(character < " " or character == "\x7f" for row in rows for character in row)


@pytest.mark.live
def test_each_task_event_comes_by_itself(workload, trace, engine, other_program):
    target, twin = workload(), workload()
    pid = target.pid
    tracer = trace("--engine", engine, "--pid", pid, "--follow", "--task-events")
    twin.do("name twin fork thread")
    expected = []

    def arrive(*more):
        expected.extend(more)
        lines = tracer.wait_for(lambda lines: len(lines) >= len(expected))
        assert len(lines) == len(expected), json.dumps(lines)
        for line, wanted in zip(lines, expected):
            assert {key: line.get(key) for key in wanted} == wanted

    target.do("name renamed")
    arrive({"type": "comm", "pid": pid, "tid": pid, "comm": "renamed", "exec": False})
    (thread,) = target.do("park 1")
    arrive({"type": "fork", "pid": pid, "tid": thread, "ppid": pid, "ptid": pid})
    target.do(f"on {thread} leave")
    arrive({"type": "exit", "pid": pid, "tid": thread})
    (child,) = target.do(f"fork exec {other_program} exit 0")
    arrive(
        {"type": "fork", "pid": child, "tid": child, "ppid": pid, "ptid": pid},
        {"type": "comm", "pid": child, "tid": child, "comm": "another", "exec": True},
        {"type": "exit", "pid": child, "tid": child, "ppid": pid},
    )


@pytest.mark.live
def test_switches_alternate_and_tell_sleep_from_preemption(workload, trace, engine):
    target, rival = workload(), workload()
    target.do(f"pin {CPUS[0]}")
    target.settle()
    tracer = trace("--engine", engine, "--pid", target.pid, "--switch-events")
    target.do("repeat 10 sleep 5")
    rival.do(f"pin {CPUS[0]} background spin 10")
    target.do("spin 100")
    rival.do("quiet")
    target.settle()
    tracer.wait_for(lambda lines: lines and lines[-1]["out"] and not lines[-1]["preempted"])
    lines = tracer.stop()

    assert {(line["type"], line["pid"], line["tid"], line["cpu"]) for line in lines} == {
        ("switch", target.pid, target.pid, CPUS[0])
    }
    assert [line["out"] for line in lines] == [False, True] * (len(lines) // 2)
    preempted = [line["preempted"] for line in lines if line["out"]]
    assert preempted.count(False) >= 5
    assert preempted.count(True) >= 1


@pytest.mark.live
def test_time_order_holds_across_cpus_and_the_clock_is_monotonic(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "--meta", "-e", LSEEK)
    before = time.monotonic_ns()
    target.do("thread repeat 50 " + " ".join(f"pin {cpu} stamp 1000" for cpu in CPUS[:8]))
    after = time.monotonic_ns()
    lines = tracer.stop()

    assert [line["cpu"] for line in samples(lines)] == CPUS[:8] * 50
    # Each call carries the time just before it, so the two clocks must interleave.
    times = [time for line in samples(lines) for time in (line["fields"]["offset"], line["time"])]
    assert [before, *times, after] == sorted([before, *times, after])


def test_only_samples_counted_as_late_are_out_of_order(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "--meta", "-e", LSEEK)
    target.do("threads 8 repeat 20 seek 1000 200 sleep 1")
    lines = tracer.stop()

    newest = late = 0
    for line in samples(lines):
        late += line["time"] < newest
        newest = max(newest, line["time"])
    assert late <= of_type(lines, "summary")[0]["late"] < 100
    assert numbers(lines, 1007) == list(range(200)) * 20


def test_the_exit_of_short_lived_children_has_the_same_frames_each_time(workload, trace, engine):
    target = workload()
    event = "syscalls:sys_enter_exit_group"
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", "-g", "-e", event)
    target.do("repeat 100 fork exec self thread exit 0")
    chains = [
        tuple((frame.get("symbol"), frame.get("dso")) for frame in line["callchain"])
        for line in samples(tracer.stop())
    ]
    assert chains == [chains[0]] * 100
    assert ("once", str(build("driven"))) in chains[0]
