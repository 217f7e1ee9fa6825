"""--pid, --tid, -C, --follow and COMMAND keep exactly what they name, and do so in the kernel."""

import pytest

from support import (
    CPUS,
    LSEEK,
    build,
    json_lines,
    lost,
    numbers,
    ptrace_live,
    samples,
    scaled,
    wait_until,
)

FLOOD = scaled(5_000_000)
SMALL_RING = ("-m", "64K")
FIRST, LAST = CPUS[0], CPUS[-1]


def tags(lines):
    return sorted(sample["fields"]["fd"] for sample in samples(lines, LSEEK))


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_numbered_calls_appear_once_and_in_order_beside_a_twin(workload, trace, engine):
    calls = scaled(5000)
    target, twin = workload(), workload()
    twin.do("background seek 1000 100 sleep 1")
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    threads = target.do(f"threads 4 seek 1000 {calls}")
    lines = tracer.stop()

    assert len(lines) == 4 * calls
    for tag in range(1000, 1004):
        assert numbers(lines, tag) == list(range(calls))
    assert {(line["pid"], line["comm"]) for line in lines} == {(target.pid, "driven")}
    assert {line["tid"] for line in lines} == set(threads)
    assert len({(line["tid"], line["fields"]["fd"]) for line in lines}) == 4


@pytest.mark.live
@pytest.mark.parametrize("flag", ["--pid", "--tid", "-C", "--follow"])
def test_a_flood_that_is_not_selected_never_enters_a_ring(workload, trace, engine, flag):
    """All of it runs on the CPU of the calls that are wanted, unless the CPU is what differs."""
    target, twin = workload(), workload()
    (thread,) = target.do(f"pin {FIRST} park 1")
    twin.do(f"pin {FIRST}")
    selection, noisy, noise, wanted = {
        "--pid": (["--pid", target.pid], twin, "", ""),
        "--tid": (["--tid", thread], target, "", f"on {thread}"),
        "-C": (["--pid", target.pid, "-C", FIRST], target, f"thread pin {LAST}", ""),
        "--follow": (["--pid", target.pid, "--follow"], twin, "fork", "fork"),
    }[flag]
    tracer = trace("--engine", engine, *SMALL_RING, *selection, "-e", LSEEK)
    tracer.pause()
    noisy.do(f"{noise} seek 2000 {FLOOD}")
    target.do(f"{wanted} seek 1000 100")
    lines = tracer.stop()

    assert numbers(lines, 1000) == list(range(100))
    assert (len(samples(lines)), lost(lines)) == (100, 0)


