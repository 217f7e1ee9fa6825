"""The selection, spans, probes and dlfilters, through the `perf` module."""

import signal

import perf
import pytest

from support import LSEEK, build, samples
from support.recordings import script


def drained(trace):
    trace.stop()
    return list(trace)


def test_spans_are_filtered_by_name_and_fields(workload):
    target, other = workload(), workload()
    target.do(f"name w{target.pid}")
    condition = "offset > 7 && errno == EBADF"
    with perf.live(LSEEK, comms=f"w{target.pid}", spans=True, where=condition) as trace:
        other.do("seek 1001 10")
        target.do("seek 1000 10 mark 0 9")
        spans = drained(trace)
    assert [(span.fields["fd"], span.fields["offset"]) for span in spans] == [(1000, 8), (1000, 9)]
    assert all(span.decoded["errno"] == "EBADF" and span.fields["duration"] > 0 for span in spans)


def test_a_probe_is_joined_with_its_return(spawn):
    target = spawn(build("probed"))
    with perf.live(f"uprobe:{build('probed')}:triangle", pid=target.pid, spans=True) as trace:
        target.send(b"\n")
        target.close_stdin()
        calls = [(span.symbol, span.fields["arg0"], span.fields["ret"]) for span in trace]
    assert calls == [("triangle", n, n * (n + 1) // 2) for n in range(5)]


def test_involving_keeps_a_signal_from_another_process(workload):
    target, sender = workload(), workload()
    with perf.live("signal:signal_generate", pid=target.pid, involving=True) as trace:
        sender.do(f"signal {sender.pid} {signal.SIGURG:d} signal {target.pid} {signal.SIGWINCH:d}")
        sent = [(sample.sample_pid, sample.fields["sig"]) for sample in drained(trace)]
    assert sent == [(sender.pid, signal.SIGWINCH)]


def test_a_bad_filter_raises_with_its_caret():
    with pytest.raises(ValueError, match=r"(?s)no field ofset.*\^"):
        perf.live(LSEEK, where="ofset == 1")


def test_a_session_sees_what_a_dlfilter_keeps(workload, perf_record, tmp_path):
    target = workload()
    recorder = perf_record(tmp_path / "perf.data", "-e", LSEEK, "-p", target.pid)
    target.do("seek 1000 9")
    path, library = recorder.stop(), build("dlfilter", "-shared", "-fPIC")
    seen = []
    arguments = [tmp_path / "log", "thirds"]
    data = perf.data(str(path))
    perf.session(data, sample=seen.append, dlfilter=library, dlarg=arguments).process_events()
    printed = script(path, "--dlfilter", library, "--dlarg", arguments[0], "--dlarg", arguments[1])
    expected = [sample["fields"]["offset"] for sample in samples(printed)]
    assert [sample.fields["offset"] for sample in seen] == expected == [0, 1, 4, 6]
