"""Events that a script opens and reads itself: cpu_map, thread_map, evsel and evlist."""

import errno
import os
import re
import select
import signal
import sys
import threading
from pathlib import Path

import perf
import pytest

from support import LSEEK, run, wait_until, word
from support.python import resources


def drain(events):
    found = []
    for cpu in events.all_cpus():
        while record := events.read_on_cpu(cpu):
            found.append(record)
    return sorted(found, key=lambda record: record.sample_time)


@pytest.fixture
def started(cleanup):
    def start(names, pid, pages=128):
        events = perf.parse_events(names, perf.cpu_map(), perf.thread_map(pid))
        cleanup.callback(events.close)
        events.config()
        events.open()
        events.mmap(pages)
        events.enable()
        return events

    return start


def test_maps_are_sequences(workload):
    cpus = perf.cpu_map("0-2,5")
    assert (list(cpus), list(reversed(cpus))) == ([0, 1, 2, 5], [5, 2, 1, 0])
    assert (len(cpus), cpus[3], cpus[-1], 5 in cpus) == (4, 5, 5, True)
    with pytest.raises(IndexError, match="Index out of range"):
        cpus[4]
    with pytest.raises(ValueError, match="backwards"):
        perf.cpu_map("3-1")
    assert len(perf.cpu_map()) == os.cpu_count()

    target = workload()
    parked = target.do("park 2")
    assert list(perf.thread_map(target.pid)) == sorted([target.pid, *parked])
    assert (list(perf.thread_map()), list(perf.thread_map(tid=7))) == ([-1], [7])
    with pytest.raises(ProcessLookupError):
        perf.thread_map(2**31 - 1)


def test_constants_are_the_kernels(tmp_path):
    prefixes = ("TYPE_", "COUNT_", "SAMPLE_", "FORMAT_", "RECORD_")
    names = [name for name in dir(perf) if name.startswith(prefixes) and "RECORD_STAT" not in name]
    assert len(names) == 68
    checks = [f'_Static_assert(PERF_{name} == {getattr(perf, name)}, "");' for name in names]
    source = tmp_path / "constants.c"
    source.write_text("\n".join(["#include <linux/perf_event.h>", *checks]))
    run("cc", "-fsyntax-only", source)


def test_syscalls_and_errors_by_machine():
    x86_64, i386, arm64, mips = 62, 3, 183, 8
    assert [perf.syscall_name(1, machine) for machine in (x86_64, i386)] == ["write", "exit"]
    assert perf.syscall_id("openat", elf_machine=arm64) == 56
    assert perf.syscall_name(perf.syscall_id("lseek"), 70000) == "lseek"
    assert perf.syscall_name(-1) is None
    with pytest.raises(ValueError, match="Failed to find syscall nothing"):
        perf.syscall_id("nothing")
    assert [perf.arch_strerrno(n) for n in (2, -2, 0, 9999)] == ["ENOENT", "ENOENT", None, None]
    assert perf.arch_strerrno(35, x86_64) == "EDEADLK" != perf.arch_strerrno(35, mips)


def test_evsel_attributes_and_subclasses():
    default = perf.evsel()
    assert (str(default), default.type, default.ids) == ("evsel(cycles)", perf.TYPE_HARDWARE, [])
    assert default.sample_type == perf.SAMPLE_PERIOD | perf.SAMPLE_TID
    default.type, default.config = perf.TYPE_SOFTWARE, perf.COUNT_SW_PAGE_FAULTS
    assert repr(default) == "evsel(page-faults)"
    with pytest.raises(ValueError, match="not both"):
        perf.evsel(sample_freq=1, sample_period=1)
    with pytest.raises(TypeError, match="unexpected keyword argument 'speed'"):
        perf.evsel(speed=1)

    class Tracepoint(perf.evsel):
        def __init__(self, system, name):
            with pytest.raises(ValueError, match="evsel not initialized"):
                self.config  # noqa: B018
            super().__init__(perf.TYPE_TRACEPOINT, perf.tracepoint(system, name), freq=0)

    assert str(Tracepoint("sched", "sched_switch")) == "evsel(sched:sched_switch)"
    assert perf.tracepoint("sched", "nothing") < 0


