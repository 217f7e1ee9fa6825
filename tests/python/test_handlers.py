"""Handler-style scripts, with `perf script -s` as the second opinion."""

import ast
import re
import signal
import struct
import sys
from pathlib import Path

import perf
import pytest

import support
from support import BINARY, LSEEK, build, json_lines, samples
from support.python import made_up_header, packed, read, record, script, write

PERFS_SCRIPTS = Path("/usr/lib/perf-core/scripts/python")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, made = tmp_path_factory.mktemp("handlers"), {}

    def get(*args):
        if args not in made:
            made[args] = record(folder / f"{len(made)}.data", *args, build("scripted"))
        return made[args]

    return get


def under_perf(path, *args):
    """Without python3-audit, perf's Util prints a banner."""
    output = support.perf("script", "-f", "-i", path, "-s", *args).stdout
    return re.sub(r"\AInstall the .*?\n\n", "", output, flags=re.S)


def with_syscall_names(output):
    return re.sub(
        r"(?m)^(  syscall: |  |)(\d+)(?= )", lambda m: m[1] + perf.syscall_name(int(m[2])), output
    )


@pytest.mark.parametrize(
    ("name", "known"),
    [
        ("syscall-counts", r"\nfutex +7\n"),
        ("syscall-counts-by-pid", r"\nscripted \[\d+\]\n(.*\n)*  futex +7\n"),
        ("failed-syscalls-by-pid", r"syscall: close *\n +err = EBADF +5\n"),
    ],
)
def test_syscall_scripts_give_what_they_give_under_perf(recorded, name, known):
    path, source = recorded("-e", "raw_syscalls:*"), PERFS_SCRIPTS / f"{name}.py"
    ours = script("-i", path, source).stdout
    assert ours.split() == with_syscall_names(under_perf(path, source)).split()
    assert re.search(known, ours)


def test_futex_contention(recorded):
    path, source = recorded("-e", "syscalls:sys_e*_futex"), PERFS_SCRIPTS / "futex-contention.py"
    ours = script("-i", path, source).stdout
    assert "contended 7 times" in ours
    assert ours == under_perf(path, source)


@pytest.mark.parametrize("args", [(), ("--include-tid", "--kernel")])
def test_stackcollapse(recorded, args):
    path, source = recorded("-g", "-e", "cpu-clock"), PERFS_SCRIPTS / "stackcollapse.py"
    lines = samples(json_lines(support.ptrace_live("script", "-g", "-i", path).output))
    # perf misnames some stubs of the dynamic linker, so the samples before and after are left out.
    busy = [divmod(line["time"], 10**9) for line in lines if line.get("symbol") == "busy"]
    selection = ["--time", "{}.{:09},{}.{:09}".format(*busy[0], *busy[-1])]
    ours = script("-i", path, *selection, source, *args).stdout
    assert re.search(r"^scripted.*;busy \d+$", ours, re.M)
    assert ours == under_perf(path, source, *selection, "--", *args)


def test_check_perf_trace_gets_the_fields_that_it_names(recorded):
    path = recorded("-e", "irq:softirq_entry,kmem:kmalloc,syscalls:sys_enter_futex")
    output = script("-i", path, PERFS_SCRIPTS / "check-perf-trace.py").stdout
    every = read(path)
    received = [s for s in every if s.decoded.get("vec") == "NET_RX"]
    assert output.count("vec=NET_RX\n") == len(received) >= 9
    sizes = [s.bytes_req for s in every if s.evsel.name == "kmem:kmalloc"]
    assert sizes and list(map(int, re.findall(r"bytes_req=(\d+)", output))) == sizes
    assert re.search(r"gfp_flags=\w*GFP_\w+ \| ", output)
    assert re.search(r"syscalls__sys_enter_futex +7\n", output)


def test_net_dropmonitor(recorded):
    path = recorded("-e", "skb:kfree_skb")
    output = script("-i", path, PERFS_SCRIPTS / "net_dropmonitor.py").stdout
    assert re.search(r"udp_queue_rcv\w* +\d+ +9\n", output)


def printed(output):
    return [ast.literal_eval(line) for line in output.splitlines()]


def test_parameters_are_matched_to_fields_by_name(tmp_path):
    source = """
        def syscalls__sys_enter_lseek(
            name, context, cpu, s, ns, pid, comm, nr, whence, fd, gone, offset, perf_sample_dict
        ):
            print((nr, fd, offset, gone, perf_sample_dict["ev_name"]))

        def syscalls__sys_exit_lseek(*arguments):
            print(arguments[8:])
    """
    events = "syscalls:sys_e*_lseek"
    path = record(tmp_path / "x.data", "-e", events, build("driven"), "mark", 1000, 42)
    done = script("-i", path, write(tmp_path / "s.py", source))
    number = perf.syscall_id("lseek")
    assert printed(done.stdout) == [(number, 1000, 42, None, LSEEK), (number, -9)]
    assert "gets None for gone" in done.stderr


