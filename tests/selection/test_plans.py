"""The programs that the bpf engine generates: what they keep, and that every kernel takes them."""

import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import (
    IN_GUEST,
    LSEEK,
    RENAME,
    build,
    lost,
    of_type,
    ptrace_live,
    samples,
    scaled,
    word,
)
from support.filters import NAMES, NUMBERS, SEED, Fields, Filters
from support.mounts import TRACEFS
from support.recordings import script

ROUNDS = 3 if IN_GUEST else int(os.environ.get("PTRACE_LIVE_ROUNDS", 16))
OPENAT = "syscalls:sys_enter_openat"
EXEC = "sched:sched_process_exec"


def events(lines):
    return [line for line in lines if line["type"] in ("sample", "span")]


def timeless(lines):
    """Each sample and span, without the times that each tracer takes for itself."""
    found = Counter()
    for line in events(lines):
        kept = {key: line.get(key) for key in ("event", "tid", "cpu", "ip", "fields", "decoded")}
        kept["callchain"] = [frame["ip"] for frame in line.get("callchain", [])]
        found[json.dumps(kept, sort_keys=True)] += 1
    return found


@pytest.mark.live
@pytest.mark.versioned
def test_random_plans_keep_in_the_kernel_what_they_keep_in_user_space(workload, trace, tmp_path):
    target, program, deep = workload(), build("driven"), "/deep" * 150 + "/"
    target.do("pin 0")
    target.settle()
    filters = Filters([target.pid - 1, target.pid, target.pid + 30])
    choose = filters.random
    small, result = [n for n in NUMBERS if n < 2**32], Fields({"ret": [-9, -2, -1, 0, 3, 2**40]})
    pairs = [
        {LSEEK: Fields({"fd": small, "offset": NUMBERS}), "syscalls:sys_exit_lseek": result},
        {
            OPENAT: Fields({"dfd": [-100, 0], "flags": [0, 1 << 19]}, {"filename": "/no/"}),
            "syscalls:sys_exit_openat": result,
        },
        {
            "raw_syscalls:sys_enter": Fields({"id": range(64), "args[1]": NUMBERS}),
            "raw_syscalls:sys_exit": Fields({"id": range(64)}) | result,
        },
        {
            f"uprobe:{program}:seek": Fields({"arg0": small, "arg1": NUMBERS}),
            f"uretprobe:{program}:seek": result,
        },
    ]
    singles = {
        RENAME: Fields({"oom_score_adj": [-1, 0, 1]}, {"oldcomm": "", "newcomm": ""}),
        EXEC: Fields({"pid": [target.pid]}, {"filename": f"{tmp_path}/"}),
    }

    def plan(number):
        chosen, spans = dict(singles), number % 3 != 0
        for pair in choose.sample(pairs, 3):
            (enter, first), (_, last) = pair.items()
            length = Fields({"duration": [0, 2**40]})
            chosen.update({enter: first | last | length} if spans else pair)
        flags = ["--spans"] * spans + ["-g"] * (number % 2)
        flags += choose.choice([[], [], ["-C", 1], ["--comms", ",".join(NAMES[:6])]])
        for event, fields in chosen.items():
            flags += ["-e", event, "--where", filters.make(fields)]
        return flags

    plans = [plan(number) for number in range(ROUNDS)]
    selection = ["--engine", "bpf", "-m", "2M", "--follow", "--pid", target.pid]
    everything = ",".join(event for group in [*pairs, singles] for event in group)
    path = tmp_path / "whole.data"
    with ThreadPoolExecutor(4) as pool:
        whole = trace("record", "-o", path, *selection, "-g", "-e", everything)
        tracers = list(pool.map(lambda flags: trace(*selection, *flags), plans))
        for place, name in enumerate(NAMES):
            (tmp_path / name).symlink_to(program)
            cold = tmp_path / f"{place}.path"
            cold.write_text(f"/no/{NAMES[place - 1]}\0")
            steps = [f"pin {place % 2} name {word(name)} coldopen {word(cold)}"]
            steps += [f"open /no/{word(name)} open /no/ab{deep}{word(name)} open /"]
            steps += [
                f"mark {n % 2**32} {NUMBERS[(i + place) % len(NUMBERS)]}"
                for i, n in enumerate(NUMBERS[4:-1])
            ]
            target.do(" ".join([*steps, f"fork exec {word(tmp_path / name)} mark 1000 {place}"]))
        target.finish()
        whole.wait()
        in_kernel = list(pool.map(lambda tracer: tracer.finish(), tracers))
        in_user_space = list(pool.map(lambda flags: script(path, *flags), plans))

    for flags, ours, expected in zip(plans, in_kernel, in_user_space):
        extra, missing = timeless(ours) - timeless(expected), timeless(expected) - timeless(ours)
        assert not extra + missing, f"seed {SEED}: {flags}\nextra {extra}\nmissing {missing}"
    counts, most = [len(events(lines)) for lines in in_kernel], len(events(script(path)))
    assert sum(0 < count < most / 2 for count in counts) > ROUNDS / 2, counts


