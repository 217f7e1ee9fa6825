"""`perf.summarize`."""

import threading

import perf
import pytest

from support import LSEEK, build, ptrace_live
from support.python import resources
from support.summaries import counts, summary


def test_rows_of_a_command():
    command = [build("driven"), "seek", "1000", "4", "seek", "1001", "2", "exit", "3"]
    with perf.summarize(LSEEK, by=["fd", "comm"], value="offset", command=command) as rows:
        first, second = rows
        assert (first["by"], first["count"], first["sum"]) == ({"fd": 1000, "comm": "driven"}, 4, 6)
        assert (second["max"], rows.totals.samples, rows.exit_status) == (1, 6, 3)


def test_intervals_come_until_another_thread_stops_it(workload):
    target = workload()
    list(perf.summarize(LSEEK, pid=target.pid, duration=0.01))
    before = resources()
    rows = perf.summarize("syscalls:lseek", pid=target.pid, by="errno", interval=0.05)
    assert "adding up in the kernel" in rows.banner
    target.do("mark 1000 0")
    assert counts([next(rows)]) == {"EBADF": 1}
    target.do("seek 1000 2")
    timer = threading.Timer(0.1, rows.stop)
    timer.start()
    assert counts(list(rows)) == {"EBADF": 2}
    timer.join()
    assert resources()[0] == before[0]


def test_recordings_give_the_rows_of_the_command(tmp_path):
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", LSEEK, "--", build("driven"), "seek", 1000, 9)
    rows = perf.summarize(input=[path, path], by="offset", where="offset < 5", limit=2)
    flags = ("--by", "offset", "--where", "offset < 5", "--limit", 2)
    assert rows.banner is None
    assert list(rows) == summary("-i", path, "-i", path, *flags)


def test_pairs_and_unfinished_spans(workload):
    target = workload()
    keywords = {"until": "syscalls:sys_enter_kill", "on": "offset=pid", "unfinished": "only"}
    with perf.live(LSEEK, tree=target.pid, **keywords) as trace:
        target.do(f"mark 1000 {target.pid} mark 1000 7 signal {target.pid} 0")
        trace.stop()
        assert [(span.offset, span.unfinished) for span in trace] == [(7, True)]


def test_errors():
    with pytest.raises(ValueError, match="did you mean offset"):
        perf.summarize(LSEEK, by="ofset", command=["true"])
    with pytest.raises(TypeError, match="unexpected keyword argument 'keys'"):
        perf.summarize(LSEEK, keys="fd")
    with pytest.raises(FileNotFoundError):
        perf.summarize(input="/no/such.data")
