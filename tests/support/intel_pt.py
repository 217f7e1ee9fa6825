"""Intel PT recordings for machines that have no Intel PT.

A program is single-stepped, objdump says what each step was, and its branches are encoded as a
processor would (Intel SDM, volume 3, "Intel Processor Trace") and wrapped as perf.data.
"""

import functools
import re
import struct
from dataclasses import dataclass
from pathlib import Path

from . import build, run

BRANCH, CALL, RETURN, CONDITIONAL, SYSCALL, ASYNC = 1, 2, 4, 8, 16, 32
TRACE_BEGIN, TRACE_END = 256, 512

PSB = b"\x02\x82" * 8
TIP, TIP_ENABLE, TIP_DISABLE, FUP = 0x0D, 0x11, 0x01, 0x1D
PMU, TSC_BIT = 8, 1 << 10
TIME_ZERO = 1_000_000_000


def nanoseconds(tsc):
    """The recording's clock runs at half the rate of the counter."""
    return TIME_ZERO + tsc // 2


@dataclass(frozen=True)
class Instruction:
    ip: int
    code: bytes
    function: str
    offset: int
    flags: int
    indirect: bool

    @property
    def after(self):
        return self.ip + len(self.code)


@dataclass
class Program:
    path: Path
    build_id: bytes
    segment: tuple
    """The address, size and file offset of its code."""
    steps: list

    def index(self, function, nth=0):
        """The step at which a function is entered."""
        entries = [i for i, s in enumerate(self.steps) if (s.function, s.offset) == (function, 0)]
        return entries[nth]


def flags_of(mnemonic):
    if mnemonic == "syscall":
        return BRANCH | CALL | SYSCALL
    for prefix, flags in [("call", CALL), ("ret", RETURN), ("jmp", 0), ("j", CONDITIONAL)]:
        if mnemonic.startswith(prefix):
            return BRANCH | flags
    return 0


@functools.cache
def stepped():
    path = build("calltree", "-O2", "-static", "-fno-pie", "-no-pie", "-Wl,--build-id=sha1")
    ips = [int(line, 16) for line in run(build("stepper"), path).stdout.split()]
    wanted, known, function, start = set(ips), {}, "", 0
    for line in run("objdump", "-d", "--insn-width=15", path).stdout.splitlines():
        if line.endswith(">:"):
            function, start = line[line.index("<") + 1 : -2], int(line.split()[0], 16)
        elif line.count("\t") >= 2 and (ip := int(line.split(":")[0], 16)) in wanted:
            _, code, text = line.split("\t", 2)
            words = [w for w in text.split() if w not in ("addr32", "bnd", "notrack", "repz")]
            flags = flags_of(words[0])
            known[ip] = Instruction(
                ip, bytes.fromhex(code), function, ip - start, flags, "*" in text
            )
    headers = run("readelf", "-lnW", path).stdout
    code = re.search(r"LOAD +(\S+) (\S+) \S+ (\S+) \S+ R E", headers)
    offset, address, size = (int(number, 16) for number in code.groups())
    build_id = bytes.fromhex(re.search(r"Build ID: (\w+)", headers)[1])
    segment = (address & ~0xFFF, (address % 4096 + size + 0xFFF) & ~0xFFF, offset & ~0xFFF)
    return Program(path, build_id, segment, [known[ip] for ip in ips])


