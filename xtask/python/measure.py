"""Interleaved rounds, and the rows of the table."""

from __future__ import annotations

import statistics
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HEADING = "| Row | ptrace-live | Peer | Ratio | Target | Met |\n" + "| --- " * 6 + "|"
TIMES = "\N{MULTIPLICATION SIGN}"


@dataclass(frozen=True)
class Bench:
    scratch: Path
    merge: Path
    quick: bool

    def size(self, full: int) -> int:
        return full // 20 if self.quick else full

    def medians(self, rounds: int, *trials: Callable[[], float]) -> list[float]:
        """Runs each trial in turn, round after round, so that drift falls on all alike."""
        results = [[trial() for trial in trials] for _ in range(1 if self.quick else rounds)]
        return [statistics.median(column) for column in zip(*results)]


def seconds(*command: object) -> float:
    """How long a command takes, with its output thrown away."""
    words = [str(word) for word in command]
    start = time.monotonic()
    done = subprocess.run(words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    took = time.monotonic() - start
    assert done.returncode == 0, f"{words} failed: {done.stderr.decode(errors='replace')}"
    return took


def peak_memory(bench: Bench, *command: object) -> float:
    """A command's largest resident size, in MB."""
    report = bench.scratch / "peak"
    seconds("time", "--format=%M", "--output", report, *command)
    return int(report.read_text()) * 1024 / 1e6


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Row:
    title: str
    unit: str
    ours: float
    peer: tuple[str, float] | None = None
    at_most: float | None = None
    """A target for the ratio to the peer, as is `at_least`."""
    at_least: float | None = None
    under: float | None = None
    """A target for our own figure."""
    fault: str = ""
    """What voids our figure, such as loss."""

    def __str__(self) -> str:
        peer = ratio = target = ""
        met = None
        if self.peer:
            name, theirs = self.peer
            quotient = self.ours / theirs
            peer, ratio = f"{name}: {figure(theirs)} {self.unit}", figure(quotient) + TIMES
            if self.at_most:
                target, met = f"at most {self.at_most:g}{TIMES}", quotient <= self.at_most
            if self.at_least:
                target, met = f"at least {self.at_least:g}{TIMES}", quotient >= self.at_least
        if self.under:
            target, met = f"under {self.under:g} {self.unit}", self.ours < self.under
        verdict = f"no: {self.fault}" if self.fault else {True: "yes", False: "no", None: ""}[met]
        cells = [self.title, f"{figure(self.ours)} {self.unit}", peer, ratio, target, verdict]
        return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
