"""The whole machine, CPUs that come and go, and pids that are used again."""

import time
from pathlib import Path

import pytest

from support import LSEEK, json_lines, lost, numbers, of_type, ptrace_live, samples, wait_until

pytestmark = pytest.mark.guest

WRITE = "syscalls:sys_enter_write"


def online_file(cpu):
    return Path(f"/sys/devices/system/cpu/cpu{cpu}/online")


@pytest.fixture
def set_online(cleanup):
    def switch(cpu, online):
        cleanup.callback(online_file(cpu).write_text, "1")
        online_file(cpu).write_text(str(int(online)))

    return switch


def test_the_whole_machine_is_everything_but_the_tracer(workload, trace, tmp_path, engine):
    early, output = workload(), tmp_path / "trace.json"
    with output.open("wb") as file:
        tracer = trace("--engine", engine, "-e", f"{LSEEK},{WRITE}", stdout=file)
    early.do("seek 1000 100")
    wait_until(lambda: b'"offset":99' in output.read_bytes(), "the first calls")
    workload().do("fork seek 1001 100")
    tracer.interrupt()

    lines = json_lines(output.read_bytes())
    assert numbers(lines, 1000) == numbers(lines, 1001) == list(range(100))
    assert tracer.pid not in {line["pid"] for line in lines}


def test_the_reader_of_our_pipe_feeds_no_endless_loop(workload, spawn, trace, engine):
    target, cat = workload(), spawn("cat")
    tracer = trace("--engine", engine, "-a", "-e", WRITE, stdout=cat.popen.stdin)
    target.do("write 10")
    cat.expect(lambda: cat.stdout.count(f'"pid":{target.pid},') == 11, "the writes")

    def is_quiet():
        before = len(cat.output)
        time.sleep(1)
        return len(cat.output) == before

    wait_until(is_quiet, "the stream to fall silent", timeout=10)
    assert tracer.running


def test_cpus_alone_select(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "-C", "1,3", "-m", "64K", "-e", LSEEK)
    tracer.pause()
    target.do("pin 0 seek 2000 20000 pin 1 seek 1001 50 pin 2 seek 2000 20000 pin 3 seek 1003 50")
    lines = tracer.stop()
    ours = [(line["cpu"], line["fields"]["fd"]) for line in lines if line.get("pid") == target.pid]
    assert (ours, lost(lines)) == ([(1, 1001)] * 50 + [(3, 1003)] * 50, 0)


def test_gaps_in_the_online_cpus(workload, trace, set_online, engine):
    # Linux 6.1 can take the first CPU offline; later kernels cannot, on x86.
    offline = [0, 2] if online_file(0).exists() else [1, 2]
    online = sorted(set(range(4)) - set(offline))
    target = workload()
    for cpu in offline:
        set_online(cpu, False)
    message = ptrace_live("--engine", engine, "-C", 2, "-e", LSEEK, status=1).stderr
    assert "CPU 2" in message
    assert "offline" in message

    tracer = trace("--engine", engine, "--pid", target.pid, "-e", LSEEK)
    for cpu in online:
        target.do(f"pin {cpu} mark 1000 {cpu}")
    lines = tracer.stop()
    assert [line["cpu"] for line in lines] == numbers(lines, 1000) == online


@pytest.mark.parametrize("at_first", ["online", "offline"])
@pytest.mark.parametrize("scope", ["process", "machine"])
@pytest.mark.versioned
def test_a_cpu_that_comes_online_is_traced_and_any_gap_is_reported(
    workload, trace, set_online, engine, scope, at_first
):
    target = workload()
    set_online(2, at_first == "online")
    selection = ["--pid", target.pid] if scope == "process" else ["-a"]
    tracer = trace("--engine", engine, *selection, "-e", LSEEK)
    # Paused, the tracer cannot close the gap before calls fall into it.
    tracer.pause()
    set_online(2, False)
    set_online(2, True)
    target.do("pin 2 seek 1000 100")
    tracer.resume()
    made = 100

    def call_arrives():
        nonlocal made
        made += 1
        target.do("mark 1001 0 sleep 100")
        return numbers(tracer.lines, 1001)

    tracer.expect(call_arrives, "a call on the CPU that came back")
    target.do("name back seek 1002 100")
    lines = tracer.stop()

    assert numbers(lines, 1002) == list(range(100))
    ours = [line for line in samples(lines) if line["pid"] == target.pid]
    assert (ours[-1]["cpu"], ours[-1]["comm"]) == (2, "back")
    missing = made + 100 - len(ours)
    gaps = [gap for gap in of_type(lines, "lost") if gap["reason"] != "side_band"]
    assert {(gap["reason"], gap["cpu"]) for gap in gaps} <= {("cpu_offline", 2)}
    if engine == "bpf" and scope == "process":
        assert lost(lines) == missing
    elif engine == "bpf":
        assert lost(lines) >= missing
    else:
        assert gaps or not missing


@pytest.mark.parametrize("flag", ["--pid", "--tid", "--follow"])
def test_a_reused_id_is_not_traced(workload, trace, engine, flag):
    keeper, stranger = workload(), workload()
    if flag == "--follow":
        tracer = trace("--engine", engine, "--pid", keeper.pid, "--follow", "-e", LSEEK)
        tracer.pause()
        (freed,) = keeper.do("fork mark 1000 0")
    else:
        first = workload()
        tracer = trace("--engine", engine, flag, f"{keeper.pid},{first.pid}", "-e", LSEEK)
        tracer.pause()
        first.do("mark 1000 0")
        first.finish()
        freed = first.pid

    def reuse():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(freed - 1))
        return stranger.do("fork mark 2000 0") == [freed]

    wait_until(reuse, "the id to be used again")
    keeper.do("mark 1000 1")
    lines = tracer.stop()
    assert (numbers(lines, 1000), len(lines)) == ([0, 1], 2)