@pytest.mark.live
@pytest.mark.parametrize(
    ("event", "steps"),
    [
        (["page-faults", "-c", 1], "fault {}"),
        (["signal:signal_generate"], "repeat {} signal {} 23"),
    ],
    ids=["page-faults", "tracepoint"],
)
def test_ebpf_keeps_a_flood_of_other_events_out_too(workload, trace, event, steps):
    """These cost ten times a call. Signal 23, SIGURG, is ignored."""
    target, twin = workload(), workload()
    for process in target, twin:
        process.do(f"pin {FIRST} fault 1")
    tracer = trace("--engine", "bpf", *SMALL_RING, "--pid", target.pid, "-e", *event)
    tracer.pause()
    twin.do(steps.format(FLOOD // 10, twin.pid))
    target.do(steps.format(100, target.pid))
    lines = tracer.stop()

    assert lost(lines) == 0
    assert [line["pid"] for line in samples(lines)] == [target.pid] * 100


@pytest.mark.live
def test_two_thousand_threads_need_few_descriptors(workload, trace):
    target = workload()
    threads = target.do("park 2000")[::100]
    tracer = trace("--pid", target.pid, "-e", LSEEK, prefix=["prlimit", "--nofile=256"])
    for thread in threads:
        target.do(f"on {thread} mark 1000 {thread}")
    assert [(line["tid"], line["fields"]["offset"]) for line in tracer.stop()] == [
        (thread, thread) for thread in threads
    ]


def test_pids_and_tids_together_are_their_union(workload, trace, engine):
    whole, other, partly = workload(), workload(), workload()
    chosen, sibling = partly.do("park 2")
    selection = ["--pid", f"{whole.pid},{other.pid}", "--tid", f"{chosen},{whole.pid}"]
    tracer = trace("--engine", engine, *selection, "-e", LSEEK)
    whole.do("mark 1000 0 thread mark 1001 0")
    other.do("mark 1002 0")
    partly.do(f"mark 2000 0 on {chosen} mark 1003 0 thread mark 2001 0")
    partly.do(f"on {sibling} mark 2002 0")
    assert tags(tracer.stop()) == [1000, 1001, 1002, 1003]


@pytest.mark.parametrize("follow", [False, True])
def test_children_are_traced_only_with_follow(workload, trace, engine, follow):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, *["--follow"] * follow, "-e", LSEEK)
    target.do("mark 1000 0 fork mark 1001 0 thread mark 1002 0 fork exec self mark 1003 0")
    assert tags(tracer.stop()) == ([1000, 1001, 1002, 1003] if follow else [1000])


def test_follow_outlives_the_parent(spawn, trace, engine):
    script = f'read go; exec 3<&0; (read go <&3; exec "{build("driven")}" mark 1000 7) &'
    parent = spawn("sh", "-c", script)
    tracer = trace("--engine", engine, "--pid", parent.pid, "--follow", "-e", LSEEK)
    parent.send(b"\n")
    wait_until(lambda: not parent.running, "the parent's end")
    parent.send(b"\n")
    assert numbers(tracer.finish(), 1000) == [7]


def test_threads_that_start_during_attach_are_not_missed(workload, trace):
    """Each thread makes its calls long after its start, so some straddle the attach."""
    target = workload()
    target.do("background threads 20 sleep 30 seek 1000 2 sleep 30 mark 1000 2")
    tracer = trace("--pid", target.pid, "-e", LSEEK)
    tracer.wait_for(lambda lines: len(lines) > 200)
    target.do("quiet")
    lines = tracer.stop()
    for tag in range(1000, 1020):
        seen = numbers(lines, tag)
        assert seen == ([0, 1, 2] * len(seen))[-len(seen) :]
    assert max(counts := [numbers(lines, 1000 + i).count(2) for i in range(20)]) - min(counts) <= 1


@pytest.mark.parametrize(
    ("flags", "expected"), [([], [1000, 1001, 1002]), (["--no-follow"], [1000, 1001])]
)
def test_a_command_is_followed_unless_told_not_to(engine, flags, expected):
    command = [
        build("driven"),
        *["mark", 1000, 0, "thread", "mark", 1001, 0, "fork", "mark", 1002, 0],
    ]
    done = ptrace_live("--engine", engine, *flags, "-e", LSEEK, "--", *command)
    assert tags(json_lines(done.output)) == expected


@pytest.mark.live
def test_a_command_is_traced_from_its_exec(engine):
    events = "raw_syscalls:sys_enter,raw_syscalls:sys_exit,sched:sched_process_exec"
    done = ptrace_live("--engine", engine, "-e", events, "--", build("driven"), "exit", 0)
    lines = json_lines(done.output)
    assert lines[0]["fields"]["filename"] == str(build("driven"))
    assert lines[1]["decoded"]["syscall"] == "execve"
    assert lines[-1]["decoded"]["syscall"] == "exit_group"
    assert {line["comm"] for line in lines} == {"driven"}


def test_with_a_pid_the_command_only_sets_the_time(workload, trace, engine):
    target = workload()
    timer = ["sh", "-c", f'read go; exec "{build("driven")}" mark 2000 0']
    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK, "--", *timer)
    target.do("mark 1000 0")
    tracer.send(b"\n")
    assert tags(tracer.finish()) == [1000]
    assert target.running


@pytest.mark.live
def test_churn_leaves_descriptors_and_memory_flat(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "--pid", target.pid, "--follow", "-e", LSEEK)
    made = 0

    def churn(pairs):
        nonlocal made
        target.do(f"repeat {pairs} thread mark 1000 0 fork mark 1001 0")
        made += 2 * pairs
        tracer.wait_for(lambda lines: len(samples(lines)) + lost(lines) >= made)
        return tracer.descriptors(), tracer.memory()

    descriptors, memory = churn(scaled(1000))
    descriptors_after, memory_after = churn(scaled(5000))
    assert descriptors_after <= descriptors + 2
    assert memory_after < memory + (4 << 20)
    lines = tracer.stop()
    assert (len(samples(lines)), lost(lines)) == (made, 0)
