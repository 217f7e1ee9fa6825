"""Calls that are refused, never return, change their thread or its name, or are preempted."""

import shutil
import signal

import pytest

from support import (
    IN_GUEST,
    LSEEK,
    build,
    json_lines,
    numbers,
    of_type,
    perf,
    ptrace_live,
    samples,
    wait_in_kernel,
)
from support.recordings import script

SIGRETURN = "syscalls:sys_*_rt_sigreturn"
WAYS = ["bpf", "perf", "record", "perf record", "record --spans"]


@pytest.fixture(params=WAYS)
def spans_of(request, tmp_path):
    """Runs a command in one of the ways to get its spans."""
    path = tmp_path / "perf.data"

    def spans(events, flags, *command):
        selection = ["-e", events, "--spans", *flags]
        if request.param == "perf record":
            perf("record", "-N", "--no-bpf-event", "-m", "4M", "-o", path, "-e", events, *command)
        elif request.param == "record":
            ptrace_live("record", "-o", path, "-e", events, "--", *command)
        elif request.param == "record --spans":
            ptrace_live("record", "--engine", "perf", "-o", path, *selection, "--", *command)
            lines = script(path)
            shown = perf("script", "-i", path, "-F", "event").stdout.split()
            assert shown == [line["event"] + ":" for line in lines]
            return lines
        else:
            traced = ptrace_live("--engine", request.param, *selection, "--", *command)
            return json_lines(traced.output)
        return script(path, *selection)

    spans.way = request.param
    return spans


@pytest.mark.parametrize("events", [f"{SIGRETURN},syscalls:sys_*_mkdirat", "raw_syscalls:*"])
def test_calls_that_seccomp_refuses_are_spans(spans_of, events):
    flags = ["--where", "ret < 0 && (syscall == mkdirat || ret == -1)"]
    spans = spans_of(events, flags, build("odd_calls"), "refused")
    assert [(span["type"], span["decoded"]["errno"], span["duration"] > 0) for span in spans] == [
        *[("span", "ENOENT", True)] * 2,
        *[("span", "EPERM", False)] * 3,
    ]
    modes = [
        span["fields"].get("mode", span["fields"].get("args", [None] * 3)[2]) for span in spans
    ]
    # Only eBPF can still read the arguments. Elsewhere they are left out, and never made up.
    assert modes == ([0, 1, 2, 3, 4] if spans_of.way == "bpf" else [0, 1, None, None, None])


@pytest.mark.live
@pytest.mark.versioned
def test_a_call_that_was_under_way_is_no_refusal(spawn, trace, engine):
    target = spawn(build("odd_calls"), "blocked")
    wait_in_kernel(target.pid, "poll")
    events = ["-e", "raw_syscalls:*", "--spans", "--where", "ret < 0"]
    tracer = trace("--engine", engine, "--pid", target.pid, *events)
    target.signal(signal.SIGUSR1)
    assert [span["decoded"]["syscall"] for span in tracer.finish()] == ["mkdirat"]


def test_an_exec_by_a_second_thread_is_one_span(spans_of):
    command = [build("odd_calls"), "thread-exec", "/bin/true"]
    (span,) = spans_of("syscalls:sys_*_execve", [], *command)
    assert (span["fields"]["ret"], span["tid"]) == (0, span["pid"])
    assert span["duration"] > 0


def test_a_span_goes_by_the_name_that_its_task_has_at_the_exit(spans_of, tmp_path):
    program = shutil.copy(build("driven"), tmp_path / "newname")
    command = ["sh", "-c", f"{program} name other name newname name last; {program} exit 0; :"]
    events = "syscalls:sys_*_execve,syscalls:sys_*[rt]_prctl"
    spans = spans_of(events, ["--comms", "newname"], *command)
    assert [span["decoded"]["syscall"] for span in spans] == ["execve", "prctl", "execve"]


def test_script_counts_the_halves_that_it_could_not_join(tmp_path):
    path = tmp_path / "perf.data"
    events = "syscalls:sys_*_execve,syscalls:sys_*_exit_group"
    ptrace_live("record", "-o", path, "-e", events, "--", "true")
    assert "partner: 2" in ptrace_live("script", "-i", path, "--spans").stderr


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("flags", [[], ["--spans"]])
def test_an_exec_has_its_path_though_its_page_was_not_resident(tmp_path, flags):
    long = "/bin/" + "./" * 1000 + "true"
    for path in [long, "true"]:
        (tmp_path / "path").write_text(path + "\0")
        events = ["-e", "syscalls:sys_enter_execve*", "--where", 'filename ~ "*true"', *flags]
        done = ptrace_live(*events, "--", build("odd_calls"), "cold-exec", tmp_path / "path")
        found = [line["decoded"] for line in json_lines(done.output)]
        assert [(call["syscall"], call["filename"]) for call in found] == [
            ("execve", path),
            ("execveat", path),
        ]
        assert "could not" not in done.stderr


@pytest.mark.parametrize("flags", [[], ["--spans"]])
def test_events_that_a_filter_could_not_read_are_counted(workload, trace, flags):
    target = workload()
    events = ["-e", "syscalls:sys_enter_openat", "--where", 'filename ~ "/etc/*"', *flags]
    tracer = trace("--engine", "bpf", "--pid", target.pid, *events)
    target.do(f"open /etc/absent open /other repeat 3 open /etc/{'x' * 5000}")
    assert len(tracer.stop()) == 1
    assert "could not read what it tests in 3" in tracer.stderr.splitlines()[-1]


def test_tasks_that_end_leave_room_for_later_spans():
    events = ["-e", "syscalls:sys_enter_exit_group,raw_syscalls:*", "--spans", "--fail-on-loss"]
    command = [build("odd_calls"), "exits", 9000]
    done = ptrace_live(*events, "--where", "syscall == lseek", "--", *command)
    assert [span["fields"]["args"][1] for span in json_lines(done.output)] == list(range(100))


@pytest.mark.live
@pytest.mark.parametrize("flags", [[], ["--spans"]])
@pytest.mark.preemption
def test_a_thread_that_preempts_another_loses_no_call(flags):
    count = 300 if IN_GUEST else 100
    events = ["--engine", "bpf", "-e", LSEEK, "-e", "syscalls:sys_enter_getppid"]
    events += ["--where", "__syscall_nr == 0", *flags]
    lines = json_lines(ptrace_live(*events, "--", build("odd_calls"), "preempted", count).output)
    assert not of_type(lines, "lost")
    assert [line["fields"]["offset"] for line in lines] == list(range(count))
    assert all(span["fields"]["ret"] == span["fields"]["offset"] for span in of_type(lines, "span"))


@pytest.mark.live
@pytest.mark.preemption
def test_children_are_followed_while_others_are_preempted():
    done = ptrace_live("--engine", "bpf", "-e", LSEEK, "--", build("odd_calls"), "forks", 100)
    assert numbers(samples(json_lines(done.output)), 1000) == list(range(100))


def test_the_engine_is_not_chosen_by_the_kernels_version_number(workload, trace):
    target = workload()
    events = ["-e", LSEEK, "--where", "offset == 7"]
    old = ["setarch", "--uname-2.6"]
    tracer = trace("--pid", target.pid, "-m", "16K", *events, prefix=old)
    tracer.pause()
    target.do("seek 1000 20000")
    assert "bpf engine" in tracer.banner
    assert [line.get("fields", {}).get("offset") for line in tracer.stop()] == [7]
