"""`export`: each format is read by another project's code, and compared with `script`."""

import collections
import os
import stat

import duckdb
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from support import BINARY, CPUS, LSEEK, build, of_type, perf, ptrace_live, run, samples, word
from support.recordings import script

EVENTS = [
    LSEEK,
    "syscalls:sys_exit_lseek",
    "syscalls:sys_enter_exit_group",
    "syscalls:sys_exit_exit_group",
    "raw_syscalls:sys_enter",
    "sched:sched_switch",
    "sched:sched_process_exit",
    "cpu-clock",
]
ODD_NAME = b"a;b\n\xff"
STEPS = f"seek 1000 5 sleep 5 spin 40 sleep 5 thread name {word(ODD_NAME)} seek 1001 3".split()


def record_on(host, path):
    rename = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    events = ["-e", ",".join(EVENTS), "-k", "monotonic"]
    run(*rename, "perf", "record", "-N", "-g", *events, "-o", path, build("driven"), *STEPS)
    return path


@pytest.fixture(scope="module")
def alpha(tmp_path_factory):
    return record_on("alpha", tmp_path_factory.mktemp("export") / "alpha.data")


@pytest.fixture(scope="module")
def beta(alpha):
    return record_on("beta", alpha.with_name("beta.data"))


def export(kind, output, *args, **options):
    return ptrace_live("export", "--format", kind, "-o", output, *args, **options)


def folded(*args):
    rows = (line.rpartition(" ") for line in export("folded", "-", *args).stdout.splitlines())
    return {tuple(stack.split(";")): int(weight) for stack, _, weight in rows}


def test_folded_stacks_are_the_call_chains_root_first(alpha):
    lines = samples(script(alpha, "-g"), "cpu-clock")
    stacks = folded("-i", alpha, "-e", "cpu-clock")
    assert sum(stacks.values()) == len(lines) > 10

    def names(frames):
        return tuple(name for name in frames if name and not name.startswith("["))

    expected = collections.Counter(
        names(frame.get("symbol") for frame in reversed(line["callchain"])) for line in lines
    )
    actual = collections.Counter()
    for (_comm, *frames), weight in stacks.items():
        actual[names(frames)] += weight
    assert actual == expected
    assert any("main" in stack or "clock_gettime" in "".join(stack) for stack in stacks)


def test_folded_weights(alpha, beta):
    def by_comm(*args):
        totals = collections.Counter()
        for stack, weight in folded("-i", alpha, *args).items():
            totals[stack[0]] += weight
        return totals

    seeks = ["-e", LSEEK, "--where", "fd >= 1000"]
    assert by_comm(*seeks, "--weight", "offset") == {"driven": 10, "a:b\\n\ufffd": 3}
    assert by_comm(*seeks, "-i", beta).total() == 16
    periods = sum(line["period"] for line in samples(script(alpha), "cpu-clock"))
    assert by_comm("-e", "cpu-clock", "--weight", "period").total() == periods
    spans = of_type(script(alpha, "--spans", *seeks), "span")
    durations = sum(span["duration"] for span in spans)
    assert by_comm("--spans", *seeks, "--weight", "duration").total() == durations > 0

    exits = ["-e", "syscalls:sys_exit_lseek", "--where", "ret < 0", "--weight", "ret"]
    failed = export("folded", "-", "-i", alpha, *exits)
    assert not failed.output
    assert "8 samples were left out" in failed.stderr


def test_errors_are_named_and_leave_no_file(alpha, tmp_path):
    for kind, args, message in (
        ("folded", [], "choose one with -e"),
        ("folded", ["-e", LSEEK, "--weight", "bytes"], "fd, offset, whence"),
        ("parquet", ["--weight", "count"], "--weight is for"),
        ("perfetto", ["-e", "no:such"], "no:such"),
    ):
        assert message in export(kind, tmp_path / "out", "-i", alpha, *args, status=2).stderr
    assert "folder" in export("parquet", "-", "-i", alpha, status=2).stderr
    assert not os.listdir(tmp_path)


