"""The examples in scripts/."""

import sys

from support import ROOT, build, ptrace_live, run

SCRIPTS = ROOT / "scripts"


def test_before_slow(workload, trace):
    target = workload()
    events = "syscalls:lseek,syscalls:openat,syscalls:clock_nanosleep"
    tracer = trace("--pid", target.pid, "-e", events)
    target.do("seek 1000 9 open /no/such/file sleep 300 seek 1000 9")
    tracer.interrupt()
    script = SCRIPTS / "before_slow.py"
    title, *calls = run(sys.executable, script, 299, "--calls=2", input=tracer.output).stdout.split(
        "\n"
    )[:4]
    assert title == f"thread {target.pid}:"
    names = [call.split()[2].removeprefix("syscalls:") for call in calls]
    assert names == ["lseek", "openat", "clock_nanosleep"]
    assert "/no/such/file" in calls[1]


def test_process_tree():
    steps = ["name", "top", "repeat", 2, "fork", "name", "child", "fork", "name", "leaf"]
    done = ptrace_live("--task-events", "--", build("driven"), *steps, "thread", "sleep", 20)
    tree = run(sys.executable, SCRIPTS / "process_tree.py", input=done.output).stdout.splitlines()
    assert [line[14:] for line in tree] == ["'top'", *["  'child'", "    'leaf'"] * 2]
    lives = [float(line.split()[0]) for line in tree]
    assert lives[0] > lives[1] + lives[3] > lives[2] + lives[4] >= 40


def test_latency_alarm(workload, spawn):
    target = workload()
    alarm = spawn(sys.executable, SCRIPTS / "latency_alarm.py", target.pid, "--interval=0.05")
    alarm.expect(lambda: "tracing" in alarm.stdout, "its start")
    target.do("repeat 500 sleep 1")
    target.do("sleep 900")
    target.finish()
    alarm.wait()
    (took,) = [int(it.split()[2]) for it in alarm.stdout.splitlines() if "sleep takes" in it][-1:]
    assert took >= 900_000
