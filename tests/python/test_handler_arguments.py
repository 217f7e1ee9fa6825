"""Every argument and dictionary key that handlers get, against those of `perf script -s`."""

import platform
import struct
import sys

import pytest

import support
from support import build
from support.intel_pt import Recording, one_thread, stepped
from support.python import record, script, write

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it names x86-64 things")

SHOW = """
    import os, sys
    sys.path.append(os.environ["PERF_EXEC_PATH"] + "/scripts/python/Perf-Trace-Util/lib/Perf/Trace")
    from Core import *
    from perf_trace_context import common_flags, common_pc

    def show(handler, **arguments): print({"handler": handler, **arguments})

    def trace_unhandled(name, context, fields, more):
        numbers = {key: value for key, value in fields.items() if key in NAMED}
        names = [(flag_str(name, *one), symbol_str(name, *one)) for one in numbers.items()]
        common = common_pc(context), common_flags(context)
        show(name, fields=fields, names=names, common=common, **more)

    def sched__sched_process_exec(name, context, cpu, s, ns, pid, comm, chain, a, b, c, more):
        show(name, arguments=(cpu, s, ns, pid, comm, a, b, c), chain={"callchain": chain}, **more)

    def raw_syscalls__sys_enter(name, context, cpu, s, ns, pid, comm, chain, number, args):
        show(name, arguments=(cpu, s, ns, pid, comm, number, args), callchain=chain)

    def process_event(more): show("process_event", **more)
    def context_switch(*arguments): show("context_switch", arguments=arguments)
    def auxtrace_error(*arguments): show("auxtrace_error", arguments=arguments)

    NAMED = {"gfp_flags", "oldstate", "newstate", "family", "protocol", "vec"}
"""


def calls(output):
    """Where there is no count of lost samples, perf leaves a hole in a tuple."""
    lines = output.replace(", <NULL>)", ")").splitlines()
    return [eval(line, {"bytearray": bytearray}) for line in lines if line.startswith("{")]


def both(path, tmp_path, *flags):
    source = write(tmp_path / "show.py", SHOW)
    theirs = support.perf("script", "-f", "--no-inline", "-i", path, *flags, "-s", source).stdout
    return calls(script("-i", path, *flags, "-s", source).stdout), calls(theirs)


def forget_library_symbols(call):
    """perf misnames some stubs and labels of the C library. The tests of symbols go into that."""
    for names in (call, call["sample"], *call["callchain"]):
        name = names.get("symbol") or names.get("addr_symbol") or names.get("sym", {}).get("name")
        if name not in ("main", "busy"):
            for key in ("symbol", "symoff", "addr_symbol", "addr_symoff", "sym", "sym_off"):
                names.pop(key, None)


def differences(ours, theirs, place=()):
    """Each place at which the values or their types differ, with both values."""
    if type(ours) is not type(theirs):
        yield place, ours, theirs
    elif isinstance(ours, dict):
        for key in ours.keys() | theirs.keys():
            yield from differences(ours.get(key), theirs.get(key), (*place, key))
    elif isinstance(ours, list | tuple) and len(ours) == len(theirs):
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(*pair, (*place, index))
    elif ours != theirs:
        yield place, ours, theirs


def is_documented(place, ours, theirs):
    """The differences that docs/python.md lists."""
    key = place[-1]
    if "fields" in place and type(ours) is type(theirs) is int:
        # A number has its declared sign and size.
        return any(ours % 2**bits == theirs % 2**bits and ours < 0 for bits in (16, 32, 64)) or (
            place[1].startswith("syscalls__") and ours == theirs % 2**32
        )
    if "fields" in place and {type(ours), type(theirs)} == {str, bytearray}:
        # perf takes bytes for text if they look like it, and gives up on a field's text for good.
        text, array = (ours, theirs) if isinstance(ours, str) else (theirs, ours)
        return array.split(b"\0")[0] == text.encode() and 0 in array
    if key == "attr":
        return ours[:4] + ours[8:] == theirs[:4] + theirs[8:]
    if key == "dso_map_end":
        return 2**63 < ours < theirs  # perf stretches the kernel's map to its last symbol.
    if key == "uregs":
        return ours.startswith(theirs)  # perf cuts them to the length of `iregs`.
    is_decoded = key == "ev_name" and ours in ("branches", "instructions")
    return is_decoded and theirs.split(":")[0] == ours


