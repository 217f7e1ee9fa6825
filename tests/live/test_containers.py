"""--comms, --cgroup and --uid, and a container seen from outside and from inside."""

import os
import signal
from pathlib import Path

import pytest

from support import LSEEK, numbers, ptrace_live, samples, wait_until
from support.recordings import script
from support.summaries import JSON, counts, rows

# No account has these, so no task but a test's own does.
USERS = [3_000_000 + 2 * os.getpid(), 3_000_001 + 2 * os.getpid()]


@pytest.fixture
def cgroup():
    """A new cgroup below our own, with an `inner` one."""
    mounts = [row.split() for row in Path("/proc/mounts").read_text().splitlines()]
    root = next(row[1] for row in mounts if row[2] == "cgroup2")
    own = Path("/proc/self/cgroup").read_text().split("0::")[1].strip()
    outer = Path(root + own, f"ptrace-live-test-{os.getpid()}")
    (outer / "inner").mkdir(parents=True)
    yield outer
    for folder in outer / "inner", outer:
        for pid in (folder / "cgroup.procs").read_text().split():
            os.kill(int(pid), signal.SIGKILL)
        wait_until(lambda at=folder: "populated 0" in (at / "cgroup.events").read_text(), "its end")
        folder.rmdir()


def within(cgroup):
    return ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', cgroup]


def container(workload, cgroup):
    """A workload with namespaces of its own, and its pid as we see it."""
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--cgroup", "--uts"]
    inside = workload([*within(cgroup), *unshare])
    assert inside.inner_pid == 1
    (pid,) = {int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()} - {inside.pid}
    return inside, pid


@pytest.fixture(params=["live", "record"])
def capture(request, trace, tmp_path):
    """Starts tracing lseek, and gives a function that ends that and gives the lines."""

    def start(*selection, **options):
        if request.param == "live":
            return trace("-e", LSEEK, *selection, **options).stop
        path = tmp_path / "perf.data"
        recorder = trace("record", "-o", path, "-e", LSEEK, *selection, **options)
        return lambda: recorder.interrupt() or script(path)

    return start


def calls(lines):
    return [(s["fields"]["fd"], s["pid"]) for s in samples(lines) if s["fields"]["fd"] >= 1000]


@pytest.mark.live
@pytest.mark.versioned
def test_a_container_is_traced_from_outside_by_its_cgroup(workload, capture, cgroup):
    (inside, pid), outside = container(workload, cgroup), workload()
    stop = capture("--cgroup", cgroup)
    later = workload(within(cgroup / "inner"))
    inside.do("mark 1000 0")
    outside.do("mark 1001 0")
    later.do("mark 1002 0")
    (inner_child,) = inside.do("fork mark 1003 0")
    (cgroup / "inner/cgroup.procs").write_text(str(outside.pid))
    outside.do("mark 1004 0")
    lines = stop()
    child = dict(calls(lines))[1003]
    assert calls(lines) == [(1000, pid), (1002, later.pid), (1003, child), (1004, outside.pid)]
    assert child not in (pid, inner_child)
    assert {sample["comm"] for sample in samples(lines) if sample["fields"]["fd"] >= 1000} == {
        "driven"
    }


@pytest.mark.live
@pytest.mark.versioned
def test_a_container_is_traced_from_inside_by_its_own_pids(workload, trace, cgroup, engine):
    (inside, pid), outside = container(workload, cgroup), workload()
    enter = ["nsenter", "--target", pid, "--pid", "--mount", "--cgroup"]
    tracer = trace("--engine", engine, "-e", LSEEK, "--pid", 1, "--follow", prefix=enter)
    outside.do("mark 1001 0")
    thread, child = inside.do("mark 1000 0 thread mark 1000 1 fork mark 1000 2")
    lines = tracer.wait_for(lambda lines: len(lines) >= 3)
    assert [(sample["pid"], sample["tid"]) for sample in lines] == [
        (1, 1),
        (1, thread),
        (child, child),
    ]


@pytest.mark.live
@pytest.mark.versioned
def test_a_summary_by_cgroup(workload, trace, cgroup, engine):
    outer, inner = workload(within(cgroup)), workload(within(cgroup / "inner"))
    both = f"{outer.pid},{inner.pid}"
    tracer = trace(*JSON, "--engine", engine, "--pid", both, "-e", LSEEK, "--by", "cgroup")
    outer.do("seek 1000 3")
    inner.do("seek 1000 2")
    found = counts(rows(tracer.stop()))
    names = {Path(path).name: count for path, count in found.items()}
    is_blind = "perf_event controller" in tracer.banner
    assert names == ({"": 5} if is_blind else {cgroup.name: 3, "inner": 2})
    assert engine == "perf" or not is_blind


@pytest.mark.live
@pytest.mark.versioned
def test_the_scheduler_spans_inside_a_container(workload, trace, cgroup):
    inside, pid = container(workload, cgroup)
    enter = ["nsenter", "--target", pid, "--pid", "--mount", "--cgroup"]
    flags = ("-e", "span:off-cpu,span:run-queue", "--by", "event,tid")
    tracer = trace(*JSON, "--pid", 1, *flags, prefix=enter)
    inside.do("repeat 5 sleep 20")
    # nsenter does not pass signals on.
    os.kill(int(Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text()), signal.SIGINT)
    found = counts(rows(tracer.finish()))
    assert found.keys() == {("span:off-cpu", 1), ("span:run-queue", 1)}
    assert found["span:off-cpu", 1] == found["span:run-queue", 1] >= 6


def test_a_cgroup_that_is_not_there_is_refused(cgroup):
    refusal = ptrace_live("-e", LSEEK, "--cgroup", cgroup / "absent", "-d", "1ms", status=1)
    assert "absent" in refusal.stderr


@pytest.mark.live
@pytest.mark.versioned
def test_comms_takes_the_name_at_the_time_and_later_processes(workload, capture):
    first, second = f"one-{os.getpid()}", f"two-{os.getpid()}-is-cut-short"
    early = workload()
    early.do(f"name {first}")
    stop = capture("--comms", f"{first},{second}")
    early.do("mark 1000 0 name other mark 1000 1")
    workload().do(
        f"mark 1000 2 name {second} mark 1000 3 fork mark 1000 4 name {first}x mark 1000 5"
    )
    assert numbers(stop(), 1000) == [0, 3, 4]


@pytest.mark.live
def test_uid_takes_that_users_tasks(workload, capture):
    def of(user):
        # The capability lets it run a program in a folder that is closed to others.
        keep = ["--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
        return workload(["setpriv", f"--reuid={user}", *keep])

    early = of(USERS[0])
    stop = capture("--uid", USERS[0])
    later = of(USERS[0])
    for tag, target in enumerate([early, of(USERS[1]), workload(), later]):
        target.do(f"mark {1000 + tag} 0")
    assert calls(stop()) == [(1000, early.pid), (1003, later.pid)]


def test_different_flags_must_all_match(workload, trace, cgroup):
    member, other = workload(within(cgroup)), workload()
    selection = ["--cgroup", cgroup, "--comms", "chosen", "-C", 1, "--where", "offset != 3"]
    tracer = trace("--pid", f"{member.pid},{other.pid}", *selection, "-e", LSEEK)
    for target in member, other:
        target.do("pin 1 mark 1000 0 name chosen mark 1000 1 mark 1000 3 pin 0 mark 1000 2")
    lines = tracer.stop()
    assert (calls(lines), numbers(lines, 1000)) == ([(1000, member.pid)], [1])