class Trace:
    """The packets of one buffer, and the branches that a decoder must find in them."""

    def __init__(self, timed=True, psb_period=200, cpu=-1, tid=-1):
        self.data, self.timed, self.psb_period = bytearray(), timed, psb_period
        self.cpu, self.tid = cpu, tid
        self.branches = []
        """(tid, from, to, flags)"""
        self.tsc = 1000
        self._bits, self._calls, self._last_ip, self._last_psb = [], [], 0, None

    def packet(self, data):
        if self._bits:
            bits, self._bits = int("1" + "".join(self._bits), 2), []
            self.data += bytes([bits << 1])
        self.data += data

    def bit(self, taken):
        if len(self._bits) == 6:
            self.packet(b"")
        self._bits.append(str(int(taken)))

    def address(self, kind, ip):
        differing, self._last_ip = (ip ^ self._last_ip).bit_length(), ip
        form = 1 if differing <= 16 else 2 if differing <= 32 else 3
        self.packet(bytes([kind | form << 5]) + ip.to_bytes(8, "little")[: 2 * form])

    def forget_calls(self):
        """No return to a call that was made so far is compressed."""
        self._calls = []

    def time(self):
        if self.timed:
            self.packet(b"\x19" + self.tsc.to_bytes(7, "little"))

    def synchronize(self, ip=None):
        self.packet(PSB)
        self._calls, self._last_ip, self._last_psb = [], 0, len(self.data)
        self.time()
        self.packet(b"\x99\x01")
        if ip:
            self.address(FUP, ip)
        self.packet(b"\x02\x23")

    def begin(self, tid, ip):
        if self._last_psb is None:
            self.synchronize()
        self.time()
        self.packet(b"\x99\x01")
        self.address(TIP_ENABLE, ip)
        self.branches.append((tid, 0, ip, BRANCH | TRACE_BEGIN))

    def overflow(self, tid, ip):
        """Packets were dropped, and tracing goes on at `ip`."""
        self.packet(b"\x02\xf3")
        self._calls, self._last_ip = [], 0
        self.address(FUP, ip)
        self.branches.append((tid, 0, ip, BRANCH | TRACE_BEGIN))

    def interrupt(self, tid, ip):
        self.time()
        self.address(FUP, ip)
        self.packet(bytes([TIP_DISABLE]))
        self.branches.append((tid, ip, 0, BRANCH | ASYNC | TRACE_END))

    def follow(self, tid, steps, start, stop):
        """Runs steps[start:stop], with tracing on."""
        for at in range(start, stop):
            step, to = steps[at], steps[at + 1].ip if at + 1 < len(steps) else None
            self.tsc += 10
            if len(self.data) - self._last_psb > self.psb_period:
                self.synchronize(step.ip)
            if step.flags & SYSCALL:
                self.packet(bytes([TIP_DISABLE]))
                self.branches.append((tid, step.ip, 0, step.flags | TRACE_END))
                if to:
                    self.begin(tid, to)
                continue
            if step.flags & CONDITIONAL:
                self.bit(to != step.after)
                if to == step.after:
                    continue
            elif step.flags & RETURN and self._calls[-1:] == [to]:
                self._calls.pop()
                self.bit(True)
            elif step.flags & RETURN:
                self.forget_calls()
                self.address(TIP, to)
            elif step.flags and step.indirect:
                self.address(TIP, to)
            if step.flags & CALL:
                self._calls = [*self._calls[-31:], step.after]
            if step.flags:
                self.branches.append((tid, step.ip, to, step.flags))

    def slice(self, tid, steps, start=0, stop=None):
        """One turn of a thread on a CPU."""
        self.begin(tid, steps[start].ip)
        self.follow(tid, steps, start, stop or len(steps))
        if stop:
            self.interrupt(tid, steps[stop].ip)
        return self


def padded(data):
    return bytes(data) + bytes(-len(data) % 8)


def record(kind, payload, misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(padded(payload))) + padded(payload)


def string(text):
    return struct.pack("<I", 64) + text.encode().ljust(64, b"\0")