@pytest.mark.parametrize("name", ["own", "quipper-branch-4.14.data", "quipper-weight-struct.data"])
def test_the_dictionary_of_process_event_is_perfs(recorded, corpus, tmp_path, name):
    source = """
        def process_event(d):
            d["attr"] = d["attr"][8:48]
            del d["sample"]["values"]  # perf fills it in even where nothing was read
            d["callchain"] = [(f["ip"], f.get("sym", {}).get("name")) for f in d["callchain"]]
            print(d)
    """
    own = recorded("-g", "-e", "cpu-clock:u", "--user-regs=sp")
    path, source = own if name == "own" else corpus / name, write(tmp_path / "s.py", source)
    ours, theirs = printed(script("-i", path, source).stdout), printed(under_perf(path, source))
    assert len(ours) == len(theirs) > 0
    for our, their in zip(ours, theirs):
        assert {key: our["sample"].get(key) for key in their["sample"]} == their["sample"]
        keys = ["ev_name", "attr", "comm", "raw_buf", "brstack", "iregs"]
        if their.get("symbol") == "busy":
            keys = their.keys() - {"sample", "uregs"}
        assert {key: our.get(key) for key in keys} == {key: their[key] for key in keys}
    if name == "own":
        shown = support.perf("script", "-i", path, "-G", "-F", "uregs").stdout
        assert " ".join(f"ABI:2 {our['uregs']}" for our in ours).split() == shown.split()


def test_process_event_in_its_first_form(recorded, tmp_path):
    path = recorded("-g", "-e", "cpu-clock")
    source = write(
        tmp_path / "s.py", "def process_event(attr, sample, raw): print((attr, sample, raw))"
    )
    calls, every = printed(script("-i", path, source).stdout), read(path)
    assert len(calls) == len(every)
    for (attr, packed_sample, raw), sample in zip(calls, every):
        assert (struct.unpack_from("IIQ", attr)[::2], raw) == ((perf.TYPE_SOFTWARE, 0), b"")
        ip, pid, _, time, _, _, _, period, *_ = struct.unpack("QIIQQQQQIIQQQ", packed_sample)
        assert (ip, pid, time, period) == (
            sample.sample_ip,
            sample.sample_pid,
            sample.sample_time,
            sample.sample_period,
        )


def test_switch_throttle_and_stat_handlers(recorded, corpus, tmp_path):
    source = """
        def context_switch(*arguments): print(arguments)
        def throttle(*arguments): print(("throttle", *arguments))
        def unthrottle(*arguments): print(("unthrottle", *arguments))
        def stat__cs(*arguments): print(arguments)
        def stat__interval(time): print((time,))
    """
    source = write(tmp_path / "s.py", source)
    counted = tmp_path / "stat.data"
    support.perf("stat", "record", "-o", counted, "-I", 20, "-e", "cs", build("scripted"))
    switches = recorded("-e", "dummy", "--switch-events")
    for path in (switches, corpus / "quipper-piped-target-throttled-3.4.data"):
        ours = printed(script("-i", path, source).stdout)
        assert ours and ours == printed(under_perf(path, source))
    # perf forgets which thread was counted.
    ours, theirs = (
        printed(script("-i", counted, source).stdout),
        printed(under_perf(counted, source)),
    )
    assert [call[:1] + call[2:] for call in ours] == [call[:1] + call[2:] for call in theirs]
    assert ours[0][1] > 0


def test_database_export_is_refused_before_the_script_runs(recorded, tmp_path):
    path, source = recorded("-e", "skb:kfree_skb"), PERFS_SCRIPTS / "export-to-sqlite.py"
    refused = script("-i", path, source, "out.db", cwd=tmp_path, status=1)
    assert "perf_db_export_mode" in refused.stderr and list(tmp_path.iterdir()) == []


def test_errors_say_whose_they_are(recorded, tmp_path):
    source = """
        def trace_unhandled(name, context, fields):
            open("/nothing")

        def trace_end():
            print("end")
    """
    path, source = recorded("-e", "skb:kfree_skb"), write(tmp_path / "s.py", source)
    failed = script("-i", path, source, status=1)
    assert re.match(r'Traceback.*\n  File ".*s.py", line 3, in trace_unhandled', failed.stderr)
    missing = script("-i", tmp_path / "none", source, status=1)
    assert missing.stderr.startswith("ptrace-live: Failed to open perf data: ")
    assert "Traceback" not in script("-i", path, "--where", "no == 1", source, status=2).stderr
    assert "give it with -i" in script(path, status=2).stderr

    cut = made_up_header(perf.SAMPLE_TIME) + packed(9, "Q", 1) * 2
    damaged = script("-i", "-", source, input=cut[:-4], status=1)
    assert (damaged.stdout, damaged.stderr[:13]) == ("end\n", "ptrace-live: ")


def test_ctrl_c_ends_with_the_summary(spawn, tmp_path):
    source = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def process_event(d): print("sample", flush=True)
        def trace_end(): print("end")
    """
    env = {"PTRACE_LIVE_PYTHON": sys.executable}
    child = spawn(BINARY, "script", "-i", "-", write(tmp_path / "s.py", source), env=env)
    child.send(made_up_header(perf.SAMPLE_TID) + packed(9, "II", 5, 6) + packed(68, "") * 2)
    child.expect(lambda: child.stdout, "a sample")
    child.signal(signal.SIGINT)
    child.wait()
    assert child.stdout == "sample\nend\n"
