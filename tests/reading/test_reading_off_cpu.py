"""The off-CPU samples of perf 6.16 and later, in files made to its layout."""

import struct

import pytest

from support import ptrace_live, samples
from support.recordings import perf_lines, script

IDENTIFIER_IP_TID_TIME_ID_CPU_PERIOD_RAW = 0x105C7
USER = 2**64 - 512
# When perf writes the totals of shorter waits.
END_OF_TIME = 2**64 - 2**32


def recording(order, *waits):
    """The thread 101 of process 100 waits, and 200 leaves the CPU to it."""

    def pack(layout, *values):
        return struct.pack(order + layout, *values)

    def record(kind, body, misc=0):
        return pack("IHH", kind, misc, 8 + len(body)) + body

    def comm(pid, tid, name):
        return record(3, pack("II8sIIQQIIQ", pid, tid, name, pid, tid, 1, 7, 0, 0, 7))

    def sample(time, ids, period, chain, depth=None):
        raw = pack(f"IIQQ{len(chain)}QQ4x", *ids, period, depth or len(chain), *chain, 0)
        own = pack("QQIIQQIIQI", 7, 0xFFFFFFFF81000000, 200, 200, time, 7, 1, 0, 1, len(raw))
        return record(9, own + raw, 1)

    sample_id_all = 1 << (18 if order == "<" else 63 - 18)
    fields = IDENTIFIER_IP_TID_TIME_ID_CPU_PERIOD_RAW
    attr = pack("IIQQQQQ", 1, 128, 10, 1, fields, 4, sample_id_all).ljust(128, b"\0")
    return b"".join(
        [
            pack("QQ", int.from_bytes(b"PERFILE2", "little"), 16),
            record(64, attr + pack("Q", 7)),
            record(78, pack("QQ16s", 2, 7, b"offcpu-time")),
            comm(100, 100, b"main"),
            comm(100, 101, b"sleeper"),
            comm(200, 200, b"other"),
            *(sample(*wait) for wait in waits),
        ]
    )


WAITS = [
    # perf's eBPF program puts the tid first.
    (5_000, (101, 100), 700, [USER, 0x401000, 0x402000]),
    (END_OF_TIME, (100, 101), 30, [USER, 0x403000]),
]


@pytest.mark.parametrize("order", "<>")
def test_a_sample_is_the_sleepers(order):
    lines = samples(script("-", "-g", "--comms", "sleeper", input=recording(order, *WAITS)))
    found = [[line[key] for key in ("pid", "tid", "period", "ip")] for line in lines]
    assert found == [[100, 101, 700, "0x401000"], [100, 101, 30, "0x403000"]]
    assert [len(line["callchain"]) for line in lines] == [2, 1]


def test_a_filtered_copy_reads_the_same_in_an_older_perf(tmp_path):
    data, copy = recording("<", *WAITS), tmp_path / "copy.data"
    ptrace_live("filter", "-i", "-", "-o", copy, input=data)
    assert script(copy, "-g") == script("-", "-g", input=data)
    assert perf_lines(copy, "-F", "comm,tid,period") == ["sleeper 101 700", "sleeper 101 30"]
    folded = ptrace_live(
        "export", "-i", copy, "--format", "folded", "--weight", "period", "-o", "-"
    )
    assert folded.stdout == "sleeper;[unknown] 30\nsleeper;[unknown];[unknown] 700\n"


def test_a_chain_past_the_end_is_reported():
    data = recording("<", (1_000, (100, 101), 5, [USER], 2**60), *WAITS)
    result = ptrace_live("script", "-i", "-", input=data, status=1)
    assert "1 off-CPU samples" in result.stderr
    assert result.stdout.count("sleeper") == 2
