"""Intel PT: decoded branches against the steps that a program took, and against perf."""

import platform
import random
import re
import shutil

import pytest

from support import json_lines, of_type, perf, ptrace_live, samples
from support.intel_pt import (
    ASYNC,
    BRANCH,
    CALL,
    PSB,
    RETURN,
    TIP,
    TRACE_BEGIN,
    TRACE_END,
    Recording,
    Trace,
    one_thread,
    stepped,
    two_processes,
)

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they step x86-64 code")


def decode(path, options, *args, status=0):
    result = ptrace_live("script", "-i", path, f"--itrace={options}", *args, status=status)
    return json_lines(result.output)


def branches(lines):
    found = samples(lines, "branches")
    return [(b["tid"], int(b["ip"], 16), int(b["addr"], 16), b["flags"]) for b in found]


def perfs_branches(path, options="b"):
    text = perf("script", "-i", path, f"--itrace={options}e", "-F", "hw:tid,ip,addr").stdout
    rows = [re.fullmatch(r" *(\d+) +(\w+) => +(\w+)", line) for line in text.splitlines()]
    assert all(rows), text
    return [(int(row[1]), int(row[2], 16), int(row[3], 16)) for row in rows]


@pytest.mark.parametrize("timed", [True, False])
def test_branches_are_the_steps_taken_and_what_perf_finds(tmp_path, timed):
    path, trace = one_thread(tmp_path / "pt.data", timed=timed)
    lines = decode(path, "b")
    assert len(trace.branches) > 1000
    assert branches(lines) == trace.branches
    assert perfs_branches(path) == [branch[:3] for branch in trace.branches]
    assert {(line["pid"], line["comm"], "time" in line) for line in lines} == {
        (100, "calltree", timed)
    }


@pytest.mark.parametrize("psb_period", [0, 37, 1 << 20])
def test_any_spacing_of_sync_points(tmp_path, psb_period):
    start = stepped().index("main")
    path, trace = one_thread(tmp_path / "pt.data", start, chunk_size=61, psb_period=psb_period)
    assert branches(decode(path, "b")) == trace.branches


def test_per_cpu_traces_follow_the_threads(tmp_path):
    path, turns = two_processes(tmp_path / "pt.data")
    lines = decode(path, "b")
    assert [line["time"] for line in lines] == sorted(line["time"] for line in lines)
    theirs = perfs_branches(path)
    for tid, name in [(100, "first"), (200, "second")]:
        own = [line for line in lines if line["tid"] == tid]
        expected = [(turn, branch) for turn in turns if turn[0] == tid for branch in turn[3]]
        assert branches(own) == [branch for _, branch in expected]
        assert [b for b in theirs if b[0] == tid] == [b[:3] for b in branches(own)]
        for line, ((_, cpu, times, _), _) in zip(own, expected, strict=True):
            assert (line["cpu"], line["comm"], line["time"] in times) == (cpu, name, True)


