"""Benchmarks of probes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cost_rows import SHORT, added_cost
from measure import Bench, Row, peak_memory, seconds
from summary_rows import summarize
from support import BINARY, build, run
from tools import bpftrace

UNITS = 460
"""Copies of one unit, with its functions renamed, make the large binary."""


def costs(bench: Bench) -> Iterator[Row]:
    program = build("driven")

    def row(title: str, step: str, event: str, fetch: str, theirs: str) -> Row:
        ours = summarize("-e", event, "--fetch", f"key={fetch}", "--by", "key")
        peer = bpftrace(f"{event} {{ @[{theirs}] = count(); }}")
        bursts = replace(SHORT, count=40)
        (our, their), fault = added_cost(bench, ours, peer, steps=step + " {}", bursts=bursts)
        return Row(title, "ns", our, ("bpftrace", their), at_most=1, fault=fault)

    sold, place = f"usdt:{program}:driven:sold", f"uprobe:{program}:place"
    yield row("Count by a static probe's string", "sell", sold, "arg0:string", "str(arg0)")
    yield row("Count by a uprobe's member", "order", place, "order->id", "*uptr((int64 *)arg0)")


def large_binary(folder: Path, units: int) -> Path:
    types = (
        f"struct s{n} {{ long id, {', '.join(f'm{m}' for m in range(12))}; }};"
        f"long f{n}(struct s{n} *it) {{ return it->id; }}\n"
        for n in range(1000)
    )
    (folder / "unit.c").write_text("".join(types))
    (folder / "main.c").write_text("int main(void) {}")
    run("cc", "-g", "-c", "unit.c", cwd=folder)
    for n in range(units):
        run("objcopy", f"--prefix-symbols=u{n}_", "unit.o", f"u{n}.o", cwd=folder)
    run("cc", "main.c", *(f"u{n}.o" for n in range(units)), cwd=folder)
    return folder / "a.out"


def attaching(bench: Bench) -> Iterator[Row]:
    units = bench.size(UNITS)
    large = large_binary(bench.scratch, units)
    sections = map(str.split, run("size", "-A", large).stdout.splitlines())
    dwarf = sum(int(it[1]) for it in sections if it and it[0].startswith(".debug")) / 1e6
    command = [BINARY, "-e", f"uprobe:{large}:u{units - 1}_f999", "--fetch", "it->m7", "--", "true"]
    title = f"A member of one function, in {dwarf:.0f} MB of DWARF"
    (taken,) = bench.medians(5, lambda: seconds(*command))
    yield Row(f"{title}: start to exit", "s", taken, under=2)
    yield Row(f"{title}: memory", "MB", peak_memory(bench, *command), under=300)
    many = [BINARY, "-e", f"uprobe:{build('shop', '-O2')}:many_*", "--", "true"]
    (taken,) = bench.medians(5, lambda: seconds(*many))
    yield Row("1,000 uprobes, start to exit", "s", taken, under=1)
