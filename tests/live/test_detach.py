"""An exec can take a task's perf events from it. The trace goes on, or says that it did not."""

import os
import shutil

import pytest

from support import (
    LSEEK,
    PARANOID,
    RENAME,
    build,
    json_lines,
    numbers,
    of_type,
    ptrace_live,
    samples,
    word,
)

POWERLESS = ["setpriv", "--inh-caps=-all", "--bounding-set=-all"]


@pytest.fixture
def set_gid(tmp_path):
    program = shutil.copy(build("driven"), tmp_path / "set-gid")
    os.chown(program, -1, 54321)
    program.chmod(0o2755)
    return program


def detached(lines):
    return [line["pid"] for line in of_type(lines, "lost") if line["reason"] == "detached"]


@pytest.mark.live
def test_system_calls_go_on_with_their_names_and_one_exit(set_gid):
    steps = ["fork", "exec", word(set_gid), "seek", 1000, 100, "fork", "seek", 1001, 5]
    arguments = ["--fail-on-loss", "--task-events", "-e", LSEEK]
    lines = json_lines(ptrace_live(*arguments, "--", build("driven"), *steps).stdout)

    assert (numbers(lines, 1000), numbers(lines, 1001)) == (list(range(100)), list(range(5)))
    assert {call["comm"] for call in samples(lines)} == {"set-gid"}
    exits = {line["pid"]: line["time"] for line in of_type(lines, "exit")}
    assert len(exits) == len(of_type(lines, "exit")) == 3
    assert all(call["time"] < exits[call["pid"]] for call in samples(lines))


def test_a_set_gid_command_loses_no_event_of_any_kind(set_gid):
    events = ["-e", RENAME, "-e", "page-faults/period=1/"]
    steps = ["name", "renamed", "fault", 500]
    lines = json_lines(ptrace_live("--fail-on-loss", *events, "--", set_gid, *steps).stdout)
    assert [it["fields"]["newcomm"] for it in samples(lines, RENAME)][-1] == "renamed"
    assert len(samples(lines)) > 500


@pytest.mark.live
@pytest.mark.parametrize("how", ["exec", "thread exec"])
def test_sampling_is_attached_again_and_the_gap_is_told(workload, trace, set_gid, how):
    target = workload()
    tracer = trace("--fail-on-loss", "--pid", target.pid, "--follow", "-e", "page-faults", "-c", 1)
    target.do(f"{how} {word(set_gid)}")
    assert detached(tracer.wait_for(detached)) == [target.pid]
    (child,) = target.do("fork fault 300")
    lines = tracer.stop(status=3)

    addresses = [fault["addr"] for fault in samples(lines) if fault["pid"] == child]
    assert 300 <= len(addresses) < 600
    assert detached(lines) == [target.pid]


def test_a_child_that_was_born_in_the_gap_is_attached_too(workload, trace, set_gid):
    target = workload()
    tracer = trace("--pid", target.pid, "--follow", "-e", "page-faults", "-c", 1)
    tracer.pause()
    target.do(f"exec {word(set_gid)}")
    # The child takes over the conversation, and starts it with its pid.
    child = target.do("fork exec self")[0]
    tracer.resume()
    tracer.wait_for(lambda lines: child in detached(lines))
    (thread,) = target.do("thread fault 300")
    target.start("exit 0")
    assert sum(fault["tid"] == thread for fault in samples(tracer.stop())) >= 300


def test_descriptors_of_ended_tasks_are_closed(trace, set_gid):
    tracer = trace("-e", "cpu-clock", "-F", 1, "--", build("driven"))
    counts = []
    for done in range(1, 7):
        tracer.send(f"fork exec {word(set_gid)}\n".encode())
        tracer.wait_for(lambda lines, done=done: len(detached(lines)) == done)
        counts.append(tracer.descriptors())
        tracer.expect(lambda done=done: tracer.stderr.count("\n") == 1 + 2 * done, "the child")
        tracer.send(b"exit 0\n")
        tracer.expect(lambda done=done: tracer.stderr.count("\n") == 2 + 2 * done, "its end")
    assert counts[-1] < counts[0] + 3


