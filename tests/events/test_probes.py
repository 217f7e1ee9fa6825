"""uprobes and kprobes, which need no set-up and leave nothing behind."""

import os
import signal
from pathlib import Path

import pytest

from support import (
    build,
    json_lines,
    kernel_at_least,
    lost,
    of_type,
    perf,
    ptrace_live,
    run,
    samples,
    wait_until,
)
from support.mounts import TRACEFS
from support.recordings import script

SUMS = [[n, -20, 1 << 40, 3, 4, -(1 << 40)] for n in range(10)]


@pytest.fixture
def probed(spawn, trace):
    """Traces one round of probed.c's calls. `@` in an argument stands for its path."""

    def go(*args, command=()):
        target = spawn(build("probed"))
        args = [str(arg).replace("@", str(build("probed"))) for arg in args]
        tracer = trace(*command, "--pid", target.pid, *args)
        target.send(b"\n")
        target.close_stdin()
        return tracer.finish()

    return go


def arguments(sample):
    return [sample["fields"][f"arg{n}"] for n in range(6)]


def results(lines):
    return [(span["fields"]["arg0"], span["fields"]["ret"]) for span in of_type(lines, "span")]


def defined_probes():
    files = [Path(TRACEFS, f"{kind}_events") for kind in ("dynamic", "uprobe", "kprobe")]
    return [file.read_text() for file in files if file.exists()]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_a_uprobe_has_the_arguments_and_its_return_the_result(probed):
    lines = samples(probed("-e", "uprobe:@:sum,uretprobe:@:sum", "--symbols"))
    assert [arguments(enter) for enter in lines[::2]] == SUMS
    assert [leave["fields"]["ret"] for leave in lines[1::2]] == [sum(call) for call in SUMS]
    assert (lines[0]["event"], lines[0]["symbol"]) == (f"uprobe:{build('probed')}:sum", "sum")


def test_where_sees_arguments_and_results(probed):
    lines = probed("-e", "uprobe:@:sum", "--where", "arg0 & 4 && arg1 < 0")
    assert [arguments(enter) for enter in samples(lines)] == SUMS[4:8]
    lines = probed("-e", "uretprobe:@:sum", "--spans", "--where", "arg0 > 1 && ret < -9")
    assert results(lines) == [(2, -11), (3, -10)]


@pytest.mark.live
def test_recursion_and_longjmp_are_paired_rightly(probed):
    lines = probed("-e", "uprobe:@:triangle,uprobe:@:escape", "--spans")
    assert results(lines) == [(0, 0), (1, 1), (2, 3), (3, 6), (4, 10), (3, 33)]
    durations = [span["duration"] for span in of_type(lines, "span")[:5]]
    assert durations == sorted(durations)


@pytest.mark.parametrize("joined", ["when recording", "when reading"])
def test_probes_are_recorded_for_perf_too(probed, tmp_path, joined):
    path, spans = tmp_path / "perf.data", ["--spans"] * (joined == "when recording")
    probed("-e", "uprobe:@:sum,uretprobe:@:sum", *spans, command=["record", "-o", path])
    lines = script(path, "--spans")
    assert results(lines) == [(call[0], sum(call)) for call in SUMS]
    text = perf("script", "-i", path, "-F", "event,trace").stdout
    assert text.count("arg1=") == text.count("ret=") == 10 and "FAILED" not in text


def test_a_command_is_probed_from_its_start():
    program = build("probed")
    traced = ptrace_live("-e", f"uprobe:{program}:sum", "--", program, input=b"\n")
    assert [arguments(enter) for enter in samples(json_lines(traced.output))] == SUMS


@pytest.mark.live
def test_a_killed_tracer_leaves_no_uprobe(spawn, trace):
    program, before = build("probed"), defined_probes()
    target = spawn(program)
    maps = Path(f"/proc/{target.pid}/maps")
    rows = wait_until(
        lambda: [r for r in maps.read_text().splitlines() if "r-xp" in r and str(program) in r],
        "exec",
    )
    start, end = (int(address, 16) for address in rows[0].split()[0].split("-"))

    def code():
        with open(f"/proc/{target.pid}/mem", "rb", 0) as memory:
            return os.pread(memory.fileno(), end - start, start)

    original = code()
    tracer = trace("--pid", target.pid, "-e", f"uprobe:{program}:sum", "--spans")
    assert code() != original and defined_probes() == before
    tracer.interrupt(signal.SIGKILL, status=-signal.SIGKILL)
    wait_until(lambda: code() == original, "the breakpoint's removal")
    assert defined_probes() == before


