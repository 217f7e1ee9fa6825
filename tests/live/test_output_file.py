"""`ptrace-live -o FILE`."""

import signal

import pytest

from support import LSEEK
from support.tracer import json_lines, ptrace_live, samples


def offsets(path):
    lines = samples(json_lines(path.read_bytes()))
    return [line["fields"]["offset"] for line in lines if line["fields"]["fd"] == 1000]


def test_the_lines_go_to_a_private_file_and_the_old_one_is_kept(workload, trace, tmp_path):
    path, target = tmp_path / "trace.json", workload()
    path.write_text("earlier")
    tracer = trace("-o", path, "--pid", target.pid, "-e", LSEEK)
    target.do("seek 1000 3")
    assert tracer.stop() == []
    assert offsets(path) == [0, 1, 2]
    assert path.stat().st_mode & 0o777 == 0o600
    assert (tmp_path / "trace.json.old").read_text() == "earlier"


def test_a_killed_trace_keeps_what_it_wrote(workload, trace, tmp_path):
    path, target = tmp_path / "trace.json", workload()
    tracer = trace("-o", path, "--pid", target.pid, "-e", LSEEK)
    target.do("seek 1000 3")
    tracer.expect(lambda: path.read_text().count("\n") >= 3, "three lines")
    tracer.interrupt(signal.SIGKILL, -signal.SIGKILL)
    assert offsets(path) == [0, 1, 2]


def test_a_command_keeps_its_stdout_beside_a_file_of_text(trace, tmp_path):
    path, event = tmp_path / "trace.txt", "syscalls:sys_enter_exit_group"
    tracer = trace("-o", path, "--format", "text", "-e", event, "--", "echo", '{"type": 1}')
    assert tracer.finish() == [{"type": 1}]
    [line] = path.read_text().splitlines()
    assert "echo" in line and event in line and not line.startswith("{")


@pytest.mark.parametrize("tail", [["--", "/dev/null"], ["--vmlinux", "/no/such", "--", "true"]])
def test_a_trace_that_cannot_start_changes_no_file(tail, tmp_path):
    path = tmp_path / "trace.json"
    path.write_text("earlier")
    ptrace_live("-o", path, "-e", LSEEK, *tail, status=1)
    assert {it.name: it.read_text() for it in tmp_path.iterdir()} == {"trace.json": "earlier"}
