"""Intel PT from Python: decoded samples, and calls paired with their returns."""

import platform
from collections import Counter

import perf
import pytest

from support.intel_pt import BRANCH, SYSCALL, one_thread, stepped, two_processes
from support.python import read, script, write

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="they step x86-64 code")

NO_CALL, NO_RETURN = perf.CALL_RETURN_NO_CALL, perf.CALL_RETURN_NO_RETURN
NON_CALL = perf.CALL_RETURN_NON_CALL

# What workloads/calltree.c does in each round, in the order in which the calls end.
TREE = [
    ("tree hop leaf", NON_CALL),
    ("tree hop", 0),
    ("tree recurse recurse recurse", 0),
    ("tree recurse recurse", 0),
    ("tree recurse", 0),
    ("tree catcher middle thrower", NO_RETURN),
    ("tree catcher middle", NO_RETURN),
    ("tree catcher leaf", 0),
    ("tree catcher", 0),
    ("tree through leaf", 0),
    ("tree through", 0),
    ("tree", 0),
]
OWN = {name for path, _ in TREE for name in path.split()}


def calls(path, **keywords):
    kept = []
    with perf.session(perf.data(path), call_return=kept.append, **keywords) as session:
        session.process_events()
    return kept


def symbols(call):
    return [node.symbol for node in call.call_path]


def own(found):
    """The calls of the workload's own functions, each with its path from tree() on."""
    paths = [(symbols(call), call.flags) for call in found]
    mine = [(path, flags) for path, flags in paths if path[-1] in OWN]
    return [(" ".join(name for name in path if name in OWN), flags) for path, flags in mine]


@pytest.mark.parametrize("timed", [True, False])
def test_the_known_call_tree(tmp_path, timed):
    found = calls(one_thread(tmp_path / "pt.data", timed=timed)[0])
    assert own(found) == TREE * 20
    by_id = {call.db_id: call for call in found}
    assert sorted(by_id) == list(range(1, len(found) + 1))
    for call in found:
        assert (call.pid, call.tid, call.comm, call.call_time > 0) == (100, 100, "calltree", timed)
        if parent := by_id.get(call.parent_id):
            assert symbols(parent) == symbols(call)[:-1]
            assert parent.call_time <= call.call_time <= call.return_time <= parent.return_time
    assert (symbols(found[-1]), found[-1].flags) == (["_start"], NO_CALL | NO_RETURN)
    [main] = [call for call in found if symbols(call)[-1] == "main"]
    assert main.flags == NO_RETURN


def test_counts_and_references(tmp_path):
    program = stepped()
    path, trace = one_thread(tmp_path / "pt.data", program.index("main"))
    start = program.index("recurse")
    after = program.steps[start - 1].after
    steps = next(at for at, step in enumerate(program.steps[start:]) if step.ip == after)
    call = next(call for call in calls(path) if symbols(call) == ["main", "tree", "recurse"])
    assert call.insn_count == steps
    assert trace.branches[call.call_ref - 1][2] == program.steps[start].ip
    assert trace.branches[call.return_ref - 1][2] == after
    assert call.branch_count == call.return_ref - call.call_ref


def test_a_trace_that_starts_and_ends_inside_calls(tmp_path):
    program = stepped()
    start, stop = program.index("leaf", 1) + 1, program.index("recurse", 4) + 1
    assert own(calls(one_thread(tmp_path / "pt.data", start, stop)[0])) == [
        ("leaf", NO_CALL),
        ("catcher", NO_CALL),
        ("tree through leaf", 0),
        ("tree through", 0),
        ("tree", NO_CALL),
        *TREE[:2],
        ("tree recurse recurse", NO_RETURN),
        ("tree recurse", NO_RETURN),
        ("tree", NO_RETURN),
    ]


def test_each_thread_has_its_own_stack(tmp_path):
    path, _ = two_processes(tmp_path / "pt.data", turn=211)
    found = calls(path, itrace="c")
    for tid in (100, 200):
        assert own(call for call in found if call.tid == tid) == TREE * 20
    assert Counter(call.comm for call in calls(path, pid=200)) == {"second": len(found) // 2}


def test_the_attributes_of_a_branch(tmp_path):
    program = stepped()
    path, trace = one_thread(tmp_path / "pt.data", program.index("main"))
    found = read(path, itrace="b")
    assert [(s.sample_tid, s.sample_ip, s.sample_addr, s.flags) for s in found] == trace.branches
    code = {step.ip: step.code for step in program.steps}
    assert all(s.insn() == code[s.sample_ip] for s in found if s.sample_ip)
    assert sum(s.sample_insn_count for s in found) == len(program.steps) - program.index("main")
    jump = next(sample for sample in found if sample.symbol == "hop")
    assert (jump.addr_symbol, jump.addr_sym_offset, jump.addr_dso) == ("leaf", 0, str(program.path))
    assert (jump.branch_type, jump.in_tx, str(jump.evsel)) == (BRANCH, 0, "evsel(branches)")
    assert jump.srccode()[0].endswith("calltree.c")
    assert sum(bool(sample.flags & SYSCALL) for sample in found) == 21


def test_the_options_reach_a_script(tmp_path):
    path, trace = one_thread(tmp_path / "pt.data", stepped().index("main"))
    source = """
        import perf
        kept = []
        perf.session(perf.data(), sample=kept.append).process_events()
        print(len(kept))
    """
    counter = write(tmp_path / "count.py", source)
    assert int(script("-i", path, "--itrace=b", counter).stdout) == len(trace.branches)
    assert int(script("-i", path, counter, env={"PERF_ITRACE": "b"}).stdout) == len(trace.branches)