def test_parse_events_and_its_errors():
    events = perf.parse_events("cpu-clock:u,syscalls:sys_e*_lseek")
    assert str(events) == f"evlist([cpu-clock:u,{LSEEK},syscalls:sys_exit_lseek])"
    assert [event.tracking for event in events] == [True, False, False]
    assert (list(events[0].cpus()), list(events[0].threads())) == (list(perf.cpu_map()), [-1])
    assert not perf.evlist(perf.cpu_map(), perf.thread_map())
    with pytest.raises(OSError, match="sched_swich"):
        perf.parse_events("sched:sched_swich")
    with pytest.raises(OSError, match="call open"):
        events.mmap()
    with pytest.raises(TypeError, match="Unknown CPU '0'"):
        events.read_on_cpu(0)


def test_a_failed_open_leaves_nothing_open():
    before = resources()
    events = perf.parse_events("cpu-clock", perf.cpu_map(), perf.thread_map(os.getpid()))
    events.add(perf.evsel(type=perf.TYPE_SOFTWARE, config=999))
    with pytest.raises(OSError) as refused:
        events.open()
    assert refused.value.errno == errno.ENOENT
    assert resources() == before


@pytest.mark.live
def test_samples_of_several_events_share_rings_and_outlive_them(workload, started):
    target = workload()
    before = resources()
    events = started(f"{LSEEK},syscalls:sys_exit_lseek", target.pid)
    target.do("seek 1000 200")
    assert select.select(events.get_pollfd(), [], [], 0)[0]
    found = drain(events)
    events.disable()
    target.do("seek 1000 1")
    assert drain(events) == []
    events.close()
    assert resources() == before

    enters, exits = found[::2], found[1::2]
    assert [(call.fd, call.offset) for call in enters] == [(1000, n) for n in range(200)]
    assert [call.ret for call in exits] == [-errno.EBADF] * 200
    first = enters[0]
    assert (str(first.evsel), first.type) == (f"evsel({LSEEK})", perf.RECORD_SAMPLE)
    assert (first.sample_pid, first.sample_period) == (target.pid, 1)
    assert (first.symbol, first.callchain, first.insn()) == (None, None, None)
    assert exits[0].decoded == {"syscall": "lseek", "errno": "EBADF"}


def test_fields_hide_built_in_attributes_and_keep_their_sign(workload, started):
    target = workload()
    events = started(
        "syscalls:sys_enter_openat,task:task_rename,raw_syscalls:sys_enter", target.pid
    )
    odd = word(b"a\x01\xff")
    target.do(f"open /nothing name plain name {odd}")
    found = [record for record in drain(events) if record.type == perf.RECORD_SAMPLE]
    (opened,) = [call for call in found if "openat" in str(call.evsel)]
    assert (opened.dfd, opened.flags) == (-100, opened.fields["flags"])
    assert getattr(opened, "".join(["d", "fd"])) == -100
    assert "dfd" in dir(opened)
    with pytest.raises(AttributeError, match="sys_enter_openat has no attribute 'nothing'"):
        opened.nothing  # noqa: B018
    plain, unprintable = [call for call in found if "rename" in str(call.evsel)]
    assert (plain.newcomm, unprintable.oldcomm) == ("plain", "plain")
    assert isinstance(unprintable.newcomm, bytearray) and unprintable.newcomm[:4] == b"a\x01\xff\0"
    assert unprintable.fields["newcomm"] == "a\x01\ufffd"
    raw = next(call for call in found if "raw_" in str(call.evsel))
    assert (
        isinstance(raw.args, bytearray)
        and list(memoryview(raw.args).cast("Q")) == raw.fields["args"]
    )


def test_task_map_and_switch_records(workload, cleanup):
    target = workload()
    cpus, threads = perf.cpu_map(), perf.thread_map(target.pid)
    bits = perf.SAMPLE_TID | perf.SAMPLE_TIME | perf.SAMPLE_CPU
    event = perf.evsel(task=1, comm=1, mmap=1, context_switch=1, sample_type=bits)
    event.open(cpus, threads, inherit=1)
    events = perf.evlist(cpus, threads)
    cleanup.callback(events.close)
    assert events.add(event) == 1
    events.mmap()
    (child,) = target.do("fork exec self name kid sleep 1")
    found = drain(events)

    def one(kind):
        return [record for record in found if record.type == kind][-1]

    fork, parent = one(perf.RECORD_FORK), target.pid
    ids = f"pid: {child}, ppid: {parent}, tid: {child}, ptid: {parent}"
    assert repr(fork) == f"{{ type: fork, {ids}, time: {fork.time}}}"
    assert repr(one(perf.RECORD_EXIT)).startswith(f"{{ type: exit, pid: {child},")
    assert repr(one(perf.RECORD_COMM)) == f"{{ type: comm, pid: {child}, tid: {child}, comm: kid }}"
    mapped = next(record for record in found if isinstance(record, perf.mmap_event))
    assert (mapped.pid, Path(mapped.filename).name) == (child, "driven")
    assert f"start: {mapped.start:#x}, length: {mapped.len:#x}" in repr(mapped)
    switches = [record for record in found if isinstance(record, perf.switch_event)]
    out = next(record for record in switches if record.misc & perf.RECORD_MISC_SWITCH_OUT)
    assert (repr(out), out.next_prev_pid) == ("{ type: context_switch, switch_out: 1 }", None)
    assert out.sample_cpu in cpus and out.sample_id == 2**64 - 1