def assert_alike(ours, theirs):
    assert [call["handler"] for call in ours] == [call["handler"] for call in theirs] != []
    found = [
        (place, our, their)
        for index, (mine, perfs) in enumerate(zip(ours, theirs, strict=True))
        for place, our, their in differences(mine, perfs, (index, mine["handler"]))
        if not is_documented(place, our, their)
    ]
    assert found[:10] == []


def of(found, handler):
    return [call for call in found if call["handler"] == handler]


def test_tracepoints_with_strings_arrays_flags_and_symbols(tmp_path):
    events = "sched:sched_process_exec,task:task_rename,kmem:kmalloc,sock:inet_sock_set_state"
    listen = "import socket; socket.create_server(('127.0.0.1', 0)).close()"
    path = record(tmp_path / "x.data", "-e", events, sys.executable, "-Sc", listen)
    ours, theirs = both(path, tmp_path)
    assert_alike(ours, theirs)
    listening = of(ours, "sock__inet_sock_set_state")[0]
    assert repr(listening["fields"]["saddr"]) == repr(bytearray([127, 0, 0, 1]))
    assert ("", "TCP_LISTEN") in listening["names"]
    assert any("GFP_" in call["names"][0][0] for call in of(ours, "kmem__kmalloc"))
    assert of(ours, "sched__sched_process_exec")[0]["arguments"][5] == sys.executable


def test_system_calls(tmp_path):
    events = "raw_syscalls:*,syscalls:sys_e*_close,syscalls:sys_e*_futex,syscalls:sys_e*_sendto"
    ours, theirs = both(record(tmp_path / "x.data", "-e", events, build("scripted")), tmp_path)
    assert_alike(ours, theirs)
    arguments = [call["arguments"][6] for call in of(ours, "raw_syscalls__sys_enter")]
    assert [struct.unpack("6i24x", args)[0] for args in arguments].count(-1) == 5


def test_dynamic_arrays(tmp_path):
    """Few events have one, so a string is declared to be one. Recent kernels add `write`'s data."""
    events = "sched:sched_process_exec,syscalls:sys_enter_write"
    path = record(tmp_path / "x.data", "-e", events, "/bin/echo", "hello")
    path.write_bytes(path.read_bytes().replace(b"char[] filename", b"long[] filename"))
    ours, theirs = both(path, tmp_path)
    assert_alike(ours, theirs)
    assert ours[0]["arguments"][5] == b"/bin/echo\0"


@on_x86
@pytest.mark.parametrize(
    "options",
    [
        ["-e", "cpu-clock:u", "-g", "--user-regs=sp,ip", "--intr-regs=ax,bx,cx", "--sample-cpu"],
        ["-e", "{cpu-clock,page-faults}:uS", "--running-time"],
        ["-e", "cpu-clock:uS", "-W", "--phys-data"],
        ["-e", "page-faults:u", "-c", 1, "-d"],
    ],
    ids=["chains-and-registers", "group-read", "read", "addresses"],
)
def test_sampling_events(tmp_path, options):
    ours, theirs = both(record(tmp_path / "x.data", *options, build("scripted")), tmp_path)
    for call in ours + theirs:
        forget_library_symbols(call)
    assert_alike(ours, theirs)
    if "-d" in options:
        assert any(call["sample"].get("addr_dso") == str(build("scripted")) for call in ours)
    else:
        assert any(call.get("symbol") == "busy" for call in ours)


