"""Return probes see every return, and change nothing that any process does."""

import re
import shutil

import pytest

from support import BINARY, build, json_lines, lost, of_type, ptrace_live, run, samples
from support.build import GUEST_WORKLOADS

LANGUAGES = {"goroutines": "main.work", "unwinds": "work", "panics": "work"}
WORK = [2 * n for n in range(20) if n % 10 != 3]
FORCE = "--force-uretprobe"

# What each function of returns.c gives for 0 to 6.
RESULTS = {
    "first": [100, 101, 7, 103, 104, 105, 106],
    "split": [0, 1, 2, -1, 4, 5, 6],
    "choose": [10, 11, 12, 100, 14, 15, -1],
}


def optimised(name, *flags):
    return build(name, *GUEST_WORKLOADS[name], *flags)


def returned(lines, event=""):
    found = [line for line in lines if line["type"] in ("sample", "span")]
    return [line["fields"]["ret"] for line in found if line["event"].endswith(event)]


def traced(program, steps, *args):
    """The lines and the process of a trace of a command."""
    tracer = ptrace_live(*args, "--", program, input=steps.encode(), status=None)
    return json_lines(tracer.output), tracer


def outcome(process):
    process.send(b"\n")
    process.close_stdin()
    process.wait(None)
    return process.output, process.stderr, process.returncode


def step(target, text):
    target.send(f"{text}\n".encode())
    target.expect(lambda: text.encode() in target.output, text)


def started(spawn, program):
    """returns.c, once its libraries are loaded."""
    target = spawn(program)
    step(target, "nothing 0")
    return target


def address_of(program, function):
    pattern = rf"(?m)^0*(\w+) [Tt] {re.escape(function)}$"
    return "0x" + re.search(pattern, run("nm", program).stdout).group(1)


def stripped(program, folder):
    run("strip", "-o", folder / program.name, program)
    return folder / program.name


@pytest.mark.live
@pytest.mark.parametrize(
    "name", ["goroutines", "unwinds", pytest.param("panics", marks=pytest.mark.native)]
)
def test_programs_that_unwind_do_the_same_as_target_and_as_bystander(spawn, trace, name):
    program = optimised(name)
    expected = outcome(spawn(program))
    assert expected[0].startswith(b"sum 346") and expected[2] == 7
    target, bystander = spawn(program), spawn(program)
    # With --follow the probes are in every process.
    event = f"uprobe:{program}:{LANGUAGES[name]}"
    tracer = trace("--pid", target.pid, "--follow", "-e", event, "--spans")
    assert outcome(bystander) == expected
    assert outcome(spawn(program)) == expected
    assert outcome(target) == expected
    lines = tracer.finish()
    assert sorted(returned(lines)) == WORK
    assert {line["pid"] for line in of_type(lines, "span")} == {target.pid}


@pytest.mark.parametrize(
    ("name", "function"), [("unwinds", "catcher"), ("goroutines", "main.catcher")]
)
def test_the_return_after_a_catch_is_seen(name, function, tmp_path):
    program = optimised(name)
    copy = stripped(program, tmp_path)
    for path, place in [(program, function), (copy, address_of(program, function))]:
        lines, _ = traced(path, "\n", "-e", f"uprobe:{path}:{place}", "--spans")
        assert sorted(returned(lines)) == [-1, -1, *WORK]


