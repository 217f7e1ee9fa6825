"""Registers, branch flags and data sources as the text that handler-style scripts get from perf."""

from __future__ import annotations

X86 = [
    *("AX", "BX", "CX", "DX", "SI", "DI", "BP", "SP", "IP", "FLAGS"),
    *("CS", "SS", "DS", "ES", "FS", "GS"),
    *(f"R{n}" for n in range(8, 16)),
]
ARM = [*(f"r{n}" for n in range(11)), "fp", "ip", "sp", "lr", "pc"]
ARM64 = [*(f"x{n}" for n in range(30)), "lr", "sp", "pc"]
# By EM_* number, in the order of each architecture's perf_regs.h.
REGISTERS = {3: X86, 62: X86, 40: ARM, 183: ARM64}


def registers(machine: int, taken: tuple[int, list[int]] | None) -> str:
    if taken is None or not taken[1]:
        return ""
    mask, values = taken
    known = REGISTERS.get(machine, [])
    names = (known[n] if n < len(known) else f"reg{n}" for n in range(64) if mask >> n & 1)
    return "".join(f"{name:>5}:{value:#x} " for name, value in zip(names, values))


# A letter for each bit of a decoded sample's flags, lowest first.
FLAG_LETTERS = "bcrosyiABExgh"
BRANCH_KINDS = {
    "b": "jmp",
    "bc": "call",
    "br": "return",
    "bo": "jcc",
    "bci": "int",
    "bri": "iret",
    "bcs": "syscall",
    "brs": "sysret",
    "by": "async",
    "bcyi": "hw int",
    "bA": "tx abrt",
    "bB": "tr strt",
    "bE": "tr end",
    "bcg": "vmentry",
    "bch": "vmexit",
}


def branch_flags(flags: int) -> tuple[str, str]:
    """The letters, and the column of `perf script -F flags`."""
    letters = "".join(letter for bit, letter in enumerate(FLAG_LETTERS) if flags >> bit & 1)
    plain = letters.replace("x", "")
    kind = BRANCH_KINDS.get(plain)
    for edge in "BE":
        if not kind and (inner := BRANCH_KINDS.get(plain.replace(edge, ""))):
            kind = f"{BRANCH_KINDS['b' + edge]:8}{inner}"
    return letters, f"{kind:15}{'(x)' if 'x' in letters else '':>6}" if kind else letters


# The parts of the kernel's perf_mem_data_src. The lowest bit of each says that it is not available.
OPERATIONS = ["N/A", "LOAD", "STORE", "PFETCH", "EXEC"]
LEVELS = [
    "L1",
    "LFB/MAB",
    "L2",
    "L3",
    "Local RAM",
    "Remote RAM (1 hop)",
    "Remote RAM (2 hops)",
    "Remote Cache (1 hop)",
    "Remote Cache (2 hops)",
    "I/O",
    "Uncached",
]
LEVEL_NUMBERS = {
    9: "CXL",
    10: "I/O",
    11: "Any cache",
    12: "LFB/MAB",
    13: "RAM",
    14: "PMEM",
    15: "N/A",
}
SNOOPS = ["N/A", "None", "Hit", "Miss", "HitM"]
NOT_AVAILABLE = 1 | 1 << 5 | 1 << 19 | 1 << 24 | 1 << 26


def named(bits: int, names: list[str]) -> list[str]:
    return [name for bit, name in enumerate(names) if bits >> bit & 1]


def lookup(bits: int, places: list[str]) -> str:
    outcome = " hit" if bits & 2 else " miss" if bits & 4 else ""
    return (" or ".join(places) or "N/A") + outcome


def data_source(value: int | None) -> tuple[int, str]:
    """The word, which for a sample that has none says "not available", and its meaning."""
    word = NOT_AVAILABLE if value is None else value
    levels = named(word >> 5, ["N/A"]) + named(word >> 8, LEVELS)
    if number := word >> 33 & 15:
        remote = "Remote " if word >> 37 & 1 else ""
        levels.append(remote + LEVEL_NUMBERS.get(number, f"L{number}"))
    snoops = named(word >> 19, SNOOPS) + named(word >> 38, ["Fwd", "Peer"])
    parts = [
        "OP " + next(iter(named(word, OPERATIONS)), "No"),
        "LVL " + lookup(word >> 5, levels),
        "SNP " + (" or ".join(snoops) or "N/A"),
        "TLB " + lookup(word >> 26, named(word >> 29, ["L1", "L2", "Walker", "Fault"])),
        "LCK " + next(iter(named(word >> 24, ["N/A", "Yes"])), "No"),
        "BLK " + ("".join(named(word >> 41, [" Data", " Addr"])) or " N/A"),
    ]
    return word, "|" + "|".join(parts)
