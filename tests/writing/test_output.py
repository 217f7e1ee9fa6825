"""JSON lines and text, whatever the traced program is called and wherever they go."""

import os
import re
import subprocess

import pytest

from support import BINARY, LSEEK, build, json_lines, numbers, perf, ptrace_live, run, samples, word

HOSTILE = {
    b'a"b\\c': r'a"b\\c',
    b"a\nb\tc\r": r"a\nb\tc\x0d",
    b"\x1b[2J\x7f": r"\x1b[2J\x7f",
    "\x9b\u2028\u202eé".encode(): r"\u009b\u2028\u202eé",
    b"a\xff\xc3": r"a\xff\xc3",
}
CALLS = 20_000


@pytest.fixture
def record(workload, perf_record, tmp_path):
    def record(events, steps):
        target = workload()
        recorder = perf_record(tmp_path / "perf.data", "-m", "16M", "-p", target.pid, "-e", events)
        target.do(steps)
        return recorder.stop()

    return record


def test_hostile_names_stay_text(record):
    steps = " ".join(f"name {word(name)} mark 1000 1" for name in HOSTILE)
    recording = record(f"{LSEEK},task:task_rename", steps)

    output = ptrace_live("script", "-i", recording, "--task-events").output
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f\u2028\u202e]", output.decode())
    lines = json_lines(output)
    calls, renames = samples(lines, LSEEK), samples(lines, "task:task_rename")
    comms = [line for line in lines if line["type"] == "comm"]
    for name, call, rename, comm in zip(HOSTILE, calls, renames, comms, strict=True):
        text = name.decode(errors="replace")
        assert call["comm"] == comm["comm"] == rename["fields"]["newcomm"] == text
        original = name.hex() if "\ufffd" in text else None
        assert call.get("bytes", {}).get("comm") == original
        assert rename.get("bytes", {}).get("newcomm") == original

    rows = ptrace_live("script", "-i", recording, "--format", "text").output.decode().splitlines()
    for escaped, rename, call in zip(HOSTILE.values(), rows[::2], rows[1::2], strict=True):
        assert f" newcomm={escaped} " in rename
        assert call.startswith(f"{escaped:>16} ")


def test_text_has_the_words_of_perf_script(record):
    recording = record(f"{LSEEK},syscalls:sys_exit_getpid,task:task_rename", "name x seek 1000 3")
    ours = ptrace_live("script", "-i", recording, "--format", "text").stdout.splitlines()
    perfs = perf("script", "-i", recording).stdout.splitlines()
    assert len(ours) == 4
    assert [row.split() for row in ours] == [row.split() for row in perfs]


def test_output_is_whole_or_the_failure_is_reported(tmp_path, spawn):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", LSEEK, "--", build("driven"), "seek", 1000, CALLS)
    command = [BINARY, "script", "-i", path]

    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    printer = spawn(*command, stdout=writing)
    os.close(writing)
    with os.fdopen(reading, "rb", 0) as pipe:
        output = b"".join(iter(lambda: pipe.read(512), b""))
    printer.wait()
    assert numbers(json_lines(output), 1000) == list(range(CALLS))

    with open("/dev/full", "wb") as full:
        assert "No space left" in run(*command, stdout=full, status=1).stderr

    with subprocess.Popen(["head", "-c1"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as head:
        assert run(*command, stdout=head.stdin).stderr == ""
