"""`ptrace-live stat`."""

import os
import re
import signal
from pathlib import Path

import pytest

from support import LSEEK, PerfStat, build, json_lines, kernel_at_least, perf, ptrace_live, scaled
from support.counting import SOFTWARE, by_name, machine, stat, values

CPUS = sorted(os.sched_getaffinity(0))


def perf_counts(event):
    done = perf("stat", "-e", event, "true", status=None)
    return done.returncode == 0 and "<not supported>" not in done.stderr


@pytest.mark.live
@pytest.mark.parametrize(
    ("flags", "expected"), [([], 1 + 30 + 500), (["--no-follow"], 1 + 30)], ids=["all", "itself"]
)
def test_a_commands_calls_are_counted_exactly(flags, expected):
    program = build("driven")
    steps = ["mark", 1000, 0, "threads", 3, "seek", 1000, 10]
    script = f"{program} seek 1000 500; exec {program} {' '.join(map(str, steps))}"
    result = ptrace_live("stat", "-e", LSEEK, *flags, "--", "sh", "-c", script)
    if flags and not kernel_at_least(5, 13):
        assert "counts the processes that the target starts too" in result.stderr
        expected += 500
    line = by_name(json_lines(result.output))[LSEEK]
    assert (line["value"], line["status"], line["enabled"]) == (expected, "ok", line["running"])


@pytest.mark.live
@pytest.mark.since(5, 13)
def test_pid_tid_and_follow_are_exact_beside_a_noisy_twin(workload, trace):
    target, twin = workload(), workload()
    (parked,) = target.do("park 1")
    twin.do("background seek 2000 1000")
    selections = {
        ("--pid", target.pid): 1 + 20 + 300,
        ("--pid", target.pid, "--tid", parked): 1 + 20 + 300,
        ("--pid", target.pid, "--follow"): 1 + 20 + 300 + 4000,
        ("--tid", target.pid): 1,
        ("--tid", parked): 20,
    }
    counters = {flags: trace("stat", "-e", LSEEK, *flags) for flags in selections}
    target.do(f"seek 1000 1 on {parked} seek 1000 20")
    target.do("threads 3 seek 1000 100")
    target.do("fork seek 1000 4000")
    target.finish()
    assert {flags: values(it.finish())[LSEEK] for flags, it in counters.items()} == selections


def test_software_events_and_metrics_agree_with_perf(workload, trace, cleanup):
    target = workload()
    events = ["task-clock", "context-switches", "cpu-migrations", "page-faults"]
    target.pause()
    theirs = cleanup.enter_context(PerfStat("-e", ",".join(events), "-p", target.pid))
    ours = trace("stat", "--pid", target.pid)
    target.resume()
    target.do(f"repeat 5 pin {CPUS[0]} fault 300 sleep 1 pin {CPUS[-1]} spin 30")
    target.pause()
    lines, counts = by_name(ours.stop()), theirs.stop()
    clock = counts["task-clock"] / 1000
    assert counts["page-faults"] >= 1500 and counts["context-switches"] >= 5
    assert lines["page-faults"]["value"] == counts["page-faults"]
    assert lines["task-clock"]["value"] / 1e9 == pytest.approx(clock, rel=0.02)
    rates = {
        "cs_per_second": "context-switches",
        "migrations_per_second": "cpu-migrations",
        "page_faults_per_second": "page-faults",
    }
    for metric, event in rates.items():
        # A task that says it has stopped may have its last switch still to make.
        assert lines[event]["value"] == pytest.approx(counts[event], abs=2)
        rate = pytest.approx(counts[event] / clock, rel=0.02, abs=2.1 / clock)
        assert lines[metric]["value"] == rate
    used = lines["CPUs_utilized"]
    assert used["value"] == pytest.approx(clock / (used["duration"] / 1e9), rel=0.02)
    assert used["unit"] == "CPUs"


def test_cpus_utilized_agrees_with_perf_on_the_same_command():
    # Both count the command, and our wall time also has perf's start in it.
    command = [build("driven"), "spin", 300, "sleep", 300]
    ours = ptrace_live("stat", "--", "perf", "stat", "-x,", "-e", "task-clock", *command)
    clock, utilized = re.search(r"([\d.]+),msec,task-clock.*,([\d.]+),CPUs", ours.stderr).groups()
    line = by_name(json_lines(ours.output))["CPUs_utilized"]
    seconds = line["duration"] / 1e9
    extra_wall = seconds - float(clock) / 1000 / float(utilized)
    extra_cpu = line["value"] * seconds - float(clock) / 1000
    assert -0.01 < extra_cpu < len(CPUS) * extra_wall + 0.01


