"""The static file, on a machine that has nothing else."""

import shutil

import pytest

from support import LSEEK, ROOT, build, json_lines, numbers, run

pytestmark = [pytest.mark.live, pytest.mark.brief]


def test_it_traces_in_a_root_that_has_only_the_kernels_folders(
    static_binary, workload, spawn, tmp_path
):
    shutil.copy(static_binary, tmp_path / "ptrace-live")
    steps = """mkdir proc sys && mount --rbind /proc proc && mount --rbind /sys sys
        exec chroot . /ptrace-live "$@" """
    target = workload()
    flags = ["--engine", "bpf", "-p", target.pid, "-e", LSEEK, "--symbols", "--max-events=3"]
    tracer = spawn("unshare", "--mount", "sh", "-ec", steps, "sh", *flags, cwd=tmp_path)
    tracer.expect(lambda: "tracing" in tracer.stderr, "its start")
    target.do("seek 1000 3")
    tracer.wait()
    lines = json_lines(tracer.output)
    assert numbers(lines, 1000) == [0, 1, 2] and lines[0]["symbol"] == "syscall"


def test_it_says_that_it_cannot_load_a_library(static_binary):
    recording = ROOT / "tests/fixtures/written/file.data"
    result = run(static_binary, "script", "-i", recording, "--dlfilter", build("driven"), status=1)
    assert "this static build cannot load one" in result.stderr


def test_its_allocator_leaves_a_commands_huge_pages_alone(static_binary):
    command = ["grep", "THP_enabled", "/proc/self/status"]
    traced = run(static_binary, "trace", "-e", "execve", "--", *command)
    assert traced.stdout == run(*command).stdout
