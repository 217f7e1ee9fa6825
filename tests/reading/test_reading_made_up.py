"""`script` on files that no perf here can write: big-endian ones, and very large ones."""

import contextlib
import os
import pty
import re
import select
import struct
import time

from support import BINARY, json_lines, perf, ptrace_live, samples, wait_until

FORMAT = b"""name: tick
ID: 77
format:
\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;
\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;
\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;
\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;

\tfield:int delta;\toffset:8;\tsize:4;\tsigned:1;
\tfield:__data_loc char[] who;\toffset:12;\tsize:4;\tsigned:1;

print fmt: "delta=%d who=%s", REC->delta, __get_str(who)
"""
PAGE_HEADER = b"""\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;
\tfield: local_t commit;\toffset:8;\tsize:8;\tsigned:1;
\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;
\tfield: char data;\toffset:16;\tsize:4080;\tsigned:1;
"""
IP_TID_TIME_CPU_RAW = 0x487
SAMPLE_ID_ALL = 18


class Made:
    """The pieces of a file with the tracepoint demo:tick, in one byte order."""

    def __init__(self, order):
        self.order = order

    def pack(self, layout, *values):
        return struct.pack(self.order + layout, *values)

    def record(self, kind, body):
        return self.pack("IHH", kind, 2, 8 + len(body)) + body

    def comm(self, name, time=1):
        return self.record(3, self.pack("II16sIIQII", 7, 8, name, 7, 8, time, 0, 0))

    def mmap(self, path, time):
        return self.record(
            1, self.pack("II3Q16sIIQII", 7, 8, 4096, 4096, 0, path, 7, 8, time, 0, 0)
        )

    def sample(self, time, cpu, delta, padding=0):
        raw = self.pack("HBBiiI4s", 77, 0, 0, 8, delta, 4 << 16 | 16, b"you") + bytes(padding)
        return self.record(9, self.pack("QIIQIII", 0x1234, 7, 8, time, cpu, 0, len(raw)) + raw)

    def head(self, data_size):
        flags = 1 << (63 - SAMPLE_ID_ALL if self.order == ">" else SAMPLE_ID_ALL)
        attr = self.pack("IIQQQQQ16x", 2, 64, 77, 1, IP_TID_TIME_CPU_RAW, 0, flags)
        magic, features = int.from_bytes(b"PERFILE2", "little"), 1 << 1 | 1 << 3
        header = self.pack("10Q24x", magic, 104, 80, 104, 80, 184, data_size, 0, 0, features)
        return header + attr + self.pack("QQ", 0, 0)

    def tail(self, data_size):
        def sized(text):
            return self.pack("Q", len(text)) + text

        tracing = b"\x17\x08\x44tracing0.6\0" + self.pack("?BI", self.order == ">", 8, 4096)
        tracing += b"header_page\0" + sized(PAGE_HEADER) + b"header_event\0" + sized(b"")
        tracing += self.pack("II5sI", 0, 1, b"demo", 1) + sized(FORMAT) + self.pack("IIQ", 0, 0, 0)
        host, at = self.pack("I8s", 8, b"far"), 184 + data_size + 32
        return self.pack("4Q", at, len(tracing), at + len(tracing), len(host)) + tracing + host


def test_samples_get_the_name_and_map_of_their_time_where_time_steps_back(tmp_path):
    made, path = Made("<"), tmp_path / "x.data"
    data = made.sample(4000, 1, 0) + made.sample(2000, 0, 0)
    data += made.comm(b"second", 3000) + made.mmap(b"/absent/second", 3000) + made.record(68, b"")
    data += made.comm(b"first", 1000) + made.mmap(b"/absent/first", 1000)
    path.write_bytes(made.head(len(data)) + data + made.tail(len(data)))
    lines = json_lines(ptrace_live("script", "--symbols", "-i", path).output)
    theirs = perf("script", "-i", path, "-F", "comm,ip,dso").stdout
    assert [(line["comm"], line["dso"]) for line in lines] == [
        ("first", "/absent/first"),
        ("second", "/absent/second"),
    ]
    assert theirs.split() == [
        "first",
        "1234",
        "(/absent/first)",
        "second",
        "1234",
        "(/absent/second)",
    ]


