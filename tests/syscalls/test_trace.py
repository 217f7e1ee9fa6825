"""`trace`: its lines, its selection, its summary, and the calls that hang."""

import platform
import re
import signal
import sys
from pathlib import Path

import pytest

from support import BINARY, ROOT, build, json_lines, of_type, ptrace_live, run, wait_until
from support.calls import TRACE, bodies, traced, traced_json


def calls(lines):
    return [line["decoded"]["syscall"] for line in lines if line["type"] in ("span", "sample")]


def is_in(pid, call):
    return call in Path(f"/proc/{pid}/stack").read_text()


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_a_command_keeps_its_output_and_its_status(tmp_path):
    # cat writes its complaint in pieces, between which our lines could come on stderr.
    path = tmp_path / "calls"
    done = ptrace_live("trace", "-o", path, "--", "cat", "/etc/passwd", "/missing", status=1)
    assert done.stdout == Path("/etc/passwd").read_text()
    text = path.read_text()
    lines = bodies(text)
    assert re.fullmatch(r'execve\("\S*/cat", \[cat /etc/passwd /missing\], 0x\w+\) = 0', lines[0])
    assert 'openat(AT_FDCWD, "/etc/passwd", O_RDONLY) = 3</etc/passwd>' in lines
    assert 'openat(AT_FDCWD, "/missing", O_RDONLY) = -1 ENOENT (No such file or directory)' in lines
    assert lines[-2:] == ["exit_group(1) = ?", "+++ exited with 1 +++"]
    assert re.search(
        r"(?m)^ \d\.\d{6} cat/\d+  close\(3</etc/passwd>\) = 0  <[\d.]+ [nµm]?s>$", text
    )


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("lseek,openat", {"lseek", "openat"}),
        ("trace=LSEEK, OpenAt", {"lseek", "openat"}),
        ("%net", {"socket", "bind", "getsockname", "sendto", "recvfrom"}),
        ("lsee*", {"lseek"}),
    ],
)
def test_calls_by_name_and_class(names, expected):
    found = set(calls(traced_json("-e", names, "--", build("driven"), "seek", 1000, 1, "udp", 1)))
    assert found == expected


def test_all_calls_but_some():
    found = set(calls(traced_json("-e", "!%memory,openat", "--", "cat", "/etc/passwd")))
    assert {"read", "close"} <= found and not found & {"mmap", "brk", "openat"}


def test_a_wrong_name_gets_the_nearest_and_no_selection_gets_examples():
    assert "openat" in ptrace_live("trace", "-e", "opnat", "--", "true", status=2).stderr
    assert "trace -p 1234" in ptrace_live("trace", status=2).stderr


def test_where_takes_results_flags_and_addresses():
    def found(test, *command):
        return traced("--where", test, "--", *command)[:-1]

    (failure,) = found('ret < 0 && path ~ "/missing*"', build("driven"), "open", "/missing/x")
    assert '"/missing/x"' in failure
    code = "import socket; [socket.socket().connect_ex(('127.0.0.1', port)) for port in (1, 2)]"
    (refused,) = found('uservaddr == "127.0.0.1:2"', sys.executable, "-c", code)
    assert refused == "connect(3<TCP>, 127.0.0.1:2, 16) = -1 ECONNREFUSED (Connection refused)"
    mapped = found("prot & PROT_EXEC", "true")
    assert mapped and all("PROT_EXEC" in line for line in mapped)


@pytest.mark.live
def test_signals_children_and_how_each_ends():
    script = "trap : USR1; kill -USR1 $$; (exit 3); sh -c 'kill -TERM $$'; kill -KILL $$"
    lines = traced_json("-e", "kill", "--", "sh", "-c", script, status=128 + 9)
    told = [
        (line["type"], line.get("name") or line.get("signal") or line.get("status"))
        for line in lines
        if line["type"] != "span"
    ]
    assert [it for it in told if it[1] != "SIGCHLD"] == [
        ("signal", "SIGUSR1"),
        ("exit", 3),
        ("signal", "SIGTERM"),
        ("exit", "SIGTERM"),
        ("signal", "SIGKILL"),
        ("exit", "SIGKILL"),
    ]
    assert len({line["pid"] for line in of_type(lines, "exit")}) == 3


def test_a_crash_and_a_restart():
    crash = traced(
        "-e", "kill", "--", sys.executable, "-c", "import ctypes; ctypes.string_at(8)", status=139
    )
    assert crash[0] == "--- SIGSEGV {si_code=SEGV_MAPERR} ---" and crash[1].startswith(
        "+++ killed by SIGSEGV"
    )
    code = "from signal import *; signal(SIGALRM, lambda *_: 0); setitimer(0, 0.2); pause()"
    lines = traced("--", sys.executable, "-c", code)
    assert any(" = ? ERESTARTNOHAND (" in line for line in lines)