def test_hardware_events_count_where_there_is_a_pmu_and_are_unsupported_elsewhere():
    events = f"{{instructions,{LSEEK}}},no_such_pmu/event=1/"
    lines = by_name(
        stat("-e", events, "-M", "insn_per_cycle", "--", build("driven"), "seek", 1000, 9999)
    )
    assert lines[LSEEK]["value"] == 9999
    unsupported = ["no_such_pmu/event=1/"]
    if perf_counts("instructions"):
        counted = [it["value"] for name, it in lines.items() if "instructions" in name]
        assert sum(counted) > 9999 * 50 and 0.01 < lines["insn_per_cycle"]["value"] < 10
    else:
        unsupported += ["instructions", "insn_per_cycle"]
    for name in unsupported:
        assert lines[name]["status"] == "unsupported" and "value" not in lines[name]
        assert "PMU" in lines[name]["reason"]


def test_a_tasks_counts_for_each_cpu_are_not_scaled_up():
    on_pmu = next(filter(perf_counts, ["msr/tsc/", "instructions", "cpu-clock"]))
    first, last = CPUS[0], CPUS[-1]
    steps = f"pin {first} seek 1000 70 spin 40 pin {last} seek 1000 500 spin 40".split()
    lines = stat("--per-cpu", "-e", f"{LSEEK},{on_pmu}", "--", build("driven"), *steps)
    calls = {it["cpu"]: it["value"] for it in lines if it["event"] == LSEEK and it["value"]}
    assert calls == ({first: 70, last: 500} if first != last else {first: 570})
    for line in lines:
        assert line["enabled"] == pytest.approx(line["running"], rel=0.05)
    only_last = stat("-C", last, "-e", LSEEK, "--", build("driven"), *steps)
    assert values(only_last) == {LSEEK: calls[last]}


def test_intervals_add_up(workload, trace):
    target = workload()
    counter = trace("stat", "-I", 20, "-e", LSEEK, "--pid", target.pid)
    for done in (100, 200, 300):
        target.do("seek 1000 100")
        counter.wait_for(lambda lines, done=done: sum(it["value"] for it in lines) == done)
    target.do("seek 1000 7")
    lines = counter.stop(signal.SIGTERM)
    assert sum(line["value"] for line in lines) == 307 and len(lines) >= 4
    assert [line["time"] for line in lines] == sorted({line["time"] for line in lines})


def test_a_command_is_a_timer_and_gives_its_status(workload):
    target = workload()
    done = ptrace_live(
        "stat", "-e", "cs", "-p", target.pid, "--", "sh", "-c", "echo hi; exit 7", status=7
    )
    assert list(values(json_lines(done.output))) == ["cs"] and "hi\n" in done.stderr
    assert (
        values(stat("-d", "50ms", "-e", "duration_time", "-p", target.pid))["duration_time"] >= 5e7
    )
    assert "cannot run" in ptrace_live("stat", "--", "/no/such/program", status=1).stderr


def test_user_and_system_time_add_up_to_the_task_clock():
    counts = values(
        stat("-e", "user_time,system_time,task-clock", "--", build("driven"), "fork", "spin", 200)
    )
    assert 1.5e8 < counts["user_time"] + counts["system_time"] < counts["task-clock"] + 5e7


def test_the_table():
    command = [build("driven"), "seek", 1000, 12345]
    done = ptrace_live(
        "stat", "--format", "text", "-e", f"{LSEEK},nopmu/x/", "-M", "CPUs_utilized", "--", *command
    )
    rows = [row.split() for row in done.stdout.splitlines()]
    assert rows[:2] == [["12,345", LSEEK], ["<unsupported>", "nopmu/x/"]]
    assert rows[-1][1:] == ["CPUs", "CPUs_utilized"] and "no PMU 'nopmu'" in done.stderr


def test_instances_of_a_pmu_are_scaled_and_added_up(tmp_path):
    box = {
        "type": SOFTWARE,
        "format/event": "config:0-7",
        "events/touched": "event=2",
        "events/touched.scale": "0.25",
        "events/touched.unit": "quads",
    }
    env = machine(tmp_path, {"uncore_box_0": box, "uncore_box_1": box})
    args = ["-e", "faults,box/touched/", "--", build("driven"), "fault", 100]
    faults, merged = stat(*args, env=env)
    assert (merged["event"], merged["unit"]) == ("box/touched/", "quads")
    assert (merged["value"], merged["raw"]) == (faults["value"] / 2, faults["value"] * 2)
    apart = values(stat("--no-merge", *args, env=env))
    assert apart["uncore_box_0/touched/"] == apart["uncore_box_1/touched/"] == apart["faults"] / 4


