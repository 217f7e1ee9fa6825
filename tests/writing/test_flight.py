"""`record --last`: the recent past, written on demand."""

import re
import signal
import time
from pathlib import Path

import pytest

from support import LSEEK, build, numbers, ptrace_live
from support.recordings import perf_lines, script, tasks_in


def written(recorder, count):
    """Waits until the recorder has announced that many files, and gives them."""

    def names():
        return [Path(name) for name in re.findall(r"(?m)^wrote (\S+) with", recorder.stderr)]

    recorder.expect(lambda: len(names()) >= count, f"{count} files")
    return names()


@pytest.mark.live
def test_each_signal_and_the_exit_write_a_whole_file(workload, trace, engine, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    path.write_text("the last one")
    options = ["--engine", engine, "-e", LSEEK, "-p", target.pid]
    recorder = trace("record", "-o", path, "--last", "1h", *options)
    for count in (1, 2):
        target.do(f"mark 1000 {count}")
        recorder.signal(signal.SIGUSR2)
        assert path.samefile(written(recorder, count)[-1])
    target.do("mark 1000 3")
    recorder.interrupt()

    files = [*written(recorder, 2), path]
    assert [numbers(script(file), 1000) for file in files] == [[1], [1, 2], [1, 2, 3]]
    assert (tmp_path / "perf.data.old").read_text() == "the last one"
    assert len(list(tmp_path.iterdir())) == 4


def test_the_distant_past_is_gone_but_its_names_and_maps_resolve(workload, trace, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    options = ["-g", "-e", LSEEK, "-p", target.pid, "--follow", "--trigger", f"{LSEEK}:fd == 1002"]
    recorder = trace("record", "-o", path, "--last", "200ms", "-z", *options)
    target.do("fork name gone seek 1000 5")
    [child] = target.do("fork exec self name late seek 1001 5000 sleep 300 mark 1002 7")
    [file] = written(recorder, 1)
    recorder.interrupt()

    [line] = script(file, "-g")
    assert (line["comm"], line["fields"]["offset"], line["symbol"]) == ("late", 7, "syscall")
    assert perf_lines(file, "-G", "-F", "comm,ip,sym")[0].split()[::2] == ["late", "syscall"]
    assert tasks_in(file) == {child}


def test_a_trigger_needs_no_e_of_its_own(tmp_path):
    trigger = ["--trigger", 'syscalls:sys_enter_openat:filename ~ "/alarm*"']
    steps = ["mark", 1000, 1, "open", "/calm", "mark", 1000, 2, "open", "/alarm", "mark", 1000, 3]
    options = ["--last", "1h", "-e", LSEEK, *trigger]
    recorder = ptrace_live("record", *options, "--", build("driven"), *steps, cwd=tmp_path)
    [file] = written(recorder, 1)
    lines = script(tmp_path / file)
    assert numbers(lines, 1000) == [1, 2]
    assert lines[-1]["decoded"]["filename"] == "/alarm"
    assert numbers(script(tmp_path / "perf.data"), 1000) == [1, 2, 3]


def test_a_burst_of_triggers_is_kept_in_few_files_up_to_a_limit(workload, trace, tmp_path):
    target = workload()
    options = ["--last", "1s", "--trigger", LSEEK, "--max-files", 2, "-p", target.pid]
    recorder = trace("record", "-o", tmp_path / "perf.data", *options)
    target.do("seek 1000 50")
    first, second = written(recorder, 2)
    target.do("sleep 1100 mark 1001 0")
    recorder.interrupt()
    assert numbers(script(first), 1000) == [0]
    assert numbers(script(second), 1000)[-49:] == list(range(1, 50))
    assert len(written(recorder, 2)) == 2
    assert "--max-files" in recorder.stderr


def test_memory_is_bounded_and_the_shortfall_is_reported(workload, trace, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    options = ["--last", "1h", "--max-size", "2M", "-m", "4M", "-e", LSEEK, "-p", target.pid]
    recorder = trace("record", "-o", path, *options)

    def resident_after(rounds):
        for _ in range(rounds):
            target.do("seek 1000 20000")
            time.sleep(0.02)
        files = len(written(recorder, 0))
        recorder.signal(signal.SIGUSR2)
        written(recorder, files + 1)
        return int(
            re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{recorder.pid}/status").read_text())[1]
        )

    # The second part is 100 MB of records.
    assert -resident_after(10) + resident_after(50) < 50_000
    target.do("mark 1001 7")
    recorder.interrupt()
    assert "raise --max-size" in recorder.stderr
    assert 1 << 20 < path.stat().st_size < 3 << 20
    assert numbers(script(path, "--where", "fd == 1001"), 1001) == [7]


def test_a_file_that_cannot_be_written_is_an_error(workload, trace, tmp_path):
    target, folder = workload(), tmp_path / "folder"
    folder.mkdir()
    recorder = trace("record", "-o", folder / "x", "--last", "1s", "-e", LSEEK, "-p", target.pid)
    folder.rmdir()
    recorder.signal(signal.SIGUSR2)
    recorder.wait(1)
    assert "No such file" in recorder.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--last", "1s", "-o", "-"], "not a stream"),
        (["--last", "0"], "above zero"),
        (["--last", "1s", "--max-size", "1k"], "the least is 1M"),
        (["--trigger", LSEEK], "--last"),
        (["--last", "1s", "--trigger", f"{LSEEK}:size > 1"], "whence"),
    ],
)
def test_bad_options_are_refused_before_the_command_runs(options, message, tmp_path):
    result = ptrace_live(
        "record", "-e", LSEEK, *options, "--", "touch", "ran", cwd=tmp_path, status=2
    )
    assert message in result.stderr
    assert not list(tmp_path.iterdir())
