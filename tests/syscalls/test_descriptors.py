"""`-y`: what a descriptor is at the time of the call."""

import re
import sys

import pytest

from support import ptrace_live
from support.calls import TRACE, traced_json
from support.summaries import IN_KERNEL, JSON, KERNEL_ADDS, counts, rows

# Each line of its input is run, and answered.
RUNNER = "import os, socket, sys\nfor line in sys.stdin: exec(line); print(flush=True)"


@pytest.fixture
def runner(spawn, tmp_path):
    process = spawn(sys.executable, "-S", "-c", RUNNER, cwd=tmp_path)

    def do(*lines):
        done = process.output.count(b"\n") + len(lines)
        process.send("".join(f"{line}\n" for line in lines).encode())
        process.expect(lambda: process.output.count(b"\n") == done, "its answer")

    process.do = do
    do("def show(fd): os.get_blocking(fd if isinstance(fd, int) else fd.fileno())")
    return process


def shown(tracer):
    return [
        line["decoded"].get("fd") for line in tracer.stop() if line["decoded"]["cmd"] == "F_GETFL"
    ]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_files_pipes_and_sockets(runner, trace, tmp_path):
    runner.do("early = os.open('early', os.O_CREAT)")
    tracer = trace(*TRACE, "-p", runner.pid, "-e", "fcntl")
    runner.do(
        "show(early); os.rename('early', 'moved'); show(early); os.unlink('moved'); show(early)",
        "for name in 'abc': fd = os.open(name, os.O_CREAT); show(fd); os.close(fd)",
        "show(os.open('/', 0)); show(os.open('/proc/version', 0)); show(os.memfd_create('m'))",
        "show(os.pipe()[0]); show(os.eventfd(0))",
        "s = socket.create_server(('127.0.0.1', 0)); show(s)",
        "c = socket.create_connection(s.getsockname()); show(c)",
        "u = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM); show(u)",
        "u.bind(('::1', 0)); show(u)",
        "x = socket.socket(socket.AF_UNIX); x.bind('plug'); x.listen(); show(x)",
        "y = socket.socket(socket.AF_UNIX); y.connect('plug'); show(y)",
    )
    files = ["early", "moved", "moved (deleted)", "a", "b", "c"]
    expected = [re.escape(f"{tmp_path}/{name}") for name in files]
    expected += [
        "/",
        "/proc/version",
        r"/memfd:m \(deleted\)",
        r"pipe:\[\d+\]",
        r"anon_inode:\[eventfd\]",
    ]
    expected += [r"TCP 127\.0\.0\.1:(\d+)", r"TCP 127\.0\.0\.1:\d+->127\.0\.0\.1:\1"]
    expected += ["UDP", r"UDP \[::1\]:\d+", "UNIX plug", "UNIX ->plug"]
    found = "\n".join(shown(tracer))
    assert re.fullmatch("\n".join(expected), found), found


def test_a_long_path_keeps_its_end_and_is_marked(runner, trace):
    runner.do("for _ in range(9): os.mkdir(200 * 'd'); os.chdir(200 * 'd')")
    tracer = trace(*TRACE, "-p", runner.pid, "-e", "fcntl")
    runner.do("show(os.open('end', os.O_CREAT))")
    (path,) = shown(tracer)
    assert re.fullmatch(r"\.\.\.(/d{200})+/end", path)


def test_a_container_has_its_own_paths(tmp_path):
    script = f"""mount -t tmpfs none {tmp_path} && cd {tmp_path} && mkdir old data
        echo x > data/file && exec {sys.executable} -S -c "
import ctypes, os
assert ctypes.CDLL(None).pivot_root(b'.', b'old') == 0
os.fsync(os.open('/data/file', 0))" """
    lines = traced_json("-e", "fsync", "--", "unshare", "-mpf", "sh", "-c", script)
    assert [line["decoded"]["fd"] for line in lines if line["type"] == "span"] == ["/data/file"]


@pytest.mark.live
@pytest.mark.versioned
def test_paths_are_tested_and_added_up_in_the_kernel(runner, trace, tmp_path):
    runner.do(
        "a, b, c = (os.open(name, os.O_CREAT | os.O_RDWR) for name in ('a.log', 'b.log', 'c'))"
    )
    flags = ["-p", runner.pid, "-e", "syscalls:write", "--where", f'path ~ "{tmp_path}/*.log"']
    summary, lines = trace(*JSON, *flags, "--by", "path", "--value", "ret"), trace(*flags)
    runner.do("for fd in 3 * [a] + 2 * [b] + 9 * [c]: os.write(fd, b'12345')")
    assert (IN_KERNEL in summary.banner) == KERNEL_ADDS
    found = rows(summary.stop())
    assert counts(found) == {f"{tmp_path}/a.log": 3, f"{tmp_path}/b.log": 2}
    assert [row["sum"] for row in found] == [15, 10] and len(lines.stop()) == 5


def test_the_perf_engine_says_that_it_has_none():
    assert "only the bpf engine" in ptrace_live("trace", "--engine", "perf", "--", "true").stderr
