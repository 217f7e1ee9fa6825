"""`perf.live`."""

import os
import signal
import sys
import threading
from pathlib import Path

import perf
import pytest

from support import LSEEK, build, scaled, wait_until
from support.python import resources


@pytest.mark.live
def test_samples_come_in_order_with_names_and_leave_nothing_open(workload, engine):
    target, other = workload(), workload()
    # The first trace starts what tokio keeps for the life of a process.
    perf.live(LSEEK, pid=target.pid, engine=engine).close()
    before = resources()
    with perf.live(LSEEK, pid=target.pid, engine=engine) as trace:
        assert engine in trace.banner
        other.do("seek 2000 5")
        target.do("name worker threads 2 seek 1000 100")
        target.finish()
        kept = list(trace)
    assert resources() == before
    assert [s.sample_time for s in kept] == sorted(s.sample_time for s in kept)
    for tag in (1000, 1001):
        assert [s.offset for s in kept if s.fd == tag] == list(range(100))
    assert (trace.totals.samples, trace.totals.lost, len(kept)) == (200, 0, 200)
    last = kept[-1]
    assert (last.comm, last.sample_pid, last.decoded) == (
        "worker",
        target.pid,
        {"syscall": "lseek", "whence": "SEEK_SET"},
    )
    assert "/libc" in last.dso and last.symbol
    assert list(trace) == []


def test_softirqs_are_decoded_and_have_call_chains(workload):
    target = workload()
    options = {"where": "vec == NET_RX", "call_graph": "fp", "max_events": 3}
    with perf.live("irq:softirq_entry", pid=target.pid, **options) as trace:
        target.do("udp 10")
        kept = list(trace)
    assert [(s.vec, s.decoded["vec"]) for s in kept] == [(3, "NET_RX")] * 3
    assert any("sendto" in node.symbol for node in kept[0].callchain)


def test_loss_is_counted_exactly(workload, engine):
    target, count = workload(), scaled(400_000)
    with perf.live(LSEEK, pid=target.pid, engine=engine, mmap_pages=1, lost_events=True) as trace:
        target.do(f"seek 1000 {count}")
        trace.stop()
        gaps = [record for record in trace if isinstance(record, perf.lost_event)]
    totals = trace.totals
    assert totals.samples + totals.lost == count
    assert sum(gap.lost for gap in gaps) == totals.lost_by_reason["ring_full"] > 0


def test_spans_and_task_events(workload):
    target = workload()
    options = {"spans": True, "min_duration": 0.02, "task_events": True, "follow": True}
    with perf.live(["syscalls:sys_enter_clock_nanosleep"], pid=target.pid, **options) as trace:
        (child,) = target.do("fork sleep 30")
        trace.stop()
        fork, span, end = trace
    assert (fork.type, fork.pid, end.type) == (perf.RECORD_FORK, child, perf.RECORD_EXIT)
    assert span.sample_pid == child and span.duration >= 30_000_000


def test_other_threads_run_and_may_close_it(workload):
    target = workload()
    trace, seen = perf.live(LSEEK, pid=target.pid), []
    reader = threading.Thread(target=lambda: seen.extend(trace))
    reader.start()
    target.do("seek 1000 3")
    wait_until(lambda: trace.totals.samples == 3, "the samples")
    assert trace.find_thread(target.pid).comm() == "driven"
    trace.close()
    reader.join()
    assert len(seen) == 3


def test_it_ends_after_its_duration(workload):
    assert list(perf.live(LSEEK, pid=workload().pid, duration=0.05)) == []


def test_ctrl_c_raises_keyboard_interrupt(spawn, workload):
    program = f"""if True:
        import perf, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with perf.live({LSEEK!r}, pid={workload().pid}) as trace:
                print("ready", flush=True)
                list(trace)
        except KeyboardInterrupt:
            print("interrupted")
    """
    child = spawn(sys.executable, "-c", program)
    child.expect(lambda: child.stdout, "its start")
    wait_until(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text(), "it to block")
    child.signal(signal.SIGINT)
    child.wait()
    assert (child.stdout, child.stderr) == ("ready\ninterrupted\n", "")


def test_errors_name_their_cause():
    with pytest.raises((OSError, ValueError), match="sched_swich"):
        perf.live("sched:sched_swich", pid=os.getpid())
    with pytest.raises(OSError, match=str(2**31 - 1)):
        perf.live(LSEEK, pid=2**31 - 1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'time'"):
        perf.live(LSEEK, pid=os.getpid(), time="1,2")
    with pytest.raises(ValueError, match="engine"):
        perf.live(LSEEK, pid=os.getpid(), engine="none")


def test_a_command_is_traced_from_its_exec_with_its_children(engine):
    command = [build("driven"), "mark", "1000", "0", "fork", "mark", "1001", "0", "exit", "7"]
    with perf.live(
        LSEEK, command=["sh", "-c", '"$@"; exit 3', "sh", *command], engine=engine
    ) as trace:
        marks = [sample.fd for sample in trace if sample.fd >= 1000]
    assert (marks, trace.exit_status) == ([1000, 1001], 3)
    with perf.live(LSEEK, command=command, follow=False, engine=engine) as trace:
        assert [sample.fd for sample in trace if sample.fd >= 1000] == [1000]
    assert trace.exit_status == 0


def test_closing_a_trace_ends_its_command():
    with perf.live(
        LSEEK, command=[build("driven"), "mark", "1000", "0", "sleep", "9999999"]
    ) as trace:
        pid = next(sample.sample_pid for sample in trace if sample.fd == 1000)
        assert trace.exit_status is None
    assert trace.exit_status == 128 + signal.SIGTERM
    assert not Path(f"/proc/{pid}").exists()


def test_a_command_only_times_a_trace_of_other_tasks(workload, tmp_path):
    target, fifo = workload(), tmp_path / "fifo"
    os.mkfifo(fifo)
    with perf.live(LSEEK, pid=target.pid, command=["cat", fifo]) as trace:
        target.do("seek 1000 3")
        fifo.write_text("")
        assert [sample.fd for sample in trace] == [1000] * 3
    assert trace.exit_status == 0


def test_a_command_that_cannot_run_is_refused():
    with pytest.raises(FileNotFoundError, match="cannot run"):
        perf.live(LSEEK, command=["/no/such/program"])
    with pytest.raises(ValueError, match="command is empty"):
        perf.live(LSEEK, command=[])
