"""The examples in scripts/ that read JSON lines."""

import sys

from support import ROOT, run


def table(script, tracer):
    """The script's rows for a finished trace, by their first column."""
    tracer.interrupt()
    done = run(sys.executable, ROOT / "scripts" / script, input=tracer.output)
    rows = [row.split() for row in done.stdout.splitlines()[1:]]
    return {name: [float(figure) for figure in figures] for name, *figures in rows}


def test_softirq_time(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "-e", "irq:softirq_entry,irq:softirq_exit")
    target.do("udp 200")
    count, total, longest = table("softirq_time.py", tracer)["NET_RX"]
    assert 150 <= count <= 250
    assert 0 < longest < total < target.nanoseconds / 1000


def test_syscall_counts(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "-e", "raw_syscalls:sys_exit")
    target.do("seek 1000 70 udp 30 open /no/such/file open /dev/null")
    rows = table("syscall_counts.py", tracer)
    assert (rows["lseek"], rows["sendto"], rows["openat"]) == ([70, 70], [30, 0], [2, 1])
    assert next(iter(rows)) == "lseek"


def test_off_cpu(workload, trace):
    target = workload()
    tracer = trace("--pid", target.pid, "--switch-events")
    (thread,) = target.do("thread repeat 5 sleep 40")
    switches, blocked, preempted = table("off_cpu.py", tracer)[str(thread)]
    assert switches >= 5
    assert 190 <= blocked + preempted <= target.nanoseconds / 1e6
    assert blocked >= 100
