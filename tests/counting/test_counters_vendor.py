"""Vendors' real events and metrics, from the pmu-events folder of Debian's linux-source."""

import json
import os
from pathlib import Path

import pytest

from support.counting import (
    AMD,
    ARM,
    ARM_CORE,
    INTEL_CORE,
    INTEL_HYBRID,
    encodings,
    listed,
    machine,
    perfs_attr,
)

MODELS = {
    "alderlake": "GenuineIntel-6-97-2",
    "skylakex": "GenuineIntel-6-55-4",
    "sapphirerapids": "GenuineIntel-6-8F-8",
    "amdzen2": "AuthenticAMD-23-31-0",
    "amdzen4": "AuthenticAMD-25-11-1",
    "amdzen5": "AuthenticAMD-26-2-1",
}
NEOVERSE_N2, CORTEX_A55, CORTEX_A76 = (f"0x00000000410f{part}" for part in ("d490", "d050", "d0b0"))


@pytest.fixture
def source():
    folder = os.environ.get("PTRACE_LIVE_PMU_EVENTS_SOURCE")
    assert folder, "run `cargo xtask test`, or set PTRACE_LIVE_PMU_EVENTS_SOURCE"
    return Path(folder)


@pytest.fixture
def model(source, tmp_path):
    def environment(cpuid, pmus, midrs=()):
        chosen = {"PTRACE_LIVE_PMU_EVENTS": source, "PERF_CPUID": MODELS.get(cpuid, "")}
        return machine(tmp_path, pmus, midrs) | chosen

    return environment


def entries(folder, key):
    files = [path for path in folder.glob("*.json") if path.name != "metricgroups.json"]
    return [entry for path in files for entry in json.loads(path.read_text()) if key in entry]


@pytest.mark.parametrize("name", MODELS)
def test_every_metric_of_a_model_parses(source, model, name):
    lines = listed("metric", env=model(name, {"cpu": INTEL_CORE}))
    wanted = entries(source / "x86" / name, "MetricExpr")
    assert len(wanted) > 10
    found = {(line["name"], line["expression"]) for line in lines}
    assert found >= {(entry["MetricName"], entry["MetricExpr"].strip()) for entry in wanted}
    assert [line["problem"] for line in lines if "problem" in line] == []


@pytest.mark.parametrize(
    ("name", "pmus", "group"),
    [("amdzen4", AMD, "all"), ("alderlake", INTEL_HYBRID, "TopdownL2,TopdownL3")],
    ids=["amd", "intel"],
)
def test_metrics_find_all_their_events(model, name, pmus, group):
    lines = listed("-M", group, env=model(name, pmus))
    metrics = [line for line in lines if line["type"] == "metric"]
    assert len(metrics) > 30 and [line["problem"] for line in metrics if "problem" in line] == []


@pytest.mark.parametrize(
    ("name", "pmus", "event", "config", "config1"),
    [
        ("skylakex", {"cpu": INTEL_CORE}, "inst_retired.any", 0xC0, 0),
        ("skylakex", {"cpu": INTEL_CORE}, "UOPS_ISSUED.STALL_CYCLES", 0x180010E, 0),
        ("skylakex", {"cpu": INTEL_CORE}, "mem_trans_retired.load_latency_gt_32", 0x1CD, 32),
        ("skylakex", {"cpu": INTEL_CORE}, "frontend_retired.dsb_miss", 0x1C6, 0x11),
        ("amdzen2", AMD, "ex_ret_fus_brnch_inst", 0x1_0000_00D0, 0),
    ],
)
def test_events_are_encoded_as_perfs_own_tables_have_them(
    model, name, pmus, event, config, config1
):
    env = model(name, pmus)
    ((_, kind, ours, rest),) = encodings(event, env)
    assert (kind, ours, int(rest.get("config1", "0"), 16)) == (4, config, config1)
    if os.uname().machine == "x86_64":
        theirs = perfs_attr(event, env)
        assert (theirs["config"], theirs.get("config1", 0)) == (config, config1)


def test_an_event_of_both_kinds_of_core_has_each_ones_encoding(model):
    found = encodings("br_inst_retired.near_call", model("alderlake", INTEL_HYBRID))
    assert [it[1:3] for it in found] == [(10, 0xF9C4), (4, 0x2C4)]


def test_arm_has_standard_events_and_events_chosen_by_identifier(model):
    env = model(None, ARM, [NEOVERSE_N2] * 4)
    found = encodings("stall_slot_backend,hnf_cache_miss", env)
    assert [it[1:3] for it in found] == [(8, 0x3D), (11, 0x1_0005)]
    metrics = [line for line in listed("-M", "TopdownL1", env=env) if line["type"] == "metric"]
    assert len(metrics) == 4 and not any("problem" in line for line in metrics)


def test_arms_kinds_of_core_have_a_model_each(model):
    pmus = {
        "armv8_cortex_a55": {**ARM_CORE, "type": 8, "cpus": "0-1"},
        "armv8_cortex_a76": {**ARM_CORE, "type": 9, "cpus": "2-3"},
    }
    env = model(None, pmus, [CORTEX_A55] * 2 + [CORTEX_A76] * 2)
    assert [it[1] for it in encodings("inst_retired", env)] == [8, 9]
    assert [it[1] for it in encodings("stall_backend_ilock", env)] == [8]
