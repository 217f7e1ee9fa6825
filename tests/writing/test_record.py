"""`record`: ordinary perf.data, even when it is cut off."""

import os
import re
import shutil
import signal
import stat

import pytest

from support import (
    BINARY,
    LSEEK,
    ROOT,
    build,
    json_lines,
    lost,
    numbers,
    perf,
    ptrace_live,
    run,
    samples,
    scaled,
    wait_until,
    word,
)
from support.recordings import perf_lines, script, tasks_in

OPENAT = "syscalls:sys_enter_openat"
FIXTURES = ROOT / "tests/fixtures/written"


def without(lines, *keys):
    return [{key: value for key, value in line.items() if key not in keys} for line in lines]


@pytest.mark.parametrize("options", [[], ["-z"]], ids=["plain", "zstd"])
def test_perf_reads_ours_as_it_reads_its_own(
    workload, trace, perf_record, engine, options, tmp_path
):
    target, ours = workload(), tmp_path / "ours.data"
    same = ["-g", "-e", f"{LSEEK},syscalls:sys_exit_lseek", "-p", target.pid]
    theirs = perf_record(tmp_path / "theirs.data", *same)
    recorder = trace("record", "-o", ours, "--engine", engine, *options, *same)
    target.do("seek 1000 3 thread name helper seek 1001 3")
    recorder.interrupt()

    fields = ["-F", "trace:comm,pid,tid,cpu,period,event,trace,ip,sym,symoff,dso"]
    lines = perf_lines(ours, *fields)
    assert lines == perf_lines(theirs.stop(), *fields)
    assert sum("helper" in line and "fd: 0x000003e9" in line for line in lines) == 3
    assert any(re.search(r" main\+0x\w+ \(.*driven", line) or "libc" in line for line in lines)
    report = perf("report", "--stdio", "--header", "-i", ours)
    assert not report.stderr
    assert f"# hostname : {os.uname().nodename}" in report.stdout
    assert f"of event '{LSEEK}'" in report.stdout
    assert "bpf-output" not in report.stdout


