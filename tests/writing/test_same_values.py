"""JSON, Parquet and Python have the same values for the same samples, and none lacks one."""

import os
import re

import duckdb
import perf
import pytest

from support import LSEEK, build, ptrace_live, word
from support.profiles import hot
from support.python import PIPE_HEADER, packed, read, record
from support.recordings import script

RESERVED = {"host", "wall_time", "time", "cpu", "event", "pid", "tid", "comm", "ip", "period"}
RESERVED |= {"addr", "weight", "data_src", "symbol", "dso", "callchain"}


def plain(value):
    """With addresses as numbers, and without what is not known."""
    if isinstance(value, dict):
        members = {str(key): plain(member) for key, member in value.items()}
        return {key: member for key, member in members.items() if member not in (None, {})}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return (
        int(value, 16) if isinstance(value, str) and re.fullmatch("0x[0-9a-f]+", value) else value
    )


def from_json(path, *flags):
    lines = [line for line in script(path, "-g", *flags) if line["type"] in ("sample", "span")]
    return [plain({**line, "type": None, "bytes": None}) for line in lines]


def from_python(sample):
    def frame(node):
        names = {"symbol": node.symbol, "dso": node.dso}
        known = {key: name for key, name in names.items() if name != "[unknown]"}
        return {"ip": node.ip, "sym_offset": node.sym_offset, **known}

    names = ["event", "time", "cpu", "pid", "tid", "comm", "start", "symbol", "sym_offset", "dso"]
    # A field may hide any of them.
    line = {name: getattr(perf.sample_event, name).__get__(sample) for name in names}
    line |= {"ip": sample.sample_ip, "period": sample.sample_period, **sample.extras}
    line |= {"fields": sample.fields, "decoded": sample.decoded}
    if line["start"] is not None:
        line["duration"] = line["fields"].pop("duration")
    if sample.callchain is not None:
        line["callchain"] = [frame(node) for node in sample.callchain]
        line["callchain_cut"] = sample.callchain_cut or None
    return plain(line)


def filled(row):
    def is_empty(value):
        return isinstance(value, list) and all(item is None for item in value)

    return {name: value for name, value in row.items() if not is_empty(value)}


def from_parquet(folder, event):
    files = folder / event.replace(":", "__") / "*.parquet"
    table = duckdb.sql(f"select * exclude (host, wall_time) from '{files}'")
    for values in table.fetchall():
        row = dict(zip(table.columns, values, strict=True))
        frames = zip(row.pop("callchain") or [], row["callchain_sym_offset"] or [], strict=True)
        row["callchain_symbol"] = [None if offset is None else name for name, offset in frames]
        yield filled(plain(row))


def as_row(line):
    """A line in the columns that docs/export.md gives it."""
    fields, row = line.get("fields", {}), {}
    for name, value in line.items():
        if name == "fields":
            row |= {f"field_{key}" if key in RESERVED else key: it for key, it in value.items()}
        elif isinstance(value, dict):
            row |= {f"{name}_{key}": member for key, member in value.items()}
        elif isinstance(value, list):
            keys = {key for item in value for key in item}
            row |= {f"{name}_{key}": [item.get(key) for item in value] for key in keys}
        else:
            row[f"sample_{name}" if name in fields and name not in RESERVED else name] = value
    return filled(row)


def same_in_all(path, folder, spans=False):
    """The samples, once all three outputs are seen to agree on them."""
    flags = ["--spans"] if spans else []
    lines = from_json(path, *flags)
    assert [from_python(sample) for sample in read(path, spans=spans)] == lines
    ptrace_live("export", "--format", "parquet", "-g", "-i", path, "-o", folder, *flags)
    events = {line["event"] for line in lines}
    assert set(os.listdir(folder)) == {event.replace(":", "__") for event in events}
    for event in events:
        expected = [as_row(line) for line in lines if line["event"] == event]
        assert list(from_parquet(folder, event)) == expected
    return lines


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    events = [LSEEK, "syscalls:sys_exit_lseek", "syscalls:sys_*_mprotect", "raw_syscalls:*"]
    events += ["sched:sched_switch", "sched:sched_process_exec", "task:task_rename", "cpu-clock"]
    name = word(b"a\n\xff")
    steps = f"seek 1000 3 sleep 5 spin 20 thread name {name} seek 1001 2".split()
    path = tmp_path_factory.mktemp("same") / "perf.data"
    return record(path, "-g", "-e", ",".join(events), build("driven"), *steps)


