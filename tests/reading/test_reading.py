"""`script` on files that perf wrote, with `perf script` as the second opinion."""

import csv
import gzip
import os
import re
import signal
from itertools import accumulate
from pathlib import Path

import pytest

from support import (
    BINARY,
    LSEEK,
    build,
    json_lines,
    lost,
    numbers,
    of_type,
    perf,
    ptrace_live,
    run,
    samples,
)

RECORD = ["record", "--no-buildid-cache", "--no-bpf-event"]
PERF_LINE = re.compile(
    r" *(?P<pid>-?\d+)/(?P<tid>-?\d+) +(?:\[(?P<cpu>-?\d+)\] +)?(?:(?P<time>\d+\.\d{9}): +)?"
    r"(?P<period>\d+) +(?P<event>\S.*?): +(?P<ip>[0-9a-f]+) *"
)
KEYS = ["event", "time", "pid", "tid", "cpu", "ip", "period"]


def script(path, *args, **options):
    return json_lines(ptrace_live("script", "-i", path, *args, **options).output)


def rows(lines):
    return [{key: line[key] for key in KEYS if key in line} for line in samples(lines)]


def perf_rows(path, *args, program="perf"):
    """What `perf script` makes of each sample, with our keys."""
    command = [program, "script", "--force", "--ns", "-G", "--itrace=e", "-i", path, *args]
    # perf refuses to print a field that the samples lack.
    for optional in [",cpu,time", ",time", ""]:
        done = run(*command, "-F", f"pid,tid,period,event,ip{optional}", status=None)
        if "do not have" not in done.stderr:
            break
    assert done.returncode == 0, done
    parsed = []
    for line in done.stdout.splitlines():
        if "instruction trace error" in line:
            continue
        match = PERF_LINE.fullmatch(line)
        assert match, line
        row = {
            key: value
            for key, value in match.groupdict().items()
            if value not in (None, "-1", "-01")
        }
        for key in row.keys() - {"event", "ip"}:
            row[key] = int(row[key].replace(".", ""))
        # Some versions of perf mark an event that leaves out neither host nor guests.
        parsed.append({**row, "event": row["event"].removesuffix(":HG"), "ip": f"0x{row['ip']}"})
    return parsed


def as_perf_shows_groups(lines):
    """perf prints a sample that reads a group once for each counter, with its increase."""
    last = {}
    for line in samples(lines):
        for counter in line.get("read", []):
            key = (counter["event"], line["tid"], line.get("cpu"))
            increase = counter["value"] - last.get(key, 0)
            last[key] = counter["value"]
            if increase:
                yield {**line, "event": counter["event"], "period": increase}
        if "read" not in line:
            yield line


def index_of(corpus):
    with open(corpus / "INDEX.tsv") as index:
        return list(csv.DictReader(index, delimiter="\t"))


def test_every_corpus_file_gives_its_samples_in_order(corpus):
    for entry in index_of(corpus):
        path, stray = corpus / entry["file"], "follow the last record" in entry["what it exercises"]
        lines = script(path, status=int(stray))
        times = [line["time"] for line in samples(lines)]
        assert (len(times), times) == (int(entry["samples"]), sorted(times)), path
        assert script("-", input=path.read_bytes(), status=int(stray)) == lines, path
        if "tracepoints" in entry["what it exercises"] and "raw data" in entry["what it exercises"]:
            assert any(line.get("fields") for line in lines), path


def agrees_on_corpus(corpus, verdict, program):
    names = [entry["file"] for entry in index_of(corpus) if verdict in entry["perf 6.1 reads it"]]
    assert names
    for name in names:
        ours = rows(as_perf_shows_groups(script(corpus / name)))
        assert ours == perf_rows(corpus / name, program=program), name


def test_the_corpus_reads_as_in_perf(corpus):
    agrees_on_corpus(corpus, "yes", "perf")


def test_newer_corpus_files_read_as_in_a_newer_perf(corpus, newer_perf):
    agrees_on_corpus(corpus, "perf 6.3", newer_perf)


# Few enough for one compressed record: perf 6.1 can lose the end of a last batch that takes more.
STEPS = ["repeat", 2, "fork", "name", "child", "threads", 3, "seek", 1000, 500, "fault", 5]
EVENTS = ["-e", LSEEK, "-e", "page-faults/period=1/"]