def test_mmap2_and_lost_records(workload, started):
    target = workload()
    events = started(LSEEK, target.pid, pages=1)
    target.do(f"pin {events.all_cpus()[0]} seek 1000 1000")
    kept = len(drain(events))
    target.do("mark 1000 0")
    gap, _ = sorted(drain(events), key=lambda record: record.type)
    assert (kept + gap.lost, gap.id in events[0].ids) == (1000, True)
    assert repr(gap) == f"{{ type: lost, id: {gap.id:#x}, lost: {gap.lost:#x} }}"

    target.do("exec self")
    mapped = next(record for record in drain(events) if record.type == perf.RECORD_MMAP2)
    assert (mapped.ino, mapped.build_id) == (os.stat(mapped.filename).st_ino, None)
    assert re.search(r"flags: 0x\w+, prot: 0x5, filename: /.*driven }$", repr(mapped))


def test_poll_stays_ready_until_the_ring_is_empty_and_lets_threads_run(workload, started):
    target = workload()
    events = started(LSEEK, target.pid)
    cpu = events.all_cpus()[0]
    assert events.poll(0) == 0
    calls = threading.Timer(0.05, target.do, [f"pin {cpu} seek 1000 3"])
    calls.start()
    assert events.poll() == 1
    calls.join()
    for offset in range(3):
        assert events.poll(0) == 1
        assert events.read_on_cpu(cpu).offset == offset
    assert (events.poll(0), events.read_on_cpu(cpu)) == (0, None)


def test_signals_interrupt_poll(spawn):
    program = """if True:
        import perf, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGUSR1, lambda *_: None)
        for _ in range(2):
            try:
                print("polling", flush=True)
                perf.evlist(perf.cpu_map(), perf.thread_map()).poll()
            except (InterruptedError, KeyboardInterrupt) as error:
                print(type(error).__name__)
    """
    child = spawn(sys.executable, "-c", program)
    for count, number in enumerate([signal.SIGUSR1, signal.SIGINT], 1):
        child.expect(lambda count=count: child.stdout.count("polling") == count, "a poll")
        wait_until(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text(), "it to block")
        child.signal(number)
    child.wait()
    assert child.stdout.split()[1::2] == ["InterruptedError", "KeyboardInterrupt"]


@pytest.mark.guest
def test_twatch_prints_each_task_record_as_it_happens(reference, spawn, workload):
    target = workload()
    watcher = spawn(sys.executable, "-u", reference / "twatch.py")
    watcher.expect(lambda: "[perf_event]" in Path(f"/proc/{watcher.pid}/maps").read_text(), "rings")
    (child,) = target.do("fork name watched")
    ids = f"pid: {child}, ppid: {target.pid}"
    for text in (f"type: fork, {ids}", "comm: watched", f"type: exit, {ids}"):
        watcher.expect(lambda text=text: text in watcher.stdout, text)


@pytest.mark.guest
def test_perf_live_py_sees_every_cpu_and_closes_on_ctrl_c(reference, spawn, workload):
    program = f"""if True:
        import os, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.path.append({str(reference)!r})
        from perf_live import LiveSession
        before = os.listdir("/proc/self/fd")
        LiveSession("irq:softirq_entry", lambda sample: print("cpu", sample.sample_cpu)).run()
        assert os.listdir("/proc/self/fd") == before
        assert "perf_event" not in open("/proc/self/maps").read()
    """
    watcher, target = spawn(sys.executable, "-uBc", program), workload()
    for cpu in perf.cpu_map():
        watcher.expect(
            lambda cpu=cpu: target.do(f"pin {cpu} udp 1") or f"cpu {cpu}\n" in watcher.stdout,
            f"a sample on CPU {cpu}",
        )
    watcher.signal(signal.SIGINT)
    watcher.wait()