def test_the_selection_applies(tmp_path):
    path, _ = two_processes(tmp_path / "pt.data", turn=2999)
    lines = decode(path, "ci500i")
    middle = lines[len(lines) // 2]["time"]
    for args, keeps in [
        (["--pid", 200], lambda line: line["pid"] == 200),
        (["-C", 1], lambda line: line["cpu"] == 1),
        (["--comms", "first"], lambda line: line["pid"] == 100),
        (["-e", "instructions"], lambda line: line["event"] == "instructions"),
        (["--time", f"{middle / 1e9:.9f},"], lambda line: line["time"] >= middle),
    ]:
        expected = list(filter(keeps, lines))
        assert 0 < len(expected) < len(lines)
        assert decode(path, "ci500i", *args) == expected


@pytest.mark.parametrize(
    ("options", "flags"), [("c", CALL | ASYNC | TRACE_END), ("r", RETURN | TRACE_BEGIN)]
)
def test_calls_or_returns_alone(tmp_path, options, flags):
    path, trace = one_thread(tmp_path / "pt.data", stepped().index("main"))
    expected = [branch for branch in trace.branches if branch[3] & flags]
    assert branches(decode(path, options)) == expected
    assert perfs_branches(path, options) == [branch[:3] for branch in expected]


def test_instructions_by_count_and_by_time(tmp_path):
    start = stepped().index("main")
    path, trace = one_thread(tmp_path / "pt.data", start, psb_period=10)
    steps = stepped().steps[start:]
    for options, period in [("i1i", 1), ("i0ns", 1), ("i7i", 7)]:
        found = [(int(s["ip"], 16), s["insn"], s["period"]) for s in decode(path, options)]
        assert found == [(s.ip, s.code.hex(), period) for s in steps[period - 1 :: period]]
    lines = decode(path, "i1us")
    assert lines == decode(path, "i2000t")
    assert [line["time"] // 1000 % 1000 for line in lines] == list(range(len(lines)))
    assert abs(len(lines) - trace.tsc / 2000) <= 1

    untimed, _ = one_thread(tmp_path / "untimed.data", start, timed=False)
    assert "no timestamps" in ptrace_live("script", "-i", untimed, "--itrace=i", status=1).stderr


def test_symbols_and_call_chains(tmp_path):
    program = stepped()
    path, _ = one_thread(tmp_path / "pt.data", program.index("main"), program.index("tree", 1))
    calls = [
        (c["symbol"], c.get("addr_symbol"), c["branch"]) for c in decode(path, "c", "--symbols")
    ]
    assert calls[:3] == [
        ("main", "tree", "call"),
        ("tree", "hop", "call"),
        ("tree", "recurse", "call"),
    ]

    def chains(options):
        lines = decode(path, options, "-g")
        return {tuple(frame["symbol"] for frame in line["callchain"]) for line in lines}

    assert {chain for chain in chains("i1ig") if chain[0] in ("leaf", "recurse")} == {
        ("leaf", "tree", "main"),
        ("leaf", "catcher", "tree", "main"),
        ("leaf", "through", "tree", "main"),
        *(("recurse",) * depth + ("tree", "main") for depth in (1, 2, 3)),
    }
    assert max(map(len, chains("i1ig2"))) == 2
    text = ptrace_live("script", "-i", path, "--itrace", "--symbols", "--format", "text").stdout
    assert re.search(r"branches: jmp +\w+ hop\+0x\w+ \(.*\) => +\w+ leaf\+0x0 ", text)


def test_decoding_goes_on_after_an_overflow(tmp_path):
    program, trace = stepped(), Trace(tid=100, psb_period=1 << 20)
    steps, start, resumed = program.steps, program.index("main"), program.index("tree", 5)
    trace.begin(100, steps[start].ip)
    trace.follow(100, steps, start, program.index("leaf", 2) + 1)
    before = list(trace.branches)
    trace.overflow(100, steps[resumed].ip)
    trace.follow(100, steps, resumed, len(steps))
    path = Recording(program).start(100, "calltree").add(trace).write(tmp_path / "pt.data")
    lines = decode(path, "be")
    [error] = of_type(lines, "itrace_error")
    assert (error["reason"], error["tid"]) == ("overflow", 100)
    assert branches(lines[lines.index(error) :]) == trace.branches[len(before) :]
    # What ran after the last packet is not known.
    known = branches(lines[: lines.index(error)])
    assert known == before[: len(known)]
    assert len(known) > len(before) - 3


def test_decoding_goes_on_after_a_missing_binary(tmp_path):
    program, trace = stepped(), Trace(tid=100, psb_period=1 << 20)
    steps, start = program.steps, program.index("tree")
    call = next(at for at in range(program.index("through"), len(steps)) if steps[at].indirect)
    back = next(at for at in range(call, len(steps)) if steps[at].ip == steps[call].after)
    trace.begin(100, steps[start].ip)
    trace.follow(100, steps, start, call)
    trace.branches.append((100, steps[call].ip, 0x7F00_0000_0010, BRANCH | CALL))
    trace.address(TIP, 0x7F00_0000_0010)
    for _ in range(3):
        trace.bit(True)
        trace.address(TIP, 0x7F00_0000_0100)
    trace.address(TIP, steps[back].ip)
    trace.forget_calls()
    trace.branches.append((100, 0, steps[back].ip, BRANCH | TRACE_BEGIN))
    trace.follow(100, steps, back, len(steps))
    recording = Recording(program).start(100, "calltree").add(trace)
    recording.map(100, 0x7F00_0000_0000, 4096, 0, b'/no/such/"lib".so')
    lines = decode(recording.write(tmp_path / "pt.data"), "b")
    [error] = of_type(lines, "itrace_error")
    assert (error["reason"], error["ip"]) == ("missing_binary", "0x7f0000000010")
    assert '/no/such/"lib".so' in error["message"]
    assert branches(lines) == trace.branches


def test_another_build_is_not_decoded(tmp_path):
    program = stepped()
    trace = Trace(tid=100).slice(100, program.steps, program.index("main"))
    recording = Recording(program)
    recording.path = tmp_path / "calltree"
    shutil.copy("/bin/true", recording.path)
    path = recording.start(100, "calltree").add(trace).write(tmp_path / "pt.data")
    lines = decode(path, "b")
    assert {error["reason"] for error in of_type(lines, "itrace_error")} == {"missing_binary"}
    assert {line["branch"] for line in samples(lines)} == {"tr strt"}

    copy = tmp_path / "root" / recording.path.relative_to("/")
    copy.parent.mkdir(parents=True)
    shutil.copy(program.path, copy)
    assert branches(decode(path, "b", "--symfs", tmp_path / "root")) == trace.branches


def test_overlapping_snapshots_are_decoded_once(tmp_path):
    program, trace = stepped(), Trace(tid=100, psb_period=20)
    trace.slice(100, program.steps, program.index("main"))
    cut = trace.data.index(PSB, len(trace.data) * 2 // 3)
    recording = Recording(program, snapshots=True).start(100, "calltree")
    recording.add(trace, chunk_size=1 << 20, span=slice(0, cut))
    recording.add(trace, chunk_size=1 << 20, span=slice(cut // 2, None))
    found = branches(decode(recording.write(tmp_path / "pt.data"), "b"))
    assert (found[:100], found[-100:]) == (trace.branches[:100], trace.branches[-100:])
    assert abs(len(found) - len(trace.branches)) < 10


def test_a_full_buffer_is_reported(tmp_path):
    recording = Recording(stepped()).start(100, "calltree")
    recording.side_band(11, bytes(16) + (1).to_bytes(8, "little"), 100, 500)
    [error] = decode(recording.write(tmp_path / "pt.data"), "b")
    assert (error["type"], error["reason"], error["tid"]) == ("itrace_error", "lost", 100)


def test_damaged_traces_give_errors_and_end(tmp_path):
    program, chance = stepped(), random.Random(8)
    for _ in range(15):
        trace = Trace(tid=100)
        trace.slice(100, program.steps, program.index("main"))
        for _ in range(30):
            trace.data[chance.randrange(len(trace.data))] = chance.randrange(256)
        path = Recording(program).start(100, "calltree").add(trace).write(tmp_path / "pt.data")
        lines = decode(path, "bi10ig", "-g")
        assert of_type(lines, "itrace_error")
        assert samples(lines)


def test_from_a_pipe(tmp_path):
    path, trace = one_thread(tmp_path / "pt.data", stepped().index("main"))
    result = ptrace_live("script", "-i", "-", "--itrace", input=path.read_bytes())
    assert branches(json_lines(result.output)) == trace.branches


def test_a_real_recording_reports_its_missing_binaries(corpus):
    path = corpus / "quipper-intel-pt-4.14.data"
    lines = decode(path, "be")
    assert len(samples(lines, "cycles")) == 15
    errors = of_type(lines, "itrace_error")
    assert {error["reason"] for error in errors} == {"missing_binary"}
    for name in ["[kernel.kallsyms]", "/lib64/ld-2.23.so"]:
        assert any(name in error["message"] for error in errors)
    text = perf("script", "-i", path, "--itrace=e", "--ns").stdout
    theirs = re.search(r"time (\d+)\.(\d+) cpu (\d+) pid \d+ tid (\d+) ip (\w+)", text)
    first = [str(errors[0][key]) for key in ("time", "cpu", "tid", "ip")]
    assert first == [theirs[1] + theirs[2], *theirs.groups()[2:]]


def test_what_is_not_supported_is_named(corpus):
    path = corpus / "quipper-intel-pt-4.14.data"
    result = ptrace_live("script", "-i", path, "--itrace=l64b")
    assert "'l' (branch stacks)" in result.stderr
    assert json_lines(result.output) == decode(path, "b")
    assert "'?'" in ptrace_live("script", "-i", path, "--itrace=b?", status=2).stderr
    result = ptrace_live("script", "-i", corpus / "simpleperf-etm.data", "--itrace", status=1)
    assert "CoreSight" in result.stderr
