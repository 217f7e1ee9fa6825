"""Symbols and call chains while tracing."""

import os
import re
import shutil
import time
from pathlib import Path

import pytest

from support import LSEEK, ROOT, build, json_lines, perf, ptrace_live, run, samples, scaled
from support.chains import PLAIN, marked, names, program


@pytest.fixture
def waiting(spawn):
    """Starts `chain wait`, and gives the process and a function that has it make its calls."""

    def start(*command):
        process = spawn(*command, "wait")

        def tell(line=b"\n"):
            answers = process.stdout.count("\n")
            process.send(line)
            process.expect(lambda: process.stdout.count("\n") > answers, "an answer")

        process.expect(lambda: process.output, "its start")
        return process, tell

    return start


@pytest.mark.parametrize("how", ["fp", "dwarf"])
def test_a_running_program(waiting, trace, engine, how):
    flags = ("-O2", "-fomit-frame-pointer") if how == "dwarf" else ()
    process, tell = waiting(build("chain", *flags))
    tracer = trace("--engine", engine, "-p", process.pid, "-e", LSEEK, "--call-graph", how)
    tell()
    [call] = marked(tracer.stop())
    assert (call["symbol"], names(call)) == ("inner", PLAIN)


@pytest.mark.parametrize("flags", [(), ("-Wl,--build-id=none",)])
@pytest.mark.parametrize("replaced", [False, True])
def test_a_deleted_binary_keeps_its_own_names(waiting, trace, tmp_path, flags, replaced):
    binary = program(tmp_path, *flags)
    process, tell = waiting(binary)
    binary.unlink()
    if replaced:
        program(tmp_path, *flags, "-DOUTER=other")
    tracer = trace("-p", process.pid, "-e", LSEEK, "-g")
    tell()
    assert [names(call) for call in marked(tracer.wait_for(marked))] == [PLAIN]


def test_a_binary_that_is_rewritten_in_place(trace, tmp_path):
    first, second = (build("chain", "-Wl,--build-id=none", f"-DOUTER={n}") for n in ("one", "two"))
    script = f"for new in {first} {second} {first}; do cat $new > chain; ./chain; read _; done"
    program(tmp_path)
    tracer = trace("-e", LSEEK, "-g", "--", "sh", "-c", script, cwd=tmp_path)
    for runs in (1, 2, 3):
        tracer.wait_for(lambda lines, runs=runs: len(marked(lines, 3)) == runs)
        tracer.send(b"\n")
    assert [names(call)[2] for call in marked(tracer.finish())] == ["one", "two", "one"]


def test_a_binary_in_another_mount_namespace(waiting, trace, tmp_path):
    flag = "-Wl,--build-id=none"
    binary = program(tmp_path, flag, "-DOUTER=other")
    script = f'mount -t tmpfs none {tmp_path} && cp {build("chain", flag)} {binary} && exec "$@"'
    process, tell = waiting("unshare", "--mount", "sh", "-c", script, "sh", binary)
    tracer = trace("-p", process.pid, "-e", LSEEK, "-g")
    tell()
    assert [names(call) for call in marked(tracer.stop())] == [PLAIN]


def test_short_lived_children_have_the_same_frames_each_time(trace, engine):
    count = scaled(100)
    script = f"for _ in $(seq {count}); do {build('chain')}; done"
    events = ["-e", LSEEK, "-e", "syscalls:sys_enter_exit_group"]
    lines = trace("--engine", engine, *events, "--call-graph", "dwarf", "--", "sh", "-c", script)
    lines = [line for line in samples(lines.finish()) if line["comm"] == "chain"]
    assert [names(call) for call in marked(lines)] == [PLAIN] * count
    exits = [names(line)[1:] for line in samples(lines, events[-1])]
    assert exits == [["leave", "last", "main"]] * count


def test_code_that_is_generated_during_the_trace(waiting, trace, cleanup):
    process, tell = waiting(build("chain"))
    cleanup.callback(Path(f"/tmp/perf-{process.pid}.map").unlink)
    tracer = trace("-p", process.pid, "-e", LSEEK, "-g")
    for runs in (1, 2):
        tell(b"j\n")
        tracer.wait_for(lambda lines, runs=runs: len(marked(lines, 2)) == runs)
    assert [names(call)[1] for call in marked(tracer.stop(), 2)] == ['jit "code" 0', 'jit "code" 1']


def test_a_map_that_is_written_anew_replaces_its_names(waiting, trace, cleanup):
    process, tell = waiting(build("chain"))
    path = Path(f"/tmp/perf-{process.pid}.map")
    cleanup.callback(path.unlink)
    tracer = trace("-p", process.pid, "-e", LSEEK, "-g")
    tell(b"j\n")
    tracer.wait_for(lambda lines: marked(lines, 2))
    path.write_text("1000 10 other\n" * 3 + path.read_text().replace("code", "anew"))
    # A file that names every address is looked at every 10 ms.
    time.sleep(0.05)
    tell(b"a\n")
    assert [names(call)[1] for call in marked(tracer.stop(), 2)] == ['jit "code" 0', 'jit "anew" 0']


def test_generated_code_in_a_container(waiting, trace):
    script = 'mount -t tmpfs none /tmp && exec "$@"'
    unshare = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
    process, tell = waiting(*unshare, "sh", "-c", script, "sh", build("chain"))
    pid = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
    tracer = trace("-p", pid, "-e", LSEEK, "-g")
    tell(b"j\n")
    assert [names(call)[1] for call in marked(tracer.stop(), 2)] == ['jit "code" 0']


def test_many_binaries_need_few_descriptors(trace, tmp_path):
    count = 150 + 8 * os.cpu_count()
    for number in range(count):
        shutil.copy(build("chain", "-Wl,--build-id=none"), tmp_path / f"chain{number}")
    script = "for program in ./chain*; do $program; done"
    limit = ["prlimit", f"--nofile={count - 30}"]
    tracer = trace("-e", LSEEK, "-g", "--", "sh", "-c", script, prefix=limit, cwd=tmp_path)
    assert [names(call) for call in marked(tracer.finish())] == [PLAIN] * count


@pytest.mark.live
@pytest.mark.versioned
def test_kernel_frames(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "-p", target.pid, "-e", "sched:sched_switch", "-g")
    target.do("sleep 20")
    frames = [frame for line in samples(tracer.stop()) for frame in line["callchain"]]
    kernel = [frame for frame in frames if int(frame["ip"], 16) >> 63]
    assert "do_nanosleep" in {frame["symbol"] for frame in kernel}
    listed = set(re.findall(r"(\w+) . (\S+)", run("cat", "/proc/kallsyms").stdout))
    for frame in kernel:
        assert (f"{int(frame['ip'], 16) - frame['sym_offset']:x}", frame["symbol"]) in listed


@pytest.mark.guest
def test_frames_in_a_module(tmp_path):
    """The guest reads the checkout through the module 9pnet, and sleeps there."""
    event = ["-e", "sched:sched_switch", "-g"]
    command = ["--", "stat", "-f", *[ROOT] * 20]
    live = json_lines(ptrace_live(*event, *command).output)
    ptrace_live("record", *event, "-o", tmp_path / "ours.data", *command)
    perf("record", "-N", "--no-bpf-event", *event, "-o", tmp_path / "perfs.data", *command)
    files = [ptrace_live("script", "-g", "-i", path) for path in tmp_path.glob("*.data")]
    for lines in [live, *(json_lines(result.output) for result in files)]:
        frames = [frame for line in samples(lines) for frame in line["callchain"]]
        assert "p9_client_rpc" in {f.get("symbol") for f in frames if "9pnet" in f.get("dso", "")}
