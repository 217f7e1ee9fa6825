"""Recordings through `perf.session`, and the flags of `ptrace-live script` reaching scripts."""

import contextlib
import gc
import os
import re
import signal
import struct
import sys
import threading
import traceback
import weakref
from pathlib import Path

import perf
import pytest

import support
from support import LSEEK, PerfRecord, Workload, build, json_lines, ptrace_live, samples, wait_until
from support.profiles import hot
from support.python import made_up_header, packed, read, record, resources, script, write

TIMES = """
    import perf
    perf.session(perf.data("perf.data"), sample=lambda s: print(s.sample_time)).process_events()
"""


def as_json(*args):
    lines = json_lines(ptrace_live("script", *args).output)
    return [line for line in lines if line["type"] in ("sample", "span")]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """A recording of two processes with three names, on two CPUs where there are two."""
    path = tmp_path_factory.mktemp("calls") / "calls.data"
    cpus = sorted(os.sched_getaffinity(0))
    events = ["-e", LSEEK, "-e", "syscalls:sys_exit_lseek", "--switch-events"]
    with Workload() as target, PerfRecord(path, *events, "-p", target.pid) as recorder:
        target.do(f"pin {cpus[0]} seek 1000 20")
        (thread,) = target.do(f"thread pin {cpus[-1]} name worker seek 1001 20")
        (child,) = target.do("fork name kid seek 1002 20")
        recorder.stop()
    return path, {"pid": target.pid, "thread": thread, "child": child, "cpu": cpus[-1]}


@pytest.fixture(scope="module")
def profile(tmp_path_factory):
    path = tmp_path_factory.mktemp("profile") / "profile.data"
    program = build("scripted")
    return record(path, "-g", "-e", "cpu-clock", "-e", "page-faults/period=1/", "-d", program)


def test_samples_are_what_the_json_output_has(calls):
    path, _ = calls
    keys = ("event", "time", "cpu", "pid", "tid", "comm", "period", "fields", "decoded")
    ours = [
        (
            s.evsel.name,
            s.sample_time,
            s.sample_cpu,
            s.sample_pid,
            s.sample_tid,
            s.comm,
            s.sample_period,
            s.fields,
            s.decoded,
        )
        for s in read(path)
    ]
    assert len(ours) == 120
    assert ours == [tuple(line[key] for key in keys) for line in as_json("-i", path)]


@pytest.mark.parametrize(
    "keywords",
    [
        {"pid": "{child}"},
        {"tid": "{thread}"},
        {"cpu": "{cpu}", "pid": "{pid}", "events": LSEEK},
        {"comms": "kid,worker"},
        {"time": "{start},{stop}"},
        {"time": "50%/2"},
        {"where": "fd == 1001 && offset < 5"},
        {"spans": True},
        {"dlfilter": "{filter}", "dlarg": "{thread}"},
    ],
    ids="-".join,
)
def test_flags_and_keywords_select_what_the_json_output_has(calls, tmp_path, keywords):
    path, facts = calls
    every = [sample.sample_time for sample in read(path)]
    start, stop = (f"{time // 10**9}.{time % 10**9:09}" for time in (every[30], every[70]))
    facts = {
        **facts,
        "start": start,
        "stop": stop,
        "filter": build("one_thread", "-shared", "-fPIC"),
    }
    keywords = {name: value is True or value.format(**facts) for name, value in keywords.items()}
    flags = [
        f"--{name}" + ("" if value is True else f"={value}") for name, value in keywords.items()
    ]
    flags = [flag.replace("--events=", "-e") for flag in flags]

    wanted = [line["time"] for line in as_json("-i", path, *flags)]
    assert 0 < len(wanted) < len(every)
    output = script("-i", path, *flags, write(tmp_path / "times.py", TIMES), cwd=tmp_path).stdout
    assert list(map(int, output.split())) == wanted
    assert [sample.sample_time for sample in read(path, **keywords)] == wanted


