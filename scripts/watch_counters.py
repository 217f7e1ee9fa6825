#!/usr/bin/env python3
"""Counts and metrics of the machine or of one process, with their recent past, redrawn live.

scripts/watch_counters.py -e sched:sched_switch,page-faults -M CPUs_utilized
"""

import argparse
import contextlib
import itertools
import re
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterator

import perf

BARS = " ▁▂▃▄▅▆▇█"
HISTORY = 30


def places(events: perf.evlist) -> set[tuple[int, int]]:
    return {pair for event in events for pair in itertools.product(event.cpus(), event.threads())}


def counts(events: perf.evlist) -> Iterator[tuple[str, float]]:
    """What each event has added since the last call, scaled if it had to share its PMU."""
    for event in events:
        reads = [event.read(cpu, tid) for cpu in event.cpus() for tid in event.threads()]
        total = sum(read.val * read.ena / read.run for read in reads if read.run)
        yield str(event).removeprefix("evsel(").removesuffix(")"), total


def metrics(events: perf.evlist, scale_units: dict[str, str]) -> Iterator[tuple[str, float]]:
    """Each metric since the last call, for each CPU or thread."""
    for name, (cpu, tid) in itertools.product(events.metrics(), sorted(places(events))):
        parts = re.fullmatch(r"([\d.]+(?:[eE][-+]?\d+)?)?(.*)", scale_units[name])
        scale, unit = parts.groups() if parts else (None, "")
        # It raises TypeError on a kind of core that the metric is not for.
        with contextlib.suppress(TypeError):
            value = events.compute_metric(name, cpu, tid) * float(scale or 1)
            yield f"{name} [{unit}] {f'cpu{cpu}' if tid == -1 else f'tid{tid}'}", value
    list(counts(events))  # Only a read moves the start of the next interval.


def sparkline(values: deque[float]) -> str:
    top = max(values) or 1
    return "".join(BARS[max(round(value / top * (len(BARS) - 1)), 0)] for value in values)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-e", "--events", default="context-switches,page-faults")
    parser.add_argument("-M", "--metrics", default="CPUs_utilized")
    parser.add_argument("-p", "--pid", type=int, help="the threads that this process has now")
    parser.add_argument("-I", "--interval", type=float, default=1, help="in seconds")
    args = parser.parse_args()

    cpus = perf.cpu_map("-1") if args.pid else perf.cpu_map()
    threads = perf.thread_map(args.pid or -1)
    counted = perf.parse_events(args.events, cpus, threads)
    computed = perf.parse_metrics(args.metrics, None, cpus, threads)
    scale_units = {metric["MetricName"]: metric.get("ScaleUnit", "") for metric in perf.metrics()}
    counted.open()
    computed.open()

    history: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=HISTORY))
    clear = "\033[H\033[J" if sys.stdout.isatty() else ""
    while True:
        time.sleep(args.interval)
        rows = []
        for name, value in [*counts(counted), *metrics(computed, scale_units)]:
            history[name].append(value)
            rows.append(f"{name:<40} {value:>18,.2f}  {sparkline(history[name])}\n")
        print(clear + "".join(rows), flush=True)


if __name__ == "__main__":
    try:
        main()
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except OSError as error:
        sys.exit(f"watch_counters: {error}")
