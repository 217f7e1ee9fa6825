"""Tracepoint fields and print formats, with the kernel's own text as the second opinion."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import IN_GUEST, ROOT, json_lines, kernel_at_least, ptrace_live, samples, word
from support.mounts import TRACEFS

EVENTS = Path(TRACEFS, "events")
VARIED = [
    "exceptions:page_fault_user",
    "irq:softirq_entry",
    "kmem:kmalloc",
    "net:net_dev_start_xmit",
    "raw_syscalls:sys_enter",
    "rcu:rcu_utilization",
    "sched:sched_switch",
    "signal:signal_generate",
    "sock:inet_sock_set_state",
    "tcp:tcp_probe",
    "timer:hrtimer_start",
]


@pytest.fixture
def instance():
    """A trace buffer of our own, which no other user of tracefs sees."""
    folder = Path(TRACEFS, "instances", f"ptrace-live-test-{os.getpid()}")
    folder.mkdir()
    yield folder
    folder.rmdir()


@pytest.fixture
def target(spawn):
    """workloads/varied.py, waiting to `act`."""
    process = spawn(sys.executable, "-S", ROOT / "tests/workloads/varied.py")
    process.expect(lambda: process.stdout == "ready\n", "its start")
    return process


def act(target):
    """Returns the TCP port that the workload used."""
    target.send(b"\n")
    return int(target.expect(lambda: re.fullmatch(r"ready\n(\d+)\n", target.stdout), "a port")[1])


def present(events):
    return [event for event in events if EVENTS.joinpath(*event.split(":")).exists()]


def kernel_copies_strings():
    """Whether the kernel's own samples of a system call have its paths and buffers."""
    return "__filename_val" in (EVENTS / "syscalls/sys_enter_openat/format").read_text()


def script(path, *args):
    return json_lines(ptrace_live("script", "-i", path, *args).output)


@pytest.mark.live
@pytest.mark.versioned
def test_every_format_parses_and_nearly_all_evaluate(capsys):
    listed = json_lines(ptrace_live("list", "tracepoint").output)
    names = {":".join(path.parts[-3:-1]) for path in EVENTS.glob("*/*/id")}
    assert {event["name"] for event in listed} == names

    problems = Counter(event["print_problem"] for event in listed if not event["print_format"])
    good = len(listed) - problems.total()
    with capsys.disabled():
        print(f"\n{os.uname().release}: {good} of {len(listed)} print formats evaluate")
        print(*(f"{count:4} {why}" for why, count in problems.most_common()), sep="\n")
    assert good >= (0.97 if IN_GUEST else 0.985) * len(listed), problems


@pytest.mark.live
@pytest.mark.since(5, 12)
def test_text_is_the_kernels_own(target, instance, trace, engine):
    events = present(VARIED)
    (instance / "set_event_pid").write_text(str(target.pid))
    # Older kernels garble any text that has a %s unless they may hash its pointers.
    hashed = not kernel_at_least(6, 13)
    (instance / "options/hash-ptr").write_text(str(int(hashed)))
    (instance / "options/context-info").write_text("0")
    (instance / "set_event").write_text("\n".join(events))
    selection = ["--engine", engine, "--pid", target.pid, "-e", ",".join(events)]
    tracer = trace(*selection, "--format", "text")
    act(target)
    tracer.interrupt()
    (instance / "tracing_on").write_text("0")

    def comparable(text):
        return re.sub(r"\b[0-9a-f]{16}\b|\(____ptrval____\)", "POINTER", text) if hashed else text

    # We leave out the size and the module of a symbol, and add the name of a syscall.
    kernels = re.sub(r"(\+0x\w+)/0x\w+( \[\w+\])?", r"\1", (instance / "trace").read_text())
    kernels = {line.rstrip() for line in comparable(kernels).splitlines()}
    ours = re.findall(r"(?m)\d: +\w+:(\w+: .*?)(?: syscall=\w+)?$", comparable(tracer.stdout))
    assert [line for line in ours if line not in kernels] == []
    assert len({line.split(":")[0] for line in ours}) >= 9
    assert any("newstate=TCP_ESTABLISHED" in line for line in ours)


