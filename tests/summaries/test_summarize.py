"""`summarize`: exact rows for workloads whose answers are known."""

import itertools
import os
import shutil

import pytest

from support import (
    CPUS,
    LSEEK,
    build,
    json_lines,
    of_type,
    perf,
    ptrace_live,
    run,
    samples,
    scaled,
    word,
)
from support.recordings import script
from support.summaries import IN_KERNEL, JSON, KERNEL_ADDS, counts, rows, summary

TAGGED = ("--where", "fd >= 1000")


@pytest.fixture(params=["bpf", "perf", "file"])
def summarize(request, workload, trace, tmp_path):
    """Gives the rows for a workload's steps: live under either engine, or from a recording."""

    def rows_of(steps, selection, *flags):
        target = workload()
        target.settle()
        if request.param == "file":
            path = tmp_path / "perf.data"
            tracer = trace("record", "-o", path, "-g", "--pid", target.pid, *selection)
            target.do(steps)
            tracer.interrupt()
            return summary("-i", path, *flags)
        tracer = trace(*JSON, "--engine", request.param, "--pid", target.pid, *selection, *flags)
        assert (IN_KERNEL in tracer.banner) == (request.param == "bpf" and KERNEL_ADDS)
        target.do(steps)
        return rows(tracer.stop())

    return rows_of


def figures(row):
    return [row[key] for key in ("count", "sum", "min", "max")]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_counts_sums_and_extremes_are_exact(summarize):
    huge = 2**63 - 1
    steps = f"mark 999 5 mark 1007 -7 mark 1007 -{huge} mark 1007 3 mark 1008 {huge} "
    steps += f"mark 1008 {huge} mark 1008 {huge} threads 3 seek 1000 400"
    found = summarize(steps, ("-e", LSEEK, "--where", "fd >= 1000"), "--by=fd", "--value=offset")
    assert [row["by"] for row in found] == [{"fd": fd} for fd in (1008, 1000, 1001, 1002, 1007)]
    assert figures(found[0]) == [3, 3 * huge, huge, huge]
    assert figures(found[-1]) == [3, -4 - huge, -huge, 3]
    for row in found[1:4]:
        assert figures(row) == [400, 79800, 0, 399]
        assert [row["p50"], row["p90"], row["p99"]] == pytest.approx([199, 359, 395], rel=0.04)
        for bucket in row["histogram"]:
            assert bucket["count"] == len(range(bucket["from"], min(bucket["to"], 400)))
        assert row["start"] < row["time"]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("summarize", ["bpf", "file"], indirect=True)
def test_spans_by_name_path_errno_and_task(summarize):
    long = "/no/" + "x" * 900
    steps = f"name one repeat 3 open /dev/null open {long}1 thread name two open {long}2 open /"
    selection = ("-e", "syscalls:openat", "--where", 'path != "/"')
    found = summarize(steps, selection, "--by", "syscall,path,errno,comm")
    assert counts(found) == {
        ("openat", "/dev/null", "one"): 3,
        ("openat", f"{long}1", "ENOENT", "one"): 3,
        ("openat", f"{long}2", "ENOENT", "two"): 3,
    }
    assert all(0 < row["min"] <= row["max"] < row["sum"] for row in found)


def test_events_share_a_group_unless_event_is_a_key(summarize):
    steps = f"pin {CPUS[0]} seek 1000 5 open /dev/null open /no/file"
    events = ("-e", f"{LSEEK},syscalls:sys_enter_openat")
    assert counts(summarize(steps, events, "--by", "cpu")) == {CPUS[0]: 7}
    assert counts(summarize(steps, events)) == {LSEEK: 5, "syscalls:sys_enter_openat": 2}
    assert counts(summarize(steps, events, "--by", "fd")) == {1000: 5, (): 2}


@pytest.mark.live
def test_numbers_keep_their_names(summarize):
    selection = ("-e", "raw_syscalls:syscall", "--where", "ret < 0")
    found = summarize("seek 1000 5 open /no/file", selection, "--by", "id,ret")
    assert {tuple(row["decoded"].values()): row["count"] for row in found} == {
        ("lseek", "EBADF"): 5,
        ("openat", "ENOENT"): 1,
    }