def test_a_uprobe_counts_a_threads_calls(workload, trace):
    target = workload()
    libc = re.search(r"/\S*/libc\.so\S*", Path(f"/proc/{target.pid}/maps").read_text())[0]
    probes = [f"uprobe:{libc}:kill", f"uretprobe:{libc}:kill"]
    counter = trace("stat", "-e", ",".join(probes), "--tid", target.pid)
    target.do(f"repeat 40 signal {target.pid} 0")
    assert values(counter.stop()) == dict.fromkeys(probes, 40)
    assert "--tid" in ptrace_live("stat", "-e", probes[0], "-p", target.pid, status=2).stderr


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["--comms", "x"], 2, "--comms"),
        (["--uid", 0], 2, "--uid"),
        (["--tid", os.getpid(), "--follow"], 2, "--follow with --tid"),
        (["--pid", os.getpid(), "--cgroup", "/"], 2, "--cgroup"),
        (["-I", 0], 2, "1ms"),
        (["--pid", 2**31 - 1], 1, "no such process"),
        (["-C", 8000], 1, "CPU 8000"),
        (["--cgroup", "/no/such"], 1, "no such cgroup"),
        (["-M", "cpus_utilised"], 1, "did you mean CPUs_utilized"),
    ],
)
def test_what_cannot_be_honoured_is_refused(args, status, message):
    done = ptrace_live("stat", *args, "--", "true", status=status)
    assert message in done.stderr and not done.output


def test_the_descriptor_limit_is_raised_or_named(workload, trace):
    target = workload()
    target.do("park 100")
    args = ["stat", "-e", LSEEK, "--pid", target.pid]
    counter = trace(*args, prefix=["prlimit", "--nofile=64:4096"])
    target.do("seek 1000 3")
    assert values(counter.stop()) == {LSEEK: 3}
    assert "ulimit -n" in ptrace_live(*args, prefix=["prlimit", "--nofile=64"], status=1).stderr


@pytest.mark.guest
def test_a_refusal_names_the_capability_and_the_sysctl(paranoid_2):
    powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    error = ptrace_live("stat", "-e", "cs", "--", "true", prefix=powerless, status=1).stderr
    assert "CAP_PERFMON" in error and "perf_event_paranoid, now 2" in error
    assert values(stat("-e", "faults:u", "--", "true", prefix=powerless))["faults:u"] > 0


@pytest.mark.guest
def test_the_machine_a_cpu_and_a_cgroup(workload, trace, cleanup):
    outer = Path("/sys/fs/cgroup/counted")
    # The kernel starts its perf_event controller only along with some other.
    (outer.parent / "cgroup.subtree_control").write_text("+pids")
    for cgroup in (outer, outer / "inner"):
        cgroup.mkdir()
        cleanup.callback(cgroup.rmdir)
    inside, outside, count = workload(), workload(), scaled(50_000)
    (outer / "inner/cgroup.procs").write_text(str(inside.pid))
    cgroups = trace("stat", "-e", LSEEK, "--cgroup", "counted", "--cgroup", outer / "inner")
    probe = (
        "kretprobe:__x64_sys_lseek"
        if os.uname().machine == "x86_64"
        else "kretprobe:__arm64_sys_lseek"
    )
    whole = trace(
        "stat", "--per-cpu", "-e", f"kprobe:no_such_function,{probe}", "-M", "CPUs_utilized"
    )
    one = trace("stat", "-C", 2, "-e", "syscalls:sys_enter_kill")
    # The signals that stop it are kills too.
    cleanup.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
    os.sched_setaffinity(0, [0])
    inside.do(f"pin 1 seek 1000 {count} repeat 30 signal {inside.pid} 0")
    outside.do(f"pin 2 seek 1000 {count} repeat 50 signal {outside.pid} 0")
    assert values(one.stop()) == {"syscalls:sys_enter_kill": 50}
    (line,) = cgroups.stop()
    assert line.get("value") == count, line
    lines = whole.stop()
    used = [line["value"] for line in lines if line["type"] == "metric"]
    assert used == [pytest.approx(1, rel=0.2)] * 4
    assert lines[0]["status"] == "unsupported" and "no such function" in lines[0]["reason"]
    calls = {line["cpu"]: line["value"] for line in lines if line.get("event") == probe}
    assert calls[1] >= count and calls[2] >= count and calls[3] < count