def test_data_and_the_environment_show_only_with_buffers():
    command = ["-e", "read,write,execve", "--", "env", "-i", "KEY=secret", "/bin/cat"]
    data = b'a"b\x1b\n' + 100 * b"x"
    plain = "\n".join(traced(*command, input=data)[1:])
    assert "secret" not in plain and "xxx" not in plain
    shown = "\n".join(traced("--buffers", *command, input=data))
    assert "[/bin/cat], [KEY=secret])" in shown
    for call in "read", "write":
        assert re.search(
            rf'{call}\(\d<pipe:\[\d+\]>, "a\\"b\\x1b\\nx{{58}}"\.\.\., \d+\) = 105', shown
        )


def test_the_data_of_vectors_is_escaped_once():
    code = r"import os; os.writev(1, [b'a\n', b'\x1b'])"
    line = traced("--buffers", "-e", "writev", "--", sys.executable, "-c", code)[0]
    assert r'[{iov_base="a\n", iov_len=2}, {iov_base="\x1b", iov_len=1}], 2) = 3' in line


@pytest.mark.guest
def test_the_commands_of_the_whole_machine(trace):
    tracer = trace(*TRACE, "-e", "execve")
    run("/bin/true", "--first", "second one")
    found = [line["decoded"].get("argv") for line in of_type(tracer.stop(), "span")]
    assert "/bin/true --first 'second one'" in found


def test_a_long_argv_is_marked_as_cut():
    for words in [["x" * 5000], map(str, range(500))]:
        assert re.search(r"\.\.\.'?\], 0x", traced("-e", "execve", "--", "true", *words)[0])


@pytest.mark.live
@pytest.mark.versioned
def test_call_chains_with_every_kind_of_argument():
    flags = ["-g", "--buffers", "-e", "lseek,execve,openat,read,sendmsg,ppoll,accept4,renameat2"]
    done = ptrace_live("trace", "--engine", "bpf", *flags, "--", build("driven"), "seek", 1000, 1)
    assert re.search(r"lseek\(1000, .*\n(\t.*\n)*\t.* main\+", done.stderr)


def test_a_call_without_an_event_of_its_own_has_its_raw_arguments():
    code = (
        "import ctypes; ctypes.CDLL(None).syscall(*map(ctypes.c_long, [999, 1, 2, 3, 4, 5, 255]))"
    )
    lines = traced("--", sys.executable, "-c", code)
    assert "syscall_999(1, 2, 3, 4, 5, 0xff) = -1 ENOSYS (Function not implemented)" in lines


@pytest.mark.live
@pytest.mark.versioned
def test_the_table_has_every_call_of_this_kernel():
    table = (ROOT / "tracer/src/model/tracepoint/signature/table.rs").read_text()
    events = Path("/sys/kernel/tracing/events/syscalls").glob("sys_enter_*")
    names = {path.name.removeprefix("sys_enter_") for path in events}
    assert len(names) > 250
    assert sorted(names - set(re.findall(r"\w+", table))) == []


@pytest.mark.live
@pytest.mark.versioned
def test_a_call_that_was_already_blocked_and_one_that_hangs(spawn, trace, engine):
    cat = spawn("cat")
    wait_until(lambda: is_in(cat.pid, "pipe_read"), "its read")
    tracer = trace(*TRACE, "--engine", engine, "-p", cat.pid, "-e", "read")
    (blocked,) = tracer.wait_for(len)
    assert (blocked["unfinished"], blocked["duration"], blocked["fields"]["fd"]) == (True, 0, 0)
    assert engine == "perf" or blocked["decoded"]["fd"].startswith("pipe:[")
    cat.send(b"abc")
    _, ended, hung = tracer.wait_for(lambda lines: len(lines) > 2)
    assert (ended["start"], ended["fields"]["ret"]) == (blocked["start"], 3)
    assert hung["unfinished"] and hung["duration"] >= 10**9
    cat.close_stdin()
    again, end = tracer.finish()[3:]
    assert (again["start"], again["fields"]["ret"], end["type"]) == (hung["start"], 0, "exit")


