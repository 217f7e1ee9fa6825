"""--where: the same answer from eBPF, from user space and from the kernel's own filter."""

import json
import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import (
    IN_GUEST,
    LSEEK,
    build,
    lost,
    numbers,
    ptrace_live,
    samples,
    scaled,
    word,
)
from support.filters import NAMES, NUMBERS, SEED, Fields, Filters
from support.mounts import TRACEFS
from support.recordings import script

ROUNDS = 1 if IN_GUEST else 12
OPENAT = "syscalls:sys_enter_openat"


def fields_of_events(pids, folder):
    small = [n for n in NUMBERS if n < 2**32]
    scores = [-1, 0, 1, 2**15, 2**16 - 1, -(2**15)]
    seek = {"fd": small, "offset": NUMBERS, "whence": [0, 1], "__syscall_nr": [-8, 8, 62]}
    results = [-(2**63), -9, -2, -1, 0, 3, 2**40]
    signals = {"sig": [17, 23, 28], "code": [-1, 0, 1], "pid": pids}
    return {
        "task:task_rename": Fields({"oom_score_adj": scores}, {"oldcomm": "", "newcomm": ""}),
        LSEEK: Fields(seek),
        "sched:sched_process_exec": Fields({"pid": pids, "old_pid": pids}, {"filename": folder}),
        "raw_syscalls:sys_exit": Fields({"id": range(64), "ret": results}),
        "signal:signal_generate": Fields(signals, {"comm": ""}),
    }


def by_event(lines):
    """Each event's samples, without the times that each tracer takes for itself."""
    counts = {}
    # perf's events end with their task, just before it sends SIGCHLD.
    for sample in (s for s in samples(lines) if s["fields"].get("sig") != signal.SIGCHLD):
        fields = {k: v for k, v in sample["fields"].items() if not k.startswith("common_")}
        key = json.dumps([sample["tid"], sample["cpu"], fields], sort_keys=True)
        counts.setdefault(sample["event"], Counter())[key] += 1
    return counts


@pytest.mark.live
def test_random_filters_select_alike_in_ebpf_user_space_and_the_kernel(
    workload, trace, perf_record, tmp_path
):
    target = workload()
    target.do("pin 0")
    pids = [target.pid - 1, target.pid, target.pid + 3, 2**32 - 1, -1]
    filters, events = Filters(pids), fields_of_events(pids, f"{tmp_path}/")
    rounds = [{event: filters.make(own) for event, own in events.items()} for _ in range(ROUNDS)]
    flags = [[w for e, text in r.items() for w in ("-e", e, "--filter", text)] for r in rounds]

    def record(name, flags):
        return perf_record(tmp_path / f"{name}.data", *flags, "-p", target.pid)

    def relay(flags):
        return trace("--engine", "bpf", "-m", "1M", "--follow", "--pid", target.pid, *flags)

    with ThreadPoolExecutor(4) as pool:
        whole = record("whole", ["-e", ",".join(events)])
        kernels = list(pool.map(record, range(ROUNDS), flags))
        relays = list(pool.map(relay, flags))
        for place, name in enumerate(NAMES):
            (tmp_path / name).symlink_to(build("driven"))
            steps = [f"pin {place % 2} name {word(name)} open /missing"]
            steps += [
                f"mark {n % 2**32} {NUMBERS[(i + place) % len(NUMBERS)]}"
                for i, n in enumerate(NUMBERS[4:-1])
            ]
            steps += [f"signal {target.pid} {[signal.SIGURG, signal.SIGWINCH][place % 2]:d}"]
            target.do(" ".join([*steps, f"fork exec {word(tmp_path / name)} mark 1000 {place}"]))
        target.finish()
        everything = by_event(script(whole.stop()))
        in_kernel = list(pool.map(lambda perf: by_event(script(perf.stop())), kernels))
        in_ebpf = list(pool.map(lambda tracer: by_event(tracer.stop()), relays))
        in_user_space = list(pool.map(lambda own: by_event(script(whole.path, *own)), flags))

    telling = 0
    for texts, *results in zip(rounds, in_kernel, in_ebpf, in_user_space):
        for event, text in texts.items():
            kernel, ebpf, user_space = (result.get(event, Counter()) for result in results)
            assert user_space == kernel, f"seed {SEED}, user space, {event}: {text}"
            assert ebpf == kernel, f"seed {SEED}, eBPF, {event}: {text}"
            telling += Counter() != kernel != everything[event]
    assert telling >= ROUNDS, "too many filters keep all samples or none"


