"""The metric language and the pmu-events format, on made-up PMUs that count software events."""

import os

import pytest

from support import LSEEK, build, ptrace_live
from support.counting import (
    INTEL_HYBRID,
    SOFTWARE,
    by_name,
    listed,
    machine,
    stat,
    values,
    write_files,
)

CALLS = 600


def metric(name, expression, **keys):
    return {"MetricName": name, "MetricExpr": expression, **keys}


def computed(tmp_path, metrics, *args, pmus=None):
    """The lines for metrics over a command that makes `CALLS` calls."""
    env = machine(tmp_path, pmus or {"software": {"type": SOFTWARE}})
    folder = write_files(tmp_path / "own", {"metrics.json": metrics})
    names = ",".join(it["MetricName"] for it in metrics if "MetricName" in it)
    command = [build("driven"), "seek", 1000, CALLS]
    return by_name(stat("--pmu-events", folder, "-M", names, *args, "--", *command, env=env))


def test_the_language(tmp_path):
    expected = {
        "calls + 2 * 3 - -4": 610,
        "calls / 10 / 6 - 1 - 2": 7,
        "(calls + 1) % 7": 6,
        "1.5e2 + .5": 150.5,
        "min(calls, 5) + max(CALLS, 5)": 605,
        "d_ratio(calls, 0) + d_ratio(calls, 4)": 150,
        "1 if calls < 5 else 2 if calls > 5 else 3": 2,
        "calls > 1 & calls > 700 | calls > 2": 1,
        "(calls > 1) ^ 1": 0,
        "calls / 0 if calls < 1 else 8": 8,
        r"missing\-event if has_event(missing\-event) else has_event(cs)": 1,
        "missing if #target_cpu else source_count(cs)": 1,
        "#num_cpus_online * 1000 + #num_cores * 100 + #num_packages * 10 + #SMT_on": 4211,
        "#num_cpus + #num_dies + #core_wide + #has_pmem": 5,
        r"software@config\=2@ - page\-faults": 0,
        " + ".join(["calls"] * 5000): 5000 * CALLS,
    }
    metrics = [metric(f"m{at}", expression) for at, expression in enumerate(expected)]
    lines = computed(tmp_path, [metric("calls", LSEEK), *metrics])
    assert {it["MetricExpr"]: lines[it["MetricName"]].get("value") for it in metrics} == expected


def test_scales_thresholds_and_time(tmp_path):
    lines = computed(
        tmp_path,
        [
            metric("share", f"{LSEEK} / 1000", ScaleUnit="100%", MetricThreshold="share > 0.5"),
            metric("low", "share / 2", MetricThreshold="low > 0.1 & share > 0.7"),
            metric("blind", "share", MetricThreshold="missing > 1"),
            metric("seconds", "duration_time", ScaleUnit="1e3ms"),
        ],
    )
    shown = {
        name: (it["value"], it.get("unit"), it.get("over_threshold")) for name, it in lines.items()
    }
    assert shown["share"] == (60, "%", True)
    assert (shown["low"], shown["blind"]) == ((0.3, "", False), (0.6, "", None))
    assert lines["seconds"]["value"] == pytest.approx(lines["seconds"]["duration"] / 1e6)


def test_a_metric_that_cannot_be_computed_has_no_value_and_harms_no_other(tmp_path):
    doubling = [metric(f"d{n}", f"d{n + 1} + d{n + 1}") for n in range(60)] + [metric("d60", "1")]
    deep = [metric(f"n{n}", f"n{n + 1}") for n in range(300)] + [metric("n300", "1")]
    failing = [
        metric("by_zero", f"1 / ({LSEEK} - {CALLS})"),
        metric("lacking", "no_such_event"),
        metric("hen", "egg"),
        metric("egg", "hen"),
        metric("strange", "#num_core"),
    ]
    lines = computed(tmp_path, failing + doubling + deep)
    assert lines["d0"]["value"] == 2**60 and lines["by_zero"]["status"] == "undefined"
    reasons = {"lacking": "no_such_event", "hen": "by itself", "strange": "num_cores", "n0": "256"}
    for name, reason in reasons.items():
        assert "value" not in lines[name] and reason in lines[name]["reason"]