def test_a_function_that_is_not_there_is_named():
    refusal = ptrace_live("-e", f"uprobe:{build('probed')}:triangel", "--", "true", status=None)
    assert refusal.returncode != 0 and "triangel" in refusal.stderr


@pytest.mark.guest
@pytest.mark.versioned
def test_kprobes_have_arguments_results_and_spans(workload, trace):
    target = workload()
    selection = ["--pid", target.pid, "-e", "kprobe:ksys_write,kretprobe:ksys_write"]
    plain = trace(*selection, "--symbols")
    joined = trace(*selection, "--spans", "--where", "arg2 == 1 && ret == 1")
    target.do("write 5")
    lines = samples(plain.stop())[:10]
    assert [(enter["symbol"], enter["fields"]["arg2"]) for enter in lines[::2]] == [
        ("ksys_write", 1)
    ] * 5
    assert [leave["fields"]["ret"] for leave in lines[1::2]] == [1] * 5
    spans = joined.stop()
    assert results(spans) == [(lines[0]["fields"]["arg0"], 1)] * 5
    assert {span["event"] for span in spans} == {"kspan:ksys_write"}


@pytest.mark.guest
@pytest.mark.versioned
def test_returns_that_a_kretprobe_has_no_room_for_are_counted_or_warned_of(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "-e", "kretprobe:hrtimer_nanosleep", "-g")
    target.do("threads 40 sleep 3000")
    lines = tracer.stop()
    seen, missed = len(samples(lines)), sum(line["count"] for line in of_type(lines, "lost"))
    assert 0 < seen < 40
    assert ("dropped uncounted" in tracer.banner) != kernel_at_least(6, 7)
    assert seen + missed >= 40 or not kernel_at_least(6, 7)


@pytest.mark.guest
def test_a_killed_tracer_leaves_no_kprobe(workload, trace, tmp_path, cleanup):
    run("mount", "-t", "debugfs", "debugfs", tmp_path)
    cleanup.callback(run, "umount", tmp_path)
    armed, before = tmp_path / "kprobes/list", defined_probes()
    tracer = trace("--pid", workload().pid, "-e", "kprobe:ksys_write", "--spans", "-g")
    assert "ksys_write" in armed.read_text() and defined_probes() == before
    tracer.interrupt(signal.SIGKILL, status=-signal.SIGKILL)
    wait_until(lambda: "ksys_write" not in armed.read_text(), "the probe's removal")
    assert defined_probes() == before


@pytest.mark.guest
@pytest.mark.versioned
@pytest.mark.since(5, 19)
@pytest.mark.native
def test_fexit_misses_no_return_and_agrees_with_a_kprobe(workload, trace):
    target = workload()
    events = ("--pid", target.pid, "-e", "kprobe:hrtimer_nanosleep,kretprobe:hrtimer_nanosleep")
    tracers = trace(*events), trace(*events, "-g")
    target.do("sleep 1 threads 40 sleep 3000")
    by_fentry, by_kprobe = (samples(tracer.stop()) for tracer in tracers)
    # A kernel that preempts a program skips it meanwhile on that CPU, and counts that.
    skipped = lost(tracers[0].lines, ["recursion"])
    assert "through fentry" in tracers[0].banner and len(by_fentry) + skipped == 82
    assert not skipped or kernel_at_least(7, 0)
    for ours, theirs in zip(by_fentry[:2], by_kprobe):
        for name in {"sp", "arg0", "arg1", "arg2", "ret"} & ours["fields"].keys():
            assert ours["fields"][name] == theirs["fields"][name], name
    # A kretprobe replaces the return address, so fexit must see that alone.
    alone = trace(*events)
    target.do("sleep 1")
    assert samples(alone.stop())[1]["ip"] == by_kprobe[1]["ip"]


@pytest.mark.guest
def test_kernel_functions_by_a_glob_and_by_a_wrong_name(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "-e", "kprobe:ksys_wr?te*")
    target.do("write 5")
    assert len(samples(tracer.stop(), "kprobe:ksys_write")) == 6
    refused = ptrace_live("-e", "kprobe:vfs_raed", "--", "true", status=1)
    assert "did you mean vfs_read" in refused.stderr
