"""Spans between any two events, the named ones, and those that are still open at the end."""

import os
import re
from pathlib import Path

import pytest

from support import (
    CPUS,
    LSEEK,
    ROOT,
    build,
    json_lines,
    kernel_at_least,
    lost,
    of_type,
    ptrace_live,
    wait_in_kernel,
    wait_until,
)
from support.recordings import perf_lines, script
from support.summaries import IN_KERNEL, JSON, KERNEL_ADDS, counts, rows, summary

EXIT = "syscalls:sys_exit_lseek"
SCHEDULER = "sched:sched_wakeup,sched:sched_wakeup_new,sched:sched_switch"
# A call on 1000 starts a span, and one on 1001 ends it.
MARKS = ("-e", LSEEK, "--where", "fd == 1000", "--until", LSEEK, "--where", "fd == 1001")
# The same between two events, which the kernel can join.
KILL = "syscalls:sys_enter_kill"
TO_KILL = ("-e", LSEEK, "--until", KILL)


def spans(lines):
    return of_type(lines, "span")


def wait_for_sleep(pid, *tids):
    def sleeps(tid):
        return "\nState:\tS" in Path(f"/proc/{pid}/task/{tid}/status").read_text()

    wait_until(lambda: all(map(sleeps, tids)), "their sleep")


@pytest.mark.live
@pytest.mark.versioned
def test_a_pair_in_one_thread_has_the_fields_of_both_and_the_chain_of_its_start(
    workload, trace, engine
):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, *TO_KILL, "-g", "--meta")
    kill = f"signal {target.pid} 0"
    target.do(f"{kill} mark 1000 1 mark 1000 2 sleep 30 {kill} {kill}")
    target.do("thread mark 1000 3")
    target.do(f"thread {kill}")
    lines = tracer.stop()
    (span,) = spans(lines)
    assert span["event"] == f"span:{LSEEK}..{KILL}" and span["tid"] == target.pid
    fields = span["fields"]
    assert [fields[name] for name in ("offset", "end_pid", "end_sig")] == [2, target.pid, 0]
    assert 30e6 <= span["duration"] == span["time"] - span["start"]
    assert span["callchain"][0]["symbol"] == "syscall"
    assert not of_type(lines, "sample") and "1 enters or exits left out" in tracer.stderr


@pytest.mark.live
def test_under_on_the_end_may_come_from_any_task(workload, trace, engine):
    target, other = workload(), workload()
    flags = ("--on", "offset=pid", "--unfinished")
    tracer = trace("--engine", engine, "--pid", target.pid, *TO_KILL, *flags)
    other.do(f"mark 1001 {target.pid}")
    target.do(f"mark 1000 {other.pid} mark 1002 5")
    other.do(f"signal {target.pid} 0 signal {other.pid} 0")
    ended, unfinished = spans(tracer.stop())
    assert (ended["pid"], ended["fields"]["fd"], ended["comm"]) == (target.pid, 1000, "driven")
    assert "unfinished" not in ended and unfinished["unfinished"] is True
    assert unfinished["fields"]["fd"] == 1002 and "end_pid" not in unfinished["fields"]


def test_one_event_may_be_both_ends_live_and_in_a_recording(workload, trace, perf_record, tmp_path):
    target = workload()
    recorder = perf_record(tmp_path / "perf.data", "-p", target.pid, "-e", LSEEK)
    flags = (*MARKS, "--on", "offset", "--min-duration", "20ms")
    tracer = trace("--pid", target.pid, *flags)
    target.do("mark 1000 1 mark 1000 2 sleep 25 thread mark 1001 2 mark 1001 1 mark 1001 1")
    for lines in tracer.stop(), script(recorder.stop(), *flags):
        assert [(it["fields"]["offset"], it["tid"]) for it in spans(lines)] == [
            (2, target.pid),
            (1, target.pid),
        ]