@pytest.mark.live
@pytest.mark.versioned
def test_groups_past_the_limit_are_one_row(summarize):
    flags = ("--by", "offset", "--value", "offset", "--max-groups", 10)
    *kept, other = summarize("repeat 3 seek 1000 100", ("-e", LSEEK), *flags)
    assert counts(kept) == dict.fromkeys(range(10), 3)
    assert other["other"] and figures(other) == [270, 3 * sum(range(10, 100)), 10, 99]


def test_limit_cuts_the_list(summarize):
    steps = "seek 1000 1 seek 1001 4 seek 1002 3 seek 1003 2"
    found = summarize(steps, ("-e", LSEEK), "--by", "fd", "--limit", 2)
    assert list(counts(found).items()) == [(1001, 4), (1002, 3), (None, 3)]


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.parametrize("keys", ["fd", "offset", "fd,ustack"])
@pytest.mark.preemption
@pytest.mark.since(5, 12)
def test_each_event_is_in_one_interval_and_none_takes_a_ring(workload, trace, keys):
    target, calls = workload(), scaled(1_000_000)
    flags = ("--by", keys, "--value", "offset", "-I", "20ms", "--max-groups", 50, "-m", 16)
    tracer = trace(*JSON, "--engine", "bpf", "--pid", target.pid, "-e", LSEEK, *flags)
    target.do(f"threads 4 seek 1000 {calls}")
    found = rows(tracer.stop())
    assert sum(row["count"] for row in found) == 4 * calls
    assert sum(row["sum"] for row in found) == 4 * sum(range(calls))
    assert any("other" in row for row in found) == (keys == "offset")
    intervals = sorted({(row["start"], row["time"]) for row in found})
    assert len(intervals) > 1
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(intervals))


def test_an_event_is_in_the_interval_of_its_time(summarize):
    steps = "repeat 30 stamp 1000 sleep 10"
    found = summarize(steps, ("-e", LSEEK), "--value", "offset", "-I", "50ms")
    assert sum(row["count"] for row in found) == 30 and len(found) > 1
    # A stamp is taken before its call, so only the first of an interval can be earlier.
    for row in found:
        assert row["max"] < row["time"] and (row["count"] == 1 or row["start"] < row["max"])


def test_a_tracer_that_stands_still_loses_nothing(workload, trace):
    target = workload()
    tracer = trace(*JSON, "--pid", target.pid, "-e", "syscalls:lseek", "--by", "fd", "-I", "20ms")
    tracer.pause()
    target.do("threads 2 seek 1000 1000000")
    assert counts(rows(tracer.stop())) == {1000: 1_000_000, 1001: 1_000_000}


def test_many_groups_are_all_kept(workload, trace):
    """There are more cells than the kernel's table has, so it is read as it fills."""
    target = workload()
    flags = ("--by", "fd", "--value", "offset", "--max-groups", 600)
    tracer = trace(*JSON, "--pid", target.pid, "-e", LSEEK, *flags)
    target.do("threads 600 seek 1000 2000")
    found = rows(tracer.stop())
    assert counts(found) == dict.fromkeys(range(1000, 1600), 2000)
    assert {tuple(figures(row)) for row in found} == {(2000, sum(range(2000)), 0, 1999)}


@pytest.mark.live
@pytest.mark.versioned
def test_stacks_of_processes_that_have_ended(summarize):
    steps = "repeat 2 fork seek 1000 3 repeat 1 fork repeat 1 seek 1001 5"
    found = summarize(steps, ("--follow", "-e", LSEEK), "--by", "fd,ustack")
    assert [(row["by"]["fd"], row["count"]) for row in found] == [(1001, 10), (1000, 6)]
    deep, shallow = (row["by"]["ustack"] for row in found)
    assert deep[0] == shallow[0] == "syscall" and "main" in deep and "main" in shallow
    assert len(deep) > len(shallow)