@pytest.mark.live
def test_live_json_equals_record_then_script(workload, trace, engine, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    shown = ["-g", "--task-events"]
    same = ["--engine", engine, "-e", f"{LSEEK},{OPENAT}", "-p", target.pid, "--follow", *shown]
    live, recorder = trace(*same), trace("record", "-o", path, *same)
    target.do("seek 1000 2 open /no/such fork name child thread seek 1001 2 exec self mark 1002 7")
    recorder.interrupt()

    # Each tracer reads the clock for itself.
    lines = without(script(path, *shown), "time")
    assert lines == without(live.stop(), "time")
    assert numbers(lines, 1002) == [7]
    if engine == "bpf":
        assert samples(lines, OPENAT)[0]["decoded"]["filename"] == "/no/such"


def test_a_profile_has_symbols_and_build_ids_for_perf(tmp_path):
    path, program = tmp_path / "perf.data", build("driven")
    ptrace_live("record", "-o", path, "-e", "cpu-clock", "--", program, "spin", 50, "fault", 20000)
    lines = perf_lines(path, "-F", "ip,sym,dso")
    assert any(re.fullmatch(r"\w+ \w+ \(\[kernel.kallsyms\]\)", line) for line in lines)
    assert any(re.fullmatch(rf"\w+ \w+ \({program}\)", line) for line in lines)
    listed = perf("buildid-list", "-i", path).stdout
    assert f"{perf('buildid-list', '-k').stdout.strip()} [kernel.kallsyms]" in listed
    assert f"{perf('buildid-list', '-i', program).stdout.strip()} {program}" in listed


def test_perf_unwinds_a_dwarf_recording(workload, trace, engine, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    options = ["--engine", engine, "--call-graph", "dwarf", "-p", target.pid, "--follow"]
    recorder = trace("record", "-o", path, "-e", LSEEK, *options)
    # The maps of the first were there before us, and those of the second were not.
    target.do("mark 1000 0 fork exec self mark 1000 1")
    recorder.interrupt()
    frames = [line.split()[-1] for line in perf_lines(path, "-F", "ip,sym", "--no-inline")]
    assert frames.count("syscall") == 2
    assert frames.count("run") >= 2


def test_two_binaries_of_one_path_keep_their_own_build_ids(workload, trace, tmp_path):
    target, path, program = workload(), tmp_path / "perf.data", tmp_path / "program"
    recorder = trace("record", "-o", path, "-e", LSEEK, "-p", target.pid, "--follow")
    for tag, build_id in ((1000, "aa" * 20), (1001, "bb" * 20)):
        program.unlink(missing_ok=True)
        shutil.copy(build("driven", f"-Wl,--build-id=0x{build_id}"), program)
        target.do(f"fork exec {word(program)} mark {tag} 0")
        wait_until(lambda tag=tag: numbers(script(path, status=1), tag), "the flush")
    recorder.interrupt()
    assert f"{'aa' * 20} {program}" in perf("buildid-list", "-i", path).stdout
    assert any("bb" * 20 in line for line in perf_lines(path, "--show-mmap-events"))


@pytest.mark.parametrize("options", [[], ["-z"]], ids=["plain", "zstd"])
def test_pipe_mode(engine, options):
    command = ["sh", "-c", 'echo chatter; exec "$0" seek 1000 3', build("driven")]
    recorded = ptrace_live(
        "record", "-o", "-", "--engine", engine, *options, "-e", LSEEK, "--", *command
    )
    assert "chatter" in recorded.stderr
    assert numbers(script("-", input=recorded.output), 1000) == [0, 1, 2]
    lines = perf_lines("-", "-F", "trace:comm,event,trace", input=recorded.output)
    assert f"driven {LSEEK}: fd: 0x000003e8, offset: 0x00000002, whence: 0x00000000" in lines
    assert not perf("report", "--stdio", "-i", "-", input=recorded.output).stderr


@pytest.mark.parametrize("buffers", [[], ["--buffers"]], ids=["stripped", "kept"])
def test_written_data_is_recorded_only_on_request(engine, buffers, tmp_path):
    path, event = tmp_path / "perf.data", ["--engine", engine, "-e", "syscalls:sys_enter_write"]
    command = ["--", "printf", "%s%s", "sec", "ret"]
    live = samples(json_lines(ptrace_live(*event, *buffers, *command).output))
    ptrace_live("record", "-o", path, *event, *buffers, *command)
    [line] = script(path, *buffers)
    assert line["decoded"] == live[0]["decoded"]
    assert (b"secret" in path.read_bytes()) == ("buf" in line["decoded"])
    assert buffers or "buf" not in line["decoded"]
    assert "count: 0x00000006" in perf_lines(path)[0]


def test_a_pipe_declares_all_syscalls():
    command = [build("driven"), "mark", 1000, 7]
    recorded = ptrace_live("record", "-o", "-", "--engine=bpf", "-e", "syscalls:*", "--", *command)
    assert numbers(script("-", input=recorded.output), 1000) == [7]
    assert f"{LSEEK}:" in perf_lines("-", "-F", "event", input=recorded.output)


def test_a_pipes_reader_sees_samples_while_tracing_goes_on(workload, spawn):
    target = workload()
    pipeline = f'"$0" record -o - -e {LSEEK} -p {target.pid} | "$0" script -i -'
    reader = spawn("sh", "-c", pipeline, BINARY)
    reader.expect(lambda: "tracing" in reader.stderr, "`tracing`")
    target.do("mark 1000 7")
    reader.expect(lambda: '"offset":7' in reader.stdout, "the sample")
    target.finish()
    reader.wait()


def test_spans_are_recorded_as_they_are_shown(engine, tmp_path):
    path = tmp_path / "perf.data"
    selection = ["--engine", engine, "-e", LSEEK, "--spans", "--where", "fd == 1000 && ret < 0"]
    ptrace_live("record", "-o", path, *selection, "--", build("driven"), "seek", 1000, 2)
    spans = script(path)
    assert [(span["type"], span["decoded"]["errno"]) for span in spans] == [("span", "EBADF")] * 2
    assert len(perf_lines(path)) == 2


@pytest.mark.parametrize("by", ["--pid", "--comms"])
def test_no_record_of_any_other_process(workload, trace, engine, by, tmp_path):
    path, stranger = tmp_path / "perf.data", tmp_path / "stranger"
    shutil.copy(build("driven"), stranger)
    target, other, name = workload(), workload(program=stranger), f"only{os.getpid()}"
    target.do(f"name {name}")
    chosen = target.pid if by == "--pid" else name
    recorder = trace("record", "-o", path, "--engine", engine, "-g", "-e", LSEEK, by, chosen)
    other.do("fork exec self seek 2000 3")
    target.do(f"seek 1000 3 fork name other exec {word(stranger)}")
    recorder.interrupt()
    assert numbers(script(path), 1000) == [0, 1, 2]
    assert tasks_in(path) == {target.pid}
    assert b"stranger" not in path.read_bytes()


def test_involving_adds_a_senders_name_but_not_its_maps(workload, trace, tmp_path):
    path, stranger = tmp_path / "perf.data", tmp_path / "stranger"
    shutil.copy(build("driven"), stranger)
    target, sender = workload(), workload(program=stranger)
    event = ["-e", "signal:signal_generate", "--involving"]
    recorder = trace("record", "-o", path, *event, "-p", target.pid)
    sender.do(f"signal {target.pid} {signal.SIGURG:d}")
    recorder.interrupt()
    assert [(line["pid"], line["comm"]) for line in script(path)] == [(sender.pid, "stranger")]
    assert os.fsencode(stranger) not in path.read_bytes()


def test_the_file_is_private_and_the_last_one_is_kept(tmp_path):
    path, old = tmp_path / "perf.data", tmp_path / "perf.data.old"
    path.write_text("the last one")
    assert ptrace_live(
        "record", "-e", "no:such", "--", "true", cwd=tmp_path, status=None
    ).returncode
    assert not old.exists()
    ptrace_live("record", "-e", LSEEK, "--", build("driven"), "exit", 7, cwd=tmp_path, status=7)
    assert old.read_text() == "the last one"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "WARNING" not in perf("script", "-i", path).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_a_whole_file(workload, trace, number, tmp_path):
    target, path = workload(), tmp_path / "perf.data"
    recorder = trace("record", "-o", path, "-e", LSEEK, "-p", target.pid)
    target.do("mark 1000 7")
    recorder.interrupt(number)
    assert numbers(script(path), 1000) == [7]


@pytest.mark.parametrize("options", [[], ["-z"]], ids=["plain", "zstd"])
def test_after_kill_9_it_reads_and_filter_makes_it_whole(workload, trace, options, tmp_path):
    target, path, whole = workload(), tmp_path / "perf.data", tmp_path / "whole.data"
    recorder = trace("record", "-o", path, *options, "-e", LSEEK, "-p", target.pid)
    target.do("seek 1000 100")
    wait_until(lambda: len(script(path, status=1)) == 100, "the flush")
    recorder.interrupt(signal.SIGKILL, status=None)

    assert re.search("cut off|unfinished", ptrace_live("script", "-i", path, status=1).stderr)
    lines = script(path, "--symbols", status=1)
    assert numbers(lines, 1000) == list(range(100))
    assert all(line["comm"] == "driven" and "symbol" in line for line in lines)
    assert "wrote 100 samples" in ptrace_live("filter", "-i", path, "-o", whole, status=1).stderr
    assert script(whole, "--symbols") == lines
    assert perf_lines(whole) == perf_lines(path)
    assert len(perf_lines(whole)) == 100


@pytest.mark.parametrize("limit", ["disk", "ulimit"])
def test_a_full_disk_is_an_error_and_what_fitted_reads(limit, cleanup, tmp_path):
    path, prefix = tmp_path / "perf.data", []
    if limit == "disk":
        run("mount", "-t", "tmpfs", "-o", "size=256k", "small", tmp_path)
        cleanup.callback(run, "umount", tmp_path)
    else:
        prefix = ["prlimit", f"--fsize={256 << 10}"]
    command = ["--", build("driven"), "seek", 1000, 20000]
    failed = ptrace_live("record", "-o", path, "-e", LSEEK, *command, prefix=prefix, status=1)
    assert re.search("cannot write .*perf.data: (No space left|File too large)", failed.stderr)
    kept = numbers(script(path, status=1), 1000)
    assert kept == list(range(len(kept)))
    assert len(kept) > 1000


@pytest.mark.live
def test_samples_and_losses_add_up_in_the_file(workload, trace, engine, tmp_path):
    target, path, calls = workload(), tmp_path / "perf.data", scaled(100_000)
    options = ["--engine", engine, "-m", 1, "-e", LSEEK, "-p", target.pid]
    recorder = trace("record", "-o", path, *options)
    recorder.pause()
    target.do(f"seek 1000 {calls}")
    recorder.interrupt()
    lines = script(path)
    assert lost(lines) > 0
    assert len(samples(lines)) + lost(lines) == calls


@pytest.mark.parametrize(
    "name", ["file", "zstd", "pipe", "pipe-zstd", "flight", "spans", "unfinished", "filtered"]
)
def test_files_of_the_first_release_still_read(name):
    lines = script(FIXTURES / f"{name}.data", status=int(name == "unfinished"))
    assert {line["comm"] for line in lines} == {"driven"}
    seeks = [line["fields"] for line in lines if line["decoded"]["syscall"] == "lseek"]
    assert [(seek["fd"], seek["offset"]) for seek in seeks] == [(1000, 0), (1000, 1), (1000, 2)]
    assert lines[-1]["decoded"].get("filename") == (None if name == "filtered" else "/no/such")
    assert lines[-1]["type"] == ("span" if name == "spans" else "sample")