def test_tracepoints_and_call_chains(recording, tmp_path):
    last = {line["event"]: line for line in same_in_all(recording, tmp_path)}
    assert last["sched:sched_process_exec"]["fields"]["filename"] == str(build("driven"))
    assert last[LSEEK]["comm"] == last["task:task_rename"]["fields"]["newcomm"] == "a\n\ufffd"
    assert len(last["raw_syscalls:sys_enter"]["fields"]["args"]) == 6
    assert last["syscalls:sys_exit_lseek"]["decoded"] == {"syscall": "lseek", "errno": "EBADF"}
    assert "prev_state" in last["sched:sched_switch"]["decoded"]
    assert any("symbol" in frame for frame in last["sched:sched_switch"]["callchain"])
    assert "cpu-clock" in last


def test_cut_chains(tmp_path):
    path, command = tmp_path / "perf.data", [hot(), "deep", 200]
    ptrace_live(
        "record", "-o", path, "-e", "cpu-clock", "-F", 99, "--call-graph=dwarf", "--", *command
    )
    assert any("callchain_cut" in line for line in same_in_all(path, tmp_path / "tables"))


def test_spans(recording, tmp_path):
    last = {line["event"]: line for line in same_in_all(recording, tmp_path, spans=True)}
    for name in ("syscalls:lseek", "syscalls:mprotect", "raw_syscalls:syscall"):
        assert last[name]["start"] + last[name]["duration"] == last[name]["time"]
    assert "start" in last["syscalls:mprotect"]["fields"]


def test_a_field_hides_the_json_name_in_python(recording):
    last = {sample.event: sample for sample in read(recording, spans=True)}
    seek, protect = last["syscalls:lseek"], last["syscalls:mprotect"]
    assert (seek.pid, seek.tid) == (seek.sample_pid, seek.sample_tid)
    assert (seek.time, seek.cpu) == (seek.sample_time, seek.sample_cpu)
    assert seek.start == seek.time - seek.duration
    assert protect.start == protect.fields["start"] != protect.time - protect.duration
    assert last["cpu-clock"].start is None


WEIGHT, WEIGHT_STRUCT = 1 << 14, 1 << 24
# From IP to PERIOD, but for CPU; BRANCH_STACK, REGS_USER, DATA_SRC, TRANSACTION, REGS_INTR,
# PHYS_ADDR, CGROUP and both page sizes.
ALL_ELSE = 0x17F | sum(1 << bit for bit in (11, 12, 15, 17, 18, 19, 21, 22, 23))


@pytest.mark.parametrize(
    ("kind", "weights"),
    [
        (WEIGHT, {"weight": 9 << 48 | 8 << 32 | 7}),
        (WEIGHT_STRUCT, {"weight": 7, "weight2": 8, "weight3": 9}),
    ],
)
def test_what_only_hardware_samples(tmp_path, kind, weights):
    def sample(time, branches, user_regs, known):
        words = [0x1234, 8 << 32 | 7, time, 0x5000, 41, 100]  # ip to period
        words += [time, 30, 20, 41]  # a counter: its value, times and id
        words += [2, 0x1234, 0x2345, len(branches) // 3, *branches, *user_regs]
        words += [9 << 48 | 8 << 32 | 7, 0x68100142, 6, 2, 2**64 - 1]  # weight to intr_regs
        words += [0x7000 * known, 55, 4096 * known, 8192 * known]
        return packed(perf.RECORD_SAMPLE, f"{len(words)}Q", *words, misc=2)

    head = (perf.TYPE_SOFTWARE, 128, perf.COUNT_SW_CPU_CLOCK, 1, ALL_ELSE | kind, 0b111)
    data = PIPE_HEADER + packed(64, "IIQQQQ40xQ8xQ24xQ", *head, 0b101, 0b10, 41)
    branches = [0x10, 0x20, 1 | 12 << 4, 0x30, 0x40, 2 | 4 | 8, 0x50, 0x60, 0]
    data += sample(1000, branches, [2, 11, 12], True) + sample(2000, [], [0], False)
    path = tmp_path / "perf.data"
    path.write_bytes(data)

    full, sparse = same_in_all(path, tmp_path / "tables")
    assert {key: full[key] for key in full if key.startswith("weight")} == weights
    assert full["branches"] == [
        {"from": 0x10, "to": 0x20, "mispredicted": True, "cycles": 12},
        {"from": 0x30, "to": 0x40, "mispredicted": False, "in_transaction": True, "abort": True},
        {"from": 0x50, "to": 0x60},
    ]
    assert (full["user_regs"], full["intr_regs"]) == ({"0": 11, "2": 12}, {"1": 2**64 - 1})
    assert full["read"] == [{"event": "cpu-clock", "value": 1000}]
    assert (full["addr"], full["data_src"], full["transaction"]) == (0x5000, 0x68100142, 6)
    assert (full["cgroup"], full["time_enabled"], full["time_running"]) == (55, 30, 20)
    assert set(full) - set(sparse) == {"user_regs", "phys_addr", "data_page_size", "code_page_size"}
    assert read(path)[0].cpu is None
