"""When tracing stops, what is written by then, and with which status."""

import os
import signal
import time

import pytest

from support import LSEEK, build, json_lines, numbers, ptrace_live, run, samples, wait_until


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_call_just_before_a_signal_is_written(workload, trace, engine, number):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    target.do(f"mark 1000 7 signal {tracer.pid} {number:d}")
    assert numbers(tracer.finish(), 1000) == [7]
    banner, totals = tracer.stderr.splitlines()
    assert banner.startswith("tracing")
    assert "1 sample" in totals


@pytest.mark.live
def test_it_stops_when_the_last_target_exits_and_has_its_last_calls(workload, trace, engine):
    first, last = workload(), workload()
    tracer = trace("--engine", engine, "--pid", f"{first.pid},{last.pid}", "-e", LSEEK)
    first.start("mark 1000 0 exit 0")
    first.wait()
    tracer.wait_for(samples)
    # Its parent does not reap this one.
    last.start("sleep 200 seek 1001 1000 exit 5")
    lines = tracer.finish()
    assert (numbers(lines, 1000), numbers(lines, 1001)) == ([0], list(range(1000)))


@pytest.mark.live
def test_it_stops_when_the_selected_thread_ends(workload, trace, engine):
    target = workload()
    (thread,) = target.do("park 1")
    tracer = trace("--engine", engine, "--tid", thread, "-e", LSEEK)
    target.do(f"on {thread} mark 1000 7 leave")
    assert numbers(tracer.finish(), 1000) == [7]
    assert target.running


def test_a_lone_event_arrives_while_tracing_goes_on(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    for count in range(1, 4):
        target.do(f"mark 1000 {count}")
        tracer.wait_for(lambda lines, count=count: len(lines) == count)
    assert tracer.running


def test_duration(workload):
    target = workload()
    target.do("background mark 1000 0 sleep 10")
    start = time.monotonic()
    done = ptrace_live("--pid", target.pid, "-e", LSEEK, "-d", "0.5s")
    assert time.monotonic() - start >= 0.5
    assert numbers(json_lines(done.output), 1000)


def test_max_events(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK, "--max-events", 25)
    target.do("seek 1000 1000")
    assert numbers(tracer.finish(), 1000) == list(range(25))


@pytest.mark.parametrize("steps", ["seek 1000 100000", "sleep 0"], ids=["busy", "idle"])
def test_a_closed_pipe_ends_it_quietly(workload, trace, steps):
    target = workload()
    reader, writer = os.pipe()
    tracer = trace("--pid", target.pid, "-e", LSEEK, stdout=writer)
    os.close(writer)
    target.do(steps)
    os.close(reader)
    tracer.wait()
    assert "pipe" not in tracer.stderr.lower()


def test_a_full_disk_is_an_error(workload, trace):
    target = workload()
    with open("/dev/full", "wb") as full:
        tracer = trace("--pid", target.pid, "-e", LSEEK, stdout=full)
    target.do("mark 1000 0")
    tracer.wait(status=1)
    assert "No space left" in tracer.stderr


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -USR1 $$", 138)])
def test_a_command_gives_its_status_and_its_stdout_goes_to_stderr(engine, script, status):
    command = ["sh", "-c", f"echo not JSON; {script}"]
    event = "syscalls:sys_enter_write"
    done = ptrace_live("--engine", engine, "-e", event, "--", *command, status=status)
    assert [line["fields"]["count"] for line in json_lines(done.output)] == [9]
    assert "not JSON\n" in done.stderr


def test_a_command_inherits_nothing_of_the_tracer(engine):
    script = "ulimit -Sn; ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status"
    limit = ["prlimit", "--nofile=200:"]
    alone = run(*limit, "sh", "-c", script).stdout
    done = ptrace_live("--engine", engine, "-e", LSEEK, "--", "sh", "-c", script, prefix=limit)
    assert alone in done.stderr


@pytest.mark.parametrize("how", ["--duration", "signal"])
def test_a_command_does_not_outlive_the_trace(trace, how):
    limit = ["--duration", "0.2s"] * (how == "--duration")
    tracer = trace(*limit, "-e", LSEEK, "--", build("driven"), "mark", 1000, 0, "sleep", 1000000)
    command = tracer.wait_for(samples)[0]["pid"]
    if not limit:
        tracer.signal(signal.SIGTERM)
    wait_until(lambda: not tracer.running, "the tracer's end")
    assert not os.path.exists(f"/proc/{command}")


def test_meta_and_summary(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--meta", "--pid", target.pid, "-e", LSEEK)
    target.do("seek 1000 3")
    meta, *calls, summary = lines = tracer.stop()

    assert (meta["type"], meta["schema"], len(calls)) == ("meta", 1, 3)
    assert (meta["host"], meta["kernel"]) == (os.uname().nodename, os.uname().release)
    assert meta["events"] == [{"name": LSEEK, "engine": engine}]
    assert [summary[key] for key in ("type", "samples", "lost", "late")] == ["summary", 3, 0, 0]
    times = [line["time"] for line in lines]
    assert times == sorted(times)