class Recording:
    """A perf.data file, as `perf record -e intel_pt//u` writes it."""

    def __init__(self, program, per_cpu=False, timed=True, snapshots=False):
        self.program, self.per_cpu, self.timed = program, per_cpu, timed
        self.snapshots, self.path = snapshots, program.path
        self.records, self.chunks = [], []

    def side_band(self, kind, payload, tid, tsc, cpu=0, misc=2):
        time = struct.pack("<Q", nanoseconds(tsc)) if self.timed else b""
        trailer = struct.pack("<II", tid, tid) + time + struct.pack("<QQ", cpu, 1)
        self.records.append((tsc, record(kind, padded(payload) + trailer, misc)))

    def start(self, tid, name, tsc=2):
        self.side_band(
            3, struct.pack("<II", tid, tid) + name.encode() + b"\0", tid, tsc, misc=0x2002
        )
        self.map(tid, *self.program.segment, self.path, tsc + 2)
        return self

    def map(self, tid, address, size, offset, path, tsc=6):
        fields = struct.pack("<IIQQQ24xII", tid, tid, address, size, offset, 5, 2)
        self.side_band(10, fields + bytes(path) + b"\0", tid, tsc)

    def switch(self, tid, tsc, cpu, out=False):
        self.side_band(14, b"", tid, tsc, cpu, misc=0x2000 if out else 0)

    def exit(self, tid, tsc):
        self.side_band(4, struct.pack("<IIIIQ", tid, 1, tid, 1, nanoseconds(tsc)), tid, tsc)

    def add(self, trace, index=0, chunk_size=None, span=slice(None)):
        """Chunks end before a PSB; with `chunk_size`, inside packets too, which perf misreads."""
        trace.packet(b"")
        data = trace.data[span]
        points = [found.start() for found in re.finditer(re.escape(PSB), data)]
        starts = range(0, len(data), chunk_size) if chunk_size else [0, *points[5::5]]
        for start, stop in zip(starts, [*starts[1:], len(data)], strict=True):
            chunk = padded(data[start:stop])
            where = (start + (span.start or 0), trace.tsc, index, trace.tid, trace.cpu)
            if chunk:
                self.chunks.append(record(71, struct.pack("<QQQIii4x", len(chunk), *where)) + chunk)
        return self

    def write(self, path):
        ip, tid, time, cpu, identifier = 1, 2, 4, 128, 1 << 16
        sample_type = ip | tid | cpu | identifier | (time if self.timed else 0)
        exclude_kernel, sample_id_all, context_switch = 1 << 5, 1 << 18, 1 << 26
        flags = exclude_kernel | sample_id_all | (context_switch if self.per_cpu else 0)
        config = TSC_BIT if self.timed else 0
        attr = struct.pack("<IIQQQQQ", PMU, 112, config, 1, sample_type, 4, flags).ljust(112, b"\0")
        clock = [1, 1, TIME_ZERO, 1]
        modes = [2 if self.per_cpu else 0, self.snapshots, self.per_cpu]
        info = [PMU, *clock, TSC_BIT, 1 << 11, *modes, 1 << 9, 0xF << 14, 0, 0, 2, 0, 0]
        data = record(70, struct.pack("<Q17Q", 1, *info)) + b"".join(self.chunks)
        data += b"".join(bytes for _, bytes in sorted(self.records, key=lambda entry: entry[0]))

        build_id = struct.pack("<i24s", -1, self.program.build_id) + bytes(self.path) + b"\0"
        names = struct.pack("<II", 1, 112) + attr + struct.pack("<I", 1) + string("intel_pt//u")
        features = {
            2: record(0, build_id, misc=2),
            6: string("x86_64"),
            12: names + struct.pack("<Q", 1),
        }
        start = 104 + 8 + len(attr) + 16
        table, at = b"", start + len(data) + 16 * len(features)
        for section in features.values():
            table += struct.pack("<QQ", at, len(section))
            at += len(section)
        bits = sum(1 << bit for bit in features).to_bytes(32, "little")
        head = struct.pack("<8s8Q", b"PERFILE2", 104, 128, 112, 128, start, len(data), 0, 0) + bits
        ids = struct.pack("<Q", 1) + attr + struct.pack("<QQ", 104, 8)
        path.write_bytes(head + ids + data + table + b"".join(features.values()))
        return path


def one_thread(path, start=0, stop=None, timed=True, chunk_size=None, **options):
    """A per-thread recording of some of the program's steps, and its trace."""
    program, trace = stepped(), Trace(timed, tid=100, **options)
    trace.slice(100, program.steps, start, stop)
    recording = Recording(program, timed=timed).start(100, "calltree").add(trace, 0, chunk_size)
    recording.exit(100, trace.tsc + 1000)
    return recording.write(path), trace


def two_processes(path, turn=997):
    """A per-CPU recording of two processes that swap CPUs. Gives each turn's branches and times."""
    program = stepped()
    recording = Recording(program, per_cpu=True).start(100, "first").start(200, "second")
    traces, turns, now = [Trace(cpu=0), Trace(cpu=1)], [], 1000
    for number, start in enumerate(range(0, len(program.steps), turn)):
        stop = start + turn if start + turn < len(program.steps) else None
        for tid, trace in zip((100, 200), traces[:: -1 if number % 2 else 1], strict=True):
            recording.switch(tid, now, trace.cpu)
            trace.tsc, known = now + 100, len(trace.branches)
            trace.slice(tid, program.steps, start, stop)
            recording.switch(tid, trace.tsc + 100, trace.cpu, out=True)
            times = range(nanoseconds(now + 100), nanoseconds(trace.tsc) + 1)
            turns.append((tid, trace.cpu, times, trace.branches[known:]))
        now += 10 * turn + 1000
    for tid, trace in zip((100, 200), traces, strict=True):
        recording.add(trace, trace.cpu).exit(tid, now)
    return recording.write(path), turns