def test_keywords_take_numbers_and_lists_and_refuse_nonsense(calls):
    path, facts = calls
    assert len(read(path, pid=[facts["child"]], tid={facts["thread"]}, cpu=perf.cpu_map())) == 80
    assert len(read(path, comms=b"kid", pid=None, follow=False)) == 40
    assert read(path, spans=True, min_duration=100) == []
    for keywords, error, text in [
        ({"pids": 1}, TypeError, "unexpected keyword argument 'pids'"),
        ({"input": "x"}, TypeError, "unexpected keyword"),
        ({"pid": []}, ValueError, "pid is empty"),
        ({"pid": 1.5}, TypeError, "pid takes"),
        ({"pid": "x"}, ValueError, "invalid value 'x' for '--pid"),
        ({"where": "nothing == 1"}, ValueError, "nothing"),
        ({"stat": 1}, TypeError, "stat must be callable"),
    ]:
        with pytest.raises(error, match=text):
            read(path, **keywords)


def test_a_scripts_keywords_narrow_the_command_line(calls, tmp_path):
    path, facts = calls
    source = """
        import os, perf, sys
        os.chdir("/")
        perf.session(perf.data(), lambda s: print(s.fd), **eval(sys.argv[1])).process_events()
    """
    args = ["-i", path.name, "-p", facts["pid"], "-e", LSEEK, write(tmp_path / "s.py", source)]
    assert script(*args, "dict(where='offset == 3')", cwd=path.parent).stdout == "1000\n1001\n"
    refused = script(*args, "dict(tid=1)", cwd=path.parent, status=1)
    assert "selects by tid, and so does the command line" in refused.stderr


def test_a_script_gets_its_arguments_and_gives_its_status(tmp_path):
    source = """
        import os, sys
        print(__name__, sys.argv[1:], os.environ["PERF_SYMBOL_SYMFS"])
        sys.exit(7)
    """
    write(tmp_path / "perf.py", "raise SystemExit('the wrong module')")
    (tmp_path / "in").mkdir()
    path = write(tmp_path / "in/s.py", source)
    done = script("--symfs", "in", path, "-i", "x", "--help", cwd=tmp_path, status=7)
    assert done.stdout == f"__main__ ['-i', 'x', '--help'] {tmp_path}/in\n"
    assert "cannot read the script" in script(tmp_path / "none.py", status=1).stderr


def test_threads_are_found_as_of_each_record(calls):
    path, facts = calls
    names, switches = set(), []

    def on_sample(sample):
        names.add(session.find_thread(sample.sample_pid, sample.sample_tid).comm())

    session = perf.session(perf.data(path), on_sample, context_switch=switches.append)
    assert session.find_thread(facts["child"]) is None
    session.process_events()
    assert names == {"driven", "worker", "kid"}
    thread = session.find_thread(facts["thread"])
    assert (thread.pid, thread.tid, thread.ppid) == (facts["pid"], facts["thread"], facts["pid"])
    assert session.find_thread(-1, facts["child"]).comm() == "kid"
    assert session.find_thread(facts["pid"], facts["child"]) is None
    shown = support.perf("script", "-i", path, "--show-switch-events", "-F", "tid").stdout
    assert len(switches) == shown.count("PERF_RECORD_SWITCH") > 0
    assert (session.totals.samples, session.totals.lost, session.is_64_bit) == (120, 0, True)
    assert session.e_machine == struct.unpack_from("H", Path(sys.executable).read_bytes(), 18)[0]


