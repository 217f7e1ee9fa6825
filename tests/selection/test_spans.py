"""--spans: enters joined with their exits, in the kernel, live in user space and on files."""

import os
import re
from collections import Counter

import pytest

from support import (
    LSEEK,
    build,
    json_lines,
    lost,
    of_type,
    perf,
    ptrace_live,
    run,
    samples,
    scaled,
    wait_until,
    word,
)
from support.chains import names
from support.recordings import script

RAW = "raw_syscalls:*"


def spans(lines, syscall=None):
    return [s for s in of_type(lines, "span") if syscall in (None, s["decoded"].get("syscall"))]


@pytest.fixture(params=["bpf", "perf", "record", "perf record"])
def joined(request, trace, perf_record, tmp_path):
    """Starts one of the ways to get spans, and gives a function that ends it and gives them."""
    path = tmp_path / "perf.data"

    def start(target, events, *flags):
        selection = ["-e", events, "--spans", *flags]
        if request.param == "perf record":
            recorder = perf_record(path, "-e", events, "-p", target.pid)
            return lambda: script(recorder.stop(), *selection)
        selection += ["--pid", target.pid, "--follow"]
        if request.param == "record":
            recorder = trace("record", "-o", path, *selection)
            return lambda: recorder.interrupt() or script(path)
        return trace("--engine", request.param, *selection).stop

    return start


@pytest.mark.live
def test_failing_calls_are_those_that_strace_shows(tmp_path):
    steps = f"open /missing open /etc/passwd/x open /etc/passwd seek 1000 3 open {'n' * 300} "
    steps += "fork open /in/child exec self threads 3 open /in/thread mark 1000 1"
    command = [build("driven"), *steps.split()]
    # With a file for each thread, no line is cut in two.
    run("strace", "-ffZ", "-qq", "-e", "signal=none", "-o", tmp_path / "strace", *command)
    failure = re.compile(r'(\w+)\((?:[^"]*"([^"]*)")?.* = -1 (\w+) ')
    rows = [row for path in tmp_path.glob("strace.*") for row in path.read_text().splitlines()]
    expected = Counter(failure.match(row).groups() for row in rows if " = -1 " in row)

    selection = ["-e", "syscalls:*", "--spans", "--where", "ret < 0"]
    lines = json_lines(ptrace_live(*selection, "--", *command).output)
    assert len(spans(lines)) == len(lines)
    decoded = [span["decoded"] for span in lines]
    found = Counter((call["syscall"], call.get("filename"), call["errno"]) for call in decoded)
    # Whether a thread has to wait for another differs from run to run.
    for calls in found, expected:
        del calls["futex", None, "EAGAIN"]
    assert found == expected
    assert found["openat", "/in/thread", "ENOENT"] == 3 and found["lseek", None, "EBADF"] == 6


def test_a_span_has_both_halves_and_the_time_between_them(workload, joined):
    target = workload()
    stop = joined(target, "syscalls:sys_*_clock_nanosleep,syscalls:sys_*_openat")
    target.do("sleep 30 open /missing")
    lines = stop()
    assert not samples(lines)
    sleep, opening = spans(lines)
    assert (sleep["event"], sleep["tid"], sleep["fields"]["ret"]) == (
        "syscalls:clock_nanosleep",
        target.pid,
        0,
    )
    assert 30e6 <= sleep["duration"] <= target.nanoseconds
    assert sleep["time"] <= opening["time"] - opening["duration"]
    assert opening["fields"].items() >= {"dfd": -100, "flags": os.O_RDONLY, "ret": -2}.items()
    assert opening["decoded"].items() >= {"syscall": "openat", "errno": "ENOENT"}.items()


def test_where_and_min_duration_see_the_whole_span(workload, joined):
    target = workload()
    condition = "syscall == lseek && args[1] == 2 && errno == EBADF || id == clock_nanosleep"
    stop = joined(target, RAW, "--where", condition)
    target.do("seek 1000 5 sleep 1")
    assert [span["decoded"]["syscall"] for span in spans(stop())] == ["lseek", "clock_nanosleep"]

    stop = joined(target, RAW, "--min-duration", "40ms")
    target.do("seek 1000 200 sleep 40")
    slow = spans(stop())
    assert all(span["duration"] >= 40e6 for span in slow)
    assert len(spans(slow, "clock_nanosleep")) == 1 and len(slow) < 100


def test_halves_without_partners_are_left_out(workload, joined):
    target = workload()
    wait_until(lambda: "pipe" in run("cat", f"/proc/{target.pid}/wchan").stdout, "a blocked read")
    stop = joined(target, RAW)
    (child,) = target.do("fork exec self mark 1000 1")
    lines = stop()
    # The `read` that was under way, the child's return from `clone`, and its `exit_group`.
    assert not [span for span in spans(lines, "read") if span["tid"] == target.pid]
    assert [(s["tid"], s["fields"]["ret"]) for s in spans(lines, "clone")] == [(target.pid, child)]
    assert not spans(lines, "exit_group")
    assert [(s["tid"], s["fields"]["ret"]) for s in spans(lines, "execve")] == [(child, 0)]