@pytest.mark.parametrize(
    "how",
    [
        [],
        ["-z"],
        ["--threads"],
        ["--threads", "-z"],
        ["--per-thread", "-T"],
        ["--overwrite", "--switch-events", "--namespaces"],
        ["-g", "--data", "--phys-data", "--weight", "--transaction", "--all-cgroups"],
        ["--call-graph=dwarf,512", "--intr-regs", "--data-page-size", "--code-page-size"],
    ],
    ids=" ".join,
)
def test_every_kind_of_recording_reads_as_in_perf(tmp_path, how):
    path = tmp_path / "perf.data"
    perf(
        *RECORD,
        "-m",
        "16M",
        "-o",
        path,
        "--sample-cpu",
        *how,
        *EVENTS,
        "--",
        build("driven"),
        *STEPS,
    )
    lines = script(path)
    ours, theirs = rows(lines), perf_rows(path)
    assert len(ours) > 10
    assert_same(ours, theirs)
    if "--per-thread" not in how:
        assert sorted(numbers(lines, 1002)) == sorted(2 * list(range(500)))


def assert_same(ours, theirs):
    """Ours are in time order. perf's are too, but for what a stalled CPU wrote late."""

    def key(row):
        return row["time"], row["tid"], row["event"]

    assert [row["time"] for row in ours] == sorted(row["time"] for row in ours)
    assert sorted(ours, key=key) == sorted(theirs, key=key)


@pytest.mark.parametrize("how", [[], ["-z"]], ids=" ".join)
def test_pipe_mode_has_names_and_fields(how):
    stream = perf(*RECORD, "-m", "16M", "-o", "-", *how, *EVENTS, "--", build("driven"), *STEPS)
    lines = script("-", input=stream.output)
    assert {line["event"] for line in samples(lines)} == {LSEEK, "page-faults/period=1/"}
    assert len(numbers(lines, 1001)) == 1000


def test_a_group_that_its_leader_samples_reads_as_in_perf(tmp_path):
    path, group = tmp_path / "perf.data", "{page-faults/period=5/,task-clock}:S"
    perf(*RECORD, "-o", path, "--per-thread", "-T", "-e", group, "--", build("driven"), "fault", 99)
    lines = script(path)
    assert len(lines) > 20
    assert rows(as_perf_shows_groups(lines)) == perf_rows(path)


def test_a_pipe_is_printed_while_perf_still_writes_it(workload, perf_record, spawn):
    target, (source, sink) = workload(), os.pipe()
    reader = spawn(BINARY, "script", "-i", "-", stdin=source)
    recorder = perf_record("-", "--no-buffering", "-e", LSEEK, "-p", target.pid, stdout=sink)
    os.close(source)
    os.close(sink)
    reader.expect(lambda: target.do("mark 1000 7") or LSEEK in reader.stdout, "a sample")
    recorder.stop()
    reader.wait()


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    path = tmp_path_factory.mktemp("reading") / "perf.data"
    cpus = sorted(os.sched_getaffinity(0))
    steps = ["seek", 1100, 50, "fork", "pin", cpus[0], "name", "first", "seek", 1200, 50]
    steps += ["fork", "pin", cpus[-1], "name", "second", "threads", 2, "seek", 1300, 50]
    perf(*RECORD, "-o", path, "--sample-cpu", *EVENTS, "--", build("driven"), *steps)
    return path


def tagged(lines, tag):
    return next(line for line in samples(lines) if line.get("fields", {}).get("fd") == tag)


def test_selections_agree_with_perf(recording):
    lines = script(recording)
    first, second = tagged(lines, 1200), tagged(lines, 1301)
    start, stop = (f"{line['time'] // 10**9}.{line['time'] % 10**9:09}" for line in (first, second))
    for flags in [
        ["--pid", second["pid"]],
        ["--pid", f"{first['pid']},{second['pid']}"],
        ["--tid", second["tid"]],
        ["-C", second["cpu"]],
        ["-c", "first"],
        ["--comms", "first,second"],
        ["--comms", "second", "--tid", second["tid"], "-C", second["cpu"]],
        ["--time", f"{start},{stop}"],
        ["--time", f"{start},"],
        ["--time", f",{start} {stop},"],
        ["--time", "10%"],
        ["--time", "25%/1,25%/4"],
        ["--time", "0%-20%,60%-100%"],
    ]:
        ours = rows(script(recording, *flags))
        assert ours, flags
        assert_same(ours, perf_rows(recording, *flags))


