"""The selection of `ptrace-live script`, in a script that opens events itself."""

import os
import sys
from pathlib import Path

import pytest

from support import BINARY, CPUS, LSEEK, RENAME
from support.python import script, write

FIRST, LAST = CPUS[0], CPUS[-1]
# As perf's tracepoint.py, but its samples have neither times nor CPUs. It reads the last CPU first.
TRACEPOINTS = """
    import perf, sys
    cpus, lists = perf.cpu_map(), []
    for pid in map(int, sys.argv[1:]):
        threads = perf.thread_map(pid)
        lists.append(perf.evlist(cpus, threads))
        for name in ("syscalls:sys_enter_lseek", "task:task_rename"):
            config = perf.tracepoint(*name.split(":"))
            event = perf.evsel(
                perf.TYPE_TRACEPOINT, config, freq=0, sample_period=1, sample_type=perf.SAMPLE_RAW
            )
            event.open(cpus, threads, inherit=1)
            lists[-1].add(event)
        lists[-1].mmap()
    print("ready", flush=True)
    sys.stdin.read()
    for events in lists:
        for cpu in reversed(cpus):
            while record := events.read_on_cpu(cpu):
                print(getattr(record, "fd", "rename"))
"""
OPENED = """
    import os, perf
    events = perf.parse_events("syscalls:sys_enter_lseek", None, perf.thread_map(os.getpid()))
    events.open()
"""


@pytest.fixture
def start(spawn, tmp_path):
    def start(flags, source, *arguments):
        path = write(tmp_path / "s.py", source)
        env = {"PTRACE_LIVE_PYTHON": sys.executable}
        child = spawn(BINARY, "script", *flags, path, *arguments, env=env)
        child.expect(lambda: "ready" in child.stdout, "its events")
        return child

    return start


def seen(child):
    child.close_stdin()
    child.wait()
    return sorted(child.stdout.split()[1:])


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("", "1000 1001 1002 1003 1004 1005 2000 rename rename"),
        ("--pid {pid}", "1000 1001 1002"),
        ("--pid {pid} --follow", "1000 1001 1002 1003 1004 1005 rename rename"),
        ("--tid {parked}", "1002"),
        ("--comms kid -e " + LSEEK, "1004"),
        ("--comms driven -e " + LSEEK, "1000 1001 1002 1003 2000"),
        ("--comms nobody", ""),
        ("-e " + RENAME, "rename rename"),
        ("--where fd>1004", "1005 2000"),
        ("--pid {pid} --where offset==7", "1001"),
    ],
)
def test_an_evlist_gives_only_what_is_selected(workload, start, flags, wanted):
    target, other = workload(), workload()
    (parked,) = target.do("park 1")
    flags = flags.format(pid=target.pid, parked=parked).split()
    child = start(flags, TRACEPOINTS, target.pid, other.pid)
    other.do("mark 2000 0")
    target.do("mark 1000 0 thread mark 1001 7")
    target.do(f"on {parked} mark 1002 0")
    # Each name is given on another CPU than that of its sample.
    first, last = f"pin {FIRST}", f"pin {LAST}"
    target.do(f"fork {first} mark 1003 0 name kid {last} mark 1004 0 name old {first} mark 1005 0")
    assert seen(child) == wanted.split()


def test_an_evlist_gives_only_the_selected_cpus(workload, start):
    target = workload()
    child = start(["-C", LAST], TRACEPOINTS, target.pid)
    for cpu in CPUS:
        target.do(f"pin {cpu} mark {1000 + cpu} 0")
    assert seen(child) == [str(1000 + LAST)]


def test_poll_waits_for_a_selected_record(workload, start):
    source = f"""
        import perf, sys
        events = perf.parse_events("{LSEEK}", None, perf.thread_map(int(sys.argv[1])))
        events.config(); events.open(); events.mmap(); events.enable()
        print("ready", flush=True)
        sys.stdin.readline()
        print(events.poll(0), flush=True)
        print(events.poll(), *(r.fd for r in map(events.read_on_cpu, events.all_cpus()) if r))
    """
    target = workload()
    child = start(["--where", "fd == 1001"], source, target.pid)
    target.do("seek 1000 10")
    child.send(b"\n")
    child.expect(lambda: child.stdout.count("\n") == 2, "a poll")
    target.do("seek 1000 10 mark 1001 0")
    child.wait()
    assert child.stdout == "ready\n0\n1 1001\n"


