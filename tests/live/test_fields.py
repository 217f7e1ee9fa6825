"""What a live sample holds, on the running kernel, under each engine."""

import os
import platform
import re
import signal
from pathlib import Path

import pytest

from support import (
    LSEEK,
    RENAME,
    build,
    json_lines,
    numbers,
    perf,
    ptrace_live,
    run,
    samples,
    word,
)
from support.mounts import TRACEFS

OPEN = "syscalls:sys_enter_openat"


def paths(lines):
    return [line.get("decoded", {}).get("filename") for line in samples(lines, OPEN)]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_fields_of_every_layout(workload, trace, engine):
    events = [
        "syscalls:sys_*_lseek",
        "raw_syscalls:*",
        RENAME,
        "signal:signal_generate",
        "sched:sched_process_exec",
        "kmem:kmalloc",
    ]
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", "-e", ",".join(events))
    target.do(f"mark 1000 {1 << 40} name fifteen-letters signal {target.pid} {signal.SIGURG:d}")
    (child,) = target.do("fork exec self exit 0")
    lines = tracer.stop()

    (enter,), (leave,) = samples(lines, LSEEK), samples(lines, "syscalls:sys_exit_lseek")
    assert set(enter) >= {"type", "event", "time", "cpu", "pid", "tid", "comm", "ip", "period"}
    assert enter["period"] == 1
    assert 0 < int(enter["ip"], 16) < 1 << 56
    assert (enter["fields"]["offset"], enter["fields"]["whence"]) == (1 << 40, 0)
    assert (leave["fields"]["ret"], leave["decoded"]["errno"]) == (-9, "EBADF")
    assert ("common_flags" in enter["fields"]) == (engine == "perf")
    assert not {"common_type", "common_pid"} & set(enter["fields"])

    raw = samples(lines, "raw_syscalls:sys_enter")
    (call,) = [line["fields"] for line in raw if line["decoded"]["syscall"] == "lseek"]
    assert (call["id"], len(call["args"])) == (enter["fields"]["__syscall_nr"], 6)
    assert call["args"][:3] == [1000, 1 << 40, 0]

    rename = samples(lines, RENAME)[0]["fields"]
    assert (rename["oldcomm"], rename["newcomm"]) == ("driven", "fifteen-letters")
    sent = samples(lines, "signal:signal_generate")[0]["fields"]
    assert (sent["sig"], sent["pid"], sent["comm"]) == (
        signal.SIGURG,
        target.pid,
        "fifteen-letters",
    )
    (started,) = samples(lines, "sched:sched_process_exec")
    assert (started["fields"]["filename"], started["fields"]["pid"]) == (
        str(build("driven")),
        child,
    )

    allocations = samples(lines, "kmem:kmalloc")
    assert all(re.fullmatch("0x[0-9a-f]+", line["fields"]["ptr"]) for line in allocations)
    assert any("GFP_KERNEL" in line["decoded"]["gfp_flags"] for line in allocations)
    assert any(re.match(r"[a-z_]\w+", line["decoded"]["call_site"]) for line in allocations)


@pytest.mark.live
def test_the_engines_agree_sample_by_sample(workload, trace):
    events = "syscalls:sys_*_sendto,net:net_dev_queue,task:*,sched:sched_process_fork,signal:*"
    target = workload()
    arguments = ["--pid", target.pid, "-e", events]
    tracers = [trace("--engine", engine, *arguments) for engine in ("bpf", "perf")]
    target.do(f"udp 3 name other signal {target.pid} {signal.SIGURG:d} fork sleep 20")

    def comparable(line):
        # The relay cannot see these, nor the kernel address at which the tracepoint stands.
        fields = line["fields"].items()
        fields = {name: value for name, value in fields if not name.startswith("common_")}
        return {
            **line,
            "time": None,
            "ip": "syscalls:" in line["event"] and line["ip"],
            "fields": fields,
        }

    relayed, native = ([comparable(line) for line in tracer.stop()] for tracer in tracers)
    # Only eBPF can follow a pointer to a struct.
    sent = [line for line in relayed if line["event"] == "syscalls:sys_enter_sendto"]
    assert [line["decoded"].pop("addr").split(":")[0] for line in sent] == 3 * ["127.0.0.1"]
    assert len(native) >= 12
    assert relayed == native


