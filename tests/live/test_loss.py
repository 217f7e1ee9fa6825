"""Samples written plus samples reported lost equals the events that happened."""

import re

import pytest

from support import CPUS, LSEEK, RENAME, lost, numbers, of_type, samples, scaled

OPEN = "syscalls:sys_enter_openat"
WRITE = "syscalls:sys_enter_write"


@pytest.mark.live
@pytest.mark.versioned
@pytest.mark.brief
def test_a_tiny_ring_and_a_stalled_reader(workload, trace, engine):
    calls = scaled(1_000_000)
    target = workload()
    arguments = ["--engine", engine, "-m", "8K", "--meta", "--pid", target.pid, "-e", LSEEK]
    tracer = trace(*arguments, stalled=True)
    target.do(f"threads 2 seek 1000 {calls // 2}")
    lines = tracer.stop()

    assert lost(lines) > 0
    assert len(samples(lines)) + lost(lines) == calls
    assert (lines[-1]["samples"], lines[-1]["lost"]) == (len(samples(lines)), lost(lines))
    for tag in 1000, 1001:
        assert numbers(lines, tag) == sorted(set(numbers(lines, tag)))


def test_the_smallest_ring_beside_a_slow_second_event(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "-m", 1, "--pid", target.pid, "-e", WRITE, "-e", RENAME)
    target.start("thread repeat 100 write 10000 name driven")
    target.result()
    target.finish()
    lines = tracer.finish()
    # The workload's answer is one more write.
    assert len(samples(lines)) + lost(lines) == 1_000_000 + 1 + 100


@pytest.mark.live
@pytest.mark.versioned
def test_an_overflow_that_no_record_follows_is_reported(workload, trace, engine):
    target = workload()
    tracer = trace("--engine", engine, "-m", "16K", "--pid", target.pid, "-e", LSEEK)
    tracer.pause()
    target.do(f"pin {CPUS[-1]} seek 1000 5000")
    target.finish()
    tracer.resume()
    *kept, gap = tracer.finish()

    assert numbers(kept, 1000) == list(range(len(kept)))
    assert gap["time"] >= kept[-1]["time"]
    del gap["time"]
    assert gap == {
        "type": "lost",
        "cpu": CPUS[-1],
        "count": 5000 - len(kept),
        "reason": "ring_full",
    }


def test_loss_is_shown_where_the_gap_is_and_while_tracing(workload, trace, engine):
    target = workload()
    target.do(f"pin {CPUS[0]}")
    tracer = trace("--engine", engine, "-m", "16K", "--pid", target.pid, "-e", LSEEK)
    for tag in 1000, 1001:
        tracer.pause()
        target.do(f"seek {tag} 5000")
        tracer.resume()
        made = 5000 * (tag - 999)
        tracer.wait_for(lambda lines, made=made: len(samples(lines)) + lost(lines) == made)
    target.do("mark 1002 0")

    position = 0
    for line in tracer.stop():
        if line["type"] == "sample":
            assert divmod(position, 5000) == (line["fields"]["fd"] - 1000, line["fields"]["offset"])
        position += line.get("count", 1)
    assert position == 10_001


def test_lost_task_records_are_counted_apart(workload, trace, engine):
    target = workload()
    arguments = ["--engine", engine, "-m", "16K", "--task-events", "--pid", target.pid]
    tracer = trace(*arguments, "-e", LSEEK)
    tracer.pause()
    target.do("repeat 200000 name driven")
    target.do("seek 1000 10")
    lines = tracer.stop()

    assert (numbers(lines, 1000), lost(lines)) == (list(range(10)), 0)
    assert lost(lines, ["side_band"]) >= 200_000 - len(of_type(lines, "comm")) > 0


@pytest.mark.parametrize(("calls", "status"), [(10, 0), (5000, 3)])
def test_fail_on_loss(workload, trace, calls, status):
    target = workload()
    tracer = trace("--fail-on-loss", "-m", "16K", "--pid", target.pid, "-e", LSEEK)
    tracer.pause()
    target.do(f"seek 1000 {calls}")
    lines = tracer.stop(status=status)

    totals = tracer.stderr.splitlines()[-1]
    figures = [int(figure) for figure in re.findall(r"\d+", totals.replace(",", ""))]
    assert len(samples(lines)) in figures
    assert bool(re.search(r"-m\b|--mmap-pages", totals)) == bool(status)
    assert lost(lines) in figures or not status


def test_a_stalled_reader_costs_bounded_memory_and_never_blocks_the_target(workload, trace):
    target = workload()
    tracer = trace("-m", "1M", "--pid", target.pid, "-e", LSEEK, stalled=True)
    target.do("repeat 100 seek 1000 30000 sleep 10")
    assert tracer.memory() < 64 << 20
    tracer.interrupt()

    # Parsing every sample would take longer than the rest of the test.
    output = tracer.output
    counts = re.findall(rb'"count":(\d+),"reason":"ring_full"', output)
    assert output.count(b'"type":"sample"') + sum(map(int, counts)) == 3_000_000


@pytest.mark.live
@pytest.mark.parametrize("ring", ["4K", "1M"])
def test_records_of_every_size_keep_their_order_and_their_gaps(workload, trace, ring):
    """eBPF gathers small records before it writes them, and writes large ones at once."""
    lengths, rounds = [1, 30, 400, 3000, 4090], scaled(5000)
    target = workload()
    target.do(f"pin {CPUS[-1]}")
    tracer = trace("--engine", "bpf", "-m", ring, "--pid", target.pid, "-e", f"{LSEEK},{OPEN}")
    paths = ["/" + "x" * length for length in lengths]
    target.do(f"repeat {rounds} " + " ".join(f"seek 1000 7 open {path}" for path in paths))
    made = [call for path in paths for call in (*range(7), path)]

    position = 0
    for line in tracer.stop():
        if line["type"] == "sample":
            call = line["decoded"].get("filename", line["fields"].get("offset"))
            assert call == made[position % len(made)]
        position += line.get("count", 1)
    assert position == rounds * len(made)
    assert ring == "1M" or lost(tracer.lines) >= rounds
