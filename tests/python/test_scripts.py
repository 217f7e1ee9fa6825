"""How a script is started, and the corners in which the module follows perf's."""

import os
import platform
import re
import struct
import threading
import time

import perf
import pytest

import support
from support.intel_pt import one_thread, stepped
from support.python import made_up_header, packed, read, script, write

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="they step x86-64 code")
PARSER = "import argparse; p = argparse.ArgumentParser(); "
COUNT_BRANCHES = """
    names = []
    def process_event(d): names.append(d["ev_name"])
    def trace_end(): print(names.count("branches"), len(names))
"""


@pytest.fixture
def app(tmp_path):
    path = tmp_path / "app.data"
    path.write_bytes(made_up_header(perf.SAMPLE_TID) + packed(9, "II", 5, 6))
    return path


@pytest.mark.parametrize(
    ("source", "is_handed_on"),
    [
        (PARSER + "p.add_argument('-i', '--input', default='perf.data')", True),
        (PARSER + "p.add_argument('-i', help='the recording')", True),
        ("import getopt; getopt.getopt([], 'vi:', ['input='])", True),
        ("def path(argv): return argv[argv.index('-i') + 1]", True),
        ("import sys; ignores_case = '-i' in sys.argv", False),
        ("import options", True),
        (PARSER + "p.add_argument('--top')", False),
        (PARSER + "p.add_argument('-i', '--interval')", False),
        (PARSER + "p.add_argument('-i', type=float)", False),
        (PARSER + "p.add_argument('-i', action='store_true')", False),
        (PARSER + "s = p.add_subparsers().add_parser('top'); s.add_argument('-i')", False),
        (PARSER + "p.add_argument('-i')\ndef trace_end(): pass", False),
        ("command = ['grep', '-i', 'x']", False),
    ],
)
def test_the_input_is_handed_to_a_script_that_takes_it(app, tmp_path, source, is_handed_on):
    write(tmp_path / "options.py", PARSER + "p.add_argument('-i', dest='input_name')")
    path = write(tmp_path / "s.py", source + "\nimport sys; print(*sys.argv[1:])")
    words = script("-i", app.name, path, "own", cwd=tmp_path).stdout.split()
    assert words == ["-i", app.name] * is_handed_on + ["own"]


def test_the_input_that_was_handed_on_opens_from_any_folder(app, tmp_path):
    source = f"""
        {PARSER}p.add_argument("-i", "--input")
        import os, perf
        os.chdir("/")
        data = perf.data(p.parse_args().input)
        perf.session(data, lambda s: print(s.sample_tid)).process_events()
    """
    assert script("-i", app.name, write(tmp_path / "s.py", source), cwd=tmp_path).stdout == "6\n"


@pytest.mark.parametrize(
    "words",
    [
        ["-s", "s.py", "-i", "app.data", "one", "--two"],
        ["-i", "app.data", "--script=python:s.py", "--", "one", "--two"],
    ],
)
def test_a_script_is_named_with_s_and_has_the_context(app, tmp_path, words):
    source = """
        import sys
        from perf_trace_context import perf_set_itrace_options
        def trace_begin(): print(sys.argv, perf_set_itrace_options(perf_script_context, "b"))
        def process_event(d): print(d["sample"]["tid"])
    """
    write(tmp_path / "s.py", source)
    ours = script(*words, cwd=tmp_path).stdout
    assert ours == "['s.py', 'one', '--two'] 0\n6\n"


def test_a_script_may_take_the_names_of_values_itself(tmp_path):
    source = """
        def define_symbolic_value(event, field, value, name): print(event, field, value, name)
        def trace_unhandled(name, context, fields): pass
    """
    path, source = tmp_path / "x.data", write(tmp_path / "s.py", source)
    support.perf("record", "-N", "-o", path, "-e", "irq:softirq_entry", support.build("scripted"))
    ours = script("-i", path, source).stdout
    assert (
        "vec 3 NET_RX" in ours and ours == support.perf("script", "-i", path, "-s", source).stdout
    )


@on_x86
def test_handlers_get_the_trace_of_a_pipe(tmp_path):
    path, _ = one_thread(tmp_path / "pt.data", stepped().index("main"))
    source = write(tmp_path / "s.py", COUNT_BRANCHES)
    whole = script("-i", path, source)
    assert int(whole.stdout.split()[0]) > 100 and "'p' (power events)" in whole.stderr
    piped = support.perf("inject", "-i", path, "-o", "-").output
    for stream in (path.read_bytes(), piped):
        assert script("-i", "-", source, input=stream).stdout == whole.stdout