NARROW = ["--comms", "driven,other", "--uid", "0,1", "-C", "0-1", "--cgroup", "/"]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize(
    "is_nested, flags",
    [
        (False, ["--buffers", "--involving"]),
        (False, ["--spans", "-g", *NARROW]),
        (False, ["--spans", "--call-graph", "dwarf,256", "-m", "4M"]),
        (True, ["-g", *NARROW]),
        (True, ["--spans", "--buffers"]),
    ],
    ids=["samples", "spans with chains", "DWARF", "nested samples", "nested spans"],
)
def test_every_shape_of_program_loads_and_runs(workload, trace, is_nested, flags):
    program, prefix = build("driven"), []
    if is_nested:
        outside = workload(["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]).pid
        spaces = f"/proc/{outside}/ns"
        prefix = ["nsenter", f"--pid={spaces}/pid_for_children", f"--mount={spaces}/mnt"]
    target = workload(prefix)
    calls = [
        f"syscalls:sys_*_{call}" for call in ["lseek", "openat", "write", "execve*", "renameat2"]
    ]
    probes = [f"uprobe:{program}:seek", f"uretprobe:{program}:seek"]
    probes += ["kprobe:ksys_write", "kretprobe:ksys_write"] * IN_GUEST
    others = ["raw_syscalls:*", "irq:softirq_e*", RENAME, EXEC, "sched:sched_wakeup", "page-faults"]
    selection = ["--engine", "bpf", *flags, "-e", ",".join([*calls, *probes, *others])]
    tracer = trace("--pid", target.inner_pid, *selection, prefix=prefix)
    target.start("pin 0 name other seek 1000 3 open /missing write 2 udp 20 exec self exit 0")
    found = Counter(line["event"].replace(str(program), "@") for line in events(tracer.finish()))
    if "--spans" in flags:
        expected = {"syscalls:lseek": 3, "syscalls:write": 2, "uspan:@:seek": 1}
        present = {"raw_syscalls:syscall", "irq:softirq", "syscalls:execve", "syscalls:openat"}
        present |= {"kspan:ksys_write"} if IN_GUEST else set()
    else:
        expected = {LSEEK: 3, "syscalls:sys_exit_write": 2, "uretprobe:@:seek": 1}
        present = {
            "raw_syscalls:sys_enter",
            "irq:softirq_exit",
            "syscalls:sys_enter_execve",
            OPENAT,
        }
        present |= {"kretprobe:ksys_write"} if IN_GUEST else set()
    assert expected.items() <= found.items() and present | {RENAME, EXEC} <= set(found), found


def largest(field, start):
    """64 globs in nearly 4,096 bytes: the longest that there can be, and each other kind."""
    kinds = ["{}{:02}", "{}{:02}*", "{}*{:02}?", "{}[!a]{:02}" + "?" * 20, "{}{:02}" + "x" * 66]
    patterns = [kinds[n % len(kinds)].format(start, n) for n in range(63)]
    patterns.append((start + "*z" * 200)[:254] + "*")
    text = " || ".join(f'{field} ~ "{pattern}"' for pattern in patterns)
    return text + " " * (4096 - len(text))


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("spans", [[], ["--spans", "-g"]], ids=["samples", "spans"])
@pytest.mark.since(5, 12)
def test_the_largest_filter_of_globs_loads_for_every_call(workload, trace, tmp_path, spans):
    target, long = workload(), "/no/" + "z" * 200
    selection = ["--engine", "bpf", "--pid", target.pid, "-m", "256K", *spans]
    selection += ["-e", "syscalls:*", "--where", largest("filename", "/no/")]
    selection += ["-e", RENAME, "--where", largest("newcomm", "n")]
    selection += ["-e", EXEC, "--where", largest("filename", "/")]
    selection += ["-e", f"uprobe:{build('driven')}:seek", "--where", largest("COMM", "n")]
    tracer = trace(*selection)
    paths = ["/no/00", "/no/01/x", "/no/x/62y", "/no/04" + "x" * 66, long]
    others = ["/no/00x", "/no/x/62", "/no/04" + "x" * 65, long[:100]]
    target.do(" ".join(f"open {path}" for path in [*paths, *others]))
    target.do("name n00 mark 1000 1 name n00x mark 1000 2 name n--57- mark 1000 3")
    lines = events(tracer.stop())
    assert [it["decoded"]["filename"] for it in lines if "openat" in it["event"]] == paths
    assert [it["fields"]["newcomm"] for it in samples(lines, RENAME)] == ["n00", "n--57-"]
    assert [it["fields"]["arg1"] for it in lines if it["event"].endswith(":seek")] == [1, 3]


@pytest.mark.live
@pytest.mark.versioned
def test_a_plan_that_is_too_large_gets_a_message_and_no_log(workload, trace):
    target = workload()
    calls = sorted(path.name for path in Path(TRACEFS, "events/syscalls").glob("sys_enter_*"))
    selection = ["--pid", target.pid]
    for number, call in enumerate(calls):
        selection += ["-e", f"syscalls:{call}", "--where", f"common_pid != {number + (1 << 22)}"]
    refusal = ptrace_live("--engine", "bpf", *selection, status=1).stderr
    assert "would be too large" in refusal and "shorten the filters" in refusal
    assert refusal.count("\n") == 1, refusal


@pytest.mark.live
@pytest.mark.versioned
def test_spans_of_probes_and_interrupts_are_decided_in_the_kernel(workload, trace):
    target = workload()
    selection = ["-e", f"uprobe:{build('driven')}:seek", "--where", "arg1 == 9 && duration > 0"]
    selection += ["-e", "irq:softirq_entry", "--where", "vec == NET_RX && duration > 1000s"]
    tracer = trace("--pid", target.pid, "-m", "16K", "--spans", *selection)
    tracer.pause()
    target.do(f"repeat {scaled(50_000)} mark 1000 1 udp 1")
    target.do("mark 1000 9")
    lines = tracer.stop()
    assert ([span["fields"]["arg1"] for span in of_type(lines, "span")], lost(lines)) == ([9], 0)


@pytest.mark.live
@pytest.mark.since(5, 13)
def test_calls_that_end_with_their_task_leave_room_for_later_ones(workload, trace):
    target = workload()
    probe = f"uprobe:{build('driven')}:run"
    tracer = trace("--pid", target.pid, "--follow", "-m", "1M", "-e", probe, "--spans")
    # Each child dies over 100 calls deep, and the map has room for 32,768.
    target.do("repeat 400 fork " + "repeat 1 " * 100 + "exit 0")
    target.do("repeat 5 repeat 1 mark 1000 1")
    lines = tracer.stop()
    assert (len(of_type(lines, "span")), of_type(lines, "lost")) == (1 + 400 + 1 + 10, [])


def test_verbose_lists_the_program_with_its_tests_before_its_copies():
    selection = ["--engine", "bpf", "-v", "-g", "-e", OPENAT, "--where"]
    done = ptrace_live(*selection, 'flags & 1 && filename ~ "/etc/*"', "--", "true")
    listing = done.stderr.partition("syscall_enter:\n")[2]
    steps = ["is the task selected?", "--where the s32 at 32 & 1", "starts with /etc/"]
    steps += ["fetch the fields", "call append_string", "call bpf_ktime_get_ns"]
    steps += ["call append_chain", "call send"]
    assert re.search(".*".join(map(re.escape, steps)), listing, re.DOTALL), done.stderr
