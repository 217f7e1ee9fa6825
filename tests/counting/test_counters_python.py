"""The counting half of the `perf` module, and the viewer that is built on it."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import perf
import pytest

import support
from support import LSEEK, ROOT, build, wait_until
from support.counting import INTEL_HYBRID, machine, write_files


def following(target):
    return perf.cpu_map("-1"), perf.thread_map(target.pid)


def test_reads_are_exact_differences(workload):
    target = workload()
    events = perf.parse_events(f"{{{LSEEK},faults}}", *following(target))
    calls = events[0]
    with pytest.raises(OSError, match="not open"):
        calls.read(-1, target.pid)
    events.open()
    for count in (700, 0, 5):
        target.do(f"seek 1000 {count}")
        read = calls.read(-1, target.pid)
        assert read.val == count and read.ena == read.run > 0
    events.disable()
    target.do("seek 1000 9")
    assert calls.read(-1, target.pid).val == 0
    with pytest.raises(TypeError, match=r"^CPU 0 is not part of evsel's CPUs$"):
        calls.read(0, target.pid)
    with pytest.raises(TypeError, match=r"^Thread 1 is not part of evsel's threads$"):
        calls.read(-1, 1)
    events.close()
    events.open()
    target.do("seek 1000 3")
    assert calls.read(-1, target.pid).val == 3
    events.close()


def test_a_member_reads_its_own_value_from_a_group(workload):
    target = workload()
    events = perf.parse_events(f"{{faults,{LSEEK}}}", *following(target))
    for event in events:
        event.read_format |= perf.FORMAT_GROUP | perf.FORMAT_ID
    events.open()
    target.do("fault 50 seek 1000 8")
    read = events[1].read(-1, target.pid)
    assert (read.val, [read.id]) == (8, events[1].ids)
    events.close()


def test_counts_values():
    values = perf.counts_values()
    values.values = [1, 2, 3, 4, 5]
    values.run = 9
    assert (values.val, values.lost, values.values) == (1, 5, [1, 2, 9, 4, 5])
    with pytest.raises(IndexError):
        values.values = [0] * 6


def test_metrics_are_computed_since_the_last_read(workload):
    target = workload()
    events = perf.parse_metrics("Default", None, *following(target))
    assert events.metrics() == [
        "CPUs_utilized",
        "cs_per_second",
        "migrations_per_second",
        "page_faults_per_second",
    ]
    before = time.monotonic()
    events.open()
    target.do("fault 400 spin 50 sleep 50")
    events.disable()
    wall = time.monotonic() - before
    rate, used = (events.compute_metric(events.metrics()[n], -1, target.pid) for n in (3, 0))
    assert events.compute_metric("CPUs_utilized", -1, target.pid) == used
    counts = {str(event): event.read(-1, target.pid).val for event in events}
    clock = counts["evsel(task-clock)"] / 1e9
    assert rate == pytest.approx(counts["evsel(page-faults)"] / clock) and rate * clock >= 400
    assert clock / wall <= used <= clock / 0.1
    assert events.compute_metric("page_faults_per_second", -1, target.pid) == 0.0
    for metric, cpu in (("nothing", -1), ("CPUs_utilized", 0)):
        message = f"^Unknown metric '{metric}' for CPU '{cpu}' and thread '{target.pid}'$"
        with pytest.raises(TypeError, match=message):
            events.compute_metric(metric, cpu, target.pid)
    events.close()
    with pytest.raises(OSError, match="did you mean CPUs_utilized"):
        perf.parse_metrics("CPUs_utilised")


@pytest.mark.guest
def test_without_maps_every_cpu_is_counted():
    events = perf.parse_metrics("CPUs_utilized")
    assert (str(events), list(events.all_cpus())) == ("evlist([cpu-clock])", [0, 1, 2, 3])
    events.open()
    time.sleep(1)
    used = [events.compute_metric("CPUs_utilized", cpu, -1) for cpu in events.all_cpus()]
    assert used == [pytest.approx(1, rel=0.2)] * 4
    events.close()


def test_every_listed_event_and_metric_can_be_named():
    pmus = {pmu.name(): pmu for pmu in perf.pmus()}
    assert set(pmus) == set(os.listdir("/sys/bus/event_source/devices"))
    assert (str(pmus["software"]), repr(pmus["software"])) == ("software", "pmu(software)")
    assert {"name": LSEEK, "event_type_desc": "Tracepoint event"} in pmus.pop("tracepoint").events()
    for pmu in pmus.values():
        for event in (event for event in pmu.events() if "?" not in event["str"]):
            assert perf.parse_events(event["name"]) and perf.parse_events(event["encoding_desc"])
    assert perf.parse_events("software/page-faults/")[0].config == perf.COUNT_SW_PAGE_FAULTS
    metrics = {metric["MetricName"]: metric for metric in perf.metrics()}
    assert metrics["cs_per_second"]["MetricGroup"] == ["Default"]
    assert metrics["cs_per_second"]["ScaleUnit"] == "1cs/sec"
    assert perf.parse_metrics(",".join(metrics)).metrics() == list(metrics)


def test_a_hybrid_machine_with_a_vendors_folder(tmp_path, monkeypatch):
    event = {"EventName": "A.B", "EventCode": "0x3c", "BriefDescription": "Bs", "Deprecated": "1"}
    metric = {"MetricName": "m", "MetricExpr": "A.B / cycles"}
    entries = [{"Unit": pmu, **it} for pmu in ("cpu_core", "cpu_atom") for it in (event, metric)]
    folder = write_files(tmp_path / "own", {"front-end.json": entries})
    for name, value in {
        **machine(tmp_path, INTEL_HYBRID),
        "PTRACE_LIVE_PMU_EVENTS": folder,
    }.items():
        monkeypatch.setenv(name, str(value))
    events = {pmu.name(): pmu.events() for pmu in perf.pmus()}
    described = events["cpu_atom"][0]
    assert (described["name"], described["desc"], described["topic"]) == ("a.b", "Bs", "front end")
    assert described["encoding_desc"] == "cpu_atom/event=0x3c/" and described["deprecated"]
    assert events["uncore_imc_1"][0]["scale_unit"].endswith("MiB")
    assert [it["PMU"] for it in perf.metrics() if "PMU" in it] == ["cpu_core", "cpu_atom"]
    atom = perf.parse_metrics("m", pmu="cpu_atom", cpus=perf.cpu_map("0-3"))
    assert (str(atom), list(atom.all_cpus())) == (
        "evlist([cpu_atom/A.B/,cpu_atom/cycles/])",
        [2, 3],
    )


def test_the_stat_callback_gets_what_perf_stat_recorded(tmp_path):
    path = tmp_path / "stat.data"
    command = [build("driven"), "seek", 1000, 321]
    support.perf("stat", "record", "-o", path, "-e", f"{LSEEK},task-clock", "--", *command)
    seen = []
    perf.session(perf.data(str(path)), stat=lambda *both: seen.append(both)).process_events()
    assert [name for _, name in seen] == [LSEEK, "task-clock", None]
    assert seen[0][0].val == 321 and seen[-1][0].type == perf.RECORD_STAT_ROUND


def test_the_viewer_shows_counts_and_metrics(workload, spawn):
    target = workload()
    script = Path(ROOT, "scripts/watch_counters.py")
    args = ["-e", LSEEK, "-M", "CPUs_utilized", "-p", target.pid, "-I", 0.02]
    viewer = spawn(sys.executable, script, *args)

    def shown(name):
        rows = re.findall(rf"(?m)^{re.escape(name)} +([\d,.]+) ", viewer.stdout)
        return [float(value.replace(",", "")) for value in rows]

    viewer.expect(lambda: shown(LSEEK), "a first frame")
    target.do("seek 1000 2500 spin 50")
    wait_until(lambda: sum(shown(LSEEK)) >= 2500, "the calls")
    wait_until(lambda: max(shown(f"CPUs_utilized [CPUs] tid{target.pid}")) > 0, "the metric")
    viewer.signal(signal.SIGINT)
    viewer.wait()
    assert sum(shown(LSEEK)) == 2500 and "█" in viewer.stdout
