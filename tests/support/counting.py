"""Made-up sysfs trees and pmu-events folders, and ways to read what `stat` and `list` print."""

import json
import re

from . import json_lines, perf, ptrace_live

SOFTWARE = 1
"""A made-up PMU with this type counts for real: its `config` is a software event's number."""

INTEL_FORMATS = {
    "format/event": "config:0-7",
    "format/umask": "config:8-15",
    "format/edge": "config:18",
    "format/pc": "config:19",
    "format/any": "config:21",
    "format/inv": "config:23",
    "format/cmask": "config:24-31",
    "format/in_tx": "config:32",
    "format/offcore_rsp": "config1:0-63",
    "format/ldlat": "config1:0-15",
    "format/frontend": "config1:0-23",
}

TOPDOWN = [
    "retiring",
    "bad-spec",
    "fe-bound",
    "be-bound",
    "heavy-ops",
    "br-mispredict",
    "fetch-lat",
    "mem-bound",
]

INTEL_CORE = {
    **INTEL_FORMATS,
    "type": 4,
    "events/cpu-cycles": "event=0x3c",
    "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3",
    "events/slots": "event=0x00,umask=0x4",
    **{f"events/topdown-{name}": f"event=0,umask={0x80 + at}" for at, name in enumerate(TOPDOWN)},
}

IMC = {
    "cpumask": "0",
    "format/event": "config:0-7",
    "format/umask": "config:8-15",
    "events/cas_count_read": "event=0x04,umask=0x0f",
    "events/cas_count_read.scale": "6.103515625e-5",
    "events/cas_count_read.unit": "MiB",
}

INTEL_HYBRID = {
    "cpu_core": {**INTEL_CORE, "cpus": "0-1"},
    "cpu_atom": {
        **INTEL_FORMATS,
        "type": 10,
        "cpus": "2-3",
        "events/mem-loads": "event=0xd0,umask=0x5,ldlat=3",
    },
    "uncore_imc_0": {**IMC, "type": 20},
    "uncore_imc_1": {**IMC, "type": 21},
    "uncore_imc_free_running_0": {"type": 22, "cpumask": "0", "format/event": "config:0-7"},
}

AMD = {
    "cpu": {
        "type": 4,
        "format/event": "config:0-7,32-35",
        "format/umask": "config:8-15",
        "format/edge": "config:18",
        "format/inv": "config:23",
        "format/cmask": "config:24-31",
        "events/cpu-cycles": "event=0x76",
    },
    "amd_df": {
        "type": 12,
        "cpumask": "0,2",
        "format/event": "config:0-7,32-37",
        "format/umask": "config:8-15,24-27",
    },
    "amd_l3": {
        "type": 13,
        "cpumask": "0,2",
        "format/event": "config:0-7",
        "format/umask": "config:8-15",
        "format/enallslices": "config:46",
        "format/enallcores": "config:47",
        "format/sliceid": "config:48-50",
        "format/threadmask": "config:56-57",
    },
    "amd_umc_0": {
        "type": 14,
        "cpumask": "0",
        "format/event": "config:0-7",
        "format/rdwrmask": "config:8-9",
    },
}

ARM_CORE = {
    "format/event": "config:0-15",
    "format/long": "config1:0",
    "events/cpu_cycles": "event=0x0011",
    "caps/slots": "0x00000005",
}

ARM = {
    "armv8_pmuv3_0": {**ARM_CORE, "type": 8, "cpus": "0-3"},
    "arm_cmn_0": {
        "type": 11,
        "cpumask": "0",
        "identifier": "43602",
        "format/type": "config:0-15",
        "format/eventid": "config:16-26",
        "format/wp_val": "config1:0-63",
        "events/watchpoint_up": "type=0x7770,eventid=0x0,wp_val=?",
    },
    "arm_spe_0": {"type": 12, "cpumask": "0-3", "format/inv_event_filter": "config3:0-63"},
}


def write_files(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(json.dumps(content) if name.endswith(".json") else f"{content}\n")
    return root


def machine(folder, pmus, midrs=()):
    """The environment for one package of two cores with two threads each, and these PMUs."""
    files = {f"devices/system/cpu/{name}": "0-3" for name in ("online", "present")}
    for cpu in range(4):
        topology = f"devices/system/cpu/cpu{cpu}/topology"
        files[f"{topology}/core_cpus_list"] = "0-1" if cpu < 2 else "2-3"
        files[f"{topology}/package_cpus_list"] = "0-3"
    for cpu, midr in enumerate(midrs):
        files[f"devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"] = midr
    for pmu, own in pmus.items():
        files |= {f"bus/event_source/devices/{pmu}/{name}": text for name, text in own.items()}
    return {"SYSFS_PATH": write_files(folder / "sys", files)}


def listed(*args, **options):
    return json_lines(ptrace_live("list", *args, **options).output)


def encodings(events, env=None):
    """For each event that the list gives: its name, type, config, and the rest of its attr."""
    found = []
    for line in listed("-e", events, env=env):
        attr = dict(line["attr"])
        found.append((line["name"], attr.pop("type"), int(attr.pop("config"), 16), attr))
    return found


def perfs_attr(event, env=None):
    """The first attr that `perf stat -vv` tries for an event, with the fields that are not zero."""
    text = perf("stat", "-vv", "-e", event, "true", env=env, status=None).stderr
    block = text.split("perf_event_attr:\n")[1].split("-----")[0]
    fields = re.findall(r"(?m)^ +(?:\{.* (\w+) \}|(\w+)) +(0x[0-9a-f]+|\d+)\b", block)
    return {shared or name: int(value, 0) for shared, name, value in fields}


def stat(*args, **options):
    return json_lines(ptrace_live("stat", *args, **options).output)


def by_name(lines):
    named = {line.get("event") or line["name"]: line for line in lines}
    assert len(named) == len(lines)
    return named


def values(lines):
    return {name: line.get("value") for name, line in by_name(lines).items()}