def rows(folder, table, query="select * from {} order by time"):
    result = duckdb.sql(query.format(f"'{folder}/{table}/*.parquet'"))
    return [dict(zip(result.columns, row, strict=True)) for row in result.fetchall()]


def test_parquet_has_what_script_shows(alpha, tmp_path):
    export("parquet", tmp_path, "-i", alpha, "-g")
    meta, *lines = script(alpha, "--meta", "-g")
    events = {line["event"] for line in samples(lines)}
    assert set(os.listdir(tmp_path)) == {event.replace(":", "__") for event in events}
    query = "select * replace (epoch_us(wall_time) as wall_time) from {} order by time"
    for event in events:
        table = rows(tmp_path, event.replace(":", "__"), query)
        for row, line in zip(table, samples(lines, event), strict=True):
            assert row["host"] == "alpha"
            assert row["wall_time"] == (line["time"] + meta["wall_offset"]) // 1000
            for key in ("event", "time", "cpu", "pid", "tid", "comm", "period", "symbol", "dso"):
                assert row[key] == line.get(key), key
            assert row["ip"] == int(line["ip"], 16)
            assert len(row["callchain"] or []) == len(line.get("callchain", []))
            for name, value in line.get("fields", {}).items():
                assert row.get(f"field_{name}", row[name]) == value, name
            for name, value in line.get("decoded", {}).items():
                assert row[f"decoded_{name}"] == value, name

    types = rows(tmp_path, "raw_syscalls__sys_enter", "describe select * from {}")
    types = {column["column_name"]: column["column_type"] for column in types}
    assert (types["id"], types["args"], types["comm"]) == ("BIGINT", "UBIGINT[]", "VARCHAR")
    assert types["wall_time"] == "TIMESTAMP WITH TIME ZONE"
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*/*")} == {0o600}


def test_parquet_exports_add_up_to_one_data_set(alpha, beta, tmp_path):
    export("parquet", tmp_path, "-i", alpha)
    export("parquet", tmp_path, "-i", alpha, "-i", beta)
    query = "select host, count(*) as calls from {} where fd >= 1000 group by all order by all"
    assert rows(tmp_path, "syscalls__sys_enter_lseek", query) == [
        {"host": "alpha", "calls": 8},
        {"host": "beta", "calls": 8},
    ]


def test_parquet_of_a_long_recording_with_loss(tmp_path):
    path, folder = tmp_path / "perf.data", tmp_path / "tables"
    # The tracer is stopped for the second run of calls, which overflows the ring.
    overflow = f'kill -STOP $PPID; "$0" pin {CPUS[0]} seek 1001 100000; kill -CONT $PPID'
    steps = f'"$0" seek 1000 140000; {overflow}'
    command = ["sh", "-c", steps, build("driven")]
    run(BINARY, "record", "-o", path, "-m", "4M", "-e", LSEEK, "--", *command)
    result = export("parquet", folder, "-i", path)
    [kept] = rows(folder, "syscalls__sys_enter_lseek", "select count(*) as n from {}")
    [lost] = rows(folder, "lost", "select sum(count) as n from {} where reason = 'ring_full'")
    assert kept["n"] + lost["n"] == 240_000
    assert f"{lost['n']} samples were lost" in result.stderr


def value_of(annotation):
    if annotation.dict_entries:
        return {entry.name: value_of(entry) for entry in annotation.dict_entries}
    if annotation.array_values:
        return [value_of(element) for element in annotation.array_values]
    return getattr(annotation, annotation.WhichOneof("value"))


class Timeline:
    """A trace, decoded with Perfetto's own definitions."""

    def __init__(self, *args):
        data = export("perfetto", "-", *args).output
        trace = Trace.FromString(data)
        trace.DiscardUnknownFields()
        assert trace.ByteSize() == len(data)
        self.packets, self.threads, self.slices, self.switches = trace.packet, {}, [], []
        begun = {}
        for packet in trace.packet:
            if packet.track_descriptor.HasField("thread"):
                self.threads[packet.track_descriptor.uuid] = packet.track_descriptor.thread
            for event in packet.ftrace_events.event:
                self.switches.append((event.timestamp, event.sched_switch))
            event = packet.track_event
            if event.type == TrackEvent.TYPE_SLICE_END:
                begun.pop(event.track_uuid)["end"] = packet.timestamp
            elif packet.HasField("track_event"):
                arguments = {it.name: value_of(it) for it in event.debug_annotations}
                thread = self.threads.get(event.track_uuid)  # the idle task has none
                tid = thread.tid if thread else 0
                self.slices.append(
                    {"name": event.name, "start": packet.timestamp, "tid": tid, **arguments}
                )
                if event.type == TrackEvent.TYPE_SLICE_BEGIN:
                    begun[event.track_uuid] = self.slices[-1]
        assert not begun

    def named(self, name):
        return [it for it in self.slices if it["name"] == name]


def test_perfetto_has_a_slice_for_each_pair_and_an_instant_for_the_rest(alpha):
    timeline, lines = Timeline("-i", alpha), samples(script(alpha))
    enters, exits = samples(lines, LSEEK), samples(lines, "syscalls:sys_exit_lseek")
    slices = timeline.named("syscalls:lseek")
    for it, enter, leave in zip(slices, enters, exits, strict=True):
        assert (it["start"], it["end"], it["tid"]) == (enter["time"], leave["time"], enter["tid"])
        assert (it["fd"], it["offset"]) == (enter["fields"]["fd"], enter["fields"]["offset"])
        assert (it["ret"], it["decoded"]["errno"]) == (-9, "EBADF")
    assert len(timeline.slices) == len(lines) - len(slices)
    [last] = timeline.named("syscalls:sys_enter_exit_group")
    assert "end" not in last
    calls = [line["fields"]["args"] for line in samples(lines, "raw_syscalls:sys_enter")]
    assert [it["args"] for it in timeline.named("raw_syscalls:sys_enter")] == calls
    assert {thread.thread_name for thread in timeline.threads.values()} == {"driven", "a;b\n\ufffd"}

    narrowed = Timeline("-i", alpha, "-e", "syscalls:*", "--where", "fd == 1001")
    assert [(it["name"], it["offset"]) for it in narrowed.slices] == [
        ("syscalls:lseek", number) for number in range(3)
    ]


def test_pairs_that_overlap_and_those_that_are_unfinished(tmp_path):
    steps = ["mark", 1000, 1, "mark", 1000, 2, "mark", 1001, 1, "mark", 1000, 3, "mark", 1001, 2]
    path = tmp_path / "perf.data"
    ptrace_live("record", "-o", path, "-e", LSEEK, "--", build("driven"), *steps)
    pair = ["-e", LSEEK, "--where", "fd == 1000", "--until", LSEEK, "--where", "fd == 1001"]
    flags = ["-i", path, *pair, "--on", "offset", "--unfinished"]
    timeline = Timeline(*flags)
    assert [(it["offset"], "unfinished" in it["sample"]) for it in timeline.slices] == [
        (1, False),
        (2, False),
        (3, True),
    ]
    tracks = [it.track_event.track_uuid for it in timeline.packets if it.HasField("track_event")]
    assert tracks[0] == tracks[4] != tracks[2]
    export("parquet", tmp_path / "tables", *flags)
    ended, unfinished = sorted(os.listdir(tmp_path / "tables"))
    assert [row["end_fd"] for row in rows(tmp_path / "tables", ended)] == [1001, 1001]
    assert [row["unfinished"] for row in rows(tmp_path / "tables", unfinished)] == [True]


def test_perfetto_draws_a_run_only_if_both_its_ends_were_recorded(workload, trace, tmp_path):
    target, whole, halves = workload(), tmp_path / "whole.data", tmp_path / "halves.data"
    events = ["-e", "sched:sched_switch", "-p", target.pid]
    recorder = trace("record", "-o", whole, *events, "--involving")
    target.do("repeat 3 sleep 5")
    recorder.interrupt()
    recorded = [(line["time"], line["fields"]) for line in samples(script(whole))]
    arrivals = [time for time, it in recorded if it["next_pid"] == target.pid]
    departures = [(time, it["prev_state"]) for time, it in recorded if it["prev_pid"] == target.pid]
    runs = [
        (start, *next(left for left in departures if left[0] > start))
        for start in arrivals
        if start < departures[-1][0]
    ]
    assert len(runs) >= 3

    switches = Timeline("-i", whole).switches
    for start, end, state in runs:
        assert any(time == start and it.next_pid == target.pid for time, it in switches)
        assert (end, target.pid, state) in {(t, it.prev_pid, it.prev_state) for t, it in switches}
    ptrace_live("filter", "-i", whole, "-o", halves, "--pid", target.pid)
    timeline = Timeline("-i", halves)
    assert len(timeline.named("sched:sched_switch")) == len(departures)
    assert not timeline.switches


def test_perfetto_takes_scheduling_from_switch_records_too(tmp_path):
    path = tmp_path / "perf.data"
    events = ["-e", LSEEK, "--switch-events"]
    perf("record", "-N", *events, "-o", path, build("driven"), "sleep", 5, "sleep", 5)
    recorded = of_type(script(path, "--switch-events"), "switch")
    switches = Timeline("-i", path).switches
    arrived = sorted((time, it.next_pid) for time, it in switches if it.next_pid)
    assert len(arrived) >= 2
    assert set(arrived) >= {(it["time"], it["tid"]) for it in recorded if not it["out"]}


def test_perfetto_aligns_hosts_by_the_wall_clock(alpha, beta):
    timeline = Timeline("-i", alpha, "-i", beta)
    expected = []
    for path in (alpha, beta):
        meta, *lines = script(path, "--meta")
        expected += [line["time"] + meta["wall_offset"] for line in samples(lines, LSEEK)]
    assert [it["start"] for it in timeline.named("syscalls:lseek")] == expected
    hosts = {
        (packet.machine_id, label)
        for packet in timeline.packets
        for label in packet.track_descriptor.process.process_labels
    }
    assert hosts == {(0, "alpha"), (1, "beta")}


def test_what_is_readable_of_a_damaged_recording_is_exported(alpha, beta, tmp_path):
    cut, folder = tmp_path / "cut.data", tmp_path / "tables"
    cut.write_bytes(ptrace_live("filter", "-i", alpha, "-o", "-").output[:-20])
    assert "cut.data" in export("parquet", folder, "-i", cut, "-i", beta, status=1).stderr
    assert len(rows(folder, "syscalls__sys_enter_lseek", "select * from {} where fd = 1000")) == 10


def test_the_whole_corpus_exports(corpus, tmp_path):
    index = [line.split("\t") for line in (corpus / "INDEX.tsv").read_text().splitlines()[1:]]
    inputs = [part for row in index for part in ("-i", corpus / row[0])]
    # One file ends in stray text.
    export("parquet", tmp_path, *inputs, status=1)
    files = [str(path) for path in tmp_path.glob("*/*.parquet") if path.parent.name != "lost"]
    query = "select count(*) from read_parquet(?, union_by_name = true)"
    [(count,)] = duckdb.execute(query, [files]).fetchall()
    # A sample that holds the counts of a group has a row for each member.
    assert 0 <= count - sum(int(row[5]) for row in index) <= 12
    packets = Trace.FromString(export("perfetto", "-", *inputs, status=1).output).packet
    assert sum(packet.HasField("track_event") for packet in packets) >= count
