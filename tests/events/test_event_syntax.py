"""What an `-e` list asks of the kernel, and `list`."""

import re
from pathlib import Path

import pytest

from support import LSEEK, build, ptrace_live, run
from support.counting import AMD, ARM, INTEL_HYBRID, encodings, listed, machine, perfs_attr

DEVICES = Path("/sys/bus/event_source/devices")
COMPARED = [
    "type",
    "config",
    "config1",
    "config2",
    "bp_type",
    "pinned",
    "exclusive",
    "exclude_user",
    "exclude_kernel",
    "exclude_hv",
    "exclude_idle",
    "exclude_host",
    "precise_ip",
]


def assert_as_perf(event, env=None):
    ours, theirs = listed("-e", event, env=env)[0]["attr"], perfs_attr(event, env)
    ours = {key: int(str(value), 0) for key, value in ours.items()}
    assert {key: ours.get(key, 0) for key in COMPARED} == {
        key: theirs.get(key, 0) for key in COMPARED
    }, event


@pytest.mark.parametrize(
    "event",
    [
        "cs:k",
        "faults:uI",
        "task-clock:De",
        "dummy:G",
        "cycles:upp",
        "branches",
        "stalled-cycles-backend",
        "r1c4:h",
        "L1-icache-load-misses",
        "dTLB-stores",
        "node-prefetch-misses",
        "l1d-write-miss",
        "sched:sched_switch",
        "mem:0x1000",
        "mem:0x1000/8:w:u",
        "mem:4096/8:x",
        "software/config=3/",
        "1:2",
    ],
)
def test_events_are_encoded_as_perf_does(event):
    assert_as_perf(event)


def test_the_events_of_this_machines_pmus_are_encoded_as_perf_does():
    first_events = {}
    for path in sorted(DEVICES.glob("*/events/*")):
        if "." not in path.name and "?" not in path.read_text() and "topdown" not in path.name:
            first_events.setdefault(path.parts[-3], path.name)
    for pmu, name in {"software": "config=2", **first_events}.items():
        assert_as_perf(f"{pmu}/{name}/")
    pmus = {line["name"]: line["number"] for line in listed("pmu") if line["type"] == "pmu"}
    assert pmus == {path.name: int((path / "type").read_text()) for path in DEVICES.iterdir()}


def test_intel_hybrid(tmp_path):
    env = machine(tmp_path, INTEL_HYBRID)
    user = {"exclude_kernel": 1, "exclude_hv": 1}
    assert encodings("cycles:u,LLC-loads,r1c4,mem-loads,slots,cs", env) == [
        ("cpu_atom/cycles/u", 0, 10 << 32, user),
        ("cpu_core/cycles/u", 0, 4 << 32, user),
        ("cpu_atom/LLC-loads/", 3, 10 << 32 | 2, {}),
        ("cpu_core/LLC-loads/", 3, 4 << 32 | 2, {}),
        ("cpu_atom/r1c4/", 10, 0x1C4, {}),
        ("cpu_core/r1c4/", 4, 0x1C4, {}),
        ("cpu_atom/mem-loads/", 10, 0x5D0, {"config1": "0x3"}),
        ("cpu_core/mem-loads/", 4, 0x1CD, {"config1": "0x3"}),
        ("slots", 4, 0x400, {}),
        ("cs", 1, 3, {}),
    ]
    assert encodings("cpu_core/ldlat=30,mem-loads,period=7,name=slow/pp", env) == [
        ("slow", 4, 0x1CD, {"config1": "0x1e", "sample_period": 7, "precise_ip": 2})
    ]
    group = listed("-e", "{cycles,instructions,cs}", env=env)
    assert [(line["name"], line["group_position"], line.get("cpus")) for line in group] == [
        ("cpu_atom/cycles/", 0, [2, 3]),
        ("cpu_atom/instructions/", 1, [2, 3]),
        ("cpu_core/cycles/", 0, [0, 1]),
        ("cpu_core/instructions/", 1, [0, 1]),
        ("cs", 0, None),
    ]
    for event in ("imc/cas_count_read/", "uncore_imc_*/cas_count_read/", "cas_count_read"):
        lines = listed("-e", event, env=env)
        assert [(it["pmu"], it["attr"], it["cpus"], it["scale"], it["unit"]) for it in lines] == [
            (f"uncore_imc_{n}", {"type": 20 + n, "config": "0xf04"}, [0], 2**-14, "MiB")
            for n in (0, 1)
        ]
    assert [line["name"] for line in listed("cas_count", env=env)] == ["uncore_imc/cas_count_read/"]


def test_amd_splits_its_event_numbers(tmp_path):
    env = machine(tmp_path, AMD)
    core, fabric = "cpu/event=0x1c2,umask=3,inv,cmask=2/", "amd_df/event=0x2df,umask=0x7fe/"
    assert encodings(f"{core},{fabric},cycles,cpu/freq=99,cpu-cycles/", env) == [
        (core, 4, 0x1_0280_03C2, {}),
        (fabric, 12, 0x2_0700_FEDF, {}),
        ("cycles", 0, 0, {}),
        ("cpu/freq=99,cpu-cycles/", 4, 0x76, {"sample_period": 99, "freq": 1}),
    ]
    assert_as_perf(core, env)
    assert_as_perf(fabric, env)
    error = ptrace_live("list", "-e", "cpu/event=0x1000/", env=env, status=1).stderr
    assert "too large" in error and "0xfff" in error