def test_thousands_of_stacks_stay_apart(engine):
    flags = ("--engine", engine, "-m", "16M", "-e", LSEEK, "--by", "ustack", "--value", "offset")
    found = summary(*flags, "--", build("branches"))
    assert sorted(row["sum"] for row in found) == list(range(4096))
    for row in found:
        turns = [name == "right" for name in row["by"]["ustack"] if name in ("left", "right")]
        assert sum(turn << bit for bit, turn in enumerate(turns)) == row["sum"]


def test_stacks_by_dwarf_go_through_the_rings(engine):
    program = build("branches", "-O2", "-fomit-frame-pointer", "-DDEPTH=3")
    flags = ("--engine", engine, "-e", LSEEK, "--by", "ustack", "--call-graph", "dwarf")
    found = counts(summary(*flags, "--", program))
    turns = {tuple(name for name in stack if name in ("left", "right")) for stack in found}
    assert turns == set(itertools.product(("left", "right"), repeat=3))
    assert list(found.values()) == [1] * 8


@pytest.mark.live
@pytest.mark.versioned
def test_page_faults_are_each_counted_by_function_and_by_stack(summarize):
    selection = ("-e", "page-faults/period=1/")
    found = counts(summarize("fault 300", selection, "--by", "symbol,comm,ustack"))
    ((symbol, comm, stack), count), *_ = found.items()
    assert (symbol, comm, stack[0], count) == ("fault", "driven", "fault", 300)


@pytest.mark.live
def test_kernel_stacks_and_user_stacks_are_parts_of_the_whole(summarize):
    selection = ("-e", "task:task_rename")
    (row,) = summarize("repeat 4 name x", selection, "--by", "stack,kstack,ustack")
    whole, kernel, user = row["by"].values()
    assert row["count"] == 4 and kernel and "main" in user and whole == kernel + user


@pytest.mark.guest
def test_the_whole_machine(workload, trace):
    sleeper, caller = workload(), workload()
    sleeper.settle()
    events = "syscalls:lseek,span:off-cpu,span:run-queue,irq:softirq"
    tracer = trace(*JSON, "-e", events, "--unfinished", "--by", "event,pid", "-I", "100ms")
    caller.do(f"pin {CPUS[0]} seek 1000 70 pin {CPUS[-1]} seek 1000 30 udp 5 sleep 200")
    found = counts(of_type(tracer.stop(), "group"))
    assert (found["syscalls:lseek", caller.pid], found["span:off-cpu", sleeper.pid]) == (100, 1)
    assert found["irq:softirq", caller.pid] and found["span:run-queue", caller.pid]
    assert not {("span:off-cpu", 0), ("span:off-cpu", tracer.pid)} & found.keys()


def test_recordings_merge_and_agree_with_perf(tmp_path):
    paths = {host: tmp_path / f"{host}.data" for host in ("alpha", "beta")}
    for calls, (host, path) in zip((30, 20), paths.items(), strict=True):
        rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
        steps = ["seek", 1000, calls, "name", "late", "seek", 1001, 5, "spin", 50]
        events = ["-e", f"{LSEEK},cpu-clock"]
        run(*rename, "perf", "record", "-N", *events, "-o", path, build("driven"), *steps)
    both = ["-i", paths["alpha"], "-i", paths["beta"], "-e", LSEEK, *TAGGED]
    assert counts(summary(*both, "--by", "comm")) == {"driven": 50, "late": 10}
    assert counts(summary(*both, "--by", "host")) == {"alpha": 35, "beta": 25}

    report = perf("report", "-i", paths["alpha"], "--stdio", "-F", "sample,comm").stdout
    theirs = [line.split() for line in report.split("cpu-clock")[1].splitlines()[1:]]
    theirs = {line[1]: int(line[0]) for line in theirs if line and line[0] != "#"}
    assert counts(summary("-i", paths["alpha"], "-e", "cpu-clock", "--by", "comm")) == theirs