def test_events_and_children_can_be_selected(recording):
    lines = script(recording)
    assert script(recording, "-e", "syscalls:*,page-faults*") == lines
    assert script(recording, "-e", LSEEK) == [line for line in lines if line["event"] == LSEEK]
    parent, child = tagged(lines, 1200)["pid"], tagged(lines, 1300)["pid"]
    followed = script(recording, "--pid", parent, "--follow")
    assert followed == [line for line in lines if line["pid"] in (parent, child)]


def test_what_cannot_be_selected_is_refused(recording, tmp_path):
    path = tmp_path / "bare.data"
    perf(*RECORD, "-o", path, "--per-thread", "-e", "page-faults", "--", build("driven"), "exit", 0)
    for file, flags, status, words in [
        (path, ["-C", 0], 1, "--sample-cpu"),
        (path, ["--time", "50%"], 1, "have no times"),
        (recording, ["--uid", 0], 1, "users"),
        (recording, ["--time", "2,1"], 2, "stops before it starts"),
        (recording, ["-i", recording], 2, "give -i once"),
    ]:
        assert words in ptrace_live("script", "-i", file, *flags, status=status).stderr


def test_samples_plus_lost_is_every_call(workload, perf_record, tmp_path):
    """The first loss has a LOST record. The second is only in perf's closing totals."""
    target = workload()
    target.do(f"pin {min(os.sched_getaffinity(0))}")
    recorder = perf_record(tmp_path / "perf.data", "-m", 1, "-e", LSEEK, "-p", target.pid)
    for _ in range(2):
        written = recorder.path.stat().st_size
        recorder.pause()
        target.do("seek 1000 5000")
        recorder.resume()
        recorder.expect(lambda size=written: recorder.path.stat().st_size > size, "a drained ring")
        # perf frees the ring only after it has written.
        state = Path(f"/proc/{recorder.pid}/wchan")
        recorder.expect(lambda state=state: "poll" in state.read_text(), "its next wait")
    done = ptrace_live("script", "-i", recorder.stop())
    lines = json_lines(done.output)
    assert len(of_type(lines, "lost")) == 2
    assert len(samples(lines)) + lost(lines) == 10000
    assert f"samples lost: {lost(lines)}" in done.stderr


def test_perfs_unfinished_file_is_read_and_called_so(workload, perf_record, tmp_path):
    target = workload()
    recorder = perf_record(
        tmp_path / "perf.data", "-m", 8, "-e", "page-faults", "-c1", "-p", target.pid
    )
    recorder.expect(lambda: target.do("fault 500") or recorder.path.stat().st_size > 50000, "data")
    for _ in ["being written", "killed"]:
        done = ptrace_live("script", "-i", recorder.path, status=1)
        assert "is unfinished" in done.stderr
        assert {line["event"] for line in samples(json_lines(done.output))} == {"page-faults"}
        recorder.signal(signal.SIGKILL)


def test_a_cut_file_gives_what_it_has_and_then_the_offset(recording, tmp_path):
    data, path = recording.read_bytes(), tmp_path / "cut.data"
    _, data_end = accumulate(int.from_bytes(data[at : at + 8], "little") for at in (40, 48))
    path.write_bytes(data[: data_end - 3000])
    done = ptrace_live("script", "-i", path, status=1)
    assert f"cut.data is cut off at offset {data_end - 3000}" in done.stderr
    times = {line["time"] for line in samples(json_lines(done.output))}
    assert len(times) > 100 and times < {line["time"] for line in script(recording)}


def test_what_is_not_a_recording_is_named(recording, tmp_path):
    packed = tmp_path / "perf.data.gz"
    packed.write_bytes(gzip.compress(recording.read_bytes()))
    for path, words in [
        (packed, "gzip"),
        (tmp_path, "is a directory"),
        (tmp_path / "absent", "No such file"),
        (build("driven"), "ELF"),
        (__file__, "it is text"),
        ("/dev/null", "it is empty"),
    ]:
        done = ptrace_live("script", "-i", path, status=1)
        assert words in done.stderr and not done.output


def test_a_file_of_counts_has_no_samples(tmp_path):
    path = tmp_path / "stat.data"
    perf("stat", "record", "-o", path, "-e", "task-clock,faults", "--", build("driven"), "exit", 0)
    meta, summary = script(path, "--meta")
    assert [event["name"] for event in meta["events"]] == ["task-clock", "faults"]
    assert summary["samples"] == 0