@pytest.mark.live
@pytest.mark.since(6, 1)
def test_fields_have_their_types_and_names(target, perf_record, tmp_path):
    events = present([*VARIED, "kmem:mm_page_alloc", "syscalls:sys_enter_openat"])
    recorder = perf_record(tmp_path / "perf.data", "-p", target.pid, "-e", ",".join(events))
    port = act(target)
    recording = recorder.stop()
    lines = script(recording)

    def each(event):
        found = [(line["fields"], line.get("decoded", {})) for line in samples(lines, event)]
        assert found, event
        return found

    softirqs = {(fields["vec"], decoded["vec"]) for fields, decoded in each("irq:softirq_entry")}
    assert (3, "NET_RX") in softirqs

    for fields, decoded in each("kmem:kmalloc"):
        assert re.fullmatch(r"0x[0-9a-f]+", fields["ptr"])
        assert fields["call_site"].startswith("0xffff")
        assert re.fullmatch(r"[\w.]+\+0x[0-9a-f]+", decoded["call_site"])
        assert fields["node"] >= -1
    assert any("GFP_KERNEL" in d["gfp_flags"].split("|") for _, d in each("kmem:kmalloc"))
    # One of this format's conversions needs a variable of the kernel's, which costs no other.
    assert any("GFP_HIGHUSER" in d["gfp_flags"] for _, d in each("kmem:mm_page_alloc"))

    states = each("sock:inet_sock_set_state")
    fields, decoded = next(state for state in states if state[0]["dport"] == port)
    assert fields["daddr"] == [127, 0, 0, 1]
    assert (decoded["daddr"], decoded["daddr_v6"]) == ("127.0.0.1", "::ffff:127.0.0.1")
    assert f"127.0.0.1:{port}" in {decoded["saddr"] for _, decoded in each("tcp:tcp_probe")}
    assert {fields["name"] for fields, _ in each("net:net_dev_start_xmit")} == {"lo"}

    opens = each("syscalls:sys_enter_openat")
    names = [decoded.get("filename") for _, decoded in opens]
    assert names.count(os.devnull) == 1 if kernel_copies_strings() else not any(names)
    for fields, decoded in opens:
        assert fields["dfd"] == -100 and fields["filename"].startswith("0x")
        assert not {"common_type", "common_pid", "__filename_val"} & fields.keys()
        assert decoded["syscall"] == "openat"
    calls = {decoded["syscall"]: fields for fields, decoded in each("raw_syscalls:sys_enter")}
    assert len(calls["openat"]["args"]) == 6 and "sendto" in calls
    assert "S" in {decoded["prev_state"] for _, decoded in each("sched:sched_switch")}


def test_a_string_that_the_kernel_cut_is_left_out(workload, perf_record, tmp_path):
    target = workload()
    events = "syscalls:sys_enter_openat,syscalls:sys_exit_openat,syscalls:sys_enter_write"
    recorder = perf_record(tmp_path / "perf.data", "-p", target.pid, "-e", events)
    paths = ["/none/é", "/none/" + "a" * 300, "/none/€"]
    target.do(" ".join(f"open {word(path)}" for path in paths) + " write 1")
    recording = recorder.stop()
    lines = script(recording)

    kernel_copies = kernel_copies_strings()
    names = [line["decoded"].get("filename") for line in samples(lines, events.split(",")[0])]
    assert names[:3] == [paths[0] if kernel_copies else None, None, None]
    exits = samples(lines, "syscalls:sys_exit_openat")
    assert (exits[0]["fields"]["ret"], exits[0]["decoded"]["errno"]) == (-2, "ENOENT")

    def buffers(lines):
        return [line["decoded"]["buf"] for line in lines if "buf" in line["decoded"]]

    assert buffers(lines) == []
    assert bool(buffers(script(recording, "--buffers"))) == kernel_copies
    for flags in [], ["--buffers"]:
        text = ptrace_live("script", "-i", recording, "--format", "text", *flags).stdout
        assert ("{0x" in text) == (kernel_copies and bool(flags))