def test_a_selection_leaves_the_periods_of_counters_alone(tmp_path):
    path = record(tmp_path / "x.data", "-e", "{cpu-clock,task-clock}:S", build("scripted"))
    source = write(tmp_path / "show.py", SHOW)
    every = calls(script("-i", path, source).stdout)
    start = every[len(every) // 2]["sample"]["time"]
    late = script("-i", path, "--time", "{}.{:09},".format(*divmod(start, 10**9)), source)
    assert calls(late.stdout) == [call for call in every if call["sample"]["time"] >= start]
    assert {call["ev_name"] for call in every} == {"cpu-clock", "task-clock"}


def test_kernel_call_chains(tmp_path):
    path = record(tmp_path / "x.data", "-g", "-e", "skb:kfree_skb", build("scripted"))
    ours, theirs = both(path, tmp_path)
    assert_alike(ours, theirs)
    assert ours[0]["callchain"][0]["dso"] == "[kernel.kallsyms]"


def test_context_switches(tmp_path):
    events = ["-e", "sched:sched_switch", "--switch-events"]
    ours, theirs = both(record(tmp_path / "x.data", *events, build("scripted")), tmp_path)
    assert_alike(ours, theirs)
    assert of(ours, "context_switch") and of(ours, "sched__sched_switch")


@pytest.mark.parametrize("name", ["quipper-branch-4.14.data", "quipper-weight-struct.data"])
def test_branch_stacks_and_memory_samples(corpus, tmp_path, name):
    assert_alike(*both(corpus / name, tmp_path))


def made_by_us(found):
    return [call for call in found if call.get("ev_name") not in ("psb", "cbr")]


@on_x86
@pytest.mark.parametrize("flags", [[], ["--itrace=b"], ["--itrace=i50i"]], ids=str)
def test_decoded_traces(tmp_path, flags):
    path, _ = one_thread(tmp_path / "pt.data", stepped().index("main"))
    ours, theirs = both(path, tmp_path, *flags)
    for call in theirs:
        if call["ev_name"].startswith("instructions"):
            call["sample"]["addr"] = 0  # It is not sampled, but perf leaves a target in it.
    assert_alike(ours, made_by_us(theirs))


@on_x86
@pytest.mark.parametrize(("letters", "count"), [("be", 1), ("b", 0), ("be-l", 0)])
def test_errors_come_if_they_are_asked_for(tmp_path, letters, count):
    recording = Recording(stepped()).start(100, "calltree")
    recording.side_band(11, bytes(16) + (1).to_bytes(8, "little"), 100, 500)
    ours, theirs = both(recording.write(tmp_path / "pt.data"), tmp_path, f"--itrace={letters}")
    assert ours == theirs and len(ours) == count


def test_a_real_trace_without_its_binaries(corpus, tmp_path):
    ours, theirs = both(corpus / "quipper-intel-pt-4.14.data", tmp_path)

    def recorded(found):
        return [
            c for c in found if c["handler"] == "context_switch" or c.get("ev_name") == "cycles"
        ]

    assert_alike(recorded(ours), recorded(theirs))
    # After the first error, each decoder tries again at addresses of its own choice.
    errors = [of(found, "auxtrace_error") for found in (ours, theirs)]
    assert_alike(errors[0][:1], errors[1][:1])
    kinds = [{e["arguments"][:2] + e["arguments"][7:] for e in found} for found in errors]
    assert kinds[0] == kinds[1]
    # This trace is of one task. perf gives its end to the next, whose switch had begun.
    [branch] = [call for call in ours if call.get("ev_name") == "branches"]
    [same] = [call for call in made_by_us(of(theirs, "process_event")) if call["comm"] == ":1760"]
    same["comm"], same["sample"]["pid"], same["sample"]["tid"] = "echo", 3174, 3174
    assert_alike([branch], [same])
    assert branch["sample"]["flags_disp"].split() == ["tr", "end", "async"]