@pytest.mark.live
def test_the_perf_engine_says_that_it_was_cut_off(set_gid):
    arguments = ["--engine", "perf", "--fail-on-loss", "--task-events", "-e", LSEEK]
    done = ptrace_live(*arguments, "--", set_gid, "seek", 1000, 5, status=3)
    lines = json_lines(done.stdout)
    assert [line["type"] for line in lines] == ["comm", "lost"]
    assert detached(lines) == [lines[0]["pid"]]
    assert "cut off" in done.stderr.splitlines()[-1]
    assert "-m " not in done.stderr


def test_a_user_without_privilege_is_told(set_gid):
    arguments = ["--fail-on-loss", "-e", "cpu-clock:u", "--", set_gid, "spin", 1]
    done = ptrace_live(*arguments, prefix=POWERLESS, status=3)
    assert len(detached(json_lines(done.stdout))) == 1


def test_other_execs_are_no_loss(workload, trace, set_gid):
    target = workload()
    tracer = trace("--engine", "perf", "--fail-on-loss", "--pid", target.pid, "-e", LSEEK)
    target.do(f"fork exec {word(set_gid)} mark 1001 0")
    target.do("thread exec self")
    target.do("seek 1000 3")
    assert numbers(tracer.stop(), 1000) == [0, 1, 2]


def test_a_thread_that_takes_the_selected_id_is_not_missed_silently(workload, trace):
    target = workload()
    tracer = trace("--engine", "perf", "--tid", target.pid, "-e", LSEEK)
    tracer.pause()
    target.do("thread exec self")
    assert detached(tracer.stop()) == [target.pid]


@(pytest.mark.live if PARANOID.read_text() == "2\n" else pytest.mark.guest)
@pytest.mark.parametrize("prefix", [[], POWERLESS])
@pytest.mark.parametrize("before", [[], ["fork"], ["thread"]])
def test_stat_says_that_it_was_cut_off(set_gid, paranoid_2, prefix, before):
    stat = ["stat", "--fail-on-loss", "-e", "task-clock", "--", build("driven"), *before, "exec"]
    whole = ptrace_live(*stat, "self", "spin", 1, prefix=prefix)
    assert not of_type(json_lines(whole.stdout), "lost")
    assert "cut off" not in whole.stderr and "unseen" not in whole.stderr
    cut = ptrace_live(*stat, word(set_gid), "spin", 1, prefix=prefix, status=3)
    assert len(detached(json_lines(cut.stdout))) == 1
    assert "cut off" in cut.stderr.splitlines()[-1]


def test_stat_of_a_set_gid_command_keeps_its_status_and_table(set_gid):
    done = ptrace_live("stat", "--format", "text", "-e", "cs", "--", set_gid, "exit", 7, status=7)
    assert len(done.stdout.splitlines()) == 1
    assert "cut off" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize("flag", ["--pid", "--tid"])
def test_stat_tells_of_the_selected_task_alone(workload, trace, set_gid, flag):
    target = workload()
    tracer = trace("stat", "--fail-on-loss", "-e", "task-clock", "-I", 20, flag, target.pid)
    target.do(f"fork exec {word(set_gid)} mark 1001 0")
    target.do(f"exec {word(set_gid)}")
    tracer.wait_for(detached)
    assert detached(tracer.stop(status=3)) == [target.pid]
    assert f"pid {target.pid} was cut off" in tracer.stderr.splitlines()[-1]


def test_stat_tells_of_a_followed_child(workload, trace, set_gid):
    target = workload()
    tracer = trace("stat", "-e", "task-clock", "--pid", target.pid, "--follow")
    child = target.do(f"fork exec {word(set_gid)}")[0]
    assert detached(tracer.stop()) == [child]