def test_lost_task_records_are_reported(workload, start):
    source = f"""
        import perf, sys
        events = perf.parse_events("{LSEEK}", None, perf.thread_map(int(sys.argv[1])))
        events[0].tracking = False
        events.config(); events.open(); events.mmap(); events.enable()
        print("ready", flush=True)
        for _ in sys.stdin:
            print(*(r.fd for r in map(events.read_on_cpu, events.all_cpus()) if r), flush=True)
    """
    target = workload()
    child = start(["--comms", "last"], source, target.pid)
    target.do(f"pin {FIRST} repeat 20000 name first")
    child.send(b"\n")
    child.expect(lambda: child.stdout.count("\n") == 2, "a read")
    target.do("name last mark 1000 0")
    child.send(b"\n")
    assert seen(child) == ["1000"]
    assert "task records were lost" in child.stderr


def test_counts_are_of_the_selected_threads_and_cpus(workload, start):
    source = f"""
        import perf, sys
        tid = int(sys.argv[1])
        events = perf.parse_events("{LSEEK}", None, perf.thread_map(tid))
        events.open(); events.enable()
        print("ready", flush=True)
        sys.stdin.read()
        print(sum(events[0].read(cpu, tid).val for cpu in events.all_cpus()))
    """
    target = workload()
    child = start(["--pid", target.pid, "-C", LAST], source, target.pid)
    for cpu in CPUS:
        target.do(f"pin {cpu} seek 1000 5")
    assert seen(child) == ["5"]


def test_perf_live_takes_the_selection(workload, start):
    source = f"""
        import perf, sys
        with perf.live("{LSEEK}", pid=sys.argv[1], where="offset == 1") as trace:
            print("ready", flush=True)
            print(*(sample.fd for sample in trace))
    """
    target = workload()
    child = start(["--comms", "chosen", "--where", "fd != 1001"], source, target.pid)
    target.do("seek 2000 3 name chosen seek 1000 3 seek 1001 3")
    target.finish()
    assert seen(child) == ["1000"]


@pytest.mark.parametrize(
    ("flags", "source", "reason"),
    [
        (["--time", "1,2"], OPENED, "--time is for recordings"),
        (["--dlfilter", "f.so"], OPENED, "--dlfilter is for recordings"),
        (["--spans"], OPENED, "--spans cannot apply to an evlist"),
        (["--uid", "0"], OPENED, "--uid cannot apply to an evlist"),
        (["--where", "ofset == 1"], OPENED + "    events.mmap()", "no field ofset"),
        (["--comms", "a"], OPENED + f"    events[0].read({FIRST}, os.getpid())", "to this count"),
        (["--time", "1,2"], f"import perf; perf.live('{LSEEK}', pid=0)", "is for recordings"),
        (["-t", "0"], f"import perf; perf.live('{LSEEK}', pid=0)", "so does the command line"),
    ],
)
def test_a_selection_that_cannot_apply_is_refused(tmp_path, flags, source, reason):
    refused = script(*flags, write(tmp_path / "s.py", source), status=1)
    assert "ValueError" in refused.stderr and reason in refused.stderr


@pytest.mark.guest
def test_twatch_sees_only_the_selected_family(reference, spawn, workload):
    target, other = workload(), workload()
    env = {"PTRACE_LIVE_PYTHON": sys.executable, "PYTHONUNBUFFERED": 1}
    watcher = spawn(
        BINARY, "script", "-p", target.pid, "--follow", reference / "twatch.py", env=env
    )
    maps = Path(f"/proc/{watcher.pid}/maps")
    watcher.expect(lambda: maps.read_text().count("[perf_event]") == 2 * len(CPUS), "its rings")
    other.do("fork name unwatched")
    (child,) = target.do("fork name watched")
    ids = f"pid: {child}, ppid: {target.pid}"
    for text in (f"type: fork, {ids}", "comm: watched", f"type: exit, {ids}"):
        watcher.expect(lambda text=text: text in watcher.stdout, text)
    assert len(watcher.stdout.splitlines()) == 3


@pytest.mark.guest
def test_an_evlist_of_the_whole_machine_is_narrowed_to_a_cgroup(workload, start, cleanup):
    mounts = [row.split() for row in Path("/proc/mounts").read_text().splitlines()]
    cgroup = Path(next(row[1] for row in mounts if row[2] == "cgroup2"), f"evlist-{os.getpid()}")
    cgroup.mkdir()
    cleanup.callback(cgroup.rmdir)
    target, other = workload(), workload()
    (cgroup / "cgroup.procs").write_text(str(target.pid))
    child = start(["--cgroup", cgroup], TRACEPOINTS, -1)
    other.do("mark 2000 0")
    target.do("fork mark 1000 0")
    assert seen(child) == ["1000"]