def test_arm(tmp_path):
    env = machine(tmp_path, ARM)
    events = "CPU_CYCLES/long/,arm_cmn/watchpoint_up,wp_val=5/,arm_spe/inv_event_filter=2/,r11"
    assert [found[1:] for found in encodings(events, env)] == [
        (8, 0x11, {"config1": "0x1"}),
        (11, 0x7770, {"config1": "0x5"}),
        (12, 0, {"config3": "0x2"}),
        (4, 0x11, {}),
    ]
    error = ptrace_live("list", "-e", "arm_cmn/watchpoint_up/", env=env, status=1).stderr
    assert "needs a value for the term 'wp_val'" in error


@pytest.mark.parametrize(
    ("event", "status", "message"),
    [
        ("sched:sched_swtich", 1, "did you mean sched:sched_switch"),
        ("sched_switch", 1, "did you mean sched:sched_switch"),
        ("syscalls:lsek", 1, "did you mean syscalls:lseek"),
        ("syscalls:fstat", 1, "syscalls:newfstat"),
        ("syscalls:umount2", 1, "did you mean syscalls:umount?"),
        ("shed:*", 1, "did you mean sched:*"),
        ("page-fualts", 1, "did you mean page-faults"),
        ("cs:x", 2, "'x' is not a modifier"),
        ("cs/period=0/", 2, "above 0"),
        ("cs/call-graph=dwarf/", 2, "'call-graph' is not supported"),
        ("{cs,faults", 2, "lacks its '}'"),
        ("mem:here", 2, "mem:ADDRESS"),
        ("uprobe:/bin/sh", 2, "uprobe:/path/to/binary:function"),
        ("uprobe:/no/such/file:main", 1, "No such file"),
        ("uprobe:/dev/zero:main", 1, "not a regular file"),
        (f"uprobe:{__file__}:main", 1, "not an ELF"),
    ],
)
def test_errors_are_named(event, status, message):
    assert message in ptrace_live("list", "-e", event, status=status).stderr


@pytest.mark.parametrize("flags", [("-pie", "-fPIE"), ("-no-pie", "-fno-PIE")])
def test_a_probe_is_at_its_functions_place_in_the_file(flags):
    program = build("driven", *flags)
    dump = run("objdump", "--disassemble=main", "--file-offsets", program).stdout
    address, offset = re.search(r"(\w+) <main> \(File Offset: (\w+)\)", dump).groups()
    lines = listed("-e", f"uprobe:{program}:main,uretprobe:{program}:0x{address}")
    assert [line["offset"] for line in lines] == [int(offset, 16)] * 2
    error = ptrace_live("list", "-e", f"uprobe:{program}:mian", status=1).stderr
    assert "did you mean main" in error


def test_probes_know_symbol_versions(tmp_path):
    (tmp_path / "v.map").write_text("V1 { global: f; }; V2 { global: f; g; } V1;")
    (tmp_path / "v.c").write_text("""
        __attribute__((symver("f@V1"))) int old(void) { return 1; }
        __attribute__((symver("f@@V2"))) int new(void) { return 2; }
        static void *choose(void) { return new; }
        int g(void) __attribute__((ifunc("choose")));
    """)
    run("cc", "-shared", "-fPIC", "-s", "-Wl,--version-script=v.map", "v.c", cwd=tmp_path)
    names = ["f@V1", "old", "f", "f@V2", "f@@V2", "g", "new"]
    lines = listed("-e", ",".join(f"uprobe:./a.out:{name}" for name in names), cwd=tmp_path)
    old, new = lines[1]["offset"], lines[-1]["offset"]
    assert old != new and [line["offset"] for line in lines] == [old] * 2 + [new] * 5


@pytest.mark.live
def test_tracefs_is_found_elsewhere_or_mounted_unseen(tmp_path):
    wanted = int(Path("/sys/kernel/tracing/events/sched/sched_switch/id").read_text())
    hide = "umount -a -t tracefs; umount -R /sys/kernel/debug 2>/dev/null"
    unseen = f'{hide}; "$@" && ! grep tracefs /proc/mounts'
    moved = f'{hide}; mount -t tracefs none {tmp_path} && setpriv --bounding-set=-sys_admin "$@"'
    for script in (unseen, moved):
        (line,) = listed(
            "-e", "sched:sched_switch", prefix=["unshare", "-m", "sh", "-c", script, ""]
        )
        assert int(line["attr"]["config"], 16) == wanted
    prefix = ["unshare", "-m", "sh", "-c", f'{hide}; setpriv --bounding-set=-sys_admin "$@"', ""]
    error = ptrace_live("list", "-e", "sched:sched_switch", prefix=prefix, status=1).stderr
    assert "mount -t tracefs" in error


def test_globs_give_every_match():
    found = Path("/sys/kernel/tracing/events/syscalls").glob("sys_enter_[a-f]*/id")
    expected = sorted((f"syscalls:{it.parent.name}:u", int(it.read_text())) for it in found)
    assert len(expected) > 20
    assert sorted((it[0], it[2]) for it in encodings("syscalls:sys_enter_[a-f]*:u")) == expected


def test_list_shows_fields_and_metrics():
    (lseek,) = listed(LSEEK)
    assert {"name": "whence", "type": "unsigned int", "size": 8} in lseek["fields"]
    assert "    off_t offset\n" in ptrace_live("list", "--format", "text", LSEEK).stdout
    software = {line["name"]: line for line in listed("sw")}
    assert software["page-faults"]["aliases"] == ["faults"] and software["cpu-clock"]["supported"]
    metrics = {line["name"]: line for line in listed("metric")}
    assert (metrics["branch_miss_rate"]["scale"], metrics["branch_miss_rate"]["unit"]) == (100, "%")
    assert "CPUs_utilized" in [line["name"] for line in listed("defaul?")]
    assert "no event, PMU or metric" in ptrace_live("list", "no-such-thing", status=1).stderr