def test_a_go_call_has_one_enter_and_is_paired_by_its_goroutine():
    program = optimised("goroutines")
    events = f"uprobe:{program}:main.work,uretprobe:{program}:main.work"
    lines, _ = traced(program, "\n", "-e", events)
    enters = samples(lines, f"uprobe:{program}:main.work")
    assert len(enters) == 20
    calls, moved = {}, 0
    for line in samples(lines):
        fields = line["fields"]
        if "ret" in fields:
            enter = calls.pop(fields["goroutine"])
            assert enter["fields"]["stack_depth"] == fields["stack_depth"]
            moved += enter["fields"]["sp"] != fields["sp"]
        else:
            calls[fields["goroutine"]] = line
    assert moved, "no stack moved"
    lines, _ = traced(program, "\n", "-e", f"uprobe:{program}:main.grow", "--spans")
    assert sorted(returned(lines)) == sorted([n * (n + 1) // 2 for n in range(41)] * 20)


def test_deep_recursion_keeps_every_return():
    program = optimised("returns")
    lines, _ = traced(program, "down 100", "-e", f"uretprobe:{program}:down")
    assert returned(lines) == list(range(100))
    lines, _ = traced(program, "down 2000", "-e", f"uprobe:{program}:down", "--spans")
    pairs = [(span["fields"]["arg0"], span["fields"]["ret"]) for span in of_type(lines, "span")]
    assert pairs == [(n, n) for n in range(2000)]


@pytest.mark.parametrize(
    "flags",
    [(), ("-no-pie", "-fno-pie"), ("-fcf-protection",), ("-mfunction-return=thunk",), ("strip",)],
    ids=" ".join,
)
def test_tail_calls_cold_parts_and_switches_keep_their_results(flags, tmp_path):
    program = optimised("returns", *(flag for flag in flags if flag != "strip"))
    places = {name: name for name in RESULTS}
    if "strip" in flags:
        places = {name: address_of(program, name) for name in RESULTS}
        program = stripped(program, tmp_path)
    events = ",".join(f"uretprobe:{program}:{place}" for place in places.values())
    lines, tracer = traced(program, "each 7", "-e", events)
    assert {name: returned(lines, f":{place}") for name, place in places.items()} == RESULTS
    assert "kernel's return probe" not in tracer.stderr


@pytest.mark.live
@pytest.mark.versioned
def test_a_tail_call_has_its_span_and_one_that_was_left_has_none():
    program = optimised("returns")
    events = f"uretprobe:{program}:first,uprobe:{program}:empty"
    lines, _ = traced(program, "abandon 3 each 7", "-e", events, "--spans")
    assert returned(lines, ":first") == RESULTS["first"]
    assert len(returned(lines, ":empty")) == 7
    lines, _ = traced(program, "abandon 3", "-e", f"uretprobe:{program}:first")
    assert samples(lines) == []


def test_tail_calls_past_the_limit_are_counted_and_dead_ones_make_room():
    program = optimised("returns")
    events = f"uretprobe:{program}:hop,uretprobe:{program}:first"
    lines, _ = traced(program, "exit 100 hop 33000", "-e", events, "-m", "8M")
    assert (len(samples(lines)), lost(lines, ["dropped"])) == (32768, 33000 - 32768)


def test_data_among_the_code_is_left_alone():
    program = optimised("returns")
    lines, tracer = traced(program, "each 1", "-e", f"uretprobe:{program}:with_data")
    constant = run(program, input=b"each 1").stdout.split()[-1]
    assert [f"{value % 2**64:x}" for value in returned(lines)] == [constant]
    assert f"each 1 {constant}\n" in tracer.stderr


def test_a_return_is_sampled_in_the_caller_with_its_whole_dwarf_chain():
    program = optimised("returns")
    args = ["-e", f"uretprobe:{program}:down", "--call-graph", "dwarf"]
    lines = samples(traced(program, "down 5", *args)[0])
    assert [line["symbol"] for line in lines] == ["down"] * 4 + ["main"]
    chain = [frame.get("symbol") for frame in lines[0]["callchain"]]
    assert chain[:6] == ["down"] * 5 + ["main"]


def test_the_c_library_is_timed(spawn, trace):
    target = started(spawn, optimised("returns"))
    libc = re.search(r"/\S+/libc\.so\.6", run("cat", f"/proc/{target.pid}/maps").stdout).group()
    events = ",".join(f"uprobe:{libc}:{name}" for name in ["malloc", "free", "read"])
    tracer = trace("--pid", target.pid, "-e", events, "--spans")
    step(target, "malloc 3")
    target.close_stdin()
    spans = of_type(tracer.finish(), "span")
    fields = {
        name: [span["fields"] for span in spans if span["event"].endswith(name)]
        for name in ["malloc", "free", "read"]
    }
    assert [call["arg0"] for call in fields["malloc"]] == [70000, 70001, 70002]
    assert [call["arg0"] for call in fields["free"]] == [call["ret"] for call in fields["malloc"]]
    assert fields["read"][-1]["ret"] == 0


@pytest.mark.live
@pytest.mark.versioned
def test_the_kernels_return_probe_is_only_in_the_selected_processes(spawn, trace):
    program = optimised("returns")
    *targets, bystander = (started(spawn, program) for _ in range(3))
    pids = ",".join(str(target.pid) for target in targets)
    events = f"uprobe:{program}:indirect,uprobe:{program}:through_plt"
    tracer = trace("--pid", pids, "-e", events, "--spans")
    assert "indirect tail call" in tracer.banner and "over 64 deep" in tracer.banner
    for process in [*targets, bystander]:
        step(process, "each 2")
    # The kernel maps this page into a process at its first return probe.
    has_trampoline = [
        "[uprobes]" in run("cat", f"/proc/{process.pid}/maps").stdout
        for process in [*targets, bystander]
    ]
    assert has_trampoline == [True, True, False]
    lines = tracer.stop()
    assert returned(lines) == [100, 6, 101, 5] * 2
    assert "partner" not in tracer.stderr


def test_a_plain_command_gets_the_kernels_return_probe():
    program = optimised("returns")
    lines, tracer = traced(program, "each 2", "-e", f"uprobe:{program}:through_plt", "--spans")
    assert returned(lines) == [6, 5]
    assert "through the PLT" in tracer.stderr and "command's children" in tracer.stderr


def test_the_kernels_return_probe_is_refused_where_it_could_do_harm(spawn):
    plain, throwing = optimised("returns"), optimised("unwinds")
    in_plain = ["-e", f"uretprobe:{plain}:indirect"]
    target, go = started(spawn, plain), spawn(optimised("goroutines"))
    refusals = [
        (["-e", f"uretprobe:{throwing}:parse", "--", throwing], "unwinds the stack"),
        ([*in_plain, "--pid", go.pid], "written in Go"),
        ([*in_plain, "--pid", target.pid, "--follow"], "in every process"),
        ([*in_plain, "--comms", "returns"], "in every process"),
        ([*in_plain, "--pid", target.pid, "--call-graph", "dwarf"], "DWARF"),
        ([*in_plain, "--", shutil.which("env"), plain], "uses execvp"),
    ]
    for args, reason in refusals:
        refusal = ptrace_live(*args, status=1)
        assert reason in refusal.stderr and FORCE in refusal.stderr
    lines, _ = traced(throwing, "\n", "-e", f"uretprobe:{throwing}:parse", FORCE)
    assert returned(lines) == [0]


def test_a_return_probe_inside_a_function_is_refused():
    program = optimised("returns")
    inside = hex(int(address_of(program, "down"), 16) + 4)
    refusal = ptrace_live("-e", f"uretprobe:{program}:{inside}", "--", "true", status=1)
    assert "needs the start of a function" in refusal.stderr


def test_stat_counts_returns_without_harm(spawn):
    program = optimised("unwinds")
    expected, target = outcome(spawn(program)), spawn(program)
    refusal = ptrace_live("stat", "--tid", target.pid, "-e", f"uretprobe:{program}:parse", status=1)
    assert FORCE in refusal.stderr
    # The command starts once the counters are open, and lasts as long as its stdin.
    waits = ["sh", "-c", "echo counting >&2; cat"]
    events = f"uretprobe:{program}:work,uretprobe:{program}:catcher"
    counter = spawn(BINARY, "stat", "--tid", target.pid, "-e", events, "--", *waits)
    counter.expect(lambda: "counting" in counter.stderr, "the counters")
    assert outcome(target) == expected
    counter.close_stdin()
    counter.wait()
    assert [line["value"] for line in json_lines(counter.output)] == [18, 20]
