"""What -e accepts when tracing: globs, sampling events, modifiers, groups and terms."""

import os
import re
from collections import Counter

import pytest

from support import (
    CPUS,
    IN_GUEST,
    LSEEK,
    RENAME,
    Tracer,
    kernel_at_least,
    numbers,
    of_type,
    ptrace_live,
    samples,
)

KERNEL = 1 << 63


def counts(lines):
    return Counter(line["event"] for line in samples(lines))


def test_lists_and_globs_name_each_event_once(workload, trace, engine):
    target = workload()
    events = ["-e", f"syscalls:sys_*_lseek,{RENAME}", "-e", "sched:sched_process_f*", "-e", LSEEK]
    tracer = trace("--engine", engine, "--pid", target.pid, *events)
    target.do("seek 1000 3 name other thread")
    assert counts(tracer.stop()) == {
        LSEEK: 3,
        "syscalls:sys_exit_lseek": 3,
        RENAME: 1,
        "sched:sched_process_fork": 1,
    }


@pytest.mark.live
def test_every_syscall_at_once_with_few_descriptors(workload, trace):
    target = workload()
    target.settle()
    # A kernel that preempts eBPF programs, as one guest's does, gets several copies of some.
    # The other guests' kernels need two more than the host's.
    copies = IN_GUEST * (32 if kernel_at_least(7, 2) else 4)
    limit = max(64, 52 + 4 * os.cpu_count()) + copies
    tracer = trace("--pid", target.pid, "-e", "syscalls:*", prefix=["prlimit", f"--nofile={limit}"])
    target.do("seek 1000 3 udp 2 open /no/such/file")
    seen = counts(tracer.stop())
    for call, count in {"lseek": 3, "sendto": 2, "recvfrom": 2, "openat": 1, "bind": 1}.items():
        assert seen[f"syscalls:sys_enter_{call}"] == seen[f"syscalls:sys_exit_{call}"] == count


@pytest.mark.live
def test_the_descriptor_limit_that_is_advised_is_enough(workload, trace):
    target = workload()
    arguments = ["--pid", target.pid, "-e", LSEEK]
    message = ptrace_live(*arguments, prefix=["prlimit", "--nofile=32"], status=1).stderr
    limit = re.search(r"ulimit -n (\d+)", message)[1]
    tracer = trace(*arguments, prefix=["prlimit", f"--nofile={limit}"])
    target.do("mark 1000 1")
    assert numbers(tracer.stop(), 1000) == [1]


def test_the_perf_engine_raises_a_soft_descriptor_limit_and_names_a_hard_one(workload, trace):
    target = workload()
    target.do("park 40")
    arguments = ["--engine", "perf", "--pid", target.pid, "-e", LSEEK]
    tracer = trace(*arguments, prefix=["prlimit", "--nofile=64:"])
    target.do("mark 1000 1")
    assert numbers(tracer.stop(), 1000) == [1]

    message = ptrace_live(*arguments, prefix=["prlimit", "--nofile=64"], status=1).stderr
    assert "ulimit -n" in message
    figures = [int(word) for word in "".join(c if c.isdigit() else " " for c in message).split()]
    assert 64 in figures
    assert any(figure >= 41 * len(CPUS) for figure in figures)


def test_a_whole_subsystem(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "--meta", "-e", "sched:*")
    target.do("sleep 5 fork")
    lines = tracer.stop()
    assert len(lines[0]["events"]) > 15
    assert {"sched:sched_switch", "sched:sched_process_fork"} <= set(counts(lines))
    assert {line["pid"] for line in samples(lines)} == {target.pid}


@pytest.mark.live
@pytest.mark.versioned
def test_cpu_clock_samples_at_the_frequency(workload, trace, engine):
    target, twin = workload(), workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", "cpu-clock:u", "-F", 200)
    twin.start("spin 300")
    target.do("spin 300")
    lines = samples(tracer.stop())

    assert len(lines) >= 20
    assert {(line["pid"], line["event"], line["period"]) for line in lines} == {
        (target.pid, "cpu-clock:u", 5_000_000)
    }
    assert all(int(line["ip"], 16) < KERNEL and "fields" not in line for line in lines)


def test_a_period_is_not_shared_with_other_tasks(workload, trace):
    """Two processes take turns on a CPU, in step with the period."""
    target, twin = workload(), workload()
    for process in target, twin:
        process.do(f"pin {CPUS[0]} fault 1")
    tracer = trace("--pid", target.pid, "--meta", "-e", "page-faults", "-c", 10)
    for _ in range(40):
        target.do("fault 5")
        twin.do("fault 5")
    lines = tracer.stop()
    assert [line["period"] for line in samples(lines)] == [10] * 20
    assert lines[0]["events"] == [{"name": "page-faults", "engine": "perf"}]


def test_a_pmu_with_terms(workload, trace, engine):
    target = workload()
    target.do("fault 1")
    event = "software/config=2,period=1,name=faults/"
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", event)
    target.do("fault 50")
    assert counts(tracer.stop()) == {"faults": 50}


def test_modifiers_split_user_from_kernel(workload, trace, engine):
    target = workload()
    target.do("fault 1")
    tracer = trace(
        "--engine", engine, "-p", target.pid, "-e", "page-faults:u,page-faults:k", "-c", 1
    )
    target.do("fault 50")
    assert counts(tracer.stop()) == {"page-faults:u": 50}


@pytest.mark.parametrize(
    ("engine", "members"),
    [
        ("bpf", ("page-faults", "minor-faults")),
        ("perf", ("page-faults", "minor-faults")),
        ("auto", (LSEEK, "page-faults")),
    ],
)
def test_each_member_of_a_group_is_sampled(workload, trace, engine, members):
    target = workload()
    target.do("fault 1 mark 1000 0")
    group = "{" + ",".join(members) + "}"
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", group, "-c", 1)
    target.do("fault 30 seek 1000 30")
    assert counts(tracer.stop()) == dict.fromkeys(members, 30)


def test_auto_takes_ebpf_only_where_there_is_something_to_filter(workload):
    def engines(*arguments):
        with Tracer("--meta", "-e", RENAME, *arguments) as tracer:
            (meta,) = of_type(tracer.stop(status=None), "meta")
        return [event["engine"] for event in meta["events"]]

    assert engines("--pid", workload().pid) == ["bpf"]
    assert engines("--", "true") == ["perf"]