def test_pairs_are_filtered_and_recorded_like_any_span(workload, trace, engine, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    flags = ("-e", LSEEK, "--until", EXIT, "--where", "offset < 3 && end_ret == -9")
    sleeps = ("-e", "syscalls:read", "--unfinished")
    recorder = trace("record", "-o", path, "--engine", engine, "-p", target.pid, *flags, *sleeps)
    target.do("seek 1000 9")
    target.settle()
    recorder.interrupt()
    *pairs, read = spans(script(path))
    assert [it["fields"]["offset"] for it in pairs] == [0, 1, 2]
    assert (read["event"], read["unfinished"]) == ("syscalls:read", True)
    assert sum("end_ret=-9" in line for line in perf_lines(path)) == 3
    assert counts(summary("-i", path, "--unfinished=only")) == {"syscalls:read": 1}


@pytest.mark.live
def test_starts_past_the_limit_are_counted(workload, trace, engine):
    target = workload()
    flags = ("--on", "offset=pid", "--max-open-spans", 10, "--unfinished=only")
    tracer = trace("--engine", engine, "--pid", target.pid, *TO_KILL, *flags)
    target.do("seek 1000 25")
    lines = tracer.stop()
    assert sorted(it["fields"]["offset"] for it in spans(lines)) == list(range(10))
    assert lost(lines, ["dropped"]) == 15


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.since(5, 13)
def test_the_starts_of_ended_threads_make_room(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, *TO_KILL, "--max-open-spans", 4)
    target.do("threads 4 mark 1000 0")
    wait_until(lambda: len(os.listdir(f"/proc/{target.pid}/task")) == 1, "the threads' end")
    target.do(f"mark 1009 0 signal {target.pid} 0")
    assert [it["fields"]["fd"] for it in tracer.stop()] == [1009]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("chains", ["fp", "dwarf"])
def test_one_command_finds_a_leak(spawn, trace, chains):
    target = spawn(build("leaks"))
    target.expect(lambda: "ready" in target.stdout, "its start")
    pair = ("-e", "uspan:libc:malloc", "--until", "uprobe:libc:free", "--on", "ret=arg0")
    flags = ("--unfinished=only", "--by", "ustack", "--value", "arg0", "--call-graph", chains)
    tracer = trace(*JSON, "--pid", target.pid, *pair, *flags, "-m", "32M")
    target.send(b"\n")
    target.expect(lambda: "done" in target.stdout, "its work")
    leak, *others = rows(tracer.stop())
    assert (leak["count"], leak["sum"]) == (200, 200_000)
    assert {"forgets", "main"} & set(leak["by"]["ustack"][:3])
    assert sum(row["sum"] for row in others) < 5000


@pytest.mark.live
@pytest.mark.versioned
def test_off_cpu_time_includes_threads_that_were_already_blocked(workload, trace, engine):
    target = workload()
    woken, idle = target.do("park 2")
    wait_for_sleep(target.pid, woken, idle)
    selection = ("--engine", engine, "--tid", f"{woken},{idle}", "-e", "span:off-cpu")
    tracer = trace(*selection, "--unfinished", "-g", "--where", "state == S")
    sums = trace(*JSON, *selection, "--by", "tid,state")
    assert (IN_KERNEL in sums.banner) == (engine == "bpf" and KERNEL_ADDS)
    target.do("sleep 50")
    target.do(f"on {woken} repeat 3 sleep 20")
    wait_for_sleep(target.pid, woken)
    first, *naps, one, other = spans(tracer.stop())
    assert first["tid"] == woken and first["duration"] > 50e6 and "unfinished" not in first
    # A sleep's timer starts before its thread leaves the CPU, so only the ends are 20 ms apart.
    assert len(naps) == 3
    for before, nap in zip([first, *naps], naps):
        assert before["time"] < nap["start"] < nap["time"] >= before["time"] + 20e6
    assert {(it["tid"], it["unfinished"]) for it in (one, other)} == {(woken, True), (idle, True)}
    assert max(one["duration"], other["duration"]) > 110e6

    def names(span):
        return " ".join(frame.get("symbol", "") for frame in span["callchain"])

    assert "futex" in names(first) and all("nanosleep" in names(nap) for nap in naps)
    asleep = next(row for row in rows(sums.stop()) if row["decoded"]["state"] == "S")
    assert (asleep["by"]["tid"], asleep["count"]) == (woken, 4) and asleep["sum"] > 110e6


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("chains", ["fp", "dwarf,32768"])
def test_a_thread_that_was_already_blocked_has_its_stack(workload, chains):
    target = workload()
    (thread,) = target.do("background sleep 1000000")
    wait_in_kernel(thread, "nanosleep")
    flags = ("-e", "span:off-cpu", "--unfinished", "--by", "kstack,ustack", "-d", "10ms")
    (row,) = summary("--tid", thread, *flags, "--call-graph", chains)
    kernel, user = row["by"].values()
    assert "hrtimer_nanosleep" in kernel and "clock_nanosleep" in user[0]
    # Before that, only the stack pointer of such a thread is known.
    assert {"until_quiet", "start_thread"} <= set(user) or not kernel_at_least(5, 15)


@pytest.mark.live
@pytest.mark.versioned
def test_run_queue_latency_agrees_with_the_scheduler(workload, trace, engine):
    def schedstat():
        wait_for_sleep(target.pid, thread)
        text = Path(f"/proc/{target.pid}/task/{thread}/schedstat").read_text()
        return [int(word) for word in text.split()[1:]]

    target, rival = workload(), workload()
    (thread,) = target.do(f"pin {CPUS[-1]} park 1")
    flags = ("--engine", engine, "--tid", thread, "-e", "span:run-queue")
    wait_for_sleep(target.pid, thread)
    tracer = trace(*JSON, *flags, "--by", "preempted,comm,tid")
    # Not sooner: a thread shows as asleep before it has left its CPU for the last time.
    before = schedstat()
    rival.do(f"pin {CPUS[-1]} background spin 1")
    target.do(f"on {thread} repeat 4 sleep 2 spin 30")
    rival.do("quiet")
    waited, runs = (now - then for now, then in zip(schedstat(), before, strict=True))
    found = rows(tracer.stop())
    assert counts(found).keys() == {(0, "driven", thread), (1, "driven", thread)}
    assert sum(row["count"] for row in found) == runs
    assert sum(row["sum"] for row in found) == pytest.approx(waited, rel=0.2)


@pytest.mark.guest
def test_the_scheduler_spans_of_a_recording_by_perf(workload, trace, perf_record, tmp_path):
    target = workload()
    (thread,) = target.do("park 1")
    wait_for_sleep(target.pid, thread)
    whole = perf_record(tmp_path / "perf.data", "-a", "-m", "8M", "-e", SCHEDULER)
    live = trace(*JSON, "--tid", thread, "-e", "span:run-queue")
    target.do(f"on {thread} repeat 10 sleep 20")
    wait_for_sleep(target.pid, thread)
    expected, path = counts(rows(live.stop())), whole.stop()
    assert counts(summary("-i", path, "--tid", thread, "-e", "span:run-queue")) == expected
    naps = script(path, "--tid", thread, "-e", "span:off-cpu", "--where", "state == S")
    assert len(naps) == 10


def test_block_io(engine, cleanup):
    """The checkout is on a disk, where a temporary folder may not be."""
    path = ROOT / f"target/block-io-{os.getpid()}"
    cleanup.callback(path.unlink)
    with path.open("wb") as file:
        file.write(os.urandom(5 * 28672))
        os.fsync(file.fileno())
    read = ["dd", f"if={path}", "of=/dev/null", "bs=28k", "count=5", "iflag=direct"]
    flags = ("--engine", engine, "-e", "span:block-io", "--where", "rwbs ~ R* && bytes == 28672")
    (row,) = summary(*flags, "--by", "dev,rwbs,comm", "--value", "bytes", "--", *read)
    assert row["sum"] == 5 * 28672 and row["count"] == 5 and row["by"]["comm"] == "dd"
    assert re.fullmatch(r"\d+,\d+", row["decoded"]["dev"])


@pytest.mark.live
@pytest.mark.versioned
def test_unfinished_calls_have_their_arguments_and_their_chain(workload, trace, engine, tmp_path):
    target, pipe = workload(), tmp_path / "pipe"
    os.mkfifo(pipe)
    flags = ("--engine", engine, "--pid", target.pid, "-e", "syscalls:openat", "-g")
    both = trace(*flags, "--unfinished")
    only = trace(*flags, "--unfinished=only", "--where", "flags == 0")
    target.start(f"open /dev{'/' * 900}null mark 1000 0 open {pipe}")
    wait_in_kernel(target.pid, "fifo_open")
    ended, hung = both.stop()
    assert ended["fields"]["ret"] >= 0 and "unfinished" not in ended and hung["unfinished"]
    # The kernel's own events have no strings, or only short ones.
    assert engine == "perf" or hung["decoded"]["filename"] == str(pipe)
    assert "ret" not in hung["fields"] and hung["time"] - hung["start"] == hung["duration"] > 0
    assert all("main" in [it.get("symbol") for it in span["callchain"]] for span in (ended, hung))
    assert [line["fields"] for line in only.stop()] == [hung["fields"]]


def test_min_duration_and_the_name_of_a_span_need_no_flag():
    command = ("--", build("driven"), "sleep", 30, "seek", 1000, 2)
    lines = json_lines(ptrace_live("-e", "syscalls:lseek", "-e", KILL, *command).output)
    assert [line["type"] for line in lines] == ["span"] * 2
    slow = ("-e", "syscalls:sys_enter_clock_nanosleep", "--min-duration", "30ms")
    assert len(spans(json_lines(ptrace_live(*slow, *command).output))) == 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"--until {KILL}", "-e START --until END"),
        (f"-e {LSEEK} --on fd", "-e START --until END"),
        (f"-e syscalls:sys_enter_* --until {KILL}", "single events"),
        (f"-e {LSEEK} --until {KILL} --on ofset=pid", "did you mean offset?"),
        (f"-e {LSEEK} --until cpu-clock", "has no fields"),
        (f"-e task:task_rename --until {KILL} --on newcomm=pid", "a string with a number"),
        ("-e span:offcpu", "did you mean span:off-cpu?"),
        ("-e span:off-cpu --max-open-spans 0", "from 1 to"),
    ],
)
def test_a_pair_that_makes_no_sense_is_refused(flags, message):
    assert message in ptrace_live(*flags.split(), "--", "true", status=2).stderr
