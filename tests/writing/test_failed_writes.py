"""A write that fails costs no file that was whole, and leaves no stump under a finished name."""

import os
import shutil
import signal
import stat

import pytest

from support import BINARY, LSEEK, build, numbers, ptrace_live, run
from support.recordings import script

CALLS = 6000
WRITERS = {
    "filter": ["filter"],
    "perfetto": ["export", "--format", "perfetto"],
    "folded": ["export", "--format", "folded", "--weight", "offset"],
}


def seeks(count):
    return ["-e", LSEEK, "--", build("driven"), "seek", 1000, count]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def at_most(size):
    return ["prlimit", f"--fsize={size}"]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "perf.data"
    ptrace_live("record", "-o", path, *seeks(CALLS))
    return path


@pytest.fixture
def out(tmp_path):
    """A name that is taken, as is its `.old`."""
    (tmp_path / "out").write_text("the last one")
    (tmp_path / "out.old").write_text("the one before")
    return tmp_path / "out"


def test_filter_in_place_on_a_full_disk(recording, cleanup, tmp_path):
    size = recording.stat().st_size * 3 // 2
    run("mount", "-t", "tmpfs", "-o", f"size={size}", "small", tmp_path)
    cleanup.callback(run, "umount", tmp_path)
    path = shutil.copy(recording, tmp_path)
    for _ in range(2):
        assert "No space left" in ptrace_live("filter", "-i", path, "-o", path, status=1).stderr
    assert contents(tmp_path) == {"perf.data": recording.read_bytes()}


@pytest.mark.parametrize("writer", WRITERS)
def test_files_change_only_once_the_new_one_is_whole(recording, out, writer):
    before, arguments = contents(out.parent), [*WRITERS[writer], "-i", recording, "-o", out]
    assert "File too large" in ptrace_live(*arguments, prefix=at_most(8), status=1).stderr
    assert contents(out.parent) == before

    ptrace_live(*arguments)
    assert sorted(os.listdir(out.parent)) == ["out", "out.old"]
    assert out.with_suffix(".old").read_text() == "the last one"
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_without_proc_a_draft_has_a_hidden_name(recording, out):
    hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc; exec "$@"', "-"]
    before, arguments = contents(out.parent), ["filter", "-i", recording, "-o", out]
    ptrace_live(*arguments, prefix=[*hide, *at_most(8)], status=1)
    assert contents(out.parent) == before
    ptrace_live(*arguments, prefix=hide)
    assert sorted(os.listdir(out.parent)) == ["out", "out.old"]
    assert script(out) == script(recording)


def test_a_filter_that_is_killed_leaves_nothing(recording, out, spawn):
    before = contents(out.parent)
    stream = ptrace_live("filter", "-i", recording, "-o", "-").output
    process = spawn(BINARY, "filter", "-i", "-", "-o", out)
    process.send(stream)

    def is_writing():
        with open(f"/proc/{process.pid}/io") as file:
            return "wchar: 0\n" not in file.read()

    process.expect(is_writing, "a write")
    process.kill()
    assert contents(out.parent) == before


@pytest.mark.parametrize("form", ["perfetto", "parquet"])
def test_an_export_whose_second_input_is_missing_writes_nothing(recording, tmp_path, form):
    inputs = ["-i", recording, "-i", tmp_path / "absent"]
    ptrace_live("export", "--format", form, *inputs, "-o", tmp_path / "out", status=1)
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("command", ["man", "parquet"])
def test_a_folder_keeps_its_files(recording, tmp_path, command):
    words = ["man"] if command == "man" else ["export", "--format", "parquet", "-i", recording]
    ptrace_live(*words, "-o", tmp_path)
    before = contents(tmp_path)
    assert before
    failed = ptrace_live(*words, "-o", tmp_path, prefix=at_most(500), status=1)
    assert "File too large" in failed.stderr
    assert contents(tmp_path) == before


def test_a_record_that_fails_at_its_start_changes_nothing(out):
    before = contents(out.parent)
    ptrace_live("record", "-o", out, *seeks(1), prefix=at_most(200), status=1)
    ptrace_live("record", "-o", out, "-e", LSEEK, "--", "/dev/null", status=1)
    ptrace_live("record", "-o", out, "--last", "1h", *seeks(CALLS), prefix=at_most(99999), status=1)
    assert contents(out.parent) == before


def test_records_that_are_cut_off_cost_no_whole_file(out):
    whole = set(contents(out.parent).values())
    for _ in range(3):
        ptrace_live("record", "-o", out, *seeks(CALLS), prefix=at_most(256 << 10), status=1)
        assert numbers(script(out, status=1), 1000)
    assert whole < set(contents(out.parent).values())
    assert out.with_suffix(".old").read_text() == "the last one"
    assert numbers(script(out.with_suffix(".unfinished"), status=1), 1000)
    ptrace_live("record", "-o", out, *seeks(1))
    assert sorted(os.listdir(out.parent)) == ["out", "out.old", "out.unfinished"]


def test_a_record_that_is_finished_keeps_one_older_file(out, workload, trace):
    recorder = trace("record", "-o", out, "-e", LSEEK, "-p", workload().pid)
    assert out.with_suffix(".old").read_text() == "the last one"
    recorder.interrupt(signal.SIGTERM)
    assert sorted(os.listdir(out.parent)) == ["out", "out.old"]


def test_a_link_is_replaced_and_a_fifo_is_written_through(recording, tmp_path, spawn):
    link, target, fifo = tmp_path / "link", tmp_path / "target", tmp_path / "fifo"
    target.write_text("somebody else's")
    link.symlink_to(target)
    ptrace_live("filter", "-i", recording, "-o", link)
    assert target.read_text() == "somebody else's"
    assert not link.is_symlink()

    os.mkfifo(fifo)
    reader = spawn("cat", fifo)
    ptrace_live("filter", "-i", recording, "-o", fifo)
    reader.wait()
    assert fifo.is_fifo()
    assert script("-", input=reader.output) == script(link)


def test_the_input_is_not_written_through_a_descriptor(recording, tmp_path):
    path = shutil.copy(recording, tmp_path)
    with open(path, "r+b") as file:
        arguments = ["filter", "-i", path, "-o", f"/dev/fd/{file.fileno()}"]
        refused = ptrace_live(*arguments, pass_fds=[file.fileno()], status=2)
    assert "is the input" in refused.stderr
    assert contents(tmp_path) == {"perf.data": recording.read_bytes()}