@pytest.mark.parametrize("cpu", [0, 1])
def test_a_call_that_migrates_ends_on_its_exits_cpu(workload, joined, cpu):
    target = workload()
    target.do("pin 0")
    stop = joined(target, "syscalls:sys_*_sched_setaffinity", "-C", cpu)
    target.do("pin 1 sleep 50 pin 0 sleep 50 pin 1")
    moves = spans(stop())
    assert [span["cpu"] for span in moves] == [cpu] * (1 + cpu)
    assert sum(span["duration"] for span in moves) < target.nanoseconds - 100e6


def test_softirqs_are_joined(workload, joined):
    target = workload()
    stop = joined(target, "irq:softirq_entry,irq:softirq_exit", "--where", "vec == NET_RX")
    target.do("udp 50")
    found = spans(stop())
    assert {(span["event"], span["decoded"]["vec"]) for span in found} == {
        ("irq:softirq", "NET_RX")
    }
    assert len(found) >= 25 and 0 < sum(span["duration"] for span in found) < target.nanoseconds


@pytest.mark.parametrize("events", ["syscalls:sys_enter_execve", RAW])
@pytest.mark.parametrize("unwinder", ["fp", "dwarf"])
def test_an_execs_span_has_the_frames_of_the_program_that_it_replaced(
    workload, trace, engine, events, unwinder
):
    target = workload()
    selection = ["-e", events, "--spans", "--where", "syscall == execve", "--call-graph", unwinder]
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", *selection)
    target.do("fork exec /bin/true")
    (span,) = spans(tracer.stop())
    assert names(span)[0].endswith("execve") and "run" in names(span)


def test_loss_never_joins_the_halves_of_two_calls(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-m", "16K", "-e", LSEEK, "--spans")
    for _ in range(8):
        tracer.pause()
        target.do("repeat 150 pin 0 mark 0 1 mark 1000 1 pin 1 mark 1000 1 mark 0 1 mark 0 1")
        tracer.resume()
        target.do("repeat 20 mark 1000 1 mark 0 1")
    lines = tracer.stop()
    assert lost(lines) > 0
    outcomes = {(span["fields"]["fd"], span["decoded"]["errno"]) for span in spans(lines)}
    assert outcomes == {(0, "ESPIPE"), (1000, "EBADF")}


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_syscall_spans_are_decided_in_the_kernel(workload, trace):
    target = workload()
    events = ["-e", LSEEK, "--spans", "--where", "offset == 9 && ret < 0"]
    events += [
        "-e",
        "syscalls:sys_exit_write",
        "--min-duration",
        "1ns",
        "--where",
        "duration > 60s",
    ]
    tracer = trace("--pid", target.pid, "-m", "64K", *events)
    tracer.pause()
    target.do(f"seek 1000 {scaled(200_000)} write {scaled(200_000)}")
    lines = tracer.stop()
    assert ([span["fields"]["offset"] for span in spans(lines)], lost(lines)) == ([9], 0)


def test_spans_survive_a_recording_that_perf_can_read(tmp_path):
    whole, small = tmp_path / "whole.data", tmp_path / "small.data"
    command = [build("driven"), "open", word("/no such"), "seek", 1000, 2]
    perf(
        "record", "-N", "--no-bpf-event", "-g", "-o", whole, "-e", "syscalls:sys_*_lseek", *command
    )
    ptrace_live("filter", "-i", whole, "-o", small, "--spans")
    expected = script(whole, "--spans", "-g")
    assert script(small, "-g") == script(small, "-g", "--spans", "-e", LSEEK) == expected

    enters = samples(script(whole, "-g"), LSEEK)
    assert len(enters) == 2
    for span, enter in zip(expected, enters):
        assert (span["time"] - span["duration"], span["callchain"]) == (
            enter["time"],
            enter["callchain"],
        )
    rows = perf("script", "-i", small, "-F", "event,trace").stdout.splitlines()
    for row, span in zip(filter(None, rows), expected):
        assert re.search(
            rf"syscalls:lseek: .*fd: 0x0+3e8.* ret=-9 duration={span['duration']}$", row
        )
    assert len(list(filter(None, rows))) == 2


def test_spans_without_a_pair_are_refused(tmp_path):
    path = tmp_path / "perf.data"
    perf(
        "record", "-N", "--no-bpf-event", "-o", path, "-e", LSEEK, build("driven"), "seek", 1000, 1
    )
    assert (
        "both the enter and the exit"
        in ptrace_live("script", "-i", path, "--spans", status=1).stderr
    )
    refusal = ptrace_live("-e", "sched:sched_switch", "--spans", "--", "true", status=None)
    assert refusal.returncode != 0 and "--spans" in refusal.stderr


def test_a_recording_that_may_lack_halves_gets_a_warning(tmp_path):
    path = tmp_path / "perf.data"
    events = ["-e", LSEEK, "--filter", "offset == 1", "-e", "syscalls:sys_exit_lseek"]
    perf("record", "-N", "--no-bpf-event", "-o", path, *events, build("driven"), "seek", 1000, 3)
    joined = ptrace_live("script", "-i", path, "--spans")
    assert [span["fields"]["offset"] for span in json_lines(joined.output)] == [1]
    assert "has --filter" in joined.stderr