def test_the_text_of_a_call_that_was_already_blocked(spawn, trace):
    sleeper = spawn("sleep", 1000)
    wait_until(lambda: is_in(sleeper.pid, "nanosleep"), "its sleep")
    tracer = trace("trace", "-p", sleeper.pid)
    tracer.expect(lambda: "blocked" in tracer.stderr, "its call")
    sleeper.signal(signal.SIGTERM)
    tracer.wait()
    call = r"clock_nanosleep\(CLOCK_REALTIME, 0, \{tv_sec=1000, tv_nsec=0\}, 0x\w+\)"
    first, second, *rest = bodies(tracer.stderr)
    assert re.fullmatch(call + "  <unfinished, already blocked>", first)
    assert re.fullmatch(call + r" = \? ERESTART_RESTARTBLOCK .*  <at least .*>", second)
    assert rest == ["--- SIGTERM ---", "+++ killed by SIGTERM +++"]


def test_the_summary_counts_calls_and_errors(engine):
    command = [
        "--engine",
        engine,
        "-s",
        "--",
        build("driven"),
        "seek",
        1000,
        70,
        "open",
        "/missing",
    ]
    rows = {row["by"]["syscall"]: row for row in traced_json(*command)}
    assert (rows["lseek"]["count"], rows["lseek"]["errors"]) == (70, 70)
    assert rows["openat"]["count"] > rows["openat"]["errors"] >= 1
    text = ptrace_live("trace", *command).stderr
    assert re.search(r"syscall +count +errors +total +p50 +p99 +max", text)
    assert re.search(r"(?m)^lseek +70 +70 ", text)


@pytest.mark.parametrize("flags", [[], ["--spans"]])
def test_a_recording_reads_as_the_trace_did(tmp_path, flags):
    path, command = tmp_path / "perf.data", ["--", "cat", "/etc/passwd"]
    ptrace_live("record", "-o", path, "-y", "-e", "syscalls:*", *flags, *command)
    opening = ["-e", "openat", "--where", "path == /etc/passwd"]
    (line,) = [it for it in traced("-i", path, *opening) if not it.startswith("+++")]
    assert line == 'openat(AT_FDCWD, "/etc/passwd", O_RDONLY) = 3' + (
        "</etc/passwd>" if flags else ""
    )
    (row,) = traced_json("-i", path, "-s", *opening)
    assert (row["count"], row["errors"]) == (1, 0)
    assert "openat" in run("perf", "script", "-i", path).stdout


def test_perfs_own_recordings_show_hangs_and_exits(tmp_path):
    path = tmp_path / "perf.data"
    for events in "raw_syscalls:*", "syscalls:sys_*_clock_nanosleep,syscalls:sys_enter_exit_group":
        run("perf", "record", "-o", path, "-e", events, "--", "sleep", 1.2)
        lines = traced("-i", path)
        hung, ended = (line for line in lines if line.startswith("clock_nanosleep("))
        assert re.search(r"\)  <unfinished after 1(\.0+)? s>$", hung) and ended.endswith(") = 0")
    assert lines[-1] == "+++ exited with 0 +++"


def test_the_older_text_shows_spans_alike():
    flags = ["--format", "text", "-e", "syscalls:lseek", "--", build("driven"), "seek", 1000, 1]
    line = ptrace_live(*flags).stdout
    assert re.search(
        r"syscalls:lseek: lseek\(1000, 0, SEEK_SET\) = -1 EBADF \(.*\)  <[\d.]+ .?s>$", line
    )


def test_a_plain_trace_reads_no_descriptors_unless_asked():
    for flags, expected in ([], None), (["-y"], "/etc/passwd"):
        command = ["-e", "syscalls:close", "--", "head", "-c1", "/etc/passwd"]
        found = {
            line["decoded"].get("fd") for line in json_lines(ptrace_live(*flags, *command).output)
        }
        assert expected in found and (flags or found == {None})


def test_from_python():
    code = """if True:
        import perf
        with perf.trace("openat", command=["true"]) as calls:
            print(*[it.decoded["ret"] for it in calls if "ret" in it.decoded])
        (row,) = perf.summarize("execve", calls=True, command=["/bin/true"])
        print(row["count"], row["errors"])"""
    opened, counted = run(sys.executable, "-c", code).stdout.splitlines()
    assert "/etc/ld.so.cache" in opened and counted == "1 0"


if platform.machine() == "x86_64":

    def test_a_32_bit_program_has_its_own_names():
        program = build("i386_calls", "-m32", "-nostdlib", "-static")
        ours = calls(json_lines(run(BINARY, *TRACE, "--", program).output))
        theirs = re.findall(r"(?m)^(\w+)\(", run("strace", program).stderr)
        assert ours == theirs[:-1] and len(ours) > 2


@pytest.mark.parametrize("flags", [[], ["-s"]])
def test_a_recording_without_calls_is_told_what_to_record(flags):
    path = ROOT / "tests/fixtures/written/names.data"
    error = ptrace_live("trace", *flags, "-i", path, status=2).stderr
    assert "no events of system calls here; a recording needs -e 'syscalls:*'" in error