def test_loss_is_counted_beside_the_rows(workload, trace):
    target = workload()
    tracer = trace(*JSON, "--engine", "perf", "-m", 1, "--pid", target.pid, "-e", LSEEK)
    tracer.pause()
    target.do("seek 1000 5000")
    lines = tracer.stop()
    ((row,), (loss,)) = of_type(lines, "group"), of_type(lines, "lost")
    assert row["count"] + loss["count"] == 5000 and loss["reason"] == "ring_full"


def test_max_events_and_meta():
    flags = ("--meta", "-e", LSEEK, "--max-events", 7, "--", build("driven"), "seek", 1000, 50)
    lines = json_lines(ptrace_live(*JSON, *flags, status=None).output)
    assert [line["type"] for line in lines] == ["meta", "group", "summary"]
    assert lines[1]["count"] == 7


def test_text_is_aligned_and_has_units_and_names():
    steps = ["repeat", 3, "sleep", 2, "name", word("a\x1b[2Jb"), "open", "/no/file"]
    flags = ["-e", "syscalls:openat,syscalls:clock_nanosleep", "--by", "syscall,comm,errno"]
    done = ptrace_live("summarize", *flags, "--", build("driven"), *steps)
    header, *table = (line for line in done.stdout.splitlines() if line[:1].isalpha())
    assert header.split()[:6] == ["syscall", "comm", "errno", "count", "sum", "min"]
    assert table[0].startswith("clock_nanosleep") and " ms " in table[0] and "█" in table[0]
    assert any("ENOENT" in line for line in table) and "\x1b" not in done.stdout
    end = header.index("count") + len("count")
    assert all(line[end - 1].isdigit() and line[end] == " " for line in table[:4])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"-e {LSEEK} --by ofset", "did you mean offset?"),
        (f"-e {LSEEK} --value nothing", "fd, offset, whence"),
        (f"-e {LSEEK} --value duration", "only spans have a duration"),
        ("-e task:task_rename --value newcomm", "newcomm is not a number"),
        ("-e ipi:ipi_send_cpumask --by cpumask", "too large for a key"),
        (f"-e {LSEEK} --max-groups 0", "from 1 to"),
        (f"-e {LSEEK} -I 1ms", "shortest interval"),
        ("--by comm", "say what to summarize"),
    ],
)
def test_what_makes_no_sense_is_refused(flags, message, tmp_path):
    done = ptrace_live("summarize", *flags.split(), "--", "touch", tmp_path / "ran", status=2)
    assert message in done.stderr and not done.output and not os.listdir(tmp_path)


def test_keys_as_people_type_them():
    command = ("-e", LSEEK, "--", build("driven"), "seek", 1000, 2)
    for keys in ["--by=COMM, fd,"], ["--by", "comm\nfd"], ["--by=comm", "--by=fd,comm"]:
        assert counts(summary(*keys, *command)) == {("driven", 1000): 2}


@pytest.mark.live
def test_a_tree_has_the_children_that_are_already_running(workload, trace, engine, tmp_path):
    program = shutil.copy(build("driven"), tmp_path)
    # The first shell waits for the second, and that for the workload.
    target = workload(["sh", "-c", 'sh -c "$0; :"; :'], program=program)
    alone = trace("--engine", engine, "-e", LSEEK, "--pid", target.pid, "--follow")
    assert "--tree" in alone.banner
    tracer = trace(*JSON, "--engine", engine, "-e", LSEEK, "--tree", target.pid, "--by", "pid")
    path = tmp_path / "perf.data"
    recorder = trace("record", "-o", path, "--engine", engine, "-e", LSEEK, "--tree", target.pid)
    assert "--tree" not in tracer.banner
    (child,) = target.do("seek 1000 3 fork seek 1000 2")
    assert counts(rows(tracer.stop())) == {target.inner_pid: 3, child: 2}
    assert not alone.stop()
    recorder.interrupt()
    assert len(samples(script(path, "--tree", target.pid))) == 5
    assert len(samples(script(path, "--pid", target.inner_pid))) == 3