@on_x86
def test_a_trace_that_nobody_asked_for_fails_no_script(tmp_path):
    path, _ = one_thread(tmp_path / "pt.data", stepped().index("main"))
    intel_pt, coresight = (struct.pack("IHHQ", 70, 0, 152, kind) for kind in (1, 3))
    path.write_bytes(path.read_bytes().replace(intel_pt, coresight))
    done = script("-i", path, write(tmp_path / "s.py", COUNT_BRANCHES))
    assert done.stdout == "0 0\n" and "CoreSight" in done.stderr


def test_a_session_says_that_it_leaves_a_trace_alone(corpus, capfd):
    path, errors = corpus / "quipper-intel-pt-4.14.data", []
    assert len(read(path)) == 15 and "has an instruction trace" in capfd.readouterr().err
    assert len(read(path, auxtrace_error=errors.append)) > 15
    assert {error.reason for error in errors} == {"missing_binary"}


@on_x86
def test_perfs_script_for_intel_pt_prints_the_same_branches(tmp_path):
    path, _ = one_thread(tmp_path / "pt.data", stepped().index("main"))
    source = "/usr/lib/perf-core/scripts/python/intel-pt-events.py"
    ours = script("-i", path, "-s", source).stdout.splitlines()
    theirs = support.perf("script", "-i", path, "-s", source).stdout.splitlines()
    theirs = [re.sub(r"branches:\w+", "branches", line) for line in theirs]
    theirs = [line for line in theirs if not {"psb", "cbr"} & set(line.split())]
    assert len(ours) > 500
    assert [line.split() for line in ours] == [line.split() for line in theirs]


def test_every_itrace_letter_and_empty_paths_are_accepted(app, capfd):
    letters = "i10us y b c r x w p o I e+o-l d+a f m M t a g8 G8 l8 L8 s9 qq A Z T"
    assert len(read(app, itrace=letters, vmlinux="", kallsyms="", symfs="")) == 1
    assert "'w' (ptwrite events)" in capfd.readouterr().err


def test_classes_can_be_extended(app):
    def extended(base, *arguments):
        class Own(base):
            def __init__(self, label):
                super().__init__(*arguments)
                self.label = label

        return Own("mine")

    class Session(perf.session):
        def run(self):
            self.process_events()
            return self.totals.samples

    cpus, threads = extended(perf.cpu_map, "0"), extended(perf.thread_map, -1, os.getpid())
    events = extended(perf.evlist, cpus, threads)
    events.add(perf.evsel(type=perf.TYPE_SOFTWARE))
    assert (list(events[0].cpus()), list(events[0].threads())) == ([0], [os.getpid()])
    assert (events.label, Session(extended(perf.data, app)).run()) == ("mine", 1)
    with pytest.raises(ValueError, match="not initialized"):
        perf.evlist(perf.cpu_map.__new__(perf.cpu_map), threads)


def test_the_times_that_no_pmu_counts():
    tid = threading.get_native_id()
    events = perf.parse_events(
        "duration_time,user_time,system_time", None, perf.thread_map(tid=tid)
    )

    def totals():
        return [sum(event.read(cpu, tid).val for cpu in event.cpus()) for event in events]

    start = time.monotonic_ns()
    events.open()
    events.enable()
    inner, used = time.monotonic_ns(), time.thread_time_ns()
    while time.thread_time_ns() < used + 60_000_000:
        pass
    least = time.monotonic_ns() - inner
    events.disable()
    most = time.monotonic_ns() - start
    duration, user, system = totals()
    assert least <= duration <= most
    assert 30_000_000 <= user + system <= most + 30_000_000
    assert totals() == [0, 0, 0]
    events.close()


def test_errors_have_the_numbers_of_their_architecture():
    mips, sparc = 8, 43
    assert [perf.arch_strerrno(errno, mips) for errno in (2, 35, 1133)] == [
        "ENOENT",
        "ENOMSG",
        "EDQUOT",
    ]
    assert [perf.arch_strerrno(errno, sparc) for errno in (-36, 90)] == ["EINPROGRESS", "ENOSYS"]