def test_the_period_of_a_counting_tracepoint_is_its_count(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", "sched:sched_stat_runtime")
    target.do("spin 30")
    lines = samples(tracer.stop())
    assert lines
    assert [line["period"] for line in lines] == [line["fields"]["runtime"] for line in lines]


@pytest.mark.live
@pytest.mark.versioned
def test_ebpf_reads_paths_on_any_kernel(workload, trace, tmp_path):
    longest = "/no/" + "x" * 4091
    hostile = b'/no/"q"\\\n\x1b[0m\xff'
    cold = tmp_path / "holds-a-path"
    cold.write_bytes(b"/no/such/cold/path\0")
    target = workload()
    tracer = trace("--engine", "bpf", "--pid", target.pid, "-e", OPEN)
    target.do(f"open /no/such/file open {longest} open {word(hostile)} coldopen {word(cold)}")
    lines = tracer.stop()

    assert paths(lines) == [
        "/no/such/file",
        longest,
        hostile.decode(errors="replace"),
        str(cold),
        "/no/such/cold/path",
    ]
    assert lines[0]["fields"]["dfd"] == -100
    assert lines[0]["fields"]["filename"].startswith("0x")
    assert lines[2]["bytes"] == {"filename": hostile.hex()}


def test_a_path_is_right_or_left_out(workload, trace, engine):
    wanted = ["/no/" + "x" * length for length in (1, 50, 100, 200, 1000, 4091, 5000)]
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", OPEN)
    target.do(" ".join(f"open {path}" for path in wanted))
    seen = paths(tracer.stop())
    assert len(seen) == len(wanted)
    assert all(path in (None, whole) for path, whole in zip(seen, wanted))


@pytest.mark.live
def test_a_blocked_call_with_an_unread_path_does_not_hold_up_the_stream(workload, trace, tmp_path):
    fifo, cold = tmp_path / "fifo", tmp_path / "holds-a-path"
    os.mkfifo(fifo)
    cold.write_bytes(bytes(fifo) + b"\0")
    blocked, busy = workload(), workload()
    tracer = trace("--engine", "bpf", "--pid", f"{blocked.pid},{busy.pid}", "-e", f"{OPEN},{LSEEK}")
    blocked.start(f"coldopen {word(cold)}")
    tracer.wait_for(lambda lines: len(paths(lines)) == 2)
    busy.do("mark 1000 1")
    tracer.wait_for(lambda lines: numbers(lines, 1000))
    fifo.write_bytes(b"")
    blocked.result()
    assert paths(tracer.stop()) in ([str(cold), None], [str(cold), str(fifo)])


def test_both_paths_of_a_rename_and_that_of_an_exec(tmp_path):
    (tmp_path / "old").touch()
    events = "syscalls:sys_enter_rename*,syscalls:sys_enter_execve"
    command = ["/bin/sh", "-c", "/bin/mv old new"]
    done = ptrace_live("--engine", "bpf", "-e", events, "--", *command, cwd=tmp_path)
    started, moved = (line["decoded"] for line in json_lines(done.output))
    assert started["filename"] == "/bin/mv"
    assert (moved["oldname"], moved["newname"]) == ("old", "new")


def test_written_data_is_left_out_unless_asked_for(engine):
    arguments = ["-e", "syscalls:sys_enter_write", "--", "echo", "hunter2"]
    plain = ptrace_live("--engine", engine, *arguments)
    (line,) = json_lines(plain.output)
    assert line["fields"]["count"] == 8
    assert "hunter2" not in plain.stdout
    assert "104,117,110" not in plain.stdout
    assert "hunter2" in ptrace_live("--engine", "bpf", "--buffers", *arguments).stdout


@pytest.mark.guest
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the workload is i386 code")
@pytest.mark.versioned
def test_calls_of_a_32_bit_program_never_get_64_bit_names(engine):
    program = build("i386_calls", "-m32", "-nostdlib", "-static")
    events = "raw_syscalls:sys_enter,syscalls:sys_enter_readv,syscalls:sys_enter_lseek"
    counted = perf("stat", "-x,", "-e", events, "--", program).stderr
    assert re.findall(r"(?m)^(\d+),", counted) == ["11", "0", "0"]

    lines = json_lines(ptrace_live("--engine", engine, "-e", events, "--", program).output)
    assert [(line["event"], line["fields"]["id"]) for line in lines] == [
        ("raw_syscalls:sys_enter", number) for number in [19] * 10 + [1]
    ]
    assert [line["fields"]["args"][:2] for line in lines[:10]] == [[1000, n] for n in range(10)]
    names = {line.get("decoded", {}).get("syscall") for line in lines}
    assert names <= {None, "lseek", "exit"}


@pytest.mark.live
def test_ebpf_follows_the_offsets_of_a_real_time_kernel(workload, trace, tmp_path):
    """Those have more common fields, then a gap. Here made-up formats hide the kernel's own."""
    extra = "\tfield:unsigned char common_preempt_lazy_count;\toffset:8;\tsize:1;\tsigned:0;\n"

    def moved(own):
        return re.sub(r"offset:(\d+);", lambda at: f"offset:{int(at[1]) + 16};", own)

    def without_the_first_two(own):
        fields = own.split("print fmt:")[0]
        return re.sub(r"\tfield:int (sig|errno);.*\n", "", fields) + 'print fmt: ""'

    # eBPF builds a system call's record, and copies any other from the kernel's.
    signalled = "signal:signal_generate"
    edits = {OPEN: moved, "syscalls:sys_exit_openat": moved, signalled: without_the_first_two}
    target = workload(prefix=["unshare", "--mount"])
    inside = ["nsenter", "--mount", "--target", target.pid]
    for event, edit in edits.items():
        original = Path(TRACEFS, "events", *event.split(":"), "format")
        common, own = original.read_text().split("\n\n", 1)
        (tmp_path / event).write_text(f"{common}\n{extra}\n{edit(own)}")
        run(*inside, "mount", "--bind", tmp_path / event, original)

    selection = ["-e", OPEN, "--where", 'dfd == -100 && filename ~ "/absent/*"']
    selection += ["-e", signalled, "--where", f"pid == {target.pid}", "--pid", target.pid]
    plain, joined = (
        trace("--engine", "bpf", *selection, *spans, prefix=inside) for spans in ([], ["--spans"])
    )
    target.do(f"open /absent/a open /other signal {target.pid} {signal.SIGURG:d}")
    (call, sent), (span, _) = plain.stop(), joined.stop()
    assert (call["fields"]["dfd"], call["decoded"]["filename"]) == (-100, "/absent/a")
    assert (span["fields"], span["decoded"]["errno"]) == (call["fields"] | {"ret": -2}, "ENOENT")
    assert list(sent["fields"]) == ["code", "comm", "pid", "group", "result"]
    assert (sent["fields"]["comm"], sent["fields"]["pid"]) == ("driven", target.pid)