def test_each_kind_of_core_counts_on_its_own_cpus(tmp_path):
    first, *_, last = sorted(os.sched_getaffinity(0))
    core = {"type": SOFTWARE, "format/event": "config:0-7"}
    env = machine(
        tmp_path, {"cpu_core": {**core, "cpus": first}, "cpu_atom": {**core, "cpus": last}}
    )
    entries = [
        {"Unit": pmu, **entry}
        for pmu in ("cpu_core", "cpu_atom")
        for entry in (
            {"EventName": "MEM.FAULTS", "EventCode": "0x2"},
            metric("pages", "MEM.FAULTS"),
        )
    ]
    write_files(
        tmp_path / "x86", {"mapfile.csv": "Made-1-2,v1,model,core", "model/all.json": entries}
    )
    env |= {"PTRACE_LIVE_PMU_EVENTS": tmp_path, "PERF_CPUID": "Made-1-2-3"}
    steps = ["pin", first, "fault", 1000, "pin", last, "fault", 3000]
    lines = stat("-M", "pages", "--", build("driven"), *steps, env=env)
    pages = {line["pmu"]: line["value"] for line in lines if line["type"] == "metric"}
    assert 1000 <= pages["cpu_core"] < 1500 and 3000 <= pages["cpu_atom"] < 3500
    other = ptrace_live(
        "stat", "-M", "pages", "--", "true", env=env | {"PERF_CPUID": "Made-9-9-9"}, status=1
    )
    assert "no model for Made-9-9-9" in other.stderr


def test_a_metrics_hardware_events_are_grouped(tmp_path):
    metrics = [
        metric(
            "retiring", r"topdown\-retiring / (topdown\-retiring + cpu_core@r11@ + cpu_core@r12@)"
        ),
        metric("again", "cpu_core@r12@ / cs"),
        metric("apart", "cpu_core@r21@ / cpu_core@r22@", MetricConstraint="NO_GROUP_EVENTS"),
    ]
    folder = write_files(tmp_path / "own", {"metrics.json": metrics})
    env = machine(tmp_path, INTEL_HYBRID)
    lines = listed("--pmu-events", folder, "-M", "retiring,again,apart", env=env)
    events = [it for it in lines if it["type"] == "encoding"]
    assert [(it["name"], it.get("group_position"), "weak_group" in it) for it in events] == [
        ("cpu_core/slots/", 0, False),
        ("topdown-retiring", 1, False),
        ("cpu_core/r11/", 0, True),
        ("cpu_core/r12/", 1, True),
        ("cs", None, False),
        ("cpu_core/r21/", None, False),
        ("cpu_core/r22/", None, False),
    ]


def test_a_weak_group_is_taken_apart_where_it_cannot_be_opened():
    # No CPU has both members, so they cannot be counted together.
    first, *_, last = sorted(os.sched_getaffinity(0))
    group = f"{{faults/cpu={first},name=a/,faults/cpu={last},name=b/}}"
    command = ["--", build("driven"), "pin", first, "fault", 500, "pin", last, "fault", 500]
    assert values(stat("-e", group, *command))["b"] is None
    assert min(values(stat("-e", f"{group}:W", *command)).values()) >= 500


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.json": {"MetricName": "m"}}, "a.json is not a list"),
        ({"a.json": [metric("m", "1 + * 2")]}, "bad metric m: expected a number"),
        ({"a.json": [metric("m", "(" * 9999)]}, "64 levels"),
        ({"a.json": [{"EventName": "e", "EventCode": "zz"}]}, "EventCode, 'zz', is not a number"),
        ({"mapfile.csv": "Made-1-2;v1;model;core"}, "line 1 of"),
        ({"mapfile.csv": "Made-1-2,v1,gone,core"}, "gone"),
        ({"a.json": [metric("", "1 + 2")]}, "the metric '1 + 2' has no name"),
        ({"notes.txt": ""}, "neither a mapfile.csv"),
    ],
)
def test_a_bad_folder_is_explained(tmp_path, files, message):
    args = ["--pmu-events", write_files(tmp_path, files), "-M", "m", "--", "true"]
    assert message in ptrace_live("stat", *args, env={"PERF_CPUID": "Made-1-2-3"}, status=1).stderr