def test_symbols_and_call_chains_are_resolved_after_the_session_is_gone(profile):
    kept, lines = read(profile), as_json("-i", profile, "-g")
    assert len(kept) == len(lines)
    for sample, line in zip(kept, lines):
        assert (sample.symbol, sample.dso_long_name) == (line.get("symbol"), line.get("dso"))
        assert [(node.ip, node.symbol, node.dso) for node in sample.callchain] == [
            (int(frame["ip"], 16), frame.get("symbol", "[unknown]"), frame.get("dso", "[unknown]"))
            for frame in line["callchain"]
        ]

    busy = max((s for s in kept if s.symbol == "busy"), key=lambda s: s.srccode()[1] == 15)
    assert busy.dso == busy.callchain[0].dso == str(build("scripted"))
    assert busy.map_start <= busy.sym_start <= busy.sample_ip < busy.sym_end <= busy.map_end
    assert busy.sym_offset == busy.sample_ip - busy.sym_start == busy.callchain[0].sym_offset
    assert busy.dso_bid in support.run("readelf", "-n", busy.dso_long_name).stdout
    code = Path(busy.dso_long_name).read_bytes()[busy.sample_ip - busy.map_start + busy.map_pgoff :]
    assert 0 < len(busy.insn()) < 15 and code.startswith(busy.insn())
    assert (busy.srccode(1), busy.brstack, busy.raw_buf) == (None, None, b"")
    assert (busy.flags, busy.branch_type, busy.in_tx, busy.sample_insn_count) == (0, 0, 0, 0)
    assert any(sample.addr_dso == busy.dso for sample in kept)


def test_source_lines(profile, monkeypatch):
    monkeypatch.chdir(support.ROOT / "tests/workloads")
    busy = [sample for sample in read(profile) if sample.symbol == "busy"]
    file, line, text = max(
        {sample.srccode() for sample in busy}, key=lambda found: "for" in found[2]
    )
    assert Path(file).name == "scripted.c" and text.endswith("// the busy line")
    assert Path("scripted.c").read_text().splitlines()[line - 1] == text
    assert busy[0].srccode(busy[0].sym_start)[1] in (line - 1, line)


