"""Symbols in recordings that this machine cannot make: of arm64, and of modules and eBPF."""

import re
import struct

from support import json_lines, ptrace_live, run, samples
from support.intel_pt import padded, record, string

KERNEL, USER = 1, 2
IP, TID, CALLCHAIN, USER_REGS, USER_STACK = 1, 2, 32, 1 << 12, 1 << 13

ARM64 = """
    .macro function name
    .globl \\name
    .type \\name, %function
\\name:
    .cfi_startproc
    .endm
    .macro end name
    .cfi_endproc
    .size \\name, . - \\name
    .endm

    function leaf
    nop
in_leaf:
    ret
    end leaf

    function handler
    paciasp
    .cfi_negate_ra_state
    str x30, [sp, -48]!
    .cfi_def_cfa_offset 48
    .cfi_offset 30, -48
    bl leaf
in_handler:
    nop
    end handler

    function trampoline
    mov x8, 139
    svc 0
    end trampoline

    function interrupted
    ret
    end interrupted

    function start
    .cfi_undefined 30
    bl interrupted
in_start:
    nop
    end start
"""


def write(path, arch, sample_type, records, registers=0):
    attr = struct.pack("<IIQQQ48xQII", 1, 96, 0, 1, sample_type, registers, 8192, 0)
    head = record(64, attr + struct.pack("<Q", 1)) + record(80, struct.pack("<Q", 6) + string(arch))
    path.write_bytes(b"PERFILE2" + struct.pack("<Q", 16) + head + b"".join(records))
    return path


def mapping(pid, start, size, offset, name, mode):
    return record(1, struct.pack("<iiQQQ", pid, pid, start, size, offset) + name + b"\0", mode)


def script(*args):
    return samples(json_lines(ptrace_live("script", "-g", *args).output))


def test_arm64_stacks_and_stubs(tmp_path):
    source, library, base = tmp_path / "arm.s", tmp_path / "arm.so", 0xFFFF_8000_0000
    source.write_text(ARM64)
    run("aarch64-linux-gnu-as", "-march=armv8.3-a", source, "-o", tmp_path / "arm.o")
    run("aarch64-linux-gnu-ld", "-shared", "--eh-frame-hdr", tmp_path / "arm.o", "-o", library)
    listing = run("aarch64-linux-gnu-objdump", "-d", library).stdout
    at = {name: base + int(ip, 16) for ip, name in re.findall(r"(?m)^(\w+) <(.+)>:", listing)}

    def sample(pc, link, stack=b""):
        registers = struct.pack("<QQQQQ", 2, 0, link, 0x7000, pc)
        size = struct.pack("<Q", len(stack))
        copy = size + stack + size if stack else size
        return record(9, struct.pack("<QIIQ", pc, 7, 7, 0) + registers + copy, USER)

    # The handler's signed return address, and then the registers that the kernel saved.
    saved = struct.pack("<QQQQ", 0, at["in_start"], 0x9000, at["interrupted"])
    stack = struct.pack("<Q40x544x", at["trampoline"] | 0x5A << 48) + saved
    records = [
        mapping(7, base, 4096, 0, bytes(library), USER),
        sample(at["in_leaf"], at["in_handler"], stack),
        sample(at["leaf@plt"] + 4, 0),
    ]
    sample_type = IP | TID | CALLCHAIN | USER_REGS | USER_STACK
    path = write(tmp_path / "arm.data", "aarch64", sample_type, records, registers=0b1111 << 29)
    deep, stub = script("-i", path, "--symfs", "/")
    chain = [frame.get("symbol") for frame in deep["callchain"]]
    assert chain == ["leaf", "handler", "trampoline", "interrupted", "start"]
    assert (stub["symbol"], stub["sym_offset"]) == ("leaf@plt", 4)


def test_modules_and_ebpf_programs(tmp_path):
    text, module, moved, program = (
        0xFFFF_FFFF_0000_0000 | high << 24 for high in (129, 192, 193, 194)
    )
    (tmp_path / "kallsyms").write_text(
        f"{text:x} T _text\n{text + 4096:x} T _etext\n"
        f"{module:x} t probe\t[snd_hda]\n{module + 64:x} t remove\t[snd_hda]\n"
        f"{moved:x} t read\t[ext4]\n{program:x} t bpf_prog_of_another_day\t[bpf]\n"
    )

    def sample(ip):
        return record(9, struct.pack("<QII", ip, 7, 7), KERNEL)

    def announce(flags):
        return record(17, struct.pack("<QIHH", program, 32, 1, flags) + padded(b"bpf_prog_a\0"))

    file = b"/lib/modules/6.1/snd-hda.ko.xz"
    records = [
        mapping(-1, text, 4096, text, b"[kernel.kallsyms]_text", KERNEL),
        mapping(-1, module, 8192, 0, file, KERNEL),
        mapping(-1, moved, 8192, 0, b"[xfs]", KERNEL),
        *(sample(module + 63), sample(moved + 1)),
        *(announce(0), sample(program + 8), announce(1), sample(program + 8)),
    ]
    path = write(tmp_path / "kernel.data", "x86_64", IP | TID, records)
    lines = script("-i", path, "--kallsyms", tmp_path / "kallsyms")
    assert [(line.get("symbol"), line.get("dso")) for line in lines] == [
        ("probe", file.decode()),
        (None, "[xfs]"),
        ("bpf_prog_a", "[bpf]"),
        (None, None),
    ]


def test_a_frame_is_named_anew_for_each_process_and_after_each_change(tmp_path):
    base, text, program = 0x10_0000, 0xFFFF_FFFF_8100_0000, 0xFFFF_FFFF_C000_0000
    (tmp_path / "kallsyms").write_text(f"{text:x} T _text\n{text + 4096:x} T _etext\n")
    for name in "ab":
        source = f".globl {name}\n.type {name}, %function\n{name}: .fill 64\n.size {name}, 64\n"
        (tmp_path / "x.s").write_text(source)
        run("aarch64-linux-gnu-as", tmp_path / "x.s", "-o", tmp_path / "x.o")
        run("aarch64-linux-gnu-ld", "-shared", tmp_path / "x.o", "-o", tmp_path / f"{name}.so")
    inside = int(re.search(r"(\w+) T a", run("nm", tmp_path / "a.so").stdout)[1], 16) + 8

    def sample(pid):
        chain = [2**64 - 128, program, 2**64 - 512, base + inside]
        return record(9, struct.pack("<QII5Q", program, pid, pid, 4, *chain), KERNEL)

    def load(name):
        return record(17, struct.pack("<QIHH", program, 32, 1, 0) + padded(name))

    def library(pid, name):
        return mapping(pid, base, 4096, 0, b"/%s.so" % name, USER)

    records = [mapping(-1, text, 4096, text, b"[kernel.kallsyms]_text", KERNEL), load(b"one\0")]
    records += [library(7, b"a"), library(8, b"b"), sample(7), sample(7), sample(8), sample(9)]
    records += [sample(7), library(7, b"b"), load(b"two\0"), sample(7)]
    path = write(tmp_path / "x.data", "aarch64", IP | TID | CALLCHAIN, records)
    lines = script("-i", path, "--symfs", tmp_path, "--kallsyms", tmp_path / "kallsyms")
    assert [[frame.get("symbol") for frame in line["callchain"]] for line in lines] == [
        *(["one", name] for name in ("a", "a", "b", None, "a")),
        ["two", "b"],
    ]