def test_a_big_endian_file_reads_as_in_perf_and_as_its_twin(tmp_path):
    outputs = []
    for made in [Made(">"), Made("<")]:
        path = tmp_path / f"{len(outputs)}.data"
        data = made.comm(b"worker") + made.sample(3000, 1, -5) + made.sample(2000, 0, 70000)
        path.write_bytes(made.head(len(data)) + data + made.tail(len(data)))
        outputs.append(json_lines(ptrace_live("script", "--meta", "-i", path).output))
        theirs = perf("script", "-i", path, "--ns", "-F", "comm,pid,tid,cpu,time,event,trace")
        assert [line.split() for line in theirs.stdout.splitlines()] == [
            "{comm} {pid}/{tid} [{cpu:03}] 0.{time:09}: {event}: ".format(**line).split()
            + "delta={delta} who={who}".format(**line["fields"]).split()
            for line in samples(outputs[-1])
        ]
    assert outputs[0] == outputs[1]
    assert [line["fields"]["delta"] for line in samples(outputs[0])] == [70000, -5]


CPUS = 64


def one_huge_round(cleanup, size, padding=60_000):
    """An open file with each CPU's samples in turn and no FINISHED_ROUND, and their number.

    It is in memory, where the samples' padding takes no room.
    """
    made = Made("<")
    length = len(made.sample(0, 0, 0, padding))
    count = size // length
    file = cleanup.enter_context(os.fdopen(os.memfd_create("recording"), "r+b", 0))
    file.write(made.head(count * length))
    for cpu in range(CPUS):
        for number in range(cpu, count, CPUS):
            file.write(made.sample(1 + number, cpu, number, padding)[: length - padding])
            file.seek(padding, os.SEEK_CUR)
    file.write(made.tail(count * length))
    file.seek(0)
    return file, count


def peak_memory(process):
    peaks = []

    def ended():
        # A process that has ended has no figures.
        with contextlib.suppress(IndexError):
            peaks.append(process.memory("VmHWM"))
        return not process.running

    wait_until(ended, f"the end of {process}")
    process.wait()
    return max(peaks)


def test_memory_does_not_grow_with_a_file_that_has_no_rounds(cleanup, spawn):
    peaks = []
    for size in [200 << 20, 2 << 30]:
        file, count = one_huge_round(cleanup, size)
        reader = spawn(BINARY, "script", "-i", "-", stdin=file)
        peaks.append(peak_memory(reader))
        assert [line["fields"]["delta"] for line in json_lines(reader.output)] == list(range(count))
    assert peaks[1] < min(64 << 20, peaks[0] + (8 << 20)), peaks


def test_a_terminal_sees_progress_and_a_pipe_does_not(cleanup, spawn):
    """The readers are held up by their output for longer than progress takes to start."""
    terminal, line = (cleanup.enter_context(os.fdopen(end, "rb", 0)) for end in pty.openpty())
    os.set_blocking(terminal.fileno(), False)
    file, _ = one_huge_round(cleanup, 4_000_000, padding=0)
    readers = [
        spawn(BINARY, "script", "-i", "-", stdin=file, stalled=True, **options)
        for options in [{"stderr": line}, {}]
    ]
    pipes = [reader.popen.stdout for reader in readers]
    wait_until(lambda: len(select.select(pipes, [], [], 0)[0]) == 2, "their first lines")
    time.sleep(1.1)
    for reader in readers:
        reader.wait()
    shown, erased = bytearray(), b"\r\x1b[K\r"
    wait_until(lambda: shown.extend(terminal.read(4096) or b"") or shown.endswith(erased), "a line")
    assert re.fullmatch(rb"(reading: \d+% of 4 MB\x1b\[K\r)+\x1b\[K\r", shown), shown
    assert readers[1].stderr == ""
