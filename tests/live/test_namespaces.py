"""Ids, given and printed, are those of the tracer's pid namespace."""

import contextlib
from pathlib import Path

import pytest

from support import LSEEK, build, json_lines, numbers, of_type, ptrace_live, samples

NEW_NAMESPACE = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]

pytestmark = pytest.mark.live


def ids_of_workload(process):
    """The pids of the workload that `process` runs, from our namespace inwards."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):
            facts = dict(
                row.split(":\t", 1)
                for row in status.read_text(errors="replace").splitlines()
                if ":\t" in row
            )
            if facts["Name"] == "driven" and facts["NSsid"].split()[0] == str(process.pid):
                return [int(pid) for pid in facts["NSpid"].split()]
    raise AssertionError(f"no workload under {process}")


@pytest.fixture
def inside(workload):
    """A prefix that runs a command in a pid namespace below ours."""
    init = ids_of_workload(workload(prefix=NEW_NAMESPACE))[0]
    return ["nsenter", "--pid", "--mount", "--target", init]


@pytest.mark.parametrize(
    ("tracer_depth", "target_depth"), [(1, 1), (0, 1), (1, 2)], ids=["same", "outside", "nested"]
)
def test_ids_are_the_tracers_view(workload, trace, inside, engine, tracer_depth, target_depth):
    target = workload(prefix=inside + NEW_NAMESPACE * (target_depth - 1))
    ids = ids_of_workload(target)
    # In a namespace beside it, a twin has the same innermost pid.
    twin = workload(prefix=NEW_NAMESPACE)
    pid = ids[tracer_depth]
    events = ["-e", f"{LSEEK},sched:sched_process_fork", "--task-events"]
    tracer = trace("--engine", engine, "-p", pid, "--follow", *events, prefix=inside * tracer_depth)
    twin.do("mark 2000 0 repeat 5 fork mark 2000 0")
    target.do("mark 1000 0 thread mark 1000 1 fork name child mark 1000 2")
    target.finish()
    lines = tracer.finish()

    assert (numbers(lines, 1000), numbers(lines, 2000)) == ([0, 1, 2], [])
    thread, child = (line["tid"] for line in of_type(lines, "fork"))
    assert [(line["pid"], line["tid"], line["comm"]) for line in samples(lines, LSEEK)] == [
        (pid, pid, "driven"),
        (pid, thread, "driven"),
        (child, child, "child"),
    ]
    assert samples(lines, "sched:sched_process_fork")[0]["fields"]["parent_pid"] == ids[0]


def test_a_command_in_the_tracers_own_namespace(engine):
    command = [build("driven"), "mark", 1000, 0, "fork", "mark", 1000, 1]
    done = ptrace_live("--engine", engine, "-e", LSEEK, "--", *command, prefix=NEW_NAMESPACE)
    lines = json_lines(done.output)
    assert numbers(lines, 1000) == [0, 1]
    assert 1 < lines[0]["pid"] < lines[1]["pid"] < 50