def test_symbol_options_come_from_keywords_then_the_environment(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("PERF_SYMBOL_SYMFS", str(tmp_path))
    assert "busy" not in {sample.symbol for sample in read(profile)}
    assert "busy" in {sample.symbol for sample in read(profile, symfs="/")}


def test_branch_stacks_and_weights_are_perfs(corpus):
    path = corpus / "quipper-branch-4.14.data"
    shown = support.perf("script", "-f", "-i", path, "-F", "brstack").stdout
    ours = [
        (
            f"{b.from_ip:#x}",
            f"{b.to_ip:#x}",
            "M" if b.mispred else "P" if b.predicted else "-",
            str(b.cycles),
        )
        for sample in read(path)
        for b in sample.brstack
    ]
    assert ours and ours == re.findall(r"(\w+)/(\w+)/(.)/./.\/(\d+)", shown)

    path = corpus / "quipper-weight-struct.data"
    shown = support.perf("script", "-f", "-i", path, "-F", "weight").stdout
    assert [sample.sample_weight for sample in read(path)] == list(map(int, shown.split()))


def test_every_attribute_can_be_read_across_the_corpus(corpus):
    names = [name for name in dir(perf.sample_event) if not name.startswith("_")]
    seen = 0
    for path in sorted(corpus.glob("*.data")):
        kept = []
        # One of the files is damaged.
        with contextlib.suppress(OSError):
            perf.session(perf.data(path), sample=kept.append).process_events()
        for sample in kept[:20]:
            values = {name: getattr(sample, name) for name in names}
            assert values["evsel"].name in repr(sample)
            seen += 1
    assert seen > 500


def test_guest_samples_name_their_machine(tmp_path):
    bits = perf.SAMPLE_TID | perf.SAMPLE_TIME | perf.SAMPLE_ID
    id_index = packed(69, "Q4Q4Q2Q2Q", 2, 7, 0, 0, 0, 8, 1, 0, 0, 0, 2**64 - 1, 4242, 3)
    modes = [(7, 2), (7, 4), (8, 5)]
    taken = [
        packed(9, "IIQQ", 50, 51, 100 + n, id, misc=mode) for n, (id, mode) in enumerate(modes)
    ]
    path = tmp_path / "guest.data"
    path.write_bytes(made_up_header(bits, 7, 8) + id_index + b"".join(taken))
    assert [(s.machine_pid, s.vcpu) for s in read(path)] == [(0, -1), (50, -1), (4242, 3)]


def test_an_exception_stops_the_run_and_keeps_its_traceback(calls):
    path, _ = calls
    seen = []

    def on_sample(sample):
        seen.append(sample.sample_time)
        if len(seen) == 3:
            raise KeyError("mine")
        if len(seen) == 5:
            perf.session(perf.data(path)).process_events()
        if len(seen) == 7:
            session.close()

    session = perf.session(perf.data(path), sample=on_sample)
    with pytest.raises(KeyError, match="mine") as raised:
        session.process_events()
    assert traceback.extract_tb(raised.tb)[-1].name == "on_sample"
    with pytest.raises(RuntimeError, match=r"Another perf\.session is currently active"):
        session.process_events()
    session.process_events()
    assert seen == [sample.sample_time for sample in read(path)[:7]]
    with pytest.raises(ValueError, match="closed"):
        session.process_events()


def test_closing_or_dropping_a_session_frees_everything(calls):
    class Analysis:
        def __init__(self):
            self.session = perf.session(perf.data(calls[0]), sample=self.on_sample)

        def on_sample(self, sample):
            self.last, self.symbol = sample, sample.symbol

    gc.collect()
    before = resources()
    closed, dropped = Analysis(), weakref.ref(Analysis())
    closed.session.process_events()
    closed.session.close()
    gc.collect()
    assert (dropped(), resources()) == (None, before)
    assert (closed.last.comm, closed.session.totals.samples) == ("kid", 120)


def test_bad_recordings(calls, tmp_path):
    with pytest.raises(FileNotFoundError, match="Failed to open perf data: /nothing"):
        perf.data("/nothing")
    with pytest.raises(OSError, match="failed to create session"):
        perf.session(perf.data(__file__))
    with open(calls[0]) as file:
        with pytest.raises(ValueError, match="only supported for pipes"):
            perf.data(fd=file.fileno())
        with pytest.raises(ValueError, match="path must be '-'"):
            perf.data("x", file.fileno())

    cut, seen = tmp_path / "cut.data", []
    taken = b"".join(packed(9, "Q", time) for time in range(1, 11))
    cut.write_bytes(made_up_header(perf.SAMPLE_TIME) + taken[:-4])
    with pytest.raises(OSError, match="Process events failed"):
        perf.session(perf.data(cut), sample=seen.append).process_events()
    assert len(seen) == 9


def test_a_waiting_session_lets_threads_run():
    ours, theirs = os.pipe()
    seen = []

    def feed():
        with open(theirs, "wb", buffering=0) as pipe:
            pipe.write(made_up_header(perf.SAMPLE_TID) + packed(9, "II", 5, 6) + packed(68, "") * 2)
            wait_until(lambda: seen, "a sample")
            seen.append(session.find_thread(0).comm())

    feeder = threading.Timer(0.05, feed)
    feeder.start()
    data = perf.data(fd=ours)
    os.close(ours)
    session = perf.session(data, sample=lambda sample: seen.append(sample.sample_tid))
    session.process_events()
    feeder.join()
    assert (str(data), seen) == ("-", [6, "swapper"])


@pytest.mark.parametrize(
    "sent",
    [b"", made_up_header(perf.SAMPLE_TID) + packed(9, "II", 5, 6)],
    ids=["opening", "reading"],
)
def test_ctrl_c_interrupts_a_session_on_a_quiet_pipe(spawn, sent):
    program = """if True:
        import perf, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            print("ready", flush=True)
            perf.session(perf.data("-"), sample=id).process_events()
        except KeyboardInterrupt:
            print("interrupted")
    """
    child = spawn(sys.executable, "-c", program)
    child.send(sent)
    child.expect(lambda: child.stdout, "its start")
    wait_until(lambda: ") S " in Path(f"/proc/{child.pid}/stat").read_text(), "it to block")
    child.signal(signal.SIGINT)
    child.wait()
    assert child.stdout == "ready\ninterrupted\n"


def test_ten_million_samples_leave_memory_flat(spawn):
    program = """if True:
        import itertools, perf, resource
        numbers = itertools.count(1)
        def on_sample(sample):
            if next(numbers) % 1_000_000 == 0:
                print(sample.sample_tid, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        perf.session(perf.data("-"), sample=on_sample).process_events()
    """
    child = spawn(sys.executable, "-c", program)
    child.send(made_up_header(perf.SAMPLE_TID))
    round_ = b"".join(packed(9, "II", 5, tid) for tid in range(1, 101)) * 100 + packed(68, "")
    for _ in range(1000):
        child.send(round_)
    child.close_stdin()
    child.wait()
    kilobytes = list(map(int, child.stdout.split()[1::2]))
    assert len(kilobytes) == 10
    assert kilobytes[-1] - kilobytes[0] < 4096


@pytest.mark.parametrize("then", ["pass", "sys.exit()"])
def test_a_script_may_fork_while_a_large_file_is_read(tmp_path, then):
    program = f"""if True:
        import os, perf, sys
        seen = []
        def on_sample(sample):
            seen.append(sample.sample_tid)
            if len(seen) == 100_000:
                if os.fork() == 0:
                    {then}
                else:
                    assert os.wait()[1] == 0
        perf.session(perf.data(sys.argv[1]), sample=on_sample).process_events()
        print(seen == list(range(1, 400_001)))
    """
    path = tmp_path / "large.data"
    records = (packed(9, "II", 5, tid) for tid in range(1, 400_001))
    path.write_bytes(made_up_header(perf.SAMPLE_TID) + b"".join(records))
    output = support.run(sys.executable, "-c", program, path).stdout
    assert output == "True\n" * (2 if then == "pass" else 1)


def test_the_manuals_example_runs_and_its_names_exist(reference, calls, tmp_path):
    manual = (reference / "perf-script-python.txt").read_text()
    example = manual.partition("content:\n")[2].partition("Make the script")[0]
    path = write(tmp_path / "print_events.py", example.replace("\nprint(", "\n    print("))
    first = as_json("-i", calls[0])[0]
    lines = script("-i", calls[0], path).stdout.splitlines()
    assert len(lines) == 120
    assert lines[0] == f"Event: evsel({LSEEK}) on CPU {first['cpu']} at {first['time']}"

    sections = re.split(r"^(.*)\n~+\n", manual.partition("COUNTER AND METRIC")[0], flags=re.M)
    owners = {"Module Functions": perf, "Sample Object": perf.sample_event}
    for title, text in zip(sections[1::2], sections[2::2]):
        owner = owners.get(title) or getattr(perf, title.removeprefix("perf."))
        names = re.findall(r"^- `(\w+)", text, flags=re.M)
        assert names and [name for name in names if not hasattr(owner, name)] == []


def test_the_standalone_check_perf_trace(reference, tmp_path):
    events = "irq:softirq_entry,kmem:kmalloc,syscalls:sys_enter_futex"
    path = record(tmp_path / "check.data", "-e", events, build("scripted"))
    lines = as_json("-i", path)
    output = script("-i", path, reference / "check-perf-trace.py", cwd=tmp_path).stdout
    assert output.count("in trace_begin") == 1
    assert len(re.findall(r"^irq__softirq_entry .* scripted .*vec=NET_RX", output, re.M)) >= 9
    sizes = re.findall(r"^kmem__kmalloc .* bytes_req=(\d+)", output, re.M)
    assert list(map(int, sizes)) == [
        s["fields"]["bytes_req"] for s in samples(lines, "kmem:kmalloc")
    ]
    assert re.search(r"syscalls:sys_enter_futex +7\n", output)


def test_asking_whether_a_chain_is_cut_does_not_count_it_again(tmp_path):
    path, source = tmp_path / "deep.data", tmp_path / "chains.py"
    flags = ["-e", "cpu-clock:u", "--call-graph", "dwarf,512"]
    ptrace_live("record", "-o", path, *flags, "--", hot(), "deep", 20)
    program = """
        import perf
        def show(sample):
            print(len(sample.callchain), sample.callchain_cut)
        perf.session(perf.data("perf.data"), sample=show).process_events()
    """
    result = script("-i", path, write(source, program))
    told = re.findall(r"(\d+) of (\d+) call chains were cut", result.stderr)
    assert sum(int(cut) for cut, _ in told) == result.stdout.count("True") > 0
    assert {int(chains) for _, chains in told} == {len(result.stdout.splitlines())}