@pytest.mark.live
def test_one_call_in_ten_thousand_fits_a_small_ring_that_nobody_reads(workload, trace):
    target, matches = workload(), scaled(500)
    tracer = trace("--pid", target.pid, "-m", "64K", "-e", LSEEK, "--where", "offset == 7777")
    tracer.pause()
    target.do(f"repeat {matches} seek 1000 10000")
    lines = tracer.stop()
    assert (numbers(lines, 1000), lost(lines)) == ([7777] * matches, 0)


@pytest.mark.live
@pytest.mark.versioned
def test_a_syscalls_string_is_matched_even_in_a_page_that_is_not_resident(
    workload, trace, tmp_path
):
    (tmp_path / "cold").write_bytes(b"/etc/cold\0")
    (tmp_path / "other").write_bytes(b"/usr/cold\0")
    deep = "/etc/" + "deep/" * 400 + "end"
    target = workload()
    tracer = trace("--pid", target.pid, "-e", OPENAT, "--where", 'filename ~ "/etc/*[dt]"')
    target.do(f"open /etc/absent open /usr/absent open /etc/no open {deep}")
    target.do(f"coldopen {word(tmp_path / 'other')} coldopen {word(tmp_path / 'cold')}")
    paths = [sample["decoded"]["filename"] for sample in samples(tracer.stop())]
    assert paths == ["/etc/absent", deep, "/etc/cold"]


def test_names_stand_for_numbers_live_and_in_a_recording(workload, trace, engine, tmp_path):
    target = workload()
    selection = ["--engine", engine, "--pid", target.pid]
    selection += ["-e", "irq:softirq_entry", "--where", "vec == NET_RX"]
    selection += ["-e", "raw_syscalls:sys_exit", "--where", "id == lseek && ret == -EBADF"]
    named = "O_RDWR" in Path(TRACEFS, "events/syscalls/sys_enter_openat/format").read_text()
    writing = "(O_WRONLY|O_RDWR)" if named else "1|2"
    selection += ["-e", OPENAT, "--where", f"dfd == -100 && !(flags & {writing})"]
    tracers = trace(*selection), trace("record", "-o", tmp_path / "perf.data", *selection)
    target.do("udp 20 seek 1000 3 open /missing write 2 sleep 20")
    tracers[1].interrupt()
    for lines in tracers[0].stop(), script(tmp_path / "perf.data"):
        softirqs = [sample["decoded"]["vec"] for sample in samples(lines, "irq:softirq_entry")]
        assert set(softirqs) == {"NET_RX"}
        exits = [sample["decoded"] for sample in samples(lines, "raw_syscalls:sys_exit")]
        assert exits == [{"syscall": "lseek", "errno": "EBADF"}] * 3
        assert [sample["fields"]["flags"] for sample in samples(lines, OPENAT)] == [os.O_RDONLY]


def test_each_filter_belongs_to_the_event_before_it(workload, trace, engine):
    target = workload()
    selection = ["--where", "fd != 1001", "-e", "syscalls:sys_enter_getpid"]
    selection += ["-e", LSEEK, "--where", "offset < 2", "--where", "offset > 0"]
    selection += ["-e", f"{LSEEK},syscalls:sys_exit_lseek", "--filter", "offset == 4"]
    tracer = trace("--engine", engine, "--pid", target.pid, *selection)
    target.do("seek 1000 6 seek 1001 6")
    lines = tracer.stop()
    assert numbers(lines, 1000) == [1, 4] and len(samples(lines)) == 2


def test_a_syntax_error_is_shown_before_the_command_runs(tmp_path):
    selection = ["-e", LSEEK, "--where", "fd == 1 && ofset > 2"]
    refusal = ptrace_live(*selection, "--", "touch", tmp_path / "ran", status=2)
    assert "did you mean offset?\n  fd == 1 && ofset > 2\n             ^\n" in refusal.stderr
    assert "fd, offset, whence" in refusal.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.live
@pytest.mark.versioned
def test_the_largest_filter_runs_in_the_kernel_and_a_larger_one_is_refused(workload, trace):
    target = workload()
    terms = [f"offset == {1000 * n}" for n in range(65)]
    selection = ["--engine", "bpf", "--pid", target.pid, "-m", "64K", "-e", LSEEK, "--where"]
    tracer = trace(*selection, " || ".join(terms[:64]))
    tracer.pause()
    target.do("seek 1000 5000 mark 1000 63000 mark 1000 64000")
    lines = tracer.stop()
    assert (numbers(lines, 1000), lost(lines)) == ([0, 1000, 2000, 3000, 4000, 63000], 0)
    assert "limit of 64" in ptrace_live(*selection, " || ".join(terms), status=2).stderr
